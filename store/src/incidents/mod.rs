//! Incidents. Each step is one transaction with its audit record.

mod orders;
mod steps;
mod story;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::database::{json, time, to_json, variant};
use crate::{Event, EventKind, Store, StoreError};
pub use orders::{Order, Unorderable};
pub use steps::Step;
pub use story::*;

const LISTED_INCIDENTS: u32 = 10_000;
const RECENT_ON_A_TABLE: u32 = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Incident {
    /// Zero until its first step is recorded.
    pub id: i64,
    /// A table's full name, an engine's or a job's.
    pub subject: String,
    pub status: IncidentStatus,
    pub opened_at: DateTime<Utc>,
    /// When it took that status.
    pub since: DateTime<Utc>,
    pub story: Story,
    revision: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum IncidentStatus {
    Detected,
    Observed,
    Suggested,
    AwaitingApproval,
    Repairing,
    Verifying,
    Undoing,
    Escalated,
    Resolved,
    /// A change that does no harm.
    Noted,
    /// A person has said that it is no trouble.
    Dismissed,
}

/// How far a table has been judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// The sequence number and the time of the last commit.
    pub commit: (i64, i64),
    /// The ids of its schema and its partition spec.
    pub form: (i32, i32),
}

impl IncidentStatus {
    pub fn is_open(self) -> bool {
        !matches!(self, Self::Resolved | Self::Noted | Self::Dismissed)
    }

    pub fn needs_person(self) -> bool {
        matches!(self, Self::Suggested | Self::AwaitingApproval | Self::Escalated)
    }
}

impl Incident {
    pub fn new(subject: String, story: Story) -> Self {
        let now = Utc::now();
        Self { id: 0, subject, status: IncidentStatus::Detected, opened_at: now, since: now, story, revision: 0 }
    }
}

impl Store {
    /// Stores the incident with its new status, unless it has changed since it was read. Says whether it did.
    pub async fn record_step(&self, incident: &mut Incident, step: Step) -> Result<bool, StoreError> {
        let since = if step.status == incident.status { incident.since } else { step.at };
        let mut transaction = self.begin_write().await?;
        // An approval that the incident no longer waits for must not wait for an approver.
        let withdraw = sqlx::query(
            "UPDATE approvals SET expires_at = min(expires_at, ?) WHERE id IS NOT ? AND status IN ('pending', 'approved')
             AND id = (SELECT story ->> 'approval_id' FROM incidents WHERE id = ?)",
        );
        let awaited = incident.story.approval_id.filter(|_| step.status == IncidentStatus::AwaitingApproval);
        withdraw.bind(step.at.timestamp_micros()).bind(awaited).bind(incident.id).execute(&mut *transaction).await?;
        let save = sqlx::query_scalar(
            "INSERT INTO incidents VALUES (nullif(?1, 0), ?2, ?3, ?4, ?5, ?6, ?7 + 1, ?8)
             ON CONFLICT DO UPDATE SET status = ?3, since = ?5, is_open = ?6, revision = ?7 + 1, story = ?8
             WHERE revision = ?7 RETURNING id",
        );
        let save = save.bind(incident.id).bind(&incident.subject).bind(<&str>::from(step.status));
        let save = save.bind(incident.opened_at.timestamp_micros()).bind(since.timestamp_micros());
        let save = save.bind(step.status.is_open()).bind(incident.revision).bind(to_json(&incident.story)?);
        let Some(id): Option<i64> = save.fetch_all(&mut *transaction).await?.pop() else { return Ok(false) };
        let tables: Vec<_> = incident.story.tables().iter().map(|parts| parts.join(".")).collect();
        for table in &tables {
            let link = sqlx::query("INSERT OR IGNORE INTO incident_tables VALUES (?, ?)");
            link.bind(table).bind(id).execute(&mut *transaction).await?;
        }
        let event = Event::new(EventKind::Incident, format!("incident {id} {}: {}", step.status, step.detail));
        let event = Event { user_name: step.actor.clone(), ..event.on(tables) };
        steps::insert(&mut transaction, id, &step).await?;
        self.append(&mut transaction, &[event]).await?;
        transaction.commit().await?;
        (incident.id, incident.status, incident.since) = (id, step.status, since);
        incident.revision += 1;
        Ok(true)
    }

    pub async fn incident(&self, id: i64) -> Result<Option<Incident>, StoreError> {
        let query = sqlx::query("SELECT * FROM incidents WHERE id = ?").bind(id);
        Ok(query.try_map(incident).fetch_optional(&self.pool).await?)
    }

    /// The newest 10,000, in id order.
    pub async fn incidents(&self) -> Result<Vec<Incident>, StoreError> {
        let query = sqlx::query("SELECT * FROM (SELECT * FROM incidents ORDER BY id DESC LIMIT ?) ORDER BY id");
        Ok(query.bind(LISTED_INCIDENTS).try_map(incident).fetch_all(&self.pool).await?)
    }

    /// In id order.
    pub async fn open_incidents(&self) -> Result<Vec<Incident>, StoreError> {
        let query = sqlx::query("SELECT * FROM incidents WHERE is_open ORDER BY id");
        Ok(query.try_map(incident).fetch_all(&self.pool).await?)
    }

    /// The latest that a table has a part in, newest first.
    pub async fn incidents_on(&self, table: &str) -> Result<Vec<Incident>, StoreError> {
        let query = sqlx::query(
            "SELECT incidents.* FROM incident_tables JOIN incidents ON id = incident_id
             WHERE table_name = ? ORDER BY incident_id DESC LIMIT ?",
        );
        Ok(query.bind(table).bind(RECENT_ON_A_TABLE).try_map(incident).fetch_all(&self.pool).await?)
    }

    pub async fn incidents_since(&self, since: DateTime<Utc>) -> Result<Vec<Incident>, StoreError> {
        let query =
            sqlx::query("SELECT * FROM (SELECT * FROM incidents ORDER BY id DESC LIMIT ?) WHERE opened_at >= ?");
        Ok(query.bind(LISTED_INCIDENTS).bind(since.timestamp_micros()).try_map(incident).fetch_all(&self.pool).await?)
    }

    pub async fn bookmark(&self, table_uuid: &str) -> Result<Option<Bookmark>, StoreError> {
        let query = sqlx::query("SELECT bookmark FROM bookmarks WHERE table_uuid = ?").bind(table_uuid);
        Ok(query.try_map(|row| json(&row, "bookmark")).fetch_optional(&self.pool).await?)
    }

    pub async fn set_bookmark(&self, table_uuid: &str, bookmark: Bookmark) -> Result<(), StoreError> {
        let query = sqlx::query("REPLACE INTO bookmarks VALUES (?, ?)").bind(table_uuid).bind(to_json(&bookmark)?);
        query.execute(&self.pool).await?;
        Ok(())
    }
}

fn incident(row: SqliteRow) -> sqlx::Result<Incident> {
    Ok(Incident {
        id: row.try_get("id")?,
        subject: row.try_get("subject")?,
        status: variant(&row, "status")?,
        opened_at: time(row.try_get("opened_at")?)?,
        since: time(row.try_get("since")?)?,
        story: json(&row, "story")?,
        revision: row.try_get("revision")?,
    })
}
