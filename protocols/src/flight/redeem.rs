//! Running a ticket's work. It is a task of its own, so that a cancel stops it even while the client reads nothing.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use icepilot_types::QueryError;
use tokio::sync::mpsc::{self, Sender};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::auth::Call;
use super::handles::{Query, Work};
use super::session::{FlightSession, Statement};
use super::status::{cancelled, internal, shutting_down, stalled};
use super::{results, update};
use crate::{Backend, Rows, Session};

/// The rows have the schema that was promised with the ticket. Dropping them, or the future, cancels the work.
pub async fn redeem<B: Backend>(call: Call<B>, ticket: &Bytes) -> Result<(SchemaRef, Rows), QueryError> {
    let cancel = call.session.host.shutdown.child_token();
    let cancel_if_dropped = cancel.clone().drop_guard();
    let work = call.session.handles.redeem(ticket, cancel.clone())?;
    let schema = work.schema()?;
    let (sender, mut receiver) = mpsc::channel(1);
    let promised = schema.clone();
    let task = tokio::spawn(async move {
        let (call, _ended) = (call, cancel.clone().drop_guard());
        let session = &call.session;
        match deliver(session, work, &promised, sender, cancel).await {
            Some(outcome) => session.attempt(future::ready(outcome)).await,
            None if session.host.shutdown.is_cancelled() => Err(shutting_down()),
            // To stop reading is no error of the transaction's.
            None => Err(cancelled()),
        }
    });
    let end = stream::once(async move {
        let _cancel_if_dropped = cancel_if_dropped;
        task.await.unwrap_or_else(|error| Err(internal(error)))
    });
    let failure = end.filter_map(|outcome| future::ready(outcome.err().map(Err)));
    let mut rows = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed().fuse();
    // Clients report an error better as the call's answer than in the middle of a stream.
    let first = rows.try_next().await?;
    Ok((schema, stream::iter(first.map(Ok)).chain(rows).boxed()))
}

/// `None` if it was cancelled.
async fn deliver<B: Backend>(
    flight: &FlightSession<B>,
    work: Work<Statement<B>>,
    promised: &SchemaRef,
    sender: Sender<RecordBatch>,
    mut cancel: CancellationToken,
) -> Option<Result<(), QueryError>> {
    let mut session = cancel.run_until_cancelled(flight.lock()).await?;
    let rows = match &work {
        Work::Metadata(metadata) => {
            let batch = cancel.run_until_cancelled(metadata.answer(&mut *session, &flight.host.limits)).await?;
            Ok(stream::iter([batch]).boxed())
        }
        Work::Query(Query { statement: Some(statement), parameters, .. }) if let [row] = &**parameters => {
            let reply = match cancel.run_until_cancelled(session.execute(statement, row)).await {
                Some(reply) => reply,
                None => {
                    // A `CALL` that commits all the same must say so.
                    cancel = CancellationToken::new();
                    session.settle().await?
                }
            };
            reply.and_then(update::outcome).map(|(_, rows)| rows)
        }
        Work::Query(_) => Ok(stream::empty().boxed()),
    };
    drop(session);
    let forward = async {
        let mut rows: Rows = rows?;
        while let Some(batch) = rows.try_next().await? {
            let sent = timeout(flight.host.limits.idle_timeout, sender.send(results::conform(&batch, promised)?)).await;
            if sent.map_err(|_| stalled())?.is_err() {
                break;
            }
        }
        Ok(())
    };
    cancel.run_until_cancelled(forward).await
}
