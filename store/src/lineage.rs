//! Which tables and columns are made from which, and by what job.

use std::collections::{BTreeSet, VecDeque};

use chrono::{DateTime, TimeDelta, Utc};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use crate::database::{time, variant};
use crate::{Store, StoreError};

/// A pipeline that hasn't run for so long is taken to be gone. A view's edges last as long as the view.
const KEPT: TimeDelta = TimeDelta::days(35);
const MAX_RELATIVES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edge {
    /// `None` says only that the job writes the target.
    pub source: Option<String>,
    pub target: String,
    /// The source's and the target's.
    pub columns: Option<(String, String)>,
    pub job: Option<String>,
    pub origin: Origin,
    /// Whether the values arrive as they are.
    pub is_copy: bool,
    pub seen_at: DateTime<Utc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Statement,
    View,
    OpenLineage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Upstream,
    Downstream,
}

impl Store {
    /// The edges of a view replace those that it had.
    pub async fn add_lineage(&self, edges: &[Edge]) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        for view in edges.iter().filter(|it| it.origin == Origin::View).map(|it| &it.target).collect::<BTreeSet<_>>() {
            sqlx::query("DELETE FROM lineage WHERE target = ?").bind(view).execute(&mut *transaction).await?;
        }
        for Edge { source, target, columns, job, origin, is_copy, seen_at } in edges {
            let (from, to) = columns.clone().unwrap_or_default();
            let insert = sqlx::query(
                "INSERT INTO lineage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                 ON CONFLICT DO UPDATE SET origin = ?6, is_copy = ?7, seen_at = ?8",
            );
            let insert = insert.bind(source.as_deref().unwrap_or_default()).bind(from).bind(target).bind(to);
            let insert = insert.bind(job.as_deref().unwrap_or_default()).bind(<&str>::from(origin)).bind(is_copy);
            insert.bind(seen_at.timestamp_micros()).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// For a table or a view that was renamed, or with `None` dropped. What was made from it is still made from its name.
    pub async fn move_lineage(&self, from: &str, to: Option<&str>) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        for end in ["source", "target"].into_iter().filter(|_| to.is_some()) {
            let sql = format!("UPDATE OR REPLACE lineage SET {end} = ? WHERE {end} = ?");
            sqlx::query(&sql).bind(to).bind(from).execute(&mut *transaction).await?;
        }
        sqlx::query("DELETE FROM lineage WHERE target = ?").bind(from).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn forget_old_lineage(&self) -> Result<(), StoreError> {
        let delete = sqlx::query("DELETE FROM lineage WHERE origin <> 'view' AND seen_at < ?");
        delete.bind((Utc::now() - KEPT).timestamp_micros()).execute(&self.pool).await?;
        Ok(())
    }

    /// A page of the edges, each with its id.
    pub async fn lineage(&self, after_id: i64, limit: u32) -> Result<Vec<(i64, Edge)>, StoreError> {
        let query = sqlx::query("SELECT rowid AS id, * FROM lineage WHERE rowid > ? ORDER BY rowid LIMIT ?");
        let numbered = |row: SqliteRow| Ok((row.try_get("id")?, edge(row)?));
        Ok(query.bind(after_id).bind(limit).try_map(numbered).fetch_all(&self.pool).await?)
    }

    /// The edges that lead into a table, or out of it.
    pub async fn edges(&self, table: &str, direction: Direction) -> Result<Vec<Edge>, StoreError> {
        let query = sqlx::query(match direction {
            Direction::Upstream => "SELECT * FROM lineage WHERE target = ? ORDER BY seen_at DESC",
            Direction::Downstream => "SELECT * FROM lineage WHERE source = ? ORDER BY seen_at DESC",
        });
        Ok(query.bind(table).try_map(edge).fetch_all(&self.pool).await?)
    }

    /// All that a table is made from, or that is made from it, the nearest first. At most 1,000.
    pub async fn relatives(&self, table: &str, direction: Direction) -> Result<Vec<String>, StoreError> {
        let (mut found, mut pending) = (Vec::new(), VecDeque::from([table.to_owned()]));
        while let Some(name) = pending.pop_front().filter(|_| found.len() < MAX_RELATIVES) {
            for edge in self.edges(&name, direction).await? {
                let other = if direction == Direction::Upstream { edge.source } else { Some(edge.target) };
                if let Some(other) = other.filter(|other| other != table && !found.contains(other)) {
                    pending.push_back(other.clone());
                    found.push(other);
                }
            }
        }
        Ok(found)
    }

    pub async fn outputs_of(&self, job: &str) -> Result<Vec<String>, StoreError> {
        let query =
            sqlx::query_scalar("SELECT DISTINCT target FROM lineage WHERE job = ? AND job <> '' ORDER BY target");
        Ok(query.bind(job).fetch_all(&self.pool).await?)
    }

    pub async fn start_run(&self, job: &str, at: DateTime<Utc>) -> Result<(), StoreError> {
        let query = sqlx::query(
            "INSERT INTO jobs (name, started_at) VALUES (?1, ?2)
             ON CONFLICT DO UPDATE SET started_at = max(started_at, ?2)",
        );
        query.bind(job).bind(at.timestamp_micros()).execute(&self.pool).await?;
        Ok(())
    }

    /// No commit to `table` before then is of the job's last run: that had not started, or another has completed since.
    pub async fn accounted_until(&self, job: &str, table: &str) -> Result<Option<DateTime<Utc>>, StoreError> {
        let query = sqlx::query_scalar(
            "SELECT nullif(max(max(completed_at, iif(name = ?1, started_at, 0))), 0) FROM jobs
             WHERE name IN (SELECT job FROM lineage WHERE target = ?2)",
        );
        let until: Option<i64> = query.bind(job).bind(table).fetch_one(&self.pool).await?;
        Ok(until.map(time).transpose()?)
    }

    /// Says whether it is news: events may come twice, and out of order.
    pub async fn end_run(&self, job: &str, has_failed: bool, at: DateTime<Utc>) -> Result<bool, StoreError> {
        let query = sqlx::query(
            "INSERT INTO jobs VALUES (?1, ?2, ?3, 0, iif(?2, 0, ?3)) ON CONFLICT DO UPDATE
             SET has_failed = ?2, ended_at = ?3, completed_at = iif(?2, completed_at, ?3) WHERE ended_at < ?3",
        );
        Ok(query.bind(job).bind(has_failed).bind(at.timestamp_micros()).execute(&self.pool).await?.rows_affected() > 0)
    }

    pub async fn has_job_failed(&self, job: &str) -> Result<bool, StoreError> {
        let query = sqlx::query_scalar("SELECT has_failed FROM jobs WHERE name = ?").bind(job);
        Ok(query.fetch_optional(&self.pool).await?.unwrap_or(false))
    }
}

fn edge(row: SqliteRow) -> sqlx::Result<Edge> {
    let text = |column: &str| row.try_get::<String, _>(column).map(|text| Some(text).filter(|text| !text.is_empty()));
    Ok(Edge {
        source: text("source")?,
        target: row.try_get("target")?,
        columns: text("source_column")?.zip(text("target_column")?),
        job: text("job")?,
        origin: variant(&row, "origin")?,
        is_copy: row.try_get("is_copy")?,
        seen_at: time(row.try_get("seen_at")?)?,
    })
}
