//! What a wire format asks of the server behind it.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::Stream;
use icepilot_access::{Logins, Principal};
use icepilot_types::{CopyFormat, CursorOptions, Direction, QueryError, Type, Zone};
use tokio::sync::mpsc;

use crate::{Relay, Tls};

/// Pulled as fast as the client reads. Dropping it stops the engine's work.
pub type Rows = Pin<Box<dyn Stream<Item = Result<RecordBatch, QueryError>> + Send>>;

pub trait Backend: Send + Sync + 'static {
    type Session: Session;

    /// These two follow the config, so ask for each connection.
    fn logins(&self) -> Arc<Logins>;
    fn tls(&self) -> Option<Tls>;

    /// `None` if the server has no replicas.
    fn relay(&self) -> Option<Relay>;

    fn open(&self, client: Client) -> Result<Self::Session, QueryError>;
}

#[derive(Clone, Debug)]
pub struct Client {
    pub principal: Arc<Principal>,
    pub protocol: Protocol,
    /// The catalog that names default to.
    pub database: Option<String>,
    /// As if by `SET`, and what `RESET` returns to.
    pub settings: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Postgres,
    Flight,
    Mysql,
    Mcp,
    /// The admin API, and with it the console.
    Api,
    /// For what icepilot asks itself.
    Internal,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Flight => "flight",
            Self::Mysql => "mysql",
            Self::Mcp => "mcp",
            Self::Api => "api",
            Self::Internal => "internal",
        }
    }
}

#[async_trait]
pub trait Session: Send + 'static {
    type Statement: Clone + Send + Sync + 'static;

    /// Splits and parses `sql`. With only comments and semicolons there are no statements.
    fn parse(&mut self, sql: &str) -> Result<Vec<Self::Statement>, QueryError>;

    /// Finds a statement's types and runs nothing. `declared` has the parameter types that the client gave, if any.
    async fn describe(
        &mut self,
        statement: &Self::Statement,
        declared: &[Option<Type>],
    ) -> Result<Description, QueryError>;

    /// Each parameter is an array of one value in a [`Type::to_arrow`] type, or of `DataType::Null` for an untyped NULL.
    /// Dropping the future cancels the statement.
    async fn execute(&mut self, statement: &Self::Statement, parameters: &[ArrayRef]) -> Result<Reply, QueryError>;

    /// Completes a statement that answered [`Reply::CopyIn`], and returns how many rows it loaded. If `rows` ends in
    /// an error, or the future is dropped before they end, none are.
    async fn copy_in(&mut self, statement: &Self::Statement, rows: Rows) -> Result<u64, QueryError>;

    /// Called after a cancel has dropped `execute` or `copy_in`. A write that had begun to commit can't be taken
    /// back, so its real outcome is the client's answer. `None` means that nothing was being written.
    async fn settle(&mut self) -> Option<Result<Reply, QueryError>>;

    /// Called for every error that the client is sent. It aborts a transaction block, if one is open.
    fn fail(&mut self);

    fn transaction(&self) -> Transaction;

    /// The zone in which `timestamptz` is written and read as text.
    fn time_zone(&self) -> Zone;

    /// The settings that Postgres clients are told of, at login and whenever they change.
    fn reported_settings(&self) -> Vec<(&'static str, String)>;
}

/// What only the Postgres protocol asks of a session. That wire format holds prepared statements and cursors, and knows
/// where an implicit transaction ends.
#[async_trait]
pub trait PostgresSession: Session {
    fn command(&self, statement: &Self::Statement) -> Command<Self::Statement>;

    /// Called before each statement, and refuses one that a failed transaction ignores. Unless it `is_last`, the
    /// statement is part of a transaction that lasts until [`Self::commit_implicit`] or [`Session::fail`].
    /// Not safe to cancel.
    async fn enter(&mut self, statement: &Self::Statement, is_last: bool) -> Result<(), QueryError>;

    /// Does nothing if no implicit transaction is open. Not safe to cancel.
    async fn commit_implicit(&mut self) -> Result<(), QueryError>;

    /// Ends a transaction whose `COMMIT` can't go ahead.
    fn roll_back(&mut self);

    /// Runs a query whose rows are fetched a few at a time. Its timeout stands still while they wait for the client.
    async fn open(&mut self, query: &Self::Statement, parameters: &[ArrayRef])
    -> Result<(SchemaRef, Rows), QueryError>;

    /// The parameter types that a [`Command::Prepare`] lists.
    async fn declared_types(&mut self, prepare: &Self::Statement) -> Result<Vec<Type>, QueryError>;

    /// The values that a [`Command::Execute`] gives to parameters of these types.
    async fn arguments(&mut self, execute: &Self::Statement, types: &[Type]) -> Result<Vec<ArrayRef>, QueryError>;

    /// Of the statement that was last executed.
    fn take_warning(&mut self) -> Option<QueryError>;

    /// What statements tell the client while they run, from now on.
    fn notices(&mut self) -> mpsc::Receiver<QueryError>;

    /// How long the session's own settings let it be idle, in the state that it is in.
    fn idle_timeout(&self) -> Option<Duration>;

    fn process_id(&self) -> i32;

    /// For the rows of cursors that are too many for memory.
    fn spill_folder(&self) -> PathBuf;
}

/// What a statement means to the wire format. From `Prepare` on, the session leaves it the whole work.
pub enum Command<Statement> {
    Query,
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    Other,
    Prepare {
        name: String,
        statement: Statement,
        text_bytes: usize,
    },
    Execute(String),
    Declare {
        name: String,
        options: CursorOptions,
        query: Statement,
    },
    Fetch {
        name: String,
        direction: Direction,
    },
    Move {
        name: String,
        direction: Direction,
    },
    /// `None` is `ALL`.
    Close(Option<String>),
    CopyOut {
        query: Statement,
        format: CopyFormat,
    },
}

#[derive(Clone, Debug)]
pub struct Description {
    pub parameters: Vec<Type>,
    /// `None` if the statement returns no rows. Every field is nullable, and names may repeat.
    pub columns: Option<SchemaRef>,
}

pub enum Reply {
    Rows {
        columns: SchemaRef,
        rows: Rows,
    },
    /// With the command tag, such as `BEGIN`.
    Done(&'static str),
    /// With the command, such as `INSERT`, and how many rows it changed.
    Changed {
        command: &'static str,
        rows: u64,
    },
    /// `COPY FROM STDIN` is ready for rows of these columns, which go to [`Session::copy_in`].
    CopyIn {
        columns: SchemaRef,
        format: CopyFormat,
    },
    /// `DEALLOCATE`: prepared statements belong to the wire format. `None` is `ALL`.
    Deallocate(Option<String>),
    /// `DISCARD ALL`: the session has reset itself, and the wire format drops its statements and portals.
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transaction {
    Idle,
    Open,
    Failed,
}
