//! Changing the config of a running server. A change takes effect whole, or not at all.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use icepilot_store::{ConfigVersion, Event, EventKind};
use metrics::counter;

use super::{Gateway, Shared};
use crate::{report, state};

const RELOADS: &str = "icepilot_config_reloads_total";

impl Gateway {
    /// Reads the file again. Returns the sections that have changed.
    pub async fn reload(&self) -> anyhow::Result<Vec<String>> {
        let any = self.shared();
        let _turn = any.changing.lock().await;
        let outcome = self.reload_in_turn().await;
        match &outcome {
            Ok(changed) => {
                tracing::info!(changed = changed.join(", "), "the config was reloaded");
                for name in self.config().overridden(changed) {
                    tracing::warn!("the file's {name} is not in force, as the API has set that section");
                }
            }
            Err(error) => tracing::error!("the config was not reloaded: {}", report::one_line(error)),
        }
        self.note(outcome)
    }

    /// Takes up a version that the API has stored, here or on another replica.
    pub async fn adopt(&self, version: ConfigVersion) -> anyhow::Result<()> {
        let any = self.shared();
        let (_turn, number) = (any.changing.lock().await, version.version);
        if number <= self.config().version.version {
            return Ok(());
        }
        let outcome = self.rehearse(version).await.map(|next| self.install(next));
        match &outcome {
            Ok(()) => tracing::info!("version {number} of the config is in force"),
            Err(error) => {
                tracing::error!("version {number} of the config is not in force: {}", report::one_line(error))
            }
        }
        self.note(outcome)
    }

    /// Whether the server could run under that version.
    pub async fn try_out(&self, version: ConfigVersion) -> anyhow::Result<()> {
        self.rehearse(version).await.map(drop)
    }

    pub(super) async fn rehearse(&self, version: ConfigVersion) -> anyhow::Result<Arc<Shared>> {
        let current = self.shared();
        current.next(current.config.under(version)?).await
    }

    async fn reload_in_turn(&self) -> anyhow::Result<Vec<String>> {
        let current = self.shared();
        // A certificate or a user can be replaced while the store is down, too.
        let version = current.store.latest_config_version().await.unwrap_or_else(|_| current.config.version.clone());
        let next = current.next(current.config.reread()?.under(version)?).await?;
        let changed = next.config.sections.changed_since(&current.config.sections);
        if current.store.audit_config(&next.config.sections.texts()).await.is_err() {
            changed
                .iter()
                .for_each(|name| current.audit.record(Event::new(EventKind::Config, format!("changed {name}"))));
        }
        self.install(next);
        Ok(changed)
    }

    fn install(&self, next: Arc<Shared>) {
        next.groups.iter().for_each(|(name, group)| group.queue.set_limits(next.config.groups[name].queue));
        next.log.retain(next.config.telemetry.retention);
        *next.latest_engines.write() = next.engines.clone();
        self.current.send_replace(next.clone()).is_replaced.store(true, Ordering::Release);
        publish(&next);
        next.configs.send_replace(next.config.clone());
    }

    fn note<T>(&self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        counter!(RELOADS, "outcome" => if outcome.is_ok() { "applied" } else { "refused" }).increment(1);
        self.replicas().set_config_problem(outcome.as_ref().err().map(report::one_line));
        outcome
    }
}

pub(super) fn publish(shared: &Shared) {
    let config = &shared.config;
    shared.gates.configure(&config.ingest.contracts);
    for contract in &config.ingest.contracts {
        if let Err(error) = state::keep_contract(config, contract) {
            tracing::warn!(%error, "could not keep a copy of contract {}, to compare its next version with", contract.name);
        }
    }
    metrics::describe_counter!(RELOADS, "Changes of the config, by whether they were applied or refused");
    metrics::describe_gauge!("icepilot_config_version", "The version of what the API has set that is in force");
    ["applied", "refused"].into_iter().for_each(|outcome| counter!(RELOADS, "outcome" => outcome).increment(0));
    metrics::gauge!("icepilot_config_version").set(config.version.version as f64);
}
