//! Operations on tables. Each is written before its change, so a crash leaves a trace.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection};

use crate::database::{integer, json, optional_time, time, to_json, variant};
use crate::{Event, EventKind, Store, StoreError};

const LISTED_OPERATIONS: u32 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub id: i64,
    pub proposal: Proposal,
    pub outcome: Outcome,
    /// `None` for a suggestion.
    pub operation_id: Option<String>,
    /// Whether a commit has been sent, or is about to be, whose answer is not recorded.
    pub is_committing: bool,
    /// Whether it was escalated, and nobody has run its step since.
    pub awaits_person: bool,
    pub started_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    pub progress: f64,
    pub measured_saving: Option<f64>,
}

/// The size of a whole table at one snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub snapshot_id: Option<i64>,
    pub files: u64,
    pub bytes: u64,
    pub rows: u64,
}

/// In the order in which one table's are run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum OperationKind {
    Rollback,
    Expire,
    Orphans,
    /// Merges small files, sorting them on the way if an order is wanted.
    Compact,
    /// Rewrites files of any size for the sake of their order.
    Sort,
    PositionDeletes,
    Manifests,
    Statistics,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum OperationStatus {
    Suggested,
    Running,
    Succeeded,
    /// Another writer's change ruled it out, and the table is as that writer left it.
    Yielded,
    Failed,
    /// The catalog's answer was lost, so the commit may have been applied.
    Unknown,
    /// The process stopped while it ran.
    Interrupted,
}

/// What is known of an operation before it runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    /// Its catalog, namespace and name.
    pub table: [String; 3],
    /// Of the version that it was planned on.
    pub table_uuid: Option<String>,
    pub metadata_location: Option<String>,
    pub kind: OperationKind,
    pub reason: String,
    /// `None` for the loop.
    pub requested_by: Option<String>,
    pub sort_columns: Vec<String>,
    pub before: Layout,
    /// To be rewritten or freed.
    pub planned_bytes: u64,
    pub predicted_saving: Option<f64>,
}

/// How an operation ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub status: OperationStatus,
    pub after: Option<Layout>,
    pub error: Option<String>,
    /// Its kind, and the writer who won.
    pub conflict: Option<(String, String)>,
    /// Why a person should look before it is run again.
    pub escalation: Option<String>,
}

impl OperationKind {
    /// What was asked for. Only its plan tells whether a rewrite is a sort.
    pub fn step(self) -> Self {
        if self == Self::Sort { Self::Compact } else { self }
    }
}

impl Operation {
    pub fn table_name(&self) -> String {
        self.proposal.table.join(".")
    }

    /// Whether it changed the table, or may have.
    pub fn took_effect(&self) -> bool {
        matches!(self.outcome.status, OperationStatus::Succeeded | OperationStatus::Unknown)
    }
}

impl From<OperationStatus> for Outcome {
    fn from(status: OperationStatus) -> Self {
        Self { status, after: None, error: None, conflict: None, escalation: None }
    }
}

impl Store {
    /// The newest 10,000, in id order.
    pub async fn operations(&self) -> Result<Vec<Operation>, StoreError> {
        let query = sqlx::query("SELECT * FROM (SELECT * FROM operations ORDER BY id DESC LIMIT ?) ORDER BY id");
        Ok(query.bind(LISTED_OPERATIONS).try_map(operation).fetch_all(&self.pool).await?)
    }

