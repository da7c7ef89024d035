//! The loop: find tables, check each when it is due, and do what its policy allows.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures::FutureExt;
use icepilot_lake::{Commit, Conflict, Lake, Sizing, Table, TableName};
use icepilot_store::{Intent, Layout, OperationStatus, Outcome, Store};
use tokio_util::sync::CancellationToken;

use crate::schedule::Schedule;
use crate::{Autonomy, MaintenanceError, Plan, Policies, Resources, Workload, rewrite, survey};

/// The longest that a new table, or a changed policy, goes unnoticed while the loop is idle.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

pub struct Healer {
    lake: Arc<Lake>,
    store: Store,
    policies: Policies,
    resources: Resources,
    schedules: BTreeMap<TableName, Schedule>,
    /// So that an outage is logged once, and not on every pass.
    unreachable_catalogs: BTreeSet<String>,
}

impl Healer {
    pub fn new(lake: Arc<Lake>, store: Store, policies: Policies, resources: Resources) -> Self {
        Self { lake, store, policies, resources, schedules: BTreeMap::new(), unreachable_catalogs: BTreeSet::new() }
    }

    /// Returns soon after `shutdown` is cancelled. Wait for that: dropping it could cut a commit short.
    pub async fn run(mut self, shutdown: CancellationToken) {
        self.mark_interrupted().await;
        while !shutdown.is_cancelled() {
            self.find_tables().await;
            let due: Vec<_> = self.waits().filter(|(_, wait)| wait.is_zero()).map(|(name, _)| name.clone()).collect();
            for name in due.into_iter().take_while(|_| !shutdown.is_cancelled()) {
                let went_well = self.check_in_isolation(&name, &shutdown).await;
                self.schedules.entry(name).and_modify(|schedule| schedule.checked(went_well, Instant::now()));
            }
            let pause = self.waits().map(|(_, wait)| wait).fold(LONGEST_PAUSE, Duration::min).max(SHORTEST_PAUSE);
            tokio::select! {
                () = shutdown.cancelled() => {}
                () = tokio::time::sleep(pause) => {}
                names = self.lake.commit_seen() => for name in names {
                    self.schedules.entry(name).or_insert(Schedule::first_seen(Instant::now())).committed();
                },
            }
        }
    }

    /// Checks one table now. Returns how its operation ended, or `None` if it needed or was allowed none.
    pub async fn check(
        &self,
        name: &TableName,
        shutdown: &CancellationToken,
    ) -> Result<Option<OperationStatus>, MaintenanceError> {
        let policy = (self.policies)(name);
        let may_act = match policy.layout {
            Autonomy::Observe => return Ok(None),
            Autonomy::Suggest | Autonomy::ActWithApproval => false,
            Autonomy::ActAndReport | Autonomy::Autonomous => true,
        };
        metrics::counter!("icepilot_table_checks_total").increment(1);
        let table = self.lake.table(name).await?;
        if let Err(reason) = table.check_writable() {
            tracing::debug!(%reason, "leaving a table alone");
            return Ok(None);
        }
        let workload = Workload::of(&self.store, &table, Utc::now()).await?;
        match survey(&table, Sizing::of(&table, policy.target_file_bytes), &workload).await? {
            Some(plan) if may_act => self.operate(&plan, shutdown).await.map(Some),
            Some(plan) => self.suggest(&plan).await.map(|()| Some(OperationStatus::Suggested)),
            None => Ok(None),
        }
    }

    fn waits(&self) -> impl Iterator<Item = (&TableName, Duration)> {
        let now = Instant::now();
        self.schedules.iter().map(move |(name, schedule)| (name, schedule.wait((self.policies)(name).check_every, now)))
    }

    async fn find_tables(&mut self) {
        let catalogs: Vec<_> = self.lake.catalogs().map(|catalog| catalog.name().to_owned()).collect();
        for catalog in catalogs {
            match self.lake.table_names(&catalog).await {
                Ok(names) => {
                    let names = BTreeSet::from_iter(names);
                    self.schedules.retain(|name, _| name.catalog != catalog || names.contains(name));
                    for name in names {
                        self.schedules.entry(name).or_insert(Schedule::first_seen(Instant::now()));
                    }
                    self.unreachable_catalogs.remove(&catalog);
                }
                Err(error) => {
                    if self.unreachable_catalogs.insert(catalog) {
                        tracing::warn!(%error, "could not list the tables to maintain");
                    }
                }
            }
        }
    }

    /// Says whether the check went well. Not even a panic over one table's files ends the loop.
    async fn check_in_isolation(&self, name: &TableName, shutdown: &CancellationToken) -> bool {
        use OperationStatus::{Succeeded, Suggested};
        match AssertUnwindSafe(self.check(name, shutdown)).catch_unwind().await {
            Ok(Ok(status)) => return matches!(status, None | Some(Suggested | Succeeded)),
            Ok(Err(error)) => tracing::warn!(table = %name, %error, "could not check a table"),
            Err(_) => {
                tracing::error!(table = %name, "the check of a table panicked");
                self.mark_interrupted().await;
            }
        }
        metrics::counter!("icepilot_table_check_failures_total").increment(1);
        false
    }

    async fn mark_interrupted(&self) {
        match self.store.interrupt_operations().await {
            Ok(0) => {}
            Ok(operations) => tracing::warn!(operations, "marked unfinished operations as interrupted"),
            Err(error) => tracing::warn!(%error, "could not mark unfinished operations as interrupted"),
        }
    }

    async fn suggest(&self, plan: &Plan) -> Result<(), MaintenanceError> {
        if self.store.suggest_operation(&intent(plan), Utc::now()).await? {
            let kind: &str = plan.kind.into();
            metrics::counter!("icepilot_operations_total", "kind" => kind, "status" => "suggested").increment(1);
            tracing::info!(table = %plan.table.name(), reason = plan.reason, "{kind} suggested");
        }
        Ok(())
    }

    async fn operate(&self, plan: &Plan, shutdown: &CancellationToken) -> Result<OperationStatus, MaintenanceError> {
        let (intent, started) = (intent(plan), Instant::now());
        let id = self.store.start_operation(&intent, Utc::now()).await?;
        let outcome = self.carry_out(plan, shutdown).await;
        report(&intent, &outcome, started.elapsed());
        self.store.finish_operation(id, &outcome, Utc::now()).await?;
        Ok(outcome.status)
    }

    async fn carry_out(&self, plan: &Plan, shutdown: &CancellationToken) -> Outcome {
        let (status, error) = match rewrite(plan, &self.resources, shutdown).await {
            Ok(rewritten) => match rewritten.commit(&self.lake).await {
                Commit::Applied(_) => {
                    let after = self.lake.table(plan.table.name()).await.map(|table| layout(&table));
                    let error =
                        after.as_ref().err().map(|error| format!("the table could not be loaded afterwards: {error}"));
                    return Outcome { status: OperationStatus::Succeeded, after: after.ok(), error };
                }
                Commit::Rejected(Conflict::Failed(error)) => (OperationStatus::Failed, error.to_string()),
                Commit::Rejected(conflict) => (OperationStatus::Yielded, conflict.to_string()),
                Commit::Unknown(error) => (OperationStatus::Unknown, error.to_string()),
            },
            Err(error @ MaintenanceError::Interrupted) => (OperationStatus::Interrupted, error.to_string()),
            Err(error) => (OperationStatus::Failed, error.to_string()),
        };
        Outcome { status, after: None, error: Some(error) }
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
        bytes: files.iter().map(|file| file.bytes()).sum(),
        rows: files.iter().map(|file| file.rows()).sum(),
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
