//! `POST /api/v1/lineage`, where OpenLineage's clients send their events.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::{Extension, Json, Router, routing};
use chrono::Utc;
use icepilot_access::{Operation, Principal, without_keys};
use icepilot_lake::TableName;
use icepilot_maintenance::Sentinel;
use icepilot_protocols::openlineage::{self, Dataset, Event, Job, Transition};
use icepilot_store::{Edge, EventKind, Origin, StoreError};
use icepilot_types::{QueryError, SqlState};

use super::route::{Routes, post, read_body};
use super::{Answer, Nothing};
use crate::catalogs;
use crate::config::Config;
use crate::gateway::Gateway;

/// Where a name of two parts is taken for one of the lake's, beside a namespace without a scheme.
const LAKE_SCHEMES: [&str; 12] =
    ["iceberg", "icepilot", "file", "s3", "s3a", "gs", "abfss", "hdfs", "hive", "http", "https", "arn"];
const MAX_EDGES: usize = 50_000;
/// Of an edge's names together, as PostgreSQL can't index much more.
const MAX_EDGE_BYTES: usize = 2000;
const MAX_ERROR_BYTES: usize = 1000;

pub(super) fn add(routes: &mut Routes, gateway: Gateway, sentinel: Arc<Sentinel>) -> Router {
    routes.describe::<serde_json::Value, Nothing>(&post("/lineage", "Take an OpenLineage event"));
    Router::new().route("/lineage", routing::post(receive)).with_state((gateway, sentinel))
}

async fn receive(
    State((gateway, sentinel)): State<(Gateway, Arc<Sentinel>)>,
    Extension(caller): Extension<Arc<Principal>>,
    request: Request,
) -> Answer<Json<Nothing>> {
    let body = read_body(request.into_body(), openlineage::MAX_EVENT_BYTES).await?;
    let (event, store) = (Event::read(&body)?, gateway.store());
    // An event about a dataset alone says nothing of where it comes from.
    let Some(job) = event.job.as_ref().map(Job::to_string) else { return Ok(Json(Nothing {})) };
    let edges = edges(&event, &job, &gateway.config())?;
    let earlier = store.outputs_of(&job).await.map_err(unstored)?;
    may_speak_for(&gateway, &caller, &edges, &earlier)
        .inspect_err(|error| gateway.note_refusal(&caller, "api", &error.message))?;
    store.add_lineage(&edges).await.map_err(unstored)?;
    // A clock that is ahead must not silence the events that follow.
    let at = event.time()?.min(Utc::now());
    match event.transition() {
        Some(Transition::Started) => store.start_run(&job, at).await.map_err(unstored)?,
        Some(Transition::Failed) if store.end_run(&job, true, at).await.map_err(unstored)? => {
            let report = icepilot_store::Event::new(EventKind::Incident, format!("reported that job \"{job}\" failed"));
            store.audit(&[report.by(&caller.user)]).await.map_err(unstored)?;
            let error = event.error().map(|text| without_keys(&text[..text.floor_char_boundary(MAX_ERROR_BYTES)]));
            // As a task, since the event won't count as news again if its sender hangs up.
            let raised = tokio::spawn(async move { sentinel.job_failed(&job, error.as_deref()).await }).await;
            if let Ok(Err(error)) = raised {
                tracing::warn!(%error, "could not open an incident for a failed job");
            }
        }
        Some(Transition::Completed) => store.end_run(&job, false, at).await.map(drop).map_err(unstored)?,
        Some(Transition::Failed) | None => {}
    }
    Ok(Json(Nothing {}))
}

