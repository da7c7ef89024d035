//! A session that speaks MySQL's dialect. Its statements are lowered, and then take the same steps as any other.

pub(super) mod information;
mod show;
mod statement;
mod variables;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use icepilot_protocols::{
    Backend, Client, Description, MysqlBackend, MysqlModes, MysqlSession, Process, Reply, Rows, Transaction,
};
use icepilot_sql::catalog::INFORMATION_SCHEMA;
use icepilot_sql::from_lake;
use icepilot_types::{QueryError, SqlState, Type, Zone};

use super::session::{LONG_TEXT_BYTES, MysqlRules, Parsed, Session, unsupported};
use super::stream::Pace;
use super::{Gateway, system};
use statement::Statement;
use variables::Variables;

pub struct Connection {
    session: Session,
    rules: MysqlRules,
    variables: Variables,
    process: Process,
    autocommit: bool,
    /// A namespace of the default catalog.
    database: Option<String>,
    /// Of the statement that is being run.
    pace: Pace,
}

impl MysqlBackend for Gateway {
    type Connection = Connection;

    fn connect(&self, client: Client, process: Process) -> Result<Connection, QueryError> {
        let (session, rules, variables) = (self.open(client)?, MysqlRules::default(), Variables::default());
        Ok(Connection { session, rules, variables, process, autocommit: true, database: None, pace: Pace::Engine })
    }
}

impl Connection {
    async fn run(&mut self, parsed: &Arc<Parsed>, parameters: &[ArrayRef]) -> Result<Reply, QueryError> {
        self.rules.prepare(&mut self.session, parsed, self.autocommit).await?;
        self.rules.execute(&mut self.session, parsed, parameters, self.pace).await
    }

    /// Without a value it returns to what it was at login.
    fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), QueryError> {
        self.session.set(name, value, false)
    }

    async fn set_autocommit(&mut self, is_on: bool) -> Result<(), QueryError> {
        if !std::mem::replace(&mut self.autocommit, is_on) && is_on {
            self.rules.commit(&mut self.session).await?;
        }
        Ok(())
    }

    async fn use_database(&mut self, name: &str) -> Result<(), QueryError> {
        let name = if name.eq_ignore_ascii_case(INFORMATION_SCHEMA) { INFORMATION_SCHEMA } else { name };
        if name != "public" && !system::is_reserved(name) {
            let request = self.session.request();
            let listing = request.shared.lake.listing(&request.identity.catalog).await;
            if !listing.map_err(|error| from_lake(&error))?.namespaces.iter().any(|listed| listed == name) {
                let hint = format!("A database is a namespace of catalog \"{}\".", request.identity.catalog);
                return Err(SqlState::InvalidSchemaName.error(format!("unknown database '{name}'")).with_hint(hint));
            }
        }
        self.enter(name.into())
    }

    fn enter(&mut self, database: String) -> Result<(), QueryError> {
        self.set("search_path", Some(&format!("\"{}\"", database.replace('"', "\"\""))))?;
        self.process.set_database(&database);
        self.database = Some(database);
        Ok(())
    }
}

#[async_trait]
impl icepilot_protocols::Session for Connection {
    type Statement = Statement;

    fn parse(&mut self, sql: &str) -> Result<Vec<Statement>, QueryError> {
        if sql.len() < LONG_TEXT_BYTES { self.parse_text(sql) } else { tokio::task::block_in_place(|| self.parse_text(sql)) }
    }

    async fn describe(&mut self, statement: &Statement, declared: &[Option<Type>]) -> Result<Description, QueryError> {
        self.describe_statement(statement, declared).await
    }

    async fn execute(&mut self, statement: &Statement, parameters: &[ArrayRef]) -> Result<Reply, QueryError> {
        self.pace = Pace::Engine;
        self.run_statement(statement, parameters).await
    }

    async fn copy_in(&mut self, _: &Statement, _: Rows) -> Result<u64, QueryError> {
        Err(unsupported("COPY"))
    }

    async fn settle(&mut self) -> Option<Result<Reply, QueryError>> {
        self.rules.settle(&mut self.session).await
    }

    /// A statement that failed has staged nothing, and in MySQL its transaction goes on.
    fn fail(&mut self) {}

    fn transaction(&self) -> Transaction {
        self.session.transaction()
    }

    fn time_zone(&self) -> Zone {
        self.session.time_zone()
    }

    fn reported_settings(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

#[async_trait]
impl MysqlSession for Connection {
    async fn use_database(&mut self, name: &str) -> Result<(), QueryError> {
        Self::use_database(self, name).await
    }

    async fn open(&mut self, statement: &Statement, parameters: &[ArrayRef]) -> Result<Reply, QueryError> {
        self.pace = Pace::Client;
        self.run_statement(statement, parameters).await
    }

    fn reset(&mut self) -> Result<(), QueryError> {
        self.rules.reset(&mut self.session);
        (self.variables, self.autocommit) = (Variables::default(), true);
        self.database.take().map_or(Ok(()), |database| self.enter(database))
    }

    fn modes(&self) -> MysqlModes {
        MysqlModes { autocommit: self.autocommit, no_backslash_escapes: self.variables.no_backslash_escapes() }
    }

    fn idle_timeout(&self) -> Option<Duration> {
        self.session.request().settings.timeout("idle_session_timeout")
    }
}
