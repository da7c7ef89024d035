//! Delimited text as people save it.

mod layout;
mod records;
mod rows;

use std::io::BufRead;

use anyhow::{bail, ensure};

use super::options::Options;
use super::problem::AtLine;
use super::text::{Batches, Cell, Column, Entry, Origin, Survey, is_typed};
use crate::report;
pub use layout::{Layout, sniff};
use records::Record;
use rows::Rows;

/// What a survey found out about reading the file.
pub struct Plan {
    pub layout: Layout,
    /// Where each of the survey's columns is among a row's cells.
    positions: Vec<usize>,
    /// Such a writer has no other way than `""` to spell NULL.
    quotes_everything: bool,
}

pub fn survey(text: impl BufRead, layout: Layout, options: &Options) -> anyhow::Result<(Survey, Plan)> {
    let mut rows = Rows::open(text, layout, options)?;
    let mut columns: Vec<_> = unique_names(rows.names()).iter().map(|name| Column::new("", name, options)).collect();
    let (mut count, mut totals, mut final_total, mut first_row) = (0, 0, None, None);
    let (mut quotes_everything, mut first_gap) = (true, None);
    while let Some(row) = rows.next_row()? {
        quotes_everything = quotes_everything && row.cells().all(|cell| cell.is_quoted);
        if quotes_everything && first_gap.is_none() && row.cells().any(|cell| cell.text.is_empty()) {
            first_gap = Some(row.line);
        }
        for (position, column) in columns.iter_mut().enumerate() {
            column.add(entry(row.cell(position), false, options), row.line, options)?;
        }
        final_total = is_total(row).then_some(row.line);
        totals += u64::from(final_total.is_some());
        count += 1;
        first_row.get_or_insert_with(|| row.clone());
    }
    if let Some(line) = final_total.filter(|_| totals == 1 && count > 1 && options.skip_footer.is_none()) {
        let fix = "pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it";
        bail!(AtLine(line, format!("the last row looks like a total, which would count twice in sums; {fix}")));
    }
    if let Some(row) = first_row.filter(|_| count > 1 && columns.len() > 1 && options.skip_rows.is_none()) {
        check_is_data(&row, rows.names(), &columns)?;
    }
    let is_used = |(position, column): &(usize, Column)| {
        (!rows.names()[*position].is_empty() || column.has_cells()) && !options.skips(&column.name)
    };
    let (positions, columns): (Vec<_>, Vec<_>) = columns.into_iter().enumerate().filter(is_used).unzip();
    ensure!(!columns.is_empty(), "the file has no columns");

    let mut notes = Vec::new();
    if layout.title_lines > 0 {
        let (title, line) = (report::count(layout.title_lines as u64, "line"), layout.first_line);
        notes.push(format!("skipped {title} above the header on line {line}; --header-line names another"));
    }
    for (position, column) in positions.iter().zip(&columns) {
        let name = &rows.names()[*position];
        if !name.is_empty() && *name != column.name {
            notes.push(format!("the header repeats \"{name}\", so column {} is \"{}\"", position + 1, column.name));
        }
    }
    if let Some(line) = first_gap.filter(|_| quotes_everything && !options.keep_empty) {
        notes.push(format!("every cell is quoted, so \"\" on line {line} is NULL; --keep-empty makes it empty text"));
    }
    notes.extend(rows.notes());
    Ok((Survey { columns, rows: count, notes }, Plan { layout, positions, quotes_everything }))
}

pub fn read(text: impl BufRead, plan: &Plan, options: &Options, batches: &mut Batches) -> anyhow::Result<()> {
    let mut rows = Rows::open(text, plan.layout, options)?;
    while let Some(row) = rows.next_row()? {
        let entries = plan.positions.iter().map(|position| entry(row.cell(*position), plan.quotes_everything, options));
        batches.push_row(entries.map(|entry| (entry, row.line)), row.bytes())?;
    }
    Ok(())
}

fn unique_names(header: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    for (number, name) in (1..).zip(header) {
        let mut unique = if name.is_empty() { format!("column_{number}") } else { name.clone() };
        let (stem, mut repeat) = (unique.clone(), 1);
        while names.contains(&unique) || (unique != *name && header.contains(&unique)) {
            repeat += 1;
            unique = format!("{stem}_{repeat}");
        }
        names.push(unique);
    }
    names
}

/// As in PostgreSQL's `COPY`, an empty cell is NULL and `""` is the empty string.
fn entry<'a>(cell: records::Cell<'a>, quotes_everything: bool, options: &Options) -> Entry<'a> {
    let text = cell.text;
    let is_gap = text.is_empty() && (quotes_everything || !cell.is_quoted) && !options.keep_empty;
    let is_null =
        is_gap || (options.backslash_escapes && text == "\\N") || options.null.iter().any(|null| null == text);
    // `="007"` is how exports keep a spreadsheet from dropping the zeros.
    let code = text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    match code.filter(|code| code.bytes().all(|byte| byte.is_ascii_digit())) {
        Some(text) => Entry::Cell(Cell { text, origin: Origin::String }),
        None if is_null => Entry::Null,
        None => Entry::Cell(Cell { text, origin: Origin::Untyped }),
    }
}

/// A first row without any number or date may belong to the header: as units, or as names below those of groups.
fn check_is_data(row: &Record, header: &[String], columns: &[Column]) -> Result<(), AtLine> {
    // A data frame leaves its first column unnamed.
    let names_a_gap = header.iter().zip(row.texts()).skip(1).any(|(name, text)| name.is_empty() && !text.is_empty());
    let is_complete = row.texts().take(row.extent()).all(|text| !text.is_empty());
    let stands_out = columns.iter().any(|column| column.is_typed_except_on(row.line));
    if row.texts().any(is_typed) || !(stands_out || (names_a_gap && is_complete)) {
        return Ok(());
    }
    let fix = format!("pass --header-line {} if it names the columns, --skip-rows 1 to leave it out", row.line);
    Err(AtLine(row.line, format!("the row looks like part of the header; {fix}, or --skip-rows 0 if it is data")))
}

fn is_total(row: &Record) -> bool {
    const LABELS: [&str; 9] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totale", "totaal", "合計"];
    let mut texts = row.texts().filter(|text| !text.is_empty());
    let is_label = |text: &str| LABELS.iter().any(|label| text.trim_end_matches(':').eq_ignore_ascii_case(label));
    texts.next().is_some_and(is_label) && texts.all(|text| !text.contains(char::is_alphabetic))
}
