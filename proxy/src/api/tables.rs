//! Tables: their health, their layout, and maintenance on request.

use chrono::{DateTime, Utc};
use icepilot_lake::{Column, SizeBucket, Sizing, SnapshotSummary, Table, TableName};
use icepilot_maintenance::Workload;
use icepilot_store::Layout;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::route::{Routes, get, post};
use super::{Answer, Call, Failure, Nothing};
use crate::checkup::TableHealth;

const LISTED: u32 = 50;
const JUDGED_READS: u32 = 1000;
const PICTURED_COLUMNS: usize = 4;
const PICTURED_FILES: usize = 200;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TableList {
    pub tables: Vec<TableHealth>,
}

#[derive(Serialize, JsonSchema)]
struct TableDetail {
    table: TableHealth,
    target_file_bytes: u64,
    file_sizes: Vec<FileSizes>,
    /// For the columns that queries filter on most.
    overlap: Vec<Overlap>,
    /// The latest 50 of each, newest first.
    snapshots: Vec<Snapshot>,
    operations: Vec<Operation>,
}

#[derive(Serialize, JsonSchema)]
struct FileSizes {
    from_bytes: u64,
    until_bytes: u64,
    files: u64,
    bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Overlap {
    column: String,
    /// How many recent queries filter on it.
    filters: usize,
    files: usize,
    /// In how many files' ranges the middle of one falls, on average.
    depth: f64,
    /// The ranges of up to 200 files, from 0 for the least value to 1 for the greatest.
    spans: Vec<Span>,
}

#[derive(Serialize, JsonSchema)]
struct Span {
    from: f64,
    to: f64,
}

#[derive(Serialize, JsonSchema)]
struct Snapshot {
    id: String,
    committed_at: Option<DateTime<Utc>>,
    operation: String,
    writer: &'static str,
    added_rows: Option<u64>,
    deleted_rows: Option<u64>,
    total_files: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Operation {
    id: i64,
    kind: &'static str,
    status: &'static str,
    reason: String,
    /// Null for the loop.
    requested_by: Option<String>,
    sort_columns: Vec<String>,
    started_at: DateTime<Utc>,
    finished_at: Option<DateTime<Utc>>,
    progress: f64,
    before: Size,
    after: Option<Size>,
    measured_saving: Option<f64>,
    error: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Size {
    files: u64,
    bytes: u64,
    rows: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Maintenance {
    dry_run: bool,
    /// Some of `expire`, `orphans`, `compact`, `position_deletes`, `manifests` and `statistics`. By default all, but the
    /// first two only where the policy lets them act.
    steps: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
struct Steps {
    steps: Vec<Step>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Step {
    step: String,
    /// Of a dry run.
    plan: Option<String>,
    /// Of one that was queued.
    intent_id: Option<i64>,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(get("/tables", "Each table's health"), list);
    routes.add(get("/tables/{name}", "A table's layout, snapshots and operations"), show);
    routes.add(post("/tables/{name}/maintenance", "Plan or queue its maintenance"), maintain);
}

async fn list(call: Call, _: Nothing) -> Answer<TableList> {
    Ok(TableList { tables: call.viewer()?.tables().await? })
}

async fn show(call: Call, _: Nothing) -> Answer<TableDetail> {
    let (viewer, store) = (call.viewer()?, call.store());
    let (table, health) = viewer.table(&call.subject).await?;
    let workload = Workload { reads: store.filtered_reads(&table.uuid(), JUDGED_READS).await?, ..Workload::default() };
    let filtered =
        workload.columns(&table).into_iter().map(|it| (it, workload.filters_on(it))).filter(|(_, count)| *count > 0);
    let masked = viewer.warden().guards.set.masked_columns(&table);
    let filtered = filtered.filter(|(column, _)| !masked.contains(&column.field_id));
    let operations = store.latest_operations_on(&call.subject, LISTED).await?.into_iter();
    // The name may have been another table's.
    let operations = operations.filter(|it| it.proposal.table_uuid.as_ref().is_none_or(|uuid| *uuid == table.uuid()));
    let sizes =
        |SizeBucket { from_bytes, until_bytes, files, bytes }| FileSizes { from_bytes, until_bytes, files, bytes };
    Ok(TableDetail {
        table: health,
        target_file_bytes: Sizing::of(&table, viewer.config().policy(table.name()).target_file_bytes).target_bytes,
        file_sizes: table.file_sizes().into_iter().map(sizes).collect(),
        overlap: filtered.take(PICTURED_COLUMNS).map(|(column, filters)| overlap(&table, column, filters)).collect(),
        snapshots: table.latest_snapshots().take(LISTED as usize).map(snapshot).collect(),
        operations: operations.filter_map(|it| viewer.operation(it)).map(operation).collect(),
    })
}

/// By the procedure, so that it takes the same rights and approvals.
async fn maintain(call: Call, Maintenance { dry_run, steps }: Maintenance) -> Answer<Steps> {
    let name = TableName::parse(&call.subject)
        .ok_or_else(|| Failure::missing(format!("there is no table \"{}\"", call.subject)))?;
    let table = super::sql::quoted(&name);
    let element = |step: &String| format!("\"{}\"", step.replace('\\', "\\\\").replace('"', "\\\""));
    let steps = steps.map(|steps| format!("{{{}}}", Vec::from_iter(steps.iter().map(element)).join(",")));
    let parameters = vec![Some(table), steps, Some(dry_run.to_string())];
    let rows = super::sql::run(&call, "CALL system.maintain($1, $2, $3)".into(), parameters, None).await?.rows;
    Ok(Steps { steps: rows.into_iter().filter_map(|row| serde_json::from_value(row.cells.into()).ok()).collect() })
}

fn overlap(table: &Table, column: &Column, filters: usize) -> Overlap {
    let mut ranges = table.file_ranges(column);
    ranges.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let pictured = ranges.iter().step_by(ranges.len().div_ceil(PICTURED_FILES).max(1));
    let mut ends = Vec::from_iter(ranges.iter().map(|(_, to)| *to));
    ends.sort_by(f64::total_cmp);
    let files_at = |place| ranges.partition_point(|it| it.0 <= place) - ends.partition_point(|end| *end < place);
    let met: usize = ranges.iter().map(|(from, to)| files_at(from.midpoint(*to))).sum();
    Overlap {
        column: column.name.clone(),
        filters,
        files: ranges.len(),
        depth: met as f64 / ranges.len().max(1) as f64,
        spans: pictured.map(|&(from, to)| Span { from, to }).collect(),
    }
}

fn snapshot(it: SnapshotSummary) -> Snapshot {
    let SnapshotSummary { id, committed_at, operation, writer, added_rows, deleted_rows, total_files } = it;
    Snapshot { id: id.to_string(), committed_at, operation, writer, added_rows, deleted_rows, total_files }
}

fn operation(it: icepilot_store::Operation) -> Operation {
    let size = |Layout { files, bytes, rows, .. }| Size { files, bytes, rows };
    Operation {
        id: it.id,
        kind: it.proposal.kind.into(),
        status: it.outcome.status.into(),
        reason: it.proposal.reason,
        requested_by: it.proposal.requested_by,
        sort_columns: it.proposal.sort_columns,
        started_at: it.started_at,
        finished_at: it.finished_at,
        progress: it.progress,
        before: size(it.proposal.before),
        after: it.outcome.after.map(size),
        measured_saving: it.measured_saving,
        error: it.outcome.error,
    }
}
