//! What a table's snapshots tell: their ancestry, their writers, and what each of them changed.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, Operation, Snapshot, SnapshotRef, SnapshotReference, SnapshotRetention};

use crate::{AsOf, LakeError, Table, Writing};

pub(crate) const OPERATION_ID: &str = "icepilot.operation-id";
pub(crate) const USER: &str = "icepilot.user";
const COMMITS_JUDGED: usize = 50;

/// How a table's latest writes came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cadence {
    pub writer: &'static str,
    /// The median.
    pub every: Duration,
}

impl Table {
    /// Newest first, from that snapshot itself for as far as history goes.
    pub fn ancestors(&self, snapshot_id: i64) -> impl Iterator<Item = &SnapshotRef> {
        let parent = |snapshot: &&SnapshotRef| self.metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
        std::iter::successors(self.metadata.snapshot_by_id(snapshot_id), parent).take(self.metadata.snapshots().len())
    }

    /// When a writer last deleted or overwrote rows.
    pub fn rows_changed_at(&self) -> Option<DateTime<Utc>> {
        let snapshots = self.metadata.snapshots();
        let changes =
            snapshots.filter(|each| matches!(each.summary().operation, Operation::Delete | Operation::Overwrite));
        DateTime::from_timestamp_millis(changes.map(|snapshot| snapshot.timestamp_ms()).max()?)
    }

    pub fn snapshot_age(&self) -> Option<Duration> {
        (Utc::now() - DateTime::from_timestamp_millis(self.snapshot()?.timestamp_ms())?).to_std().ok()
    }

    /// One of a few names, so that it can label a metric.
    pub fn last_writer(&self) -> &'static str {
        self.snapshot().map_or("unknown", |snapshot| writer(snapshot))
    }

    /// `None` with under five writes to judge by.
    pub fn cadence(&self) -> Option<Cadence> {
        let writes = self.ancestors(self.snapshot_id()?).filter(|it| it.summary().operation != Operation::Replace);
        let writes: Vec<_> = writes.take(COMMITS_JUDGED).collect();
        let mut gaps: Vec<_> =
            writes.windows(2).map(|it| it[0].timestamp_ms().abs_diff(it[1].timestamp_ms())).collect();
        gaps.sort_unstable();
        let every = Duration::from_millis(*gaps.get(gaps.len() / 2).filter(|_| gaps.len() >= 4)?);
        Some(Cadence { writer: writer(writes[0]), every })
    }

    /// Whether a snapshot or a statistics file is that operation's.
    pub fn has_commit_of(&self, operation_id: &str) -> bool {
        let mut ids = self.metadata.snapshots().filter_map(|it| it.summary().additional_properties.get(OPERATION_ID));
        ids.any(|id| id == operation_id)
            || self.metadata.statistics_iter().any(|file| file.statistics_path.contains(operation_id))
    }

    /// How many of its manifests are that operation's.
    pub fn manifests_written_by(&self, writing: &Writing) -> usize {
        let is_own = |path: &String| writing.operation_id.as_ref().is_some_and(|id| path.contains(id));
        self.manifests.iter().filter(|manifest| is_own(&manifest.listed.manifest_path)).count()
    }

    /// The table before and after each `replace` snapshot since `earlier`, oldest first.
    pub async fn rewrites_since(self: &Arc<Self>, earlier: &Table) -> Result<Vec<[Arc<Table>; 2]>, LakeError> {
        let ancestors = self.snapshot_id().into_iter().flat_map(|id| self.ancestors(id));
        let new = ancestors.take_while(|snapshot| earlier.metadata.snapshot_by_id(snapshot.snapshot_id()).is_none());
        let rewrites = new.filter(|snapshot| snapshot.summary().operation == Operation::Replace);
        let ids: Vec<_> = rewrites.filter_map(|it| Some((it.parent_snapshot_id()?, it.snapshot_id()))).collect();
        let mut versions = Vec::new();
        for (parent, own) in ids.into_iter().rev() {
            let read =
                async |id| Ok::<_, LakeError>(Arc::new(self.with_files_of(&*self.at(&AsOf::Snapshot(id)).await?)));
            versions.push([read(parent).await?, read(own).await?]);
        }
        Ok(versions)
    }

    /// The update replaces the whole branch, so it has to repeat its settings.
    pub(crate) fn move_main_to(&self, snapshot_id: i64) -> TableUpdate {
        let main = self.refs().get(MAIN_BRANCH);
        let retention = main.map_or(SnapshotRetention::branch(None, None, None), |main| main.retention.clone());
        let reference = SnapshotReference::new(snapshot_id, retention);
        TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference }
    }
}

pub(crate) fn note<'s>(snapshot: &'s Snapshot, key: &str) -> Option<&'s str> {
    snapshot.summary().additional_properties.get(key).map(String::as_str)
}

pub(crate) fn writer(snapshot: &Snapshot) -> &'static str {
    let summary = &snapshot.summary().additional_properties;
    let name = summary.get("engine-name").map(|name| name.to_lowercase()).unwrap_or_default();
    let is_by = |writer: &&str| {
        name == *writer
            || summary.keys().any(|key| key.strip_prefix(*writer).is_some_and(|it| it.starts_with(['.', '_'])))
    };
    ["icepilot", "spark", "trino", "flink", "kafka", "pyiceberg"].into_iter().find(is_by).unwrap_or("unknown")
}
