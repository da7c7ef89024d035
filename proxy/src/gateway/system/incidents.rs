//! `icepilot.incidents` and `icepilot.incident_steps`

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use icepilot_store::{Incident, Step};
use icepilot_types::QueryError;

use super::{Columns, Pages, Request, booleans, instants, integers, joined, paged, store_failure, texts};

/// With the size of its blast radius, of which it lists only what the user may know of.
type Row = (Incident, usize);

impl Request {
    /// They count rows and name columns, so a user sees those whose tables they may all read whole. What a job or an
    /// engine says may be about any table.
    pub fn sees_incident(&self, incident: &Incident) -> bool {
        let (warden, tables) = (self.warden(), incident.story.tables());
        let sees_all = tables.iter().all(|parts| warden.sees_whole(&parts.join(".")));
        if tables.is_empty() { !warden.hides_values() || warden.rights.sees_everyone() } else { sees_all }
    }
}

/// `None` if the user may not see it.
pub fn shown(request: &Request, mut incident: Incident) -> Option<Row> {
    let (story, warden) = (&mut incident.story, request.warden());
    let reached = story.blast_radius.len();
    story.blast_radius.retain(|name| warden.rights.knows(name));
    story.job_error.take_if(|_| warden.hides_values());
    request.sees_incident(&incident).then_some((incident, reached))
}

pub(super) async fn read(request: Request) -> Result<Vec<Row>, QueryError> {
    let all = request.shared.store.incidents().await.map_err(store_failure)?;
    Ok(all.into_iter().filter_map(|incident| shown(&request, incident)).collect())
}

pub(super) fn read_steps(request: Request) -> Pages<Step> {
    let pages = async move {
        let visible: HashSet<_> = read(request.clone()).await?.into_iter().map(|(incident, _)| incident.id).collect();
        let store = request.shared.store.clone();
        let page = move |after_id, limit| {
            let store = store.clone();
            async move { store.steps(None, after_id, limit).await }
        };
        let shown = move |steps: Vec<Step>| {
            let own = steps.into_iter().filter(|step| visible.contains(&step.incident_id));
            own.map(|step| Step { detail: request.warden().conceal_paths(step.detail), ..step }).collect()
        };
        Ok::<_, QueryError>(paged(page, |step| step.id).map_ok(shown))
    };
    stream::once(pages).try_flatten().boxed()
}

pub(super) fn columns(rows: &[Row]) -> Columns {
    let tables = |(it, _): &Row| it.story.tables().iter().map(|parts| parts.join(".")).collect::<Vec<_>>();
    let tags = |(it, _): &Row| {
        joined(it.story.findings.iter().filter(|_| it.story.is_tagged).filter_map(|finding| finding.tag(it.id)))
    };
    vec![
        ("id", integers(rows, |(it, _)| Some(it.id))),
        ("table_name", texts(rows, |(it, _)| it.story.findings.first()?.table_name())),
        ("kind", texts(rows, |(it, _)| Some(it.story.kind()))),
        ("status", texts(rows, |(it, _)| Some(<&str>::from(it.status)))),
        ("is_open", booleans(rows, |(it, _)| it.status.is_open())),
        ("summary", texts(rows, |(it, _)| Some(it.story.summary()))),
        ("cause", texts(rows, |(it, _)| Some(it.story.cause_name()))),
        ("evidence", texts(rows, |(it, _)| Some(it.story.evidence.join("; ")).filter(|all| !all.is_empty()))),
        ("job_error", texts(rows, |(it, _)| it.story.job_error.as_ref())),
        ("snapshot_id", integers(rows, |(it, _)| Some(it.story.first_suspect()?.after))),
        ("writer", texts(rows, |(it, _)| Some(&it.story.first_suspect()?.writer))),
        ("tables", texts(rows, |row| joined(tables(row)))),
        ("blast_radius", integers(rows, |(_, reached)| Some(*reached))),
        ("downstream", texts(rows, |(it, _)| joined(it.story.blast_radius.clone()))),
        ("fix", texts(rows, |(it, _)| it.story.fix.as_ref().map(<&str>::from))),
        ("approval_id", integers(rows, |(it, _)| it.story.approval_id)),
        ("tags", texts(rows, tags)),
        ("opened_at", instants(rows, |(it, _)| Some(it.opened_at))),
        ("fixed_at", instants(rows, |(it, _)| it.story.fixed_at)),
        ("closed_at", instants(rows, |(it, _)| (!it.status.is_open()).then_some(it.since))),
    ]
}

pub(super) fn step_columns(rows: &[Step]) -> Columns {
    vec![
        ("id", integers(rows, |step| Some(step.id))),
        ("incident_id", integers(rows, |step| Some(step.incident_id))),
        ("taken_at", instants(rows, |step| Some(step.at))),
        ("status", texts(rows, |step| Some(<&str>::from(step.status)))),
        ("user_name", texts(rows, |step| step.actor.as_ref())),
        ("detail", texts(rows, |step| Some(&step.detail))),
    ]
}
