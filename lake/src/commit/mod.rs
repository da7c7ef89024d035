//! Commits: validate against the latest version, write new metadata, and swap the catalog's pointer.
//!
//! Each attempt rebuilds its metadata from the version it finds. When an outcome is unknown, nothing is deleted.

mod metadata;
mod snapshot;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use iceberg::spec::DataFile;

use crate::{Lake, LakeError, LiveFile, Partition, SortKey, Swap, SwapOutcome, Table, TableName};
use snapshot::SnapshotWriter;

const MAX_ATTEMPTS: u32 = 10;

/// A new snapshot for the main branch of one table.
#[derive(Debug)]
pub struct Change {
    /// The version that the change was planned on.
    pub base: Arc<Table>,
    /// With none the change is an `append`. Otherwise it is a `replace`, and `added` must hold the same rows.
    pub removed: Vec<Arc<LiveFile>>,
    pub added: Vec<(Partition, DataFile)>,
    /// The order of the rows in `added`. Unless the table's declared order starts with it, it becomes that order.
    pub sort_order: Vec<SortKey>,
}

#[derive(Debug)]
#[must_use]
pub enum Commit {
    /// With the new snapshot's id for each change.
    Applied(Vec<i64>),
    /// Certainly not applied, so the added files can be deleted.
    Rejected(Conflict),
    /// The catalog may have applied it, in which case the added files are live data.
    Unknown(LakeError),
}

#[derive(Debug, thiserror::Error)]
pub enum Conflict {
    #[error("\"{0}\" was dropped or replaced meanwhile")]
    TableGone(TableName),
    #[error("\"{0}\" was created by another writer meanwhile")]
    TableExists(TableName),
    #[error("another writer removed \"{0}\" meanwhile")]
    FileRemoved(String),
    #[error("another writer added deletes meanwhile")]
    DeletesAdded,
    #[error("other writers won {MAX_ATTEMPTS} attempts in a row")]
    Contended,
    #[error("the tables of one commit must share a catalog")]
    SeveralCatalogs,
    #[error(transparent)]
    Failed(#[from] LakeError),
}

impl Lake {
    /// Applies all of `changes` or none. Not safe to cancel: the caller would lose the outcome.
    pub async fn commit(&self, changes: &[Change]) -> Commit {
        let Some(catalog) = changes.first().map(|change| change.base.name().catalog.as_str()) else {
            return Commit::Applied(Vec::new());
        };
        if changes.iter().any(|change| change.base.name().catalog != catalog) {
            return Commit::Rejected(Conflict::SeveralCatalogs);
        }
        let snapshot_ids: Vec<i64> = changes.iter().map(|_| rand::random_range(1..i64::MAX)).collect();
        for attempt in 0..MAX_ATTEMPTS {
            let mut written = Vec::new();
            let conflict = match self.attempt(catalog, changes, &snapshot_ids, &mut written).await {
                Ok(Ok(SwapOutcome::Swapped)) => return self.applied(catalog, changes, snapshot_ids).await,
                Ok(Err(_)) if self.has_snapshot(changes[0].base.name(), snapshot_ids[0]).await => {
                    return self.applied(catalog, changes, snapshot_ids).await;
                }
                Ok(Err(cause)) => return Commit::Unknown(cause),
                Ok(Ok(SwapOutcome::Stale)) => None,
                Err(conflict) => Some(conflict),
            };
            for location in written {
                self.storage.discard(&location).await;
            }
            if let Some(conflict) = conflict {
                return Commit::Rejected(conflict);
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..10 << attempt.min(7)))).await;
        }
        Commit::Rejected(Conflict::Contended)
    }

    /// The outer error means that the catalog was never asked, the inner one that its answer was lost.
    async fn attempt(
        &self,
        catalog: &str,
        changes: &[Change],
        snapshot_ids: &[i64],
        written: &mut Vec<String>,
    ) -> Result<Result<SwapOutcome, LakeError>, Conflict> {
        let mut swaps = Vec::new();
        for (change, &snapshot_id) in changes.iter().zip(snapshot_ids) {
            let current = validate(change, self.latest(change.base.name()).await?)?;
            let writer = SnapshotWriter { storage: &self.storage, current: &current, change, snapshot_id, written };
            let to = writer.write().await?;
            swaps.push(Swap { table: current.name().clone(), from: current.metadata_location.clone(), to });
        }
        Ok(self.catalog(catalog)?.swap(&swaps).await)
    }

    async fn has_snapshot(&self, name: &TableName, snapshot_id: i64) -> bool {
        matches!(self.latest(name).await, Ok(Some(table)) if table.metadata.snapshot_by_id(snapshot_id).is_some())
    }

    async fn applied(&self, catalog: &str, changes: &[Change], snapshot_ids: Vec<i64>) -> Commit {
        self.forget_pointers(catalog).await;
        self.announce_commit(changes.iter().map(|change| change.base.name().clone()));
        Commit::Applied(snapshot_ids)
    }
}

/// Returns the version to build on, unless something since `change.base` rules the change out.
fn validate(change: &Change, latest: Option<Arc<Table>>) -> Result<Arc<Table>, Conflict> {
    let base = &change.base;
    let current = match (latest, &base.metadata_location) {
        (None, None) => base.clone(),
        (Some(_), None) => return Err(Conflict::TableExists(base.name().clone())),
        (Some(latest), Some(_)) if latest.metadata.uuid() == base.metadata.uuid() => latest,
        (_, Some(_)) => return Err(Conflict::TableGone(base.name().clone())),
    };
    // A rewrite copied rows as they were, so it would bring back any that were deleted since.
    if !change.removed.is_empty() && !current.delete_files().is_empty() {
        return Err(Conflict::DeletesAdded);
    }
    let live: HashSet<_> = current.data_files().iter().map(|file| file.location()).collect();
    if let Some(file) = change.removed.iter().find(|file| !live.contains(file.location())) {
        return Err(Conflict::FileRemoved(file.location().into()));
    }
    current.check_writable()?;
    Ok(current)
}
