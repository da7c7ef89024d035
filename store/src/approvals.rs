//! Statements that wait for a person. Each step is one transaction with its audit record.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::database::{Query, Row, Transaction, sql, to_json};
use crate::{Event, EventKind, Store, StoreError, cut};

const LISTED_APPROVALS: u32 = 10_000;
/// Of one user, who could otherwise bury the approvers.
pub const MAX_PENDING: u32 = 100;

/// What an approver is shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalRequest {
    pub user_name: String,
    pub group_name: String,
    pub command: String,
    pub sql: String,
    pub parameters: Vec<String>,
    pub tables: Vec<String>,
    /// The rule that it matched.
    pub reason: String,
    pub plan: Option<String>,
    pub effect: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: i64,
    pub status: ApprovalStatus,
    #[serde(flatten)]
    pub request: ApprovalRequest,
    pub requested_at: DateTime<Utc>,
    pub expires_at: DateTime<Utc>,
    pub decided_by: Option<String>,
    pub decided_at: Option<DateTime<Utc>>,
    pub comment: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalStatus {
    Pending,
    Approved,
    Denied,
    /// It was approved, and its statement has begun.
    Used,
    /// It was pending or approved when its time ran out. Never stored.
    Expired,
}

/// An approver's word.
pub struct Ruling<'a> {
    pub id: i64,
    pub approves: bool,
    pub by: &'a str,
    pub comment: Option<&'a str>,
}

/// Why a ruling was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecidable {
    #[error("there is no approval {0}")]
    Unknown(i64),
    #[error("approval {0} can't be decided by the user who asked for it")]
    OwnRequest(i64),
    #[error("approval {} is already {}", .0, <&str>::from(.1))]
    Closed(i64, ApprovalStatus),
}

impl Store {
    /// Finds or opens the approval for exactly the statement that `subject` spells. One that was approved is spent,
    /// and comes back as [`ApprovalStatus::Used`] to this caller alone.
    ///
    /// Given `only`, it finds no other and opens none. It is also `None` if the user has [`MAX_PENDING`] already.
    pub async fn claim_approval(
        &self,
        subject: &[u8],
        only: Option<i64>,
        request: &ApprovalRequest,
        (now, expires_at): (DateTime<Utc>, DateTime<Utc>),
    ) -> Result<Option<Approval>, StoreError> {
        let (digest, mut transaction) = (self.key.digest("approval", &[Some(subject)]), self.begin_write().await?);
        let open = sql!(
            "SELECT * FROM approvals
             WHERE digest = $1 AND status <> 'used' AND expires_at > $2 AND ($3 IS NULL OR id = $3)",
            &digest,
            now,
            only
        );
        let (changed, step) = match open.first(&mut transaction, |row| approval(row, now)).await? {
            Some(Approval { id, status: ApprovalStatus::Approved, .. }) => {
                (sql!("UPDATE approvals SET status = 'used' WHERE id = $1 RETURNING *", id), "used")
            }
            None if only.is_none()
                && pending(&mut transaction, &request.user_name, now).await? < MAX_PENDING.into() =>
            {
                let insert = sql!(
                    "INSERT INTO approvals (digest, user_name, request, status, requested_at, expires_at)
                     VALUES ($1, $2, $3, 'pending', $4, $5) RETURNING *",
                    &digest,
                    &request.user_name,
                    to_json(request)?,
                    now,
                    expires_at
                );
                (insert, "requested")
            }
            unchanged => return Ok(unchanged),
        };
        let changed = changed.first(&mut transaction, |row| approval(row, now)).await?;
        let changed = changed.ok_or(sqlx::Error::RowNotFound)?;
        self.append(&mut transaction, &[event(&changed, step).by(&request.user_name)]).await?;
        transaction.commit().await?;
        Ok(Some(changed))
    }

