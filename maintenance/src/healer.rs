//! The loop: find tables, check each when it is due, and do what its policy allows.
//!
//! Each catalog has a loop of its own, so that one which is down or slow holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures::FutureExt;
use futures::future::{join, join_all};
use icepilot_lake::{Catalog, Health, LakeError, Sizing, Status, Table, TableName};
use icepilot_store::OperationStatus;
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use crate::operation::{self, Operations};
use crate::schedule::Schedule;
use crate::{Autonomy, MaintenanceError, Plan, Policy, Procedures, Workload, survey};

/// The longest that a changed policy, or a new table of a catalog that lists cheaply, goes unnoticed by an idle loop.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_QUIET: Duration = Duration::from_secs(300);

pub struct Healer {
    operations: Arc<Operations>,
    /// Held while a rewrite uses the resources.
    rewriting: Mutex<()>,
}

struct CatalogLoop<'a> {
    healer: &'a Healer,
    catalog: &'a dyn Catalog,
    commits: mpsc::UnboundedReceiver<TableName>,
    schedules: BTreeMap<TableName, Schedule>,
    listed_at: Option<Instant>,
    /// So that an outage is logged once, and not on every pass.
    is_unreachable: bool,
}

impl Healer {
    /// It works with what `procedures` has, and keeps off a table that they are working on.
    pub fn new(procedures: Procedures) -> Self {
        Self { operations: procedures.operations, rewriting: Mutex::default() }
    }

    /// Returns soon after `shutdown` is cancelled. Wait for that: dropping it could cut a commit short.
    pub async fn run(self, shutdown: CancellationToken) {
        self.mark_interrupted().await;
        let lake = &self.operations.lake;
        let (mut loops, mut senders) = (Vec::new(), BTreeMap::new());
        for catalog in lake.catalogs() {
            let (sender, commits) = mpsc::unbounded_channel();
            senders.insert(catalog.name(), sender);
            let schedules = BTreeMap::new();
            let state =
                CatalogLoop { healer: &self, catalog, commits, schedules, listed_at: None, is_unreachable: false };
            loops.push(state.run(&shutdown));
        }
        let pass_on_commits = async {
            while let Some(names) = shutdown.run_until_cancelled(lake.commit_seen()).await {
                for name in names {
                    // Sending fails only after the shutdown.
                    let _ = senders.get(name.catalog.as_str()).map(|sender| sender.send(name));
                }
            }
        };
        join(join_all(loops), pass_on_commits).await;
    }

    /// Checks one table now. Returns how its operation ended, or `None` if it needed or was allowed none.
    pub async fn check(
        &self,
        name: &TableName,
        shutdown: &CancellationToken,
    ) -> Result<Option<OperationStatus>, MaintenanceError> {
        let policy = (self.operations.policies)(name);
        let may_act = match policy.layout {
            Autonomy::Observe => return Ok(None),
            Autonomy::Suggest | Autonomy::ActWithApproval => false,
            Autonomy::ActAndReport | Autonomy::Autonomous => true,
        };
        metrics::counter!("icepilot_table_checks_total").increment(1);
        let Some(planned) = shutdown.run_until_cancelled(self.plan(name, policy)).await else { return Ok(None) };
        let Some(plan) = planned? else { return Ok(None) };
        if !may_act {
            self.operations.suggest(&plan).await?;
            return Ok(Some(OperationStatus::Suggested));
        }
        let _rewriting = self.rewriting.lock().await;
        let Some(_turn) = self.operations.turns.take_if_free(name) else { return Ok(None) };
        // While this one waited, a procedure may have done the work, or another writer changed the table.
        let is_current = self.operations.lake.table(name).await?.snapshot_id() == plan.table.snapshot_id();
        let Some(plan) = (if is_current { Some(plan) } else { self.plan(name, policy).await? }) else {
            return Ok(None);
        };
        Ok(Some(operation::status(&self.operations.run(&plan, shutdown).await?)))
    }

    async fn plan(&self, name: &TableName, policy: Policy) -> Result<Option<Plan>, MaintenanceError> {
        let table = match self.operations.lake.table(name).await {
            // It was dropped since the last listing.
            Err(LakeError::NoSuchTable(_)) => return Ok(None),
            loaded => loaded?,
        };
        if let Err(reason) = table.check_writable() {
            tracing::debug!(%reason, "leaving a table alone");
            return Ok(None);
        }
        let (sizing, now) = (Sizing::of(&table, policy.target_file_bytes), Utc::now());
        if is_being_edited(&table, policy, now) && Health::of(&table, sizing).status != Status::Critical {
            return Ok(None);
        }
        survey(&table, sizing, &Workload::of(&self.operations.store, &table, now).await?).await
    }