    /// A table's last operation of each kind and status, by the loop and by people, its sorts since a time, and those
    /// that await a person.
    pub async fn operations_on(&self, table_name: &str, since: DateTime<Utc>) -> Result<Vec<Operation>, StoreError> {
        let query = sqlx::query(
            "SELECT * FROM operations WHERE id IN (
                 SELECT id FROM operations WHERE table_name = ?1 AND kind = 'sort' AND started_at >= ?2 UNION ALL
                 SELECT id FROM operations WHERE table_name = ?1 AND awaits_person UNION ALL
                 SELECT max(id) FROM operations WHERE table_name = ?1 GROUP BY kind, status, requested_by IS NULL)
             ORDER BY id",
        );
        Ok(query.bind(table_name).bind(since.timestamp_micros()).try_map(operation).fetch_all(&self.pool).await?)
    }

    /// Those of all tables that wait for a person, in id order.
    pub async fn escalated_operations(&self) -> Result<Vec<Operation>, StoreError> {
        let query =
            sqlx::query("SELECT * FROM operations INDEXED BY operations_escalated WHERE awaits_person ORDER BY id");
        Ok(query.try_map(operation).fetch_all(&self.pool).await?)
    }

    /// What the loop has set out to rewrite of a table's data, whatever came of it. One that was interrupted counts as
    /// far as it got.
    pub async fn bytes_rewritten(&self, table_name: &str, since: DateTime<Utc>) -> Result<u64, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT CAST(total(planned_bytes * iif(status = 'interrupted', progress, 1)) AS INTEGER) FROM operations
             WHERE table_name = ? AND started_at >= ?
             AND kind IN ('compact', 'sort') AND status <> 'suggested' AND requested_by IS NULL",
        );
        Ok(query.bind(table_name).bind(since.timestamp_micros()).fetch_one(&self.pool).await?)
    }

    /// Returns the id of its row, which is now `running`.
    pub async fn start_operation(
        &self,
        operation_id: &str,
        proposal: &Proposal,
        now: DateTime<Utc>,
    ) -> Result<i64, StoreError> {
        let mut transaction = self.begin_write().await?;
        let id = put(&mut transaction, None, Some(operation_id), proposal, now).await?;
        let detail = format!("operation {id} began, to {}: {}", proposal.kind, proposal.reason);
        let event = Event::new(EventKind::Maintenance, detail).on([proposal.table.join(".")]);
        self.append(&mut transaction, &[event]).await?;
        transaction.commit().await?;
        Ok(id)
    }

    /// Says whether the operation still has its lease. Without it, its files may be tidied away, so it must not commit.
    pub async fn mark_committing(&self, id: i64, is_committing: bool, now: DateTime<Utc>) -> Result<bool, StoreError> {
        let update = sqlx::query(
            "UPDATE operations SET is_committing = ? WHERE id = ? AND status = 'running'
             AND operation_id IN (SELECT operation_id FROM leases WHERE expires_at > ?)",
        );
        let update = update.bind(is_committing).bind(id).bind(now.timestamp_micros());
        Ok(update.execute(&self.pool).await?.rows_affected() == 1)
    }

    pub async fn finish_operation(&self, id: i64, outcome: &Outcome, now: DateTime<Utc>) -> Result<(), StoreError> {
        let (status, mut transaction) = (<&str>::from(outcome.status), self.begin_write().await?);
        let (conflict, writer) = outcome.conflict.clone().unzip();
        let table: String = sqlx::query_scalar(
            "UPDATE operations SET status = ?1, finished_at = ?2, layout_after = ?3, error = ?4, conflict = ?5,
                 conflict_writer = ?6, escalation = ?7, awaits_person = ?7 IS NOT NULL,
                 progress = iif(?1 = 'succeeded', 1.0, progress)
             WHERE id = ?8 RETURNING table_name",
        )
        .bind(status)
        .bind(now.timestamp_micros())
        .bind(outcome.after.as_ref().map(to_json).transpose()?)
        .bind(&outcome.error)
        .bind(conflict)
        .bind(writer)
        .bind(&outcome.escalation)
        .bind(id)
        .fetch_one(&mut *transaction)
        .await?;
        let escalated = if outcome.escalation.is_some() { ", and was escalated" } else { "" };
        let event =
            Event::new(EventKind::Maintenance, format!("operation {id} ended: {status}{escalated}")).on([table]);
        self.append(&mut transaction, &[event]).await?;
        Ok(transaction.commit().await?)
    }

    /// A person has run that step on the table.
    pub async fn end_escalations(&self, table_name: &str, step: OperationKind) -> Result<(), StoreError> {
        let update = sqlx::query(
            "UPDATE operations SET awaits_person = 0
             WHERE table_name = ? AND awaits_person AND iif(kind = 'sort', 'compact', kind) = ?",
        );
        update.bind(table_name).bind(<&str>::from(step)).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn note_measured_saving(&self, id: i64, saving: f64) -> Result<(), StoreError> {
        let update = sqlx::query("UPDATE operations SET measured_saving = ? WHERE id = ?");
        update.bind(saving).bind(id).execute(&self.pool).await?;
        Ok(())
    }

    /// Records a suggestion, or brings the `standing` one up to date.
    pub async fn suggest_operation(
        &self,
        proposal: &Proposal,
        standing: Option<&Operation>,
        now: DateTime<Utc>,
    ) -> Result<(), StoreError> {
        let (id, since) = standing.map_or((None, now), |operation| (Some(operation.id), operation.started_at));
        put(&mut *self.pool.acquire().await?, id, None, proposal, since).await?;
        Ok(())
    }

    /// Those that are `running` without a lease. They can never get one back, and so never commit.
    pub async fn abandoned_operations(&self, now: DateTime<Utc>) -> Result<Vec<Operation>, StoreError> {
        let sql = "SELECT * FROM operations WHERE status = 'running'
                   AND coalesce(operation_id, '') NOT IN (SELECT operation_id FROM leases WHERE expires_at > ?)";
        let find = || sqlx::query(sql).bind(now.timestamp_micros()).try_map(operation);
        if find().fetch_all(&self.pool).await?.is_empty() {
            return Ok(Vec::new());
        }
        let mut transaction = self.begin_write().await?;
        let expired = sqlx::query("DELETE FROM leases WHERE expires_at <= ?").bind(now.timestamp_micros());
        expired.execute(&mut *transaction).await?;
        let abandoned = find().fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(abandoned)
    }
}

