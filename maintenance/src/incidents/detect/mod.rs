//! Each detector compares something with its own past, and names the known pattern that fits, if one does.

mod baseline;
mod commits;
mod definition;
mod freshness;
mod latency;
mod services;

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use icepilot_lake::{Load, Table};
use icepilot_store::{Bookmark, Cause, Fix, Story, Symptom};

use super::correlate::{Kin, Raised};
use super::{Result, Sentinel, finding};
use crate::{Dimension, Insight, Severity};
pub(super) use latency::Latencies;

/// Of a table that is new to the store, older commits have been lived with, and are only its baseline.
const FIRST_LOOK: (TimeDelta, usize) = (TimeDelta::hours(1), 10);
const COMMITS_PER_CHECK: usize = 100;
/// A table that a writer keeps degrading gets no more incidents than one in this time.
const DEGRADED_EVERY: TimeDelta = TimeDelta::hours(1);

impl Sentinel {
    /// Judges the definition and the commits since the table's bookmark.
    pub(super) async fn check_history(&self, table: &Arc<Table>, looks_upstream: bool) -> Result<()> {
        let stored = self.store().bookmark(&table.uuid()).await?;
        let new: Vec<Load> = match stored {
            Some(stored) => table.loads().take_while(|it| it.moment > stored.commit).collect(),
            None => table.loads().take_while(|it| it.at > Utc::now() - FIRST_LOOK.0).take(FIRST_LOOK.1).collect(),
        };
        let mut bookmark = stored.unwrap_or_else(|| Bookmark {
            commit: table.loads().nth(new.len()).map(|load| load.moment).unwrap_or_default(),
            form: (new.last().and_then(|load| load.schema_id).unwrap_or(table.form().0), table.form().1),
        });
        let judge = async {
            self.check_definition(table, bookmark.form).await?;
            bookmark.form = table.form();
            for (rank, load) in new.iter().rev().enumerate() {
                if rank == COMMITS_PER_CHECK || self.check_commit(table, load, looks_upstream).await? == Raised::Later {
                    self.deferred.lock().insert(table.name().clone());
                    break;
                }
                bookmark.commit = load.moment;
            }
            Ok(())
        };
        let outcome = judge.await;
        if stored != Some(bookmark) {
            self.store().set_bookmark(&table.uuid(), bookmark).await?;
        }
        outcome
    }

    pub(super) async fn check_health(&self, table: &Arc<Table>) -> Result<()> {
        let Some(insight) = self.critical_insight(table).await else { return Ok(()) };
        let story = Story {
            findings: vec![finding(table, Symptom::Degraded, insight.finding)],
            cause: Some(Cause::PoorLayout),
            evidence: vec![insight.cause],
            fix: Some(Fix::Maintain),
            ..Story::default()
        };
        self.raise(story, Kin::since(Utc::now() - DEGRADED_EVERY)).await.map(drop)
    }

    pub(super) async fn critical_insight(&self, table: &Arc<Table>) -> Option<Insight> {
        let diagnosis = self.examiner.round(None).await.diagnose(table, self.runner.policy(table.name())).await;
        self.census.note(table.name(), Some(diagnosis.status()));
        let is_of_layout =
            |it: &Insight| matches!(it.dimension, Dimension::Files | Dimension::Deletes | Dimension::Manifests);
        diagnosis.insights.into_iter().find(|insight| insight.severity == Severity::Critical && is_of_layout(insight))
    }
}
