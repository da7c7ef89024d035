//! One cause makes one incident: a finding joins the story that explains it, and opens another only if none does.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use icepilot_lake::Table;
use icepilot_store::{Cause, Direction, Finding, Fix, Incident, IncidentStatus, Step, Story, Symptom};

use super::{Result, Sentinel};

const MAX_FINDINGS: usize = 100;
/// A job may read bad rows before they are rolled back, and commit what it made of them so much later.
const AFTERMATH: TimeDelta = TimeDelta::hours(1);

/// Where to look for a finding's incident, beside its own table.
#[derive(Clone, Default)]
pub(super) struct Kin {
    pub upstream: Vec<String>,
    /// An incident of the same symptom that opened since then was about this, even if it has been closed.
    pub began: Option<DateTime<Utc>>,
    /// The snapshots that a failed job may have committed.
    pub suspects: Vec<i64>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Raised {
    Done,
    /// Its incident is being repaired, and can't change until that has ended.
    Later,
}

impl Kin {
    pub fn among(upstream: &[Arc<Table>]) -> Self {
        Self { upstream: upstream.iter().map(|table| table.name().to_string()).collect(), ..Self::default() }
    }

    pub fn since(began: DateTime<Utc>) -> Self {
        Self { began: Some(began), ..Self::default() }
    }
}

impl Sentinel {
    pub(super) async fn raise(&self, story: Story, kin: Kin) -> Result<Raised> {
        let _alone = self.raising.lock().await;
        let Some(news) = story.findings.last() else { return Ok(Raised::Done) };
        loop {
            let last_id = self.store().last_incident_id().await?;
            let mut candidates = if news.table.is_none() { self.store().open_incidents().await? } else { Vec::new() };
            for table in story.tables().iter().map(|parts| parts.join(".")).chain(kin.upstream.iter().cloned()) {
                candidates.extend(self.store().incidents_on(&table).await?);
            }
            let covers = |it: &Incident| it.status.is_open() || kin.began.is_some_and(|began| it.opened_at >= began);
            let repeated =
                candidates.iter().position(|it| covers(it) && it.story.findings.iter().any(|old| repeats(news, old)));
            let found = repeated.or_else(|| candidates.iter().position(|it| explains(it, &story, &kin)));
            let Some(mut incident) = found.map(|at| candidates.swap_remove(at)) else {
                if self.open(story.clone(), last_id).await? {
                    return Ok(Raised::Done);
                }
                continue;
            };
            let step = match incident.status {
                IncidentStatus::Verifying
                    if repeated.is_some() && matches!(news.symptom, Symptom::JobFailed { .. }) =>
                {
                    Step::new(IncidentStatus::Escalated, format!("{} again", news.detail))
                }
                _ if repeated.is_some() || incident.story.findings.len() > MAX_FINDINGS => return Ok(Raised::Done),
                IncidentStatus::Repairing | IncidentStatus::Undoing => return Ok(Raised::Later),
                _ => join(&mut incident, &story),
            };
            incident.story.blast_radius = self.blast_radius(&incident.story).await?;
            if self.record(&mut incident, step).await? {
                return Ok(Raised::Done);
            }
        }
    }

    /// Says whether `last_id` was still the last.
    async fn open(&self, mut story: Story, last_id: i64) -> Result<bool> {
        story.blast_radius = self.blast_radius(&story).await?;
        let subject = story.findings.first().and_then(|first| match &first.symptom {
            Symptom::EngineFailing { engine } => Some(engine.clone()),
            Symptom::JobFailed { job } if first.table.is_none() => Some(job.clone()),
            _ => first.table_name(),
        });
        let status =
            if story.cause == Some(Cause::CompatibleChange) { IncidentStatus::Noted } else { IncidentStatus::Detected };
        let found = story.findings.iter().map(|finding| finding.detail.as_str()).collect::<BTreeSet<_>>();
        let detail = format!("{}. Cause: {}", Vec::from_iter(found).join("; "), story.cause_name());
        let detail = story.evidence.iter().fold(detail, |detail, evidence| format!("{detail}; {evidence}"));
        let mut incident = Incident::new(subject.unwrap_or_default(), story).unless_any_after(last_id);
        self.record(&mut incident, Step::new(status, detail)).await
    }

