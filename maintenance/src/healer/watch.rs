//! Finds a catalog's tables, and checks each when it is due.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::FutureExt;
use icepilot_lake::{Catalog, TableName};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::schedule::Schedule;
use crate::MaintenanceError;
use crate::runner::Runner;

/// The longest that a changed policy, or a new table of a catalog that lists cheaply, goes unnoticed by an idle loop.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

#[async_trait]
pub(crate) trait Checker: Sync {
    /// Must be safe to cancel.
    async fn check_table(&self, name: &TableName) -> Result<(), MaintenanceError>;

    /// For a table that is gone.
    fn forget(&self, _: &TableName) {}
}

pub(super) struct Watcher<'a> {
    runner: &'a Runner,
    checker: &'a dyn Checker,
    catalog: &'a dyn Catalog,
    commits: mpsc::UnboundedReceiver<TableName>,
    schedules: BTreeMap<TableName, Schedule>,
    listed_at: Option<Instant>,
    /// So that an outage is logged once, and not on every pass.
    is_unreachable: bool,
}

impl<'a> Watcher<'a> {
    pub fn new(
        runner: &'a Runner,
        checker: &'a dyn Checker,
        catalog: &'a dyn Catalog,
        commits: mpsc::UnboundedReceiver<TableName>,
    ) -> Self {
        Self { runner, checker, catalog, commits, schedules: BTreeMap::new(), listed_at: None, is_unreachable: false }
    }

    pub async fn run(mut self, shutdown: &CancellationToken) {
        while !shutdown.is_cancelled() {
            if self.listed_at.is_none_or(|listed_at| listed_at.elapsed() >= self.list_every()) {
                shutdown.run_until_cancelled(self.find_tables()).await;
            }
            let due: Vec<_> = self.waits().filter(|(_, wait)| wait.is_zero()).map(|(name, _)| name.clone()).collect();
            for name in due.into_iter().take_while(|_| !shutdown.is_cancelled()) {
                let went_well = shutdown.run_until_cancelled(self.check_in_isolation(&name)).await.unwrap_or(true);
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

    /// Says whether the check went well. Not even a panic over one table's files ends the loop.
    async fn check_in_isolation(&self, name: &TableName) -> bool {
        match AssertUnwindSafe(self.checker.check_table(name)).catch_unwind().await {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => tracing::warn!(table = %name, %error, "could not check a table"),
            Err(_) => tracing::error!(table = %name, "the check of a table panicked"),
        }
        metrics::counter!("icepilot_table_check_failures_total").increment(1);
        false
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
        self.runner.policy(name).check_every
    }

    fn waits(&self) -> impl Iterator<Item = (&TableName, Duration)> {
        let now = Instant::now();
        self.schedules.iter().map(move |(name, schedule)| (name, schedule.wait(self.check_every(name), now)))
    }

    async fn find_tables(&mut self) {
        let listing = self.runner.lake.table_names(self.catalog.name()).await;
        self.listed_at = Some(Instant::now());
        let was_unreachable = std::mem::replace(&mut self.is_unreachable, listing.is_err());
        match listing {
            Ok(names) => {
                let names = BTreeSet::from_iter(names);
                let gone = self.schedules.extract_if(.., |name, _| !names.contains(name));
                gone.for_each(|(name, _)| self.checker.forget(&name));
                for name in names {
                    self.schedules.entry(name).or_insert(Schedule::first_seen(Instant::now()));
                }
            }
            Err(error) if !was_unreachable => tracing::warn!(%error, "could not list the tables to maintain"),
            Err(_) => {}
        }
    }
}
