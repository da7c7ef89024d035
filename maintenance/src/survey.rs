//! Gathers what the advisor and the planner decide by: the workload from the store, and clustering from footers.

use std::sync::Arc;

use arrow::datatypes::DataType;
use chrono::{DateTime, TimeDelta, Utc};
use icepilot_lake::{Column, LakeError, Scan, Sizing, SortKey, Table, TableName};
use icepilot_store::{FilteredRead, SortHistory, Store, StoreError};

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

/// What the table needs, if anything. Reads no rows and changes nothing.
pub async fn survey(table: &Arc<Table>, sizing: Sizing, workload: &Workload) -> Result<Option<Plan>, LakeError> {
    let sortable = table.columns().iter().filter(|column| is_sortable(table, column));
    let candidates: Vec<_> =
        sortable.map(|column| Candidate { field_id: column.field_id, name: &column.name }).collect();
    let sort_order = advise(&candidates, &table.sort_order(), &workload.reads);
    let scattered = match leading_column(table, &sort_order) {
        Some(column) if workload.has_paid_for_sort(table, column)? => find_scattered(table, column).await?,
        _ => Scattered::default(),
    };
    Ok(planner::plan(table, sizing, sort_order, &scattered))
}

impl Workload {
    pub async fn of(store: &Store, table: &TableName, now: DateTime<Utc>) -> Result<Self, StoreError> {
        let name = table.to_string();
        let reads = store.filtered_reads(&name, RECENT_READS).await?;
        Ok(Self { reads, sorts: store.sort_history(&name, now - RECENT_SORTS).await? })
    }

    /// Only a re-sort spends what was read. If compactions did, a steady trickle of files would put it off forever.
    fn has_paid_for_sort(&self, table: &Arc<Table>, column: &Column) -> Result<bool, LakeError> {
        let position = table.schema().index_of(&column.name).ok();
        let column_bytes = Scan::plan(table, Some(position.as_slice()), &[])?.file_volume().bytes;
        let table_bytes = table.data_files().iter().map(|file| file.bytes()).sum();
        let bytes_read = self
            .reads
            .iter()
            .filter(|read| self.sorts.last_finished_at.is_none_or(|sorted_at| read.started_at > sorted_at))
            .filter(|read| read.filters.iter().any(|filter| filter.field_id == column.field_id))
            .map(|read| read.bytes);
        Ok(planner::has_paid_for_sort(bytes_read, column_bytes, table_bytes, self.sorts.recent_sorts))
    }
}

/// Files written in the wanted order are never counted, however they measure. That is why re-sorting ends.
async fn find_scattered(table: &Arc<Table>, column: &Column) -> Result<Scattered, LakeError> {
    let mut scattered = Scattered { column: column.name.clone(), ..Scattered::default() };
    for (_, mut files) in table.partitions() {
        let rows = planner::rows(&files);
        files.retain(|file| {
            leading_column(table, &table.sort_order_of(file)).is_none_or(|own| own.field_id != column.field_id)
        });
        // No footer needs reading when even a lookup that skipped nothing would be fine.
        if !planner::is_scattered(planner::rows(&files), rows) {
            continue;
        }
        let scan = Scan::of_files(table, files)?;
        let rows_per_lookup = scan.rows_per_lookup(&column.name).await?;
        if planner::is_scattered(rows_per_lookup, rows) {
            scattered.rows_per_lookup += rows_per_lookup;
            scattered.files.extend(scan.files);
        }
    }
    Ok(scattered)
}

/// The first column of `order` that varies within a partition.
fn leading_column<'a>(table: &'a Table, order: &[SortKey]) -> Option<&'a Column> {
    order.iter().filter_map(|key| table.column(&key.column)).find(|column| is_sortable(table, column))
}

fn is_sortable(table: &Table, column: &Column) -> bool {
    !matches!(column.data_type, Err(_) | Ok(DataType::List(_))) && !table.is_partitioned_by(column)
}
