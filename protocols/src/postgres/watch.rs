//! What interrupts a statement: a cancel, or the client's leaving.

use icepilot_types::{QueryError, SqlState};
use tokio_util::sync::CancellationToken;

use super::codec::{Failure, Input};

pub struct Watch<'a> {
    pub input: &'a mut Input,
    pub cancel: CancellationToken,
}

impl Watch<'_> {
    /// An interruption drops `work`, which is what stops the engine. A cancel is the only error.
    pub async fn run<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            () = self.cancel.cancelled() => Err(cancelled().into()),
            () = self.input.disconnected() => Err(Failure::Disconnected),
        }
    }
}

pub fn cancelled() -> QueryError {
    SqlState::QueryCanceled.error("canceling statement due to user request")
}
