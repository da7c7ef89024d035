//! What is done beside the queries: engines are probed, notifications sent, and the server and the store kept in step.

use std::time::Duration;

use chrono::Utc;
use icepilot_protocols::Backend;
use icepilot_router::{Fingerprint, Lessons, NamedEngine, Spent};
use icepilot_store::{Spending, Store, StoreError};
use metrics::gauge;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::idle_rules;
use crate::gateway::Gateway;
use crate::notify;

const OFTEN: Duration = Duration::from_millis(500);
const NOW_AND_THEN: Duration = Duration::from_secs(2);

/// They go on until the set is dropped.
pub async fn start(gateway: &Gateway) -> Result<JoinSet<()>, StoreError> {
    describe_metrics();
    settle_accounts(gateway, true).await?;
    let mut chores = JoinSet::new();
    chores.spawn(follow_config(gateway.clone(), gateway.configs(), of_config(gateway).await));
    chores.spawn(follow_store(gateway.clone()));
    chores.spawn(every(OFTEN, gateway.clone(), |gateway| async move { gateway.logins().refresh_keys().await }));
    chores.spawn(every(OFTEN, gateway.clone(), keep_accounts));
    chores.spawn(every(NOW_AND_THEN, gateway.clone(), save_lessons));
    // The cache does nothing while no query runs, so an idle server would keep it full.
    chores.spawn(every(2 * OFTEN, gateway.lake(), |lake| async move {
        gauge!("icepilot_column_cache_bytes").set(lake.tidy_column_cache() as f64)
    }));
    let watched = gateway.clone();
    chores.spawn(async move { watched.watch_views().await });
    Ok(chores)
}

/// Before the server ends.
pub async fn flush(gateway: &Gateway) {
    keep_accounts(gateway.clone()).await;
    save_lessons(gateway.clone()).await;
}

async fn every<T: Clone, Chore: Future<Output = ()>>(pause: Duration, subject: T, chore: impl Fn(T) -> Chore) {
    loop {
        chore(subject.clone()).await;
        tokio::time::sleep(pause).await;
    }
}

/// Those that the config calls for.
async fn of_config(gateway: &Gateway) -> JoinSet<()> {
    let (config, mut chores) = (gateway.config(), JoinSet::new());
    for engine in gateway.engines() {
        chores.spawn(every(NOW_AND_THEN, engine, probe));
    }
    for receiver in config.incidents.receivers.clone() {
        let courier = notify::Courier::new(receiver, config.incidents.webhook_secret.clone(), gateway.store()).await;
        chores.spawn(courier.run(gateway.replicas()));
    }
    for subscription in config.ingest.subscriptions.clone() {
        chores.spawn(gateway.gates().consume(subscription));
    }
    chores.spawn(notify::announce(gateway.clone()));
    idle_rules::report(config, gateway.lake()).await;
    chores
}

async fn follow_config<T>(gateway: Gateway, mut configs: tokio::sync::watch::Receiver<T>, mut chores: JoinSet<()>) {
    while configs.changed().await.is_ok() {
        chores.shutdown().await;
        chores = of_config(&gateway).await;
    }
}

/// Takes up what a command or another replica has set.
async fn follow_store(gateway: Gateway) {
    let (store, mut tried, mut policies) = (gateway.store(), 0, None);
    loop {
        let read = async {
            Ok::<_, StoreError>((
                store.latest_config_version().await?,
                store.count_pending_approvals(Utc::now()).await?,
            ))
        };
        let read = read.await;
        gauge!("icepilot_store_up").set(u8::from(read.is_ok()));
        if let Ok((version, pending)) = read {
            gauge!("icepilot_approvals_pending").set(pending as f64);
            // One that is refused has said why, and a reload tries it again.
            if std::mem::replace(&mut tried, version.version) != version.version {
                let _ = gateway.adopt(version).await;
            }
        }
        if store.is_shared()
            && let Ok(stored) = store.policies().await
            && policies.as_ref() != Some(&stored)
        {
            gateway.config().adopt_policies(policies.insert(stored).clone());
        }
        tokio::time::sleep(OFTEN).await;
    }
}

async fn probe(engine: NamedEngine) {
    engine.probe().await;
    gauge!("icepilot_engine_running", "engine" => engine.name.clone()).set(engine.running() as f64);
}

/// A lesson that can't be saved is tried again after its next run.
async fn save_lessons(gateway: Gateway) {
    let store = gateway.store();
    for engine in gateway.engines() {
        let unsaved = engine.lessons().take_unsaved().into_iter();
        let lessons: Vec<_> = unsaved.map(|(Fingerprint(fingerprint), lesson)| (fingerprint, lesson)).collect();
        if !lessons.is_empty() {
            warn(
                &store,
                "what was learned",
                store.save_lessons(&engine.name, &lessons, Lessons::CAPACITY, Utc::now()).await,
            );
        }
    }
}

async fn keep_accounts(gateway: Gateway) {
    let store = gateway.store();
    let outcome = settle_accounts(&gateway, store.is_shared()).await;
    gateway.budgets().set_blind(store.is_shared() && outcome.is_err());
    warn(&store, "what users have spent", outcome);
}

/// Adds what was spent here to the store, and with `reads` takes its totals.
async fn settle_accounts(gateway: &Gateway, reads: bool) -> Result<(), StoreError> {
    // Two at once would add the same amounts twice.
    static TURN: Mutex<()> = Mutex::const_new(());
    let (_turn, store, budgets, today) =
        (TURN.lock().await, gateway.store(), gateway.budgets(), Utc::now().date_naive());
    let unsaved = budgets.unsaved(today);
    if !unsaved.is_empty() {
        let amount = |(user_name, Spent { bytes, cost })| Spending { user_name, bytes, cost };
        store.add_spending(today, &Vec::from_iter(unsaved.iter().cloned().map(amount))).await?;
        unsaved.iter().for_each(|(user, amount)| budgets.saved(user, today, *amount));
    }
    for Spending { user_name, bytes, cost } in if reads { store.spending(today).await? } else { Vec::new() } {
        budgets.adopt(&user_name, today, Spent { bytes, cost });
    }
    Ok(())
}

/// An outage is logged once, where it is noticed.
fn warn(store: &Store, what: &str, outcome: Result<(), StoreError>) {
    if let Some(error) = outcome.err().filter(|_| !store.is_down()) {
        tracing::warn!(%error, "could not save {what}");
    }
}

fn describe_metrics() {
    metrics::describe_gauge!("icepilot_store_up", "Whether the store answered when it was last read");
    metrics::describe_gauge!("icepilot_approvals_pending", "Approvals that wait for a decision");
    metrics::describe_gauge!("icepilot_column_cache_bytes", "Decoded columns in memory");
    metrics::describe_gauge!("icepilot_engine_up", "Whether the engine passed its last probe");
    metrics::describe_gauge!("icepilot_engine_circuit_open", "Whether queries are kept from the engine");
    metrics::describe_gauge!("icepilot_engine_running", "Queries that the engine was working on at its last probe");
    metrics::describe_counter!("icepilot_engine_failovers_total", "Queries that moved on from the engine's failure");
    metrics::describe_counter!("icepilot_engine_trials_total", "Queries sent to the engine to check a prediction");
}
