//! The dial says how far a fix may go unasked, and the gates send it to a person whatever the dial says.

use std::collections::BTreeSet;
use std::fmt;

use chrono::{TimeDelta, Utc};
use icepilot_lake::TableName;
use icepilot_store::{Fix, Incident, IncidentStatus, Story, Symptom};

use super::{Result, Sentinel, in_words};
use crate::{Autonomy, Caution, Policy};

/// So many fixes of one table, in this time, show that they don't reach the cause.
const RECURRENCE: (usize, TimeDelta) = (3, TimeDelta::hours(1));

pub(super) enum Gate {
    Irreversible,
    BlastRadius { reached: usize, limit: usize },
    Sensitive(TableName),
    MayBeMeant,
    Doubt(String),
    HalfDone,
    Recurring(TableName),
    Breaker(Caution),
}

impl Sentinel {
    /// The lowest among the tables that it is about.
    pub(super) fn autonomy(&self, story: &Story) -> Autonomy {
        let level = |policy: Policy| match (&story.fix, story.findings.first().map(|first| &first.symptom)) {
            (Some(Fix::Maintain), _) | (None, Some(Symptom::Degraded | Symptom::Latency { .. })) => policy.layout,
            (Some(Fix::Patch(patch)), Some(Symptom::Drift { contract, .. })) => {
                policy.ingest.min(self.intake.allowance(contract, &patch.causes))
            }
            (_, Some(Symptom::Drift { contract, .. } | Symptom::Quarantine { contract })) => {
                policy.ingest.min(self.intake.allowance(contract, story.cause.as_slice()))
            }
            (Some(Fix::Widen(_)), _) | (None, Some(Symptom::SchemaChange { .. } | Symptom::PartitionChange)) => {
                policy.schema
            }
            _ => policy.quality,
        };
        let tables = if story.fix.is_some() { story.targets() } else { story.tables() };
        // Routing around an engine changes no answer, and is the router's to do in any case.
        tables.iter().map(|parts| level(self.runner.policy(&parts.into()))).min().unwrap_or(Autonomy::ActAndReport)
    }

    /// Maintenance and routing change no row that anybody reads, and pass them all.
    pub(super) async fn gates(&self, incident: &Incident) -> Result<Vec<Gate>> {
        let (story, mut gates) = (&incident.story, Vec::new());
        match &story.fix {
            Some(Fix::Patch(patch)) => gates.extend(patch.doubts.iter().cloned().map(Gate::Doubt)),
            None | Some(Fix::Maintain | Fix::RouteAround) => return Ok(gates),
            Some(Fix::Widen(_)) => gates.push(Gate::Irreversible),
            Some(Fix::Rollback)
                if story.findings.iter().flat_map(|it| &it.commit).any(|commit| commit.may_be_meant) =>
            {
                gates.push(Gate::MayBeMeant)
            }
            Some(Fix::Rollback | Fix::Rerun) => {}
        }
        let is_taken_out = |id: &i64| {
            story.fix == Some(Fix::Rollback)
                && story.findings.iter().flat_map(|it| &it.commit).any(|it| it.after == *id)
        };
        gates.extend((!story.unfinished.iter().all(is_taken_out)).then_some(Gate::HalfDone));
        let names: Vec<TableName> = story.targets().iter().map(Into::into).collect();
        let (reached, limit) =
            (story.blast_radius.len(), names.iter().map(|it| self.runner.policy(it).max_blast_radius).min());
        gates.extend(limit.filter(|limit| reached > *limit).map(|limit| Gate::BlastRadius { reached, limit }));
        for name in names {
            let (table, earlier) =
                (self.runner.latest(&name).await?, self.store().incidents_on(&name.to_string()).await?);
            let is_sensitive = !table.outline().tags.is_empty()
                || !(self.runner.setup.masked_fields)(&table).is_empty()
                || self.runner.policy(&name).erases_deletes;
            gates.extend(is_sensitive.then(|| Gate::Sensitive(name.clone())));
            let is_alike = |it: &&Incident| {
                it.story.fix == story.fix && it.story.fixed_at.is_some_and(|at| at > Utc::now() - RECURRENCE.1)
            };
            // An incident that keeps being opened anew has a finding for each time.
            let fixes: usize = earlier
                .iter()
                .filter(is_alike)
                .map(|it| if it.id == incident.id { repeats(it, &name) } else { 1 })
                .sum();
            gates.extend((fixes >= RECURRENCE.0).then_some(Gate::Recurring(name)));
        }
        gates.extend(self.is_breaker_open().await?.then_some(Gate::Breaker(self.host.caution())));
        Ok(gates)
    }

    /// The tables of one incident count once, as they have one known cause.
    async fn is_breaker_open(&self) -> Result<bool> {
        let recent = self.store().incidents_since(Utc::now() - self.host.caution().window).await?;
        let is_breakage = |it: &&Incident| {
            !matches!(it.status, IncidentStatus::Noted | IncidentStatus::Dismissed)
                && it.story.findings.first().is_some_and(|first| {
                    first.table.is_some() && !matches!(first.symptom, Symptom::Degraded | Symptom::Latency { .. })
                })
        };
        Ok(recent.iter().filter(is_breakage).map(|it| &it.subject).collect::<BTreeSet<_>>().len()
            >= self.host.caution().tables)
    }
}

fn repeats(incident: &Incident, table: &TableName) -> usize {
    let name = Some(table.to_string());
    incident.story.findings.iter().filter(|finding| finding.table_name() == name).count().saturating_sub(1)
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Irreversible => f.write_str("it can't be undone"),
            Self::BlastRadius { reached, limit } => {
                write!(f, "its blast radius is {reached}, over the limit of {limit}")
            }
            Self::Sensitive(table) => write!(f, "{table} holds sensitive data"),
            Self::MayBeMeant => f.write_str("the commit may have been meant"),
            Self::Doubt(doubt) => f.write_str(doubt),
            Self::HalfDone => f.write_str("the failed run may have committed rows, which a rerun would add again"),
            Self::Recurring(table) => write!(f, "{table} has had {} such fixes within an hour", RECURRENCE.0),
            Self::Breaker(Caution { tables, window }) => {
                write!(f, "the circuit breaker is open, as {tables} or more tables broke within {}", in_words(*window))
            }
        }
    }
}
