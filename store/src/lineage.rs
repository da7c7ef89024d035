//! Which tables and columns are made from which, and by what job.

use std::collections::{BTreeSet, VecDeque};

use chrono::{DateTime, TimeDelta, Utc};

use crate::database::{Row, sql};
use crate::{Store, StoreError};

/// A pipeline that hasn't run for so long is taken to be gone. A view's edges last as long as the view.
const KEPT: TimeDelta = TimeDelta::days(35);
const MAX_RELATIVES: usize = 1000;
const INSERT: &str =
    "INSERT INTO lineage (source, source_column, target, target_column, job, origin, is_copy, seen_at)";
const OR_REPLACE: &str = "ON CONFLICT (source, source_column, target, target_column, job)
    DO UPDATE SET origin = excluded.origin, is_copy = excluded.is_copy, seen_at = excluded.seen_at";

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
            sql!("DELETE FROM lineage WHERE target = $1", view).run(&mut transaction).await?;
        }
        for Edge { source, target, columns, job, origin, is_copy, seen_at } in edges {
            let (from, to) = columns.clone().unwrap_or_default();
            let [source, job] = [source, job].map(|name| name.as_deref().unwrap_or_default());
            let text = format!("{INSERT} VALUES ($1, $2, $3, $4, $5, $6, $7, $8) {OR_REPLACE}");
            sql!(text, source, from, target, to, job, <&str>::from(origin), *is_copy, *seen_at)
                .run(&mut transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// For a table or a view that was renamed, or with `None` dropped. What was made from it is still made from its name.
    pub async fn move_lineage(&self, from: &str, to: Option<&str>) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        for (end, renamed) in [("source", "$2, source_column, target"), ("target", "source, source_column, $2")] {
            if let Some(to) = to {
                let rest = "target_column, job, origin, is_copy, seen_at";
                let copy = format!("{INSERT} SELECT {renamed}, {rest} FROM lineage WHERE {end} = $1 {OR_REPLACE}");
                sql!(copy, from, to).run(&mut transaction).await?;
            }
            if to.is_some() || end == "target" {
                sql!(format!("DELETE FROM lineage WHERE {end} = $1"), from).run(&mut transaction).await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    pub async fn forget_old_lineage(&self) -> Result<(), StoreError> {
        sql!("DELETE FROM lineage WHERE origin <> 'view' AND seen_at < $1", Utc::now() - KEPT).run(self).await?;
        Ok(())
    }

    /// A page of the edges, each with its id.
    pub async fn lineage(&self, after_id: i64, limit: u32) -> Result<Vec<(i64, Edge)>, StoreError> {
        let query = sql!("SELECT * FROM lineage WHERE id > $1 ORDER BY id LIMIT $2", after_id, limit);
        Ok(query.all(self, |row| Ok((row.get("id")?, edge(row)?))).await?)
    }

    /// The edges that lead into a table, or out of it.
    pub async fn edges(&self, table: &str, direction: Direction) -> Result<Vec<Edge>, StoreError> {
        let text = match direction {
            Direction::Upstream => "SELECT * FROM lineage WHERE target = $1 ORDER BY seen_at DESC",
            Direction::Downstream => "SELECT * FROM lineage WHERE source = $1 ORDER BY seen_at DESC",
        };
        Ok(sql!(text, table).all(self, edge).await?)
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
        let query = sql!("SELECT DISTINCT target FROM lineage WHERE job = $1 AND job <> '' ORDER BY target", job);
        Ok(query.all(self, Row::only).await?)
    }

    pub async fn start_run(&self, job: &str, at: DateTime<Utc>) -> Result<(), StoreError> {
        let upsert = sql!(
            "INSERT INTO jobs (name, started_at) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET started_at = $2 WHERE jobs.started_at < $2",
            job,
            at
        );
        upsert.run(self).await?;
        Ok(())
    }

    /// No commit to `table` before then is of the job's last run: that had not started, or another has completed since.
    pub async fn accounted_until(&self, job: &str, table: &str) -> Result<Option<DateTime<Utc>>, StoreError> {
        let query = sql!(
            "SELECT nullif(max(CASE WHEN name = $1 AND started_at > completed_at THEN started_at ELSE completed_at END), 0)
                 AS until
             FROM jobs WHERE name IN (SELECT job FROM lineage WHERE target = $2)",
            job, table
        );
        Ok(query.first(self, |row| row.optional_time("until")).await?.flatten())
    }

    /// Says whether it is news: events may come twice, and out of order.
    pub async fn end_run(&self, job: &str, has_failed: bool, at: DateTime<Utc>) -> Result<bool, StoreError> {
        let upsert = sql!(
            "INSERT INTO jobs VALUES ($1, $2, $3, 0, coalesce($4, 0)) ON CONFLICT (name) DO UPDATE
             SET has_failed = $2, ended_at = $3, completed_at = coalesce($4, jobs.completed_at) WHERE jobs.ended_at < $3",
            job, has_failed, at, (!has_failed).then_some(at)
        );
        Ok(upsert.run(self).await? > 0)
    }

    pub async fn has_job_failed(&self, job: &str) -> Result<bool, StoreError> {
        Ok(sql!("SELECT has_failed FROM jobs WHERE name = $1", job).first(self, Row::only).await?.unwrap_or(false))
    }
}

fn edge(row: &Row) -> sqlx::Result<Edge> {
    let text = |column: &str| row.get::<String>(column).map(|text| Some(text).filter(|text| !text.is_empty()));
    Ok(Edge {
        source: text("source")?,
        target: row.get("target")?,
        columns: text("source_column")?.zip(text("target_column")?),
        job: text("job")?,
        origin: row.variant("origin")?,
        is_copy: row.get("is_copy")?,
        seen_at: row.time("seen_at")?,
    })
}
