//! Text for the person at the terminal. Results go to standard output, and everything else to standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use serde::Serialize;

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// The reader of standard output has gone.
#[derive(Debug)]
pub struct OutputClosed;

impl Display for OutputClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

pub fn print(line: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(error).context(OutputClosed),
        outcome => outcome.context("could not write the output"),
    }
}

/// For `--json`.
pub fn use_json() {
    IS_JSON.store(true, Ordering::Relaxed);
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Only with `--json`.
pub fn print_json(result: &impl Serialize) -> anyhow::Result<()> {
    if is_json() { print(serde_json::to_string_pretty(result)?) } else { Ok(()) }
}

/// Only without it.
pub fn print_text(line: impl Display) -> anyhow::Result<()> {
    if is_json() { Ok(()) } else { print(line) }
}

pub fn show<T: Serialize>(result: T, as_text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
    print_json(&result).and_then(|()| print_text(as_text(&result)))
}

pub fn tell(line: impl Display) {
    // There is nowhere left to report that standard error is gone.
    let _ = writeln!(io::stderr(), "{line}");
}

/// An error and its causes, each once: many errors already repeat their source in their own text.
pub fn one_line(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line.replace('\n', " ")
}

/// Another user's text on one line, where it can't move the cursor or turn what follows around.
pub fn printable(text: &str) -> String {
    let is_hidden = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_hidden(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// UTF-8, or whatever a byte order mark says.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed).then(|| text.into_owned())
}

/// `1 file`, or `12,000 files`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

pub fn table<const N: usize>(columns: [(&str, Align); N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = [columns.map(|(title, _)| title.to_owned())].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(columns).map(|((cell, width), (_, align))| match align {
            Align::Left => format!("{cell:<width$}"),
            Align::Right => format!("{cell:>width$}"),
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
