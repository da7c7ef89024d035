//! Clients cancel on a connection of their own, which a load balancer may give to another replica.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc};

use crate::Kill;

const DELIVERY: Duration = Duration::from_millis(750);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cancel {
    Postgres { process_id: i32, secret: i32 },
    Mysql { id: u32, user: String, kill: Kill },
}

#[derive(Clone)]
pub struct Relay {
    /// For those that mean no connection here.
    pub outgoing: mpsc::Sender<Cancel>,
    pub incoming: broadcast::Sender<Cancel>,
}

impl Relay {
    /// A stranger can send any number, so those that find no room are lost.
    ///
    /// It lasts until the cancel should have arrived: a client that was answered sooner would have its next query stopped.
    pub(crate) async fn pass_on(&self, cancel: Cancel) {
        if self.outgoing.try_send(cancel).is_ok() {
            tokio::time::sleep(DELIVERY).await;
        }
    }
}

/// Gives `obey` each cancel of another replica, for as long as `work` lasts.
pub(crate) async fn obeying(relay: Option<Relay>, obey: impl Fn(Cancel), work: impl Future<Output = ()>) {
    let listen = async {
        let mut incoming = relay.as_ref()?.incoming.subscribe();
        loop {
            match incoming.recv().await {
                Ok(cancel) => obey(cancel),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    };
    tokio::select! {
        () = work => {}
        Some(()) = listen => {}
    }
}
