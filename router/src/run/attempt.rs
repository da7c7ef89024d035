//! A query on one engine, and what its ending tells that engine's breaker and lessons.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use icepilot_lake::BytesRead;
use icepilot_types::QueryError;

use super::hold::hold;
use crate::breaker::Fault;
use crate::learn::Topic;
use crate::predict::Candidate;
use crate::{Admitted, BatchStream, Breaker, Lesson, NamedEngine};

pub(super) struct Attempt {
    candidate: Candidate,
    topic: Option<Topic>,
    is_trial: bool,
    batches: Option<BatchStream>,
    started: Option<Instant>,
    /// Since when the last batch has been with the client.
    paused: Option<Instant>,
    /// The time between giving a batch and being asked for the next.
    idle: Duration,
    has_ended: bool,
}

impl Attempt {
    pub fn new(candidate: Candidate, topic: Option<Topic>, is_trial: bool) -> Self {
        let idle = Duration::ZERO;
        Self { candidate, topic, is_trial, batches: None, started: None, paused: None, idle, has_ended: false }
    }

    pub fn engine(&self) -> &NamedEngine {
        &self.candidate.engine
    }

    pub async fn next(
        &mut self,
        query: &Admitted,
        bytes_read: &Arc<BytesRead>,
    ) -> Result<Option<RecordBatch>, QueryError> {
        self.started.get_or_insert_with(Instant::now);
        self.resume();
        let next = self.fetch(query, bytes_read).await;
        match &next {
            Ok(Some(_)) => self.paused = Some(Instant::now()),
            Ok(None) => self.succeeded(),
            Err(error) => self.failed(error),
        }
        next
    }

    async fn fetch(
        &mut self,
        query: &Admitted,
        bytes_read: &Arc<BytesRead>,
    ) -> Result<Option<RecordBatch>, QueryError> {
        let engine = &self.candidate.engine;
        let _running = engine.count_running();
        let batches = match self.batches.take() {
            Some(batches) => batches,
            None if engine.is_cluster => hold(engine.run(query, bytes_read.clone()).await?).await?,
            None => engine.run(query, bytes_read.clone()).await?,
        };
        self.batches.insert(batches).try_next().await
    }

    fn resume(&mut self) {
        self.idle += self.paused.take().map_or(Duration::ZERO, |paused| paused.elapsed());
    }

    fn succeeded(&mut self) {
        self.has_ended = true;
        self.engine().tell_breaker(Breaker::query_succeeded);
        if let Some(ratio) = self.ratio() {
            self.teach(|lesson| lesson.add_run(ratio));
        }
    }

    fn failed(&mut self, error: &QueryError) {
        self.has_ended = true;
        match Fault::of(error) {
            Some(Fault::Unavailable) => {
                self.engine().tell_breaker(|breaker| breaker.query_failed(error, Instant::now()))
            }
            Some(Fault::OutOfMemory) => self.teach(Lesson::add_out_of_memory),
            Some(Fault::Defect) | None => {}
        }
    }

    /// The time taken over the time predicted. `None` if the client was the slower, as engines work ahead meanwhile.
    fn ratio(&self) -> Option<f64> {
        let busy = self.started?.elapsed().saturating_sub(self.idle);
        (busy > self.idle).then(|| busy.as_secs_f64() * 1e3 / self.candidate.uncorrected_latency_ms)
    }

    fn teach(&self, change: impl FnOnce(&mut Lesson)) {
        if let Some(topic) = &self.topic {
            self.engine().lessons().update(topic, change);
        }
    }
}

impl Drop for Attempt {
    /// A cancel teaches nothing, but for a trial that is overdue: one that always timed out would be tried forever.
    fn drop(&mut self) {
        self.resume();
        let expected = self.candidate.predicted_ms / self.candidate.uncorrected_ms;
        if let Some(ratio) = self.ratio().filter(|ratio| self.is_trial && !self.has_ended && *ratio > expected) {
            self.teach(|lesson| lesson.add_run(ratio));
        }
    }
}
