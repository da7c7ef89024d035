//! Incidents, with their timelines.

use chrono::{DateTime, Utc};
use icepilot_store::{IncidentStatus, Order, Step, Story, Unorderable};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::route::{Routes, get, post};
use super::{Answer, Call, Failure, Nothing, Remark};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Also those that are closed.
    pub all: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IncidentList {
    pub incidents: Vec<Incident>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    pub id: i64,
    /// A table, an engine or a job.
    pub subject: String,
    pub kind: String,
    pub status: IncidentStatus,
    pub is_open: bool,
    pub summary: String,
    pub cause: String,
    pub findings: Vec<String>,
    pub evidence: Vec<String>,
    pub job_error: Option<String>,
    pub tables: Vec<String>,
    /// How many tables and views are made from its tables.
    pub blast_radius: usize,
    /// Those of them that the caller may know of.
    pub downstream: Vec<String>,
    pub fix: Option<String>,
    pub patch_id: Option<i64>,
    pub can_undo: bool,
    pub approval_id: Option<i64>,
    pub opened_at: DateTime<Utc>,
    pub fixed_at: Option<DateTime<Utc>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct IncidentStory {
    #[serde(flatten)]
    pub incident: Incident,
    pub timeline: Vec<Moment>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    pub at: DateTime<Utc>,
    pub status: IncidentStatus,
    /// Null for the loop.
    pub actor: Option<String>,
    pub detail: String,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(get("/incidents", "Incidents, newest first"), list);
    routes.add(get("/incidents/{id}", "One, with its timeline"), show);
    routes.add(post("/incidents/{id}/apply", "Have its fix applied"), |call, remark| {
        order(call, remark, Order::Apply, "apply_fix")
    });
    routes.add(post("/incidents/{id}/undo", "Have its rollback or its patch undone"), |call, remark| {
        order(call, remark, Order::Undo, "undo_fix")
    });
    routes.add(post("/incidents/{id}/dismiss", "Close it as no trouble"), |call, remark| {
        order(call, remark, Order::Dismiss, "dismiss_incident")
    });
}

pub(super) async fn visible(call: &Call, all: bool) -> Answer<Vec<Incident>> {
    let found = if all { call.store().incidents().await? } else { call.store().open_incidents().await? };
    Ok(shown(call, found.into_iter().rev()))
}

async fn list(call: Call, Filter { all }: Filter) -> Answer<IncidentList> {
    Ok(IncidentList { incidents: visible(&call, all).await? })
}

async fn show(call: Call, _: Nothing) -> Answer<IncidentStory> {
    let (id, store, viewer) = (call.id()?, call.store(), call.viewer().ok());
    let incident = shown(&call, store.incident(id).await?).pop().ok_or(Unorderable::Unknown(id))?;
    let moment = |Step { at, status, actor, detail, .. }| {
        let detail = viewer.iter().fold(detail, |detail, viewer| viewer.warden().conceal_paths(detail));
        Moment { at, status, actor, detail }
    };
    Ok(IncidentStory {
        incident,
        timeline: store.steps(Some(id), 0, u32::MAX).await?.into_iter().map(moment).collect(),
    })
}

/// A server calls the `procedure`, so that it takes the same rights and approvals.
pub(super) async fn order(
    call: Call,
    Remark { comment }: Remark,
    order: Order,
    procedure: &str,
) -> Answer<IncidentStory> {
    let (id, store) = (call.id()?, call.store());
    if call.gateway().is_ok() {
        let sql = format!("CALL system.{procedure}({id}, comment => $1)");
        super::sql::run(&call, sql, vec![comment], None).await?;
    } else {
        let mut incident = store.incident(id).await?.ok_or(Unorderable::Unknown(id))?;
        store.order(&mut incident, order, &call.caller.user, comment.as_deref()).await??;
    }
    show(call, Nothing {}).await
}

fn shown(call: &Call, incidents: impl IntoIterator<Item = icepilot_store::Incident>) -> Vec<Incident> {
    let viewer = call.viewer().ok();
    let describe = |incident: icepilot_store::Incident| {
        let whole = incident.story.blast_radius.len();
        let (incident, blast_radius) = match &viewer {
            Some(viewer) => viewer.incident(incident)?,
            None => (incident, whole),
        };
        let story: &Story = &incident.story;
        Some(Incident {
            id: incident.id,
            subject: incident.subject.clone(),
            kind: story.kind().into(),
            status: incident.status,
            is_open: incident.status.is_open(),
            summary: story.summary().into(),
            cause: story.cause_name().into(),
            findings: story.findings.iter().map(|finding| finding.detail.clone()).collect(),
            evidence: story.evidence.clone(),
            job_error: story.job_error.clone(),
            tables: story.tables().iter().map(|parts| parts.join(".")).collect(),
            blast_radius,
            downstream: story.blast_radius.clone(),
            fix: story.fix.as_ref().map(ToString::to_string),
            patch_id: story.patch_id(),
            can_undo: incident.admits(Order::Undo).is_ok(),
            approval_id: story.approval_id,
            opened_at: incident.opened_at,
            fixed_at: story.fixed_at,
        })
    };
    incidents.into_iter().filter_map(describe).collect()
}

impl From<Unorderable> for Failure {
    fn from(cause: Unorderable) -> Self {
        if matches!(cause, Unorderable::Unknown(_)) {
            Self::missing(cause.to_string())
        } else {
            Self::conflict(cause.to_string())
        }
    }
}
