//! What the Postgres protocol adds to a session: implicit transactions, and the statements that it carries out itself.

use std::future::ready;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use icepilot_protocols::{Command, PostgresSession, Reply, Rows, Session as _, Transaction};
use icepilot_sql::{Control, Query, Statement, WireCommand, Write};
use icepilot_types::{QueryError, SqlState, Type};
use tokio::sync::mpsc;

use super::{Parsed, Session};
use crate::gateway::stream::{Pace, crashed};

const BUFFERED_NOTICES: usize = 32;

/// A transaction that no `BEGIN` opened. It lasts to the end of a string of statements, or of a pipeline.
#[derive(Default)]
pub(super) struct Implicit {
    has_written: bool,
    /// Whether the present statement commits by itself, as it would outside any transaction.
    pub stands_alone: bool,
}

#[async_trait]
impl PostgresSession for Session {
    fn command(&self, parsed: &Arc<Parsed>) -> Command<Arc<Parsed>> {
        let command = match &parsed.statement {
            Statement::Query(_) => return Command::Query,
            Statement::Control(Control::Commit) => return Command::Commit,
            Statement::Control(Control::Rollback) => return Command::Rollback,
            Statement::Control(Control::Savepoint(name)) => return Command::Savepoint(name.clone()),
            Statement::Control(Control::Release(name)) => return Command::Release(name.clone()),
            Statement::Control(Control::RollbackTo(name)) => return Command::RollbackTo(name.clone()),
            Statement::Wire(command) => WireCommand::clone(command),
            _ => return Command::Other,
        };
        match command {
            WireCommand::Prepare { name, statement, .. } => {
                // Its errors will answer an `EXECUTE`, in whose text a position would mean nothing.
                let statement = Arc::new(Parsed::new(None, parsed.text.clone(), statement));
                Command::Prepare { name, statement, text_bytes: parsed.text.len() }
            }
            WireCommand::Execute { name, .. } => Command::Execute(name),
            WireCommand::Declare { name, options, query } => {
                Command::Declare { name, options, query: parsed.part(query) }
            }
            WireCommand::Fetch { name, direction } => Command::Fetch { name, direction },
            WireCommand::Move { name, direction } => Command::Move { name, direction },
            WireCommand::Close(name) => Command::Close(name),
            WireCommand::CopyOut { query, format } => Command::CopyOut { query: parsed.part(query), format },
        }
    }

    async fn enter(&mut self, parsed: &Arc<Parsed>, is_last: bool) -> Result<(), QueryError> {
        self.check_may_run(&parsed.statement)?;
        let is_final = self.is_final(&parsed.statement);
        match &self.implicit {
            // What follows a change of definition must not see the tables that were read before it.
            Some(implicit) if is_final || implicit.stands_alone => self.renew().await?,
            None if !is_last && self.transactions.status() == Transaction::Idle => self.begin_implicit(),
            _ => {}
        }
        if let Some(implicit) = &mut self.implicit {
            let writes = matches!(parsed.statement, Statement::Write(_));
            // A transaction's only write is run again after a conflict, like any write that is alone.
            implicit.stands_alone = is_final || (writes && is_last && !implicit.has_written);
            implicit.has_written |= writes;
        }
        Ok(())
    }

    async fn commit_implicit(&mut self) -> Result<(), QueryError> {
        if self.implicit.is_some() {
            self.commit("COMMIT").await?;
        }
        Ok(())
    }

    fn roll_back(&mut self) {
        self.end(false);
    }

    async fn open(&mut self, parsed: &Arc<Parsed>, parameters: &[ArrayRef]) -> Result<(SchemaRef, Rows), QueryError> {
        let Statement::Query(query) = &parsed.statement else {
            return Err(SqlState::FeatureNotSupported.error("only the portal of a query can be fetched from"));
        };
        match self.query(parsed, query, parameters, Pace::Client).await.map_err(|error| parsed.locate(error))? {
            Reply::Rows { columns, rows } => Ok((columns, rows)),
            _ => Err(crashed()),
        }
    }

