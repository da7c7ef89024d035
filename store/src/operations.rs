//! Operations on tables. Each is written before its change, so a crash leaves a trace.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::database::{Row, Transaction, sql, to_json};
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
        let text = "SELECT * FROM (SELECT * FROM operations ORDER BY id DESC LIMIT $1) AS newest ORDER BY id";
        Ok(sql!(text, LISTED_OPERATIONS).all(self, operation).await?)
    }

    /// Newest first.
    pub async fn latest_operations_on(&self, table_name: &str, limit: u32) -> Result<Vec<Operation>, StoreError> {
        let query = sql!("SELECT * FROM operations WHERE table_name = $1 ORDER BY id DESC LIMIT $2", table_name, limit);
        Ok(query.all(self, operation).await?)
    }

    /// A table's last operation of each kind and status, by the loop and by people, its sorts since a time, and those
    /// that await a person.
    pub async fn operations_on(&self, table_name: &str, since: DateTime<Utc>) -> Result<Vec<Operation>, StoreError> {
        let query = sql!(
            "SELECT * FROM operations WHERE id IN (
                 SELECT id FROM operations WHERE table_name = $1 AND kind = 'sort' AND started_at >= $2 UNION ALL
                 SELECT id FROM operations WHERE table_name = $1 AND awaits_person UNION ALL
                 SELECT max(id) FROM operations WHERE table_name = $1 GROUP BY kind, status, requested_by IS NULL)
             ORDER BY id",
            table_name,
            since
        );
        Ok(query.all(self, operation).await?)
    }

    /// Those of all tables that wait for a person, in id order.
    pub async fn escalated_operations(&self) -> Result<Vec<Operation>, StoreError> {
        // Asked to order them, SQLite would walk the whole table and not the index.
        let mut escalated = sql!("SELECT * FROM operations WHERE awaits_person").all(self, operation).await?;
        escalated.sort_by_key(|operation| operation.id);
        Ok(escalated)
    }

    /// What the loop has set out to rewrite of a table's data, whatever came of it. One that was interrupted counts as
    /// far as it got.
    pub async fn bytes_rewritten(&self, table_name: &str, since: DateTime<Utc>) -> Result<u64, StoreError> {
        let query = sql!(
            "SELECT sum(planned_bytes * CASE WHEN status = 'interrupted' THEN progress ELSE 1.0 END) FROM operations
             WHERE table_name = $1 AND started_at >= $2
             AND kind IN ('compact', 'sort') AND status <> 'suggested' AND requested_by IS NULL",
            table_name,
            since
        );
        Ok(query.value::<Option<f64>>(self).await?.unwrap_or_default() as u64)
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
        let update = sql!(
            "UPDATE operations SET is_committing = $1 WHERE id = $2 AND status = 'running'
             AND operation_id IN (SELECT operation_id FROM leases WHERE expires_at > $3)",
            is_committing,
            id,
            now
        );
        Ok(update.run(self).await? == 1)
    }

    pub async fn finish_operation(&self, id: i64, outcome: &Outcome, now: DateTime<Utc>) -> Result<(), StoreError> {
        let (status, mut transaction) = (<&str>::from(outcome.status), self.begin_write().await?);
        let (conflict, writer) = outcome.conflict.clone().unzip();
        let update = sql!(
            "UPDATE operations SET status = $1, finished_at = $2, layout_after = $3, error = $4, conflict = $5,
                 conflict_writer = $6, escalation = $7, awaits_person = $7 IS NOT NULL,
                 progress = CASE WHEN $1 = 'succeeded' THEN 1.0 ELSE progress END
             WHERE id = $8 AND (status IN ('running', 'suggested') OR ($1 = 'succeeded' AND status <> $1)) RETURNING table_name",
            status,
            now,
            outcome.after.as_ref().map(to_json).transpose()?,
            outcome.error.as_ref(),
            conflict,
            writer,
            outcome.escalation.as_ref(),
            id
        );
        // One that another replica has recovered keeps that outcome, unless it turns out to have committed.
        let Some::<String>(table) = update.first(&mut transaction, Row::only).await? else { return Ok(()) };
        let escalated = if outcome.escalation.is_some() { ", and was escalated" } else { "" };
        let event =
            Event::new(EventKind::Maintenance, format!("operation {id} ended: {status}{escalated}")).on([table]);
        self.append(&mut transaction, &[event]).await?;
        Ok(transaction.commit().await?)
    }

    /// A person has run that step on the table.
    pub async fn end_escalations(&self, table_name: &str, step: OperationKind) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE operations SET awaits_person = false
             WHERE table_name = $1 AND awaits_person AND CASE kind WHEN 'sort' THEN 'compact' ELSE kind END = $2",
            table_name,
            <&str>::from(step)
        );
        update.run(self).await?;
        Ok(())
    }

    pub async fn note_measured_saving(&self, id: i64, saving: f64) -> Result<(), StoreError> {
        sql!("UPDATE operations SET measured_saving = $1 WHERE id = $2", saving, id).run(self).await?;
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
        let mut transaction = self.begin_write().await?;
        put(&mut transaction, id, None, proposal, since).await?;
        Ok(transaction.commit().await?)
    }

    /// Those that are `running` without a lease. They can never get one back, and so never commit.
    pub async fn abandoned_operations(&self, now: DateTime<Utc>) -> Result<Vec<Operation>, StoreError> {
        let text = "SELECT * FROM operations WHERE status = 'running'
                    AND coalesce(operation_id, '') NOT IN (SELECT operation_id FROM leases WHERE expires_at > $1)";
        if sql!(text, now).all(self, operation).await?.is_empty() {
            return Ok(Vec::new());
        }
        let mut transaction = self.begin_write().await?;
        sql!("DELETE FROM leases WHERE expires_at <= $1", now).run(&mut transaction).await?;
        let abandoned = sql!(text, now).all(&mut transaction, operation).await?;
        transaction.commit().await?;
        Ok(abandoned)
    }
}

