//! CSV as people save it. A survey reads the whole file to find its types, and a second reading converts it.
//!
//! Nothing is guessed silently: what the file leaves open is an error that names the flag to settle it, and what was
//! assumed is told in a note.

mod builder;
mod encoding;
mod layout;
mod number;
mod options;
mod profile;
mod records;
mod rows;
mod time;
mod value;

use anyhow::{Context, bail, ensure};
use arrow::datatypes::DataType;
use encoding_rs::WINDOWS_1252;

use super::BATCH_ROWS;
use super::columns::type_name;
use super::input::Input;
use super::source::{AtLine, Sink};
use crate::progress::Progress;
use crate::report;
use builder::ColumnBuilder;
use layout::Layout;
pub use options::Options;
use profile::{Example, Profile, shorten};
use records::{Cell, Record};
use rows::Rows;
use value::Convention;
pub use value::Kind;

const BATCH_BYTES: usize = 16 << 20;

pub struct CsvFile {
    options: Options,
    layout: Layout,
    columns: Vec<Column>,
    rows: u64,
    blank_rows: u64,
}

struct Column {
    name: String,
    /// Among a row's cells.
    position: usize,
    profile: Profile,
}

impl CsvFile {
    pub fn survey(input: &Input, options: &Options, progress: &Progress) -> anyhow::Result<Self> {
        let encoding = match options.encoding {
            Some(encoding) => encoding,
            None => encoding::detect(input.open(progress)?)?,
        };
        let layout = layout::sniff(encoding::decode(input.open(&Progress::hidden())?, encoding), encoding, options)?;
        let mut rows = Rows::open(encoding::decode(input.open(progress)?, encoding), layout, options)?;
        let mut profiles: Vec<_> = rows.names().iter().map(|_| Profile::default()).collect();
        let (mut count, mut totals, mut final_total) = (0, 0, None);
        while let Some(row) = rows.next_row()? {
            for (position, profile) in profiles.iter_mut().enumerate() {
                if let Some(text) = content(row.cell(position), options).map(str::trim).filter(|text| !text.is_empty())
                {
                    profile.add(text, row.line, options.time_zone);
                }
            }
            final_total = is_total(row).then_some(row.line);
            totals += u64::from(final_total.is_some());
            count += 1;
        }
        if let Some(line) = final_total.filter(|_| totals == 1 && count > 1 && options.skip_footer.is_none()) {
            let fix = "pass --skip-footer 1 to leave it out, or --skip-footer 0 to keep it";
            bail!(AtLine(line, format!("the last row looks like a total, which would count twice in sums; {fix}")));
        }
        let columns = rows.names().iter().zip(profiles).enumerate().filter_map(|(position, (name, profile))| {
            let is_used = !name.is_empty() || profile.values + profile.null_markers > 0;
            let name = if name.is_empty() { format!("column_{}", position + 1) } else { name.clone() };
            is_used.then_some(Column { name, position, profile })
        });
        let file = Self {
            options: options.clone(),
            layout,
            columns: columns.collect(),
            rows: count,
            blank_rows: rows.blank_rows(),
        };
        ensure!(!file.columns.is_empty(), "the file has no columns");
        Ok(file)
    }

