//! Simple and extended queries, and the implicit transaction that lasts to the end of a string or to a `Sync`.

use arrow::datatypes::SchemaRef;
use icepilot_types::{QueryError, SqlState};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete, PortalSuspended};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::codec::{Failure, Output};
use super::commands::{Outcome, Step};
use super::cursor::{ALL, Cursor, Sink};
use super::portals::{Portal, Portals, Progress, cannot_run};
use super::request::{Bind, Format, Request, Target};
use super::spool::Room;
use super::statements::{Prepared, Statements, UNNAMED, check_columns};
use super::watch::Watch;
use super::{oids, rows};
use crate::{Command, Description, Limits, PostgresSession, Transaction};

pub struct Queries<S: PostgresSession> {
    // Before the session, so that running queries are dropped first.
    pub portals: Portals<S::Statement>,
    pub statements: Statements<S::Statement>,
    pub session: S,
    max_statement_bytes: usize,
}

impl<S: PostgresSession> Queries<S> {
    pub fn new(session: S, limits: Limits) -> Self {
        let portals = Portals::new(limits, Room::new(session.spill_folder()));
        Self { portals, statements: Statements::new(limits), session, max_statement_bytes: limits.statement_bytes }
    }

    /// An interruption drops the query that it runs.
    pub async fn answer(
        &mut self,
        request: Request<'_>,
        watch: &mut Watch<'_>,
        output: &mut Output,
    ) -> Result<(), Failure> {
        match request {
            Request::Query(sql) => self.simple_query(sql, watch, output).await?,
            Request::Parse { name, sql, oids } => {
                watch.run(self.prepare(name, sql, &oids)).await??;
                output.send(ParseComplete::new());
            }
            Request::Bind(bind) => {
                self.bind(&bind)?;
                output.send(BindComplete::new());
            }
            Request::Describe(target) => self.describe(&target, output)?,
            Request::Execute { portal, max_rows } => self.execute(portal, max_rows, watch, output).await?,
            Request::Close(target) => {
                // The message, unlike the statement, may name what isn't there.
                let _ = match target {
                    Target::Statement(name) => self.statements.close(name),
                    Target::Portal(name) => self.portals.close(name),
                };
                output.send(CloseComplete::new());
            }
            Request::Flush => watch.run(output.flush()).await??,
            Request::Sync => self.end_implicit_transaction(watch).await?,
        }
        Ok(())
    }

    /// For every error that the client is sent.
    pub fn fail(&mut self) {
        self.session.fail();
        if self.session.transaction() == Transaction::Idle {
            self.portals.roll_back();
        }
    }

    async fn end_implicit_transaction(&mut self, watch: &mut Watch<'_>) -> Result<(), Failure> {
        if self.session.transaction() == Transaction::Idle {
            watch.run(self.portals.detach()).await??;
            self.session.commit_implicit().await?;
            self.portals.commit();
        }
        Ok(())
    }

    fn parse(&mut self, sql: &str) -> Result<Vec<S::Statement>, QueryError> {
        let (length, limit) = (sql.len(), self.max_statement_bytes);
        if length > limit {
            let message = format!("statement of {length} bytes is over the limit of {limit} bytes");
            return Err(SqlState::ProgramLimitExceeded.error(message));
        }
        self.session.parse(sql)
    }

    async fn simple_query(&mut self, sql: &str, watch: &mut Watch<'_>, output: &mut Output) -> Result<(), Failure> {
        let _ = (self.statements.close(UNNAMED), self.portals.close(UNNAMED));
        let mut statements = self.parse(sql)?.into_iter();
        let mut last_tag = None;
        while let Some(statement) = statements.next() {
            if let Some(tag) = last_tag {
                output.send(CommandComplete::new(tag));
                watch.run(output.flush_above(rows::FLUSH_BYTES)).await??;
            }
            let step = Step { is_last: statements.as_slice().is_empty(), is_paced: false };
            last_tag = Some(match self.start(&statement, &[], step, watch, output).await? {
                Outcome::Rows(columns, rows) => {
                    let formats = &vec![Format::Text; columns.fields().len()];
                    output.send(rows::describe(&columns, formats)?);
                    let mut sink = Sink::Client { formats, zone: self.session.time_zone(), output };
                    format!("SELECT {}", watch.run(Cursor::new(rows).forward(ALL, &mut sink)).await??)
                }
                Outcome::Fetch(name, direction) => {
                    let (columns, formats) = self.shape_of(&name)?;
                    output.send(rows::describe(&columns, &formats)?);
                    let mut sink = Sink::Client { formats: &formats, zone: self.session.time_zone(), output };
                    format!("FETCH {}", self.fetch(&name, direction, &mut sink, watch).await?)
                }
                Outcome::Done(tag) => tag,
            });
        }
        // The client takes the last tag to mean that everything has been committed.
        self.end_implicit_transaction(watch).await?;
        match last_tag {
            Some(tag) => output.send(CommandComplete::new(tag)),
            None => output.send(EmptyQueryResponse::new()),
        }
        Ok(())
    }