/// An event can have a job rerun and its rows rolled back, so it is taken only from one who could have written them.
/// `earlier` are the outputs that the job is known to have.
fn may_speak_for(gateway: &Gateway, caller: &Principal, edges: &[Edge], earlier: &[String]) -> Result<(), QueryError> {
    let denied =
        || SqlState::InsufficientPrivilege.error("permission denied to report lineage, which takes the right to write");
    let viewer = gateway.viewer(caller, None);
    let warden = viewer.warden();
    if warden.guards.set.is_read_only()
        || warden.guards.set.is_branch_only()
        || !warden.rights.allows_somewhere(Operation::Insert)
    {
        return Err(denied());
    }
    let may = |operation, names: BTreeSet<&String>| {
        let tables = names.into_iter().filter_map(|name| TableName::parse(name));
        tables
            .filter(|it| viewer.config().catalogs.contains_key(&it.catalog))
            .try_for_each(|it| warden.may(operation, &it))
    };
    may(Operation::Insert, edges.iter().map(|edge| &edge.target).collect())?;
    may(Operation::Select, edges.iter().flat_map(|edge| &edge.source).collect())?;
    may(Operation::Insert, earlier.iter().collect()).map_err(|_| {
        SqlState::InsufficientPrivilege.error("permission denied for a table that a job of this name writes")
    })
}

fn edges(event: &Event, job: &str, config: &Config) -> Result<Vec<Edge>, QueryError> {
    let fields = event.outputs.iter().map(|output| output.derivations().count()).sum::<usize>();
    if (event.inputs.len() + 1) * event.outputs.len() + fields > MAX_EDGES {
        return Err(SqlState::ProgramLimitExceeded.error(format!("the event has over {MAX_EDGES} edges")));
    }
    let inputs: Vec<_> = event.inputs.iter().map(|input| (input, name_of(input, config))).collect();
    let mut edges = Vec::new();
    for output in &event.outputs {
        let (target, job, origin, seen_at) =
            (name_of(output, config), Some(job.into()), Origin::OpenLineage, Utc::now());
        let written = Edge { source: None, target, columns: None, job, origin, is_copy: false, seen_at };
        edges.extend(inputs.iter().map(|(_, name)| Edge { source: Some(name.clone()), ..written.clone() }));
        for (column, from, is_copy) in output.derivations() {
            let listed = inputs.iter().find(|(it, _)| (&it.namespace, &it.name) == (&from.namespace, &from.name));
            let source =
                listed.map_or_else(|| full_name([(&*from.namespace, &*from.name)], config), |(_, name)| name.clone());
            edges.push(Edge {
                source: Some(source),
                columns: Some((from.field.clone(), column.into())),
                is_copy,
                ..written.clone()
            });
        }
        edges.push(written);
    }
    edges.retain(|edge| edge.source.as_ref() != Some(&edge.target));
    let bytes = |Edge { source, target, columns, .. }: &Edge| {
        target.len() + source.as_ref().map_or(0, String::len) + columns.as_ref().map_or(0, |it| it.0.len() + it.1.len())
    };
    if job.len() + edges.iter().map(bytes).max().unwrap_or(0) > MAX_EDGE_BYTES {
        return Err(SqlState::ProgramLimitExceeded.error(format!("an edge's names are over {MAX_EDGE_BYTES} bytes")));
    }
    Ok(edges)
}

fn name_of(dataset: &Dataset, config: &Config) -> String {
    full_name(dataset.names(), config)
}

/// A table's, if one of the names can be that, and otherwise the first one as `namespace/name`.
fn full_name<'n>(names: impl IntoIterator<Item = (&'n str, &'n str)>, config: &Config) -> String {
    let names: Vec<_> = names.into_iter().collect();
    let in_lake = |&(namespace, name): &(&str, &str)| {
        let is_lake = namespace.split_once(':').is_none_or(|(scheme, _)| LAKE_SCHEMES.contains(&scheme));
        match name.split('.').count() {
            _ if name.contains('/') => None,
            2 if config.catalogs.contains_key(namespace) => {
                catalogs::table_name(config, &format!("{namespace}.{name}")).ok()
            }
            2 if !is_lake => None,
            _ => catalogs::table_name(config, name).ok(),
        }
    };
    let outside = || names.first().map(|(namespace, name)| format!("{namespace}/{}", name.trim_start_matches('/')));
    names.iter().find_map(in_lake).map(|table| table.to_string()).or_else(outside).unwrap_or_default()
}

fn unstored(error: StoreError) -> QueryError {
    tracing::error!(%error, "could not store lineage");
    SqlState::IoError.error("the event could not be stored")
}
