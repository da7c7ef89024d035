//! A job carried out under a lease and on the record: written to the store before it starts, and again when it ends.

mod control;
mod lease;
mod place;
mod recovery;
mod run;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures::FutureExt;
use futures::future::BoxFuture;
use icepilot_lake::{Lake, LakeError, Table, TableName, Turns};
use icepilot_store::{OperationKind, OperationStatus, Outcome, Proposal, Store};

use crate::jobs::{self, Done, Job, Planned};
use crate::{MaintenanceError, Policy, Report, Setup, Surveyor};
pub use control::Control;
use lease::Lease;
pub(crate) use lease::{Scopes, partitions_of};
pub use place::{Places, urgency_of};
pub(crate) use run::Run;

/// What the healer and the procedures share.
pub(crate) struct Runner {
    pub lake: Arc<Lake>,
    pub store: Store,
    pub setup: Setup,
    pub surveyor: Surveyor,
    /// Held by statements that change rows.
    pub editing: Turns,
}

pub(crate) struct Errand<'a> {
    pub table: &'a TableName,
    pub kind: OperationKind,
    /// `None` for the loop.
    pub requested_by: Option<&'a str>,
    pub control: Control,
}

pub(crate) enum Attempt {
    Needless,
    /// Another operation has a lease that it needs.
    Blocked,
    Recorded(Result<Report, MaintenanceError>),
}

impl Runner {
    pub fn policy(&self, table: &TableName) -> Policy {
        (self.setup.policies)(table)
    }

    pub fn is_ours(&self, table: &TableName) -> bool {
        (self.setup.is_ours)(table)
    }

    pub async fn latest(&self, name: &TableName) -> Result<Arc<Table>, LakeError> {
        self.lake.latest(name).await?.ok_or_else(|| LakeError::NoSuchTable(name.clone()))
    }

    /// An error means that nothing ran. Not safe to cancel by dropping: stop the errand's control.
    pub async fn attempt<'a>(
        &self,
        mut errand: Errand<'_>,
        plan: impl Fn(Arc<Table>) -> BoxFuture<'a, Planned> + Sync,
    ) -> Result<Attempt, MaintenanceError> {
        let operation_id = uuid::Uuid::new_v4().simple().to_string();
        let mut lease = Lease::new(&self.store, errand.table, &operation_id, &self.setup.holder, &errand.control);
        errand.control.operation_id = Some(operation_id.clone());
        let attempt = async {
            if let Some(scope) = lease::scope_of(errand.kind)
                && !lease.extend([scope.into()].into()).await?
            {
                return Ok(Attempt::Blocked);
            }
            loop {
                let planned = async { plan(self.latest(errand.table).await?).await };
                let Some(job) = errand.control.unless_stopped(planned).await? else { return Ok(Attempt::Needless) };
                if !lease.covers(&job.scopes()) {
                    if !lease.extend(job.scopes()).await? {
                        return Ok(Attempt::Blocked);
                    }
                    // Whoever had the lease before may have done the work.
                    if self.latest(errand.table).await?.snapshot_id() != job.table().snapshot_id() {
                        continue;
                    }
                }
                return self.record(&*job, &errand, &operation_id).await.map(Attempt::Recorded);
            }
        };
        let attempt = AssertUnwindSafe(attempt).catch_unwind().await;
        lease.release().await;
        if errand.requested_by.is_some() && matches!(attempt, Ok(Ok(Attempt::Needless | Attempt::Recorded(Ok(_))))) {
            let ended = self.store.end_escalations(&errand.table.to_string(), errand.kind).await;
            ended.unwrap_or_else(|error| tracing::warn!(%error, "could not end an escalation"));
        }
        attempt.unwrap_or(Err(MaintenanceError::Panicked))
    }

    /// For one that could not even be planned, where nobody else would learn why.
    pub async fn record_refusal(&self, errand: &Errand<'_>, error: &MaintenanceError) -> Result<(), MaintenanceError> {
        let proposal =
            Proposal { requested_by: errand.requested_by.map(Into::into), ..jobs::blank(errand.table, errand.kind) };
        let id = self.store.start_operation("", &proposal, Utc::now()).await?;
        let outcome = Outcome { error: Some(error.to_string()), ..OperationStatus::Failed.into() };
        report(&proposal, &outcome, Duration::ZERO);
        Ok(self.store.finish_operation(id, &outcome, Utc::now()).await?)
    }

    async fn record(
        &self,
        job: &dyn Job,
        errand: &Errand<'_>,
        operation_id: &str,
    ) -> Result<Result<Report, MaintenanceError>, MaintenanceError> {
        let proposal = Proposal { requested_by: errand.requested_by.map(Into::into), ..job.proposal() };
        let (row, started) = (self.store.start_operation(operation_id, &proposal, Utc::now()).await?, Instant::now());
        let (run, _hold) = (Run::new(self, row, &errand.control), job.table().hold());
        let ending = AssertUnwindSafe(job.run(&run)).catch_unwind().await.unwrap_or(Err(MaintenanceError::Panicked));

        let mut outcome = Outcome { conflict: run.last_conflict(), ..status(&ending).into() };
        match &ending {
            Ok(Done { in_vain, .. }) => {
                outcome.escalation = in_vain.clone().filter(|_| errand.requested_by.is_none());
                match self.lake.table(errand.table).await {
                    Ok(table) => outcome.after = Some(jobs::layout(&table)),
                    Err(error) => outcome.error = Some(format!("the table could not be loaded afterwards: {error}")),
                }
            }
            Err(error) => {
                outcome.error = Some(error.to_string());
                let is_alarming = matches!(error, MaintenanceError::RowsDiffer { .. });
                outcome.escalation = is_alarming.then(|| "the rows that were written differ from those read".into());
            }
        }
        report(&proposal, &outcome, started.elapsed());
        if let Err(error) = self.store.finish_operation(row, &outcome, Utc::now()).await {
            tracing::warn!(table = %errand.table, %error, "could not record the end of an operation");
        }
        Ok(ending.map(|done| done.report))
    }
}

fn status<T>(ending: &Result<T, MaintenanceError>) -> OperationStatus {
    match ending {
        Ok(_) => OperationStatus::Succeeded,
        Err(MaintenanceError::Conflict(_)) => OperationStatus::Yielded,
        Err(MaintenanceError::CommitUnknown(_)) => OperationStatus::Unknown,
        Err(MaintenanceError::Interrupted | MaintenanceError::Panicked) => OperationStatus::Interrupted,
        Err(_) => OperationStatus::Failed,
    }
}

fn report(proposal: &Proposal, outcome: &Outcome, elapsed: Duration) {
    let (table, kind, status): (_, &str, &str) =
        (proposal.table.join("."), proposal.kind.into(), outcome.status.into());
    metrics::counter!("icepilot_operations_total", "kind" => kind, "status" => status).increment(1);
    metrics::histogram!("icepilot_operation_duration_seconds", "kind" => kind).record(elapsed);
    match outcome.error.as_ref().or(outcome.escalation.as_ref()) {
        Some(problem) => tracing::warn!(%table, %problem, "{kind} {status}"),
        None => tracing::info!(
            %table,
            sorted_by = proposal.sort_columns.join(", "),
            files_before = proposal.before.files,
            files_after = outcome.after.map(|after| after.files),
            bytes_before = proposal.before.bytes,
            bytes_after = outcome.after.map(|after| after.bytes),
            duration_ms = elapsed.as_millis() as u64,
            "{kind} {status}"
        ),
    }
}
