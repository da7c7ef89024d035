//! What a statement's record needs from its run, which may outlive it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use icepilot_lake::BytesRead;
use icepilot_types::{QueryError, SqlState};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::Spent;

#[derive(Default)]
pub struct Trace {
    /// By all the engines that were tried.
    pub bytes_read: Arc<BytesRead>,
    cost: AtomicU64,
    route: Mutex<Option<Route>>,
    warnings: Mutex<Vec<String>>,
    notices: Mutex<Vec<String>>,
    client: Option<mpsc::Sender<QueryError>>,
}

/// The engine that has the query, and why.
#[derive(Clone, Debug)]
pub struct Route {
    pub engine: String,
    pub reason: String,
}

impl Trace {
    pub fn telling(client: Option<mpsc::Sender<QueryError>>) -> Self {
        Self { client, ..Self::default() }
    }

    pub fn route(&self) -> Option<Route> {
        self.route.lock().clone()
    }

    pub fn spent(&self) -> Spent {
        Spent { bytes: self.bytes_read.get(), cost: self.cost.load(Ordering::Relaxed) }
    }

    /// For what a guard in `warn` mode would have done.
    pub fn warn(&self, refusal: QueryError) {
        let mut warnings = self.warnings.lock();
        if !warnings.contains(&refusal.message) {
            let message = format!("if it were enforced: {}", refusal.message);
            warnings.push(refusal.message.clone());
            self.tell(QueryError { state: SqlState::Warning, message, ..refusal });
        }
    }

    /// Where the protocol has a way to. A client that is far behind misses it.
    pub fn tell(&self, notice: QueryError) {
        self.notices.lock().push(notice.message.clone());
        let _ = self.client.as_ref().map(|client| client.try_send(notice));
    }

    /// All that it has told, for a client that asks afterwards.
    pub fn notices(&self) -> Vec<String> {
        self.notices.lock().clone()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    pub(super) fn set_route(&self, engine: &str, reason: String) {
        *self.route.lock() = Some(Route { engine: engine.into(), reason });
    }

    pub(super) fn set_cost(&self, cost: u64) {
        self.cost.store(cost, Ordering::Relaxed);
    }
}
