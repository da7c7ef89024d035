//! Gathers what the advisor and the planner decide by: the workload from the store, and clustering from footers.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use icepilot_lake::{Column, LakeError, Scan, Sizing, SortKey, Table};
use icepilot_store::{FilteredRead, SortHistory, Store, StoreError};

use crate::MaintenanceError;
use crate::advisor::{Candidate, advise};
use crate::planner::{self, Plan, Scattered};

const RECENT_READS: u32 = 2_048;
const RECENT_SORTS: TimeDelta = TimeDelta::days(1);

/// What has lately been asked of a table, and done to it.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    /// Newest first.
    pub reads: Vec<FilteredRead>,
    pub sorts: SortHistory,
}

/// What the table needs, if anything. Reads at most a few samples of rows, and changes nothing.
pub async fn survey(table: &Arc<Table>, sizing: Sizing, workload: &Workload) -> Result<Option<Plan>, MaintenanceError> {
    let sortable = table.columns().iter().filter(|column| is_sortable(table, column));
    let candidates: Vec<_> =
        sortable.map(|column| Candidate { field_id: column.field_id, name: &column.name }).collect();
    let sort_order = advise(&candidates, &table.sort_order(), &workload.reads);
    let (keys, mut scattered) = (varying_columns(table, &sort_order), Scattered::default());
    for keys in (1..=keys.len()).map(|count| &keys[..count]) {
        if scattered.files.is_empty() && workload.has_paid_for_sort(table, keys)? {
            scattered = find_scattered(table, keys).await?;
        }
    }
    Ok(planner::plan(table, sizing, sort_order, &scattered))
}

impl Workload {
    pub async fn of(store: &Store, table: &Table, now: DateTime<Utc>) -> Result<Self, StoreError> {
        let reads = store.filtered_reads(&table.uuid(), RECENT_READS).await?;
        Ok(Self { reads, sorts: store.sort_history(&table.name().to_string(), now - RECENT_SORTS).await? })
    }

    /// Only a re-sort spends what was read. If compactions did, a steady trickle of files would put it off forever.
    fn has_paid_for_sort(&self, table: &Arc<Table>, keys: &[&Column]) -> Result<bool, LakeError> {
        let position = keys.last().and_then(|column| table.schema().index_of(&column.name).ok());
        let column_bytes = Scan::plan(table, Some(position.as_slice()), &[])?.file_volume().bytes;
        let table_bytes = planner::bytes(table.data_files());
        let bytes_read = self
            .reads
            .iter()
            .filter(|read| self.sorts.last_finished_at.is_none_or(|sorted_at| read.started_at > sorted_at))
            .filter(|read| keys.iter().all(|key| read.filters.iter().any(|filter| filter.field_id == key.field_id)))
            .map(|read| read.bytes);
        Ok(planner::has_paid_for_sort(bytes_read, column_bytes, table_bytes, self.sorts.recent_sorts))
    }
}

/// Files whose recorded order starts with `keys` are never counted, however they measure. That is why re-sorting ends.
///
/// A second key helps only where one value of the first has many rows, so both are measured by the first.
async fn find_scattered(table: &Arc<Table>, keys: &[&Column]) -> Result<Scattered, MaintenanceError> {
    let names: Vec<_> = keys.iter().map(|column| column.name.as_str()).collect();
    let mut scattered = Scattered { columns: names.join("\" and \""), ..Scattered::default() };
    for (_, mut files) in table.partitions() {
        let rows = planner::rows(&files);
        files.retain(|file| {
            let own = varying_columns(table, &table.sort_order_of(file));
            !own.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().starts_with(&names)
        });
        // No footer needs reading when even a lookup that skipped nothing would be fine.
        if !planner::is_scattered(planner::rows(&files), rows) {
            continue;
        }
        let scan = Scan::of_files(table, files)?;
        let rows_per_lookup = scan.rows_per_lookup(names[0]).await?;
        if planner::is_scattered(rows_per_lookup, rows) && !scan.is_in_order(names[names.len() - 1]).await? {
            scattered.rows_per_lookup += rows_per_lookup;
            scattered.files.extend(scan.files);
        }
    }
    Ok(scattered)
}

/// The columns of `order` that vary within a partition.
fn varying_columns<'a>(table: &'a Table, order: &[SortKey]) -> Vec<&'a Column> {
    order.iter().filter_map(|key| table.column(&key.column)).filter(|column| is_sortable(table, column)).collect()
}

fn is_sortable(table: &Table, column: &Column) -> bool {
    column.data_type.as_ref().is_ok_and(|data_type| !data_type.is_nested()) && !table.is_partitioned_by(column)
}