    /// Says whether the check went well. Not even a panic over one table's files ends the loop.
    async fn check_in_isolation(&self, name: &TableName, shutdown: &CancellationToken) -> bool {
        use OperationStatus::{Succeeded, Suggested};
        match AssertUnwindSafe(self.check(name, shutdown)).catch_unwind().await {
            Ok(Ok(status)) => return matches!(status, None | Some(Suggested | Succeeded)),
            Ok(Err(error)) => tracing::warn!(table = %name, %error, "could not check a table"),
            Err(_) => tracing::error!(table = %name, "the check of a table panicked"),
        }
        metrics::counter!("icepilot_table_check_failures_total").increment(1);
        false
    }

    async fn mark_interrupted(&self) {
        match self.operations.store.interrupt_operations().await {
            Ok(0) => {}
            Ok(operations) => tracing::warn!(operations, "marked unfinished operations as interrupted"),
            Err(error) => tracing::warn!(%error, "could not mark unfinished operations as interrupted"),
        }
    }
}

impl CatalogLoop<'_> {
    async fn run(mut self, shutdown: &CancellationToken) {
        while !shutdown.is_cancelled() {
            if self.listed_at.is_none_or(|listed_at| listed_at.elapsed() >= self.list_every()) {
                shutdown.run_until_cancelled(self.find_tables()).await;
            }
            let due: Vec<_> = self.waits().filter(|(_, wait)| wait.is_zero()).map(|(name, _)| name.clone()).collect();
            for name in due.into_iter().take_while(|_| !shutdown.is_cancelled()) {
                let went_well = self.healer.check_in_isolation(&name, shutdown).await;
                self.schedules.entry(name).and_modify(|schedule| schedule.checked(went_well, Instant::now()));
            }
            let pause = self.waits().map(|(_, wait)| wait).fold(LONGEST_PAUSE, Duration::min).max(SHORTEST_PAUSE);
            let mut committed = Vec::new();
            tokio::select! {
                () = shutdown.cancelled() => {}
                () = tokio::time::sleep(pause) => {}
                _ = self.commits.recv_many(&mut committed, usize::MAX) => {}
            }
            for name in committed {
                self.schedules.entry(name).or_insert(Schedule::first_seen(Instant::now())).committed();
            }
        }
    }

    /// A listing that takes many requests is made no more often than the catalog's tables are checked.
    fn list_every(&self) -> Duration {
        if self.catalog.lists_cheaply() {
            return Duration::ZERO;
        }
        let any_table = TableName::new(self.catalog.name(), "*", "*");
        self.schedules.keys().map(|name| self.check_every(name)).fold(self.check_every(&any_table), Duration::min)
    }

    fn check_every(&self, name: &TableName) -> Duration {
        (self.healer.operations.policies)(name).check_every
    }

    fn waits(&self) -> impl Iterator<Item = (&TableName, Duration)> {
        let now = Instant::now();
        self.schedules.iter().map(move |(name, schedule)| (name, schedule.wait(self.check_every(name), now)))
    }

    async fn find_tables(&mut self) {
        let listing = self.healer.operations.lake.table_names(self.catalog.name()).await;
        self.listed_at = Some(Instant::now());
        let was_unreachable = std::mem::replace(&mut self.is_unreachable, listing.is_err());
        match listing {
            Ok(names) => {
                let names = BTreeSet::from_iter(names);
                self.schedules.retain(|name, _| names.contains(name));
                for name in names {
                    self.schedules.entry(name).or_insert(Schedule::first_seen(Instant::now()));
                }
            }
            Err(error) if !was_unreachable => tracing::warn!(%error, "could not list the tables to maintain"),
            Err(_) => {}
        }
    }
}

/// One change of rows is often followed by the next. That fails if its files are rewritten while it runs, and engines
/// such as Spark don't try it again.
fn is_being_edited(table: &Table, policy: Policy, now: DateTime<Utc>) -> bool {
    let age = table.rows_changed_at().and_then(|changed_at| (now - changed_at).abs().to_std().ok());
    age.is_some_and(|age| age < policy.check_every.min(LONGEST_QUIET))
}
