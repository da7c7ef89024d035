//! One client's session. It answers the statements about itself, and hands the others to a [`Request`] or a [`Job`].

use std::sync::Arc;

use arrow::array::ArrayRef;
use async_trait::async_trait;

use icepilot_protocols::{Description, Protocol, Reply, Rows, Transaction};
use icepilot_sql::{BoundCopy, Control, Placeholders, Statement, Write};
use icepilot_types::{QueryError, SqlState, Type, Zone};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::record::Recorder;
use super::request::Request;
use super::settings::{GROUP, Settings};
use super::stream::{one_batch, text_batch};
use super::transaction::Transactions;
use super::write::{Job, Written};
use super::{Identity, Shared, stream};
use crate::config::Origin;

/// Parsing more than this takes long enough to hold up the other connections of an I/O thread.
const LONG_TEXT_BYTES: usize = 16 << 10;

pub struct Session {
    shared: Arc<Shared>,
    /// In the user's own group.
    login: Arc<Identity>,
    /// What `RESET` returns to.
    initial: Arc<Settings>,
    transactions: Transactions,
    /// Outlives a cancelled statement, whose commit may be under way.
    writing: Option<JoinHandle<Result<Written, QueryError>>>,
}

pub struct Parsed {
    text: String,
    statement: Statement,
}

impl Session {
    pub(super) fn new(shared: Arc<Shared>, identity: Identity) -> Result<Self, QueryError> {
        let mut settings = Settings::default();
        for (name, value) in &identity.client.settings {
            settings.set(name, value, &engine_names(&shared))?;
        }
        let initial = Arc::new(settings);
        let transactions = Transactions::new(initial.clone());
        Ok(Self { shared, login: Arc::new(identity), initial, transactions, writing: None })
    }

    /// In the group that the settings select now. Nothing is remembered, so no rollback or `RESET` can leave it wrong.
    fn identity(&self) -> Arc<Identity> {
        let (login, settings) = (&self.login, self.transactions.settings());
        let origin = Origin {
            user: &login.client.user,
            protocol: Some(login.client.protocol),
            application_name: settings.label("application_name"),
            tag: settings.label("icepilot.tag"),
        };
        match self.shared.groups.get(self.shared.config.group_for(&login.group.name, origin)) {
            Some(group) if group.name != login.group.name => {
                Arc::new(Identity { group: group.clone(), ..Identity::clone(login) })
            }
            _ => login.clone(),
        }
    }

    fn request(&self) -> Request {
        let (identity, mut settings) = (self.identity(), self.transactions.settings().clone());
        if let Some(limit) = identity.group.statement_timeout
            && settings.statement_timeout.is_none_or(|own| own > limit)
        {
            Arc::make_mut(&mut settings).statement_timeout = Some(limit);
        }
        Request { shared: self.shared.clone(), identity, settings, view: self.transactions.view() }
    }

    fn recorder(&self, sql: &str) -> Recorder {
        Recorder::start(self.shared.log.clone(), &self.identity(), sql)
    }

    /// Records a statement that failed before it could run.
    fn refuse(&self, sql: &str, error: QueryError) -> QueryError {
        self.recorder(sql).finish(Some(&error));
        error
    }

    fn check_not_failed(&self, statement: &Statement) -> Result<(), QueryError> {
        let recovers =
            matches!(statement, Statement::Control(Control::Commit | Control::Rollback | Control::RollbackTo(_)));
        if self.transactions.status() == Transaction::Failed && !recovers {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            return Err(SqlState::InFailedSqlTransaction.error(message));
        }
        Ok(())
    }

    /// In PostgreSQL, `DELETE FROM t; ROLLBACK` undoes the delete. Here it would have committed by then.
    fn check_rollbacks(&self, statements: Vec<Arc<Parsed>>) -> Result<Vec<Arc<Parsed>>, QueryError> {
        let (mut in_block, mut has_committed) = (self.transactions.status() != Transaction::Idle, false);
        for parsed in &statements {
            match parsed.statement {
                Statement::Write(_) => has_committed |= !in_block,
                Statement::Control(Control::Begin { .. }) => in_block = true,
                Statement::Control(Control::Rollback) if has_committed => {
                    let error = SqlState::NoActiveSqlTransaction.error("ROLLBACK cannot undo a write before BEGIN");
                    return Err(error.with_hint("Nothing was run. Put BEGIN before the write, or COMMIT after it."));
                }
                Statement::Control(Control::Commit | Control::Rollback) => (in_block, has_committed) = (false, false),
                _ => {}
            }
        }
        Ok(statements)
    }

    async fn write(
        &mut self,
        parsed: &Parsed,
        write: &Write,
        parameters: &[ArrayRef],
        copied: Option<Rows>,
    ) -> Result<Reply, QueryError> {
        // The group may have changed since the statement was parsed.
        let verdict = self.identity().group.guards.check_statement(&parsed.statement);
        verdict.map_err(|refusal| self.refuse(&parsed.text, refusal.into()))?;
        if self.transactions.is_read_only() {
            let message = format!("cannot execute {} in a read-only transaction", write.command());
            return Err(self.refuse(&parsed.text, SqlState::ReadOnlySqlTransaction.error(message)));
        }
        if let (Write::Copy(copy), None) = (write, &copied) {
            let table = self.request().writable(&copy.table).await;
            let bound = table.and_then(|table| BoundCopy::new(copy, &table));
            let columns = bound.map_err(|error| self.refuse(&parsed.text, error))?.columns;
            return Ok(Reply::CopyIn { columns, format: copy.format.clone() });
        }
        let (write, parameters) = (write.clone(), parameters.to_vec());
        self.run(&parsed.text, |job| async move { job.run(&write, &parameters, copied).await }).await
    }

