//! One statement, in a session of its own, with its rows as JSON.

mod cells;

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use icepilot_access::Principal;
use icepilot_types::{QueryError, SqlState, Type, parse_column};
use schemars::JsonSchema;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{Backend, Client, Command, PostgresSession, Protocol, Reply, Session, Transaction};
pub use cells::Row;

/// No more of a result is read.
pub const MAX_ROWS: usize = 10_000;
const MAX_RESULT_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Statement {
    pub sql: String,
    /// As text. `None` is NULL.
    pub parameters: Vec<Option<String>>,
    pub catalog: Option<String>,
    pub branch: Option<String>,
    pub must_be_query: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// Whether there were more rows.
    pub is_cut: bool,
    pub changed_rows: Option<u64>,
    pub notices: Vec<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Column {
    pub name: String,
    pub r#type: String,
}

#[async_trait]
pub trait Runner: Send + Sync {
    async fn run(
        &self,
        caller: (Arc<Principal>, Protocol),
        statement: Statement,
        cancel: &CancellationToken,
    ) -> Result<Outcome, QueryError>;
}

#[async_trait]
impl<B: Backend<Session: PostgresSession>> Runner for B {
    async fn run(
        &self,
        (principal, protocol): (Arc<Principal>, Protocol),
        statement: Statement,
        cancel: &CancellationToken,
    ) -> Result<Outcome, QueryError> {
        let settings = statement.branch.iter().map(|branch| ("icepilot.branch".into(), branch.clone())).collect();
        let mut session = self.open(Client { principal, protocol, database: statement.catalog.clone(), settings })?;
        let mut notices = session.notices();
        let reply = match cancel.run_until_cancelled(execute(&mut session, &statement)).await {
            Some(reply) => reply?,
            None => session.settle().await.unwrap_or_else(|| Err(cancelled()))?,
        };
        let mut outcome = Outcome::default();
        match reply {
            Reply::Rows { columns, mut rows } => {
                let column = |field: &arrow::datatypes::FieldRef| Column {
                    name: field.name().clone(),
                    r#type: Type::of_field(field).map(|ty| ty.to_string()).unwrap_or_default(),
                };
                (outcome.columns, outcome.is_cut) = (columns.fields().iter().map(column).collect(), false);
                let (zone, mut bytes) = (session.time_zone(), 0);
                while !outcome.is_cut
                    && let Some(batch) = cancel.run_until_cancelled(rows.try_next()).await.ok_or_else(cancelled)??
                {
                    for row in cells::rows(&batch, &zone)? {
                        bytes += row.bytes;
                        outcome.is_cut = outcome.rows.len() == MAX_ROWS || bytes > MAX_RESULT_BYTES;
                        if outcome.is_cut {
                            break;
                        }
                        outcome.rows.push(row);
                    }
                }
            }
            Reply::Changed { rows, .. } => outcome.changed_rows = Some(rows),
            Reply::CopyIn { .. } => {
                return Err(SqlState::FeatureNotSupported.error("COPY is not supported here").with_hint("Use INSERT."));
            }
            Reply::Done("SET" | "RESET") | Reply::Deallocate(_) | Reply::Discard => return Err(no_session()),
            Reply::Done(_) if session.transaction() != Transaction::Idle => return Err(no_session()),
            Reply::Done(_) => {}
        }
        outcome.notices.extend(std::iter::from_fn(|| notices.try_recv().ok()).map(|notice| notice.message));
        Ok(outcome)
    }
}

async fn execute<S: PostgresSession>(session: &mut S, statement: &Statement) -> Result<Reply, QueryError> {
    let Ok([parsed]) = <[_; 1]>::try_from(session.parse(&statement.sql)?) else {
        return Err(SqlState::SyntaxError
            .error("a call takes exactly one statement")
            .with_hint("Send each in a call of its own."));
    };
    match session.command(&parsed) {
        Command::Query => {}
        _ if statement.must_be_query => {
            let error = SqlState::WrongObjectType.error("the statement is no query");
            return Err(error.with_hint("run_statement changes things, and explain_query shows a plan."));
        }
        Command::Other => {}
        _ => return Err(no_session()),
    }
    let mut parameters = Vec::new();
    if !statement.parameters.is_empty() {
        let types = session.describe(&parsed, &[]).await?.parameters;
        if types.len() != statement.parameters.len() {
            let message =
                format!("the statement takes {} parameters, and got {}", types.len(), statement.parameters.len());
            return Err(SqlState::InvalidParameterValue.error(message));
        }
        for (text, ty) in statement.parameters.iter().zip(&types) {
            parameters.push(parse_column(&[text.as_deref()], ty, &session.time_zone())?);
        }
    }
    session.execute(&parsed, &parameters).await
}

fn cancelled() -> QueryError {
    SqlState::QueryCanceled.error("the statement was cancelled")
}

fn no_session() -> QueryError {
    let error = SqlState::FeatureNotSupported.error("each call has a session of its own, so this would have no effect");
    error.with_hint("To make several changes as one, make them on a branch, and merge that.")
}
