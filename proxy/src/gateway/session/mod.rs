//! One client's session. It answers the statements about itself, and hands the others to a [`Request`] or a [`Job`].

mod control;
mod mysql;
mod postgres;
mod request;

use std::sync::{Arc, Weak};

use arrow::array::ArrayRef;
use async_trait::async_trait;
use icepilot_protocols::{Description, Protocol, Reply, Rows, Transaction};
use icepilot_router::{Constants, Mode, Trace};
use icepilot_sql::{Control, Parameters, Placeholders, Query, Statement, WireCommand, Write};
use icepilot_types::{QueryError, SqlState, Type, Zone};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::mysql::Variables;
use super::native::Native;
use super::record::Recorder;
use super::request::Request;
use super::settings::Settings;
use super::stream::Pace;
use super::transaction::Transactions;
use super::write::{Job, Written};
use super::{Gateway, Identity, Shared, stream};
pub(super) use mysql::MysqlRules;
use postgres::Implicit;

/// Parsing more than this takes long enough to hold up the other connections of an I/O thread.
pub(super) const LONG_TEXT_BYTES: usize = 16 << 10;

pub struct Session {
    gateway: Gateway,
    /// In the user's own group, under the config that the last statement had. An idle session doesn't keep that alive.
    login: Mutex<(Weak<Shared>, Arc<Identity>)>,
    /// What `RESET` returns to.
    initial: Arc<Settings>,
    transactions: Transactions,
    /// To `transactions` it is a block like any other, and to the client none.
    implicit: Option<Implicit>,
    /// Outlives a cancelled statement, whose commit may be under way.
    writing: Option<JoinHandle<Result<Written, QueryError>>>,
    warning: Option<QueryError>,
    /// Where the protocol can tell its client something while a statement runs.
    notices: Option<mpsc::Sender<QueryError>>,
    /// Of the statement that last ran.
    pub(super) trace: Arc<Trace>,
    pub(super) variables: Option<Arc<Variables>>,
}

pub struct Parsed {
    /// All that the client sent with it, in which errors have their positions.
    source: Option<Arc<str>>,
    text: Arc<str>,
    statement: Statement,
    /// If it is in an engine's own dialect. `statement` is then one that nothing else runs.
    native: Option<Native>,
    /// Whether it computes the parameters of another statement, which may compare them with anything.
    is_arguments: bool,
}

impl Parsed {
    fn new(source: Option<Arc<str>>, text: Arc<str>, statement: Statement) -> Self {
        Self { source, text, statement, native: None, is_arguments: false }
    }

    fn locate(&self, error: QueryError) -> QueryError {
        match &self.source {
            Some(source) => icepilot_sql::locate(error, source),
            None => error,
        }
    }
}

impl Session {
    pub(super) fn new(gateway: Gateway, shared: Arc<Shared>, identity: Identity) -> Result<Self, QueryError> {
        let mut settings = Settings::new(identity.user());
        if identity.client.protocol == Protocol::Postgres {
            let wait = shared.config.approvals.wait.as_millis().min(i32::MAX as u128);
            settings.set("icepilot.approval_wait", &wait.to_string(), &[])?;
        }
        for (name, value) in &identity.client.settings {
            settings.set(name, value, &engine_names(&shared))?;
        }
        let (login, initial) = (Mutex::new((Arc::downgrade(&shared), Arc::new(identity))), Arc::new(settings));
        let transactions = Transactions::new(initial.clone());
        Ok(Self {
            gateway,
            login,
            initial,
            transactions,
            implicit: None,
            writing: None,
            warning: None,
            notices: None,
            trace: Arc::default(),
            variables: None,
        })
    }

    /// Takes a statement that was parsed in another dialect, past the same guard as any other.
    pub(super) fn adopt(&self, text: &str, statement: Statement) -> Result<Arc<Parsed>, QueryError> {
        let admitted = self.admit(None, vec![(text, statement)]).map_err(|error| self.refuse(text, error))?;
        admitted.into_iter().next().ok_or_else(stream::crashed)
    }

    /// Records a statement that failed before it could run.
    pub(super) fn refuse(&self, sql: &str, error: QueryError) -> QueryError {
        Recorder::start(&self.request_for(sql.into(), &[])).finish(Some(&error));
        error
    }

    /// The read-only guard sees the whole text first, so that nothing of a refused one runs.
    fn admit(&self, source: Option<Arc<str>>, all: Vec<(&str, Statement)>) -> Result<Vec<Arc<Parsed>>, QueryError> {
        let (identity, mut temporary) = (self.identity().1, self.transactions.temporary_names());
        let guarded = |(text, statement): (&str, Statement)| {
            let acting = match &statement {
                Statement::Wire(command) if let WireCommand::Prepare { statement, .. } = &**command => statement,
                statement => statement,
            };
            if let Statement::Write(write) = acting
                && !temporary.foresee(write)
            {
                identity.group.guards.read_only(Mode::Enforce, write.command()).map_or(Ok(()), Err)?;
            }
            let text = source.clone().filter(|source| source.len() == text.len()).unwrap_or_else(|| text.into());
            Ok(Arc::new(Parsed::new(source.clone(), text, statement)))
        };
        all.into_iter().map(guarded).collect()
    }

