//! Detect, diagnose, fix, verify. Each pass is one incident, whose status in the store says what is to be done next.
//!
//! `detect` finds and diagnoses, and `correlate` decides whether that is news or part of an earlier story. `respond`
//! takes each open incident one step further: past the `gates`, to its `fix`, and to `verify`.

mod abandoned;
mod census;
mod correlate;
mod detect;
mod fix;
mod gates;
mod host;
mod respond;
mod verify;

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::FutureExt;
use icepilot_lake::{LakeError, Span, Table, TableName, Tally};
use icepilot_store::{Direction, Finding, Incident, IncidentStatus, Step, Store, Story, Suspect, Symptom};
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::healer::Checker;
use crate::runner::Runner;
use crate::{Examiner, MaintenanceError, Procedures, Status};
use detect::Latencies;
pub use host::{EngineState, Host, Intake, Rerun, Verdict};

type Result<T> = std::result::Result<T, MaintenanceError>;

const CACHED_TALLIES: u64 = 50_000;
const LOOK_EVERY: Duration = Duration::from_millis(500);
const TIDY_EVERY: Duration = Duration::from_secs(3600);

/// When so many tables break within the window, no fix is applied unasked.
#[derive(Clone, Copy, Debug)]
pub struct Caution {
    pub tables: usize,
    pub window: Duration,
}

pub struct Sentinel {
    runner: Arc<Runner>,
    host: Arc<dyn Host>,
    intake: Arc<dyn Intake>,
    examiner: Examiner,
    census: census::Census,
    /// By the table's UUID.
    tallies: Cache<(String, Span), Option<Arc<Tally>>>,
    latencies: Mutex<Latencies>,
    /// Since when each engine is down, and whether that has been raised.
    outages: Mutex<HashMap<String, (Instant, bool)>>,
    /// Held while a finding is given its incident.
    raising: tokio::sync::Mutex<()>,
    /// Tables whose findings belong to an incident that is being repaired, and have to wait for that.
    deferred: Mutex<BTreeSet<TableName>>,
    /// Failed jobs that wait for the same.
    kept_failures: Mutex<Vec<(Story, correlate::Kin)>>,
    /// When each branch that seemed abandoned was last looked into.
    branches_seen_at: Mutex<HashMap<String, Instant>>,
}

impl Sentinel {
    /// It works with what `procedures` has.
    pub fn new(procedures: Procedures, host: Arc<dyn Host>, intake: Arc<dyn Intake>) -> Self {
        let (examiner, latencies, outages, raising, deferred, kept_failures, branches_seen_at) = Default::default();
        let (runner, tallies) = (procedures.runner, Cache::new(CACHED_TALLIES));
        Self {
            runner,
            host,
            intake,
            census: Default::default(),
            examiner,
            tallies,
            latencies,
            outages,
            raising,
            deferred,
            kept_failures,
            branches_seen_at,
        }
    }

    /// For what the gate has found.
    pub async fn report(&self, story: Story) -> Result<()> {
        self.raise(story, correlate::Kin::default()).await.map(drop)
    }

    /// All but the checks of tables. Returns soon after `shutdown` is cancelled, and is not safe to drop.
    pub(crate) async fn run(self: Arc<Self>, shutdown: CancellationToken) {
        let watch_telemetry = async {
            let mut tidied_at = Instant::now();
            loop {
                tokio::time::sleep(2 * LOOK_EVERY).await;
                if !self.host.leads() {
                    continue;
                }
                isolated("look at the engines", self.check_engines()).await;
                isolated("look at the queries", self.check_latency()).await;
                if tidied_at.elapsed() > TIDY_EVERY {
                    tidied_at = Instant::now();
                    isolated("tidy the lineage", async { Ok(self.store().forget_old_lineage().await?) }).await;
                }
            }
        };
        let respond = async {
            let mut desk = respond::Desk::default();
            while !shutdown.is_cancelled() {
                if !self.store().is_down() {
                    isolated("read the incidents", self.respond(&mut desk, &shutdown)).await;
                }
                let failures = std::mem::take(&mut *self.kept_failures.lock());
                for (story, kin) in failures {
                    isolated("open an incident for a failed job", self.raise_or_keep(story, kin)).await;
                }
                let deferred = std::mem::take(&mut *self.deferred.lock());
                if !deferred.is_empty() {
                    self.runner.lake.announce_commit(deferred);
                }
                shutdown.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await;
            }
        };
        tokio::join!(shutdown.run_until_cancelled(watch_telemetry), respond);
    }

