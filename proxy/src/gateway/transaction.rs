//! Transaction blocks. Their writes stay staged until `COMMIT`, so a rollback has only files to delete.

use std::sync::Arc;

use icepilot_lake::Change;
use icepilot_protocols::Transaction;
use icepilot_types::{QueryError, SqlState};

use super::settings::Settings;
use super::view::View;
use super::write::Staged;

pub(super) struct Transactions {
    state: State,
    /// Empty outside a block. The first is from `BEGIN`, and has no name.
    savepoints: Vec<(Option<String>, State)>,
    staged: Staged,
    failed: bool,
}

#[derive(Clone)]
struct State {
    current: Arc<Settings>,
    /// Without what `SET LOCAL` did.
    lasting: Arc<Settings>,
    /// `None` leaves it to the session's default.
    read_only: Option<bool>,
    view: View,
    /// How many of the staged changes `view` holds.
    changes: usize,
}

impl Transactions {
    pub fn new(settings: Arc<Settings>) -> Self {
        let state =
            State { current: settings.clone(), lasting: settings, read_only: None, view: View::default(), changes: 0 };
        Self { state, savepoints: Vec::new(), staged: Staged::default(), failed: false }
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.state.current
    }

    /// Outside a block, each statement has a view of its own.
    pub fn view(&self) -> View {
        if self.savepoints.is_empty() { View::default() } else { self.state.view.clone() }
    }

    pub fn is_read_only(&self) -> bool {
        self.state.read_only.unwrap_or(self.state.current.read_only)
    }

    pub fn set_read_only(&mut self, read_only: Option<bool>) {
        if !self.savepoints.is_empty() {
            self.state.read_only = read_only.or(self.state.read_only);
        }
    }

    pub fn stage(&mut self, staged: Staged) {
        staged.changes().iter().for_each(|change| self.state.view.add(change.clone()));
        self.staged.append(staged);
        self.state.changes = self.staged.changes().len();
    }

    /// Ends a block that has writes to commit, and returns them as they were staged and merged by table.
    pub fn take_writes(&mut self) -> Option<(Staged, Vec<Change>)> {
        (!self.failed && self.state.changes > 0).then(|| {
            let writes = (std::mem::take(&mut self.staged), self.state.view.changes());
            self.end(true);
            writes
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
        let start = self.savepoints.first().filter(|_| !keeps_settings).map_or(&self.state, |(_, state)| state);
        *self = Self::new(start.lasting.clone());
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