    pub fn column_names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name.as_str()).collect()
    }

    /// The kind of a column's values, with a note if it is text only because of a few of them.
    pub fn infer(&self, column: usize) -> anyhow::Result<(Kind, Option<String>)> {
        if let Some(unknown) = self.options.text.iter().find(|name| !self.column_names().contains(&name.as_str())) {
            bail!("--text names \"{unknown}\", but the columns are {}", self.column_names().join(", "));
        }
        let Column { name, profile, .. } = &self.columns[column];
        if self.options.text.contains(name) {
            return Ok((Kind::Text, None));
        }
        // A column that is text either way leaves nothing to settle.
        let is_text = profile.readings.iter().all(|reading| reading.misfits > 0);
        let chosen = if is_text { profile.better_reading().unwrap_or(0) } else { self.reading(&self.columns[column])? };
        let reading = &profile.readings[chosen];
        let Some(Example { line, text }) = &reading.first_misfit else { return Ok((reading.kind, None)) };
        let note = (reading.misfits * 2 <= profile.values).then(|| {
            let kind = type_name(&reading.kind.data_type());
            format!("column \"{name}\" is text rather than {kind}, because line {line} has \"{text}\"")
        });
        Ok((Kind::Text, note))
    }

    /// Returns what reading the columns as `targets` assumes.
    pub fn check(&self, targets: &[DataType]) -> anyhow::Result<Vec<String>> {
        self.builders(targets)?;
        let mut notes = Vec::new();
        if self.options.encoding.is_none() && self.layout.dialect.encoding == WINDOWS_1252 {
            notes.push("the text isn't UTF-8, so it is read as Windows-1252; --encoding names another".into());
        }
        if self.layout.title_lines > 0 {
            let (title, line) = (report::count(self.layout.title_lines as u64, "line"), self.layout.first_line);
            notes.push(format!("skipped {title} above the header on line {line}; --header-line names another"));
        }
        if self.blank_rows > 0 {
            notes.push(format!("skipped {} without any values", report::count(self.blank_rows, "row")));
        }
        for (Column { name, profile, .. }, target) in self.columns.iter().zip(targets) {
            if let Some(Example { line, text }) = profile.first_null_marker.as_ref().filter(|_| !target.is_string()) {
                let cells = report::count(profile.null_markers, "cell");
                notes.push(format!("column \"{name}\" has {cells} read as NULL, such as \"{text}\" on line {line}"));
            }
        }
        Ok(notes)
    }

    pub fn read(&self, input: &Input, targets: &[DataType], progress: &Progress, sink: Sink) -> anyhow::Result<()> {
        let mut builders = self.builders(targets)?;
        let text = encoding::decode(input.open(progress)?, self.layout.dialect.encoding);
        let mut rows = Rows::open(text, self.layout, &self.options)?;
        let (mut count, mut batch_rows, mut batch_bytes) = (0, 0, 0);
        while let Some(row) = rows.next_row()? {
            for (Column { name, position, .. }, builder) in self.columns.iter().zip(&mut builders) {
                let cell = row.cell(*position);
                builder.push(content(cell, &self.options)).map_err(|cause| {
                    AtLine(row.line, format!("\"{}\" in column \"{name}\" {cause}", shorten(cell.text)))
                })?;
            }
            (count, batch_rows, batch_bytes) = (count + 1, batch_rows + 1, batch_bytes + row.bytes());
            if batch_rows == BATCH_ROWS || batch_bytes >= BATCH_BYTES || count == self.rows {
                sink(batch_rows, builders.iter_mut().map(ColumnBuilder::finish).collect())?;
                (batch_rows, batch_bytes) = (0, 0);
            }
        }
        ensure!(count == self.rows, "the file changed during the import");
        Ok(())
    }

    fn builders(&self, targets: &[DataType]) -> anyhow::Result<Vec<ColumnBuilder>> {
        let builder = |(column, target): (&Column, &DataType)| {
            let reading = if target.is_string() { 0 } else { self.reading(column)? };
            ColumnBuilder::new(target, Convention::BOTH[reading], self.options.time_zone).with_context(|| {
                format!("column \"{}\" is {}, which can only be imported from Parquet", column.name, type_name(target))
            })
        };
        self.columns.iter().zip(targets).map(builder).collect()
    }

    /// Which of [`Convention::BOTH`] a column follows: by a flag, its own cells, or the file's other columns.
    fn reading(&self, column: &Column) -> Result<usize, AtLine> {
        let (profile, is_number) = (&column.profile, column.profile.holds_numbers());
        let flagged = Convention::BOTH.iter().position(|convention| {
            if is_number {
                self.options.decimal == Some(convention.decimal)
            } else {
                self.options.date_order == Some(convention.order)
            }
        });
        if let Some(reading) = flagged.or(profile.better_reading()) {
            return Ok(reading);
        }
        let Some(Example { line, text }) = &profile.disputed else { return Ok(0) };
        let alike = self.columns.iter().map(|other| &other.profile).filter(|other| other.holds_numbers() == is_number);
        let mut evidence =
            alike.filter_map(|other| other.better_reading().filter(|better| other.readings[*better].misfits == 0));
        if let Some(reading) = evidence.next().filter(|first| evidence.all(|other| other == *first)) {
            return Ok(reading);
        }
        // Where the comma is the decimal mark, it isn't the delimiter.
        if is_number && self.layout.dialect.delimiter == b',' && !text.contains(',') {
            return Ok(0);
        }
        let question = if is_number {
            "could hold a fraction or thousands; pass --decimal point or --decimal comma"
        } else {
            "could start with the day or the month; pass --date-order dmy or --date-order mdy"
        };
        Err(AtLine(*line, format!("\"{text}\" in column \"{}\" {question}", column.name)))
    }
}

/// As in PostgreSQL's `COPY`, an empty cell is NULL and `""` is the empty string.
fn content<'a>(cell: Cell<'a>, options: &Options) -> Option<&'a str> {
    let is_null = (cell.text.is_empty() && !cell.is_quoted) || options.null.iter().any(|marker| marker == cell.text);
    (!is_null).then_some(cell.text)
}

fn is_total(row: &Record) -> bool {
    let mut texts = row.texts().filter(|text| !text.is_empty());
    let is_label = |text: &str| {
        ["total", "totals", "grand total", "sum"]
            .iter()
            .any(|label| text.trim_end_matches(':').eq_ignore_ascii_case(label))
    };
    texts.next().is_some_and(is_label) && texts.all(|text| !text.contains(char::is_alphabetic))
}
