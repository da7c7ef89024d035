//! What has lately been asked of a table, and how much each question counts.

use chrono::{DateTime, Utc};
use icepilot_lake::{Column, Table};
use icepilot_store::{FilterKind, FilteredRead, Operation};

/// Counted in scans, and in time only up to the newest, so that a table which nobody reads for a while keeps its advice.
const HALF_LIFE_READS: f64 = 16.0;
const HALF_LIFE_DAYS: f64 = 7.0;
/// Older ones weigh next to nothing.
pub(crate) const WEIGHED_READS: usize = 128;
/// What looking at a row costs however well it is compressed. Without it, sorting a column would make its queries look cheap.
const BYTES_PER_ROW: f64 = 8.0;
const JOIN_WEIGHT: f64 = 0.25;
const MEASURED_READS: std::ops::RangeInclusive<usize> = 5..=32;

#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// Newest first.
    pub reads: Vec<FilteredRead>,
    pub last_sorted_at: Option<DateTime<Utc>>,
    /// Within the last day.
    pub recent_sorts: u32,
}

impl Workload {
    /// The reads that still count, each with its weight.
    pub(crate) fn weighed(&self) -> impl Iterator<Item = (&FilteredRead, f64)> {
        self.reads.iter().take(WEIGHED_READS).enumerate().map(|(rank, read)| {
            let days = (self.reads[0].started_at - read.started_at).as_seconds_f64().max(0.0) / 86_400.0;
            let cost = BYTES_PER_ROW + if read.rows == 0 { 0.0 } else { read.bytes as f64 / read.rows as f64 };
            (read, cost * (-(rank as f64) / HALF_LIFE_READS - days / HALF_LIFE_DAYS).exp2())
        })
    }

    /// Those that sorting could help to skip by, heaviest first.
    pub fn columns<'t>(&self, table: &'t Table) -> Vec<&'t Column> {
        let weight = |column: &Column| {
            let uses = self.weighed().flat_map(|(read, weight)| read.filters.iter().map(move |it| (it, weight)));
            let own = uses.filter(|(filter, _)| filter.field_id == column.field_id);
            own.map(|(filter, weight)| weight * strength(filter.kind)).sum::<f64>()
        };
        let sortable = table.columns().iter().filter(|column| is_sortable(table, column));
        let mut ranked: Vec<_> = sortable.map(|it| (it, weight(it))).filter(|(_, weight)| *weight > 0.0).collect();
        ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        ranked.into_iter().map(|(column, _)| column).collect()
    }

    pub fn filters_on(&self, column: &Column) -> usize {
        self.reads.iter().filter(|read| filtered_fields(read).any(|id| id == column.field_id)).count()
    }

    pub(crate) fn has_joins(&self) -> bool {
        self.reads.iter().flat_map(|read| &read.filters).any(|filter| filter.kind == FilterKind::Join)
    }

    /// Only a re-sort spends what was read. If compactions did, a steady trickle of files would put it off forever.
    pub(crate) fn unspent(&self) -> impl Iterator<Item = &FilteredRead> {
        let is_unspent = |read: &&FilteredRead| self.last_sorted_at.is_none_or(|at| read.started_at > at);
        self.reads.iter().filter(is_unspent).filter(|read| filtered_fields(read).next().is_some())
    }

    /// How much less of the table the first queries after an operation read than the like ones before it.
    pub(crate) fn measured_saving(&self, operation: &Operation) -> Option<f64> {
        let (ended_at, after) = (operation.finished_at?, operation.outcome.after?);
        let filtered = || self.reads.iter().filter(|read| filtered_fields(read).next().is_some());
        let earlier = || filtered().filter(|read| read.started_at < operation.started_at);
        let shares = filtered().rev().filter(|read| read.started_at > ended_at).filter_map(|later| {
            let alike = earlier().filter(|read| filtered_fields(read).eq(filtered_fields(later)));
            let rows: Vec<_> = alike.take(*MEASURED_READS.end()).map(|read| read.rows).collect();
            let before = rows.iter().sum::<u64>().checked_div(rows.len() as u64)?;
            Some((before as f64 / operation.proposal.before.rows as f64, later.rows as f64 / after.rows as f64))
        });
        let shares: Vec<_> = shares.take(*MEASURED_READS.end()).collect();
        let (before, after) = shares.iter().fold((0.0, 0.0), |sum, each| (sum.0 + each.0, sum.1 + each.1));
        Some(1.0 - after / before).filter(|saving| MEASURED_READS.contains(&shares.len()) && saving.is_finite())
    }
}

pub(crate) fn strength(kind: FilterKind) -> f64 {
    match kind {
        FilterKind::Equality | FilterKind::Range => 1.0,
        FilterKind::Join => JOIN_WEIGHT,
    }
}

pub(crate) fn filtered_fields(read: &FilteredRead) -> impl Iterator<Item = i32> {
    read.filters.iter().filter(|filter| filter.kind != FilterKind::Join).map(|filter| filter.field_id)
}

pub(crate) fn is_sortable(table: &Table, column: &Column) -> bool {
    column.data_type.as_ref().is_ok_and(|data_type| !data_type.is_nested()) && !table.is_partitioned_by(column)
}
