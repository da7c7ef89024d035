//! One statement on Spark, as a stream that interrupts it when dropped.

use std::collections::VecDeque;
use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use futures::{Stream, stream};
use tonic::Streaming;
use uuid::Uuid;

use super::client::{Session, in_background};
use super::errors::Failure;
use super::proto::ExecutePlanResponse;

/// An interrupt can overtake its statement, so one that finds nothing is repeated after these pauses.
const INTERRUPT_PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(5)];

pub(super) struct Run {
    operation: Operation,
    responses: Streaming<ExecutePlanResponse>,
    decoded: VecDeque<RecordBatch>,
}

struct Operation {
    session: Arc<Session>,
    id: Uuid,
    has_ended: bool,
}

impl Run {
    /// Waits for the first batch, which Spark sends even where there are no rows.
    pub async fn start(session: Arc<Session>, sql: &str) -> Result<(SchemaRef, Self), Failure> {
        let mut operation = Operation { session, id: Uuid::new_v4(), has_ended: false };
        let responses = operation.session.execute(operation.id, sql).await;
        let responses = responses.map_err(|status| operation.failed(status.into()))?;
        let mut run = Self { operation, responses, decoded: VecDeque::new() };
        Ok((run.receive().await?.ok_or(Failure::CutShort)?, run))
    }

    pub fn batches(self) -> impl Stream<Item = Result<RecordBatch, Failure>> {
        stream::try_unfold(self, |mut run| async move {
            while run.decoded.is_empty() && run.receive().await?.is_some() {}
            Ok(run.decoded.pop_front().map(|batch| (batch, run)))
        })
    }

    /// Decodes the next message that has rows, and gives their schema. `None` at the end.
    async fn receive(&mut self) -> Result<Option<SchemaRef>, Failure> {
        while let Some(response) =
            self.responses.message().await.map_err(|status| self.operation.failed(status.into()))?
        {
            self.operation.has_ended |= response.metrics.is_some();
            let Some(batch) = response.arrow_batch else { continue };
            if response.server_side_session_id != self.operation.session.server_side_id {
                return Err(Failure::OtherSession);
            }
            let reader = StreamReader::try_new(Cursor::new(batch.data), None)?;
            let schema = reader.schema();
            self.decoded = reader.collect::<Result<_, _>>()?;
            return Ok(Some(schema));
        }
        // A proxy can end a stream cleanly at any point, which must not pass for the end of the rows.
        if self.operation.has_ended { Ok(None) } else { Err(Failure::CutShort) }
    }
}

impl Operation {
    fn failed(&mut self, failure: Failure) -> Failure {
        self.has_ended |= failure.condition().is_some();
        failure
    }
}

/// Spark goes on with a statement whose client has only hung up.
impl Drop for Operation {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let (session, id) = (self.session.clone(), self.id);
        in_background(async move {
            for pause in INTERRUPT_PAUSES {
                tokio::time::sleep(pause).await;
                if matches!(session.interrupt(id).await, Ok(true)) {
                    break;
                }
            }
        });
    }
}
