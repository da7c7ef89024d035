//! The open connections, which `SHOW PROCESSLIST` lists and `KILL` finds. A user sees only their own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Instant;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use icepilot_types::{QueryError, SqlState};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{Cancel, Relay};

pub(super) const UNKNOWN_THREAD: &str = "unknown thread id";
const SHOWN_CHARACTERS: usize = 100;
const FULLY_SHOWN_CHARACTERS: usize = 4096;

pub(super) struct Processes {
    by_id: Mutex<BTreeMap<u32, Activity>>,
    next_id: AtomicU32,
    started: Instant,
    statements: AtomicU64,
    relay: Option<Relay>,
}

struct Activity {
    /// `None` until it has logged in.
    user: Option<String>,
    peer: Option<SocketAddr>,
    database: Option<String>,
    /// `None` while it is idle.
    statement: Option<String>,
    since: Instant,
    query: CancellationToken,
    connection: CancellationToken,
}

/// One connection. It leaves the list with its last clone.
#[derive(Clone)]
pub struct Process {
    pub id: u32,
    registration: Arc<Registration>,
}

struct Registration {
    id: u32,
    all: Arc<Processes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kill {
    Query,
    Connection,
}

impl Processes {
    pub fn new(relay: Option<Relay>) -> Self {
        // Or each replica would have a connection of the same id.
        let first_id = if relay.is_some() { rand::random_range(1..1 << 31) } else { 1 };
        Self { by_id: Mutex::default(), next_id: first_id.into(), started: Instant::now(), statements: 0.into(), relay }
    }

    /// Says whether the user has such a connection here.
    pub fn kill(&self, id: u32, user: &str, kill: Kill) -> bool {
        let all = self.by_id.lock();
        let cancel = |target: &&Activity| match kill {
            Kill::Query => target.query.cancel(),
            Kill::Connection => target.connection.cancel(),
        };
        all.get(&id).filter(|target| target.user.as_deref() == Some(user)).inspect(cancel).is_some()
    }

    /// `KILL CONNECTION` cancels `connection`.
    pub fn register(self: &Arc<Self>, peer: Option<SocketAddr>, connection: CancellationToken) -> Process {
        loop {
            // Some drivers keep it in a signed integer.
            let id = self.next_id.fetch_add(1, Ordering::Relaxed) % (1 << 31);
            if let (1.., Entry::Vacant(entry)) = (id, self.by_id.lock().entry(id)) {
                let (since, query) = (Instant::now(), CancellationToken::new());
                entry.insert(Activity { user: None, peer, database: None, statement: None, since, query, connection });
                return Process { id, registration: Arc::new(Registration { id, all: self.clone() }) };
            }
        }
    }
}

impl Process {
    /// The client's address, without its port.
    pub fn host(&self) -> String {
        self.with(|own| own.peer).flatten().map(|peer| peer.ip().to_string()).unwrap_or_default()
    }

    pub fn set_database(&self, name: &str) {
        self.with(|own| own.database = Some(name.into()));
    }

    /// An id that may be another replica's is no error.
    pub async fn kill(&self, id: u64, kill: Kill) -> Result<(), QueryError> {
        let unknown = || SqlState::UndefinedObject.error(format!("{UNKNOWN_THREAD}: {id}"));
        let (id, user) = u32::try_from(id).ok().zip(self.with(|own| own.user.clone()).flatten()).ok_or_else(unknown)?;
        if !self.all().kill(id, &user, kill) {
            self.all().relay.as_ref().ok_or_else(unknown)?.pass_on(Cancel::Mysql { id, user, kill }).await;
        }
        Ok(())
    }

    /// The result of `SHOW [FULL] PROCESSLIST`.
    pub fn list(&self, is_full: bool) -> Result<RecordBatch, QueryError> {
        let (all, shown) = (self.all().by_id.lock(), if is_full { FULLY_SHOWN_CHARACTERS } else { SHOWN_CHARACTERS });
        let texts = |text: &dyn Fn(&Activity) -> Option<String>| -> ArrayRef {
            Arc::new(self.visible(&all).map(|(_, activity)| text(activity)).collect::<StringArray>())
        };
        let numbers = |number: fn((u32, &Activity)) -> i64| -> ArrayRef {
            Arc::new(self.visible(&all).map(number).collect::<Int64Array>())
        };
        let by_state = |busy: &str, idle: &str| {
            texts(&|activity| Some(if activity.statement.is_some() { busy } else { idle }.into()))
        };
        let columns = [
            ("Id", numbers(|(id, _)| id.into())),
            ("User", texts(&|activity| activity.user.clone())),
            ("Host", texts(&|activity| activity.peer.map(|peer| peer.to_string()))),
            ("db", texts(&|activity| activity.database.clone())),
            ("Command", by_state("Query", "Sleep")),
            ("Time", numbers(|(_, activity)| activity.since.elapsed().as_secs() as i64)),
            ("State", by_state("executing", "")),
            ("Info", texts(&|activity| Some(activity.statement.as_ref()?.chars().take(shown).collect()))),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))
            .map_err(|cause| SqlState::InternalError.error(cause.to_string()))
    }

    pub(super) fn log_in(&self, user: &str) {
        self.with(|own| (own.user, own.database) = (Some(user.into()), None));
    }

    /// Returns what `KILL QUERY` cancels from now on.
    pub(super) fn begin(&self, statement: &str) -> CancellationToken {
        self.all().statements.fetch_add(1, Ordering::Relaxed);
        let (text, query) = (statement.chars().take(FULLY_SHOWN_CHARACTERS).collect(), CancellationToken::new());
        self.with(|own| (own.statement, own.since, own.query) = (Some(text), Instant::now(), query.clone()));
        query
    }

    pub(super) fn rest(&self) {
        self.with(|own| (own.statement, own.since) = (None, Instant::now()));
    }

    /// The answer to `COM_STATISTICS`, in the form that clients take apart.
    pub(super) fn statistics(&self) -> String {
        let Processes { by_id, started, statements, .. } = self.all();
        let (seconds, statements) = (started.elapsed().as_secs(), statements.load(Ordering::Relaxed));
        let (threads, rate) = (by_id.lock().len(), statements as f64 / seconds.max(1) as f64);
        format!("Uptime: {seconds}  Threads: {threads}  Questions: {statements}  Queries per second avg: {rate:.3}")
    }

    fn visible<'a>(&self, all: &'a BTreeMap<u32, Activity>) -> impl Iterator<Item = (u32, &'a Activity)> {
        let user = all.get(&self.id).and_then(|own| own.user.as_ref());
        let is_own = move |(_, other): &(&u32, &Activity)| user.is_some() && other.user.as_ref() == user;
        all.iter().filter(is_own).map(|(id, activity)| (*id, activity))
    }

    fn with<T>(&self, access: impl FnOnce(&mut Activity) -> T) -> Option<T> {
        self.all().by_id.lock().get_mut(&self.id).map(access)
    }

    fn all(&self) -> &Processes {
        &self.registration.all
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.all.by_id.lock().remove(&self.id);
    }
}
