//! The flags that settle what a file leaves open.

use std::num::NonZeroU64;

use arrow::array::timezone::Tz;
use chrono::format::StrftimeItems;
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

const COLUMNS: &str = "Columns (each flag may be repeated)";
const VALUES: &str = "Values";
const LAYOUT: &str = "Text files";

#[derive(Args)]
#[group(id = "reading")]
pub struct Options {
    /// Leave a column out; a member of a struct is named as address.city
    #[arg(long, value_name = "COLUMN", help_heading = COLUMNS)]
    pub skip_column: Vec<String>,
    /// A column is text, whatever it looks like
    #[arg(long, value_name = "COLUMN", help_heading = COLUMNS)]
    pub text: Vec<String>,
    /// A column holds numbers, even with leading zeros, a unit or JSON's quotes
    #[arg(long, value_name = "COLUMN", help_heading = COLUMNS)]
    pub number: Vec<String>,
    /// A column holds dates or times in a format such as %d/%m/%y, or as excel, unix or unix-ms numbers
    #[arg(long, value_name = "COLUMN=FORMAT", value_parser = date_column, help_heading = COLUMNS)]
    pub date: Vec<(String, DateFormat)>,

    /// The mark before a number's fraction
    #[arg(long, value_name = "MARK", help_heading = VALUES)]
    pub decimal: Option<DecimalMark>,
    /// How to read dates such as 01/02/2024
    #[arg(long, value_name = "ORDER", help_heading = VALUES)]
    pub date_order: Option<DateOrder>,
    /// Read times without an offset as instants in this zone, such as Europe/Paris or UTC
    #[arg(long, value_name = "ZONE", help_heading = VALUES)]
    pub time_zone: Option<Tz>,
    /// Round times down to the microseconds that their column holds
    #[arg(long, help_heading = VALUES)]
    pub drop_nanoseconds: bool,
    /// A cell that means NULL in any column; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = VALUES)]
    pub null: Vec<String>,

    /// What the text is [default: JSON if it starts like JSON, else CSV]
    #[arg(long, value_name = "FORMAT", help_heading = LAYOUT)]
    pub format: Option<TextFormat>,
    /// The text's encoding, such as shift_jis [default: UTF-8, UTF-16 or Windows-1252, whichever fits]
    #[arg(long, value_name = "NAME", value_parser = encoding, help_heading = LAYOUT)]
    pub encoding: Option<&'static Encoding>,
    /// The character between cells, or "tab" [default: whichever of , ; | and tab fits]
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = LAYOUT)]
    pub delimiter: Option<u8>,
    /// The line that names the columns; lines above it are skipped
    #[arg(long, value_name = "N", help_heading = LAYOUT)]
    pub header_line: Option<NonZeroU64>,
    /// The first line is data; columns are named column_1, column_2, ...
    #[arg(long, conflicts_with = "header_line", help_heading = LAYOUT)]
    pub no_header: bool,
    /// Leave out the first N rows below the header, such as units
    #[arg(long, value_name = "N", help_heading = LAYOUT)]
    pub skip_rows: Option<usize>,
    /// Leave out the last N rows of each file, such as totals
    #[arg(long, value_name = "N", help_heading = LAYOUT)]
    pub skip_footer: Option<usize>,
    /// Quotes are ordinary characters
    #[arg(long, help_heading = LAYOUT)]
    pub no_quotes: bool,
    /// A backslash escapes the next character, as Spark, MySQL and PostgreSQL write
    #[arg(long, help_heading = LAYOUT)]
    pub backslash_escapes: bool,
    /// A row may end early; the cells that it lacks are empty
    #[arg(long, help_heading = LAYOUT)]
    pub short_rows: bool,
    /// An empty cell of a text column is the empty string, not NULL
    #[arg(long, help_heading = LAYOUT)]
    pub keep_empty: bool,
    /// The rows are the array under this key, as in {"data": [...]}
    #[arg(long, value_name = "KEY", help_heading = LAYOUT)]
    pub rows_at: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TextFormat {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DateOrder {
    Mdy,
    Dmy,
}

#[derive(Clone, Debug)]
pub enum DateFormat {
    /// A spreadsheet's serial number: days since 1899-12-30.
    Excel,
    UnixSeconds,
    UnixMilliseconds,
    /// As for `strftime`.
    Pattern(String),
}

impl Options {
    pub fn skips(&self, path: &str) -> bool {
        self.skip_column.iter().any(|skipped| skipped == path)
    }

    /// Each column that a flag gives a type, with that flag.
    pub fn typed_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let text = self.text.iter().map(|column| ("--text", column));
        let numbers = self.number.iter().map(|column| ("--number", column));
        text.chain(numbers).chain(self.date.iter().map(|(column, _)| ("--date", column)))
    }
}

/// An argument as a hint shows it, so that it can be pasted into a shell.
pub fn argument(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_./=%".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}

fn date_column(text: &str) -> Result<(String, DateFormat), &'static str> {
    const EXPECTED: &str = "expected a column and its format, as in placed=%d/%m/%y or placed=excel";
    let (column, format) = text.rsplit_once('=').ok_or(EXPECTED)?;
    let format = match format {
        "excel" => DateFormat::Excel,
        "unix" | "%s" => DateFormat::UnixSeconds,
        "unix-ms" => DateFormat::UnixMilliseconds,
        _ if format.contains("%Z") => return Err("a zone's name has no single meaning; use %z or --time-zone"),
        _ if format.contains('%') && StrftimeItems::new(format).parse().is_ok() => DateFormat::Pattern(format.into()),
        _ => return Err(EXPECTED),
    };
    Ok((column.into(), format))
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected one ASCII character other than a quote, or \"tab\""),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("expected a name such as utf-8, latin1 or shift_jis")
}
