//! Queries, past and running. Those who are no admins have only their own.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use icepilot_store::{Event, EventKind, QueryFilter, QueryRecord, QueryStatus};
use icepilot_types::SqlState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::route::{Routes, get, post};
use super::{Answer, Call, Failure, Nothing, page_size};
use crate::gateway::RunningQuery;
use crate::replicas::Message;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct QueryPage {
    pub queries: Vec<PastQuery>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PastQuery {
    /// Its place in the log.
    pub id: i64,
    pub query_id: Option<String>,
    pub started_at: DateTime<Utc>,
    pub user_name: String,
    pub group_name: String,
    pub protocol: String,
    pub sql: String,
    pub engine: Option<String>,
    /// Why that engine.
    pub reason: Option<String>,
    /// Each engine's prediction, or why it was out.
    pub routing: Vec<String>,
    pub status: QueryStatus,
    pub sqlstate: Option<String>,
    pub error: Option<String>,
    pub warnings: Option<String>,
    pub duration_ms: f64,
    pub rows: u64,
    pub files_scanned: u64,
    pub bytes_scanned: u64,
    pub tables: BTreeSet<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunningQueries {
    pub queries: Vec<RunningQuery>,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(get("/queries", "Queries that have ended, newest first").searches(), list);
    routes.add(get("/queries/running", "Those under way on any replica, oldest first"), running);
    routes.add(post("/queries/{query_id}/cancel", "Cancel one").answers(StatusCode::ACCEPTED), cancel);
}

async fn list(call: Call, filter: QueryFilter) -> Answer<QueryPage> {
    call.gateway()?.log().flush().await;
    let own = QueryFilter { user: call.only_user().map(String::from).or(filter.user.clone()), ..filter.clone() };
    let found = call.store().find_queries(&own, page_size(filter.limit)?).await?.into_iter();
    let asked_for = found.filter(|(_, record)| filter.user.as_ref().is_none_or(|user| *user == record.user_name));
    Ok(QueryPage { queries: asked_for.map(describe).collect() })
}

async fn running(call: Call, _: Nothing) -> Answer<RunningQueries> {
    let mut queries = all_running(&call)?;
    queries.retain(|query| call.only_user().is_none_or(|user| user == query.user_name));
    queries.sort_by_key(|query| query.started_at);
    Ok(RunningQueries { queries })
}

async fn cancel(call: Call, _: Nothing) -> Answer<Nothing> {
    let (gateway, rights) = (call.gateway()?, call.caller.rights());
    let is_own = |query: &RunningQuery| query.user_name == call.caller.user;
    let is_seen = |query: &RunningQuery| is_own(query) || rights.sees_everyone() || rights.sets_policy();
    let found = all_running(&call)?.into_iter().find(|query| query.query_id == call.subject && is_seen(query));
    let query = found.ok_or_else(|| Failure::missing(format!("no query {} is running", call.subject)))?;
    if !is_own(&query) {
        if !rights.sets_policy() {
            let error = SqlState::InsufficientPrivilege.error("permission denied to cancel another user's query");
            return Err(error.with_hint("It takes an admin, and of a key policies:write.").into());
        }
        let detail = format!("cancelled query {} of \"{}\", over api", query.query_id, query.user_name);
        gateway.audit().record(Event::new(EventKind::Refusal, detail).by(&call.caller.user));
    }
    if !gateway.running().cancel(&query.query_id) {
        gateway.replicas().tell_others(Message::CancelQuery(query.query_id)).await?;
    }
    Ok(Nothing {})
}

fn all_running(call: &Call) -> Answer<Vec<RunningQuery>> {
    let gateway = call.gateway()?;
    Ok(gateway.replicas().all(gateway).into_iter().flat_map(|(_, running)| running).collect())
}

fn describe((id, it): (i64, QueryRecord)) -> PastQuery {
    PastQuery {
        id,
        routing: it.routing.iter().flat_map(|all| all.lines()).map(String::from).collect(),
        tables: it.scans.into_iter().map(|scan| scan.table_name).collect(),
        query_id: it.query_id,
        started_at: it.started_at,
        user_name: it.user_name,
        group_name: it.group_name,
        protocol: it.protocol,
        sql: it.sql,
        engine: it.engine,
        reason: it.reason,
        status: it.status,
        sqlstate: it.sqlstate,
        error: it.error,
        warnings: it.warnings,
        duration_ms: it.duration_ms,
        rows: it.rows,
        files_scanned: it.files_scanned,
        bytes_scanned: it.bytes_scanned,
    }
}