    /// All that is made from its tables, or where only some columns have changed, from those.
    pub(super) async fn blast_radius(&self, story: &Story) -> Result<Vec<String>> {
        let mut reached = BTreeSet::new();
        for table in story.tables().iter().map(|parts| parts.join(".")) {
            let edges = self.store().edges(&table, Direction::Downstream).await?;
            let own = || story.findings.iter().filter(|finding| finding.table_name().as_ref() == Some(&table));
            let is_reached = |target: &String| {
                let into = edges.iter().filter(|edge| edge.target == *target);
                let used: Vec<_> = into.filter_map(|edge| Some(&edge.columns.as_ref()?.0)).collect();
                let spares = |finding: &Finding| match &finding.symptom {
                    Symptom::SchemaChange { columns } => {
                        !used.is_empty() && !columns.iter().any(|it| used.iter().any(|used| is_within(it, used)))
                    }
                    _ => false,
                };
                own().next().is_none() || !own().all(spares)
            };
            for target in edges.iter().map(|edge| &edge.target).filter(|it| is_reached(it)).collect::<BTreeSet<_>>() {
                if reached.insert(target.clone()) {
                    reached.extend(self.store().relatives(target, Direction::Downstream).await?);
                }
            }
        }
        let first = story.findings.first().and_then(Finding::table_name);
        Ok(reached.into_iter().filter(|name| Some(name) != first.as_ref()).collect())
    }
}

fn is_within(path: &str, column: &str) -> bool {
    path.strip_prefix(column).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn repeats(new: &Finding, old: &Finding) -> bool {
    match (&new.symptom, &old.symptom) {
        (Symptom::JobFailed { .. } | Symptom::EngineFailing { .. }, _) => new.symptom == old.symptom,
        (Symptom::Drift { .. } | Symptom::Quarantine { .. }, _) => new.table == old.table && new.symptom == old.symptom,
        (Symptom::Freshness { .. } | Symptom::Degraded | Symptom::Latency { .. }, _) => {
            new.table == old.table && discriminant(&new.symptom) == discriminant(&old.symptom)
        }
        _ => new == old,
    }
}

fn explains(incident: &Incident, story: &Story, kin: &Kin) -> bool {
    use Symptom::*;
    let is_recent = incident.since > Utc::now() - AFTERMATH;
    // A commit that can be fixed must not wait behind one that can't.
    let loses_fix = story.fix == Some(Fix::Rollback) && incident.story.fix != story.fix;
    let pairs = incident.story.findings.iter().flat_map(|old| story.findings.iter().map(move |new| (old, new)));
    pairs.into_iter().any(|(old, new)| {
        let is_upstream = old.table_name().is_some_and(|name| kin.upstream.contains(&name));
        let is_same = old.table.is_some() && old.table == new.table;
        match (&old.symptom, &new.symptom) {
            _ if old.commit.is_some() && loses_fix => false,
            _ if old.commit.is_some() && new.commit.is_some() && is_upstream => match incident.status {
                IncidentStatus::Resolved => is_recent && discriminant(&old.symptom) == discriminant(&new.symptom),
                IncidentStatus::Escalated | IncidentStatus::Observed => is_recent,
                status => status.is_open(),
            },
            _ if !incident.status.is_open() => false,
            (Freshness { .. } | JobFailed { .. }, Freshness { .. } | JobFailed { .. }) => is_same || is_upstream,
            (SchemaChange { .. }, JobFailed { .. }) => is_upstream || is_same,
            (SchemaChange { .. }, NullSpike) => is_upstream || (is_same && story.cause == Some(Cause::SchemaDrift)),
            (VolumeDrop, JobFailed { .. }) => old.commit.as_ref().is_some_and(|it| kin.suspects.contains(&it.after)),
            (Degraded, Latency { .. }) | (Latency { .. }, Degraded) => is_same,
            (old_symptom, new_symptom) => {
                is_same && new.commit.is_some() && discriminant(old_symptom) == discriminant(new_symptom)
            }
        }
    })
}

/// Whatever widens the fix sends it past the gates again.
fn join(incident: &mut Incident, news: &Story) -> Step {
    let (story, targets) = (&mut incident.story.clone(), incident.story.targets());
    let is_known = |new: &&Finding| incident.story.findings.iter().any(|old| repeats(new, old));
    let mut added: Vec<_> = news.findings.iter().filter(|new| !is_known(new)).cloned().collect();
    let mut detail =
        added.iter().map(|it| format!("{}: {}", it.table_name().unwrap_or_default(), it.detail)).collect::<Vec<_>>();
    let is_partial_load = story.cause.is_none()
        && story.findings.iter().map(|it| &it.symptom).eq([&Symptom::VolumeDrop])
        && news.cause == Some(Cause::FailedJob);
    if is_partial_load {
        (story.cause, story.fix) = (Some(Cause::PartialLoad), Some(Fix::Rollback));
        story.job_error.clone_from(&news.job_error);
    }
    let adds_commit = added.iter().any(|finding| finding.commit.is_some());
    // Alone, it would not have been rolled back.
    for commit in added.iter_mut().filter_map(|finding| finding.commit.as_mut()) {
        commit.may_be_meant |= news.fix != Some(Fix::Rollback);
    }
    story.findings.extend(added);
    story.unfinished.extend(&news.unfinished);
    let was_fixed = matches!(incident.status, IncidentStatus::Resolved | IncidentStatus::Verifying);
    let is_wider = incident.status == IncidentStatus::AwaitingApproval
        && (story.targets() != targets || (adds_commit && story.fix == Some(Fix::Rollback)));
    let status = if story.findings.len() > MAX_FINDINGS {
        // A rollback would leave the commits that aren't listed.
        story.fix = None;
        detail.push("there are too many findings to follow, and no more are listed".into());
        IncidentStatus::Escalated
    } else if is_partial_load || is_wider || (was_fixed && adds_commit) {
        (story.ordered_by, story.approval_id) = (None, None);
        IncidentStatus::Detected
    } else {
        incident.status
    };
    let is_news = story.tables() != incident.story.tables() || news.fix.is_some();
    incident.story = story.clone();
    let step = Step::new(status, format!("of the same cause, {}", detail.join("; ")));
    Step { is_notable: is_news && status.needs_person(), ..step }
}
