//! The operations. Each is planned into a plain value, so a dry run shows what a run would do.

mod compact;
mod expire;
mod manifests;
mod orphans;
mod position_deletes;
mod remote;
mod revert;
mod rollback;
mod statistics;

use std::sync::Arc;

use async_trait::async_trait;
use icepilot_lake::{FileKind, Neighbour, Place, Table, TableName};
use icepilot_store::{Layout, OperationKind, Proposal};

use crate::runner::{Run, Scopes};
use crate::{MaintenanceError, planner};
pub use compact::RewriteResult;
pub(crate) use compact::{Commits, Compact};
pub(crate) use expire::{Expire, finish as finish_expiry};
pub(crate) use manifests::Manifests;
pub(crate) use orphans::Orphans;
pub use orphans::{MismatchMode, OrphanRequest};
pub(crate) use position_deletes::PositionDeletes;
pub(crate) use remote::drop_branch;
pub use remote::{Remote, RemoteRewrite};
pub(crate) use revert::{Revert, Trial};
pub(crate) use rollback::Rollback;
pub(crate) use statistics::Statistics;

#[async_trait]
pub(crate) trait Job: Send + Sync {
    /// The version that it was planned on.
    fn table(&self) -> &Arc<Table>;

    fn proposal(&self) -> Proposal;

    /// The parts of the table that it needs to itself, beyond what its kind always does.
    fn scopes(&self) -> Scopes {
        Scopes::new()
    }

    /// Its benefit over its cost.
    fn score(&self) -> f64 {
        0.0
    }

    /// What a run would report.
    fn estimate(&self) -> Report;

    /// Whatever it has written and not committed is deleted before it returns. Not safe to cancel.
    async fn run(&self, run: &Run) -> Result<Done, MaintenanceError>;
}

/// `None` if there is nothing to do.
pub(crate) type Planned = Result<Option<Box<dyn Job>>, MaintenanceError>;

pub(crate) struct Done {
    pub report: Report,
    /// How the table is no better for it.
    pub in_vain: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    DataFiles(RewriteResult),
    /// The files and the bytes that were rewritten, and then those that were added.
    PositionDeletes {
        files: (usize, usize),
        bytes: (u64, u64),
    },
    Manifests {
        rewritten: usize,
        added: usize,
    },
    /// The kind of each file that was deleted.
    Expired(Vec<FileKind>),
    Orphans(Vec<String>),
    Statistics(Option<String>),
    Rollback {
        previous: Option<i64>,
        current: i64,
    },
}

impl From<Report> for Done {
    fn from(report: Report) -> Self {
        Self { report, in_vain: None }
    }
}

pub(crate) fn boxed(job: Option<impl Job + 'static>) -> Option<Box<dyn Job>> {
    job.map(|job| Box::new(job) as _)
}

pub(crate) fn blank(name: &TableName, kind: OperationKind) -> Proposal {
    Proposal {
        table: name.parts(),
        table_uuid: None,
        metadata_location: None,
        kind,
        reason: String::new(),
        requested_by: None,
        sort_columns: Vec::new(),
        before: Layout::default(),
        planned_bytes: 0,
        predicted_saving: None,
    }
}

fn proposal(table: &Table, kind: OperationKind, reason: String, planned_bytes: u64) -> Proposal {
    let metadata_location = table.version().metadata_location;
    Proposal {
        table_uuid: Some(table.uuid()),
        metadata_location,
        reason,
        before: layout(table),
        planned_bytes,
        ..blank(table.name(), kind)
    }
}

pub(crate) fn layout(table: &Table) -> Layout {
    let files = table.data_files();
    Layout {
        snapshot_id: table.snapshot_id(),
        files: files.len() as u64,
        bytes: planner::bytes(files),
        rows: planner::rows(files),
    }
}

/// `1 file`, or `2 files`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn check_may_delete_files(table: &Table) -> Result<(), MaintenanceError> {
    if table.allows_deleting_files() {
        return Ok(());
    }
    let problem = format!("\"{}\" has gc.enabled = false, as other tables may use its files", table.name());
    Err(MaintenanceError::Unsafe(problem))
}

/// Whether a neighbour has one of `folders`, one within them or one around them. Links count as what they lead to.
fn overlaps(neighbour: &Neighbour, folders: &[String]) -> bool {
    let places = |folders: &[String]| {
        folders.iter().flat_map(|folder| [Place::of(folder), Place::resolved(folder)]).flatten().collect::<Vec<_>>()
    };
    let theirs = places(&neighbour.folders);
    places(folders).iter().any(|own| theirs.iter().any(|other| own.is_within(other) || other.is_within(own)))
}
