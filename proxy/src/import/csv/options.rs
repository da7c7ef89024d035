//! The flags that settle what a file leaves open.

use std::num::NonZeroU64;

use arrow::array::timezone::Tz;
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "CSV options")]
#[group(id = "csv")]
pub struct Options {
    /// The character between cells, or "tab" [default: whichever of , ; | and tab fits]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// The text's encoding, such as shift_jis [default: UTF-8, UTF-16 or Windows-1252, whichever fits]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
    /// The line that names the columns; lines above it are skipped
    #[arg(long, value_name = "N")]
    pub header_line: Option<NonZeroU64>,
    /// The first line is data; columns are named column_1, column_2, ...
    #[arg(long, conflicts_with = "header_line")]
    pub no_header: bool,
    /// Leave out the last N rows of each file, such as totals
    #[arg(long, value_name = "N")]
    pub skip_footer: Option<usize>,
    /// Quotes are ordinary characters
    #[arg(long)]
    pub no_quotes: bool,
    /// The mark before a number's fraction
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,
    /// How to read dates such as 01/02/2024
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// Read times without an offset as instants in this zone, such as Europe/Paris or UTC
    #[arg(long, value_name = "ZONE")]
    pub time_zone: Option<Tz>,
    /// A cell that means NULL in any column; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub null: Vec<String>,
    /// A column that a new table keeps as text, whatever it looks like; may be repeated
    #[arg(long, value_name = "COLUMN")]
    pub text: Vec<String>,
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
