//! Running statements for their effect, as one commit.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use icepilot_types::{QueryError, SqlState};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::parameters::Row;
use super::sql;
use super::status::{cancelled, internal};
use crate::{Reply, Rows, Session, Transaction};

/// Runs `statement` once for each row, and returns how many rows changed.
pub async fn run<S: Session>(
    mut session: OwnedMutexGuard<S>,
    statement: S::Statement,
    parameters: Arc<[Row]>,
) -> Result<u64, QueryError> {
    detach(|dropped| async move {
        let session = &mut *session;
        let own_block = parameters.len() > 1 && begin(session).await?;
        let changed = dropped.run_until_cancelled(run_each(session, &statement, &parameters)).await;
        finish(session, own_block, changed).await
    })
    .await
}

/// Runs `work` as a task, which is told if the call is dropped. It outlives the call, which must not leave the
/// session in the middle of a write, or in a block that the client never opened.
pub async fn detach<T, Work>(work: impl FnOnce(CancellationToken) -> Work) -> Result<T, QueryError>
where
    T: Send + 'static,
    Work: Future<Output = Result<T, QueryError>> + Send + 'static,
{
    let dropped = CancellationToken::new();
    let _on_drop = dropped.clone().drop_guard();
    tokio::spawn(work(dropped)).await.map_err(internal)?
}

/// Opens a block unless the client has, and returns whether it did.
pub async fn begin(session: &mut impl Session) -> Result<bool, QueryError> {
    let is_needed = session.transaction() == Transaction::Idle;
    if is_needed {
        sql::execute(session, "BEGIN").await?;
    }
    Ok(is_needed)
}

/// `changed` is `None` if the call was dropped.
pub async fn finish(
    session: &mut impl Session,
    own_block: bool,
    changed: Option<Result<u64, QueryError>>,
) -> Result<u64, QueryError> {
    if changed.is_none() {
        session.settle().await;
    }
    let changed = changed.unwrap_or_else(|| Err(cancelled()));
    if changed.is_err() {
        session.fail();
    }
    if own_block {
        sql::execute(session, if changed.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
    }
    changed
}

/// How many rows a statement changed, and those that it returns.
pub fn outcome(reply: Reply) -> Result<(u64, Rows), QueryError> {
    match reply {
        Reply::Rows { rows, .. } => Ok((0, rows)),
        Reply::Changed { rows, .. } => Ok((rows, stream::empty().boxed())),
        Reply::CopyIn { .. } => Err(SqlState::FeatureNotSupported
            .error("COPY is not supported over Flight SQL")
            .with_hint("Use bulk ingestion, or the Postgres protocol.")),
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
