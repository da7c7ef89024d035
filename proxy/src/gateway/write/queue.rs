//! A statement that changes a table has a place in the queue of intents for as long as it lasts.

use icepilot_lake::Command;
use icepilot_maintenance::Places;
use icepilot_sql::{Name, Write};
use icepilot_store::StatementKind;
use icepilot_types::{QueryError, SqlState};

use crate::gateway::request::Request;

impl Request {
    /// A new table has none, since nothing else can be at work on it.
    pub(super) async fn enqueue_write(&self, write: &Write) -> Result<Places, QueryError> {
        match write {
            Write::Rows { command, table, .. } => self.enqueue(kind_of(*command), std::slice::from_ref(table)).await,
            Write::Copy(copy) => self.enqueue(StatementKind::Insert, std::slice::from_ref(&copy.table)).await,
            Write::Truncate(tables) => self.enqueue(StatementKind::Delete, tables).await,
            _ => Ok(Places::default()),
        }
    }

    pub async fn enqueue(&self, kind: StatementKind, tables: &[Name]) -> Result<Places, QueryError> {
        let (user, mut places) = (self.identity.user(), Places::default());
        let operation_id = self.docket.operation_id.get_or_init(|| uuid::Uuid::new_v4().simple().to_string());
        for name in tables {
            let table = self.target(name).await?;
            places.append(
                self.shared.procedures.enqueue((table.name(), kind), user, operation_id).await.map_err(unqueued)?,
            );
        }
        Ok(places)
    }
}

pub(super) fn kind_of(command: Command) -> StatementKind {
    match command {
        Command::Insert => StatementKind::Insert,
        Command::Update => StatementKind::Update,
        Command::Merge => StatementKind::Merge,
        Command::Delete => StatementKind::Delete,
    }
}

pub(super) fn unqueued(cause: impl std::fmt::Display) -> QueryError {
    tracing::error!(%cause, "could not keep a statement in the queue");
    let error = SqlState::IoError.error("nothing was changed, as the store could not be written");
    error.with_hint("The server's log has the cause.")
}
