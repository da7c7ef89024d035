//! What a running job may do to its table. Every commit is fenced by the store, so that none follows a recovery.

use std::time::Duration;

use chrono::Utc;
use futures::{StreamExt, TryStreamExt, stream};
use icepilot_lake::{Amendment, Change, Commit, Table, Urgency};
use parking_lot::Mutex;

use super::Runner;
use crate::{Control, MaintenanceError};

/// After this long a commit goes ahead of statements that change rows, or a stream of them would starve it.
const PATIENCE: Duration = Duration::from_secs(10);
const CONCURRENT_DELETES: usize = 16;

pub(crate) struct Run<'a> {
    pub runner: &'a Runner,
    pub control: &'a Control,
    row: i64,
    conflict: Mutex<Option<(String, String)>>,
}

impl<'a> Run<'a> {
    pub(super) fn new(runner: &'a Runner, row: i64, control: &'a Control) -> Self {
        Self { runner, control, row, conflict: Mutex::default() }
    }

    pub(super) fn last_conflict(&self) -> Option<(String, String)> {
        self.conflict.lock().clone()
    }

    /// Deletes the change's files unless they are live, or may be.
    pub async fn commit(&self, change: Change) -> Result<(), MaintenanceError> {
        let outcome = self.commit_or_keep(&change).await;
        if outcome.as_ref().is_err_and(|error| !matches!(error, MaintenanceError::CommitUnknown(_))) {
            change.discard().await;
        }
        outcome
    }

    /// For files that another snapshot has too.
    pub async fn commit_or_keep(&self, change: &Change) -> Result<(), MaintenanceError> {
        let turn = self.runner.editing.wait_for(change.base().name(), Urgency::Optimization);
        let _turn = self.control.stop.run_until_cancelled(tokio::time::timeout(PATIENCE, turn)).await;
        self.fenced(change.base(), self.runner.lake.commit(std::slice::from_ref(change))).await
    }

    pub async fn amend(&self, base: &Table, amendment: &Amendment) -> Result<(), MaintenanceError> {
        self.fenced(base, self.runner.lake.amend(base, amendment)).await
    }

    /// From here on the table may change at any moment, unless the operation was stopped or has lost its lease.
    pub async fn begin_commit(&self) -> Result<(), MaintenanceError> {
        let may_commit =
            !self.control.stop.is_cancelled() && self.runner.store.mark_committing(self.row, true, Utc::now()).await?;
        if may_commit { Ok(()) } else { Err(MaintenanceError::Interrupted) }
    }

    /// Each is a step.
    pub async fn delete(&self, table: &Table, locations: Vec<String>) -> Result<(), MaintenanceError> {
        let delete =
            |location: String| async move { table.storage().delete(&location).await.map(|()| self.control.advance(1)) };
        self.control
            .unless_stopped(stream::iter(locations).map(delete).buffered(CONCURRENT_DELETES).try_collect())
            .await
    }

    async fn fenced(&self, table: &Table, commit: impl Future<Output = Commit>) -> Result<(), MaintenanceError> {
        self.begin_commit().await?;
        let outcome = match commit.await {
            Commit::Unknown(cause) => return Err(MaintenanceError::CommitUnknown(cause)),
            Commit::Applied(_) => Ok(()),
            Commit::Rejected(conflict) => Err(conflict),
        };
        if let Some(conflict) = outcome.as_ref().err().filter(|conflict| conflict.is_race()) {
            let writer = self.runner.lake.last_writer(table).await;
            *self.conflict.lock() = Some((<&str>::from(conflict).into(), writer.into()));
        }
        // If this is not stored, a recovery only keeps files that it could have deleted.
        let _ = self.runner.store.mark_committing(self.row, false, Utc::now()).await;
        Ok(outcome?)
    }
}