    pub async fn decide_approval(
        &self,
        Ruling { id, approves, by, comment }: Ruling<'_>,
        now: DateTime<Utc>,
    ) -> Result<Result<Approval, Undecidable>, StoreError> {
        let mut transaction = self.begin_write().await?;
        match by_id(id).first(&mut transaction, |row| approval(row, now)).await? {
            None => return Ok(Err(Undecidable::Unknown(id))),
            // Whoever runs a command most likely logs in to icepilot under the same name.
            Some(found) if [Some(by), by.strip_prefix("local:")].contains(&Some(&found.request.user_name)) => {
                return Ok(Err(Undecidable::OwnRequest(id)));
            }
            Some(Approval { status: ApprovalStatus::Pending, .. }) => {}
            Some(Approval { status, .. }) => return Ok(Err(Undecidable::Closed(id, status))),
        }
        let status: &str = if approves { ApprovalStatus::Approved } else { ApprovalStatus::Denied }.into();
        let update = sql!(
            "UPDATE approvals SET status = $1, decided_by = $2, decided_at = $3, comment = $4 WHERE id = $5 RETURNING *",
            status,
            by,
            now,
            comment.map(|text| cut(text.into())),
            id
        );
        let decided = update.first(&mut transaction, |row| approval(row, now)).await?;
        let decided = decided.ok_or(sqlx::Error::RowNotFound)?;
        self.append(&mut transaction, &[event(&decided, status).by(by)]).await?;
        transaction.commit().await?;
        Ok(Ok(decided))
    }

    pub async fn approval(&self, id: i64, now: DateTime<Utc>) -> Result<Option<Approval>, StoreError> {
        Ok(by_id(id).first(self, |row| approval(row, now)).await?)
    }

    /// The newest 10,000 of one user or of all, in id order.
    pub async fn approvals(&self, user: Option<&str>, now: DateTime<Utc>) -> Result<Vec<Approval>, StoreError> {
        let query = sql!(
            "SELECT * FROM (SELECT * FROM approvals WHERE $1 IS NULL OR user_name = $1 ORDER BY id DESC LIMIT $2) AS newest
             ORDER BY id",
            user, LISTED_APPROVALS
        );
        Ok(query.all(self, |row| approval(row, now)).await?)
    }

    pub async fn count_pending_approvals(&self, now: DateTime<Utc>) -> Result<i64, StoreError> {
        Ok(sql!("SELECT count(*) FROM approvals WHERE status = 'pending' AND expires_at > $1", now).value(self).await?)
    }

    /// Those that wait, and that no webhook has been told of.
    pub async fn unannounced_approvals(&self, now: DateTime<Utc>) -> Result<Vec<Approval>, StoreError> {
        let query = sql!(
            "SELECT * FROM approvals WHERE status = 'pending' AND expires_at > $1 AND NOT is_announced ORDER BY id",
            now
        );
        Ok(query.all(self, |row| approval(row, now)).await?)
    }

    pub async fn mark_announced(&self, id: i64) -> Result<(), StoreError> {
        sql!("UPDATE approvals SET is_announced = true WHERE id = $1", id).run(self).await?;
        Ok(())
    }
}

fn by_id(id: i64) -> Query<'static> {
    sql!("SELECT * FROM approvals WHERE id = $1", id)
}

async fn pending(transaction: &mut Transaction, user: &str, now: DateTime<Utc>) -> sqlx::Result<i64> {
    let text = "SELECT count(*) FROM approvals WHERE status = 'pending' AND expires_at > $1 AND user_name = $2";
    sql!(text, now, user).value(transaction).await
}

fn event(Approval { id, request, .. }: &Approval, step: &str) -> Event {
    Event::new(EventKind::Approval, format!("{step} approval {id}")).on(&request.tables).with_sql(request.sql.clone())
}

fn approval(row: &Row, now: DateTime<Utc>) -> sqlx::Result<Approval> {
    let expires_at = row.time("expires_at")?;
    Ok(Approval {
        id: row.get("id")?,
        status: match row.variant("status")? {
            ApprovalStatus::Pending | ApprovalStatus::Approved if expires_at <= now => ApprovalStatus::Expired,
            stored => stored,
        },
        request: row.json("request")?,
        requested_at: row.time("requested_at")?,
        expires_at,
        decided_by: row.get("decided_by")?,
        decided_at: row.optional_time("decided_at")?,
        comment: row.get("comment")?,
    })
}
