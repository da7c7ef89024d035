//! Statements in the queue. Each is carried out by its own session while the client waits, and is never run again.

use chrono::{DateTime, Utc};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::database::{json, time, to_json, variant};
use crate::{Store, StoreError};

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// Its catalog, namespace and name.
    pub table: [String; 3],
    pub kind: StatementKind,
    pub priority: u8,
    pub requested_by: String,
    /// In the names of the files that it writes.
    pub operation_id: String,
    pub queued_at: DateTime<Utc>,
    /// From then on those files may be live.
    pub is_committing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum StatementKind {
    Insert,
    Update,
    Merge,
    Delete,
    Call,
}

impl Store {
    /// Returns the id of its intent.
    pub async fn enqueue_statement(&self, statement: &Statement) -> Result<i64, StoreError> {
        let query = sqlx::query(
            "INSERT INTO intents
                 (table_name, table_parts, kind, priority, score, requested_by, operation_id, queued_at, not_before)
             VALUES (?1, ?2, ?3, ?4, 0, ?5, ?6, ?7, ?7)",
        );
        let Statement { table, kind, priority, requested_by, operation_id, queued_at, .. } = statement;
        let query = query.bind(table.join(".")).bind(to_json(table)?).bind(<&str>::from(kind)).bind(priority);
        let query = query.bind(requested_by).bind(operation_id).bind(queued_at.timestamp_micros());
        Ok(query.execute(&self.pool).await?.last_insert_rowid())
    }

    /// With the ids of their intents, in that order.
    pub async fn statements(&self) -> Result<Vec<(i64, Statement)>, StoreError> {
        let query = sqlx::query("SELECT * FROM intents WHERE operation_id IS NOT NULL ORDER BY id");
        Ok(query.try_map(statement).fetch_all(&self.pool).await?)
    }

    /// Says whether all of them were still in the queue. The files of one that was not may be gone.
    pub async fn mark_statements_committing(&self, ids: &[i64]) -> Result<bool, StoreError> {
        let query = sqlx::query("UPDATE intents SET is_committing = 1 WHERE id IN (SELECT value FROM json_each(?))");
        Ok(query.bind(to_json(&ids)?).execute(&self.pool).await?.rows_affected() == ids.len() as u64)
    }

    pub async fn end_statements(&self, ids: &[i64]) -> Result<(), StoreError> {
        let query = sqlx::query("DELETE FROM intents WHERE id IN (SELECT value FROM json_each(?))");
        query.bind(to_json(&ids)?).execute(&self.pool).await?;
        Ok(())
    }
}

fn statement(row: SqliteRow) -> sqlx::Result<(i64, Statement)> {
    let statement = Statement {
        table: json(&row, "table_parts")?,
        kind: variant(&row, "kind")?,
        priority: row.try_get("priority")?,
        requested_by: row.try_get("requested_by")?,
        operation_id: row.try_get("operation_id")?,
        queued_at: time(row.try_get("queued_at")?)?,
        is_committing: row.try_get("is_committing")?,
    };
    Ok((row.try_get("id")?, statement))
}
