//! An incident is closed only when each check that failed passes, and no verifier that passed has come to fail.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use icepilot_lake::{Table, TableName};
use icepilot_store::IncidentStatus::{Escalated, Undoing, Verifying};
use icepilot_store::{Cause, Finding, Fix, Incident, Story, Symptom};

use super::{Result, Sentinel, Verdict, in_words, span_of};
use crate::{MaintenanceError, Policy, planner};

/// The newest so many are looked at.
const LATER_COMMITS: usize = 20;
/// Later than this, what fills an emptied table is taken for its ordinary loads.
const RELOAD_WITHIN: TimeDelta = TimeDelta::hours(1);

pub(super) enum Standing {
    Cleared(String),
    /// With what is still so.
    Remains(String),
    Worse(String),
    /// None of its tables is there any more.
    Gone,
}

impl Sentinel {
    pub(super) async fn standing(&self, incident: &Incident) -> Result<Standing> {
        let (story, mut is_gone) = (&incident.story, true);
        let mut remaining = None;
        for finding in &story.findings {
            let table = match &finding.table {
                Some((parts, uuid)) => match self.runner.lake.tables(&[parts.into()]).await?.into_values().next() {
                    Some(table) if table.uuid() == *uuid => Some(table),
                    _ => continue,
                },
                None => None,
            };
            is_gone = false;
            if remaining.is_none() && !self.has_cleared(incident, finding, table.as_ref()).await? {
                remaining = Some(finding.detail.clone());
            }
        }
        if let Some(remaining) = remaining {
            return Ok(Standing::Remains(remaining));
        } else if is_gone {
            return Ok(Standing::Gone);
        } else if story.fixed_at.is_none() {
            return Ok(Standing::Cleared("it has cleared without a fix of this incident's".into()));
        }
        let tables = story.targets().iter().filter(|_| !story.passed.is_empty()).map(Into::into).collect::<Vec<_>>();
        let mut verdicts = self.verdicts(&tables).await.into_iter();
        Ok(match verdicts.find(|verdict| verdict.failure.is_some() && story.passed.contains(&verdict.name)) {
            Some(verdict) => Standing::Worse(format!("since the fix, {verdict}")),
            None => Standing::Cleared("verified: the failing check passes, and nothing else got worse".into()),
        })
    }

    /// For an incident that is [`Verifying`], and has not cleared.
    pub(super) async fn judge_fix(&self, incident: &mut Incident, standing: Standing) -> Result<()> {
        let policy = incident.story.tables().first().map_or(Policy::DEFAULT, |parts| self.runner.policy(&parts.into()));
        match (standing, &incident.story.fix) {
            (Standing::Worse(how), Some(Fix::Rollback)) if self.is_last_word(&incident.story).await? => {
                incident.story.ordered_by = None;
                incident.story.evidence.push(how.clone());
                self.advance(incident, Undoing, how).await
            }
            (Standing::Worse(how), _) => self.advance(incident, Escalated, how).await,
            (Standing::Remains(what), Some(Fix::RouteAround)) => {
                let groups = self
                    .host
                    .engines()
                    .into_iter()
                    .filter(|it| it.name == incident.subject)
                    .flat_map(|it| it.sole_groups);
                let detail =
                    format!("{what}, and these groups have no other: {}", groups.collect::<Vec<_>>().join(", "));
                self.advance(incident, Escalated, detail).await
            }
            (Standing::Remains(what), _) if Utc::now() > incident.since + policy.verify_within => {
                let detail = format!("the fix has not helped within {}: {what}", in_words(policy.verify_within));
                self.advance(incident, Escalated, detail).await
            }
            _ => Ok(()),
        }
    }

    /// Whether nothing but the fix can have changed its tables since.
    async fn is_last_word(&self, story: &Story) -> Result<bool> {
        for table in story.targets() {
            if self.runner.latest(&(&table).into()).await?.loads().next().map(|load| load.at) > story.fixed_at {
                return Ok(false);
            }
        }
        Ok(!story.has_failed_job())
    }

