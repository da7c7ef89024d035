//! Transaction blocks. No statement writes to a table, so settings are all that they commit or roll back.

use std::sync::Arc;

use icepilot_protocols::Transaction;
use icepilot_types::{QueryError, SqlState};

use super::settings::Settings;

pub(super) struct Transactions {
    state: State,
    /// Empty outside a block. The first is from `BEGIN`, and has no name.
    savepoints: Vec<(Option<String>, State)>,
    failed: bool,
}

#[derive(Clone)]
struct State {
    current: Arc<Settings>,
    /// Without what `SET LOCAL` did.
    lasting: Arc<Settings>,
}

impl Transactions {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { state: State { current: settings.clone(), lasting: settings }, savepoints: Vec::new(), failed: false }
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.state.current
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

    /// Returns the command tag: a failed block rolls back whatever was asked.
    pub fn end(&mut self, commit: bool) -> &'static str {
        let commits = commit && !self.failed;
        let start = self.savepoints.first().filter(|_| !commits).map_or(&self.state, |(_, state)| state);
        *self = Self::new(start.lasting.clone());
        if commits { "COMMIT" } else { "ROLLBACK" }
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
