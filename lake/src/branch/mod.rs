//! Branches: a ref of one name on any number of tables. A table forks when the branch first writes to it, and until
//! then reads as `main` does.

mod merge;

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention};
use iceberg::{TableRequirement, TableUpdate};

use crate::history::{USER, note};
use crate::retention::WORK_BRANCH_PREFIX;
use crate::{Conflict, Lake, LakeError, Outcome, Table, TableCommit, TableName};
pub(crate) use merge::{MERGE_ID, Merged};
pub use merge::{Merge, torn_merge};

const BRANCH: &str = "icepilot.branch";
/// The snapshot of `main` that a branch began at, or nothing if there was none. Ancestry can't tell that once `main`
/// has been rolled back, or its history has expired.
const FORK: &str = "icepilot.branch-fork";
const MAX_NAME_BYTES: usize = 100;
/// From a catalog that takes a request for each.
const TABLES_AT_ONCE: usize = 16;

/// One table's part of a branch.
#[derive(Clone, Debug)]
pub struct Branch {
    pub name: String,
    pub table: TableName,
    pub head: i64,
    pub updated_at: Option<DateTime<Utc>>,
    /// Since it forked.
    pub commits: usize,
    /// Whether all of its commits were made through icepilot.
    pub is_ours: bool,
    /// The user who made all of its commits, if one did.
    pub author: Option<String>,
}

impl Branch {
    /// It is to need no quotes in Spark's `branch_NAME`, and never to pass for a snapshot's id.
    pub fn check_name(name: &str) -> Result<(), LakeError> {
        let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '-');
        let problem = match name.chars().next() {
            _ if name == MAIN_BRANCH || name.starts_with(WORK_BRANCH_PREFIX) => "is reserved",
            Some('a'..='z' | 'A'..='Z' | '_') if is_plain && name.len() <= MAX_NAME_BYTES => return Ok(()),
            _ => "must be up to 100 letters, digits, underscores and hyphens, and start with a letter",
        };
        Err(LakeError::Invalid(format!("the branch name \"{name}\" {problem}")))
    }
}

impl Table {
    /// `None` is `main`.
    pub fn branch(&self) -> Option<&str> {
        self.branch.as_deref()
    }

    /// `self` must be on `main`.
    pub async fn on_branch(self: &Arc<Self>, name: Option<&str>) -> Result<Arc<Self>, LakeError> {
        let Some(name) = name else { return Ok(self.clone()) };
        if self.has_tag(name) {
            return Err(LakeError::Invalid(format!("\"{name}\" is a tag of \"{}\", and not a branch", self.name())));
        }
        let head = self.refs().get(name).map(|target| target.snapshot_id).or(self.snapshot_id());
        let load = Box::pin(async { self.as_of(head, Some(name)).await.map(Arc::new) });
        let key = (self.name().clone(), self.metadata_location.clone(), name.to_owned());
        Ok(self.caches.branches.try_get_with(key, load).await?)
    }

    /// All but `main`, and those that operations work on.
    pub fn branches(&self) -> Vec<Branch> {
        let is_listed = |(name, target): &(&String, &SnapshotReference)| {
            target.is_branch() && *name != MAIN_BRANCH && !name.starts_with(WORK_BRANCH_PREFIX)
        };
        let describe = |(name, target): (&String, &SnapshotReference)| {
            let commits = self.commits_on(name);
            let author = commits.first().and_then(|head| note(head, USER));
            Branch {
                name: name.clone(),
                table: self.name().clone(),
                head: target.snapshot_id,
                updated_at: commits.first().and_then(|head| DateTime::from_timestamp_millis(head.timestamp_ms())),
                commits: commits.len(),
                is_ours: !commits.is_empty() && commits.iter().all(|it| note(it, BRANCH) == Some(name)),
                author: author.filter(|_| commits.iter().all(|it| note(it, USER) == author)).map(Into::into),
            }
        };
        self.refs().iter().filter(is_listed).map(describe).collect()
    }

    fn without_ref(&self, name: &str) -> TableCommit {
        TableCommit {
            table: self.name().clone(),
            requirements: vec![TableRequirement::UuidMatch { uuid: self.metadata.uuid() }, self.unmoved(name)],
            updates: vec![TableUpdate::RemoveSnapshotRef { ref_name: name.into() }],
        }
    }

    /// Whether it is on a branch that its next commit creates.
    pub(crate) fn is_to_fork(&self) -> bool {
        self.branch().is_some_and(|name| !self.has_ref(name))
    }

    /// The snapshot that a branch began at: as noted, or for one that another engine made, the last that it shares
    /// with `main`. `Some(None)` is before the first, and `None` means that history no longer tells.
    pub(crate) fn fork_of(&self, name: &str) -> Option<Option<i64>> {
        let Some(target) = self.refs().get(name) else { return Some(self.metadata.current_snapshot_id()) };
        let main = self.metadata.current_snapshot_id().into_iter().flat_map(|id| self.ancestors(id));
        let main: std::collections::HashSet<_> = main.map(|it| it.snapshot_id()).collect();
        self.ancestors(target.snapshot_id).find_map(|it| match note(it, FORK) {
            _ if main.contains(&it.snapshot_id()) => Some(Some(it.snapshot_id())),
            Some(fork) if note(it, BRANCH) == Some(name) => Some(fork.parse().ok()),
            _ if self.metadata.history().iter().any(|was| was.snapshot_id == it.snapshot_id()) => {
                Some(Some(it.snapshot_id()))
            }
            // Some engines clear the parent of a snapshot when that expires.
            _ => (it.parent_snapshot_id().is_none() && main.is_empty()).then_some(None),
        })
    }

