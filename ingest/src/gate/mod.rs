//! The gate. Records are judged by the `rules` side by side, and then wait for their turn to `commit`: whatever has
//! gathered by then goes in one commit. All its state is in the tables, so a restart loses nothing.

mod commit;
mod judge;
mod keys;
mod ledger;
mod quarantine;
mod receive;
mod rules;
mod tables;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::TryStreamExt;
use icepilot_lake::{Lake, Scan, Table, TableName};
use icepilot_maintenance::Procedures;
use icepilot_store::{PatchStatus, Store};
use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};

use crate::drift::Level;
use crate::json::{Json, Path};
use crate::repair::Watch;
use crate::{Contract, Patch};
pub(crate) use commit::Submission;
use judge::Judged;
pub(crate) use judge::{Entry, Verdict, digest_of};
pub(crate) use ledger::{Ledger, Moves};
pub(crate) use quarantine::{Columns, Kind, Refusal, deletion, quarantined};
pub(crate) use rules::Rules;
pub(crate) use tables::Tables;

const HISTORY_ROWS: usize = 2048;

/// What the gate gets from the program around it.
pub struct Services {
    pub lake: Arc<Lake>,
    pub store: Store,
    pub procedures: Procedures,
    /// Records are judged and written here.
    pub runtime: Handle,
    /// Whether this replica, and not another, is to read topics into a table.
    pub is_ours: Box<dyn Fn(&TableName) -> bool + Send + Sync>,
    /// Whether it is the one that repairs.
    pub leads: Box<dyn Fn() -> bool + Send + Sync>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub request_bytes: usize,
    /// Of all requests that have not been answered.
    pub buffer_bytes: usize,
    /// In records a second, for each contract.
    pub replay_rate: usize,
}

pub struct Gates {
    pub(crate) services: Arc<Services>,
    pub(crate) limits: Limits,
    by_name: RwLock<BTreeMap<String, Arc<Gate>>>,
    /// A permit for each KiB.
    buffer: Arc<Semaphore>,
    judges: Arc<Semaphore>,
}

/// Of one version of a contract.
pub struct Gate {
    pub contract: Arc<Contract>,
    pub(crate) services: Arc<Services>,
    pub(crate) ledger: tokio::sync::Mutex<Ledger>,
    pub(crate) watch: Watch,
    rules: RwLock<Arc<Rules>>,
    /// Held while the patches are read, so that an older reading never replaces a newer.
    refreshing: tokio::sync::Mutex<()>,
    levels: Mutex<HashMap<Path, Level>>,
    waiting: Mutex<Vec<commit::Waiting>>,
    opened: OnceCell<()>,
    /// By what each is with: the tables, or a topic.
    problems: Mutex<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Receipt {
    pub accepted: u64,
    pub quarantined: u64,
    pub duplicates: u64,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum GateError {
    #[error("the body can't be read: {0}")]
    Unreadable(String),
    #[error("the body is refused: {0}")]
    TooLarge(String),
    #[error("the gate's buffer is full")]
    Full,
    /// The records may or may not be stored.
    #[error("{0}")]
    Unavailable(String),
}

impl Gates {
    pub fn new(services: Services, limits: Limits) -> Self {
        use metrics::{describe_counter, describe_gauge, describe_histogram};
        describe_counter!("icepilot_ingest_records_total", "Records that came to the gate, by what became of them");
        describe_counter!("icepilot_ingest_refusals_total", "Requests that found the gate's buffer full");
        describe_histogram!("icepilot_ingest_commit_duration_seconds", "From a batch's turn to its commit");
        describe_gauge!("icepilot_quarantine_records", "Records in quarantine, as the leading replica last counted");
        describe_gauge!("icepilot_kafka_lag_records", "Offsets of a topic that are yet to be read");
        Self {
            buffer: Semaphore::new(limits.buffer_bytes.div_ceil(1024)).into(),
            judges: Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)).into(),
            by_name: RwLock::default(),
            services: services.into(),
            limits,
        }
    }

    /// A contract that has changed gets a new gate. What is under way ends at the old one.
    pub fn configure(&self, contracts: &[Arc<Contract>]) {
        let mut gates = self.by_name.write();
        let gate = |contract: &Arc<Contract>| {
            let same = gates.get(&contract.name).filter(|gate| gate.contract.text == contract.text).cloned();
            (contract.name.clone(), same.unwrap_or_else(|| Gate::new(contract.clone(), self.services.clone()).into()))
        };
        *gates = contracts.iter().map(gate).collect();
    }

    pub fn get(&self, contract: &str) -> Option<Arc<Gate>> {
        self.by_name.read().get(contract).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Gate>> {
        self.by_name.read().values().cloned().collect()
    }
}

impl Gate {
    fn new(contract: Arc<Contract>, services: Arc<Services>) -> Self {
        let rules = RwLock::new(Arc::new(Rules::new(contract.clone(), Vec::new())));
        let (ledger, watch, refreshing, levels, waiting, opened, problems) = Default::default();
        Self { contract, services, ledger, watch, rules, refreshing, levels, waiting, opened, problems }
    }

    /// Why records are not getting through.
    pub fn problem(&self) -> Option<String> {
        self.problems.lock().values().cloned().reduce(|all, problem| format!("{all}; {problem}"))
    }

    pub fn active_patches(&self) -> usize {
        self.rules().patches.len()
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    /// Each is logged once.
    pub(crate) fn note_problem(&self, with: &str, problem: Option<String>) {
        let Some(problem) = problem else { return drop(self.problems.lock().remove(with)) };
        if self.problems.lock().insert(with.into(), problem.clone()).as_ref() != Some(&problem) {
            tracing::warn!(contract = self.contract.name, "{problem}");
        }
    }

    /// Before any record is judged: the patches, the tables, and what is usual.
    pub(crate) async fn open(&self) -> anyhow::Result<()> {
        let open = async || {
            self.refresh().await?;
            let rules = self.rules();
            let history = history(&rules, &Tables::ensure(&self.services.lake, &rules).await?.main).await?;
            self.learn(&rules, &Vec::from_iter(&history));
            Ok(())
        };
        self.opened.get_or_try_init(open).await.copied()
    }

    /// Swaps in the patches that are active. Returns those that ever were.
    pub(crate) async fn refresh(&self) -> anyhow::Result<Vec<Patch>> {
        let _turn = self.refreshing.lock().await;
        let promoted: Vec<Patch> = self.services.store.promoted_patches(&self.contract.name).await?;
        let active = promoted.iter().filter(|patch| patch.status == PatchStatus::Active);
        if !active.clone().map(|patch| patch.id).eq(self.rules().patches.iter().map(|patch| patch.id)) {
            *self.rules.write() = Arc::new(Rules::new(self.contract.clone(), active.map(Into::into).collect()));
        }
        Ok(promoted)
    }
}

/// The rows of the table's newest files, as records and the newest last.
pub(crate) async fn history(rules: &Rules, table: &Arc<Table>) -> anyhow::Result<Vec<Json<'static>>> {
    let mut batches = Scan::plan(table, None, &[])?.newest_first(None)?;
    let mut records = Vec::new();
    while records.len() < HISTORY_ROWS
        && let Some(batch) = batches.try_next().await?
    {
        let count = batch.num_rows().min(HISTORY_ROWS - records.len());
        records.splice(..0, rules.shape.records(batch.slice(batch.num_rows() - count, count)));
    }
    Ok(records)
}

impl From<anyhow::Error> for GateError {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