    async fn prepare(&mut self, name: &str, sql: &str, oids: &[u32]) -> Result<(), QueryError> {
        if name == UNNAMED {
            let _ = self.statements.close(UNNAMED);
        }
        let mut statements = self.parse(sql)?;
        let statement = statements.pop();
        if !statements.is_empty() {
            return Err(SqlState::SyntaxError.error("cannot insert multiple commands into a prepared statement"));
        }
        let declared = oids.iter().map(|&oid| oids::declared_type(oid)).collect::<Result<Vec<_>, _>>()?;
        let description = match &statement {
            Some(statement) => self.session.describe(statement, &declared).await?,
            None => Description { parameters: Vec::new(), columns: None },
        };
        self.statements.insert(name, Prepared::new(statement, sql.len(), (oids, &declared), description))
    }

    fn bind(&mut self, bind: &Bind) -> Result<(), QueryError> {
        self.portals.check_vacant(bind.portal)?;
        let prepared = self.statements.get(bind.statement)?;
        let (values, columns) = (prepared.values(bind, &self.session.time_zone())?, self.columns_of(&prepared));
        let formats = match &columns {
            Some(columns) => Format::for_each(&bind.result_formats, columns.fields().len(), "columns")?,
            None => Vec::new(),
        };
        let progress = prepared.statement.clone().map_or(Progress::Empty, |bound| Progress::Bound(bound, values));
        self.portals.insert(bind.portal, Portal { columns, formats, fetch_format: Format::Text, progress }, false);
        Ok(())
    }

    /// Those of `FETCH` and `EXECUTE` are of whatever has the name now.
    fn columns_of(&self, prepared: &Prepared<S::Statement>) -> Option<SchemaRef> {
        match self.session.command(prepared.statement.as_ref()?) {
            Command::Fetch { name, .. } => self.portals.get(&name).ok()?.columns.clone(),
            Command::Execute(name) => self.statements.get(&name).ok()?.columns.clone(),
            _ => prepared.columns.clone(),
        }
    }

    fn shape_of(&self, portal: &str) -> Result<(SchemaRef, Vec<Format>), QueryError> {
        let Portal { columns, formats, fetch_format, .. } = self.portals.get(portal)?;
        Ok((columns.clone().ok_or_else(|| cannot_run(portal))?, vec![*fetch_format; formats.len()]))
    }

    fn describe(&self, target: &Target, output: &mut Output) -> Result<(), QueryError> {
        let shape = match *target {
            Target::Statement(name) => {
                let prepared = self.statements.get(name)?;
                output.send(ParameterDescription::new(prepared.parameter_oids()));
                self.columns_of(&prepared).map(|columns| (vec![Format::Text; columns.fields().len()], columns))
            }
            Target::Portal(name) => {
                let portal = self.portals.get(name)?;
                portal.columns.clone().map(|columns| (portal.formats.clone(), columns))
            }
        };
        match shape {
            Some((formats, columns)) => output.send(rows::describe(&columns, &formats)?),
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
        let Portal { columns: promised, formats, progress, .. } = self.portals.get(name)?;
        if matches!(progress, Progress::Started(..)) && self.session.transaction() == Transaction::Failed {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            return Err(SqlState::InFailedSqlTransaction.error(message).into());
        }
        let (promised, formats, zone) = (promised.clone(), &formats.clone(), self.session.time_zone());
        let (command, mut cursor) = match self.portals.take(name)? {
            Progress::Empty => {
                self.portals.put_back(name, Progress::Empty);
                output.send(EmptyQueryResponse::new());
                return Ok(());
            }
            Progress::Finished => return Err(cannot_run(name).into()),
            Progress::Started(command, cursor) => (command, cursor),
            Progress::Bound(statement, parameters) => {
                let is_last = self.session.transaction() == Transaction::Idle && watch.input.sync_follows().await;
                let step = Step { is_last, is_paced: max_rows.is_some() };
                match self.start(&statement, &parameters, step, watch, output).await? {
                    Outcome::Rows(columns, rows) => {
                        check_columns(promised.as_deref(), &columns)?;
                        ("SELECT", Cursor::new(rows))
                    }
                    Outcome::Fetch(source, direction) => {
                        check_columns(promised.as_deref(), &self.shape_of(&source)?.0)?;
                        if max_rows.is_none() {
                            let mut sink = Sink::Client { formats, zone, output };
                            let count = self.fetch(&source, direction, &mut sink, watch).await?;
                            output.send(CommandComplete::new(format!("FETCH {count}")));
                            return Ok(());
                        }
                        // The cursor moves all the way at once, however few of the rows the client takes.
                        let mut fetched = Cursor::empty(&self.portals.room);
                        self.fetch(&source, direction, &mut Sink::Cursor(&mut fetched), watch).await?;
                        ("FETCH", fetched)
                    }
                    Outcome::Done(tag) => {
                        output.send(CommandComplete::new(tag));
                        return Ok(());
                    }
                }
            }
        };
        let limit = max_rows.map_or(ALL, |rows| rows as u64);
        match watch.run(cursor.forward(limit, &mut Sink::Client { formats, zone, output })).await?? {
            count if count == limit => output.send(PortalSuspended::new()),
            count => output.send(CommandComplete::new(format!("{command} {count}"))),
        }
        self.portals.put_back(name, Progress::Started(command, cursor));
        Ok(())
    }
}
