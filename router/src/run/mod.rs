//! Carries out a decision. Until a query has given a row, an engine's own failure moves it to the next engine.

mod attempt;
mod hold;
mod native;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use icepilot_lake::BytesRead;
use icepilot_types::{QueryError, SqlState};
use metrics::counter;
use parking_lot::Mutex;

use crate::breaker::Fault;
use crate::learn::{Topic, claim_trial};
use crate::predict::Candidate;
use crate::{Admitted, BatchStream, Decision};
use attempt::Attempt;

/// What a query's record needs from its run, which may outlive it.
#[derive(Default)]
pub struct Trace {
    /// By all the engines that were tried.
    pub bytes_read: Arc<BytesRead>,
    route: Mutex<Option<Route>>,
}

/// The engine that has the query, and why.
#[derive(Clone, Debug)]
pub struct Route {
    pub engine: String,
    pub reason: String,
}

/// Whether a query may be used to try an engine that is predicted to lose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trials {
    Allowed,
    Never,
}

struct Run {
    query: Arc<Admitted>,
    topic: Option<Topic>,
    trace: Arc<Trace>,
    attempt: Attempt,
    /// A pinned session's decision has one engine, so it has none here.
    others: std::vec::IntoIter<Candidate>,
    failures: Vec<String>,
    has_given_rows: bool,
}

impl Trace {
    pub fn route(&self) -> Option<Route> {
        self.route.lock().clone()
    }

    fn routed(&self, candidate: &Candidate, mut reason: String) {
        reason.extend(candidate.split.iter().map(|how| format!("; {how}")));
        *self.route.lock() = Some(Route { engine: candidate.engine.name.clone(), reason });
    }
}

impl Decision {
    /// Nothing runs until the stream is polled, and dropping it cancels the query. No batch is empty.
    pub fn run(mut self, query: Arc<Admitted>, trials: Trials, trace: Arc<Trace>) -> Result<BatchStream, QueryError> {
        let best = self.chosen()?.name.clone();
        let topic = self.topic.take();
        let trial =
            topic.as_ref().filter(|_| trials == Trials::Allowed).and_then(|topic| claim_trial(topic, &self.ranked));
        let reason = match trial {
            Some(_) => format!("a trial, to check the prediction that {best} is better"),
            None => self.reason(),
        };
        let first = self.ranked.remove(trial.unwrap_or(0));
        if trial.is_some() {
            counter!("icepilot_engine_trials_total", "engine" => first.engine.name.clone()).increment(1);
        }
        trace.routed(&first, reason);
        let (attempt, others) = (Attempt::new(first, topic.clone(), trial.is_some()), self.ranked.into_iter());
        let run = Run { query, topic, trace, attempt, others, failures: Vec::new(), has_given_rows: false };
        Ok(stream::try_unfold(run, |mut run| async move { Ok(run.next().await?.map(|batch| (batch, run))) }).boxed())
    }
}

impl Run {
    async fn next(&mut self) -> Result<Option<RecordBatch>, QueryError> {
        loop {
            match self.attempt.next(&self.query, &self.trace.bytes_read).await {
                Ok(Some(batch)) if batch.num_rows() == 0 => {}
                Ok(batch) => {
                    self.has_given_rows = true;
                    return Ok(batch);
                }
                Err(error) if Fault::of(&error).is_some() || self.was_declined(&error) => self.fail_over(error)?,
                Err(error) => return Err(error),
            }
        }
    }

    /// A cluster finds some values that it can't treat faithfully only as it meets them.
    fn was_declined(&self, error: &QueryError) -> bool {
        self.attempt.engine().is_cluster && error.state == SqlState::FeatureNotSupported
    }

    fn fail_over(&mut self, error: QueryError) -> Result<(), QueryError> {
        let failed = self.attempt.engine().name.clone();
        if self.has_given_rows {
            let message = format!("engine \"{failed}\" failed after giving some rows: {}", error.message);
            return Err(QueryError { message, ..error });
        }
        let Some(next) = self.others.next() else { return Err(error) };
        tracing::warn!("moving a query from engine \"{failed}\" to \"{}\": {error}", next.engine.name);
        self.failures.push(format!("{failed} ({error})"));
        counter!("icepilot_engine_failovers_total", "engine" => failed).increment(1);
        self.trace.routed(&next, format!("failed over from {}", self.failures.join(", then ")));
        self.attempt = Attempt::new(next, self.topic.clone(), false);
        Ok(())
    }
}
