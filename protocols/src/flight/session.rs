//! One client's session, with its prepared statements and its tickets.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use icepilot_types::{QueryError, SqlState, Type};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::parameters::Row;
use super::status::shutting_down;
use super::{parameters, results, update};
use crate::{Description, Rows, Session};

const MAX_HANDLES: u64 = 1024;
const STATEMENT_IDLE_TIME: Duration = Duration::from_secs(12 * 60 * 60);
const TICKET_IDLE_TIME: Duration = Duration::from_secs(10 * 60);

pub struct FlightSession<S: Session> {
    pub user: String,
    /// Held while a statement starts, and not while its rows stream.
    session: Arc<Mutex<S>>,
    shutdown: CancellationToken,
    prepared: Cache<Bytes, Query<S::Statement>>,
    tickets: Cache<Bytes, Query<S::Statement>>,
}

#[derive(Clone)]
pub struct Query<T> {
    /// `None` if there is nothing to run.
    statement: Option<T>,
    /// What the client was last told.
    pub description: Description,
    /// The statement runs once for each row.
    parameters: Arc<[Row]>,
}

impl<T> Query<T> {
    /// Empty for a statement without rows, which is how JDBC knows an update.
    pub fn schema(&self) -> SchemaRef {
        self.description.columns.clone().unwrap_or_else(|| Arc::new(Schema::empty()))
    }

    fn check_bound(&self) -> Result<(), QueryError> {
        self.parameters.iter().try_for_each(|row| parameters::check_count(row.len(), self.description.parameters.len()))
    }
}

impl<S: Session> FlightSession<S> {
    pub fn new(user: String, session: S, shutdown: CancellationToken) -> Self {
        let handles = |idle_time| {
            let handles = Cache::builder().max_capacity(MAX_HANDLES).eviction_policy(EvictionPolicy::lru());
            handles.time_to_idle(idle_time).build()
        };
        let (prepared, tickets) = (handles(STATEMENT_IDLE_TIME), handles(TICKET_IDLE_TIME));
        Self { user, session: Arc::new(Mutex::new(session)), shutdown, prepared, tickets }
    }

    /// Runs one call's work, so that a shutdown ends it and the session hears of its error.
    pub async fn attempt<T>(&self, work: impl Future<Output = Result<T, QueryError>>) -> Result<T, QueryError> {
        let outcome = self.shutdown.run_until_cancelled(work).await.ok_or_else(shutting_down)?;
        if outcome.is_err() {
            self.session.lock().await.fail();
        }
        outcome
    }

    pub async fn parse(&self, sql: &str) -> Result<Query<S::Statement>, QueryError> {
        let mut session = self.session.lock().await;
        let mut statements = session.parse(sql)?;
        let statement = statements.pop();
        if !statements.is_empty() {
            return Err(SqlState::SyntaxError.error("a Flight SQL call takes only one statement"));
        }
        let description = match &statement {
            Some(statement) => session.describe(statement, &[]).await?,
            None => Description { parameters: Vec::new(), columns: None },
        };
        Ok(Query { statement, description, parameters: parameters::none().into() })
    }

    /// Returns the statement's handle.
    pub fn prepare(&self, query: Query<S::Statement>) -> Bytes {
        keep(&self.prepared, query)
    }

    pub fn close(&self, handle: &Bytes) {
        self.prepared.invalidate(handle);
    }

    /// The values stay bound until others replace them. If they are refused, none are bound.
    pub async fn bind(&self, handle: &Bytes, rows: Result<Vec<Row>, QueryError>) -> Result<(), QueryError> {
        let query = Query { parameters: parameters::none().into(), ..self.find_prepared(handle)? };
        self.prepared.insert(handle.clone(), query.clone());
        let zone = self.session.lock().await.time_zone();
        let rows = rows?;
        if rows.len() != 1 && query.description.columns.is_some() {
            return Err(SqlState::FeatureNotSupported
                .error("a query takes exactly one row of parameters")
                .with_hint("Execute the statement once for each row."));
        }
        let converted = rows.iter().map(|row| parameters::convert(row, &query.description.parameters, &zone));
        let parameters = converted.collect::<Result<_, _>>()?;
        self.prepared.insert(handle.clone(), Query { parameters, ..query });
        Ok(())
    }

    /// Describes a prepared statement afresh, since its columns depend on its parameters' types and on the tables.
    pub async fn bound(&self, handle: &Bytes) -> Result<Query<S::Statement>, QueryError> {
        let mut query = self.find_prepared(handle)?;
        if let Some(statement) = &query.statement {
            let first = query.parameters.iter().take(1).flatten();
            let declared: Vec<_> = first.map(|value| Type::from_arrow(value.data_type())).collect();
            query.description = self.session.lock().await.describe(statement, &declared).await?;
        }
        Ok(query)
    }

    /// A query waits for its ticket to be redeemed. A statement without rows runs now, as its ticket may never be.
    pub async fn issue_ticket(&self, mut query: Query<S::Statement>) -> Result<Bytes, QueryError> {
        query.check_bound()?;
        if query.description.columns.is_none() {
            self.update(&query).await?;
            query.statement = None;
        }
        Ok(keep(&self.tickets, query))
    }

    /// The rows have the schema that was promised with the ticket.
    pub async fn redeem(self: &Arc<Self>, ticket: &Bytes) -> Result<(SchemaRef, Rows), QueryError> {
        let query = self.tickets.remove(ticket).ok_or_else(|| {
            SqlState::InvalidCursorName
                .error("the ticket is unknown, used or expired")
                .with_hint("Run the query again.")
        })?;
        let schema = query.schema();
        let rows = self.start(&query).await?;
        let batches = stream::try_unfold((self.clone(), schema.clone(), rows), |(session, schema, mut rows)| async {
            let next = async { rows.try_next().await?.map(|batch| results::conform(&batch, &schema)).transpose() };
            let batch = session.attempt(next).await?;
            Ok(batch.map(|batch| (batch, (session, schema, rows))))
        });
        Ok((schema, batches.boxed()))
    }

    /// Runs a statement to its end, discards any rows, and returns how many it changed.
    pub async fn update(&self, query: &Query<S::Statement>) -> Result<i64, QueryError> {
        query.check_bound()?;
        let Some(statement) = &query.statement else { return Ok(0) };
        let session = self.session.clone().lock_owned().await;
        let changed = update::run(session, statement.clone(), query.parameters.clone()).await?;
        Ok(changed.try_into().unwrap_or(i64::MAX))
    }

    async fn start(&self, query: &Query<S::Statement>) -> Result<Rows, QueryError> {
        let (Some(statement), [parameters]) = (&query.statement, &*query.parameters) else {
            return Ok(stream::empty().boxed());
        };
        let reply = self.session.lock().await.execute(statement, parameters).await?;
        update::outcome(reply).map(|(_, rows)| rows)
    }

    fn find_prepared(&self, handle: &Bytes) -> Result<Query<S::Statement>, QueryError> {
        self.prepared.get(handle).ok_or_else(|| {
            SqlState::InvalidSqlStatementName
                .error("the prepared statement is unknown, closed or expired")
                .with_hint("Prepare the statement again.")
        })
    }
}

fn keep<T: Clone + Send + Sync + 'static>(handles: &Cache<Bytes, T>, value: T) -> Bytes {
    let handle = Bytes::copy_from_slice(&rand::random::<[u8; 16]>());
    handles.insert(handle.clone(), value);
    handle
}
