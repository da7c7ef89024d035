//! The record of each query, and the part of it that layout advice is drawn from.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::database::{Lock, Row, Value, insert_rows, sql, to_json, values};
use crate::{Store, StoreError};

/// Rows are purged this many at a time, so that other writers get their turn.
const PURGE_ROWS: u32 = 5_000;
const QUERIES: &str = "queries (query_id, started_at, user_name, group_name, protocol, sql, engine, reason, routing,
    status, sqlstate, error, duration_ms, rows, files_scanned, bytes_scanned, scans, cost, warnings, approval_id)";

#[derive(Clone, Debug, PartialEq)]
pub struct QueryRecord {
    /// What logs and traces call it. Older records have none.
    pub query_id: Option<String>,
    pub started_at: DateTime<Utc>,
    pub user_name: String,
    pub group_name: String,
    pub protocol: String,
    pub sql: String,
    pub engine: Option<String>,
    /// Why it ran on that engine.
    pub reason: Option<String>,
    /// How each engine fared, a line each.
    pub routing: Option<String>,
    pub status: QueryStatus,
    pub sqlstate: Option<String>,
    pub error: Option<String>,
    pub duration_ms: f64,
    pub rows: u64,
    pub files_scanned: u64,
    pub bytes_scanned: u64,
    pub scans: Vec<TableRead>,
    /// In millionths of the unit that engines are priced in.
    pub cost: u64,
    /// Of guards in `warn` mode.
    pub warnings: Option<String>,
    pub approval_id: Option<i64>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QueryStatus {
    Ok,
    Failed,
    Rejected,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableRead {
    pub table_name: String,
    /// Advice follows this, because a name can pass to another table.
    pub table_uuid: String,
    /// What was left after pruning row groups.
    pub bytes: u64,
    #[serde(default)]
    pub rows: u64,
    pub filters: Vec<FilterColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilterColumn {
    pub field_id: i32,
    /// Its name when the query ran.
    pub name: String,
    pub kind: FilterKind,
    /// The values that it keeps. Empty if they are unknown, or may not be stored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Interval>,
}

/// The least and the greatest value as text, or `None` for no bound.
pub type Interval = (Option<String>, Option<String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FilterKind {
    Equality,
    Range,
    /// No filter, but the key of a join.
    Join,
}

/// A scan with filters, in a query that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilteredRead {
    pub started_at: DateTime<Utc>,
    pub bytes: u64,
    pub rows: u64,
    pub filters: Vec<FilterColumn>,
}

impl Store {
    /// The queries after `after_id`, of one user or of all, in id order.
    pub async fn queries(
        &self,
        user: Option<&str>,
        after_id: i64,
        limit: u32,
    ) -> Result<Vec<(i64, QueryRecord)>, StoreError> {
        let text = "SELECT * FROM queries WHERE id > $1 AND ($2 IS NULL OR user_name = $2) ORDER BY id LIMIT $3";
        Ok(sql!(text, after_id, user, limit).all(self, numbered_query).await?)
    }

    pub async fn last_query_id(&self) -> Result<i64, StoreError> {
        Ok(sql!("SELECT coalesce(max(id), 0) FROM queries").value(self).await?)
    }

    /// Newest first.
    pub async fn filtered_reads(&self, table_uuid: &str, limit: u32) -> Result<Vec<FilteredRead>, StoreError> {
        let read = |row: &Row| {
            Ok(FilteredRead {
                started_at: row.time("started_at")?,
                bytes: row.count("bytes")?,
                rows: row.count("rows")?,
                filters: row.json("filters")?,
            })
        };
        let text = "SELECT * FROM filtered_reads WHERE table_uuid = $1 ORDER BY query_id DESC LIMIT $2";
        Ok(sql!(text, table_uuid, limit).all(self, read).await?)
    }

    /// The id of the latest query with a filtered read, by the table's UUID.
    pub async fn latest_filtered_reads(&self) -> Result<HashMap<String, i64>, StoreError> {
        // It jumps through the index from table to table, where grouping would walk all of it.
        let query = sql!(
            "WITH RECURSIVE tables (uuid) AS (
                 SELECT min(table_uuid) FROM filtered_reads UNION ALL
                 SELECT (SELECT min(table_uuid) FROM filtered_reads WHERE table_uuid > uuid) FROM tables
                 WHERE uuid IS NOT NULL)
             SELECT uuid, (SELECT max(query_id) FROM filtered_reads WHERE table_uuid = uuid) AS latest FROM tables
             WHERE uuid IS NOT NULL"
        );
        Ok(query.all(self, |row| Ok((row.get("uuid")?, row.get("latest")?))).await?.into_iter().collect())
    }

    pub(crate) async fn insert_queries(&self, records: &[QueryRecord]) -> sqlx::Result<()> {
        let rows = records.iter().map(query_row).collect::<sqlx::Result<_>>()?;
        let (mut transaction, mut reads) = (self.begin_under(Lock::Telemetry).await?, Vec::new());
        insert_rows(&mut transaction, QUERIES, rows).await?;
        // Under the lock, they have got consecutive ids.
        let last_id: i64 = sql!("SELECT max(id) FROM queries").value(&mut transaction).await?;
        for (id, record) in (last_id + 1 - records.len() as i64..).zip(records) {
            for scan in record.scans.iter().filter(|scan| record.status == QueryStatus::Ok && !scan.filters.is_empty())
            {
                let (uuid, filters) = (&scan.table_uuid, to_json(&scan.filters)?);
                reads.push(values![id, uuid, record.started_at, scan.bytes, filters, scan.rows]);
            }
        }
        insert_rows(&mut transaction, "filtered_reads", reads).await?;
        transaction.commit().await
    }

    /// Deletes some of the queries that started before `cutoff` or are not among the `newest`, and says whether more
    /// may be left.
    pub(crate) async fn purge_queries(&self, cutoff: DateTime<Utc>, newest: u64) -> sqlx::Result<bool> {
        let purge = sql!(
            "DELETE FROM queries WHERE id IN (
                 SELECT id FROM queries WHERE started_at < $1 UNION ALL
                 SELECT id FROM queries WHERE id <= (SELECT max(id) FROM queries) - $2 LIMIT $3)",
            cutoff,
            newest,
            PURGE_ROWS
        );
        let mut transaction = self.begin_under(Lock::Telemetry).await?;
        let purged = purge.run(&mut transaction).await?;
        transaction.commit().await.map(|()| purged >= u64::from(PURGE_ROWS / 2))
    }
}

fn query_row(it: &QueryRecord) -> sqlx::Result<Vec<Value<'_>>> {
    Ok(values![
        it.query_id.as_ref(),
        it.started_at,
        &it.user_name,
        &it.group_name,
        &it.protocol,
        &it.sql,
        it.engine.as_ref(),
        it.reason.as_ref(),
        it.routing.as_ref(),
        <&str>::from(it.status),
        it.sqlstate.as_ref(),
        it.error.as_ref(),
        it.duration_ms,
        it.rows,
        it.files_scanned,
        it.bytes_scanned,
        to_json(&it.scans)?,
        it.cost,
        it.warnings.as_ref(),
        it.approval_id
    ])
}

pub(crate) fn numbered_query(row: &Row) -> sqlx::Result<(i64, QueryRecord)> {
    Ok((row.get("id")?, query_record(row)?))
}

fn query_record(row: &Row) -> sqlx::Result<QueryRecord> {
    Ok(QueryRecord {
        query_id: row.get("query_id")?,
        routing: row.get("routing")?,
        started_at: row.time("started_at")?,
        user_name: row.get("user_name")?,
        group_name: row.get("group_name")?,
        protocol: row.get("protocol")?,
        sql: row.get("sql")?,
        engine: row.get("engine")?,
        reason: row.get("reason")?,
        status: row.variant("status")?,
        sqlstate: row.get("sqlstate")?,
        error: row.get("error")?,
        duration_ms: row.get("duration_ms")?,
        rows: row.count("rows")?,
        files_scanned: row.count("files_scanned")?,
        bytes_scanned: row.count("bytes_scanned")?,
        scans: row.json("scans")?,
        cost: row.count("cost")?,
        warnings: row.get("warnings")?,
        approval_id: row.get("approval_id")?,
    })
}
