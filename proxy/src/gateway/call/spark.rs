//! The procedures that Spark has too: maintenance on request.

use datafusion::logical_expr::{Expr, lit};
use icepilot_access::Operation;
use icepilot_lake::{Regrouping, Retention};
use icepilot_maintenance::{MaintenanceError, MismatchMode, OrphanRequest, Request as Task, RewriteRequest};
use icepilot_protocols::Reply;
use icepilot_sql::{BoundCall, Query, SparkRoutine, from_datafusion, from_lake};
use icepilot_store::StatementKind;
use icepilot_types::{QueryError, SqlState};

use super::spark_results;
use crate::gateway::request::Request;
use crate::gateway::stream::one_batch;
use crate::gateway::write::{outcome_unknown, rejected};

impl Request {
    pub(super) async fn call_as_spark(&self, routine: SparkRoutine, call: BoundCall) -> Result<Reply, QueryError> {
        let table = self.writable(&call.table).await?.name().clone();
        // A rollback takes rows away.
        let operations =
            [Some(Operation::Maintain), (routine == SparkRoutine::RollbackToSnapshot).then_some(Operation::Delete)];
        let acts: Vec<_> = operations.into_iter().flatten().map(|operation| (operation, table.to_string())).collect();
        for (operation, _) in &acts {
            self.may_redefine(*operation, &table).await?;
        }
        let filters = match &call.rows {
            Some(rows) => self.conditions_of(rows).await?,
            None => Vec::new(),
        };
        let (task, procedures, user) = (task(routine, &call, filters)?, &self.shared.procedures, self.identity.user());
        // Or the call would keep its own table's snapshot from expiring.
        self.view.release();
        let answer = if call.is_true("dry_run") {
            let planned = self.docket.cancel.run_until_cancelled(procedures.dry_run(&table, &task, user)).await;
            planned.unwrap_or(Err(MaintenanceError::Interrupted))
        } else {
            self.clear("CALL", &acts).await?;
            let places = self.enqueue(StatementKind::Call, std::slice::from_ref(&call.table)).await?;
            let answer = procedures.call(&table, task, user, &self.docket.cancel).await;
            places.leave().await;
            answer
        };
        let answer = answer.map_err(failure)?;
        answer.notices.into_iter().for_each(|notice| self.docket.trace.tell(SqlState::Warning.error(notice)));
        spark_results::rows(routine, answer.report).map(one_batch)
    }

    async fn conditions_of(&self, rows: &Query) -> Result<Vec<Expr>, QueryError> {
        let scan = self.guarded(rows, &[]).await?.estimate.scans.pop();
        // The optimizer does away with a scan that no row can pass.
        Ok(scan.map_or(vec![lit(false)], |scan| scan.conditions))
    }
}

fn task(routine: SparkRoutine, call: &BoundCall, filters: Vec<Expr>) -> Result<Task, QueryError> {
    let invalid = |problem: &str| SqlState::InvalidParameterValue.error(problem);
    let rewrite = RewriteRequest { options: call.map("options"), filters, ..RewriteRequest::default() };
    if call.integer("max_concurrent_deletes").is_some_and(|count| count < 1) {
        return Err(invalid("max_concurrent_deletes must be at least 1"));
    }
    Ok(match routine {
        SparkRoutine::RewriteDataFiles => {
            let unknown = |name| invalid(&format!("there is no strategy \"{name}\"")).with_hint("Use binpack or sort.");
            let strategy = call.text("strategy").map(|name| name.parse().map_err(|_| unknown(name))).transpose()?;
            Task::RewriteDataFiles(RewriteRequest { strategy, sort_order: call.order("sort_order")?, ..rewrite })
        }
        SparkRoutine::RewritePositionDeleteFiles => Task::RewritePositionDeleteFiles(rewrite),
        SparkRoutine::RewriteManifests => Task::RewriteManifests(Regrouping {
            spec_id: call
                .integer("spec_id")
                .map(i32::try_from)
                .transpose()
                .map_err(|_| invalid("spec_id is out of range"))?,
            sort_by: call.texts("sort_by").unwrap_or_default(),
        }),
        SparkRoutine::ExpireSnapshots if call.is_true("clean_expired_metadata") => {
            return Err(invalid(
                "clean_expired_metadata must be false, as masks follow a column through its old schemas",
            ));
        }
        SparkRoutine::ExpireSnapshots => Task::ExpireSnapshots(Retention {
            older_than: call.time("older_than"),
            retain_last: match call.integer("retain_last") {
                Some(..1) => return Err(invalid("retain_last must be at least 1")),
                count => count.map(|count| count as usize),
            },
            snapshot_ids: call.integers("snapshot_ids"),
        }),
        SparkRoutine::RemoveOrphanFiles if call.text("file_list_view").is_some() => {
            return Err(invalid("file_list_view is not supported"));
        }
        SparkRoutine::RemoveOrphanFiles => Task::RemoveOrphanFiles(OrphanRequest {
            older_than: call.time("older_than"),
            location: call.text("location"),
            equal_schemes: call.map("equal_schemes"),
            equal_authorities: call.map("equal_authorities"),
            mismatch: (call.text("prefix_mismatch_mode").map_or(Ok(MismatchMode::Error), |mode| mode.parse()))
                .map_err(|_| {
                    invalid("prefix_mismatch_mode must be ERROR or IGNORE, as DELETE may delete live files")
                })?,
        }),
        SparkRoutine::ComputeTableStats => {
            Task::ComputeTableStats { snapshot_id: call.integer("snapshot_id"), columns: call.texts("columns") }
        }
        SparkRoutine::RollbackToSnapshot => Task::RollbackToSnapshot(
            call.integer("snapshot_id").ok_or_else(|| invalid("rollback_to_snapshot needs a snapshot_id"))?,
        ),
    })
}

pub(super) fn failure(error: MaintenanceError) -> QueryError {
    let state = match &error {
        MaintenanceError::Lake(cause) => return from_lake(cause),
        MaintenanceError::Conflict(conflict) => return rejected(conflict),
        MaintenanceError::CommitUnknown(cause) => return outcome_unknown(cause),
        MaintenanceError::Execution(cause) => return from_datafusion(cause),
        MaintenanceError::InvalidOption(_) => SqlState::InvalidParameterValue,
        MaintenanceError::Unsafe(_) => SqlState::ObjectNotInPrerequisiteState,
        MaintenanceError::OutOfResources(_) => SqlState::OutOfMemory,
        MaintenanceError::Store(_) | MaintenanceError::Remote(_) | MaintenanceError::SpillDir { .. } => {
            SqlState::IoError
        }
        MaintenanceError::Interrupted => SqlState::QueryCanceled,
        MaintenanceError::RowsDiffer { .. } | MaintenanceError::Panicked => SqlState::InternalError,
    };
    state.error(error.to_string())
}
