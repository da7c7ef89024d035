//! The loop. Checks put what tables need into the queue (`watch`, `needs`), and workers take it from there (`work`).
//!
//! Each catalog has a watcher and a worker of its own, so that one which is down or slow holds up no other.
//! The sentinel has watchers of its own too, so that no survey of a layout delays a detection.

mod approval;
mod give_way;
mod needs;
mod schedule;
mod watch;
mod work;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::Utc;
use futures::future::join_all;
use icepilot_lake::{LakeError, TableName, Urgency};
use icepilot_store::{OperationKind, Proposal, Wish};
use tokio::sync::{Mutex, mpsc, watch as signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::runner::Runner;
use crate::{Autonomy, MaintenanceError, Procedures, Sentinel};
use needs::{Needs, Occasion};
pub(crate) use watch::Checker;
use watch::Watcher;

/// Each leaves less for the next to do.
pub const SEQUENCE: [OperationKind; 6] = {
    use OperationKind::*;
    [Expire, Orphans, Compact, PositionDeletes, Manifests, Statistics]
};

const RECOVER_EVERY: Duration = Duration::from_secs(5);

pub struct Healer {
    runner: Arc<Runner>,
    sentinel: Option<Arc<Sentinel>>,
    /// Held while a rewrite uses the resources.
    rewriting: Mutex<()>,
    /// By the table's uuid. Only a listing tells whether there are orphans, so it is made by the clock.
    orphans_sought_at: parking_lot::Mutex<HashMap<String, Instant>>,
    enqueued: signal::Sender<()>,
    /// By the intent's id.
    notes: parking_lot::Mutex<HashMap<i64, Notes>>,
}

/// What an intent's earlier attempts have left for the next.
#[derive(Default)]
struct Notes {
    preemptions: u32,
    /// The UUID of the table that its approval was for.
    approved_table: Option<String>,
}

impl Healer {
    /// It works with what `procedures` has.
    pub fn new(procedures: Procedures) -> Self {
        let (rewriting, orphans_sought_at, enqueued, notes) = Default::default();
        Self { runner: procedures.runner, sentinel: None, rewriting, orphans_sought_at, enqueued, notes }
    }

    pub fn with_sentinel(self, sentinel: Arc<Sentinel>) -> Self {
        Self { sentinel: Some(sentinel), ..self }
    }

    /// Returns soon after `shutdown` is cancelled. Wait for that: dropping it could cut a commit short.
    pub async fn run(self, shutdown: CancellationToken) {
        let lake = &self.runner.lake;
        let (mut watchers, mut workers, mut senders) = (Vec::new(), Vec::new(), Vec::new());
        for catalog in lake.catalogs() {
            let (sender, commits) = mpsc::unbounded_channel();
            senders.push((catalog.name(), sender));
            watchers.push(Watcher::new(&self.runner, &self, catalog, commits).run(&shutdown));
            workers.push(self.keep_working(catalog.name(), &shutdown));
        }
        // As tasks, since planning a rewrite keeps this one's thread for long stretches.
        let mut sentries = JoinSet::new();
        for (sentinel, catalog) in self.sentinel.iter().flat_map(|it| lake.catalogs().map(move |catalog| (it, catalog)))
        {
            let (sender, commits) = mpsc::unbounded_channel();
            senders.push((catalog.name(), sender));
            let (sentinel, runner, name, shutdown) =
                (sentinel.clone(), self.runner.clone(), catalog.name().to_owned(), shutdown.clone());
            sentries.spawn(async move {
                let Ok(catalog) = runner.lake.catalog(&name) else { return };
                Watcher::new(&runner, &*sentinel, catalog, commits).run(&shutdown).await
            });
        }
        if let Some(sentinel) = self.sentinel.clone() {
            sentries.spawn(sentinel.run(shutdown.clone()));
        }
        let pass_on_commits = async {
            loop {
                for name in lake.commit_seen().await {
                    for (_, sender) in senders.iter().filter(|(catalog, _)| *catalog == name.catalog) {
                        // Sending fails only after the shutdown.
                        let _ = sender.send(name.clone());
                    }
                }
            }
        };
        let keep_recovering = async {
            loop {
                if !self.runner.store.is_down()
                    && let Err(error) = self.recover().await
                {
                    tracing::warn!(%error, "could not tidy up after unfinished operations");
                }
                tokio::time::sleep(RECOVER_EVERY).await;
            }
        };
        let chores = shutdown.run_until_cancelled(async { tokio::join!(pass_on_commits, keep_recovering) });
        tokio::join!(join_all(watchers), join_all(workers), sentries.join_all(), chores);
    }

    /// Finds out how operations ended whose process died, and deletes what they left behind.
    pub async fn recover(&self) -> Result<(), MaintenanceError> {
        self.runner.recover().await
    }

    /// Suggests or enqueues what one table needs, as far as its policy allows. Safe to cancel.
    pub async fn check(&self, name: &TableName) -> Result<(), MaintenanceError> {
        let policy = self.runner.policy(name);
        if (policy.layout, policy.retention) == (Autonomy::Observe, Autonomy::Observe) || !self.runner.is_ours(name) {
            return Ok(());
        }
        metrics::counter!("icepilot_table_checks_total").increment(1);
        let table = match self.runner.lake.table(name).await {
            // It was dropped since the last listing.
            Err(LakeError::NoSuchTable(_)) => return Ok(()),
            loaded => loaded?,
        };
        let (needs, mut failure) = (Needs::of(&self.runner, table.clone(), Occasion::Check).await?, Ok(()));
        needs.measure_savings().await?;
        for kind in SEQUENCE {
            // A malformed retention is no reason to stop compacting.
            failure = failure.and(self.check_for(kind, policy.autonomy(kind), &needs).await);
        }
        failure
    }

    /// Enqueues a step of the [`SEQUENCE`] for a person, whom no autonomy, window or budget binds. Returns the intent's id.
    pub async fn request(&self, name: &TableName, kind: OperationKind, by: &str) -> Result<i64, MaintenanceError> {
        self.enqueue(Wish { requested_by: Some(by.into()), ..wish(name, kind) }).await
    }

    /// What [`Self::request`] would do to the table as it is now.
    pub async fn preview(&self, name: &TableName, kind: OperationKind) -> Result<Option<Proposal>, MaintenanceError> {
        let needs = Needs::of(&self.runner, self.runner.latest(name).await?, Occasion::Request).await?;
        Ok(needs.job(kind).await?.map(|job| job.proposal()))
    }

    async fn check_for(
        &self,
        kind: OperationKind,
        autonomy: Autonomy,
        needs: &Needs<'_>,
    ) -> Result<(), MaintenanceError> {
        let (name, may_act) = (needs.table.name(), !matches!(autonomy, Autonomy::Observe | Autonomy::Suggest));
        if kind == OperationKind::Orphans {
            if may_act && self.is_time_to_seek_orphans(needs) {
                self.enqueue(wish(name, kind)).await?;
            }
            return Ok(());
        }
        let Some(job) = (if autonomy == Autonomy::Observe { None } else { needs.job(kind).await? }) else {
            return Ok(());
        };
        if matches!(autonomy, Autonomy::Suggest | Autonomy::ActWithApproval) {
            needs.suggest(&job.proposal()).await?;
        }
        if may_act {
            let urgency =
                if kind == OperationKind::Compact && needs.erases() { Urgency::Erasure } else { Urgency::Optimization };
            self.enqueue(Wish { priority: urgency as u8, score: job.score(), ..wish(name, kind) }).await?;
        }
        Ok(())
    }

    fn is_time_to_seek_orphans(&self, needs: &Needs) -> bool {
        let mut sought_at = self.orphans_sought_at.lock();
        let is_due = sought_at.get(&needs.table.uuid()).is_none_or(|at| at.elapsed() >= needs.policy.orphan_every);
        let is_due =
            is_due && needs.last(OperationKind::Orphans).is_none_or(|at| at + needs.policy.orphan_every <= Utc::now());
        if is_due {
            sought_at.insert(needs.table.uuid(), Instant::now());
        }
        is_due
    }

    async fn enqueue(&self, wish: Wish) -> Result<i64, MaintenanceError> {
        let id = self.runner.store.enqueue(&wish, Utc::now()).await?;
        self.enqueued.send_replace(());
        Ok(id)
    }
}

#[async_trait]
impl Checker for Healer {
    async fn check_table(&self, name: &TableName) -> Result<(), MaintenanceError> {
        self.check(name).await
    }
}

pub(crate) fn wish(name: &TableName, kind: OperationKind) -> Wish {
    Wish { table: name.parts(), kind, priority: Urgency::Optimization as u8, score: 0.0, requested_by: None }
}
