//! The queue of maintenance that is to be done. It holds one intent for each table and kind, and no plans.

use chrono::{DateTime, Utc};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::database::{json, time, to_json, variant};
use crate::{OperationKind, Store, StoreError};

#[derive(Clone, Debug, PartialEq)]
pub struct Wish {
    /// Its catalog, namespace and name.
    pub table: [String; 3],
    pub kind: OperationKind,
    /// The greater goes first, and within one priority the greater score.
    pub priority: u8,
    pub score: f64,
    /// `None` for the loop.
    pub requested_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    pub id: i64,
    pub wish: Wish,
    pub queued_at: DateTime<Utc>,
    pub not_before: DateTime<Utc>,
    /// Those that went wrong.
    pub attempts: u32,
    pub approval_id: Option<i64>,
    revision: i64,
}

impl Intent {
    pub fn postponed(self, not_before: DateTime<Utc>) -> Self {
        Self { not_before, ..self }
    }
}

impl Store {
    /// Returns the intent's id. Only a person's wish, or a more urgent one, cuts a wait short.
    pub async fn enqueue(&self, wish: &Wish, now: DateTime<Utc>) -> Result<i64, StoreError> {
        let query = sqlx::query_scalar(
            "INSERT INTO intents (table_name, table_parts, kind, priority, score, requested_by, queued_at, not_before)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7)
             ON CONFLICT DO UPDATE SET priority = max(priority, ?4), score = ?5,
                 requested_by = coalesce(?6, requested_by), not_before = iif(?6 IS NULL AND ?4 <= priority, not_before, ?7),
                 attempts = iif(?6 IS NULL, attempts, 0), revision = revision + (?6 IS NOT NULL)
             RETURNING id",
        );
        let query = query.bind(wish.table.join(".")).bind(to_json(&wish.table)?).bind(<&str>::from(wish.kind));
        let query = query.bind(wish.priority).bind(wish.score).bind(&wish.requested_by).bind(now.timestamp_micros());
        // Fetching all steps the statement to its end, where it commits.
        let mut ids: Vec<i64> = query.fetch_all(&self.pool).await?;
        Ok(ids.pop().ok_or(sqlx::Error::RowNotFound)?)
    }

    /// In id order, and without the [`Self::statements`].
    pub async fn intents(&self) -> Result<Vec<Intent>, StoreError> {
        let query = sqlx::query("SELECT * FROM intents WHERE operation_id IS NULL ORDER BY id");
        Ok(query.try_map(intent).fetch_all(&self.pool).await?)
    }

    /// Stores its time, attempts and approval, unless a person has asked for it since it was read.
    pub async fn postpone_intent(&self, intent: &Intent) -> Result<(), StoreError> {
        let query = sqlx::query(
            "UPDATE intents SET not_before = ?, attempts = ?, approval_id = ? WHERE id = ? AND revision = ?",
        );
        let query = query.bind(intent.not_before.timestamp_micros()).bind(intent.attempts).bind(intent.approval_id);
        query.bind(intent.id).bind(intent.revision).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn withdraw_intent(&self, id: i64) -> Result<(), StoreError> {
        sqlx::query("DELETE FROM intents WHERE id = ?").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    /// Removes it, unless a person has asked for it since it was read.
    pub async fn settle_intent(&self, intent: &Intent) -> Result<(), StoreError> {
        let query = sqlx::query("DELETE FROM intents WHERE id = ? AND revision = ?");
        query.bind(intent.id).bind(intent.revision).execute(&self.pool).await?;
        Ok(())
    }
}

fn intent(row: SqliteRow) -> sqlx::Result<Intent> {
    Ok(Intent {
        id: row.try_get("id")?,
        wish: Wish {
            table: json(&row, "table_parts")?,
            kind: variant(&row, "kind")?,
            priority: row.try_get("priority")?,
            score: row.try_get("score")?,
            requested_by: row.try_get("requested_by")?,
        },
        queued_at: time(row.try_get("queued_at")?)?,
        not_before: time(row.try_get("not_before")?)?,
        attempts: row.try_get("attempts")?,
        approval_id: row.try_get("approval_id")?,
        revision: row.try_get("revision")?,
    })
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    #[tokio::test]
    async fn duplicates_merge_and_only_a_person_cuts_a_wait_short() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store.db"), crate::AuditKey::new(b"key")).await.unwrap();
        let (now, later) = (DateTime::UNIX_EPOCH, DateTime::UNIX_EPOCH + TimeDelta::hours(1));
        let wish = |priority, by: Option<&str>| Wish {
            table: ["lake", "a", "b"].map(String::from),
            kind: OperationKind::Compact,
            priority,
            score: 1.0,
            requested_by: by.map(String::from),
        };
        let only = async || <[Intent; 1]>::try_from(store.intents().await.unwrap()).unwrap()[0].clone();
        store.enqueue(&wish(2, None), now).await.unwrap();
        store.postpone_intent(&Intent { not_before: later, attempts: 3, ..only().await }).await.unwrap();
        store.enqueue(&wish(0, None), now).await.unwrap();
        let waiting = only().await;
        assert_eq!((waiting.wish.priority, waiting.not_before, waiting.attempts), (2, later, 3));

        store.enqueue(&wish(0, Some("ana")), now).await.unwrap();
        store.settle_intent(&waiting).await.unwrap();
        let asked_for = only().await;
        assert_eq!((asked_for.not_before, asked_for.wish.requested_by.as_deref()), (now, Some("ana")));
        store.settle_intent(&asked_for).await.unwrap();
        assert_eq!(store.intents().await.unwrap(), []);
    }
}