    async fn declared_types(&mut self, parsed: &Arc<Parsed>) -> Result<Vec<Type>, QueryError> {
        let Some(WireCommand::Prepare { types: Some(query), .. }) = parsed.wire_command() else {
            return Ok(Vec::new());
        };
        let columns = self.describe(&parsed.part(query.clone()), &[]).await?.columns.ok_or_else(crashed)?;
        columns.fields().iter().map(|field| Type::of_field(field).ok_or_else(crashed)).collect()
    }

    async fn arguments(&mut self, parsed: &Arc<Parsed>, types: &[Type]) -> Result<Vec<ArrayRef>, QueryError> {
        let Some(WireCommand::Execute { arguments, .. }) = parsed.wire_command() else { return Err(crashed()) };
        let Some(query) = arguments.as_query(types)? else { return Ok(Vec::new()) };
        let part = Parsed::new(parsed.source.clone(), parsed.text.clone(), Statement::Query(query));
        let (_, rows) = self.open(&Arc::new(Parsed { is_arguments: true, ..part }), &[]).await?;
        let batches = rows.try_filter(|batch| ready(batch.num_rows() > 0)).take(2);
        match &batches.try_collect::<Vec<_>>().await?[..] {
            [batch] if batch.num_rows() == 1 => Ok(batch.columns().to_vec()),
            _ => {
                Err(SqlState::FeatureNotSupported
                    .error("set-returning functions are not allowed in EXECUTE parameters"))
            }
        }
    }

    fn take_warning(&mut self) -> Option<QueryError> {
        self.warning.take()
    }

    fn notices(&mut self) -> mpsc::Receiver<QueryError> {
        let (sender, receiver) = mpsc::channel(BUFFERED_NOTICES);
        self.notices = Some(sender);
        receiver
    }

    fn idle_timeout(&self) -> Option<Duration> {
        self.transactions.settings().timeout(match self.transaction() {
            Transaction::Idle => "idle_session_timeout",
            Transaction::Open | Transaction::Failed => "idle_in_transaction_session_timeout",
        })
    }

    fn process_id(&self) -> i32 {
        self.login().1.process_id
    }

    fn spill_folder(&self) -> PathBuf {
        self.login().0.config.spill_dir()
    }
}

impl Session {
    /// In PostgreSQL, `DROP TABLE t; ROLLBACK` undoes the drop. Here it would have committed by then.
    pub(super) fn check_rollbacks(&self, statements: Vec<Arc<Parsed>>) -> Result<Vec<Arc<Parsed>>, QueryError> {
        let (mut in_block, mut committed) = (self.transaction() != Transaction::Idle, None);
        for parsed in &statements {
            match (&parsed.statement, committed) {
                (Statement::Write(write), _) if !in_block && self.is_final(&parsed.statement) => {
                    committed = Some(write.command());
                }
                (Statement::Control(Control::Begin(_)), _) => in_block = true,
                (Statement::Control(Control::Rollback), Some(command)) => {
                    let error = SqlState::NoActiveSqlTransaction.error(format!("ROLLBACK cannot undo {command}"));
                    return Err(error.with_hint("Nothing was run. Put COMMIT after it."));
                }
                (Statement::Control(Control::Commit | Control::Rollback), _) => (in_block, committed) = (false, None),
                _ => {}
            }
        }
        Ok(statements)
    }

    /// Whether no transaction can hold it.
    fn is_final(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Write(write) => {
                matches!(**write, Write::Define(_) | Write::Call(_)) && !self.request().is_temporary(write)
            }
            other => matches!(other, Statement::Control(Control::DiscardAll)),
        }
    }

    fn begin_implicit(&mut self) {
        self.transactions.begin();
        self.implicit = Some(Implicit::default());
    }

    /// Commits the implicit transaction, and goes on in another with the same local settings.
    async fn renew(&mut self) -> Result<(), QueryError> {
        let current = self.transactions.settings().clone();
        self.commit_implicit().await?;
        self.begin_implicit();
        self.transactions.change(true, |settings| {
            settings.clone_from(&current);
            Ok(())
        })
    }
}

impl Parsed {
    fn wire_command(&self) -> Option<&WireCommand> {
        if let Statement::Wire(command) = &self.statement { Some(command) } else { None }
    }

    /// A query within this statement.
    fn part(&self, query: Query) -> Arc<Self> {
        Arc::new(Self::new(self.source.clone(), self.text.clone(), Statement::Query(query)))
    }
}