    fn check_may_run(&self, statement: &Statement) -> Result<(), QueryError> {
        let recovers =
            matches!(statement, Statement::Control(Control::Commit | Control::Rollback | Control::RollbackTo(_)));
        if self.transactions.status() == Transaction::Failed && !recovers {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            return Err(SqlState::InFailedSqlTransaction.error(message));
        }
        let (shared, login) = self.login();
        if recovers {
            Ok(())
        } else if shared.running.is_draining() && self.transactions.writer.is_none() {
            Err(SqlState::AdminShutdown.error("the server is shutting down").with_hint("Connect again."))
        } else {
            login.principal().check()
        }
    }

    /// Does what runs no query, such as binding, off the connection's thread.
    async fn plan<T, Work>(&self, parsed: &Parsed, work: impl FnOnce(Request) -> Work) -> Result<T, QueryError>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T, QueryError>> + Send + 'static,
    {
        let request = self.request();
        let identity = request.identity.clone();
        let outcome = AbortOnDropHandle::new(identity.group.cpu.spawn(work(request))).await;
        let outcome = outcome.unwrap_or_else(|_| Err(stream::crashed()));
        outcome.map_err(|error| self.refuse(&parsed.text, identity.warden().conceal(error)))
    }

    async fn query(
        &mut self,
        parsed: &Parsed,
        query: &Query,
        parameters: &[ArrayRef],
        pace: Pace,
    ) -> Result<Reply, QueryError> {
        let mut assignments = Vec::new();
        if query.may_set_config {
            let (query, values) = (query.clone(), parameters.to_vec());
            let bind = |request: Request| async move { request.bind(&query, Parameters::Values(&values)).await };
            assignments = self.plan(parsed, bind).await?.assignments;
        }
        let request = self.begin(&parsed.text, parameters);
        if parsed.is_arguments && request.docket.has_masks {
            request.docket.disclose(Constants::none);
        }
        let reply = stream::start(request, query.clone(), None, pace).await?;
        for assignment in &assignments {
            self.control(assignment)?;
        }
        self.warning = None;
        Ok(reply)
    }

    async fn write(
        &mut self,
        parsed: &Parsed,
        write: &Write,
        parameters: &[ArrayRef],
        copied: Option<Rows>,
    ) -> Result<Reply, QueryError> {
        let request = self.begin(&parsed.text, parameters);
        let is_read_only = self.transactions.settings().is_read_only();
        request.check_may_write(write, is_read_only).map_err(|error| self.refuse(&parsed.text, error))?;
        if let (Write::Copy(copy), None) = (write, &copied) {
            let columns = request.in_time(request.copy_columns(copy)).await;
            let columns = columns.map_err(|error| self.refuse(&parsed.text, error))?;
            return Ok(Reply::CopyIn { columns, format: copy.format.clone() });
        }
        let write = write.clone();
        self.run(request, |job| async move { job.run(&write, copied).await }).await
    }

    async fn run<Work>(&mut self, request: Request, work: impl FnOnce(Job) -> Work) -> Result<Reply, QueryError>
    where
        Work: Future<Output = Result<Written, QueryError>> + Send + 'static,
    {
        let stands_alone = self.implicit.as_ref().is_some_and(|implicit| implicit.stands_alone);
        let in_block = self.transactions.status() != Transaction::Idle && !stands_alone;
        let _cancel_if_dropped = request.docket.cancel.clone().drop_guard();
        if in_block {
            self.transactions.writer.get_or_insert_with(|| (request.identity.clone(), request.shared.running.hold()));
        }
        let (cpu, id) = (request.identity.group.cpu.clone(), request.docket.id);
        self.writing = Some(cpu.spawn(id.scope(work(Job { recorder: Recorder::start(&request), request, in_block }))));
        icepilot_protocols::Session::settle(self).await.unwrap_or_else(|| Err(stream::crashed()))
    }

    /// Of a transaction that has not failed.
    async fn commit(&mut self, sql: &str) -> Result<Reply, QueryError> {
        let writer = self.transactions.writer.take();
        let Some((staged, merged)) = self.transactions.take_writes() else {
            self.end(true);
            return Ok(Reply::Done("COMMIT"));
        };
        self.implicit = None;
        let request = self.begin(&sql.into(), &[]);
        if let Some((writer, _)) = &writer {
            request.check_unchanged(writer).map_err(|error| self.refuse(sql, error))?;
        }
        self.run(request, |job| job.commit(staged, merged)).await
    }

