//! Commits that add no snapshot: they expire some, set refs, attach statistics or declare an order.

use std::collections::HashSet;
use std::time::Duration;

use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention, StatisticsFile};
use iceberg::{TableRequirement, TableUpdate};

use crate::{Chooser, Commit, Conflict, Lake, LakeError, Order, Outcome, Table, TableCommit, Urgency};

#[derive(Clone, Debug)]
pub enum Amendment {
    Expire {
        snapshots: HashSet<i64>,
        refs: Vec<String>,
    },
    RollBack {
        to: i64,
    },
    /// Expiry drops it once its latest snapshot is older than `max_age`.
    Branch {
        name: String,
        at: i64,
        max_age: Duration,
    },
    /// With the snapshots that only it ever had. Their files stay, as `main` may have taken them over: an expiry by
    /// Iceberg's Java library before 1.10 would delete all that such a snapshot added.
    DropBranch(String),
    /// Tags that never expire, by name. One that exists stays where it is.
    Tag(Vec<(String, i64)>),
    Statistics(StatisticsFile),
    Declare(Order, Chooser),
}

impl Lake {
    /// Makes one attempt, on the condition that what was decided from `base` still holds. Not safe to cancel.
    pub async fn amend(&self, base: &Table, amendment: &Amendment) -> Commit {
        let commit = match amendment.commit(base) {
            Ok(commit) if commit.updates.is_empty() => return Commit::Applied(Vec::new()),
            Ok(commit) => commit,
            Err(error) => return Commit::Rejected(error.into()),
        };
        let _turn = self.commit_turns.wait_for(base.name(), Urgency::Optimization).await;
        let shows_in = |latest: &Table| latest.uuid() == base.uuid() && amendment.shows_in(latest);
        match self.apply(&[commit]).await {
            Outcome::Applied => Commit::Applied(Vec::new()),
            Outcome::Refused(cause) => Commit::Rejected(cause.into()),
            doubtful @ (Outcome::Stale | Outcome::Unknown(_)) => {
                match self.look_for(base.name(), doubtful, shows_in).await {
                    Ok(true) => Commit::Applied(Vec::new()),
                    Ok(false) => Commit::Rejected(Conflict::Contended),
                    Err(cause) => Commit::Unknown(cause),
                }
            }
        }
    }
}

impl Amendment {
    fn commit(&self, base: &Table) -> Result<TableCommit, LakeError> {
        let unmoved = |name: &str| base.unmoved(name);
        let (mut requirements, updates) = match self {
            Self::Expire { snapshots, refs } => {
                let refs = refs.iter().map(|name| TableUpdate::RemoveSnapshotRef { ref_name: name.clone() });
                let snapshots = TableUpdate::RemoveSnapshots { snapshot_ids: snapshots.iter().copied().collect() };
                (base.refs().keys().map(|name| unmoved(name)).collect(), refs.chain([snapshots]).collect())
            }
            Self::RollBack { to } => (vec![unmoved(MAIN_BRANCH)], vec![base.move_main_to(*to)]),
            Self::Branch { name, at, max_age } => {
                let retention = SnapshotRetention::branch(None, None, max_age.as_millis().try_into().ok());
                let reference = SnapshotReference::new(*at, retention);
                (vec![unmoved(name)], vec![TableUpdate::SetSnapshotRef { ref_name: name.clone(), reference }])
            }
            Self::DropBranch(name) => (vec![unmoved(name)], base.without_branch(name).into()),
            Self::Tag(tags) => {
                let tag = |(name, at): &(String, i64)| {
                    let reference =
                        SnapshotReference::new(*at, SnapshotRetention::Tag { max_ref_age_ms: Some(i64::MAX) });
                    (unmoved(name), TableUpdate::SetSnapshotRef { ref_name: name.clone(), reference })
                };
                tags.iter().filter(|(name, _)| !base.has_ref(name)).map(tag).unzip()
            }
            Self::Statistics(file) => (Vec::new(), vec![TableUpdate::SetStatistics { statistics: file.clone() }]),
            Self::Declare(order, by) => base.declare(order, *by, base).map(|it| (it.requirements, it.updates))?,
        };
        requirements.push(TableRequirement::UuidMatch { uuid: base.metadata.uuid() });
        Ok(TableCommit { table: base.name().clone(), requirements, updates })
    }

    fn shows_in(&self, latest: &Table) -> bool {
        match self {
            Self::Expire { snapshots, refs } => {
                snapshots.iter().all(|id| latest.metadata.snapshot_by_id(*id).is_none())
                    && refs.iter().all(|name| !latest.refs().contains_key(name))
            }
            Self::RollBack { to } => latest.snapshot_id() == Some(*to),
            Self::Branch { name, .. } => latest.refs().contains_key(name),
            Self::DropBranch(name) => !latest.has_ref(name),
            Self::Tag(tags) => tags.iter().all(|(name, _)| latest.has_ref(name)),
            Self::Statistics(file) => latest.metadata.statistics_iter().any(|it| it == file),
            Self::Declare(order, _) => latest.order() == *order,
        }
    }
}

impl Table {
    pub(crate) fn unmoved(&self, name: &str) -> TableRequirement {
        let snapshot_id = self.refs().get(name).map(|target| target.snapshot_id);
        TableRequirement::RefSnapshotIdMatch { r#ref: name.into(), snapshot_id }
    }

    /// See [`Amendment::DropBranch`].
    pub(super) fn without_branch(&self, name: &str) -> [TableUpdate; 2] {
        let snapshots = TableUpdate::RemoveSnapshots { snapshot_ids: self.snapshots_only_on(name) };
        [TableUpdate::RemoveSnapshotRef { ref_name: name.into() }, snapshots]
    }

    fn snapshots_only_on(&self, branch: &str) -> Vec<i64> {
        let ancestors = |head: &SnapshotReference| self.ancestors(head.snapshot_id).map(|it| it.snapshot_id());
        let others = self.refs().iter().filter(|(name, _)| *name != branch).flat_map(|(_, head)| ancestors(head));
        let of_main = self.metadata.history().iter().map(|it| it.snapshot_id).chain(self.fork_of(branch).flatten());
        let shared: HashSet<_> = others.chain(of_main).collect();
        self.refs().get(branch).into_iter().flat_map(ancestors).take_while(|id| !shared.contains(id)).collect()
    }
}
