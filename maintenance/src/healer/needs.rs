//! Which operations a table's health calls for. These rules are more sparing than a procedure's.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use icepilot_lake::{DeleteLoads, Regrouping, Sizing, Table};
use icepilot_store::{Operation, OperationKind, Proposal};

use crate::diagnosis::EXCESS_MANIFESTS;
use crate::history::History;
use crate::jobs::{Commits, Compact, Expire, Manifests, Orphans, Planned, PositionDeletes, Statistics, boxed};
use crate::runner::Runner;
use crate::{Bounds, MaintenanceError, OrphanRequest, Policy, Survey, Workload, planner};

const RECENT_READS: u32 = 2_048;
const LONGEST_BETWEEN_EXPIRIES: Duration = Duration::from_secs(3600);
const STATISTICS_ROWS: u64 = 10_000;
/// The share of the rows that must have changed.
const STALE_STATISTICS: f64 = 0.2;
/// Of a group after one conflict. Each further one quarters it.
const GROUP_FILES_AFTER_CONFLICT: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// It is to learn whether there is work, and at little cost.
    Check,
    /// The loop is to do it, after so many attempts that went wrong.
    Run(u32),
    Request,
}

pub(super) struct Needs<'a> {
    runner: &'a Runner,
    pub table: Arc<Table>,
    pub policy: Policy,
    occasion: Occasion,
    history: History,
    workload: Workload,
    now: DateTime<Utc>,
}

impl<'a> Needs<'a> {
    pub async fn of(runner: &'a Runner, table: Arc<Table>, occasion: Occasion) -> Result<Self, MaintenanceError> {
        let now = Utc::now();
        let history = History::of(&runner.store, &table, now).await?;
        let mut reads = runner.store.filtered_reads(&table.uuid(), RECENT_READS).await?;
        // Rows in the order of a masked column would show how its values rank.
        let masked = (runner.setup.masked_fields)(&table);
        reads.iter_mut().for_each(|read| read.filters.retain(|filter| !masked.contains(&filter.field_id)));
        reads.retain(|read| !read.filters.is_empty());
        let workload =
            Workload { reads, last_sorted_at: history.last(OperationKind::Sort), recent_sorts: history.recent_sorts() };
        Ok(Self { runner, policy: runner.policy(table.name()), table, occasion, history, workload, now })
    }

    pub async fn job(&self, kind: OperationKind) -> Planned {
        use OperationKind as Kind;
        let (table, is_requested) = (self.table.clone(), self.occasion == Occasion::Request);
        Ok(match kind {
            _ if self.is_escalated(kind) => None,
            Kind::Expire | Kind::Orphans if !table.allows_deleting_files() => None,
            Kind::Expire if self.has_just_expired() => None,
            Kind::Expire => {
                let expire = Expire::plan(table, self.policy.snapshot_retention(self.now))?;
                match self.occasion {
                    Occasion::Check => boxed(Some(expire).filter(|expire| !expire.is_empty())),
                    Occasion::Run(_) | Occasion::Request => boxed(expire.with_files(&self.runner.lake).await?),
                }
            }
            Kind::Orphans => boxed(Orphans::plan(self.runner, table, &OrphanRequest::default()).await?),
            _ if table.check_writable().is_err() => None,
            Kind::Compact | Kind::Sort => boxed(self.rewrite().await?),
            Kind::PositionDeletes => boxed(PositionDeletes::as_needed(table, is_requested)),
            Kind::Manifests => {
                boxed(Manifests::plan(table, Regrouping::default(), if is_requested { 1 } else { EXCESS_MANIFESTS })?)
            }
            Kind::Statistics if self.needs_statistics() => boxed(Statistics::plan(table, None, None).await?),
            Kind::Statistics | Kind::Rollback => None,
        })
    }

    /// When the last such operation that took effect ended.
    pub fn last(&self, kind: OperationKind) -> Option<DateTime<Utc>> {
        self.history.last(kind)
    }

    /// Whether the policy wants deleted rows out of its files, and there are some.
    pub fn erases(&self) -> bool {
        let has_deletes = || self.table.delete_files().len() > DeleteLoads::of(&self.table).dangling_files();
        self.policy.erases_deletes && has_deletes()
    }

