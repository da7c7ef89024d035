//! The commands of an admin. All but `password` and `store` are clients of the API.

pub mod approvals;
pub mod audit;
mod client;
pub mod config;
pub mod contract;
pub mod health;
pub mod incidents;
pub mod keys;
pub mod password;
pub mod queries;
pub mod servers;
pub mod store;

use chrono::{DateTime, SecondsFormat, Utc};

use crate::report::{self, Align};
pub use client::{Target, Unreachable, key};

const LISTED_CHARACTERS: usize = 80;

fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    report::table(titles.map(|title| (title, Align::Left)), rows)
}

/// For a row of a list.
fn abridged(sql: &str) -> String {
    let sql = sql.split_whitespace().collect::<Vec<_>>().join(" ");
    sql.char_indices().nth(LISTED_CHARACTERS).map_or(sql.clone(), |(end, _)| format!("{}…", &sql[..end]))
}

fn moment(at: DateTime<Utc>) -> String {
    at.to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Each field's lines, with a line break before each. The bar keeps a line of a user's text from passing for one of ours.
fn labelled<'l>(fields: impl IntoIterator<Item = (&'l str, Option<String>)>) -> String {
    let mut all = String::new();
    for (label, text) in fields.into_iter().filter_map(|(label, text)| Some((label, text?))) {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        all.extend(
            labels.zip(text.lines()).map(|(label, line)| format!("\n  {label:<10} | {}", report::printable(line))),
        );
    }
    all
}
