//! Reading a topic. There is no consumer group: the offsets are a property of the table, set in the commit of the rows.

mod batches;
mod connection;
mod login;
mod topic;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use chrono::Utc;
use tokio::time::Instant;

use crate::gate::{Entry, Submission};
use crate::{Gate, Gates};
pub use login::{Login, Mechanism};
use topic::{Fetched, Topic};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Unless it is behind. Each commit adds a snapshot and a file, however few messages it has.
const COMMIT_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Subscription {
    pub contract: String,
    /// Each is a host and a port.
    pub brokers: Vec<String>,
    pub topic: String,
    pub uses_tls: bool,
    /// In PEM. Without any, the system's are trusted.
    pub authorities: Option<Vec<u8>>,
    pub login: Option<Login>,
}

/// The next one of each partition.
type Offsets = BTreeMap<i32, i64>;

impl Gates {
    /// Runs until it is dropped. Two replicas that read at once for a moment only make duplicates.
    pub async fn consume(self: Arc<Self>, subscription: Subscription) {
        let Some(gate) = self.get(&subscription.contract) else { return };
        let subject = format!("topic {}", subscription.topic);
        loop {
            let problem = gate.consume(&subscription, &subject).await.err();
            gate.note_problem(&subject, problem.map(|error| format!("could not read {subject}: {error:#}")));
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

impl Gate {
    /// For as long as the table is this replica's.
    async fn consume(self: &Arc<Self>, subscription: &Subscription, subject: &str) -> anyhow::Result<()> {
        let is_ours = || (self.services.is_ours)(&self.contract.table);
        if !is_ours() {
            return Ok(());
        }
        self.open().await?;
        let (name, property) = (&subscription.topic, format!("icepilot.kafka.{}", subscription.topic));
        let table = self.services.lake.latest(&self.contract.table).await?;
        let stored = table.as_ref().and_then(|table| table.property(&property)).unwrap_or_default();
        let mut offsets = read_offsets(stored).with_context(|| format!("property {property} must be like 0:12,1:7"))?;
        let mut topic = Topic::new(subscription);
        while is_ours() {
            let (before, start, now) = (offsets.clone(), Instant::now(), Utc::now());
            let Fetched { messages, lag, problem } = topic.fetch(&mut offsets).await?;
            if offsets != before {
                let entry = |(partition, offset, raw)| {
                    Entry::new(raw, format!("kafka:{name}/{partition}@{offset}").into(), now)
                };
                let (gate, entries) = (self.clone(), messages.into_iter().map(entry).collect());
                let parts = self.services.runtime.spawn_blocking(move || gate.judge(entries)).await??;
                let written =
                    Vec::from_iter(offsets.iter().map(|(partition, next)| format!("{partition}:{next}"))).join(",");
                self.submit(Submission {
                    parts,
                    user: "system:kafka".into(),
                    offsets: Some((property.clone(), written)),
                })
                .await?;
            }
            let labels = [("contract", self.contract.name.clone()), ("topic", name.clone())];
            metrics::gauge!("icepilot_kafka_lag_records", &labels).set(lag as f64);
            self.note_problem(subject, problem.as_ref().map(|error| format!("could not read {subject}: {error:#}")));
            match offsets == before {
                true if problem.is_some() => tokio::time::sleep(RETRY_AFTER).await,
                false if lag == 0 => tokio::time::sleep_until(start + COMMIT_EVERY).await,
                _ => {}
            }
        }
        Ok(())
    }
}

fn read_offsets(text: &str) -> Option<Offsets> {
    let pairs = text.split_terminator(',').map(|pair| pair.trim().split_once(':'));
    pairs.map(|pair| pair?.0.parse().ok().zip(pair?.1.parse().ok())).collect()
}
