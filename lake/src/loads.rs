//! The commits that changed a table's rows, and what each brought and took away, from manifests alone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use iceberg::spec::{ManifestContentType, ManifestFile, Operation, SnapshotRef};

use crate::branch::MERGE_ID;
use crate::commit::{identities, identity};
use crate::history::{USER, note, writer};
use crate::{Change, LakeError, LiveFile, Table, manifests};

/// In a summary, the last snapshots of the loads that it takes out or puts back.
const REVERTS: &str = "icepilot.reverts";
const RESTORES: &str = "icepilot.restores";
/// In a summary, the contract that its rows were held to.
const CONTRACT: &str = "icepilot.contract";

/// Orders a table's snapshots: by sequence number, as writers' clocks differ, and in format version 1 by time.
pub type Moment = (i64, i64);

/// From one snapshot to a later one of the same line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub before: Option<i64>,
    pub after: i64,
}

/// One commit. It may have several snapshots: PyIceberg overwrites by a delete and an append.
#[derive(Clone, Debug)]
pub struct Load {
    pub span: Span,
    pub moment: Moment,
    pub at: DateTime<Utc>,
    /// The engine, and its user if that is known.
    pub writer: String,
    /// Of the Spark application or the Flink job.
    pub run_id: Option<String>,
    pub is_merge: bool,
    /// Whether it is a batch of records that their senders have been told are stored.
    pub is_gated: bool,
    /// Of the schema that it was written with.
    pub schema_id: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Method {
    Append,
    /// It removes data files, and may add others.
    Overwrite,
    /// It adds delete files.
    Delta,
}

#[derive(Clone, Debug)]
pub struct Tally {
    pub method: Method,
    pub rows_before: u64,
    pub added_rows: u64,
    /// Equality deletes count for none.
    pub removed_rows: u64,
    /// By the field id of each top-level column that all the added files have counts for.
    pub nulls: HashMap<i32, Nulls>,
}

#[derive(Clone, Copy, Debug)]
pub struct Nulls {
    pub added: u64,
    /// At most.
    pub removed: u64,
}

impl Tally {
    pub fn replaces_all(&self) -> bool {
        self.method == Method::Overwrite && self.removed_rows >= self.rows_before
    }

    pub fn lost_rows(&self) -> u64 {
        self.removed_rows.saturating_sub(self.added_rows)
    }
}

impl Table {
    /// Newest first. Rewrites are none, nor is what reverts or restores another.
    pub fn loads(&self) -> impl Iterator<Item = Load> {
        let mut line = self.snapshot_id().into_iter().flat_map(|id| self.ancestors(id)).peekable();
        std::iter::from_fn(move || {
            let last = line.find(|snapshot| is_load(snapshot))?;
            let mut first = last;
            while let Some(earlier) = line.next_if(|earlier| is_load(earlier) && self.came_together(earlier, first)) {
                first = earlier;
            }
            let user = note(last, USER).or(note(last, "trino_user")).map(|user| format!(" as {user}"));
            let job = ["spark.app.id", "flink.job-id"].into_iter().find_map(|key| note(last, key));
            Some(Load {
                span: Span { before: first.parent_snapshot_id(), after: last.snapshot_id() },
                moment: (last.sequence_number(), last.timestamp_ms()),
                at: DateTime::from_timestamp_millis(last.timestamp_ms()).unwrap_or_default(),
                writer: format!("{}{}", writer(last), user.unwrap_or_default()),
                run_id: job.map(Into::into),
                is_merge: note(last, MERGE_ID).is_some(),
                is_gated: note(last, CONTRACT).is_some(),
                schema_id: last.schema_id(),
            })
        })
    }

    /// The snapshots after that one, but for rewrites. `None` unless it is an ancestor.
    pub fn edits_since(&self, snapshot_id: i64) -> Option<Vec<i64>> {
        let (mut edits, mut next) = (Vec::new(), self.snapshot_id());
        for snapshot in
            next.into_iter().flat_map(|id| self.ancestors(id)).take_while(|it| it.snapshot_id() != snapshot_id)
        {
            edits.extend((snapshot.summary().operation != Operation::Replace).then_some(snapshot.snapshot_id()));
            next = snapshot.parent_snapshot_id();
        }
        (next == Some(snapshot_id)).then_some(edits)
    }

