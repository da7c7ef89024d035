//! One client's session. It answers the statements about itself, and hands queries to a [`Request`].

use std::sync::Arc;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use icepilot_protocols::{Description, Protocol, Reply, Transaction};
use icepilot_sql::{Control, Parameters, Placeholders, Statement};
use icepilot_types::{QueryError, SqlState, Type, Zone};
use tokio_util::task::AbortOnDropHandle;

use super::record::Recorder;
use super::request::Request;
use super::settings::Settings;
use super::stream::{EXPLAIN_COLUMN, text_batch, text_column};
use super::transaction::Transactions;
use super::{Identity, Shared, stream};

/// Parsing more than this takes long enough to hold up the other connections of an I/O thread.
const LONG_TEXT_BYTES: usize = 16 << 10;

pub struct Session {
    shared: Arc<Shared>,
    identity: Arc<Identity>,
    /// What `RESET` returns to.
    initial: Arc<Settings>,
    transactions: Transactions,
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
        Ok(Self { shared, identity: Arc::new(identity), transactions: Transactions::new(initial.clone()), initial })
    }

    fn request(&self) -> Request {
        Request {
            shared: self.shared.clone(),
            identity: self.identity.clone(),
            settings: self.transactions.settings().clone(),
        }
    }

    fn recorder(&self, sql: &str) -> Recorder {
        Recorder::start(self.shared.log.clone(), &self.identity, sql)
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
            Control::Show(name) => {
                let (name, value) = transactions.settings().show(name)?;
                let batch = text_batch(name, vec![value])?;
                return Ok(Reply::Rows { columns: batch.schema(), rows: Box::pin(futures::stream::iter([Ok(batch)])) });
            }
            Control::SetTransaction => "SET",
            Control::Begin => {
                transactions.begin();
                "BEGIN"
            }
            Control::Commit => transactions.end(true),
            Control::Rollback => transactions.end(false),
            Control::Savepoint(name) => transactions.savepoint(name).map(|()| "SAVEPOINT")?,
            Control::Release(name) => transactions.release(name).map(|()| "RELEASE")?,
            Control::RollbackTo(name) => transactions.rollback_to(name).map(|()| "ROLLBACK")?,
            Control::Deallocate(name) => return Ok(Reply::Deallocate(name.clone())),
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
        let placeholders = match self.identity.client.protocol {
            Protocol::Postgres => Placeholders::Numbered,
            Protocol::Flight => Placeholders::Either,
        };
        let guarded = |(text, statement): (&str, Statement)| {
            self.identity.group.guards.check_statement(&statement)?;
            Ok(Arc::new(Parsed { text: text.into(), statement }))
        };
        let parse = || icepilot_sql::parse(sql, placeholders).and_then(|all| all.into_iter().map(guarded).collect());
        let statements = if sql.len() < LONG_TEXT_BYTES { parse() } else { tokio::task::block_in_place(parse) };
        statements.map_err(|error| self.refuse(sql, error))
    }

    async fn describe(&mut self, parsed: &Arc<Parsed>, declared: &[Option<Type>]) -> Result<Description, QueryError> {
        self.check_not_failed(&parsed.statement)?;
        let columns = match &parsed.statement {
            Statement::Query(query) | Statement::Explain { query, .. } => {
                let (request, query, declared) = (self.request(), query.clone(), declared.to_vec());
                let task =
                    self.shared.cpu.spawn(async move { request.bind(&query, Parameters::Declared(&declared)).await });
                let bound = AbortOnDropHandle::new(task).await.unwrap_or_else(|_| Err(stream::crashed()));
                let bound = bound.map_err(|error| self.refuse(&parsed.text, error))?;
                let is_explained = matches!(parsed.statement, Statement::Explain { .. });
                let columns = if is_explained { text_column(EXPLAIN_COLUMN) } else { bound.columns };
                return Ok(Description { parameters: bound.parameters, columns: Some(columns) });
            }
            Statement::Control(Control::Show(name)) => Some(text_column(self.transactions.settings().show(name)?.0)),
            Statement::Control(_) => None,
            Statement::Write { command } | Statement::Other { command } => {
                return Err(self.refuse(&parsed.text, unsupported(command)));
            }
        };
        Ok(Description { parameters: declared.iter().map(|ty| ty.clone().unwrap_or(Type::Text)).collect(), columns })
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
            Statement::Control(control) => self.control(control),
            Statement::Write { command } | Statement::Other { command } => {
                Err(self.refuse(&parsed.text, unsupported(command)))
            }
        }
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

fn unsupported(command: &str) -> QueryError {
    SqlState::FeatureNotSupported.error(format!("{command} is not supported"))
}
