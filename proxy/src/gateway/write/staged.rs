//! Changes whose files are written and not yet committed.

use icepilot_lake::{Change, Commit, Conflict, Lake, LakeError};
use icepilot_maintenance::Places;
use icepilot_sql::from_lake;
use icepilot_types::{QueryError, SqlState};

use super::queue::unqueued;
use crate::gateway::temporary::Temporaries;

#[derive(Default)]
pub struct Staged {
    /// One for each statement and table, oldest first. Dropping them deletes their files.
    changes: Vec<Change>,
    /// The session's temporary tables, if they have changed.
    temporaries: Option<Temporaries>,
    places: Places,
}

impl Staged {
    pub fn of(changes: Vec<Change>) -> Self {
        Self { changes, temporaries: None, places: Places::default() }
    }

    pub fn with_places(mut self, places: Places) -> Self {
        self.places = places;
        self
    }

    pub fn take_places(&mut self) -> Places {
        std::mem::take(&mut self.places)
    }

    pub fn with_temporaries(mut self, temporaries: Temporaries) -> Self {
        self.temporaries = Some(temporaries);
        self
    }

    pub fn take_temporaries(&mut self) -> Option<Temporaries> {
        self.temporaries.take()
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Their files are the caller's from here on.
    pub fn into_changes(mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn append(&mut self, mut later: Self) {
        self.changes.append(&mut later.changes);
        self.places.append(later.take_places());
    }

    pub fn truncate(&mut self, count: usize) {
        drop(Self::of(self.changes.split_off(count)));
    }

    /// Commits `merged`, which has the same files in one change for each table. Not safe to cancel.
    pub async fn commit_as(mut self, merged: &[Change], places: &Places, lake: &Lake) -> Result<(), QueryError> {
        if !places.begin_commit().await.map_err(unqueued)? {
            return Err(unqueued("another server has taken it for abandoned"));
        }
        // From here on the files may be live, whatever becomes of this task.
        let changes = std::mem::take(&mut self.changes);
        match lake.commit(merged).await {
            Commit::Applied(_) => Ok(()),
            Commit::Unknown(cause) => Err(outcome_unknown(&cause)),
            Commit::Rejected(conflict) => {
                discard(changes).await;
                Err(rejected(&conflict))
            }
        }
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.changes.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(discard(std::mem::take(&mut self.changes)));
        }
    }
}

async fn discard(changes: Vec<Change>) {
    for change in changes {
        change.discard().await;
    }
}

pub fn rejected(conflict: &Conflict) -> QueryError {
    match conflict {
        Conflict::Failed(cause) => from_lake(cause),
        Conflict::RowsChanged { .. } => SqlState::SerializationFailure
            .error(format!("could not merge: {conflict}"))
            .with_hint("Nothing was changed. Drop the branch, and do its work again on a new one."),
        race if race.is_race() => lost_race(race),
        other => SqlState::FeatureNotSupported.error(other.to_string()),
    }
}

pub(super) fn lost_race(cause: &dyn std::fmt::Display) -> QueryError {
    let error = SqlState::SerializationFailure.error(format!("could not commit: {cause}"));
    error.with_hint("Nothing was changed. The transaction might succeed if it is run again.")
}

pub fn outcome_unknown(cause: &LakeError) -> QueryError {
    let error = SqlState::StatementCompletionUnknown.error(format!("the commit's outcome is unknown: {cause}"));
    error.with_hint("It may have been applied. Look at the table before running it again.")
}
