//! Running a statement for its effect, once for each row of parameters and as one commit.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use icepilot_types::{QueryError, SqlState};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::parameters::Row;
use crate::{Reply, Rows, Session, Transaction};

/// Returns how many rows changed. Dropping the future cancels what has not begun to commit.
pub async fn run<S: Session>(
    mut session: OwnedMutexGuard<S>,
    statement: S::Statement,
    parameters: Arc<[Row]>,
) -> Result<u64, QueryError> {
    if parameters.len() <= 1 || session.transaction() != Transaction::Idle {
        return run_each(&mut *session, &statement, &parameters).await;
    }
    // A task outlives a dropped call, which must not leave the session in a block that the client never opened.
    let dropped = CancellationToken::new();
    let _on_drop = dropped.clone().drop_guard();
    let task = tokio::spawn(async move {
        let session = &mut *session;
        control(session, "BEGIN").await?;
        let changed = dropped.run_until_cancelled(run_each(session, &statement, &parameters)).await;
        if changed.is_none() {
            session.settle().await;
        }
        let changed = changed.unwrap_or_else(|| Err(SqlState::QueryCanceled.error("the call was dropped")));
        control(session, if changed.is_ok() { "COMMIT" } else { "ROLLBACK" }).await.and(changed)
    });
    task.await.map_err(|_| SqlState::InternalError.error("the update ended unexpectedly"))?
}

/// How many rows a statement changed, and those that it returns.
pub fn outcome(reply: Reply) -> Result<(u64, Rows), QueryError> {
    match reply {
        Reply::Rows { rows, .. } => Ok((0, rows)),
        Reply::Changed { rows, .. } => Ok((rows, stream::empty().boxed())),
        Reply::CopyIn { .. } => Err(SqlState::FeatureNotSupported
            .error("COPY is not supported over Flight SQL")
            .with_hint("Use the Postgres protocol.")),
        Reply::Deallocate(Some(name)) => {
            Err(SqlState::InvalidSqlStatementName.error(format!("prepared statement \"{name}\" does not exist")))
        }
        // Handles have no names in SQL, and the driver that holds them closes them.
        Reply::Done(_) | Reply::Deallocate(None) | Reply::Discard => Ok((0, stream::empty().boxed())),
    }
}

async fn run_each<S: Session>(
    session: &mut S,
    statement: &S::Statement,
    parameters: &[Row],
) -> Result<u64, QueryError> {
    let mut total = 0;
    for row in parameters {
        let (changed, rows) = outcome(session.execute(statement, row).await?)?;
        rows.try_for_each(|_| async { Ok(()) }).await?;
        total += changed;
    }
    Ok(total)
}

async fn control<S: Session>(session: &mut S, command: &str) -> Result<(), QueryError> {
    for statement in session.parse(command)? {
        session.execute(&statement, &[]).await?;
    }
    Ok(())
}