/// Writes the row `id`, or a new one. Without an `operation_id` it is a suggestion.
async fn put(
    transaction: &mut Transaction,
    id: Option<i64>,
    operation_id: Option<&str>,
    proposal: &Proposal,
    started_at: DateTime<Utc>,
) -> sqlx::Result<i64> {
    let status = if operation_id.is_some() { OperationStatus::Running } else { OperationStatus::Suggested };
    let columns = "operation_id, table_name, table_parts, metadata_location, kind, status, reason, requested_by,
                   sort_columns, started_at, layout_before, planned_bytes, predicted_saving, table_uuid";
    let values = "$1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14";
    let text = match id {
        Some(_) => format!("UPDATE operations SET ({columns}) = ({values}) WHERE id = $15 RETURNING id"),
        None => format!("INSERT INTO operations ({columns}) VALUES ({values}) RETURNING id"),
    };
    let mut write = sql!(
        text,
        operation_id,
        proposal.table.join("."),
        to_json(&proposal.table)?,
        proposal.metadata_location.as_ref(),
        <&str>::from(proposal.kind),
        <&str>::from(status),
        &proposal.reason,
        proposal.requested_by.as_ref(),
        to_json(&proposal.sort_columns)?,
        started_at,
        to_json(&proposal.before)?,
        proposal.planned_bytes,
        proposal.predicted_saving,
        proposal.table_uuid.as_ref()
    );
    write.values.extend(id.map(Into::into));
    write.value(transaction).await
}

fn operation(row: &Row) -> sqlx::Result<Operation> {
    // Older records have only the whole name.
    let name: String = row.get("table_name")?;
    let (catalog, rest) = name.split_once('.').unwrap_or((&name, ""));
    let (namespace, table) = rest.rsplit_once('.').unwrap_or(("", rest));
    let conflict: Option<String> = row.get("conflict")?;
    Ok(Operation {
        id: row.get("id")?,
        proposal: Proposal {
            table: row.json::<Option<_>>("table_parts")?.unwrap_or([catalog, namespace, table].map(String::from)),
            table_uuid: row.get("table_uuid")?,
            metadata_location: row.get("metadata_location")?,
            kind: row.variant("kind")?,
            reason: row.get("reason")?,
            requested_by: row.get("requested_by")?,
            sort_columns: row.json("sort_columns")?,
            before: row.json("layout_before")?,
            planned_bytes: row.count("planned_bytes")?,
            predicted_saving: row.get("predicted_saving")?,
        },
        outcome: Outcome {
            status: row.variant("status")?,
            after: row.json("layout_after")?,
            error: row.get("error")?,
            conflict: conflict.zip(row.get("conflict_writer")?),
            escalation: row.get("escalation")?,
        },
        operation_id: row.get("operation_id")?,
        awaits_person: row.get("awaits_person")?,
        is_committing: row.get("is_committing")?,
        started_at: row.time("started_at")?,
        finished_at: row.optional_time("finished_at")?,
        progress: row.get("progress")?,
        measured_saving: row.get("measured_saving")?,
    })
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;
    use crate::Holder;

    #[tokio::test]
    async fn an_operation_that_was_found_abandoned_can_never_commit() {
        let (_folder, store) = Store::temporary().await;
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
        store.take_lease(("t", &["all".into()]), ("op", &Holder::only_server()), (at(0), at(30))).await.unwrap();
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
