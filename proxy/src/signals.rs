//! Requests to stop, and to reload the config.

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Once this exists, SIGINT and SIGTERM no longer end the process by themselves.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    pub fn listen() -> anyhow::Result<Self> {
        let listen = |kind| signal(kind).context("could not listen for signals");
        Ok(Self { interrupt: listen(SignalKind::interrupt())?, terminate: listen(SignalKind::terminate())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

/// Once this exists, SIGHUP no longer ends the process.
pub struct Hangups(Signal);

impl Hangups {
    pub fn listen() -> anyhow::Result<Self> {
        signal(SignalKind::hangup()).context("could not listen for signals").map(Self)
    }

    pub async fn next(&mut self) {
        self.0.recv().await;
    }
}
