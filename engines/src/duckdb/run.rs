//! One query on a thread of its own, as a stream that interrupts it when dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use adbc_core::options::OptionStatement;
use adbc_core::{Connection, Optionable, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedStatement};
use arrow::array::{RecordBatch, RecordBatchIterator};
use futures::{Stream, stream};
use tokio::sync::mpsc;

use super::access::Secret;
use super::database::{Database, run};
use super::scan::TemporaryTable;

/// DuckDB forgets an interrupt that arrives before it starts a query, so it is repeated.
const INTERRUPT_EVERY: Duration = Duration::from_millis(10);
/// Batches of up to 2,048 rows that may wait for the client.
const BUFFERED_BATCHES: usize = 8;

#[derive(Default)]
pub(super) struct Job {
    pub secrets: Vec<Secret>,
    pub tables: Vec<TemporaryTable>,
    pub sql: String,
}

/// An error is DuckDB's own message.
pub(super) fn start(database: Arc<Database>, job: Job) -> impl Stream<Item = Result<RecordBatch, String>> {
    let (sender, mut receiver) = mpsc::channel(BUFFERED_BATCHES);
    tokio::spawn(async move {
        if let Err(message) = supervise(&database, job, &sender).await {
            // If it can't be sent, the query was cancelled and the error is that interrupt.
            let _ = sender.send(Err(message)).await;
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

type Sender = mpsc::Sender<Result<RecordBatch, String>>;

async fn supervise(database: &Database, job: Job, sender: &Sender) -> Result<(), String> {
    let mut connection = database.connection().map_err(|error| error.message)?;
    let statement = connection.new_statement().map_err(|error| error.message)?;
    let (interrupt, batches) = (statement.get_cancel_handle(), sender.clone());
    let mut worker = tokio::task::spawn_blocking(move || work(connection, statement, job, &batches));
    tokio::select! {
        outcome = &mut worker => database.reuse(outcome.map_err(|panic| panic.to_string())??),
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

/// Secrets and tables are made in a transaction that never commits, so no other query sees them and none is left.
fn work(
    mut connection: ManagedConnection,
    statement: ManagedStatement,
    job: Job,
    batches: &Sender,
) -> Result<ManagedConnection, String> {
    // Two transactions can't create the same name.
    static SECRETS_MADE: AtomicU64 = AtomicU64::new(0);
    if job.secrets.is_empty() && job.tables.is_empty() {
        return execute(statement, &job.sql, batches).map(|()| connection);
    }
    run(&mut connection, "BEGIN").map_err(|error| error.message)?;
    for Secret(definition) in job.secrets {
        let sql = format!("CREATE TEMPORARY SECRET s{} {definition}", SECRETS_MADE.fetch_add(1, Ordering::Relaxed));
        // Its message could quote the secret.
        run(&mut connection, &sql).map_err(|_| "it refused the settings for S3")?;
    }
    for table in job.tables {
        ingest(&mut connection, table, batches).map_err(|error| error.message)?;
    }
    if batches.is_closed() {
        return Err("cancelled".into());
    }
    execute(statement, &job.sql, batches)?;
    run(&mut connection, "ROLLBACK").map_err(|error| error.message)?;
    Ok(connection)
}

/// Stops short once nobody waits for `batches`.
fn ingest(connection: &mut ManagedConnection, table: TemporaryTable, batches: &Sender) -> adbc_core::error::Result<()> {
    let mut statement = connection.new_statement()?;
    statement.set_option(OptionStatement::TargetTable, table.name.into())?;
    statement.set_option(OptionStatement::Temporary, "true".into())?;
    let (schema, batches) = (table.rows.schema(), batches.downgrade());
    let rows = table.rows.take_while(move |_| batches.upgrade().is_some_and(|batches| !batches.is_closed()));
    statement.bind_stream(Box::new(RecordBatchIterator::new(rows, schema)))?;
    statement.execute_update().map(drop)
}

fn execute(mut statement: ManagedStatement, sql: &str, batches: &Sender) -> Result<(), String> {
    statement.set_sql_query(sql).map_err(|error| error.message)?;
    for batch in statement.execute().map_err(|error| error.message)? {
        let batch = batch.map_err(|error| error.to_string())?;
        batches.blocking_send(Ok(batch)).map_err(|_| "cancelled")?;
    }
    Ok(())
}
