//! The servers that share a store. Each one's membership is a lease, and who does what follows from the list of members.
//!
//! Nothing here keeps two replicas from overlapping for a moment. The leases of operations do that.

mod exchange;
mod roster;

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use icepilot_lake::{Elsewhere, Held, TableName};
use icepilot_protocols::Relay;
use icepilot_store::{Holder, Store, StoreError};
use parking_lot::{Mutex, RwLock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::gateway::{Gateway, RunningQuery};
use exchange::Exchange;
pub use exchange::Message;
use roster::Roster;

const RENEW_EVERY: Duration = Duration::from_millis(500);
const RENEW_WITHIN: Duration = Duration::from_secs(3);
/// Beyond a catalog's `refresh`. A replica whose card is older than this has been dropped.
const CARD_LAG: Duration = Duration::from_secs(15);
const SHOWN_QUERIES: usize = 200;
const SHOWN_SQL_BYTES: usize = 1000;

pub struct Replicas {
    holder: Holder,
    name: String,
    started_at: DateTime<Utc>,
    store: Store,
    roster: RwLock<Roster>,
    exchange: Exchange,
    config_problem: Mutex<Option<String>>,
}

/// What a replica says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub about: About,
    pub running: Vec<RunningQuery>,
    pub held: Vec<Held>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct About {
    /// Its host, and its HTTP port.
    pub name: String,
    pub version: String,
    pub started_at: DateTime<Utc>,
    pub config_version: i64,
    /// Why its last change of the config was refused.
    pub config_problem: Option<String>,
    pub running_queries: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Replica {
    #[serde(flatten)]
    pub about: About,
    pub is_this: bool,
    /// Whether it is the one that looks after incidents and notifications.
    pub leads: bool,
}

/// For a command, which is no member. It takes a moment, as the rows of replicas that were killed stay.
pub async fn is_any_running(store: &Store) -> Result<bool, StoreError> {
    let before = store.beats().await?;
    if before > 0 {
        tokio::time::sleep(3 * RENEW_EVERY).await;
    }
    Ok(store.beats().await? != before)
}

impl Replicas {
    /// A store that is not shared has just this one, for good.
    pub fn new(holder: Holder, name: String, store: Store) -> Self {
        metrics::describe_gauge!("icepilot_replicas", "The servers that share the store, as this one last saw them");
        metrics::gauge!("icepilot_replicas").set(1);
        let (exchange, started_at) = (Exchange::new(), Utc::now());
        let (roster, config_problem) = Default::default();
        Self { holder, name, started_at, store, roster, exchange, config_problem }
    }

    pub fn holder(&self) -> &Holder {
        &self.holder
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn maintains(&self, table: &TableName) -> bool {
        !self.store.is_shared() || self.roster.read().is_for(&self.holder, Some(table), Instant::now())
    }

    pub fn leads(&self) -> bool {
        !self.store.is_shared() || self.roster.read().is_for(&self.holder, None, Instant::now())
    }

    pub fn maintainer(&self, table: &TableName) -> Option<String> {
        match self.store.is_shared() {
            true => Some(self.roster.read().in_charge(Some(table))?.card.as_ref()?.about.name.clone()),
            false => Some(self.name.clone()),
        }
    }

    pub fn relay(&self) -> Option<Relay> {
        self.store.is_shared().then(|| self.exchange.relay.clone())
    }

    pub async fn tell_others(&self, message: Message) -> Result<(), StoreError> {
        if self.store.is_shared() { self.store.send(&self.holder, &[message]).await } else { Ok(()) }
    }

    pub fn set_config_problem(&self, problem: Option<String>) {
        *self.config_problem.lock() = problem;
    }

    /// The oldest first. What is said of the others is up to a second old.
    pub fn all(&self, gateway: &Gateway) -> Vec<(Replica, Vec<RunningQuery>)> {
        let (own, roster) = (self.card(gateway, usize::MAX), self.roster.read());
        let mut cards: Vec<_> = roster.members().map(|it| (it.holder == self.holder, it.card.clone())).collect();
        cards.extend(cards.is_empty().then_some((true, None)));
        let replica = |(place, (is_this, card)): (usize, (bool, Option<Card>))| {
            let Card { about, running, .. } = if is_this { own.clone() } else { card? };
            Some((Replica { about, is_this, leads: place == 0 }, running))
        };
        cards.into_iter().enumerate().filter_map(replica).collect()
    }

    /// Joins, and returns the work of staying a member.
    pub async fn join(gateway: Gateway) -> Result<impl Future<Output = ()>, StoreError> {
        let this = gateway.replicas();
        let last_message = this.store.last_message_id().await?;
        if this.store.is_shared() {
            this.renew(&this.store, &gateway).await?;
        }
        Ok(async move {
            if this.store.is_shared() {
                tokio::join!(this.keep_renewing(&gateway), this.keep_exchanging(&gateway, last_message));
            }
        })
    }

    /// Hands its tables over at once. Nothing may renew afterwards.
    pub async fn leave(&self) {
        if self.store.is_shared()
            && !matches!(tokio::time::timeout(RENEW_WITHIN, self.store.retire(&self.holder, None)).await, Ok(Ok(())))
        {
            tracing::warn!("could not leave the other replicas, which will notice by themselves");
        }
    }

    async fn keep_renewing(&self, gateway: &Gateway) {
        // Renewals must get through when nothing else does.
        let mut lifeline = self.store.apart();
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            let outcome = tokio::time::timeout(RENEW_WITHIN, self.renew(&lifeline, gateway)).await;
            let failure =
                outcome.map_or(Some("it does not answer".into()), |it| it.err().map(|error| error.to_string()));
            match (&failure, self.store.is_down()) {
                (Some(cause), false) => tracing::error!("the store is down, and only reads go on: {cause}"),
                (None, true) => tracing::info!("the store is up again"),
                _ => {}
            }
            self.store.set_down(failure.is_some());
            if failure.is_some() {
                self.roster.write().lose_sight(Instant::now());
                // Its connection may never answer again.
                lifeline = self.store.apart();
            }
        }
    }

    async fn renew(&self, store: &Store, gateway: &Gateway) -> Result<(), StoreError> {
        let (mut card, asked_at) = (self.card(gateway, SHOWN_QUERIES), Instant::now());
        card.running.iter_mut().for_each(|it| it.sql.truncate(it.sql.floor_char_boundary(SHOWN_SQL_BYTES)));
        let members = store.renew_membership(&self.holder, &card).await?;
        let others = members.iter().filter(|it| it.holder != self.holder).flat_map(|it| &it.card);
        let held = others.flat_map(|card| &card.held).copied().collect();
        let lag = CARD_LAG + gateway.config().catalogs.values().map(|it| it.refresh).max().unwrap_or_default();
        gateway.lake().set_held_elsewhere((members.len() > 1).then_some(Elsewhere { held, lag }));
        metrics::gauge!("icepilot_replicas").set(members.len() as f64);
        self.roster.write().update(&self.holder, members, asked_at);
        Ok(())
    }

    async fn drop_the_silent(&self) -> Result<(), StoreError> {
        let silent = self.roster.write().take_silent();
        for member in silent {
            let name = member.card.as_ref().map_or(&member.holder.0, |card| &card.about.name);
            tracing::warn!("replica {name} has gone silent, and its tables pass to the others");
            self.store.retire(&member.holder, Some(member.beat)).await?;
        }
        Ok(())
    }

    fn card(&self, gateway: &Gateway, queries: usize) -> Card {
        let about = About {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at: self.started_at,
            config_version: gateway.config().version.version,
            config_problem: self.config_problem.lock().clone(),
            running_queries: gateway.running().count(),
        };
        Card { about, running: gateway.running().list(&self.name, queries), held: gateway.lake().held() }
    }
}
