//! A query runs as a task on the CPU runtime, and its rows cross to the client's connection by a short channel.
//!
//! The task waits while the channel is full, and is aborted when the client lets go. Waking another thread takes
//! longer than answering from a cache, so a query begins on the connection's thread, and moves once it has to wait or work.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use icepilot_protocols::Reply;
use icepilot_router::{BatchStream, Slot};
use icepilot_sql::{ExplainOptions, Query};
use icepilot_types::{QueryError, SqlState};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::record::Recorder;
use super::request::Request;

pub(super) const EXPLAIN_COLUMN: &str = "QUERY PLAN";
const BUFFERED_EVENTS: usize = 4;

/// The task's end of the channel.
pub(super) struct Output {
    pub recorder: Recorder,
    events: mpsc::Sender<Event>,
    /// Whether the channel is full.
    is_waiting: watch::Sender<bool>,
}

/// Who decides how long a query lasts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Engine,
    /// It fetches rows when it wants them, and the time in between doesn't count towards `statement_timeout`.
    Client,
}

enum Event {
    Columns(SchemaRef),
    Batch(RecordBatch),
    Ended(Result<(), QueryError>),
}

/// The client's end of the channel.
struct Input {
    events: mpsc::Receiver<Event>,
    _task: Option<AbortOnDropHandle<()>>,
    /// A server that stops waits for the last rows to be taken.
    _hold: TaskTrackerToken,
}

/// Returns once the query has its first rows, or has failed.
pub(super) async fn start(
    request: Request,
    query: Query,
    explain: Option<ExplainOptions>,
    pace: Pace,
) -> Result<Reply, QueryError> {
    request.docket.is_on_connection.store(explain.is_none(), Ordering::Relaxed);
    spawn(request, pace, move |request, output| {
        Box::pin(async move {
            let Some(options) = explain else { return request.run(&query, output).await };
            let lines = request.explain(&query, options, &mut output.recorder).await?;
            let batches = stream::iter([text_batch(EXPLAIN_COLUMN, lines)]).boxed();
            output.send(text_column(EXPLAIN_COLUMN), batches, Slot::default()).await
        })
    })
    .await
}

/// Runs `work`, which must [`Output::send`] its rows or fail.
pub(super) async fn spawn(
    mut request: Request,
    pace: Pace,
    work: impl for<'a> FnOnce(&'a Request, &'a mut Output) -> BoxFuture<'a, Result<(), QueryError>> + Send + 'static,
) -> Result<Reply, QueryError> {
    let is_paced = pace == Pace::Client && request.settings.statement_timeout.is_some();
    let allowance = is_paced.then(|| Arc::make_mut(&mut request.settings).statement_timeout.take()).flatten();
    let (is_waiting, waits) = watch::channel(false);
    let (sender, events) = mpsc::channel(BUFFERED_EVENTS);
    let (cpu, recorder) = (request.identity.group.cpu.clone(), Recorder::start(&request));
    let (docket, _hold) = (request.docket.clone(), request.shared.running.hold());
    let mut run = Box::pin(docket.id.scope(async move {
        let mut output = Output { recorder, events: sender, is_waiting };
        let outcome = tokio::select! {
            outcome = request.in_time(work(&request, &mut output)) => outcome,
            () = request.docket.cancel.cancelled() => {
                Err(SqlState::QueryCanceled.error("canceling statement due to user request"))
            }
            Some(()) = used_up(allowance, waits) => {
                Err(SqlState::QueryCanceled.error("canceling statement due to statement timeout"))
            }
        };
        // Recorded first, so that a client that has seen the end finds the query in `icepilot.queries`.
        output.recorder.finish(outcome.as_ref().err());
        let _ = output.events.send(Event::Ended(outcome)).await;
    }));
    let has_ended = docket.is_on_connection.load(Ordering::Relaxed) && {
        let _runtime = cpu.enter();
        // Without a task of its own, a panic would take the connection with it.
        AssertUnwindSafe(&mut run).catch_unwind().now_or_never().is_some()
    };
    docket.is_on_connection.store(false, Ordering::Relaxed);
    let mut input =
        Input { events, _hold, _task: (!has_ended).then_some(run).map(|run| AbortOnDropHandle::new(cpu.spawn(run))) };
    let columns = match input.next().await {
        Event::Columns(columns) => columns,
        Event::Ended(Err(error)) => return Err(error),
        Event::Batch(_) | Event::Ended(Ok(())) => return Err(crashed()),
    };
    let rows = stream::try_unfold(input, |mut input| async move {
        match input.next().await {
            Event::Batch(batch) => Ok(Some((batch, input))),
            Event::Ended(outcome) => outcome.map(|()| None),
            Event::Columns(_) => Err(crashed()),
        }
    });
    Ok(Reply::Rows { columns, rows: Box::pin(rows) })
}

/// Completes when a query has been at work for `allowance` in all, or at once with `None` if there is no such limit.
async fn used_up(allowance: Option<Duration>, mut waits: watch::Receiver<bool>) -> Option<()> {
    let mut left = allowance?;
    loop {
        let started = Instant::now();
        if left.is_zero() || timeout(left, waits.wait_for(|is_waiting| *is_waiting)).await.is_err() {
            return Some(());
        }
        left = left.saturating_sub(started.elapsed());
        waits.wait_for(|is_waiting| !is_waiting).await.ok()?;
    }
}

impl Request {
    /// Must come before any work that grows with the query or the data.
    pub async fn leave_connection(&self) {
        if self.docket.is_on_connection.load(Ordering::Relaxed) {
            tokio::task::yield_now().await;
        }
    }
}

impl Output {
    pub async fn send(
        &mut self,
        columns: SchemaRef,
        mut batches: BatchStream,
        mut slot: Slot<'_>,
    ) -> Result<(), QueryError> {
        let mut next = batches.try_next().await?;
        self.emit(Event::Columns(columns)).await?;
        while let Some(batch) = next {
            self.recorder.sent(batch.num_rows());
            let (is_full, sent) = (self.events.capacity() == 0, self.emit(Event::Batch(batch)));
            if is_full {
                let wait = async {
                    self.is_waiting.send_replace(true);
                    let outcome = sent.await;
                    self.is_waiting.send_replace(false);
                    outcome
                };
                slot.yield_during(wait).await?
            } else {
                sent.await?
            }
            next = batches.try_next().await?;
        }
        Ok(())
    }

    async fn emit(&self, event: Event) -> Result<(), QueryError> {
        self.events.send(event).await.map_err(|_| SqlState::QueryCanceled.error("the client went away"))
    }
}

impl Input {
    async fn next(&mut self) -> Event {
        self.events.recv().await.unwrap_or_else(|| Event::Ended(Err(crashed())))
    }
}

pub(super) fn crashed() -> QueryError {
    SqlState::InternalError.error("the query ended unexpectedly").with_hint("The server's log has the cause.")
}

pub(super) fn one_batch(batch: RecordBatch) -> Reply {
    Reply::Rows { columns: batch.schema(), rows: Box::pin(stream::iter([Ok(batch)])) }
}

pub(super) fn text_column(name: &str) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(name, DataType::Utf8, true)]))
}

pub(super) fn text_batch(name: &str, lines: Vec<String>) -> Result<RecordBatch, QueryError> {
    let batch = RecordBatch::try_new(text_column(name), vec![Arc::new(StringArray::from(lines))]);
    batch.map_err(|cause| SqlState::InternalError.error(cause.to_string()))
}
