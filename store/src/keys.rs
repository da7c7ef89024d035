//! API keys. The store has only hashes of them, and knows nothing of what is in those.

use chrono::{DateTime, Utc};

use crate::database::{Row, sql, to_json};
use crate::{Event, EventKind, Store, StoreError};

#[derive(Clone, Debug)]
pub struct StoredKey {
    pub id: String,
    pub user_name: String,
    pub label: Option<String>,
    pub scopes: Vec<String>,
    pub credential: String,
    pub created_at: DateTime<Utc>,
    pub expires_at: Option<DateTime<Utc>>,
    pub revoked_at: Option<DateTime<Utc>>,
}

impl Store {
    /// Oldest first, with those that have ended.
    pub async fn keys(&self) -> Result<Vec<StoredKey>, StoreError> {
        Ok(sql!("SELECT * FROM keys ORDER BY created_at").all(self, key).await?)
    }

    /// Grows whenever a key is made or revoked.
    pub async fn key_changes(&self) -> Result<i64, StoreError> {
        Ok(sql!("SELECT count(*) + count(revoked_at) FROM keys").value(self).await?)
    }

    pub async fn add_key(&self, key: &StoredKey, by: &str) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        let insert = sql!(
            "INSERT INTO keys VALUES ($1, $2, $3, $4, $5, $6, $7, NULL)",
            &key.id,
            &key.user_name,
            key.label.as_ref(),
            to_json(&key.scopes)?,
            &key.credential,
            key.created_at,
            key.expires_at
        );
        insert.run(&mut transaction).await?;
        let detail = format!("created {} for \"{}\" with {}", key.id, key.user_name, key.scopes.join(", "));
        self.append(&mut transaction, &[Event::new(EventKind::Key, detail).by(by)]).await?;
        Ok(transaction.commit().await?)
    }

    /// Returns the key, if there is such a one. Revoking one again changes nothing.
    pub async fn revoke_key(&self, id: &str, by: &str, now: DateTime<Utc>) -> Result<Option<StoredKey>, StoreError> {
        let mut transaction = self.begin_write().await?;
        let revoke = sql!("UPDATE keys SET revoked_at = $1 WHERE id = $2 AND revoked_at IS NULL", now, id);
        if revoke.run(&mut transaction).await? > 0 {
            self.append(&mut transaction, &[Event::new(EventKind::Key, format!("revoked {id}")).by(by)]).await?;
        }
        let found = sql!("SELECT * FROM keys WHERE id = $1", id).first(&mut transaction, key).await?;
        transaction.commit().await?;
        Ok(found)
    }
}

fn key(row: &Row) -> sqlx::Result<StoredKey> {
    Ok(StoredKey {
        id: row.get("id")?,
        user_name: row.get("user_name")?,
        label: row.get("label")?,
        scopes: row.json("scopes")?,
        credential: row.get("credential")?,
        created_at: row.time("created_at")?,
        expires_at: row.optional_time("expires_at")?,
        revoked_at: row.optional_time("revoked_at")?,
    })
}
