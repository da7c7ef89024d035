//! Carries out a decision. Until a query has given a row, an engine's own failure moves it to the next engine.

mod attempt;
mod bill;
mod hold;
mod native;
#[cfg(test)]
mod tests;
mod trace;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use icepilot_types::{QueryError, SqlState};
use metrics::counter;

use crate::breaker::Fault;
use crate::learn::{Topic, claim_trial};
use crate::predict::Candidate;
use crate::{Admitted, BatchStream, Decision, Meter};
use attempt::Attempt;
use bill::Bill;
pub use trace::{Route, Trace};

/// How often a query with limits is held against them while it gives no rows.
const CHECK_EVERY: Duration = Duration::from_millis(20);

/// Whether a query may be used to try an engine that is predicted to lose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trials {
    Allowed,
    Never,
}

struct Run {
    query: Arc<Admitted>,
    topic: Option<Topic>,
    attempt: Attempt,
    /// Before the meter, which charges what it shows once both are dropped.
    bill: Bill,
    meter: Meter,
    /// A pinned session's decision has one engine, so it has none here.
    others: std::vec::IntoIter<Candidate>,
    failures: Vec<String>,
    has_given_rows: bool,
}

fn routed(trace: &Arc<Trace>, candidate: &Candidate, mut reason: String) -> Bill {
    reason.extend(candidate.split.iter().map(|how| format!("; {how}")));
    trace.set_route(&candidate.engine.name, reason);
    Bill::new(trace.clone(), candidate.engine.price)
}

impl Decision {
    /// Nothing runs until the stream is polled, and dropping it cancels the query. No batch is empty.
    pub fn run(mut self, query: Arc<Admitted>, trials: Trials, meter: Meter) -> Result<BatchStream, QueryError> {
        let best = self.chosen()?.name.clone();
        query.estimate.scans.iter().for_each(|estimate| estimate.scan.count_read());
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
        let bill = routed(&meter.trace, &first, reason);
        let (attempt, others) = (Attempt::new(first, topic.clone(), trial.is_some()), self.ranked.into_iter());
        let run = Run { query, topic, attempt, bill, meter, others, failures: Vec::new(), has_given_rows: false };
        Ok(stream::try_unfold(run, |mut run| async move { Ok(run.next().await?.map(|batch| (batch, run))) }).boxed())
    }
}

impl Run {
    async fn next(&mut self) -> Result<Option<RecordBatch>, QueryError> {
        loop {
            match self.metered().await? {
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

    /// The attempt's next batch. The outer error is that of a limit.
    async fn metered(&mut self) -> Result<Result<Option<RecordBatch>, QueryError>, QueryError> {
        let bytes_read = self.meter.trace.bytes_read.clone();
        let mut next = pin!(self.attempt.next(&self.query, &bytes_read));
        self.bill.update(true);
        loop {
            let outcome = match self.meter.has_ceilings() {
                true => tokio::time::timeout(CHECK_EVERY, &mut next).await.ok(),
                false => Some(next.as_mut().await),
            };
            self.bill.update(outcome.is_none());
            self.meter.check()?;
            if let Some(outcome) = outcome {
                return Ok(outcome);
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
        self.bill = routed(&self.meter.trace, &next, format!("failed over from {}", self.failures.join(", then ")));
        self.attempt = Attempt::new(next, self.topic.clone(), false);
        Ok(())
    }
}
