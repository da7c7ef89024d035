//! Simple and extended queries, and the statements and portals that they leave behind.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use icepilot_types::{QueryError, SqlState};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete, PortalSuspended};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::codec::{Failure, Output};
use super::copy;
use super::portal::{Portal, Prepared, Progress};
use super::request::{Bind, Format, Request, Target};
use super::rows::{self, Cursor, Fetched};
use super::watch::Watch;
use crate::{Reply, Rows, Session, Transaction};

const MAX_STATEMENTS: usize = 10_000;
const MAX_PORTALS: usize = 1000;
const UNNAMED: &str = "";

pub struct Queries<S: Session> {
    // Before the session, so that running queries are dropped first.
    portals: HashMap<String, Portal<S::Statement>>,
    statements: HashMap<String, Arc<Prepared<S::Statement>>>,
    pub session: S,
}

enum Outcome {
    Rows(SchemaRef, Rows),
    Done(&'static str),
    /// With the command tag.
    Changed(String),
}

impl<S: Session> Queries<S> {
    pub fn new(session: S) -> Self {
        Self { portals: HashMap::new(), statements: HashMap::new(), session }
    }

    /// An interruption drops the query that it runs, portal and all.
    pub async fn answer(
        &mut self,
        request: Request<'_>,
        watch: &mut Watch<'_>,
        output: &mut Output,
    ) -> Result<(), Failure> {
        match request {
            Request::Query(sql) => self.simple_query(sql, watch, output).await?,
            Request::Parse { name, sql, oids } => {
                watch.run(self.parse(name, sql, &oids)).await??;
                output.send(ParseComplete::new());
            }
            Request::Bind(bind) => {
                self.bind(&bind)?;
                output.send(BindComplete::new());
            }
            Request::Describe(target) => self.describe(&target, output)?,
            Request::Execute { portal, max_rows } => self.execute(portal, max_rows, watch, output).await?,
            Request::Close(target) => {
                match target {
                    Target::Statement(name) => drop(self.statements.remove(name)),
                    Target::Portal(name) => drop(self.portals.remove(name)),
                }
                output.send(CloseComplete::new());
            }
            Request::Flush => watch.run(output.flush()).await??,
            Request::Sync => {}
        }
        Ok(())
    }

    /// Outside a transaction block, portals last until the next `ReadyForQuery`.
    pub fn end_implicit_transaction(&mut self) {
        if self.session.transaction() == Transaction::Idle {
            self.portals.clear();
        }
    }

    async fn simple_query(&mut self, sql: &str, watch: &mut Watch<'_>, output: &mut Output) -> Result<(), Failure> {
        self.statements.remove(UNNAMED);
        self.portals.remove(UNNAMED);
        let statements = self.session.parse(sql)?;
        if statements.is_empty() {
            output.send(EmptyQueryResponse::new());
        }
        for statement in &statements {
            match self.start(statement, &[], watch, output).await? {
                Outcome::Rows(columns, rows) => {
                    let formats = vec![Format::Text; columns.fields().len()];
                    output.send(rows::describe(&columns, &formats)?);
                    let zone = self.session.time_zone();
                    let fetched = watch.run(Cursor::new(rows).fetch(None, &formats, &zone, output)).await??;
                    send_end(fetched, output);
                }
                Outcome::Done(tag) => output.send(CommandComplete::new(tag.to_owned())),
                Outcome::Changed(tag) => output.send(CommandComplete::new(tag)),
            }
        }
        Ok(())
    }

    async fn parse(&mut self, name: &str, sql: &str, oids: &[u32]) -> Result<(), QueryError> {
        if name == UNNAMED {
            self.statements.remove(UNNAMED);
        } else if self.statements.contains_key(name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(SqlState::DuplicatePreparedStatement.error(message));
        } else if self.statements.len() >= MAX_STATEMENTS {
            return Err(too_many(MAX_STATEMENTS, "prepared statements"));
        }
        let prepared = Prepared::new(&mut self.session, sql, oids).await?;
        self.statements.insert(name.to_owned(), Arc::new(prepared));
        Ok(())
    }

    fn bind(&mut self, bind: &Bind) -> Result<(), QueryError> {
        if bind.portal != UNNAMED && self.portals.contains_key(bind.portal) {
            return Err(SqlState::DuplicateCursor.error(format!("portal \"{}\" already exists", bind.portal)));
        }
        if bind.portal != UNNAMED && self.portals.len() >= MAX_PORTALS {
            return Err(too_many(MAX_PORTALS, "portals"));
        }
        let prepared = self.statements.get(bind.statement).ok_or_else(|| no_statement(bind.statement))?;
        let portal = Portal::new(prepared.clone(), bind, &self.session.time_zone())?;
        self.portals.insert(bind.portal.to_owned(), portal);
        Ok(())
    }

