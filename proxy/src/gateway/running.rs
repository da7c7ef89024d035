//! The statements that are under way, to be listed, cancelled, and waited for when the server stops.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use icepilot_router::Route;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Identity;
use super::docket::Docket;
use crate::telemetry::QueryId;

#[derive(Default)]
pub struct Running {
    by_id: Mutex<HashMap<QueryId, Entry>>,
    work: TaskTracker,
}

#[derive(Clone)]
struct Entry {
    started_at: DateTime<Utc>,
    identity: Arc<Identity>,
    docket: Arc<Docket>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunningQuery {
    pub query_id: String,
    pub replica: String,
    pub started_at: DateTime<Utc>,
    pub user_name: String,
    pub group_name: String,
    pub protocol: String,
    pub sql: String,
    pub engine: Option<String>,
    pub reason: Option<String>,
    pub bytes_scanned: u64,
}

impl Running {
    pub fn count(&self) -> usize {
        self.by_id.lock().len()
    }

    /// The oldest ones, in that order.
    pub fn list(&self, replica: &str, limit: usize) -> Vec<RunningQuery> {
        let mut entries = Vec::from_iter(self.by_id.lock().values().cloned());
        entries.sort_by_key(|entry| entry.started_at);
        let describe = |Entry { started_at, identity, docket }| {
            let route =
                docket.trace.route().map(|Route { engine, reason }| (engine, identity.warden().conceal_paths(reason)));
            let (engine, reason) = route.unzip();
            RunningQuery {
                query_id: docket.id.to_string(),
                replica: replica.into(),
                started_at,
                user_name: identity.user().into(),
                group_name: identity.group.name.clone(),
                protocol: identity.client.protocol.name().into(),
                sql: docket.stored_sql(),
                engine,
                reason,
                bytes_scanned: docket.trace.spent().bytes,
            }
        };
        entries.into_iter().take(limit).map(describe).collect()
    }

    /// Says whether it is running here.
    pub fn cancel(&self, query_id: &str) -> bool {
        let entry = query_id.parse().ok().and_then(|id| self.by_id.lock().get(&id).cloned());
        entry.inspect(|entry| entry.docket.cancel.cancel()).is_some()
    }

    /// From now on nothing new is begun. Says whether anything is under way.
    pub fn begin_drain(&self) -> bool {
        self.work.close();
        !self.work.is_empty()
    }

    pub fn is_draining(&self) -> bool {
        self.work.is_closed()
    }

    pub async fn drained(&self) {
        self.work.wait().await
    }

    /// The server waits for it to be dropped before it stops.
    pub(super) fn hold(&self) -> TaskTrackerToken {
        self.work.token()
    }

    pub(super) fn enter(&self, identity: &Arc<Identity>, docket: &Arc<Docket>, started_at: DateTime<Utc>) {
        self.by_id.lock().insert(docket.id, Entry { started_at, identity: identity.clone(), docket: docket.clone() });
    }

    pub(super) fn leave(&self, id: QueryId) {
        self.by_id.lock().remove(&id);
    }
}
