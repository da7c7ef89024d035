//! Commits: validate against the latest version, write manifests, and ask the catalog for a new snapshot.
//!
//! Each attempt builds on the version that it finds. When an outcome is unknown, nothing is deleted or sent again.

mod amend;
mod avro;
mod change;
mod delta;
mod manifests;
mod retry;
mod snapshot;
mod validate;

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{Lake, LakeError, Outcome, Table, TableName, Urgency};
pub use amend::Amendment;
pub use change::{Change, Regrouping};
pub(crate) use change::{Edited, Ending};
pub(crate) use delta::{files_of, identities, identity, is_data};
use retry::Backoff;

pub use retry::back_off;
use snapshot::Draft;
pub(crate) use validate::validate;

/// The pauses before each look for a commit whose answer was lost. The catalog may still be working on it.
const CHECK_AFTER: [Duration; 3] = [Duration::ZERO, Duration::from_millis(100), Duration::from_millis(500)];

#[derive(Debug)]
#[must_use]
pub enum Commit {
    /// With the id of each new snapshot. A change that changes nothing makes none.
    Applied(Vec<i64>),
    /// Certainly not applied, so the written files can be deleted.
    Rejected(Conflict),
    /// The catalog may have applied it, in which case the written files are live data.
    Unknown(LakeError),
}

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Conflict {
    #[error("\"{0}\" was dropped or replaced meanwhile")]
    TableGone(TableName),
    #[error("\"{0}\" was created by another writer meanwhile")]
    TableExists(TableName),
    #[error("another writer removed \"{0}\" meanwhile")]
    FileRemoved(String),
    #[error("another writer deleted rows of the same files meanwhile")]
    DeletesAdded,
    #[error("another writer added rows that the statement may match meanwhile")]
    RowsAdded,
    #[error("another writer made column \"{0}\" required meanwhile")]
    ColumnRequired(String),
    #[error("another writer upgraded the table's format meanwhile")]
    FormatUpgraded,
    #[error("branch \"{0}\" was written to or dropped meanwhile")]
    BranchMoved(String),
    #[error("{rows} rows of \"{table}\" that are to be deleted or changed were deleted or changed by a later commit")]
    RowsChanged { table: TableName, rows: u64 },
    #[error("{rows} rows of \"{table}\" that are to be put back were written again by a later commit")]
    RowsBack { table: TableName, rows: u64 },
    #[error("another writer changed the table after its verifiers had run")]
    Unverified,
    #[error("other writers won every attempt that \"commit.retry.num-retries\" allows")]
    Contended,
    #[error("the tables of one commit must share a catalog")]
    SeveralCatalogs,
    #[error(transparent)]
    Failed(#[from] LakeError),
}

impl Lake {
    /// Applies all of `changes`, one per table, or none. Not safe to cancel: the caller would lose the outcome.
    pub async fn commit(&self, changes: &[Change]) -> Commit {
        let is_needed = |it: &&Change| {
            !it.is_empty() || !it.properties.is_empty() || it.ends.is_some() || it.base.metadata_location.is_none()
        };
        let needed: Vec<_> = changes.iter().filter(is_needed).collect();
        let commit = match needed.first() {
            None => Commit::Applied(Vec::new()),
            Some(first) if needed.iter().any(|change| change.base.name().catalog != first.base.name().catalog) => {
                Commit::Rejected(Conflict::SeveralCatalogs)
            }
            Some(first) => Box::pin(self.commit_in_turn(&needed, &first.base)).await,
        };
        if matches!(commit, Commit::Applied(_)) {
            for change in changes {
                change.discard_superseded().await;
            }
        }
        commit.counted()
    }

    async fn commit_in_turn(&self, changes: &[&Change], first: &Table) -> Commit {
        let tables: BTreeSet<_> = changes.iter().map(|change| change.base.metadata.uuid()).collect();
        if tables.len() < changes.len() {
            return Commit::Rejected(
                LakeError::Invalid("a commit cannot change a table under two names".into()).into(),
            );
        }
        // Everybody takes tables in the same order, so nobody waits in a circle.
        let urgency = changes.iter().map(|change| change.urgency()).max().unwrap_or(Urgency::Ingestion);
        let mut turns = Vec::new();
        for name in changes.iter().map(|change| change.base.name()).collect::<BTreeSet<_>>() {
            turns.push(self.commit_turns.wait_for(name, urgency).await);
        }
        let mut backoff = Backoff::of(first);
        loop {
            let mut drafts = Vec::new();
            let outcome = self.attempt(changes, &mut drafts).await;
            let applied = Commit::Applied(drafts.iter().filter_map(Draft::snapshot_id).collect());
            let conflict = match outcome {
                Ok(Outcome::Applied) => return applied,
                Ok(doubtful @ (Outcome::Unknown(_) | Outcome::Stale)) => match self.has_landed(&drafts, doubtful).await
                {
                    Ok(true) => return applied,
                    Ok(false) => None,
                    Err(cause) => return Commit::Unknown(cause),
                },
                Ok(Outcome::Refused(cause)) => Some(cause.into()),
                Err(conflict) => Some(conflict),
            };
            for draft in drafts {
                draft.discard().await;
            }
            if conflict.as_ref().is_none_or(Conflict::is_race) {
                let (kind, writer) = (conflict.as_ref().map_or("stale", Into::into), self.last_writer(first).await);
                metrics::counter!("icepilot_commit_conflicts_total", "kind" => kind, "writer" => writer).increment(1);
            }
            match conflict {
                Some(conflict) => return Commit::Rejected(conflict),
                None if backoff.pause().await => {}
                None => return Commit::Rejected(Conflict::Contended),
            }
        }
    }

    /// Whose commit is the latest. After a conflict, that is most likely who won.
    pub async fn last_writer(&self, table: &Table) -> &'static str {
        self.table(table.name()).await.map_or("unknown", |latest| latest.last_writer())
    }

    /// An error means that the catalog was never asked.
    async fn attempt<'a>(&self, changes: &[&'a Change], drafts: &mut Vec<Draft<'a>>) -> Result<Outcome, Conflict> {
        for change in changes {
            let latest = match self.latest(change.base.name()).await? {
                Some(latest) => Some(latest.on_branch(change.base.branch()).await?),
                None => None,
            };
            drafts.push(Draft::new(change, validate(change, latest)?));
        }
        let mut commits = Vec::new();
        for draft in drafts {
            commits.extend(draft.write().await?);
        }
        Ok(if commits.is_empty() { Outcome::Applied } else { self.apply(&commits).await })
    }

    /// A commit is atomic, so one table tells for all.
    async fn has_landed(&self, drafts: &[Draft<'_>], outcome: Outcome) -> Result<bool, LakeError> {
        let Some(draft) = drafts.iter().find(|draft| draft.has_effect()) else { return Ok(false) };
        let has_landed = self.look_for(draft.name(), outcome, |latest| draft.is_in(latest)).await?;
        if has_landed {
            self.announce_commit(drafts.iter().map(|draft| draft.name().clone()));
        }
        Ok(has_landed)
    }

    /// Whether a commit was applied although its `outcome` didn't say so. An error means that nobody can tell.
    ///
    /// Even a stale one may have been: a proxy on the way may have sent it twice, so that it lost to itself.
    async fn look_for(
        &self,
        name: &TableName,
        outcome: Outcome,
        shows_in: impl Fn(&Table) -> bool,
    ) -> Result<bool, LakeError> {
        let mut verdict = Ok(false);
        for pause in CHECK_AFTER {
            tokio::time::sleep(pause).await;
            verdict = match (self.latest(name).await, &outcome) {
                (Ok(Some(latest)), _) if shows_in(&latest) => return Ok(true),
                (_, Outcome::Unknown(cause)) => Err(cause.clone()),
                (Ok(_), _) => return Ok(false),
                (Err(cause), _) => Err(cause),
            };
        }
        verdict
    }
}

impl Conflict {
    /// Whether another writer was the cause, so that planning the change again may succeed.
    pub fn is_race(&self) -> bool {
        match self {
            Self::TableGone(_)
            | Self::TableExists(_)
            | Self::FileRemoved(_)
            | Self::DeletesAdded
            | Self::RowsAdded
            | Self::ColumnRequired(_)
            | Self::FormatUpgraded
            | Self::BranchMoved(_)
            | Self::Unverified
            | Self::Contended => true,
            Self::SeveralCatalogs | Self::RowsChanged { .. } | Self::RowsBack { .. } | Self::Failed(_) => false,
        }
    }
}

impl Commit {
    fn counted(self) -> Self {
        let outcome = match self {
            Self::Applied(_) => "applied",
            Self::Rejected(_) => "rejected",
            Self::Unknown(_) => "unknown",
        };
        metrics::counter!("icepilot_commits_total", "outcome" => outcome).increment(1);
        self
    }
}