    /// `None` if the snapshot before it has expired.
    pub async fn tally(&self, span: Span) -> Result<Option<Tally>, LakeError> {
        let (Some(before), Some(after)) =
            (self.manifests_of(span.before).await?, self.manifests_of(Some(span.after)).await?)
        else {
            return Ok(None);
        };
        let (old, new) =
            (self.files_listed_only_in(&before, &after).await?, self.files_listed_only_in(&after, &before).await?);
        let only_in = |files: &[Arc<LiveFile>], others| {
            let others = identities(others);
            files.iter().filter(|file| !others.contains(&identity(&file.data))).cloned().collect::<Vec<_>>()
        };
        let (added, removed) = (only_in(&new, &old), only_in(&old, &new));
        let is_data = |file: &&Arc<LiveFile>| !file.is_position_delete() && !file.is_equality_delete();
        let rows = |files: &[Arc<LiveFile>]| files.iter().filter(is_data).map(|file| file.rows()).sum::<u64>();
        let deleted = |files: &[Arc<LiveFile>]| {
            files.iter().filter(|file| file.is_position_delete()).map(|file| file.rows()).sum::<u64>()
        };
        let nulls = |id: i32| {
            let counted = |file: &Arc<LiveFile>| file.data.null_value_counts().get(&id).copied();
            let added = added.iter().filter(is_data).map(counted).sum::<Option<u64>>()?;
            let removed = removed.iter().filter(is_data).map(|file| counted(file).unwrap_or(file.rows())).sum();
            Some((id, Nulls { added, removed }))
        };
        let stored = before.iter().filter(|listed| listed.content == ManifestContentType::Data);
        let stored: u64 = stored.map(|it| it.added_rows_count.unwrap_or(0) + it.existing_rows_count.unwrap_or(0)).sum();
        let method = match (added.iter().all(|file| is_data(&file)), removed.is_empty()) {
            (true, true) => Method::Append,
            (true, false) => Method::Overwrite,
            (false, _) => Method::Delta,
        };
        // The total may count deletes of files that are gone, so it is used only for a commit that adds to it.
        let parent = span.before.filter(|_| method == Method::Delta).and_then(|id| self.metadata.snapshot_by_id(id));
        let dead = parent.and_then(|it| note(it, "total-position-deletes")?.parse().ok()).unwrap_or(0);
        Ok(Some(Tally {
            method,
            rows_before: stored.saturating_sub(dead),
            added_rows: rows(&added),
            removed_rows: (rows(&removed) + deleted(&added)).saturating_sub(deleted(&removed)),
            nulls: self.columns().iter().filter_map(|column| nulls(column.field_id)).collect(),
        }))
    }

    /// Whether that load is in force. `None` if its history is too short to tell.
    pub fn has_load(&self, span: Span) -> Option<bool> {
        let id = span.after.to_string();
        let names_it = |snapshot, key| note(snapshot, key).is_some_and(|ids| ids.split(',').any(|own| own == id));
        let moment = |snapshot: &SnapshotRef| (snapshot.sequence_number(), snapshot.timestamp_ms());
        let its_moment = self.metadata.snapshot_by_id(span.after).map(moment);
        self.ancestors(self.snapshot_id()?).find_map(|it| {
            let is_earlier = Some(it.snapshot_id()) == span.before || Some(moment(it)) < its_moment;
            let is_in = it.snapshot_id() == span.after || names_it(it, RESTORES);
            (is_in || is_earlier || names_it(it, REVERTS)).then_some(is_in)
        })
    }

    /// Each commit writes a metadata file, so two snapshots with none between them came in one.
    fn came_together(&self, earlier: &SnapshotRef, later: &SnapshotRef) -> bool {
        let (log, between) = (self.metadata.metadata_log(), earlier.timestamp_ms()..=later.timestamp_ms());
        earlier.summary().operation != Operation::Append
            && log.first().is_some_and(|oldest| oldest.timestamp_ms < earlier.timestamp_ms())
            && !between.is_empty()
            && !log.iter().any(|file| between.contains(&file.timestamp_ms) && file.timestamp_ms != later.timestamp_ms())
    }

    async fn manifests_of(&self, snapshot_id: Option<i64>) -> Result<Option<Vec<ManifestFile>>, LakeError> {
        match snapshot_id.map(|id| self.metadata.snapshot_by_id(id)) {
            None => Ok(Some(Vec::new())),
            Some(None) => Ok(None),
            Some(_) if snapshot_id == self.snapshot_id() => {
                Ok(Some(self.manifests.iter().map(|manifest| manifest.listed.clone()).collect()))
            }
            Some(Some(snapshot)) => manifests::list(self.name(), &self.version(), snapshot).await.map(Some),
        }
    }

    async fn files_listed_only_in(
        &self,
        listed: &[ManifestFile],
        others: &[ManifestFile],
    ) -> Result<Vec<Arc<LiveFile>>, LakeError> {
        let others: HashSet<_> = others.iter().map(|it| &it.manifest_path).collect();
        let own = listed.iter().filter(|it| !others.contains(&it.manifest_path)).cloned().collect();
        let read = manifests::cached(own, &self.version(), &self.caches).await?;
        Ok(read.iter().flat_map(|manifest| manifest.files.iter().cloned()).collect())
    }
}

impl Change {
    pub fn gated_by(self, contract: &str) -> Self {
        self.noting(CONTRACT, contract.into())
    }

    /// Says which loads it takes out, or with `restores` puts back.
    pub fn reversing(self, spans: &[Span], restores: bool) -> Self {
        let ids: Vec<_> = spans.iter().map(|span| span.after.to_string()).collect();
        self.noting(if restores { RESTORES } else { REVERTS }, ids.join(","))
    }
}

fn is_load(snapshot: &SnapshotRef) -> bool {
    snapshot.summary().operation != Operation::Replace && note(snapshot, REVERTS).or(note(snapshot, RESTORES)).is_none()
}
