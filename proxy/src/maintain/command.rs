//! `icepilot maintain`. It puts each step into the queue, and works that off itself unless a server does.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use chrono::{DateTime, Utc};
use clap::Args;
use icepilot_lake::{LakeError, TableName};
use icepilot_maintenance::{Healer, Procedures, SEQUENCE, describe_bytes};
use icepilot_store::{Holder, Operation, OperationKind, OperationStatus, Proposal, Store};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::Threads;
use crate::config::Config;
use crate::progress::Progress;
use crate::signals::Signals;
use crate::{catalogs, checkup, replicas, report, state};

const LOOK_EVERY: Duration = Duration::from_millis(50);
const PROGRESS_STEPS: f64 = 1000.0;

#[derive(Args)]
pub struct Options {
    /// Only this table, as namespace.table or catalog.namespace.table
    table: Option<String>,
    /// Only some of: expire, orphans, compact, position_deletes, manifests, statistics
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = step)]
    only: Vec<OperationKind>,
    /// Show what each step would do to the table as it is now, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Steps {
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    table: String,
    step: &'static str,
    failed: bool,
    outcome: String,
}

struct Session<'a> {
    config: &'a Config,
    store: Store,
    threads: Threads,
    healer: Arc<Healer>,
    stop: CancellationToken,
}

pub async fn run(config: &Config, options: Options) -> anyhow::Result<()> {
    let lake = catalogs::open(config).await?;
    let (names, outages) = match &options.table {
        None => checkup::list(&lake).await,
        Some(text) => {
            let name = catalogs::table_name(config, text)?;
            ensure!(lake.table_names(&name.catalog).await?.contains(&name), LakeError::NoSuchTable(name));
            (vec![name], Vec::new())
        }
    };
    let mut failures = outages.len();
    outages
        .iter()
        .flat_map(|outage| &outage.problem)
        .for_each(|problem| report::tell(format_args!("error: {problem}")));

    let store = state::open_store(config).await?;
    // A large sort keeps a file open for each run that it has spilled. If this fails, that sort says so.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let threads = Threads::start(config)?;
    // Masks that the API has set keep values out of statistics, too.
    let (_, configs) = tokio::sync::watch::channel(Arc::new(config.under(store.latest_config_version().await?)?));
    let setup = super::setup(configs, Holder::command(), threads.handle.clone())?;
    let procedures = Procedures::open(lake, store.clone(), setup).await?;
    let session =
        Session { config, store, threads, healer: Arc::new(Healer::new(procedures)), stop: CancellationToken::new() };
    let (mut signals, stop) = (Signals::listen()?, session.stop.clone());
    tokio::spawn(async move {
        signals.next().await;
        stop.cancel();
    });
    if !options.dry_run && !session.has_server().await? {
        session.healer.recover().await?;
    }
    let mut steps = Vec::new();
    for name in &names {
        for kind in SEQUENCE.into_iter().filter(|kind| options.only.is_empty() || options.only.contains(kind)) {
            let line =
                if options.dry_run { session.preview(name, kind).await } else { session.run(name, kind).await? };
            ensure!(!session.stop.is_cancelled(), "interrupted");
            failures += usize::from(line.is_err());
            steps.push(Step {
                table: name.to_string(),
                step: kind.into(),
                failed: line.is_err(),
                outcome: line.unwrap_or_else(|it| it),
            });
            report::print_text(report::printable(&format!("{name}: {}", steps[steps.len() - 1].outcome)))?;
        }
    }
    report::print_json(&Steps { steps })?;
    match failures {
        0 if names.is_empty() => report::print_text("no tables; `icepilot import` creates one"),
        0 => Ok(()),
        _ => bail!("{} failed", report::count(failures as u64, "step")),
    }
}

impl Session<'_> {
    /// Only a server knows what its queries are reading.
    async fn has_server(&self) -> anyhow::Result<bool> {
        Ok(state::has_server(self.config) || replicas::is_any_running(&self.store).await?)
    }

    async fn preview(&self, name: &TableName, kind: OperationKind) -> Result<String, String> {
        match self.stop.run_until_cancelled(self.healer.preview(name, kind)).await.unwrap_or(Ok(None)) {
            Ok(Some(proposal)) => Ok(format!("{} (dry run): {}", proposal.kind, describe(&proposal))),
            Ok(None) => Ok(format!("{kind}: nothing to do")),
            Err(error) => Err(format!("{kind} would fail: {error}")),
        }
    }

    /// The inner error is the operation's.
    async fn run(&self, name: &TableName, kind: OperationKind) -> anyhow::Result<Result<String, String>> {
        let (since, progress) = (Utc::now(), Progress::start(format!("{name}: {kind}"), PROGRESS_STEPS as u64));
        let id = self.healer.request(name, kind, &state::operator()).await?;
        let work_off = async {
            while !self.stop.is_cancelled() && self.store.intents().await?.iter().any(|intent| intent.id == id) {
                if self.has_server().await? || !self.work(id).await? {
                    tokio::time::sleep(LOOK_EVERY).await;
                }
            }
            anyhow::Ok(())
        };
        let show_progress = async {
            loop {
                tokio::time::sleep(10 * LOOK_EVERY).await;
                let operation = self.latest(name, kind, since).await.ok().flatten();
                progress.reach(operation.map_or(0, |operation| (operation.progress * PROGRESS_STEPS) as u64));
            }
        };
        tokio::select! {
            done = work_off => done?,
            never = show_progress => never,
        }
        if self.stop.is_cancelled() {
            self.store.withdraw_intent(id).await?;
        }
        let Some(Operation { proposal, outcome, .. }) = self.latest(name, kind, since).await? else {
            return Ok(Ok(format!("{kind}: nothing to do")));
        };
        let heading = format!("{} {}", proposal.kind, <&str>::from(outcome.status));
        Ok(match outcome.status {
            OperationStatus::Succeeded => Ok(format!("{heading}: {}", describe(&proposal))),
            _ => Err(format!("{heading}: {}", outcome.error.unwrap_or_default())),
        })
    }

    /// Says whether the intent was due.
    async fn work(&self, id: i64) -> anyhow::Result<bool> {
        let (healer, stop) = (self.healer.clone(), self.stop.clone());
        Ok(self.threads.handle.spawn(async move { healer.work(|intent| intent.id == id, &stop).await }).await??)
    }

    /// The last attempt at this step.
    async fn latest(
        &self,
        name: &TableName,
        kind: OperationKind,
        since: DateTime<Utc>,
    ) -> anyhow::Result<Option<Operation>> {
        let operations = self.store.operations_on(&name.to_string(), since).await?.into_iter();
        let mut requested = operations.filter(|it| it.proposal.requested_by == Some(state::operator()));
        Ok(requested.rfind(|it| {
            it.proposal.kind.step() == kind && it.started_at.timestamp_micros() >= since.timestamp_micros()
        }))
    }
}

fn describe(proposal: &Proposal) -> String {
    format!("{}; {}", proposal.reason, describe_bytes(proposal.kind, proposal.planned_bytes))
}

fn step(text: &str) -> Result<OperationKind, String> {
    let known = || SEQUENCE.map(<&str>::from).join(", ");
    text.trim()
        .parse()
        .ok()
        .filter(|kind| SEQUENCE.contains(kind))
        .ok_or_else(|| format!("expected one of {}", known()))
}