    /// What the merge of a branch that icepilot has written to will need. Other writers may reset the ref's retention.
    pub(crate) fn needed_to_merge(&self, name: &str) -> Vec<i64> {
        let commits = self.commits_on(name);
        let is_wanted = commits.iter().any(|it| note(it, BRANCH) == Some(name));
        let ids = commits.iter().map(|it| it.snapshot_id()).chain(self.fork_of(name).flatten());
        ids.filter(|_| is_wanted).collect()
    }

    /// Newest first.
    fn commits_on(&self, name: &str) -> Vec<&SnapshotRef> {
        let fork = self.fork_of(name).flatten();
        let all = self.refs().get(name).into_iter().flat_map(|target| self.ancestors(target.snapshot_id));
        all.take_while(|snapshot| Some(snapshot.snapshot_id()) != fork).collect()
    }

    /// For the summary of its next snapshot.
    pub(crate) fn branch_notes(&self) -> Vec<(String, String)> {
        let Some((name, Some(fork))) = self.branch().map(|name| (name, self.fork_of(name))) else { return Vec::new() };
        vec![(BRANCH.into(), name.into()), (FORK.into(), fork.map(|id| id.to_string()).unwrap_or_default())]
    }

    /// Moves its branch to a new snapshot.
    ///
    /// A merge needs the snapshot that the branch began at, so expiry is told to keep all since then. The ref has no
    /// age at which it expires: that would take a branch off one of its tables, and leave the rest to be merged.
    pub(crate) fn advance_to(&self, snapshot_id: i64) -> TableUpdate {
        let Some(name) = self.branch() else { return self.move_main_to(snapshot_id) };
        let needed = i32::try_from(self.commits_on(name).len() + 2).unwrap_or(i32::MAX);
        let retention = match self.refs().get(name).map(|target| &target.retention) {
            Some(&SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, max_ref_age_ms }) => {
                SnapshotRetention::branch(min_snapshots_to_keep.max(Some(needed)), max_snapshot_age_ms, max_ref_age_ms)
            }
            _ => SnapshotRetention::branch(
                Some(needed),
                None,
                (!name.starts_with(WORK_BRANCH_PREFIX)).then_some(i64::MAX),
            ),
        };
        TableUpdate::SetSnapshotRef { ref_name: name.into(), reference: SnapshotReference::new(snapshot_id, retention) }
    }
}

impl Lake {
    /// The tables that have that branch now, or with `None` any. It fails if one can't be loaded, as that may have it.
    pub async fn branched_tables(&self, name: Option<&str>) -> Result<Vec<Arc<Table>>, LakeError> {
        let is_wanted = |(own, target): (&String, &SnapshotReference)| {
            target.is_branch() && own != MAIN_BRANCH && name.is_none_or(|name| name == own)
        };
        let mut found = Vec::new();
        for catalog in self.catalogs() {
            let names = catalog.table_names(Duration::ZERO).await?;
            for names in names.chunks(if catalog.lists_cheaply() { usize::MAX } else { TABLES_AT_ONCE }) {
                for (table, version) in names.iter().zip(catalog.load(names, Duration::ZERO).await?) {
                    if let Some(version) = version.filter(|version| version.refs.iter().any(is_wanted)) {
                        found.push(self.table_at(table.clone(), version).await?);
                    }
                }
            }
        }
        Ok(found)
    }

    /// Those of `tables` that still have the branch, as they are now.
    pub async fn branched_among(&self, tables: &[Arc<Table>], name: &str) -> Result<Vec<Arc<Table>>, LakeError> {
        let names: Vec<_> = tables.iter().map(|table| table.name().clone()).collect();
        let mut latest = self.all_latest(&names).await?;
        Ok(names.iter().filter_map(|table| latest.remove(table)).filter(|table| table.has_ref(name)).collect())
    }

    /// Drops a branch or a tag where it is still as `tables` have it, and leaves its snapshots to expiry.
    ///
    /// Half of a branch could be merged for the whole, so each catalog that can do so drops it in one commit.
    pub async fn drop_ref(&self, tables: &[Arc<Table>], name: &str) -> Result<(), Conflict> {
        for tables in tables.chunk_by(|a, b| a.name().catalog == b.name().catalog) {
            let commits: Vec<_> = tables.iter().map(|table| table.without_ref(name)).collect();
            let mut outcome = self.apply(&commits).await;
            if commits.len() > 1 && matches!(outcome, Outcome::Refused(_)) {
                for commit in commits.chunks(1) {
                    outcome = self.apply(commit).await;
                    if !matches!(outcome, Outcome::Applied) {
                        break;
                    }
                }
            }
            match outcome {
                Outcome::Applied => {}
                Outcome::Stale => return Err(Conflict::BranchMoved(name.into())),
                Outcome::Refused(cause) | Outcome::Unknown(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}