    fn store(&self) -> &Store {
        &self.runner.store
    }

    /// The lake's tables among its relatives, as they are now and the nearest first.
    async fn related(&self, table: &TableName, direction: Direction) -> Result<Vec<Arc<Table>>> {
        let mut tables = Vec::new();
        for name in self.store().relatives(&table.to_string(), direction).await? {
            tables.extend(self.table_named(&name).await);
        }
        Ok(tables)
    }

    /// `None` too for a view, for a dataset outside the lake, and for a table that can't be loaded.
    async fn table_named(&self, name: &str) -> Option<Arc<Table>> {
        self.runner.lake.latest(&TableName::parse(name)?).await.ok()?
    }

    /// Says whether the incident was still as it had been read.
    async fn record(&self, incident: &mut Incident, mut step: Step) -> Result<bool> {
        let (status, is_news) = (step.status, step.status != incident.status || incident.id == 0);
        let is_reported =
            incident.story.fixed_at.is_some() && self.autonomy(&incident.story) < crate::Autonomy::Autonomous;
        let was_told = async || {
            let steps = self.store().steps(Some(incident.id), 0, u32::MAX).await;
            steps.map(|steps| steps.iter().any(|step| step.is_notable))
        };
        step.is_notable |=
            is_news && (status.needs_person() || (!status.is_open() && (is_reported || was_told().await?)));
        let detail = step.detail.clone();
        let is_recorded = self.store().record_step(incident, step).await?;
        if is_recorded && is_news {
            let (kind, status): (_, &str) = (incident.story.kind(), status.into());
            metrics::counter!("icepilot_incident_steps_total", "kind" => kind, "status" => status).increment(1);
            tracing::info!(subject = incident.subject, detail, "incident {} {status}", incident.id);
        }
        Ok(is_recorded)
    }

    async fn advance(&self, incident: &mut Incident, status: IncidentStatus, detail: impl Into<String>) -> Result<()> {
        self.record(incident, Step::new(status, detail)).await.map(drop)
    }
}

#[async_trait]
impl Checker for Sentinel {
    async fn check_table(&self, name: &TableName) -> Result<()> {
        if !self.host.leads() {
            self.forget(name);
            return Ok(());
        }
        let table = match self.runner.lake.table(name).await {
            Err(LakeError::NoSuchTable(_)) => return Ok(()),
            loaded => loaded.inspect_err(|_| self.census.note(name, Some(Status::Critical)))?,
        };
        // A quarantine is meant to be silent, and to be emptied.
        if table.outline().raw_of.is_some() {
            return self.check_health(&table).await;
        }
        let history = self.check_history(&table, true).await;
        let others = [self.check_freshness(&table).await, self.check_health(&table).await];
        others.into_iter().fold(history.and(self.drop_abandoned_branches(&table).await), Result::and)
    }

    fn forget(&self, name: &TableName) {
        self.census.note(name, None);
    }
}

/// Not even a panic ends the loop. Says whether all went well.
async fn isolated(what: &str, work: impl Future<Output = Result<()>>) -> bool {
    let outcome = AssertUnwindSafe(work).catch_unwind().await.unwrap_or(Err(MaintenanceError::Panicked));
    outcome.inspect_err(|error| tracing::warn!(%error, "could not {what}")).is_ok()
}

fn finding(table: &Table, symptom: Symptom, detail: String) -> Finding {
    Finding { table: Some((table.name().parts(), table.uuid())), symptom, commit: None, detail }
}

fn span_of(commit: &Suspect) -> Span {
    Span { before: commit.before, after: commit.after }
}

/// To the second.
fn in_words(time: Duration) -> String {
    humantime::format_duration(Duration::from_secs(time.as_secs())).to_string()
}