    fn describe(&self, target: &Target, output: &mut Output) -> Result<(), QueryError> {
        let (prepared, formats) = match *target {
            Target::Statement(name) => {
                let prepared = self.statements.get(name).ok_or_else(|| no_statement(name))?;
                output.send(ParameterDescription::new(prepared.parameter_oids()));
                (prepared, vec![Format::Text; prepared.column_count()])
            }
            Target::Portal(name) => {
                let portal = self.portals.get(name).ok_or_else(|| no_portal(name))?;
                (&portal.prepared, portal.formats.clone())
            }
        };
        match &prepared.columns {
            Some(columns) => output.send(rows::describe(columns, &formats)?),
            None => output.send(NoData::new()),
        }
        Ok(())
    }

    async fn execute(
        &mut self,
        name: &str,
        max_rows: Option<usize>,
        watch: &mut Watch<'_>,
        output: &mut Output,
    ) -> Result<(), Failure> {
        // It is out of the map while it runs, so that an error or a cancel drops its rows.
        let (name, mut portal) = self.portals.remove_entry(name).ok_or_else(|| no_portal(name))?;
        let mut cursor = match (portal.progress, &portal.prepared.statement) {
            (_, None) => {
                output.send(EmptyQueryResponse::new());
                self.portals.insert(name, Portal { progress: Progress::Bound(Vec::new()), ..portal });
                return Ok(());
            }
            (Progress::Bound(parameters), Some(statement)) => {
                match self.start(statement, &parameters, watch, output).await? {
                    Outcome::Rows(columns, rows) => {
                        portal.prepared.check_columns(&columns)?;
                        Cursor::new(rows)
                    }
                    Outcome::Done(tag) => {
                        output.send(CommandComplete::new(tag.to_owned()));
                        return Ok(());
                    }
                    Outcome::Changed(tag) => {
                        output.send(CommandComplete::new(tag));
                        self.portals.insert(name, Portal { progress: Progress::Finished, ..portal });
                        return Ok(());
                    }
                }
            }
            (Progress::Finished, _) => {
                let message = format!("portal \"{name}\" cannot be run");
                return Err(SqlState::ObjectNotInPrerequisiteState.error(message).into());
            }
            (Progress::Started(_), _) if self.session.transaction() == Transaction::Failed => {
                let message = "current transaction is aborted, commands ignored until end of transaction block";
                return Err(SqlState::InFailedSqlTransaction.error(message).into());
            }
            (Progress::Started(cursor), _) => cursor,
        };
        let zone = self.session.time_zone();
        let fetched = watch.run(cursor.fetch(max_rows, &portal.formats, &zone, output)).await??;
        send_end(fetched, output);
        portal.progress = Progress::Started(cursor);
        self.portals.insert(name, portal);
        Ok(())
    }

    /// Runs a statement, and applies what it does to statements and portals.
    async fn start(
        &mut self,
        statement: &S::Statement,
        parameters: &[ArrayRef],
        watch: &mut Watch<'_>,
        output: &mut Output,
    ) -> Result<Outcome, Failure> {
        let was_in_block = self.session.transaction() != Transaction::Idle;
        let mut reply = match watch.run(self.session.execute(statement, parameters)).await {
            Err(Failure::Error(cancelled)) => self.session.settle().await.ok_or(cancelled)??,
            outcome => outcome??,
        };
        if let Reply::CopyIn { columns, format } = reply {
            reply = copy::receive(&mut self.session, statement, (columns, format), watch, output).await?;
        }
        if was_in_block && self.session.transaction() == Transaction::Idle {
            self.portals.clear();
        }
        Ok(match reply {
            Reply::Rows { columns, rows } => Outcome::Rows(columns, rows),
            Reply::Done(tag) => Outcome::Done(tag),
            // The 0 is where PostgreSQL once gave the new row's oid.
            Reply::Changed { command: "INSERT", rows } => Outcome::Changed(format!("INSERT 0 {rows}")),
            Reply::Changed { command, rows } => Outcome::Changed(format!("{command} {rows}")),
            Reply::CopyIn { .. } => return Err(SqlState::InternalError.error("COPY asked for its rows twice").into()),
            Reply::Deallocate(Some(name)) => {
                self.statements.remove(&name).ok_or_else(|| no_statement(&name))?;
                Outcome::Done("DEALLOCATE")
            }
            Reply::Deallocate(None) => {
                self.statements.retain(|name, _| name == UNNAMED);
                Outcome::Done("DEALLOCATE ALL")
            }
            Reply::Discard => {
                self.statements.retain(|name, _| name == UNNAMED);
                self.portals.clear();
                Outcome::Done("DISCARD ALL")
            }
        })
    }
}

fn send_end(fetched: Fetched, output: &mut Output) {
    match fetched {
        Fetched::All { rows } => output.send(CommandComplete::new(format!("SELECT {rows}"))),
        Fetched::UpToLimit => output.send(PortalSuspended::new()),
    }
}

fn no_statement(name: &str) -> QueryError {
    SqlState::InvalidSqlStatementName.error(format!("prepared statement \"{name}\" does not exist"))
}

fn no_portal(name: &str) -> QueryError {
    SqlState::InvalidCursorName.error(format!("portal \"{name}\" does not exist"))
}

fn too_many(limit: usize, things: &str) -> QueryError {
    SqlState::ProgramLimitExceeded
        .error(format!("a session can hold at most {limit} {things}"))
        .with_hint("Close those that are no longer needed.")
}
