//! An incident's timeline, which is also what notifications are sent from.

use chrono::{DateTime, Utc};

use crate::database::{Row, Transaction, sql};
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
        let text = match incident_id {
            Some(_) => "SELECT * FROM incident_steps WHERE incident_id = $1 AND id > $2 ORDER BY id LIMIT $3",
            None => "SELECT * FROM incident_steps WHERE $1 IS NULL AND id > $2 ORDER BY id LIMIT $3",
        };
        Ok(sql!(text, incident_id, after_id, limit).all(self, step).await?)
    }

    /// The id of the last step that a receiver has had. A new one is not told of the past.
    pub async fn last_notified(&self, receiver: &str) -> Result<i64, StoreError> {
        let upsert = sql!(
            "INSERT INTO notified SELECT $1, coalesce(max(id), 0) FROM incident_steps WHERE true
             ON CONFLICT (digest) DO UPDATE SET step_id = notified.step_id RETURNING step_id",
            self.receiver(receiver)
        );
        let mut transaction = self.begin_write().await?;
        let id = upsert.value(&mut transaction).await?;
        transaction.commit().await?;
        Ok(id)
    }

    pub async fn mark_notified(&self, receiver: &str, step_id: i64) -> Result<(), StoreError> {
        let text = "INSERT INTO notified VALUES ($1, $2) ON CONFLICT (digest) DO UPDATE SET step_id = $2";
        sql!(text, self.receiver(receiver), step_id).run(self).await?;
        Ok(())
    }

    /// An address is often a secret.
    fn receiver(&self, address: &str) -> String {
        self.key.digest("receiver", &[Some(address.as_bytes())])
    }
}

pub(super) async fn insert(transaction: &mut Transaction, incident_id: i64, step: &Step) -> sqlx::Result<()> {
    let insert = sql!(
        "INSERT INTO incident_steps (incident_id, at, status, actor, detail, is_notable) VALUES ($1, $2, $3, $4, $5, $6)",
        incident_id,
        step.at,
        <&str>::from(step.status),
        step.actor.as_ref(),
        &step.detail,
        step.is_notable
    );
    insert.run(transaction).await.map(drop)
}

fn step(row: &Row) -> sqlx::Result<Step> {
    Ok(Step {
        id: row.get("id")?,
        incident_id: row.get("incident_id")?,
        at: row.time("at")?,
        status: row.variant("status")?,
        actor: row.get("actor")?,
        detail: row.get("detail")?,
        is_notable: row.get("is_notable")?,
    })
}
