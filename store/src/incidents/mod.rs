//! Incidents. Each step is one transaction with its audit record.

mod orders;
mod steps;
mod story;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::database::{Row, sql, to_json};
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
    /// Of a new one: it is not stored if there is one with a higher id.
    follows: Option<i64>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::Display,
    strum::EnumString,
)]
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
        Self {
            id: 0,
            subject,
            status: IncidentStatus::Detected,
            opened_at: now,
            since: now,
            story,
            revision: 0,
            follows: None,
        }
    }

    /// Another replica may be opening one for the same cause.
    pub fn unless_any_after(self, id: i64) -> Self {
        Self { follows: Some(id), ..self }
    }
}

impl Store {
    /// Stores the incident with its new status, unless it has changed since it was read. Says whether it did.
    pub async fn record_step(&self, incident: &mut Incident, step: Step) -> Result<bool, StoreError> {
        let since = if step.status == incident.status { incident.since } else { step.at };
        let mut transaction = self.begin_write().await?;
        let stored = sql!("SELECT * FROM incidents WHERE id = $1", incident.id);
        let stored = stored.first(&mut transaction, self::incident).await?;
        if let Some(id) = incident.follows.filter(|_| stored.is_none())
            && sql!("SELECT EXISTS (SELECT 1 FROM incidents WHERE id > $1)", id).value(&mut transaction).await?
        {
            return Ok(false);
        }
        // An approval that the incident no longer waits for must not wait for an approver.
        let awaited = incident.story.approval_id.filter(|_| step.status == IncidentStatus::AwaitingApproval);
        if let Some(id) = stored.as_ref().and_then(|it| it.story.approval_id).filter(|id| Some(*id) != awaited) {
            let text = "UPDATE approvals SET expires_at = $1 WHERE id = $2 AND expires_at > $1 AND status IN ('pending', 'approved')";
            sql!(text, step.at, id).run(&mut transaction).await?;
        }
        let (status, is_open, story) = (<&str>::from(step.status), step.status.is_open(), to_json(&incident.story)?);
        let update = "UPDATE incidents SET status = $1, since = $2, is_open = $3, story = $4, revision = revision + 1
                      WHERE id = $5 RETURNING id";
        let insert = "INSERT INTO incidents (status, since, is_open, story, subject, opened_at, revision)
                      VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id";
        let Incident { id, subject, opened_at, revision, .. } = &*incident;
        let save = match stored {
            Some(stored) if stored.revision != *revision => return Ok(false),
            Some(_) => sql!(update, status, since, is_open, story, *id),
            None => sql!(insert, status, since, is_open, story, subject, *opened_at, revision + 1),
        };
        let id: i64 = save.value(&mut transaction).await?;
        let tables: Vec<_> = incident.story.tables().iter().map(|parts| parts.join(".")).collect();
        for table in &tables {
            let link = sql!("INSERT INTO incident_tables VALUES ($1, $2) ON CONFLICT DO NOTHING", table, id);
            link.run(&mut transaction).await?;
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

    pub async fn last_incident_id(&self) -> Result<i64, StoreError> {
        Ok(sql!("SELECT coalesce(max(id), 0) FROM incidents").value(self).await?)
    }

    pub async fn incident(&self, id: i64) -> Result<Option<Incident>, StoreError> {
        Ok(sql!("SELECT * FROM incidents WHERE id = $1", id).first(self, incident).await?)
    }

    /// The newest 10,000, in id order.
    pub async fn incidents(&self) -> Result<Vec<Incident>, StoreError> {
        self.incidents_since(DateTime::<Utc>::MIN_UTC).await
    }

    /// In id order.
    pub async fn open_incidents(&self) -> Result<Vec<Incident>, StoreError> {
        Ok(sql!("SELECT * FROM incidents WHERE is_open ORDER BY id").all(self, incident).await?)
    }

    /// The latest that a table has a part in, newest first.
    pub async fn incidents_on(&self, table: &str) -> Result<Vec<Incident>, StoreError> {
        let query = sql!(
            "SELECT incidents.* FROM incident_tables JOIN incidents ON id = incident_id
             WHERE table_name = $1 ORDER BY incident_id DESC LIMIT $2",
            table,
            RECENT_ON_A_TABLE
        );
        Ok(query.all(self, incident).await?)
    }

    pub async fn incidents_since(&self, since: DateTime<Utc>) -> Result<Vec<Incident>, StoreError> {
        let text = "SELECT * FROM (SELECT * FROM incidents ORDER BY id DESC LIMIT $1) AS newest WHERE opened_at >= $2 ORDER BY id";
        Ok(sql!(text, LISTED_INCIDENTS, since).all(self, incident).await?)
    }

    pub async fn bookmark(&self, table_uuid: &str) -> Result<Option<Bookmark>, StoreError> {
        let query = sql!("SELECT bookmark FROM bookmarks WHERE table_uuid = $1", table_uuid);
        Ok(query.first(self, |row| row.json("bookmark")).await?)
    }

    pub async fn set_bookmark(&self, table_uuid: &str, bookmark: Bookmark) -> Result<(), StoreError> {
        let text = "INSERT INTO bookmarks VALUES ($1, $2) ON CONFLICT (table_uuid) DO UPDATE SET bookmark = $2";
        sql!(text, table_uuid, to_json(&bookmark)?).run(self).await?;
        Ok(())
    }
}

fn incident(row: &Row) -> sqlx::Result<Incident> {
    Ok(Incident {
        id: row.get("id")?,
        subject: row.get("subject")?,
        status: row.variant("status")?,
        opened_at: row.time("opened_at")?,
        since: row.time("since")?,
        story: row.json("story")?,
        revision: row.get("revision")?,
        follows: None,
    })
}
