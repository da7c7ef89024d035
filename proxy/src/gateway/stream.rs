//! A query runs as a task on the CPU runtime, and its rows cross to the client's connection by a short channel.
//!
//! The task waits while the channel is full, and is aborted when the client lets go.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use icepilot_protocols::Reply;
use icepilot_router::{BatchStream, Slot};
use icepilot_sql::{ExplainOptions, Query};
use icepilot_types::{QueryError, SqlState};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::record::Recorder;
use super::request::Request;

pub(super) const EXPLAIN_COLUMN: &str = "QUERY PLAN";
const BUFFERED_EVENTS: usize = 4;

/// The task's end of the channel.
pub(super) struct Output {
    pub recorder: Recorder,
    events: mpsc::Sender<Event>,
}

enum Event {
    Columns(SchemaRef),
    Batch(RecordBatch),
    Ended(Result<(), QueryError>),
}

/// The client's end of the channel.
struct Input {
    events: mpsc::Receiver<Event>,
    _task: AbortOnDropHandle<()>,
}

/// Returns once the query has its first rows, or has failed.
pub(super) async fn start(
    request: Request,
    query: Query,
    explain: Option<ExplainOptions>,
    parameters: Vec<ArrayRef>,
    recorder: Recorder,
) -> Result<Reply, QueryError> {
    let (sender, events) = mpsc::channel(BUFFERED_EVENTS);
    let cpu = request.identity.group.cpu.clone();
    let task = cpu.spawn(async move {
        let mut output = Output { recorder, events: sender };
        let work = async {
            let Some(options) = explain else { return request.run(&query, &parameters, &mut output).await };
            let lines = request.explain(&query, &parameters, options, &mut output.recorder).await?;
            let lines = lines.into_iter().map(|line| request.identity.group.guards.conceal(line)).collect();
            output
                .send(
                    text_column(EXPLAIN_COLUMN),
                    stream::iter([text_batch(EXPLAIN_COLUMN, lines)]).boxed(),
                    Slot::default(),
                )
                .await
        };
        let outcome = request.in_time(work).await;
        // Recorded first, so that a client that has seen the end finds the query in `icepilot.queries`.
        output.recorder.finish(outcome.as_ref().err());
        let _ = output.events.send(Event::Ended(outcome)).await;
    });
    let mut input = Input { events, _task: AbortOnDropHandle::new(task) };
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
                slot.yield_during(sent).await?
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
