//! A merge gives each table's `main` one snapshot with all that the branch did, and drops the branch, in one commit.

use std::sync::Arc;

use iceberg::spec::SnapshotRef;

use crate::commit::Ending;
use crate::history::note;
use crate::{Change, Conflict, Difference, LakeError, Replay, Table, Writing};

const MERGED_BRANCH: &str = "icepilot.merged-branch";
pub(crate) const MERGE_ID: &str = "icepilot.merge-id";
/// The UUIDs of the tables that got a snapshot from the merge.
const MERGED_TABLES: &str = "icepilot.merged-tables";
/// So long after a merge, a reader may still be given a version from before it.
const STALE_READ_MS: i64 = 60_000;

/// One table's part of a merge.
pub struct Merge {
    /// On `main`.
    pub table: Arc<Table>,
    pub head: i64,
    branch: String,
    replay: Replay,
}

/// A merge of several tables, as one of them remembers it.
#[derive(Clone)]
pub(crate) struct Merged {
    snapshot_id: i64,
    id: String,
    at_ms: i64,
    tables: String,
}

impl Merge {
    pub async fn plan(table: Arc<Table>, branch: &str) -> Result<Self, LakeError> {
        let lacks = |wanted| LakeError::NoSuchSnapshot { table: table.name().clone(), wanted };
        let head = table.refs().get(branch).filter(|target| target.is_branch());
        let head = head.ok_or_else(|| lacks(format!("branch \"{branch}\"")))?.snapshot_id;
        let fork = table.fork_of(branch).ok_or_else(|| lacks(format!("snapshot that \"{branch}\" began at")))?;
        let replay = Replay::between(&table, fork, Some(head)).await?;
        Ok(Self { table, head, branch: branch.into(), replay })
    }

    pub async fn difference(&self) -> Result<Difference, LakeError> {
        self.replay.difference().await
    }

    /// The changes that make the merge, each on `main` as it was planned. Discard them unless they are committed.
    pub async fn changes(merges: &[Self], writing: &Writing) -> Result<Vec<Change>, Conflict> {
        let mut changes: Vec<Change> = Vec::new();
        for merge in merges {
            match merge.replay.onto(&merge.table.writing(writing.clone())).await {
                Ok(change) => changes.push(change.ending(Ending { branch: merge.branch.clone(), head: merge.head })),
                Err(conflict) => {
                    futures::future::join_all(changes.iter().map(Change::discard)).await;
                    return Err(conflict);
                }
            }
        }
        let changed: Vec<_> = changes.iter().filter(|it| !it.is_empty()).map(|it| it.base().uuid()).collect();
        let id = uuid::Uuid::new_v4().to_string();
        let noted = |(change, merge): (Change, &Self)| {
            let change = change.noting(MERGED_BRANCH, merge.branch.clone()).noting(MERGE_ID, id.clone());
            change.noting(MERGED_TABLES, changed.join(","))
        };
        Ok(changes.into_iter().zip(merges).map(noted).collect())
    }
}

/// One of `tables` that is from before a merge which another of them has. Tables that were loaded at different times,
/// or by a request each, may be.
pub fn torn_merge<'t>(tables: &[&'t Arc<Table>]) -> Option<&'t Arc<Table>> {
    let lacks = |table: &Table, merged: &Merged| {
        // Or it may have had it, and been rolled back or expired since.
        table.metadata.last_updated_ms() < merged.at_ms
            && merged.tables.contains(&table.uuid())
            && table.merges().iter().all(|own| own.id != merged.id)
    };
    let mut merges = tables.iter().filter(|_| tables.len() > 1).flat_map(|table| table.merges());
    merges.find_map(|merged| tables.iter().copied().find(|table| lacks(table, merged)))
}

impl Table {
    /// The snapshots by which [`torn_merge`] would tell a reader of another table that it is from before a merge.
    pub(crate) fn merges_being_read(&self) -> impl Iterator<Item = i64> {
        let is_read = |merged: &&Merged| {
            let mut others = merged.tables.split(',').filter_map(|it| it.parse().ok());
            others.any(|it| it != self.metadata.uuid() && self.caches.holds.predate(it, merged.at_ms + STALE_READ_MS))
        };
        self.merges().iter().filter(is_read).map(|merged| merged.snapshot_id)
    }

    fn merges(&self) -> &[Merged] {
        let merged = |snapshot: &SnapshotRef| {
            let (id, tables) = (note(snapshot, MERGE_ID)?.into(), note(snapshot, MERGED_TABLES)?.into());
            Some(Merged { snapshot_id: snapshot.snapshot_id(), id, at_ms: snapshot.timestamp_ms(), tables })
        };
        self.merges.get_or_init(|| self.metadata.snapshots().filter_map(merged).collect())
    }
}
