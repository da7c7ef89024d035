//! What only the MySQL protocol asks of the server behind it.

use std::time::Duration;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use icepilot_types::QueryError;

use super::Process;
use crate::{Backend, Client, Reply, Session};

pub trait MysqlBackend: Backend {
    type Connection: MysqlSession;

    /// Like [`Backend::open`], for a session that speaks MySQL's dialect.
    fn connect(&self, client: Client, process: Process) -> Result<Self::Connection, QueryError>;
}

/// The wire format holds prepared statements and their cursors.
#[async_trait]
pub trait MysqlSession: Session {
    async fn use_database(&mut self, name: &str) -> Result<(), QueryError>;

    /// Like [`Session::execute`], for rows that are fetched a few at a time. The statement's timeout stands still while
    /// they wait for the client.
    async fn open(&mut self, statement: &Self::Statement, parameters: &[ArrayRef]) -> Result<Reply, QueryError>;

    /// Returns to how it was at login, but stays in its database.
    fn reset(&mut self) -> Result<(), QueryError>;

    fn modes(&self) -> MysqlModes;

    /// How long the session's own settings let it be idle.
    fn idle_timeout(&self) -> Option<Duration>;
}

/// What a client is told with every answer.
#[derive(Clone, Copy, Debug)]
pub struct MysqlModes {
    pub autocommit: bool,
    /// Drivers quote their users' strings by it.
    pub no_backslash_escapes: bool,
}
