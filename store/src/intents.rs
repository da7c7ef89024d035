//! The queue of maintenance that is to be done. It holds one intent for each table and kind, and no plans.

use chrono::{DateTime, Utc};

use crate::database::{Row, sql, to_json};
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
        let upsert =
            sql!(
            "INSERT INTO intents (table_name, table_parts, kind, priority, score, requested_by, queued_at, not_before)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $7)
             ON CONFLICT (table_parts, kind) WHERE operation_id IS NULL DO UPDATE SET
                 priority = CASE WHEN $4 > intents.priority THEN $4 ELSE intents.priority END,
                 score = $5,
                 requested_by = coalesce($6, intents.requested_by),
                 not_before = CASE WHEN $6 IS NULL AND $4 <= intents.priority THEN intents.not_before ELSE $7 END,
                 attempts = CASE WHEN $6 IS NULL THEN intents.attempts ELSE 0 END,
                 revision = CASE WHEN $6 IS NULL THEN intents.revision ELSE intents.revision + 1 END
             RETURNING id",
            wish.table.join("."), to_json(&wish.table)?, <&str>::from(wish.kind), wish.priority, wish.score,
            wish.requested_by.as_ref(), now
        );
        let mut transaction = self.begin_write().await?;
        let id = upsert.value(&mut transaction).await?;
        transaction.commit().await?;
        Ok(id)
    }

    /// In id order, and without the [`Self::statements`].
    pub async fn intents(&self) -> Result<Vec<Intent>, StoreError> {
        Ok(sql!("SELECT * FROM intents WHERE operation_id IS NULL ORDER BY id").all(self, intent).await?)
    }

    /// Stores its time, attempts and approval, unless a person has asked for it since it was read.
    pub async fn postpone_intent(&self, intent: &Intent) -> Result<(), StoreError> {
        let Intent { id, not_before, attempts, approval_id, revision, .. } = *intent;
        let text =
            "UPDATE intents SET not_before = $1, attempts = $2, approval_id = $3 WHERE id = $4 AND revision = $5";
        sql!(text, not_before, attempts, approval_id, id, revision).run(self).await?;
        Ok(())
    }

    pub async fn withdraw_intent(&self, id: i64) -> Result<(), StoreError> {
        sql!("DELETE FROM intents WHERE id = $1", id).run(self).await?;
        Ok(())
    }

    /// Removes it, unless a person has asked for it since it was read.
    pub async fn settle_intent(&self, intent: &Intent) -> Result<(), StoreError> {
        sql!("DELETE FROM intents WHERE id = $1 AND revision = $2", intent.id, intent.revision).run(self).await?;
        Ok(())
    }
}

fn intent(row: &Row) -> sqlx::Result<Intent> {
    Ok(Intent {
        id: row.get("id")?,
        wish: Wish {
            table: row.json("table_parts")?,
            kind: row.variant("kind")?,
            priority: row.count("priority")?,
            score: row.get("score")?,
            requested_by: row.get("requested_by")?,
        },
        queued_at: row.time("queued_at")?,
        not_before: row.time("not_before")?,
        attempts: row.count("attempts")?,
        approval_id: row.get("approval_id")?,
        revision: row.get("revision")?,
    })
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    #[tokio::test]
    async fn duplicates_merge_and_only_a_person_cuts_a_wait_short() {
        let (_folder, store) = Store::temporary().await;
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
