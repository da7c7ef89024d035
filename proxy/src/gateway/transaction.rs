//! Transaction blocks. Their writes stay staged until `COMMIT`, so a rollback has only files to delete.

use std::sync::Arc;

use icepilot_lake::Change;
use icepilot_protocols::Transaction;
use icepilot_types::{QueryError, SqlState};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Identity;
use super::settings::Settings;
use super::temporary::TemporaryNames;
use super::view::View;
use super::write::Staged;

pub(super) struct Transactions {
    state: State,
    /// Empty outside a block. The first is from `BEGIN`, and has no name.
    savepoints: Vec<(Option<String>, State)>,
    staged: Staged,
    failed: bool,
    /// Who made the block's first write. A server that stops waits for such a block.
    pub writer: Option<(Arc<Identity>, TaskTrackerToken)>,
}

#[derive(Clone)]
struct State {
    current: Arc<Settings>,
    /// Without what `SET LOCAL` did.
    lasting: Arc<Settings>,

    view: View,
    /// How many of the staged changes `view` holds.
    changes: usize,
}

impl Transactions {
    pub fn new(settings: Arc<Settings>) -> Self {
        let state = State { current: settings.clone(), lasting: settings, view: View::default(), changes: 0 };
        Self { state, savepoints: Vec::new(), staged: Staged::default(), failed: false, writer: None }
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.state.current
    }

    /// Outside a block, each statement has a view of its own.
    pub fn view(&self) -> View {
        if self.savepoints.is_empty() { View::of(self.state.view.temporaries.clone()) } else { self.state.view.clone() }
    }

    pub fn temporary_names(&self) -> TemporaryNames {
        self.state.view.temporaries.names()
    }

    pub fn discard_temporary(&mut self) {
        self.state.view.temporaries.clear();
    }

    pub fn stage(&mut self, mut staged: Staged) {
        if let Some(temporaries) = staged.take_temporaries() {
            self.state.view.temporaries =
                if self.savepoints.is_empty() { temporaries.committed() } else { temporaries };
        }
        staged.changes().iter().for_each(|change| self.state.view.add(change.clone()));
        self.staged.append(staged);
        self.state.changes = self.staged.changes().len();
    }

    /// Ends a block that has writes to commit, and returns them as they were staged and merged by table.
    pub fn take_writes(&mut self) -> Option<(Staged, Vec<Change>)> {
        (!self.failed && self.state.changes > 0).then(|| {
            let (staged, merged) = (std::mem::take(&mut self.staged), self.state.view.changes());
            // The temporary tables stay as they were at BEGIN, unless the commit succeeds and stages them again.
            let before = self.savepoints.first().map_or(&self.state, |(_, state)| state).view.temporaries.clone();
            let after = self.state.view.temporaries.clone();
            self.end(true);
            self.state.view.temporaries = before;
            (staged.with_temporaries(after), merged)
        })
    }

    pub fn change(
        &mut self,
        local: bool,
        apply: impl Fn(&mut Settings) -> Result<(), QueryError>,
    ) -> Result<(), QueryError> {
        if !local {
            apply(Arc::make_mut(&mut self.state.lasting))?;
        }
        if !local || self.status() != Transaction::Idle {
            apply(Arc::make_mut(&mut self.state.current))?;
        }
        Ok(())
    }

    /// Makes the settings as they are now outlast a rollback.
    pub fn keep_settings(&mut self) {
        for (_, earlier) in &mut self.savepoints {
            (earlier.current, earlier.lasting) = (self.state.current.clone(), self.state.lasting.clone());
        }
    }

    pub fn status(&self) -> Transaction {
        match (self.savepoints.is_empty(), self.failed) {
            (true, _) => Transaction::Idle,
            (false, false) => Transaction::Open,
            (false, true) => Transaction::Failed,
        }
    }

    pub fn fail(&mut self) {
        self.failed = !self.savepoints.is_empty();
    }

    pub fn begin(&mut self) {
        if self.savepoints.is_empty() {
            self.savepoints.push((None, self.state.clone()));
        }
    }

    pub fn end(&mut self, keeps_settings: bool) {
        self.writer = None;
        let start = self.savepoints.first().filter(|_| !keeps_settings).map_or(&self.state, |(_, state)| state);
        let view = View::of(start.view.temporaries.clone().committed());
        *self = Self::new(start.lasting.clone());
        self.state.view = view;
    }

    pub fn savepoint(&mut self, name: &str) -> Result<(), QueryError> {
        self.check_open()?;
        self.savepoints.push((Some(name.into()), self.state.clone()));
        Ok(())
    }

    pub fn release(&mut self, name: &str) -> Result<(), QueryError> {
        self.position(name).map(|position| self.savepoints.truncate(position))
    }

    pub fn rollback_to(&mut self, name: &str) -> Result<(), QueryError> {
        let position = self.position(name)?;
        self.savepoints.truncate(position + 1);
        (self.state, self.failed) = (self.savepoints[position].1.clone(), false);
        self.staged.truncate(self.state.changes);
        Ok(())
    }

    fn position(&self, name: &str) -> Result<usize, QueryError> {
        self.check_open()?;
        let missing = || SqlState::InvalidSavepointSpecification.error(format!("savepoint \"{name}\" does not exist"));
        self.savepoints.iter().rposition(|(own, _)| own.as_deref() == Some(name)).ok_or_else(missing)
    }

    fn check_open(&self) -> Result<(), QueryError> {
        if self.savepoints.is_empty() {
            return Err(SqlState::NoActiveSqlTransaction.error("savepoints can only be used in transaction blocks"));
        }
        Ok(())
    }
}
