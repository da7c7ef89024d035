//! A session's portals, of which cursors are some, and how long each one lasts.

use std::collections::HashMap;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use icepilot_types::{QueryError, SqlState};

use super::cursor::Cursor;
use super::request::Format;
use super::spool::Room;
use super::statements::{UNNAMED, too_many};
use crate::Limits;

const MAX_SAVEPOINTS: usize = 10_000;

pub struct Portals<T> {
    by_name: HashMap<String, (Life, Portal<T>)>,
    savepoints: Vec<String>,
    limits: Limits,
    pub room: Room,
}

pub struct Portal<T> {
    pub columns: Option<SchemaRef>,
    /// One for each column.
    pub formats: Vec<Format>,
    /// Of the rows of a `FETCH` in a simple query.
    pub fetch_format: Format,
    pub progress: Progress<T>,
}

pub enum Progress<T> {
    /// Of the empty query.
    Empty,
    Bound(T, Vec<ArrayRef>),
    /// With the first word of its command tag.
    Started(&'static str, Cursor),
    /// It is running, has failed, or gave no rows. A write must not run again.
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    /// `depth` is how many savepoints were made before it.
    Transaction {
        depth: usize,
        holds: bool,
    },
    Held,
}

impl<T> Portals<T> {
    pub fn new(limits: Limits, room: Room) -> Self {
        Self { by_name: HashMap::new(), savepoints: Vec::new(), limits, room }
    }

    pub fn check_vacant(&self, name: &str) -> Result<(), QueryError> {
        // Drivers leave portals that they have read to the end of their transaction.
        let open = || self.by_name.iter().filter(|(name, (_, portal))| *name != UNNAMED && !portal.is_spent()).count();
        if name == UNNAMED {
            Ok(())
        } else if self.by_name.contains_key(name) {
            Err(SqlState::DuplicateCursor.error(format!("cursor \"{name}\" already exists")))
        } else if open() >= self.limits.cursors {
            Err(too_many(self.limits.cursors, "open cursors and portals"))
        } else if self.by_name.len() >= self.limits.cursors.max(self.limits.statements) {
            Err(too_many(self.by_name.len(), "portals"))
        } else {
            Ok(())
        }
    }

    pub fn insert(&mut self, name: &str, portal: Portal<T>, holds: bool) {
        self.by_name.insert(name.into(), (Life::Transaction { depth: self.savepoints.len(), holds }, portal));
    }

    pub fn get(&self, name: &str) -> Result<&Portal<T>, QueryError> {
        self.by_name.get(name).map(|(_, portal)| portal).ok_or_else(|| missing(name))
    }

    /// Leaves it [`Progress::Finished`] while it runs, so that an error or a cancel drops its rows.
    pub fn take(&mut self, name: &str) -> Result<Progress<T>, QueryError> {
        let (_, portal) = self.by_name.get_mut(name).ok_or_else(|| missing(name))?;
        Ok(std::mem::replace(&mut portal.progress, Progress::Finished))
    }

    pub fn put_back(&mut self, name: &str, progress: Progress<T>) {
        if let Some((_, portal)) = self.by_name.get_mut(name) {
            portal.progress = progress;
        }
    }

    pub fn close(&mut self, name: &str) -> Result<(), QueryError> {
        self.by_name.remove(name).map(drop).ok_or_else(|| missing(name))
    }

    pub fn close_all(&mut self) {
        self.by_name.clear();
    }

    /// Before a commit: the cursors that will outlive it let go of their engines.
    pub async fn detach(&mut self) -> Result<(), QueryError> {
        for (life, portal) in self.by_name.values_mut() {
            if let (Life::Transaction { holds: true, .. }, Progress::Started(_, cursor)) = (life, &mut portal.progress)
            {
                cursor.detach(&self.room).await?;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self) {
        for (life, _) in self.by_name.values_mut() {
            if matches!(life, Life::Transaction { holds: true, .. }) {
                *life = Life::Held;
            }
        }
        self.roll_back();
    }

    pub fn roll_back(&mut self) {
        self.by_name.retain(|_, (life, _)| *life == Life::Held);
        self.savepoints.clear();
    }

    pub fn check_savepoints(&self) -> Result<(), QueryError> {
        if self.savepoints.len() < MAX_SAVEPOINTS { Ok(()) } else { Err(too_many(MAX_SAVEPOINTS, "savepoints")) }
    }

    pub fn savepoint(&mut self, name: String) {
        self.savepoints.push(name);
    }

    pub fn release(&mut self, name: &str) {
        let kept = self.savepoints_before(name);
        self.savepoints.truncate(kept);
        for (life, _) in self.by_name.values_mut() {
            if let Life::Transaction { depth, .. } = life {
                *depth = kept.min(*depth);
            }
        }
    }

    pub fn roll_back_to(&mut self, name: &str) {
        let before = self.savepoints_before(name);
        self.savepoints.truncate(before + 1);
        self.by_name.retain(|_, (life, _)| !matches!(life, Life::Transaction { depth, .. } if *depth > before));
    }

    fn savepoints_before(&self, name: &str) -> usize {
        self.savepoints.iter().rposition(|own| own == name).unwrap_or(self.savepoints.len())
    }
}

impl<T> Portal<T> {
    fn is_spent(&self) -> bool {
        match &self.progress {
            Progress::Empty | Progress::Finished => true,
            Progress::Bound(..) => false,
            Progress::Started(_, cursor) => cursor.is_spent(),
        }
    }
}

fn missing(name: &str) -> QueryError {
    SqlState::InvalidCursorName.error(format!("cursor \"{name}\" does not exist"))
}

pub fn cannot_run(name: &str) -> QueryError {
    SqlState::ObjectNotInPrerequisiteState.error(format!("portal \"{name}\" cannot be run"))
}
