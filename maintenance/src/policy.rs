//! What an admin allows the loop to do, and with what.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, NaiveTime, Utc};
use icepilot_lake::{Retention, Table, TableName};
use icepilot_store::{Holder, OperationKind};

use crate::Remote;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// How far unasked work may go.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Autonomy {
    Observe,
    Suggest,
    ActWithApproval,
    ActAndReport,
    Autonomous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub layout: Autonomy,
    pub retention: Autonomy,
    pub quality: Autonomy,
    pub schema: Autonomy,
    pub ingest: Autonomy,
    pub check_every: Duration,
    /// `None` leaves it to the table's `write.target-file-size-bytes`.
    pub target_file_bytes: Option<u64>,
    /// `None` leaves it to the table's `history.expire.max-snapshot-age-ms`.
    pub keep_snapshots: Option<Duration>,
    pub orphan_age: Duration,
    pub orphan_every: Duration,
    pub window: Option<Window>,
    pub daily_rewrite_bytes: Option<u64>,
    pub replaces_sort_order: bool,
    pub erases_deletes: bool,
    /// `None` leaves it to the table's own history.
    pub freshness: Option<Duration>,
    pub max_blast_radius: usize,
    /// How long a fix has to take effect.
    pub verify_within: Duration,
    /// After their last commit.
    pub keep_branches: Duration,
    pub merge_needs_approval: bool,
}

/// The times of day, in UTC, at which unasked work may start. It may span midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub from: NaiveTime,
    pub until: NaiveTime,
}

impl Policy {
    /// A younger file may belong to a write that is yet to commit. Spark has the same floor.
    pub const MIN_ORPHAN_AGE: Duration = DAY;

    pub const DEFAULT: Self = Self {
        layout: Autonomy::Suggest,
        retention: Autonomy::Suggest,
        quality: Autonomy::Suggest,
        schema: Autonomy::Suggest,
        ingest: Autonomy::Suggest,
        check_every: Duration::from_secs(30),
        target_file_bytes: None,
        keep_snapshots: None,
        orphan_age: DAY.saturating_mul(3),
        orphan_every: DAY,
        window: None,
        daily_rewrite_bytes: None,
        replaces_sort_order: false,
        erases_deletes: false,
        freshness: None,
        max_blast_radius: 10,
        verify_within: Duration::from_secs(30 * 60),
        keep_branches: DAY.saturating_mul(7),
        merge_needs_approval: false,
    };

    pub fn autonomy(&self, kind: OperationKind) -> Autonomy {
        use OperationKind::*;
        match kind {
            Expire | Orphans => self.retention,
            Compact | Sort | PositionDeletes | Manifests | Statistics => self.layout,
            Rollback => Autonomy::Observe,
        }
    }

    pub(crate) fn snapshot_retention(&self, now: DateTime<Utc>) -> Retention {
        Retention { older_than: self.keep_snapshots.map(|age| now - age), ..Retention::default() }
    }
}

impl Window {
    pub(crate) fn is_open(self, now: DateTime<Utc>) -> bool {
        let (has_begun, has_ended) = (self.from <= now.time(), self.until <= now.time());
        if self.from < self.until { has_begun && !has_ended } else { has_begun || !has_ended }
    }
}

/// Asked anew for every check, so it must be cheap, and its answers may change.
pub type Policies = Arc<dyn Fn(&TableName) -> Policy + Send + Sync>;

/// The ids of a table's columns that some group has a mask on.
type MaskedFields = Arc<dyn Fn(&Table) -> Vec<i32> + Send + Sync>;

/// What one rewrite may use. The loop runs one at a time, and so do procedures.
#[derive(Clone, Debug)]
pub struct Resources {
    pub memory_bytes: usize,
    pub threads: usize,
    pub spill_dir: PathBuf,
}

/// What maintenance gets from the program around it.
#[derive(Clone)]
pub struct Setup {
    pub policies: Policies,
    pub resources: Resources,
    /// Calls run here, as the healer should.
    pub runtime: tokio::runtime::Handle,
    pub holder: Holder,
    /// Whether the loop here, and not another replica's, is to maintain a table.
    pub is_ours: Arc<dyn Fn(&TableName) -> bool + Send + Sync>,
    /// For rewrites of more than so many bytes.
    pub remote: Option<(Arc<dyn Remote>, u64)>,
    /// Whether queries are running. Asked for every batch.
    pub is_busy: Arc<dyn Fn() -> bool + Send + Sync>,
    pub masked_fields: MaskedFields,
    /// How long the loop's request for an approval stands.
    pub approval_time: Arc<dyn Fn() -> Duration + Send + Sync>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_may_span_midnight() {
        let at = |hour| NaiveTime::from_hms_opt(hour, 0, 0).unwrap();
        for (from, until, open) in [(1, 4, &[1, 2, 3][..]), (22, 2, &[0, 1, 22, 23]), (23, 0, &[23])] {
            let window = Window { from: at(from), until: at(until) };
            let is_open = |hour: &u32| window.is_open(DateTime::UNIX_EPOCH.with_time(at(*hour)).unwrap());
            assert_eq!((0..24).filter(is_open).collect::<Vec<_>>(), open);
        }
    }
}
