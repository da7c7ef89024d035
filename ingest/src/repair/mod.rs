//! The loop behind the gate: it replays what the rules now let in, and reports what they don't.
//!
//! It decides nothing. A drift becomes an incident with a drafted patch, and the sentinel takes that past the dial and
//! the gates, and back here to be promoted or undone.

mod draft;
mod intake;
mod replay;
mod survey;
mod undo;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use icepilot_maintenance::Sentinel;

use crate::{Gate, Gates};
pub use survey::{Group, Survey};
pub(crate) use watch::Watch;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Of raw records, in one commit of a replay or an undo.
const BYTES_AT_ONCE: usize = 32 << 20;
const ACTOR: &str = "system:ingest";

impl Gates {
    /// Runs until it is dropped.
    pub async fn keep_up(self: Arc<Self>, sentinel: Arc<Sentinel>) {
        let most_replayed = (self.limits.replay_rate as f64 * LOOK_EVERY.as_secs_f64()).ceil() as usize;
        loop {
            for gate in self.all().into_iter().filter(|_| !self.services.store.is_down()) {
                let (sentinel, Some(turn)) = (sentinel.clone(), gate.watch.turn()) else { continue };
                // As a task, so that no contract holds up another, and no commit is cancelled.
                self.services.runtime.spawn(async move {
                    let outcome = gate.look(&sentinel, most_replayed).await;
                    gate.note_problem("tables", outcome.err().map(|error| error.to_string()));
                    drop(turn)
                });
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

impl Gate {
    async fn look(self: &Arc<Self>, sentinel: &Sentinel, most_replayed: usize) -> anyhow::Result<()> {
        self.open().await?;
        let promoted = self.refresh().await?;
        if (self.services.leads)() {
            self.replay(most_replayed).await?;
            self.tidy_repairs(&promoted).await?;
            self.report(sentinel).await?;
        }
        Ok(())
    }
}
