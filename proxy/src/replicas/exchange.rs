//! What one replica asks of the others, through the store.

use std::time::Duration;

use icepilot_protocols::{Cancel, Relay};
use icepilot_store::StoreError;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, mpsc};

use super::Replicas;
use crate::gateway::Gateway;

const LOOK_EVERY: Duration = Duration::from_millis(200);
const WAITING_CANCELS: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// As a client sent it.
    Cancel(Cancel),
    CancelQuery(String),
    Reload,
}

pub(super) struct Exchange {
    pub relay: Relay,
    outgoing: Mutex<mpsc::Receiver<Cancel>>,
}

impl Exchange {
    pub fn new() -> Self {
        let (sender, outgoing) = mpsc::channel(WAITING_CANCELS);
        let relay = Relay { outgoing: sender, incoming: broadcast::Sender::new(16 * WAITING_CANCELS) };
        Self { relay, outgoing: outgoing.into() }
    }
}

impl Replicas {
    pub(super) async fn keep_exchanging(&self, gateway: &Gateway, mut last_id: i64) {
        let mut is_late = false;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let outcome = self.exchange_once(gateway, &mut last_id, is_late).await;
            is_late = outcome.is_err();
            if let Some(error) = outcome.err().filter(|_| !self.store.is_down()) {
                tracing::warn!(%error, "could not reach the other replicas");
            }
        }
    }

    /// A cancel that can't be sent or read now is lost, since later it might stop another query.
    async fn exchange_once(&self, gateway: &Gateway, last_id: &mut i64, is_late: bool) -> Result<(), StoreError> {
        let waiting = std::iter::from_fn(|| self.exchange.outgoing.lock().try_recv().ok());
        let cancels = Vec::from_iter(waiting.take(WAITING_CANCELS).map(Message::Cancel));
        if !cancels.is_empty() {
            self.store.send(&self.holder, &cancels).await?;
        }
        for (id, message) in self.store.messages(&self.holder, *last_id).await? {
            *last_id = id;
            match message {
                Some(Message::Cancel(_)) if is_late => {}
                Some(Message::Cancel(cancel)) => drop(self.exchange.relay.incoming.send(cancel)),
                Some(Message::CancelQuery(query_id)) => _ = gateway.running().cancel(&query_id),
                // It logs its own outcome.
                Some(Message::Reload) => drop(gateway.reload().await),
                None => {}
            }
        }
        self.drop_the_silent().await
    }
}