    async fn run<Work>(&mut self, sql: &str, work: impl FnOnce(Job) -> Work) -> Result<Reply, QueryError>
    where
        Work: Future<Output = Result<Written, QueryError>> + Send + 'static,
    {
        let (cancel, in_block) = (CancellationToken::new(), self.transactions.status() != Transaction::Idle);
        let _cancel_if_dropped = cancel.clone().drop_guard();
        let job = Job { request: self.request(), recorder: self.recorder(sql), in_block, cancel };
        self.writing = Some(job.request.identity.group.cpu.clone().spawn(work(job)));
        icepilot_protocols::Session::settle(self).await.unwrap_or_else(|| Err(stream::crashed()))
    }

    fn control(&mut self, control: &Control) -> Result<Reply, QueryError> {
        let transactions = &mut self.transactions;
        let tag = match control {
            Control::Set { name, value, local } => {
                let text = value.clone().map_or_else(|| self.initial.show(name).map(|(_, initial)| initial), Ok)?;
                transactions.change(*local, |settings| settings.set(name, &text, &engine_names(&self.shared)))?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            Control::ResetAll => {
                transactions.change(false, |settings| {
                    settings.clone_from(&self.initial);
                    Ok(())
                })?;
                "RESET"
            }
            Control::Show(name) if name.eq_ignore_ascii_case(GROUP) => {
                return text_batch(GROUP, vec![self.identity().group.name.clone()]).map(one_batch);
            }
            Control::Show(name) => {
                let (name, value) = transactions.settings().show(name)?;
                return text_batch(name, vec![value]).map(one_batch);
            }
            Control::SetTransaction { read_only: Some(read_only), for_session: true } => {
                let value = if *read_only { "on" } else { "off" };
                transactions.change(false, |settings| settings.set("default_transaction_read_only", value, &[]))?;
                "SET"
            }
            Control::SetTransaction { read_only, .. } => {
                transactions.set_read_only(*read_only);
                "SET"
            }
            Control::Begin { read_only } => {
                transactions.begin();
                transactions.set_read_only(*read_only);
                "BEGIN"
            }
            Control::Commit if transactions.status() != Transaction::Failed => {
                transactions.end(true);
                "COMMIT"
            }
            Control::Commit | Control::Rollback => {
                transactions.end(false);
                "ROLLBACK"
            }
            Control::Savepoint(name) => transactions.savepoint(name).map(|()| "SAVEPOINT")?,
            Control::Release(name) => transactions.release(name).map(|()| "RELEASE")?,
            Control::RollbackTo(name) => transactions.rollback_to(name).map(|()| "ROLLBACK")?,
            Control::Deallocate(name) => return Ok(Reply::Deallocate(name.clone())),
            Control::DiscardAll if transactions.status() != Transaction::Idle => {
                return Err(SqlState::ActiveSqlTransaction.error("DISCARD ALL cannot run inside a transaction block"));
            }
            Control::DiscardAll => {
                *transactions = Transactions::new(self.initial.clone());
                return Ok(Reply::Discard);
            }
        };
        Ok(Reply::Done(tag))
    }
}

#[async_trait]
impl icepilot_protocols::Session for Session {
    type Statement = Arc<Parsed>;

    /// The read-only guard sees the whole text first, so that nothing of a refused one runs.
    fn parse(&mut self, sql: &str) -> Result<Vec<Arc<Parsed>>, QueryError> {
        let identity = self.identity();
        let placeholders = match identity.client.protocol {
            Protocol::Postgres => Placeholders::Numbered,
            Protocol::Flight => Placeholders::Either,
        };
        let guarded = |(text, statement): (&str, Statement)| {
            identity.group.guards.check_statement(&statement)?;
            Ok(Arc::new(Parsed { text: text.into(), statement }))
        };
        let parse = || icepilot_sql::parse(sql, placeholders).and_then(|all| all.into_iter().map(guarded).collect());
        let statements = if sql.len() < LONG_TEXT_BYTES { parse() } else { tokio::task::block_in_place(parse) };
        statements.and_then(|all| self.check_rollbacks(all)).map_err(|error| self.refuse(sql, error))
    }

    async fn describe(&mut self, parsed: &Arc<Parsed>, declared: &[Option<Type>]) -> Result<Description, QueryError> {
        self.check_not_failed(&parsed.statement)?;
        let (request, described, declared) = (self.request(), parsed.clone(), declared.to_vec());
        let cpu = request.identity.group.cpu.clone();
        let task = cpu.spawn(async move { request.describe(&described.statement, &declared).await });
        let description = AbortOnDropHandle::new(task).await.unwrap_or_else(|_| Err(stream::crashed()));
        description.map_err(|error| self.refuse(&parsed.text, error))
    }

    async fn execute(&mut self, parsed: &Arc<Parsed>, parameters: &[ArrayRef]) -> Result<Reply, QueryError> {
        self.check_not_failed(&parsed.statement)?;
        match &parsed.statement {
            Statement::Query(query) | Statement::Explain { query, .. } => {
                let explain =
                    if let Statement::Explain { options, .. } = parsed.statement { Some(options) } else { None };
                stream::start(self.request(), query.clone(), explain, parameters.to_vec(), self.recorder(&parsed.text))
                    .await
            }
            Statement::Control(Control::Commit) if let Some((staged, merged)) = self.transactions.take_writes() => {
                self.run(&parsed.text, |job| job.commit(staged, merged)).await
            }
            Statement::Control(control) => self.control(control),
            Statement::Write(write) => self.write(parsed, write, parameters, None).await,
            Statement::Other { command } => Err(self.refuse(&parsed.text, unsupported(command))),
        }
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
        self.transactions.fail();
    }

    fn transaction(&self) -> Transaction {
        self.transactions.status()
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
