//! When a rewrite gives way: before it starts to those who change the table's rows, and while it runs to an erasure.

use std::convert::Infallible;

use chrono::Utc;
use icepilot_lake::{Health, Sizing, Table, Urgency};
use icepilot_store::{Intent, StatementKind};
use tokio_util::sync::CancellationToken;

use super::Healer;
use super::work::{LONGEST_QUIET, LOOK_EVERY, table_of};
use crate::MaintenanceError;
use crate::diagnosis::CRITICAL_FILES;

/// How many quiet periods a writer that never pauses gets.
const QUIET_PERIODS: u32 = 10;
/// After so many, a rewrite is left to finish, or a stream of erasures would starve it.
const MAX_PREEMPTIONS: u32 = 3;

impl Healer {
    /// One change of rows is often followed by the next. That fails if its files are rewritten while it runs, and
    /// engines such as Spark don't try it again.
    pub(super) async fn is_being_edited(&self, table: &Table, intent: &Intent) -> Result<bool, MaintenanceError> {
        use StatementKind::{Delete, Merge, Update};
        let (policy, now) = (self.runner.policy(table.name()), Utc::now());
        let quiet = policy.check_every.min(LONGEST_QUIET);
        let is_critical = || {
            let health = Health::of(table, Sizing::of(table, policy.target_file_bytes));
            health.excess_files.max(health.excess_delete_files) >= CRITICAL_FILES
        };
        let mut statements = self.runner.store.statements().await?.into_iter();
        let has_editor =
            statements.any(|(_, it)| it.table == intent.wish.table && matches!(it.kind, Update | Merge | Delete));
        let age = table.rows_changed_at().and_then(|changed_at| (now - changed_at).abs().to_std().ok());
        Ok((has_editor || age.is_some_and(|age| age < quiet))
            && now < intent.queued_at + QUIET_PERIODS * quiet
            && !is_critical())
    }

    /// Cancels `stop` once an erasure has nothing to wait for but the resources that `running` holds.
    pub(super) async fn stop_for_erasure(&self, running: &Intent, stop: &CancellationToken) -> Infallible {
        let preemptions = self.notes.lock().get(&running.id).map_or(0, |notes| notes.preemptions);
        // An engine that commits by itself might do so unverified.
        let is_safe = self.runner.setup.remote.as_ref().is_none_or(|(remote, _)| remote.can_rewrite_branches());
        while is_safe && preemptions < MAX_PREEMPTIONS && !stop.is_cancelled() {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.has_ready_erasure().await.unwrap_or(false) {
                self.notes.lock().entry(running.id).or_default().preemptions += 1;
                stop.cancel();
            }
        }
        std::future::pending().await
    }

    async fn has_ready_erasure(&self) -> Result<bool, MaintenanceError> {
        let mut due = self.runner.store.intents().await?;
        due.retain(|it| it.wish.priority == Urgency::Erasure as u8 && it.not_before <= Utc::now());
        for erasure in self.without_pending_approvals(due).await? {
            let table = self.runner.lake.table(&table_of(&erasure)).await?;
            if !self.is_being_edited(&table, &erasure).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