    pub async fn suggest(&self, proposal: &Proposal) -> Result<(), MaintenanceError> {
        let (standing, kind) = (self.history.standing_suggestion(proposal.kind), <&str>::from(proposal.kind));
        if standing.is_none() {
            metrics::counter!("icepilot_operations_total", "kind" => kind, "status" => "suggested").increment(1);
            tracing::info!(table = %self.table.name(), reason = proposal.reason, "{kind} suggested");
        }
        if standing.is_none_or(|standing| standing.proposal != *proposal) {
            self.runner.store.suggest_operation(proposal, standing, self.now).await?;
        }
        Ok(())
    }

    pub async fn measure_savings(&self) -> Result<(), MaintenanceError> {
        let measured = self.history.unmeasured().filter_map(|it| Some((it.id, self.workload.measured_saving(it)?)));
        for (id, saving) in measured.collect::<Vec<_>>() {
            self.runner.store.note_measured_saving(id, saving).await?;
        }
        Ok(())
    }

    fn is_escalated(&self, kind: OperationKind) -> bool {
        // A merge that saved nothing is no reason to keep rows that must be erased. One that went wrong is.
        let stops = |it: &Operation| {
            it.proposal.kind == kind && !(it.took_effect() && kind == OperationKind::Compact && self.erases())
        };
        self.occasion != Occasion::Request && self.history.escalated().any(stops)
    }

    /// On a busy table some snapshot is due at every check, and each expiry reads all the manifests.
    fn has_just_expired(&self) -> bool {
        let pause = self.policy.keep_snapshots.map_or(Duration::MAX, |age| age / 10).min(LONGEST_BETWEEN_EXPIRIES);
        self.occasion == Occasion::Check
            && self.history.last(OperationKind::Expire).is_some_and(|at| at + pause > self.now)
    }

    fn needs_statistics(&self) -> bool {
        let (rows, changed_rows) =
            (planner::rows(self.table.data_files()), self.table.statistics().map(|(_, rows)| rows));
        match changed_rows {
            _ if self.occasion == Occasion::Request => changed_rows != Some(0),
            _ if rows < STATISTICS_ROWS => false,
            Some(changed_rows) => changed_rows as f64 >= STALE_STATISTICS * rows as f64,
            None => self.workload.has_joins(),
        }
    }

    async fn rewrite(&self) -> Result<Option<Compact>, MaintenanceError> {
        let (policy, erases) = (&self.policy, self.erases());
        let attempts = if let Occasion::Run(attempts) = self.occasion { attempts } else { 0 };
        let budget = policy.daily_rewrite_bytes.filter(|_| self.occasion != Occasion::Request && !erases);
        let max_bytes = match budget {
            None => u64::MAX,
            Some(budget) => {
                let (name, since) = (self.table.name().to_string(), self.now - TimeDelta::days(1));
                budget.saturating_sub(self.runner.store.bytes_rewritten(&name, since).await?)
            }
        };
        let bounds = Bounds {
            sizing: Sizing::of(&self.table, policy.target_file_bytes),
            max_bytes,
            max_group_files: match attempts {
                0 => usize::MAX,
                _ => (GROUP_FILES_AFTER_CONFLICT >> (2 * (attempts.min(4) - 1))).max(2),
            },
            erases,
            may_sort: !erases && !self.is_escalated(OperationKind::Sort),
            may_replace_order: policy.replaces_sort_order,
        };
        let survey = self.runner.surveyor.survey(&self.table, bounds, &self.workload).await?;
        Ok(survey.map(|Survey { plan, score, forecast }| {
            // What is large is committed in parts too, or one conflict would cost hours of work.
            let large_parts = planner::bytes(&plan.files()).div_ceil(planner::group_bytes(plan.target_bytes)) as usize;
            let at_most = if attempts == 0 { large_parts } else { plan.groups.len() }.max(1);
            // A cluster can't be told to take fewer files, and would lose to the same writer again.
            let may_delegate = budget.is_none() && !erases && attempts == 0;
            let commits = Commits { at_most, may_fail: at_most };
            Compact { plan, commits, forecast, score, may_delegate }
        }))
    }
}
