//! JSON Lines, and JSON files that hold an array of rows.

mod node;
mod parser;

use std::collections::HashMap;
use std::io::BufRead;

use anyhow::{Context, ensure};

use super::options::{Options, argument};
use super::problem::AtLine;
use super::text::{Batches, Column, Entry, Members, Survey};
pub use node::{Member, Node};
pub use parser::Parser;

/// More keys than this are data themselves, and keeping track of them would take memory without bound.
const MAX_COLUMNS: usize = 10_000;

pub fn survey(parser: Parser<impl BufRead>, options: &Options) -> anyhow::Result<Survey> {
    let (mut columns, mut rows, mut wrapper) = (Members::default(), 0, None);
    parser.rows(options.rows_at.as_deref(), &mut |row| {
        columns.add("", &row.members, options)?;
        ensure!(columns.len() <= MAX_COLUMNS, AtLine(row.line, format!("the rows have over {MAX_COLUMNS} keys")));
        let holds_rows =
            |member: &&Member| matches!(&member.value, Node::Array(all) if matches!(all[..], [Node::Object(_), ..]));
        rows += 1;
        wrapper = row.members.iter().filter(|_| rows == 1).find(holds_rows).map(|member| argument(&member.key));
        Ok(())
    })?;
    let wrapper = wrapper.filter(|_| options.rows_at.is_none());
    let note = wrapper.map(|key| format!("the whole file is one row; --rows-at {key} takes that array as the rows"));
    Ok(Survey { columns: columns.into_columns(), rows, notes: note.into_iter().collect() })
}

pub fn read(
    parser: Parser<impl BufRead>,
    columns: &[Column],
    options: &Options,
    batches: &mut Batches,
) -> anyhow::Result<()> {
    let positions: HashMap<_, _> = columns.iter().enumerate().map(|(at, column)| (column.name.as_str(), at)).collect();
    parser.rows(options.rows_at.as_deref(), &mut |row| {
        let mut entries = vec![(Entry::Absent, row.line); columns.len()];
        for Member { key, line, value } in row.members.iter().filter(|member| !options.skips(&member.key)) {
            let position = positions.get(key.as_str()).context("the file changed during the import")?;
            entries[*position] = (Entry::of_json(value, options), *line);
        }
        batches.push_row(entries.into_iter(), row.bytes)
    })
}
