//! A session's prepared statements and tickets. They are random, and mean nothing in any other session.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use icepilot_types::{QueryError, SqlState};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::metadata::Metadata;
use super::parameters::{self, Row};
use super::results::annotate;
use crate::{Description, Limits};

const MAX_TICKETS: usize = 1024;
const TICKET_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// Of the text and parameters of prepared statements, and again of those of tickets.
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Query<T> {
    /// `None` if there is nothing to run.
    pub statement: Option<T>,
    /// What the client was last told.
    pub description: Description,
    /// The statement runs once for each row.
    pub parameters: Arc<[Row]>,
    pub text_bytes: usize,
    pub parameter_bytes: usize,
}

/// What a ticket stands for.
pub enum Work<T> {
    Query(Query<T>),
    Metadata(Metadata),
}

pub struct Handles<T> {
    limits: Limits,
    prepared: Mutex<Prepared<T>>,
    tickets: Mutex<Tickets<T>>,
}

struct Prepared<T> {
    queries: HashMap<Bytes, Query<T>>,
    bytes: usize,
}

struct Tickets<T> {
    /// The oldest is first.
    unused: VecDeque<Ticket<T>>,
    /// A token is cancelled when its stream ends, too.
    running: HashMap<Bytes, CancellationToken>,
}

struct Ticket<T> {
    handle: Bytes,
    work: Work<T>,
    bytes: usize,
    issued: Instant,
}

impl<T> Query<T> {
    /// Empty for a statement without rows, which is how JDBC knows an update.
    pub fn schema(&self) -> SchemaRef {
        let fields = self.description.columns.iter().flat_map(|columns| columns.fields().iter());
        Arc::new(Schema::new(fields.map(|field| annotate(field, Vec::new())).collect::<Vec<_>>()))
    }

    pub fn check_bound(&self) -> Result<(), QueryError> {
        self.parameters.iter().try_for_each(|row| parameters::check_count(row.len(), self.description.parameters.len()))
    }

    fn bytes(&self) -> usize {
        self.text_bytes + self.parameter_bytes
    }
}

impl<T> Work<T> {
    pub fn schema(&self) -> Result<SchemaRef, QueryError> {
        match self {
            Self::Query(query) => Ok(query.schema()),
            Self::Metadata(metadata) => metadata.schema(),
        }
    }
}

impl<T: Clone> Handles<T> {
    pub fn new(limits: Limits) -> Self {
        let prepared = Mutex::new(Prepared { queries: HashMap::new(), bytes: 0 });
        Self { limits, prepared, tickets: Mutex::new(Tickets { unused: VecDeque::new(), running: HashMap::new() }) }
    }

    pub fn prepare(&self, query: Query<T>) -> Result<Bytes, QueryError> {
        let (mut prepared, handle) = (self.prepared.lock(), new_handle());
        if prepared.queries.len() >= self.limits.statements {
            return Err(too_many(format!("{} prepared statements", self.limits.statements)));
        }
        prepared.keep(handle.clone(), query, 0).map(|()| handle)
    }

    pub fn prepared(&self, handle: &Bytes) -> Result<Query<T>, QueryError> {
        self.prepared.lock().queries.get(handle).cloned().ok_or_else(unknown_statement)
    }

    /// Returns the statement with its new parameters.
    pub fn bind(&self, handle: &Bytes, rows: Vec<Row>, parameter_bytes: usize) -> Result<Query<T>, QueryError> {
        let mut prepared = self.prepared.lock();
        let old = prepared.queries.get(handle).ok_or_else(unknown_statement)?;
        let (query, freed) = (Query { parameters: rows.into(), parameter_bytes, ..old.clone() }, old.bytes());
        prepared.keep(handle.clone(), query.clone(), freed).map(|()| query)
    }

    pub fn close(&self, handle: &Bytes) {
        let mut prepared = self.prepared.lock();
        prepared.bytes -= prepared.queries.remove(handle).map_or(0, |query| query.bytes());
    }

    /// Old tickets make room, since clients can't hand back those that they won't use.
    pub fn issue(&self, work: Work<T>) -> Bytes {
        let bytes = match &work {
            Work::Query(query) => query.bytes(),
            Work::Metadata(metadata) => metadata.bytes(),
        };
        let (mut tickets, handle) = (self.tickets.lock(), new_handle());
        let unused = &mut tickets.unused;
        let mut total = bytes + unused.iter().map(|ticket| ticket.bytes).sum::<usize>();
        while let Some(oldest) = unused.front()
            && (unused.len() >= MAX_TICKETS || total > MAX_BYTES || oldest.is_expired())
        {
            total -= oldest.bytes;
            unused.pop_front();
        }
        unused.push_back(Ticket { handle: handle.clone(), work, bytes, issued: Instant::now() });
        handle
    }

    /// A ticket works once. `cancel` is to stop its work, and must be cancelled when that ends.
    pub fn redeem(&self, handle: &Bytes, cancel: CancellationToken) -> Result<Work<T>, QueryError> {
        let mut tickets = self.tickets.lock();
        tickets.running.retain(|_, cancel| !cancel.is_cancelled());
        if tickets.running.len() >= self.limits.cursors {
            return Err(too_many(format!("{} results that are being read", self.limits.cursors)));
        }
        let work = tickets.take(handle).ok_or_else(unknown_ticket)?;
        tickets.running.insert(handle.clone(), cancel);
        Ok(work)
    }

    /// Returns whether that was in time. A write that was sent as a query has run already.
    pub fn cancel(&self, handle: &Bytes) -> Result<bool, QueryError> {
        let mut tickets = self.tickets.lock();
        if let Some(work) = tickets.take(handle) {
            return Ok(!matches!(work, Work::Query(Query { statement: None, .. })));
        }
        let running = tickets.running.remove(handle).filter(|cancel| !cancel.is_cancelled());
        running.ok_or_else(unknown_ticket)?.cancel();
        Ok(true)
    }

    pub fn cancel_all(&self) {
        self.tickets.lock().running.values().for_each(CancellationToken::cancel);
    }
}

impl<T> Prepared<T> {
    fn keep(&mut self, handle: Bytes, query: Query<T>, freed_bytes: usize) -> Result<(), QueryError> {
        let bytes = self.bytes - freed_bytes + query.bytes();
        if bytes > MAX_BYTES {
            return Err(too_many(format!("{} MiB of prepared statements and their parameters", MAX_BYTES >> 20)));
        }
        self.bytes = bytes;
        self.queries.insert(handle, query);
        Ok(())
    }
}

impl<T> Tickets<T> {
    fn take(&mut self, handle: &Bytes) -> Option<Work<T>> {
        let position = self.unused.iter().rposition(|ticket| ticket.handle == *handle && !ticket.is_expired())?;
        self.unused.remove(position).map(|ticket| ticket.work)
    }
}

impl<T> Ticket<T> {
    fn is_expired(&self) -> bool {
        self.issued.elapsed() > TICKET_LIFETIME
    }
}

pub fn new_handle() -> Bytes {
    Bytes::copy_from_slice(&rand::random::<[u8; 16]>())
}

fn too_many(most: String) -> QueryError {
    SqlState::ProgramLimitExceeded
        .error(format!("a session can have at most {most}"))
        .with_hint("Close those that are no longer needed.")
}

fn unknown_statement() -> QueryError {
    SqlState::InvalidSqlStatementName
        .error("the prepared statement is unknown or closed")
        .with_hint("Prepare the statement again.")
}

fn unknown_ticket() -> QueryError {
    SqlState::InvalidCursorName
        .error("the ticket is unknown, used, cancelled or expired")
        .with_hint("Run the query again.")
}
