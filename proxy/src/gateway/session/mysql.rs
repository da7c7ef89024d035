//! Where MySQL's transactions begin and end: <https://dev.mysql.com/doc/refman/8.0/en/commit.html>.

use std::sync::Arc;

use arrow::array::ArrayRef;
use icepilot_protocols::{Reply, Session as _, Transaction};
use icepilot_sql::{Control, Modes, Statement, Write};
use icepilot_types::{QueryError, SqlState};

use super::{Parsed, Session};
use crate::gateway::stream::Pace;
use crate::gateway::transaction::Transactions;

#[derive(Default)]
pub(in crate::gateway) struct MysqlRules {
    /// From a `SET TRANSACTION`, which is about the next one.
    next: Modes,
    /// Whether a commit that the client didn't ask for is under way.
    is_committing: bool,
}

impl MysqlRules {
    /// Ends the transaction that can't hold `parsed`, or begins the one that must.
    pub async fn prepare(
        &mut self,
        session: &mut Session,
        parsed: &Parsed,
        autocommit: bool,
    ) -> Result<(), QueryError> {
        let is_idle = session.transaction() == Transaction::Idle;
        let is_read_only = session.transactions.settings().is_read_only();
        let is_lasting = |write| !session.request().is_temporary(write);
        match &parsed.statement {
            Statement::Control(Control::Begin(_)) => return self.commit(session).await,
            Statement::Control(Control::Rollback | Control::RollbackTo(_)) => session.transactions.keep_settings(),
            Statement::Write(write) if is_lasting(write) && is_idle && self.next.read_only == Some(true) => {
                let message = format!("cannot execute {} in a read-only transaction", write.command());
                return Err(session.refuse(&parsed.text, SqlState::ReadOnlySqlTransaction.error(message)));
            }
            // In a read-only transaction it will be refused, and must not end the transaction that refuses it.
            Statement::Write(write) if stands_alone(write) && is_lasting(write) && !is_read_only => {
                self.commit(session).await?;
            }
            Statement::Query(_) | Statement::Write(_) | Statement::Control(Control::Savepoint(_)) if is_idle => {
                let modes = std::mem::take(&mut self.next);
                if !autocommit {
                    session.control(&Control::Begin(modes))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub async fn execute(
        &mut self,
        session: &mut Session,
        parsed: &Arc<Parsed>,
        parameters: &[ArrayRef],
        pace: Pace,
    ) -> Result<Reply, QueryError> {
        match &parsed.statement {
            Statement::Control(Control::Begin(modes)) => {
                let modes = or(*modes, std::mem::take(&mut self.next));
                session.control(&Control::Begin(modes))
            }
            Statement::Control(set @ Control::SetTransaction { modes, for_session: false }) => {
                let reply = session.control(set)?;
                if session.transaction() == Transaction::Idle {
                    self.next = or(*modes, self.next);
                }
                Ok(reply)
            }
            Statement::Control(Control::Commit | Control::Rollback) => {
                self.next = Modes::default();
                session.execute(parsed, parameters).await
            }
            Statement::Query(query) if pace == Pace::Client => {
                session.check_may_run(&parsed.statement)?;
                session.query(parsed, query, parameters, pace).await
            }
            _ => session.execute(parsed, parameters).await,
        }
    }

    /// Commits the transaction, if one is open.
    pub async fn commit(&mut self, session: &mut Session) -> Result<(), QueryError> {
        self.is_committing = true;
        let outcome = session.commit("COMMIT").await;
        self.is_committing = false;
        outcome.map(drop)
    }

    /// The success of a commit that came before a statement is not the statement's own.
    pub async fn settle(&mut self, session: &mut Session) -> Option<Result<Reply, QueryError>> {
        let came_before = std::mem::take(&mut self.is_committing);
        session.settle().await.filter(|outcome| !came_before || outcome.is_err())
    }

    pub fn reset(&mut self, session: &mut Session) {
        (*self, session.transactions) = (Self::default(), Transactions::new(session.initial.clone()));
    }
}

/// Whether it commits what came before it, and then itself.
fn stands_alone(write: &Write) -> bool {
    matches!(write, Write::Define(_) | Write::CreateTable(_) | Write::Truncate(_) | Write::Call(_))
}

fn or(modes: Modes, otherwise: Modes) -> Modes {
    Modes { read_only: modes.read_only.or(otherwise.read_only), isolation: modes.isolation.or(otherwise.isolation) }
}
