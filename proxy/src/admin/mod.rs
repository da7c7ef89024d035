//! The commands that look after access and incidents. They work on the store, beside a server or without one.

pub mod approvals;
pub mod audit;
pub mod incidents;
pub mod keys;
pub mod password;

use chrono::{DateTime, SecondsFormat, Utc};

use crate::report;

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