    fn end(&mut self, commits: bool) {
        self.transactions.end(commits);
        self.implicit = None;
    }
}

#[async_trait]
impl icepilot_protocols::Session for Session {
    type Statement = Arc<Parsed>;

    fn parse(&mut self, sql: &str) -> Result<Vec<Arc<Parsed>>, QueryError> {
        let (shared, identity) = self.identity();
        let placeholders = match identity.client.protocol {
            Protocol::Postgres | Protocol::Mysql | Protocol::Mcp | Protocol::Api | Protocol::Internal => {
                Placeholders::Numbered
            }
            Protocol::Flight => Placeholders::Either,
        };
        let parse = || match Native::parse(sql, &identity.group, self.transactions.settings())? {
            None => self.check_rollbacks(self.admit(Some(sql.into()), shared.parsed.parse(sql, placeholders)?)?),
            native => {
                let statement = Statement::Other { command: "a statement in an engine's dialect".into() };
                Ok(vec![Arc::new(Parsed { native, ..Parsed::new(None, sql.into(), statement) })])
            }
        };
        let statements = if sql.len() < LONG_TEXT_BYTES { parse() } else { tokio::task::block_in_place(parse) };
        statements.map_err(|error| self.refuse(sql, icepilot_sql::locate(error, sql)))
    }

    async fn describe(&mut self, parsed: &Arc<Parsed>, declared: &[Option<Type>]) -> Result<Description, QueryError> {
        self.check_may_run(&parsed.statement)?;
        let (described, declared) = (parsed.clone(), declared.to_vec());
        let describe = |request: Request| async move {
            match &described.native {
                Some(native) => native.describe(&request).await,
                None => request.describe(&described.statement, &declared).await,
            }
        };
        self.plan(parsed, describe).await.map_err(|error| parsed.locate(error))
    }

    async fn execute(&mut self, parsed: &Arc<Parsed>, parameters: &[ArrayRef]) -> Result<Reply, QueryError> {
        self.check_may_run(&parsed.statement)?;
        self.warning = None;
        if let Some(native) = &parsed.native {
            let request = self.begin(&parsed.text, parameters);
            native.check(&request, self.transaction()).map_err(|error| self.refuse(&parsed.text, error))?;
            return native.execute(request).await;
        }
        let reply = match &parsed.statement {
            Statement::Query(query) => self.query(parsed, query, parameters, Pace::Engine).await,
            Statement::Explain { query, options } => {
                stream::start(self.begin(&parsed.text, parameters), query.clone(), Some(*options), Pace::Engine).await
            }
            Statement::Decide(decide) => {
                let (request, decide) = (self.begin(&parsed.text, parameters), decide.clone());
                self.run(request, |job| job.decide(decide)).await
            }
            Statement::Control(commit @ Control::Commit) if self.transactions.status() != Transaction::Failed => {
                self.warning = self.warning_for(commit);
                self.commit(&parsed.text).await
            }
            Statement::Control(control) => self.control(control),
            Statement::Write(write) => self.write(parsed, write, parameters, None).await,
            Statement::Wire(command) => {
                let error = unsupported(command.command()).with_hint("It needs the Postgres protocol.");
                Err(self.refuse(&parsed.text, error))
            }
            Statement::Other { command } => Err(self.refuse(&parsed.text, unsupported(command))),
        };
        reply.map_err(|error| parsed.locate(error))
    }

    async fn copy_in(&mut self, parsed: &Arc<Parsed>, rows: Rows) -> Result<u64, QueryError> {
        let Statement::Write(write) = &parsed.statement else { return Err(stream::crashed()) };
        match self.write(parsed, write, &[], Some(rows)).await? {
            Reply::Changed { rows, .. } => Ok(rows),
            _ => Err(stream::crashed()),
        }
    }

    async fn settle(&mut self) -> Option<Result<Reply, QueryError>> {
        let outcome = self.writing.as_mut()?.await.unwrap_or_else(|_| Err(stream::crashed()));
        self.writing = None;
        Some(outcome.map(|(reply, staged)| {
            self.transactions.stage(staged);
            reply
        }))
    }

    fn fail(&mut self) {
        if self.implicit.is_some() { self.end(false) } else { self.transactions.fail() }
    }

    fn transaction(&self) -> Transaction {
        if self.implicit.is_some() { Transaction::Idle } else { self.transactions.status() }
    }

    fn time_zone(&self) -> Zone {
        self.transactions.settings().zone.clone()
    }

    fn reported_settings(&self) -> Vec<(&'static str, String)> {
        self.transactions.settings().reported()
    }
}

fn engine_names(shared: &Shared) -> Vec<String> {
    shared.config.engines_or_defaults().into_keys().collect()
}

pub(super) fn unsupported(command: &str) -> QueryError {
    SqlState::FeatureNotSupported.error(format!("{command} is not supported"))
}
