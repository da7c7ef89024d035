//! Statements in the queue. Each is carried out by its own session while the client waits, and is never run again.

use chrono::{DateTime, Utc};

use crate::database::{Row, sql, to_json};
use crate::{Holder, Store, StoreError};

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
    pub async fn enqueue_statement(&self, statement: &Statement, holder: &Holder) -> Result<i64, StoreError> {
        let Statement { table, kind, priority, requested_by, operation_id, queued_at, .. } = statement;
        let insert = sql!(
            "INSERT INTO intents
                 (table_name, table_parts, kind, priority, score, requested_by, operation_id, queued_at, not_before, holder)
             VALUES ($1, $2, $3, $4, 0, $5, $6, $7, $7, $8) RETURNING id",
            table.join("."), to_json(table)?, <&str>::from(kind), *priority, requested_by, operation_id, *queued_at, &holder.0
        );
        let mut transaction = self.begin_write().await?;
        let id = insert.value(&mut transaction).await?;
        transaction.commit().await?;
        Ok(id)
    }

    /// With the ids of their intents, in that order.
    pub async fn statements(&self) -> Result<Vec<(i64, Statement)>, StoreError> {
        Ok(sql!("SELECT * FROM intents WHERE operation_id IS NOT NULL ORDER BY id").all(self, statement).await?)
    }

    /// Those whose server is gone. If one was not committing by then, it never will be.
    pub async fn abandoned_statements(&self) -> Result<Vec<(i64, Statement)>, StoreError> {
        Ok(sql!("SELECT * FROM intents WHERE is_abandoned ORDER BY id").all(self, statement).await?)
    }

    /// Says whether all of them were still in the queue, and not abandoned. Otherwise their files may be gone.
    pub async fn mark_statements_committing(&self, ids: &[i64]) -> Result<bool, StoreError> {
        let text = "UPDATE intents SET is_committing = true WHERE id = $1 AND NOT is_abandoned";
        Ok(self.run_for_each(text, ids).await? == ids.len() as u64)
    }

    pub async fn end_statements(&self, ids: &[i64]) -> Result<(), StoreError> {
        Ok(self.run_for_each("DELETE FROM intents WHERE id = $1", ids).await.map(drop)?)
    }

    async fn run_for_each(&self, text: &str, ids: &[i64]) -> sqlx::Result<u64> {
        let (mut transaction, mut changed) = (self.begin_write().await?, 0);
        for id in ids {
            changed += sql!(text, *id).run(&mut transaction).await?;
        }
        transaction.commit().await.map(|()| changed)
    }
}

fn statement(row: &Row) -> sqlx::Result<(i64, Statement)> {
    let statement = Statement {
        table: row.json("table_parts")?,
        kind: row.variant("kind")?,
        priority: row.count("priority")?,
        requested_by: row.get("requested_by")?,
        operation_id: row.get("operation_id")?,
        queued_at: row.time("queued_at")?,
        is_committing: row.get("is_committing")?,
    };
    Ok((row.get("id")?, statement))
}
