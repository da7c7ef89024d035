//! `icepilot.operations`

use icepilot_store::Operation;
use icepilot_types::QueryError;

use super::{Columns, Request, floats, instants, integers, joined, store_failure, texts};

pub(super) async fn read(request: Request) -> Result<Vec<Operation>, QueryError> {
    let all = request.shared.store.operations().await.map_err(store_failure)?;
    Ok(all.into_iter().filter_map(|operation| shown(&request, operation)).collect())
}

/// They count rows and name columns, so a user sees those on the tables that they may read whole.
pub fn shown(request: &Request, mut operation: Operation) -> Option<Operation> {
    let warden = request.warden();
    operation.proposal.reason = warden.conceal_paths(operation.proposal.reason);
    operation.outcome.error.take_if(|_| warden.hides_values());
    warden.sees_whole(&operation.table_name()).then_some(operation)
}

pub(super) fn columns(rows: &[Operation]) -> Columns {
    vec![
        ("id", integers(rows, |row| Some(row.id))),
        ("table_name", texts(rows, |row| Some(row.table_name()))),
        ("kind", texts(rows, |row| Some(<&str>::from(row.proposal.kind)))),
        ("status", texts(rows, |row| Some(<&str>::from(row.outcome.status)))),
        ("reason", texts(rows, |row| Some(&row.proposal.reason))),
        ("sort_columns", texts(rows, |row| joined(row.proposal.sort_columns.clone()))),
        ("started_at", instants(rows, |row| Some(row.started_at))),
        ("finished_at", instants(rows, |row| row.finished_at)),
        ("duration_ms", floats(rows, |row| Some((row.finished_at? - row.started_at).as_seconds_f64() * 1e3))),
        ("files_before", integers(rows, |row| Some(row.proposal.before.files))),
        ("files_after", integers(rows, |row| Some(row.outcome.after.as_ref()?.files))),
        ("bytes_before", integers(rows, |row| Some(row.proposal.before.bytes))),
        ("bytes_after", integers(rows, |row| Some(row.outcome.after.as_ref()?.bytes))),
        ("rows_before", integers(rows, |row| Some(row.proposal.before.rows))),
        ("rows_after", integers(rows, |row| Some(row.outcome.after.as_ref()?.rows))),
        ("snapshot_before", integers(rows, |row| row.proposal.before.snapshot_id)),
        ("snapshot_after", integers(rows, |row| row.outcome.after.as_ref()?.snapshot_id)),
        ("error", texts(rows, |row| row.outcome.error.as_ref())),
        ("operation_id", texts(rows, |row| row.operation_id.as_ref().filter(|id| !id.is_empty()))),
        ("requested_by", texts(rows, |row| row.proposal.requested_by.as_ref())),
        ("planned_bytes", integers(rows, |row| Some(row.proposal.planned_bytes))),
        ("progress", floats(rows, |row| Some(row.progress))),
        ("predicted_saving", floats(rows, |row| row.proposal.predicted_saving)),
        ("measured_saving", floats(rows, |row| row.measured_saving)),
        ("conflict", texts(rows, |row| Some(&row.outcome.conflict.as_ref()?.0))),
        ("conflict_writer", texts(rows, |row| Some(&row.outcome.conflict.as_ref()?.1))),
        ("escalation", texts(rows, |row| row.outcome.escalation.as_ref())),
    ]
}