/// Writes the row `id`, or a new one. Without an `operation_id` it is a suggestion.
async fn put(
    connection: &mut SqliteConnection,
    id: Option<i64>,
    operation_id: Option<&str>,
    proposal: &Proposal,
    started_at: DateTime<Utc>,
) -> sqlx::Result<i64> {
    let status = if operation_id.is_some() { OperationStatus::Running } else { OperationStatus::Suggested };
    let written = sqlx::query(
        "REPLACE INTO operations (id, operation_id, table_name, table_parts, metadata_location, kind, status, reason,
             requested_by, sort_columns, started_at, layout_before, planned_bytes, predicted_saving, table_uuid)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )
    .bind(id)
    .bind(operation_id)
    .bind(proposal.table.join("."))
    .bind(to_json(&proposal.table)?)
    .bind(&proposal.metadata_location)
    .bind(<&str>::from(proposal.kind))
    .bind(<&str>::from(status))
    .bind(&proposal.reason)
    .bind(&proposal.requested_by)
    .bind(to_json(&proposal.sort_columns)?)
    .bind(started_at.timestamp_micros())
    .bind(to_json(&proposal.before)?)
    .bind(integer(proposal.planned_bytes))
    .bind(proposal.predicted_saving)
    .bind(&proposal.table_uuid);
    Ok(written.execute(connection).await?.last_insert_rowid())
}

fn operation(row: SqliteRow) -> sqlx::Result<Operation> {
    // Older records have only the whole name.
    let name: &str = row.try_get("table_name")?;
    let (catalog, rest) = name.split_once('.').unwrap_or((name, ""));
    let (namespace, table) = rest.rsplit_once('.').unwrap_or(("", rest));
    let conflict: Option<String> = row.try_get("conflict")?;
    Ok(Operation {
        id: row.try_get("id")?,
        proposal: Proposal {
            table: json::<Option<_>>(&row, "table_parts")?.unwrap_or([catalog, namespace, table].map(String::from)),
            table_uuid: row.try_get("table_uuid")?,
            metadata_location: row.try_get("metadata_location")?,
            kind: variant(&row, "kind")?,
            reason: row.try_get("reason")?,
            requested_by: row.try_get("requested_by")?,
            sort_columns: json(&row, "sort_columns")?,
            before: json(&row, "layout_before")?,
            planned_bytes: row.try_get("planned_bytes")?,
            predicted_saving: row.try_get("predicted_saving")?,
        },
        outcome: Outcome {
            status: variant(&row, "status")?,
            after: json(&row, "layout_after")?,
            error: row.try_get("error")?,
            conflict: conflict.zip(row.try_get("conflict_writer")?),
            escalation: row.try_get("escalation")?,
        },
        operation_id: row.try_get("operation_id")?,
        awaits_person: row.try_get("awaits_person")?,
        is_committing: row.try_get("is_committing")?,
        started_at: time(row.try_get("started_at")?)?,
        finished_at: optional_time(&row, "finished_at")?,
        progress: row.try_get("progress")?,
        measured_saving: row.try_get("measured_saving")?,
    })
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;
    use crate::Holder;

    #[tokio::test]
    async fn an_operation_that_was_found_abandoned_can_never_commit() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store.db"), crate::AuditKey::new(b"key")).await.unwrap();
        let at = |second| DateTime::UNIX_EPOCH + TimeDelta::seconds(second);
        let proposal = Proposal {
            table: ["lake", "a", "b.c"].map(String::from),
            table_uuid: Some("a uuid".into()),
            metadata_location: None,
            kind: OperationKind::Sort,
            reason: "scattered".into(),
            requested_by: None,
            sort_columns: vec!["device".into()],
            before: Layout::default(),
            planned_bytes: 7,
            predicted_saving: Some(0.5),
        };
        store.take_lease(("t", &["all".into()]), ("op", Holder::Server), (at(0), at(30))).await.unwrap();
        let id = store.start_operation("op", &proposal, at(0)).await.unwrap();
        assert_eq!(store.abandoned_operations(at(29)).await.unwrap(), []);
        assert!(store.mark_committing(id, false, at(29)).await.unwrap());

        assert_eq!(store.abandoned_operations(at(30)).await.unwrap()[0].proposal, proposal);
        store.renew_lease("op", 0.5, at(60)).await.unwrap();
        assert!(!store.mark_committing(id, true, at(29)).await.unwrap());

        let conflict = Some(("deletes_added".into(), "spark".into()));
        let outcome = Outcome { conflict, escalation: Some("look".into()), ..OperationStatus::Yielded.into() };
        store.finish_operation(id, &outcome, at(31)).await.unwrap();
        assert_eq!(store.operations_on("lake.a.b.c", at(99)).await.unwrap()[0].outcome, outcome);
    }
}
