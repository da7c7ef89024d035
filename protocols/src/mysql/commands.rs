//! The answer to each command, and whatever interrupts it.

use arrow::array::{ArrayRef, StringArray};
use arrow::compute::kernels::comparison::ilike;
use futures::stream;
use tokio_util::sync::CancellationToken;

use super::columns::Column;
use super::error::{Code, Error, Failure};
use super::fields::{Reader, put_counted, utf8};
use super::flags::{Capabilities, Status};
use super::packets::{Input, Wire, too_large};
use super::request::Command;
use super::rows::{Cursor, FLUSH_BYTES, Format};
use super::statements::Statements;
use super::{Kill, MysqlSession, Process, literals};
use crate::{Description, Limits, Reply};

const MULTI_STATEMENTS_ON: u16 = 0;
const MULTI_STATEMENTS_OFF: u16 = 1;

pub struct Commands<S: MysqlSession> {
    pub session: S,
    statements: Statements<S::Statement>,
    process: Process,
    /// What `KILL QUERY` cancels.
    cancel: CancellationToken,
    limits: Limits,
}

impl<S: MysqlSession> Commands<S> {
    pub fn new(session: S, process: Process, limits: Limits) -> Self {
        Self { session, statements: Statements::new(limits), process, cancel: CancellationToken::new(), limits }
    }

    pub async fn answer(&mut self, command: Command<'_>, wire: &mut Wire) -> Result<(), Failure> {
        match command {
            Command::Query(text) => return self.query(text, wire).await,
            Command::Prepare(text) => return self.prepare(utf8(text)?, wire).await,
            Command::Execute { id, wants_cursor, parameters } => {
                return self.execute(id, wants_cursor, parameters, wire).await;
            }
            Command::Fetch { id, rows } => return self.fetch(id, rows as usize, wire).await,
            Command::FieldList { table, pattern } => return self.list_fields(utf8(table)?, utf8(pattern)?, wire).await,
            Command::ProcessInfo => {
                self.begin("SHOW PROCESSLIST");
                let list = self.process.list(false)?;
                let reply = Reply::Rows { columns: list.schema(), rows: Box::pin(stream::iter([Ok(list)])) };
                return self.send(reply, Format::Text, false, wire).await;
            }
            Command::Statistics => wire.output.send(|out| out.extend(self.process.statistics().bytes())),
            Command::SendLongData { id, parameter, data } => self.statements.add_long_data(id, parameter.into(), data),
            Command::Close(id) => self.statements.close(id),
            Command::SetOption(option @ (MULTI_STATEMENTS_ON | MULTI_STATEMENTS_OFF)) => {
                let capabilities = &mut wire.output.capabilities;
                *capabilities = capabilities.with(Capabilities::MULTI_STATEMENTS, option == MULTI_STATEMENTS_ON);
                wire.output.send_end(self.status());
            }
            Command::SetOption(other) => Err(Code::UNKNOWN_COMMAND.error(format!("unknown option {other}")))?,
            Command::Unknown(code) => Err(Code::UNKNOWN_COMMAND.error(format!("command {code} is not supported")))?,
            Command::Ping => wire.output.send_ok(0, self.status()),
            Command::InitDb(name) => {
                self.begin("USE");
                watch(&mut wire.input, &self.cancel, self.session.use_database(utf8(name)?)).await??;
                wire.output.send_ok(0, self.status());
            }
            Command::ProcessKill(id) => {
                self.process.kill(id.into(), Kill::Connection).await?;
                wire.output.send_ok(0, self.status());
            }
            Command::ResetStatement(id) => {
                let _unused_data = self.statements.reset(id)?;
                wire.output.send_ok(0, self.status());
            }
            Command::ResetConnection => {
                self.statements.close_all();
                self.session.reset()?;
                wire.output.send_ok(0, self.status());
            }
        }
        Ok(())
    }

    async fn query(&mut self, text: &[u8], wire: &mut Wire) -> Result<(), Failure> {
        self.check_length(text)?;
        let sql = literals::query_text(text, !self.session.modes().no_backslash_escapes)?;
        self.begin(&sql);
        let statements = self.session.parse(&sql)?;
        match statements.len() {
            0 if sql.trim().is_empty() => return Err(empty().into()),
            0 => wire.output.send_ok(0, self.status()),
            2.. if !wire.output.capabilities.has(Capabilities::MULTI_STATEMENTS) => {
                let message = "the query has several statements. Turn the client's multi-statements option on.";
                return Err(Code::SYNTAX.error(message).into());
            }
            _ => {}
        }
        for (index, statement) in statements.iter().enumerate() {
            let reply = self.run(statement, &[], false, &mut wire.input).await?;
            self.send(reply, Format::Text, index + 1 < statements.len(), wire).await?;
            if wire.output.waiting_bytes() > FLUSH_BYTES {
                wire.output.flush().await?;
            }
        }
        Ok(())
    }

    async fn prepare(&mut self, sql: &str, wire: &mut Wire) -> Result<(), Failure> {
        let (statement, description) = self.describe(sql, &mut wire.input).await?;
        let parameters: Vec<_> = description.parameters.iter().map(Column::parameter).collect();
        let columns = description.columns.as_deref().map(Column::all_of).transpose()?.unwrap_or_default();
        let id = self.statements.insert(statement, sql, description.parameters.clone())?;
        wire.output.send_prepared(id, &parameters, &columns, self.status());
        Ok(())
    }

