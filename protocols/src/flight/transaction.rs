//! Flight's transactions and savepoints, which are the session's own under other names. It has one at a time.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use icepilot_types::{QueryError, SqlState};

use super::handles::new_handle;
use super::session::FlightSession;
use super::{sql, update};
use crate::{Backend, Session, Transaction};

impl<B: Backend> FlightSession<B> {
    pub async fn begin(&self) -> Result<Bytes, QueryError> {
        let mut session = self.lock().await;
        if !update::begin(&mut *session).await? {
            return Err(in_progress());
        }
        Ok(self.transaction.lock().insert(new_handle()).clone())
    }

    pub async fn end(&self, transaction: &Bytes, commit: bool) -> Result<(), QueryError> {
        let mut session = self.lock().await;
        self.check_transaction(Some(transaction))?;
        update::detach(|_| async move {
            let is_lost = commit && session.transaction() == Transaction::Failed;
            sql::execute(&mut *session, if commit { "COMMIT" } else { "ROLLBACK" }).await?;
            if is_lost {
                let message = "the transaction was rolled back, since one of its statements had failed";
                return Err(SqlState::InFailedSqlTransaction.error(message));
            }
            Ok(())
        })
        .await
    }

    pub async fn begin_savepoint(&self, transaction: &Bytes) -> Result<Bytes, QueryError> {
        let (mut session, savepoint) = (self.lock().await, new_handle());
        self.check_transaction(Some(transaction))?;
        sql::execute(&mut *session, &format!("SAVEPOINT {}", name(&savepoint))).await?;
        Ok(savepoint)
    }

    pub async fn end_savepoint(&self, savepoint: &Bytes, release: bool) -> Result<(), QueryError> {
        let command = format!("{} SAVEPOINT {}", if release { "RELEASE" } else { "ROLLBACK TO" }, name(savepoint));
        sql::execute(&mut *self.lock().await, &command).await.map(drop)
    }

    /// Call it with the session locked. A statement without an id is meant to commit by itself, and so must not
    /// join a transaction that has one.
    pub fn check_transaction(&self, given: Option<&Bytes>) -> Result<(), QueryError> {
        let given = given.filter(|id| !id.is_empty());
        match given {
            _ if given == self.transaction.lock().as_ref() => Ok(()),
            Some(_) => Err(SqlState::NoActiveSqlTransaction.error("the transaction is unknown or has ended")),
            None => Err(in_progress()),
        }
    }
}

fn name(savepoint: &Bytes) -> String {
    sql::identifier(&format!("flight {}", BASE64_URL_SAFE_NO_PAD.encode(savepoint)))
}

fn in_progress() -> QueryError {
    SqlState::ActiveSqlTransaction
        .error("there is already a transaction in progress")
        .with_hint("A session has one at a time. Give each statement its id, or use another session.")
}
