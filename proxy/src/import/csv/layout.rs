//! Finds a file's delimiter and header from its first lines.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::bail;
use encoding_rs::Encoding;

use super::records::{Dialect, Record, Records};
use crate::import::options::Options;
use crate::import::problem::AtLine;
use crate::import::text::is_typed;

const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_RECORDS: usize = 200;
/// Of those that fit equally badly, the last is used.
const DELIMITERS: [u8; 8] = *b"\x01\x1f^~|\t;,";

#[derive(Clone, Copy)]
pub struct Layout {
    pub dialect: Dialect,
    /// The header's line, or the first row's if there is no header.
    pub first_line: u64,
    /// How many lines of text above the header were taken for a title.
    pub title_lines: usize,
}

pub fn sniff(
    text: impl Read,
    encoding: &'static Encoding,
    extension: &str,
    options: &Options,
) -> anyhow::Result<Layout> {
    let mut sample = Vec::new();
    text.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    let declared = declared_delimiter(&sample);
    let start = options.header_line.map_or(1 + u64::from(declared.is_some()), u64::from);
    let dialect = |delimiter| Dialect {
        encoding,
        delimiter,
        has_quotes: !options.no_quotes,
        has_escapes: options.backslash_escapes,
    };
    let records = |delimiter| first_records(&sample, start, dialect(delimiter));
    // A file of one column has no tabs to show, and its commas are then no delimiters.
    let starts_undivided = || DELIMITERS.iter().all(|one| records(*one).first().is_none_or(|first| first.width() == 1));
    let delimiter = match options.delimiter.or(declared) {
        Some(delimiter) => delimiter,
        None if ["tsv", "tab"].contains(&extension) && (sample.contains(&b'\t') || starts_undivided()) => b'\t',
        None => best_delimiter(records)?,
    };
    let mut layout = Layout { dialect: dialect(delimiter), first_line: start, title_lines: 0 };
    if options.no_header || options.header_line.is_some() {
        return Ok(layout);
    }
    let records = records(delimiter);
    layout.title_lines = title_lines(&records);
    if let Some(header) = records.get(layout.title_lines) {
        check_is_header(header)?;
        layout.first_line = header.line;
    }
    Ok(layout)
}

/// Excel's `sep=;` line.
fn declared_delimiter(sample: &[u8]) -> Option<u8> {
    match sample.strip_prefix(b"\"").unwrap_or(sample).split_at_checked(4)? {
        (key, [delimiter, b'"' | b'\r' | b'\n', ..]) if key.eq_ignore_ascii_case(b"sep=") => Some(*delimiter),
        _ => None,
    }
}

/// The rows that aren't blank. An error only ends them: the delimiter may be wrong, or the sample cut short.
fn first_records(sample: &[u8], start: u64, dialect: Dialect) -> Vec<Record> {
    let Ok(mut records) = Records::starting_at(start, sample, dialect) else { return Vec::new() };
    let next = || {
        let mut record = Record::default();
        records.read(&mut record).unwrap_or(false).then_some(record)
    };
    std::iter::from_fn(next).filter(|record| record.extent() > 0).take(SAMPLE_RECORDS).collect()
}

/// The one that splits the most lines into the same number of cells.
fn best_delimiter(records: impl Fn(u8) -> Vec<Record>) -> anyhow::Result<u8> {
    let mut fits = DELIMITERS.map(|delimiter| {
        let records = records(delimiter);
        let width = usual(&records, Record::width);
        let agreeing = records.iter().filter(|record| width > 1 && record.width() == width).count();
        (agreeing, records.first().map_or(0, Record::width), delimiter)
    });
    fits.sort_by_key(|(agreeing, first_width, _)| (*agreeing, *first_width));
    let [.., (rival_agreeing, _, rival), (agreeing, _, best)] = fits;
    if agreeing > 1 && agreeing == rival_agreeing {
        bail!("the cells could be separated by {:?} or by {:?}; pass --delimiter", char::from(best), char::from(rival));
    }
    Ok(best)
}

/// The commonest measure in the later half of the records, which is below any title.
fn usual(records: &[Record], measure: fn(&Record) -> usize) -> usize {
    let mut counts = BTreeMap::<usize, usize>::new();
    for record in &records[records.len() / 2..] {
        *counts.entry(measure(record)).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map_or(0, |(measure, _)| measure)
}

/// Lines narrower than the table are a title if they hold one cell, a `label:` or a `# comment`, or if a blank line
/// sets them apart. Any other is the header, and rows that don't fit it are errors.
fn title_lines(records: &[Record]) -> usize {
    let (extent, width) = (usual(records, Record::extent), usual(records, Record::width));
    let is_comment = |record: &Record| record.cell(0).text.starts_with('#') && record.width() != width;
    let narrow = records.iter().take_while(|record| record.extent() < extent || is_comment(record)).count();
    let is_set_apart = |count: &usize| records.get(*count).is_some_and(|next| next.line > records[count - 1].line + 1);
    let set_apart = (1..=narrow).rfind(is_set_apart).unwrap_or(0);
    let is_title = |record: &&Record| record.extent() == 1 || record.cell(0).text.ends_with(':') || is_comment(record);
    set_apart + records[set_apart..narrow].iter().take_while(is_title).count()
}

/// Taking a row of data for the header would lose it. Years are common enough as names to pass.
fn check_is_header(header: &Record) -> Result<(), AtLine> {
    let is_year = |text: &str| text.parse().is_ok_and(|year: u16| (1900..2200).contains(&year));
    let is_data = |text: &&str| text.contains(|c: char| c.is_ascii_digit()) && !is_year(text) && is_typed(text);
    match header.texts().find(is_data) {
        None => Ok(()),
        Some(text) => {
            let fix = format!("pass --no-header if it is data, or --header-line {} if it is a name", header.line);
            Err(AtLine(header.line, format!("expected the names of the columns, but found \"{text}\"; {fix}")))
        }
    }
}