    /// Whether the commit is no longer in force, or a later one that has been judged makes up for it.
    async fn is_made_good(&self, table: &Table, finding: &Finding) -> Result<bool> {
        let Some(span) = finding.commit.as_ref().map(span_of) else { return Ok(false) };
        if table.has_load(span) == Some(false) {
            return Ok(true);
        }
        let judged = self.store().bookmark(&table.uuid()).await?.map(|bookmark| bookmark.commit);
        let lost = match finding.symptom {
            Symptom::RowsLost { rows_before } => {
                Some(self.tally(table, span).await?.map_or(rows_before, |tally| tally.lost_rows()))
            }
            _ => None,
        };
        let later = table.loads().take_while(|it| it.span != span).filter(|it| Some(it.moment) <= judged);
        for load in later.take(LATER_COMMITS).collect::<Vec<_>>() {
            let Some(tally) = self.tally(table, load.span).await? else { continue };
            let gained = tally.added_rows.saturating_sub(tally.removed_rows);
            if (tally.replaces_all() && tally.added_rows > 0) || lost.is_some_and(|lost| 5 * gained >= 4 * lost) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the commit emptied the table, and it has been filled again.
    async fn is_reloaded(&self, table: &Table, finding: &Finding, rows_before: u64) -> Result<bool> {
        let Some(commit) = &finding.commit else { return Ok(false) };
        let rows = planner::rows(table.data_files()).saturating_sub(planner::rows(table.delete_files()));
        Ok(5 * rows >= 4 * rows_before
            && self.tally(table, span_of(commit)).await?.is_some_and(|tally| tally.lost_rows() >= rows_before))
    }

    pub(super) async fn verdicts(&self, tables: &[TableName]) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for table in tables {
            verdicts.extend(self.host.verify(table, None).await);
        }
        verdicts
    }

    async fn has_cleared(&self, incident: &Incident, finding: &Finding, table: Option<&Arc<Table>>) -> Result<bool> {
        let story = &incident.story;
        Ok(match (&finding.symptom, table) {
            (Symptom::JobFailed { job }, _) => !self.store().has_job_failed(job).await?,
            (Symptom::Latency { query, limit_ms }, _) => self.latencies.lock().has_recovered(*query, *limit_ms),
            (Symptom::EngineFailing { engine }, _) => self
                .host
                .engines()
                .iter()
                .filter(|it| it.name == *engine)
                .all(|it| !it.is_down || (incident.status == Verifying && it.sole_groups.is_empty())),
            (symptom @ (Symptom::Drift { .. } | Symptom::Quarantine { .. }), _) => {
                self.intake.has_cleared(symptom).await.map_err(MaintenanceError::Unsafe)?
            }
            (_, None) => false,
            // An upstream table that was only silent has no check to pass.
            (Symptom::Freshness { .. }, Some(table))
                if story.cause == Some(Cause::StaleUpstream)
                    && story.findings.first() == Some(finding)
                    && self.breach(table).is_none() =>
            {
                true
            }
            (Symptom::Freshness { limit_ms }, Some(table)) => table.loads().next().is_some_and(|load| {
                load.at > incident.opened_at || (Utc::now() - load.at).num_milliseconds() < *limit_ms as i64
            }),
            (Symptom::RowsLost { rows_before }, Some(table))
                if Utc::now() < incident.opened_at + RELOAD_WITHIN
                    && self.is_reloaded(table, finding, *rows_before).await? =>
            {
                true
            }
            (
                Symptom::RowsLost { .. } | Symptom::NullSpike | Symptom::VolumeDrop | Symptom::VolumeSurge,
                Some(table),
            ) => self.is_made_good(table, finding).await?,
            (Symptom::Degraded, Some(table)) => self.critical_insight(table).await.is_none(),
            (Symptom::SchemaChange { .. } | Symptom::PartitionChange, Some(_)) => {
                let Some(Fix::Widen(all)) = &story.fix else { return Ok(false) };
                // Anybody can propose a type that the column has already.
                if story.proposed_by.is_some() && story.fixed_at.is_none() {
                    return Ok(false);
                }
                for widening in all {
                    let table = self.runner.lake.table(&(&widening.table).into()).await?;
                    if table.column(&widening.column).and_then(|it| it.data_type.clone().ok())
                        != widening.to.parse().ok()
                    {
                        return Ok(false);
                    }
                }
                true
            }
        })
    }
}
