//! The snapshots that are being read, which expiry must spare.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Lake, Table};

#[derive(Clone, Default)]
pub(crate) struct Holds {
    /// By table and snapshot.
    own: Arc<Mutex<HashMap<(Uuid, i64), Readers>>>,
    elsewhere: Arc<Mutex<Option<Elsewhere>>>,
}

struct Readers {
    count: usize,
    since_ms: i64,
}

/// A snapshot that is being read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Held {
    table: Uuid,
    snapshot_id: i64,
    since_ms: i64,
}

/// What is known of the other servers that read the same tables.
pub struct Elsewhere {
    pub held: Vec<Held>,
    /// For how long after a snapshot was replaced one of them may begin to read it, and not yet have said so.
    pub lag: Duration,
}

impl Holds {
    /// Whether a snapshot of that table has been held since before then.
    pub fn predate(&self, table: Uuid, time_ms: i64) -> bool {
        self.of(table).any(|held| held.since_ms < time_ms)
    }

    fn of(&self, table: Uuid) -> impl Iterator<Item = Held> {
        let mut all = self.own();
        all.extend(self.elsewhere.lock().iter().flat_map(|others| &others.held));
        all.into_iter().filter(move |held| held.table == table)
    }

    fn own(&self) -> Vec<Held> {
        let own = self.own.lock();
        own.iter().map(|(&(table, snapshot_id), it)| Held { table, snapshot_id, since_ms: it.since_ms }).collect()
    }
}

impl Lake {
    /// In this process.
    pub fn held(&self) -> Vec<Held> {
        self.caches.holds.own()
    }

    /// `None` when there is no other server.
    pub fn set_held_elsewhere(&self, others: Option<Elsewhere>) {
        *self.caches.holds.elsewhere.lock() = others;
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
        let first = || Readers { count: 0, since_ms: Utc::now().timestamp_millis() };
        holds.own.lock().entry(snapshot).or_insert_with(first).count += 1;
        Hold { holds, snapshot }
    }

    /// By this server or another.
    pub fn held_snapshots(&self) -> HashSet<i64> {
        let mut held: HashSet<_> = self.caches.holds.of(self.metadata.uuid()).map(|it| it.snapshot_id).collect();
        if let Some(Elsewhere { lag, .. }) = *self.caches.holds.elsewhere.lock() {
            let since_ms = (Utc::now() - lag).timestamp_millis();
            let recent = self.metadata.snapshots().filter(|it| it.timestamp_ms() > since_ms);
            held.extend(recent.filter_map(|it| it.parent_snapshot_id()));
            // A rollback replaces a snapshot without a child.
            let turns = self.metadata.history().windows(2).filter(|pair| pair[1].timestamp_ms > since_ms);
            held.extend(turns.map(|pair| pair[0].snapshot_id));
        }
        held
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
        let mut held = self.holds.own.lock();
        match held.get_mut(&self.snapshot) {
            Some(Readers { count: count @ 2.., .. }) => *count -= 1,
            _ => drop(held.remove(&self.snapshot)),
        }
    }
}