    async fn execute(&mut self, id: u32, wants_cursor: bool, body: &[u8], wire: &mut Wire) -> Result<(), Failure> {
        let parameters = self.statements.bind(id, Reader(body), &self.session.time_zone())?;
        if wants_cursor {
            self.statements.check_room_for_cursor()?;
        }
        let prepared = self.statements.get(id)?;
        let (statement, text) = (prepared.statement.clone(), prepared.text.clone());
        self.begin(&text);
        match self.run(&statement, &parameters, wants_cursor, &mut wire.input).await? {
            Reply::Rows { columns, rows } if wants_cursor => {
                wire.output.send_columns(&columns)?;
                wire.output.send_end(self.status().with(Status::CURSOR_EXISTS, true));
                self.statements.get(id)?.cursor = Some(Cursor::new(rows, Format::Binary, self.session.time_zone()));
                Ok(())
            }
            reply => self.send(reply, Format::Binary, false, wire).await,
        }
    }

    async fn fetch(&mut self, id: u32, rows: usize, wire: &mut Wire) -> Result<(), Failure> {
        let prepared = self.statements.get(id)?;
        let closed = || Code::NO_OPEN_CURSOR.error(format!("prepared statement {id} has no open cursor"));
        let (mut cursor, text) = (prepared.cursor.take().ok_or_else(closed)?, prepared.text.clone());
        self.begin(&text);
        let has_ended = watch(&mut wire.input, &self.cancel, cursor.send(rows, &mut wire.output)).await??;
        self.statements.get(id)?.cursor = (!has_ended).then_some(cursor);
        let status = self.status().with(Status::CURSOR_EXISTS, !has_ended).with(Status::LAST_ROW_SENT, has_ended);
        wire.output.send_end(status);
        Ok(())
    }

    async fn list_fields(&mut self, table: &str, pattern: &str, wire: &mut Wire) -> Result<(), Failure> {
        let sql = format!("SELECT * FROM `{}`", table.replace('`', "``"));
        let (_, description) = self.describe(&sql, &mut wire.input).await?;
        let pattern = StringArray::new_scalar(if pattern.is_empty() { "%" } else { pattern });
        for column in description.columns.as_deref().map(Column::all_of).transpose()?.unwrap_or_default() {
            if ilike(&StringArray::new_scalar(column.name), &pattern).is_ok_and(|matches| matches.value(0)) {
                wire.output.send(|out| {
                    Column { table, ..column }.write(out);
                    let default_value = b"";
                    put_counted(default_value, out);
                });
            }
        }
        wire.output.send_end(self.status());
        Ok(())
    }

    async fn describe(&mut self, sql: &str, input: &mut Input) -> Result<(S::Statement, Description), Failure> {
        self.check_length(sql.as_bytes())?;
        self.begin(sql);
        let mut statements = self.session.parse(sql)?;
        let statement = statements.pop().ok_or_else(empty)?;
        if !statements.is_empty() {
            return Err(Code::SYNTAX.error("a prepared statement can't hold several statements").into());
        }
        let description = watch(input, &self.cancel, self.session.describe(&statement, &[])).await??;
        Ok((statement, description))
    }

    async fn run(
        &mut self,
        statement: &S::Statement,
        parameters: &[ArrayRef],
        is_cursor: bool,
        input: &mut Input,
    ) -> Result<Reply, Failure> {
        if self.cancel.is_cancelled() {
            return Err(interrupted().into());
        }
        let session = &mut self.session;
        let work = if is_cursor { session.open(statement, parameters) } else { session.execute(statement, parameters) };
        match watch(input, &self.cancel, work).await {
            Err(Failure::Error(interrupted)) => Ok(self.session.settle().await.ok_or(interrupted)??),
            outcome => Ok(outcome??),
        }
    }

    async fn send(&mut self, reply: Reply, format: Format, has_more: bool, wire: &mut Wire) -> Result<(), Failure> {
        let status = self.status().with(Status::MORE_RESULTS, has_more);
        match reply {
            Reply::Rows { columns, rows } => {
                wire.output.send_columns(&columns)?;
                wire.output.end_columns(status);
                let mut cursor = Cursor::new(rows, format, self.session.time_zone());
                watch(&mut wire.input, &self.cancel, cursor.send(usize::MAX, &mut wire.output)).await??;
                wire.output.send_end(status);
            }
            Reply::Changed { rows, .. } => wire.output.send_ok(rows, status),
            Reply::Done(_) | Reply::Deallocate(_) | Reply::Discard => wire.output.send_ok(0, status),
            Reply::CopyIn { .. } => Err(Code::NOT_SUPPORTED.error("COPY needs the Postgres protocol"))?,
        }
        Ok(())
    }

    fn begin(&mut self, sql: &str) {
        self.cancel = self.process.begin(sql);
    }

    fn status(&self) -> Status {
        Status::of(&self.session)
    }

    fn check_length(&self, sql: &[u8]) -> Result<(), Error> {
        let limit = self.limits.statement_bytes;
        if sql.len() > limit { Err(too_large("statement", sql.len(), limit)) } else { Ok(()) }
    }
}

/// An interruption drops `work`, which is what stops the engine. A cancel is the only error.
async fn watch<T>(input: &mut Input, cancel: &CancellationToken, work: impl Future<Output = T>) -> Result<T, Failure> {
    tokio::select! {
        biased;
        outcome = work => Ok(outcome),
        () = cancel.cancelled() => Err(interrupted().into()),
        () = input.disconnected() => Err(Failure::Disconnected),
    }
}

fn interrupted() -> Error {
    Code::INTERRUPTED.error("query execution was interrupted")
}

fn empty() -> Error {
    Code::EMPTY_QUERY.error("query was empty")
}
