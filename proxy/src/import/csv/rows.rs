//! The header and the rows of data, without what only decorates them.

use std::collections::VecDeque;
use std::io::BufRead;

use anyhow::bail;

use super::layout::Layout;
use super::records::{Record, Records};
use crate::import::options::Options;
use crate::import::problem::AtLine;
use crate::report;

pub struct Rows<R> {
    records: Records<R>,
    /// Empty where the header leaves a column unnamed.
    names: Vec<String>,
    /// A row may leave out the unnamed columns at the end, which a trailing delimiter makes.
    least_width: usize,
    allows_short_rows: bool,
    header_line: u64,
    /// Read, but held back until it is known not to be the footer.
    ahead: VecDeque<Record>,
    footer_rows: usize,
    current: Record,
    /// Those skipped so far that could have been meant as rows of NULLs.
    blank_rows: u64,
    /// Its cells, if there are enough of them to know the header by where files were joined.
    header: Option<Vec<String>>,
    repeated_headers: u64,
}

impl<R: BufRead> Rows<R> {
    pub fn open(text: R, layout: Layout, options: &Options) -> anyhow::Result<Self> {
        let mut records = Records::starting_at(layout.first_line, text, layout.dialect)?;
        let mut first = Record::default();
        if !read_filled(&mut records, &mut first, |_| {})? {
            bail!("the file has no header and no rows");
        }
        let (header_line, mut ahead) = (first.line, VecDeque::new());
        let header = (!options.no_header && first.extent() > 1).then(|| first.texts().map(String::from).collect());
        let names: Vec<_> = if options.no_header {
            let names = (1..=first.width()).map(|number| format!("column_{number}")).collect();
            ahead.push_back(first);
            names
        } else {
            // A name that was wrapped to fit its cell would be hard to type in a query.
            first.texts().map(|name| name.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
        };
        let least_width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        for _ in 0..options.skip_rows.unwrap_or(0) {
            if ahead.pop_front().is_none() && !read_filled(&mut records, &mut Record::default(), |_| {})? {
                break;
            }
        }
        let footer_rows = options.skip_footer.unwrap_or(0);
        Ok(Self {
            records,
            names,
            least_width,
            allows_short_rows: options.short_rows,
            header_line,
            ahead,
            footer_rows,
            current: Record::default(),
            blank_rows: 0,
            header,
            repeated_headers: 0,
        })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// What was skipped so far.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let skipped = [(self.blank_rows, "without any values"), (self.repeated_headers, "like the header")];
        let skipped = skipped.into_iter().filter(|(count, _)| *count > 0);
        skipped.map(|(count, kind)| format!("skipped {} {kind}", report::count(count, "row")))
    }

    pub fn next_row(&mut self) -> anyhow::Result<Option<&Record>> {
        while self.ahead.len() <= self.footer_rows {
            let mut record = std::mem::take(&mut self.current);
            let count = |blank: &Record| self.blank_rows += u64::from(blank.width() >= self.least_width);
            if !read_filled(&mut self.records, &mut record, count)? {
                return Ok(None);
            }
            let cells = || record.texts().map(|text| text.trim_start_matches('\u{feff}'));
            if self.header.as_ref().is_some_and(|header| cells().eq(header.iter().map(String::as_str))) {
                self.repeated_headers += 1;
            } else {
                self.ahead.push_back(record);
            }
        }
        self.current = self.ahead.pop_front().unwrap_or_default();
        let (row, width) = (&self.current, self.names.len());
        let hint = if row.width() < self.least_width && !self.allows_short_rows {
            "if the file isn't truncated, pass --skip-footer to leave out a footer, or --short-rows to take such rows"
        } else if row.width() > width && row.extent() > width {
            "quote cells that hold the delimiter, or pass --delimiter or --header-line"
        } else {
            return Ok(Some(row));
        };
        let cells = report::count(row.width() as u64, "cell");
        Err(AtLine(row.line, format!("the row has {cells}, but line {} has {width}; {hint}", self.header_line)).into())
    }
}

/// Passes over blank rows, rules such as `----,----`, and the fences of Markdown.
fn read_filled(
    records: &mut Records<impl BufRead>,
    record: &mut Record,
    mut skipped: impl FnMut(&Record),
) -> anyhow::Result<bool> {
    let is_rule = |text: &str| text.len() >= 3 && text.bytes().all(|byte| b"-=+:`".contains(&byte));
    // A table in Markdown has a delimiter at either end.
    let is_ruled = |record: &Record| {
        let is_framed = record.width() > 3 && record.cell(0).text.is_empty() && record.extent() + 1 == record.width();
        record.texts().take(record.width() - usize::from(is_framed)).skip(usize::from(is_framed)).all(is_rule)
    };
    while records.read(record)? {
        if record.extent() > 0 && !is_ruled(record) {
            return Ok(true);
        }
        skipped(record);
    }
    Ok(false)
}
