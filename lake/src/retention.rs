//! Which snapshots, branches and tags have had their time: <https://iceberg.apache.org/spec/#snapshot-retention-policy>.

use std::collections::HashSet;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention};

use crate::{LakeError, Table};

const DEFAULT_AGE: TimeDelta = TimeDelta::days(5);
/// After this long without a commit, a streaming job is taken to be gone for good.
const JOB_SILENCE: TimeDelta = TimeDelta::days(30);
/// How the keys start under which a streaming job notes its progress in a snapshot's summary.
const CHECKPOINT_KEYS: [&str; 3] =
    ["flink.max-committed-checkpoint-id", "spark.sql.streaming.epochId", "kafka.connect.offsets"];
/// What tells one job from another, beside that key.
const JOB_KEYS: [&str; 3] = ["flink.job-id", "flink.operator-id", "spark.sql.streaming.queryId"];

/// For one that could not be dropped, or that an engine which was not stopped in time made anew.
pub const WORK_BRANCH_LASTS: Duration = Duration::from_secs(7 * 86_400);
pub(crate) const WORK_BRANCH_PREFIX: &str = "icepilot_";

/// The branch on which an operation's work is done or tried.
pub fn work_branch(operation_id: &str) -> String {
    format!("{WORK_BRANCH_PREFIX}{operation_id}")
}

/// What overrides the table's `history.expire.*` properties.
#[derive(Clone, Debug, Default)]
pub struct Retention {
    pub older_than: Option<DateTime<Utc>>,
    pub retain_last: Option<usize>,
    /// These go whatever their age.
    pub snapshot_ids: Vec<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expiry {
    pub snapshots: HashSet<i64>,
    pub refs: Vec<String>,
    /// How many more would go if nobody were reading them.
    pub held: usize,
    /// How many more would go if no streaming job needed them.
    pub kept_for_jobs: usize,
}

impl Expiry {
    pub fn is_empty(&self) -> bool {
        self.snapshots.is_empty() && self.refs.is_empty()
    }
}

impl Table {
    /// Anything but `true` says that other tables may share its files.
    pub fn allows_deleting_files(&self) -> bool {
        self.property("gc.enabled").is_none_or(|enabled| enabled.trim().eq_ignore_ascii_case("true"))
    }

    pub fn has_ref(&self, name: &str) -> bool {
        self.refs().contains_key(name)
    }

    pub fn has_tag(&self, name: &str) -> bool {
        self.refs().get(name).is_some_and(|target| !target.is_branch())
    }

    pub fn expiry(&self, retention: &Retention, now: DateTime<Utc>) -> Result<Expiry, LakeError> {
        let now_ms = now.timestamp_millis();
        let default_age_ms = self.rule("max-snapshot-age-ms")?.unwrap_or(DEFAULT_AGE.num_milliseconds());
        let cutoff_ms = retention.older_than.map_or(now_ms.saturating_sub(default_age_ms), |it| it.timestamp_millis());
        let at_least = retention.retain_last.or(self.rule("min-snapshots-to-keep")?.map(|it| it as usize)).unwrap_or(1);
        let default_ref_age_ms = self.rule("max-ref-age-ms")?;

        let (mut refs, mut named, mut kept, mut on_branch, mut for_jobs) =
            <(Vec<_>, Vec<_>, HashSet<_>, HashSet<_>, HashSet<_>)>::default();
        for (name, SnapshotReference { snapshot_id, retention: own }) in self.refs() {
            let (SnapshotRetention::Branch { max_ref_age_ms, .. } | SnapshotRetention::Tag { max_ref_age_ms }) = own;
            let ancestors: Vec<_> = self.ancestors(*snapshot_id).collect();
            let age_ms = ancestors.first().map_or(0, |head| now_ms.saturating_sub(head.timestamp_ms()));
            let is_for_work = name.strip_prefix(WORK_BRANCH_PREFIX).is_some_and(|id| id.parse::<uuid::Uuid>().is_ok());
            let work_age_ms = is_for_work.then_some(WORK_BRANCH_LASTS.as_millis() as i64);
            if name != MAIN_BRANCH
                && max_ref_age_ms.or(work_age_ms).or(default_ref_age_ms).is_some_and(|most| age_ms > most)
            {
                refs.push(name.clone());
                continue;
            }
            named.push((name, *snapshot_id));
            kept.insert(*snapshot_id);
            let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } = own else { continue };
            let at_least = min_snapshots_to_keep.map_or(at_least, |count| count.max(1) as usize);
            let cutoff_ms = max_snapshot_age_ms.map_or(cutoff_ms, |age_ms| now_ms.saturating_sub(age_ms));
            let recent = ancestors
                .iter()
                .enumerate()
                .take_while(|(rank, it)| *rank < at_least || it.timestamp_ms() >= cutoff_ms);
            kept.extend(recent.map(|(_, it)| it.snapshot_id()));
            if name != MAIN_BRANCH {
                kept.extend(self.needed_to_merge(name));
            }
            on_branch.extend(ancestors.iter().map(|it| it.snapshot_id()));
            for_jobs.extend(needed_by_jobs(&ancestors, now).iter().map(|it| it.snapshot_id()));
        }
        if let Some((name, id)) = named.iter().find(|(_, id)| retention.snapshot_ids.contains(id)) {
            return Err(LakeError::Invalid(format!(
                "snapshot {id} can't expire, as branch or tag \"{name}\" names it"
            )));
        }
        let is_due = |snapshot: &&SnapshotRef| {
            let id = snapshot.snapshot_id();
            let is_old = on_branch.contains(&id) || snapshot.timestamp_ms() < cutoff_ms;
            retention.snapshot_ids.contains(&id) || (is_old && !kept.contains(&id))
        };
        let mut snapshots: HashSet<_> = self.metadata.snapshots().filter(is_due).map(|it| it.snapshot_id()).collect();
        let kept_for_jobs = snapshots.extract_if(|id| for_jobs.contains(id)).count();
        let mut being_read = self.held_snapshots();
        being_read.extend(self.merges_being_read());
        let held = snapshots.extract_if(|id| being_read.contains(id)).count();
        Ok(Expiry { snapshots, refs, held, kept_for_jobs })
    }

    /// A malformed one is an error, as its default might expire what it was meant to keep.
    fn rule(&self, name: &str) -> Result<Option<i64>, LakeError> {
        let key = format!("history.expire.{name}");
        let Some(text) = self.property(&key) else { return Ok(None) };
        let invalid = || LakeError::Invalid(format!("property \"{key}\" is \"{text}\", but must be a whole number"));
        text.trim().parse().ok().filter(|number| *number >= 0).map(Some).ok_or_else(invalid)
    }
}

/// A job that restarts walks back from the head to its last commit. Without it, it would commit a checkpoint twice.
fn needed_by_jobs<'a>(ancestors: &'a [&'a SnapshotRef], now: DateTime<Utc>) -> &'a [&'a SnapshotRef] {
    let (mut jobs, mut needed) = (HashSet::new(), 0);
    let recent = ancestors.iter().take_while(|it| it.timestamp_ms() >= (now - JOB_SILENCE).timestamp_millis());
    for (rank, snapshot) in recent.enumerate() {
        let summary = &snapshot.summary().additional_properties;
        let keys = summary.keys().filter(|key| CHECKPOINT_KEYS.iter().any(|start| key.starts_with(start)));
        if keys.filter(|key| jobs.insert((*key, JOB_KEYS.map(|key| summary.get(key))))).count() > 0 {
            needed = rank + 1;
        }
    }
    &ancestors[..needed]
}
