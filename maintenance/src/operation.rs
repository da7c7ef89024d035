//! A plan carried out on the record: written to the store before it starts, and again when it ends.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures::FutureExt;
use icepilot_lake::{Commit, Lake, Table, Turns};
use icepilot_store::{Intent, Layout, OperationStatus, Outcome, Store, StoreError};
use tokio_util::sync::CancellationToken;

use crate::{MaintenanceError, Plan, Policies, Resources, RewriteResult, planner, rewrite};

/// What the healer and the procedures share.
pub(crate) struct Operations {
    pub lake: Arc<Lake>,
    pub store: Store,
    pub policies: Policies,
    pub resources: Resources,
    pub turns: Turns,
}

/// How a recorded operation ended.
pub(crate) type Ending = Result<RewriteResult, MaintenanceError>;

impl Operations {
    pub async fn suggest(&self, plan: &Plan) -> Result<(), StoreError> {
        if self.store.suggest_operation(&intent(plan), Utc::now()).await? {
            let kind: &str = plan.kind.into();
            metrics::counter!("icepilot_operations_total", "kind" => kind, "status" => "suggested").increment(1);
            tracing::info!(table = %plan.table.name(), reason = plan.reason, "{kind} suggested");
        }
        Ok(())
    }

    /// The outer error means that nothing ran. Not safe to cancel by dropping: cancel `stop`.
    pub async fn run(&self, plan: &Plan, stop: &CancellationToken) -> Result<Ending, StoreError> {
        let (intent, started) = (intent(plan), Instant::now());
        let id = self.store.start_operation(&intent, Utc::now()).await?;
        let ending = AssertUnwindSafe(self.carry_out(plan, stop)).catch_unwind().await;
        let ending = ending.unwrap_or(Err(MaintenanceError::Panicked));
        let (after, error) = match &ending {
            Ok(_) => match self.lake.table(plan.table.name()).await {
                Ok(table) => (Some(layout(&table)), None),
                Err(error) => (None, Some(format!("the table could not be loaded afterwards: {error}"))),
            },
            Err(error) => (None, Some(error.to_string())),
        };
        let outcome = Outcome { status: status(&ending), after, error };
        report(&intent, &outcome, started.elapsed());
        if let Err(error) = self.store.finish_operation(id, &outcome, Utc::now()).await {
            tracing::warn!(table = %intent.table_name, %error, "could not record the end of an operation");
        }
        Ok(ending)
    }

    async fn carry_out(&self, plan: &Plan, stop: &CancellationToken) -> Ending {
        let rewritten = rewrite(plan, &self.resources, stop).await?;
        let result = RewriteResult::of(plan, rewritten.added_data_files, rewritten.removed_delete_files);
        match rewritten.commit(&self.lake).await {
            Commit::Applied(_) => Ok(result),
            Commit::Rejected(conflict) => Err(conflict.into()),
            Commit::Unknown(cause) => Err(MaintenanceError::CommitUnknown(cause)),
        }
    }
}

pub(crate) fn status(ending: &Ending) -> OperationStatus {
    match ending {
        Ok(_) => OperationStatus::Succeeded,
        Err(MaintenanceError::Conflict(_)) => OperationStatus::Yielded,
        Err(MaintenanceError::CommitUnknown(_)) => OperationStatus::Unknown,
        Err(MaintenanceError::Interrupted | MaintenanceError::Panicked) => OperationStatus::Interrupted,
        Err(_) => OperationStatus::Failed,
    }
}

fn intent(plan: &Plan) -> Intent {
    Intent {
        table_name: plan.table.name().to_string(),
        kind: plan.kind,
        reason: plan.reason.clone(),
        sort_columns: plan.sort_order.iter().map(|key| key.column.clone()).collect(),
        before: layout(&plan.table),
    }
}

fn layout(table: &Table) -> Layout {
    let files = table.data_files();
    Layout {
        snapshot_id: table.snapshot_id(),
        files: files.len() as u64,
        bytes: planner::bytes(files),
        rows: planner::rows(files),
    }
}

fn report(intent: &Intent, outcome: &Outcome, elapsed: Duration) {
    let (kind, status): (&str, &str) = (intent.kind.into(), outcome.status.into());
    metrics::counter!("icepilot_operations_total", "kind" => kind, "status" => status).increment(1);
    metrics::histogram!("icepilot_operation_duration_seconds", "kind" => kind).record(elapsed);
    match &outcome.error {
        Some(error) => tracing::warn!(table = %intent.table_name, %error, "{kind} {status}"),
        None => tracing::info!(
            table = %intent.table_name,
            sorted_by = intent.sort_columns.join(", "),
            files_before = intent.before.files,
            files_after = outcome.after.map(|after| after.files),
            bytes_before = intent.before.bytes,
            bytes_after = outcome.after.map(|after| after.bytes),
            duration_ms = elapsed.as_millis() as u64,
            "{kind} {status}"
        ),
    }
}
