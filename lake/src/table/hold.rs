//! The snapshots that are being read, which expiry must spare.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

use crate::Table;

/// By table and snapshot.
#[derive(Clone, Default)]
pub(crate) struct Holds(Arc<Mutex<HashMap<(Uuid, i64), Readers>>>);

struct Readers {
    count: usize,
    since_ms: i64,
}

impl Holds {
    /// Whether a snapshot of that table has been held since before then.
    pub fn predate(&self, table: Uuid, time_ms: i64) -> bool {
        self.0.lock().iter().any(|((own, _), readers)| *own == table && readers.since_ms < time_ms)
    }
}

/// Ends when it is dropped.
#[must_use]
pub struct Hold {
    holds: Holds,
    snapshot: (Uuid, i64),
}

impl Table {
    /// `None` for a table without a snapshot.
    pub fn hold(&self) -> Option<Hold> {
        Some(self.hold_snapshot(self.snapshot_id()?))
    }

    pub fn hold_snapshot(&self, snapshot_id: i64) -> Hold {
        let (holds, snapshot) = (self.caches.holds.clone(), (self.metadata.uuid(), snapshot_id));
        let first = || Readers { count: 0, since_ms: chrono::Utc::now().timestamp_millis() };
        holds.0.lock().entry(snapshot).or_insert_with(first).count += 1;
        Hold { holds, snapshot }
    }

    pub fn held_snapshots(&self) -> HashSet<i64> {
        let held = self.caches.holds.0.lock();
        held.keys().filter(|(table, _)| *table == self.metadata.uuid()).map(|(_, snapshot)| *snapshot).collect()
    }
}

impl Hold {
    /// The table's UUID, and the snapshot's id.
    pub fn snapshot(&self) -> (u128, i64) {
        (self.snapshot.0.as_u128(), self.snapshot.1)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut held = self.holds.0.lock();
        match held.get_mut(&self.snapshot) {
            Some(Readers { count: count @ 2.., .. }) => *count -= 1,
            _ => drop(held.remove(&self.snapshot)),
        }
    }
}
