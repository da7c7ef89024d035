//! An incident's timeline, which is also what notifications are sent from.

use chrono::{DateTime, Utc};
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection};

use crate::database::{time, variant};
use crate::{IncidentStatus, Store, StoreError, cut};

#[derive(Clone, Debug)]
pub struct Step {
    /// Both are zero until it is recorded.
    pub id: i64,
    pub incident_id: i64,
    pub at: DateTime<Utc>,
    /// The incident's, afterwards.
    pub status: IncidentStatus,
    /// `None` for the loop.
    pub actor: Option<String>,
    pub detail: String,
    /// Whether a notification is sent.
    pub is_notable: bool,
}

impl Step {
    pub fn new(status: IncidentStatus, detail: impl Into<String>) -> Self {
        let detail = cut(detail.into());
        Self { id: 0, incident_id: 0, at: Utc::now(), status, actor: None, detail, is_notable: false }
    }
}

impl Store {
    /// Those after `after_id`, of one incident or of all, in id order.
    pub async fn steps(&self, incident_id: Option<i64>, after_id: i64, limit: u32) -> Result<Vec<Step>, StoreError> {
        let query = sqlx::query(match incident_id {
            Some(_) => "SELECT * FROM incident_steps WHERE incident_id = ?1 AND id > ?2 ORDER BY id LIMIT ?3",
            None => "SELECT * FROM incident_steps WHERE ?1 IS NULL AND id > ?2 ORDER BY id LIMIT ?3",
        });
        Ok(query.bind(incident_id).bind(after_id).bind(limit).try_map(step).fetch_all(&self.pool).await?)
    }

    /// The id of the last step that a receiver has had. A new one is not told of the past.
    pub async fn last_notified(&self, receiver: &str) -> Result<i64, StoreError> {
        let query = sqlx::query_scalar(
            "INSERT INTO notified SELECT ?, coalesce(max(id), 0) FROM incident_steps WHERE true
             ON CONFLICT DO UPDATE SET step_id = step_id RETURNING step_id",
        );
        Ok(query.bind(self.receiver(receiver)).fetch_all(&self.pool).await?.pop().unwrap_or(0))
    }

    pub async fn mark_notified(&self, receiver: &str, step_id: i64) -> Result<(), StoreError> {
        let query = sqlx::query("REPLACE INTO notified VALUES (?, ?)").bind(self.receiver(receiver)).bind(step_id);
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// An address is often a secret.
    fn receiver(&self, address: &str) -> String {
        self.key.digest("receiver", &[Some(address.as_bytes())])
    }
}

pub(super) async fn insert(transaction: &mut SqliteConnection, incident_id: i64, step: &Step) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO incident_steps VALUES (NULL, ?, ?, ?, ?, ?, ?)");
    let insert = insert.bind(incident_id).bind(step.at.timestamp_micros()).bind(<&str>::from(step.status));
    insert.bind(&step.actor).bind(&step.detail).bind(step.is_notable).execute(transaction).await.map(drop)
}

fn step(row: SqliteRow) -> sqlx::Result<Step> {
    Ok(Step {
        id: row.try_get("id")?,
        incident_id: row.try_get("incident_id")?,
        at: time(row.try_get("at")?)?,
        status: variant(&row, "status")?,
        actor: row.try_get("actor")?,
        detail: row.try_get("detail")?,
        is_notable: row.try_get("is_notable")?,
    })
}
