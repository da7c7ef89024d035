//! One query on a thread of its own, as a stream that interrupts it when dropped.

use std::sync::Arc;
use std::time::Duration;

use adbc_core::{Connection, Statement};
use adbc_driver_manager::ManagedStatement;
use arrow::array::RecordBatch;
use futures::{Stream, stream};
use tokio::sync::mpsc;

use super::database::Database;

/// DuckDB forgets an interrupt that arrives before it starts a query, so it is repeated.
const INTERRUPT_EVERY: Duration = Duration::from_millis(10);
/// Batches of up to 2,048 rows that may wait for the client.
const BUFFERED_BATCHES: usize = 8;

/// An error is DuckDB's own message.
pub(super) fn start(database: Arc<Database>, sql: String) -> impl Stream<Item = Result<RecordBatch, String>> {
    let (sender, mut receiver) = mpsc::channel(BUFFERED_BATCHES);
    tokio::spawn(async move {
        if let Err(message) = supervise(&database, sql, &sender).await {
            // If it can't be sent, the query was cancelled and the error is that interrupt.
            let _ = sender.send(Err(message)).await;
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

type Sender = mpsc::Sender<Result<RecordBatch, String>>;

async fn supervise(database: &Database, sql: String, sender: &Sender) -> Result<(), String> {
    let mut connection = database.connection().map_err(|error| error.message)?;
    let statement = connection.new_statement().map_err(|error| error.message)?;
    let (interrupt, batches) = (statement.get_cancel_handle(), sender.clone());
    let mut worker = tokio::task::spawn_blocking(move || execute(statement, &sql, &batches));
    tokio::select! {
        outcome = &mut worker => {
            outcome.map_err(|panic| panic.to_string())??;
            database.reuse(connection);
        }
        () = sender.closed() => loop {
            // It fails only when the query has already ended.
            let _ = interrupt.try_cancel();
            if tokio::time::timeout(INTERRUPT_EVERY, &mut worker).await.is_ok() {
                break;
            }
        },
    }
    Ok(())
}

fn execute(mut statement: ManagedStatement, sql: &str, batches: &Sender) -> Result<(), String> {
    statement.set_sql_query(sql).map_err(|error| error.message)?;
    for batch in statement.execute().map_err(|error| error.message)? {
        let batch = batch.map_err(|error| error.to_string())?;
        batches.blocking_send(Ok(batch)).map_err(|_| "cancelled")?;
    }
    Ok(())
}
