//! Gathers rows of text into batches of bounded size.

use anyhow::ensure;
use arrow::array::BooleanBuilder;
use arrow::compute::kernels::zip::zip;

use super::builder::Builder;
use super::column::Entry;
use crate::import::options::Options;
use crate::import::problem::AtLine;
use crate::import::source::{Sink, Target};
use crate::import::{BATCH_BYTES, BATCH_ROWS};

/// Even a NULL takes this much in a column of the widest type.
const SLOT_BYTES: usize = 16;

pub struct Batches<'a> {
    /// Each with the rows that lack its key.
    columns: Vec<(Builder, BooleanBuilder)>,
    targets: &'a [Target],
    options: &'a Options,
    sink: Sink<'a>,
    rows: usize,
    bytes: usize,
    rows_delivered: u64,
}

impl<'a> Batches<'a> {
    pub(super) fn new(builders: Vec<Builder>, targets: &'a [Target], options: &'a Options, sink: Sink<'a>) -> Self {
        let columns = builders.into_iter().map(|builder| (builder, BooleanBuilder::new())).collect();
        Self { columns, targets, options, sink, rows: 0, bytes: 0, rows_delivered: 0 }
    }

    /// Takes an entry for each column, with its line.
    pub fn push_row<'row>(
        &mut self,
        row: impl Iterator<Item = (Entry<'row>, u64)>,
        bytes: usize,
    ) -> anyhow::Result<()> {
        for (((builder, absences), target), (entry, line)) in self.columns.iter_mut().zip(self.targets).zip(row) {
            let takes_default = matches!(entry, Entry::Absent) && target.default.is_some();
            absences.append_value(takes_default);
            ensure!(
                builder.push(entry, line, self.options)? || takes_default || !target.is_required,
                AtLine(line, format!("column \"{}\" has no value, but the table requires one", builder.path()))
            );
        }
        self.rows += 1;
        self.bytes += bytes + SLOT_BYTES * self.columns.len();
        if self.rows == BATCH_ROWS || self.bytes >= BATCH_BYTES { self.deliver() } else { Ok(()) }
    }

    /// Returns how many rows there were.
    pub(super) fn finish(mut self) -> anyhow::Result<u64> {
        if self.rows > 0 {
            self.deliver()?;
        }
        Ok(self.rows_delivered)
    }

    fn deliver(&mut self) -> anyhow::Result<()> {
        let mut arrays = Vec::new();
        for ((builder, absences), target) in self.columns.iter_mut().zip(self.targets) {
            let (values, absences) = (builder.finish()?, absences.finish());
            arrays.push(match &target.default {
                Some(default) if absences.true_count() > 0 => zip(&absences, &default.to_scalar()?, &values)?,
                _ => values,
            });
        }
        (self.sink)(self.rows, arrays)?;
        self.rows_delivered += self.rows as u64;
        (self.rows, self.bytes) = (0, 0);
        Ok(())
    }
}
