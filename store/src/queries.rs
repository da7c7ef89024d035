//! The record of each query, and the part of it that layout advice is drawn from.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteRow;
use sqlx::{QueryBuilder, Row};

use crate::database::{integer, json, time, to_json, variant};
use crate::{Store, StoreError};

/// Rows are purged this many at a time, so that other writers get their turn.
const PURGE_ROWS: u32 = 5_000;
const ROWS_PER_INSERT: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct QueryRecord {
    pub started_at: DateTime<Utc>,
    pub user_name: String,
    pub group_name: String,
    pub protocol: String,
    pub sql: String,
    pub engine: Option<String>,
    /// Why it ran on that engine.
    pub reason: Option<String>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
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
        let sql = "SELECT * FROM queries WHERE id > ?1 AND (?2 IS NULL OR user_name = ?2) ORDER BY id LIMIT ?3";
        let query = sqlx::query(sql).bind(after_id).bind(user).bind(limit);
        Ok(query.try_map(|row| Ok((row.try_get("id")?, query_record(&row)?))).fetch_all(&self.pool).await?)
    }

    pub async fn last_query_id(&self) -> Result<i64, StoreError> {
        Ok(sqlx::query_scalar("SELECT coalesce(max(id), 0) FROM queries").fetch_one(&self.pool).await?)
    }

    /// Newest first.
    pub async fn filtered_reads(&self, table_uuid: &str, limit: u32) -> Result<Vec<FilteredRead>, StoreError> {
        let read = |row: SqliteRow| {
            let started_at = time(row.try_get("started_at")?)?;
            Ok(FilteredRead {
                started_at,
                bytes: row.try_get("bytes")?,
                rows: row.try_get("rows")?,
                filters: json(&row, "filters")?,
            })
        };
        let query = sqlx::query("SELECT * FROM filtered_reads WHERE table_uuid = ? ORDER BY query_id DESC LIMIT ?");
        Ok(query.bind(table_uuid).bind(limit).try_map(read).fetch_all(&self.pool).await?)
    }

    /// The id of the latest query with a filtered read, by the table's UUID.
    pub async fn latest_filtered_reads(&self) -> Result<HashMap<String, i64>, StoreError> {
        // It jumps through the index from table to table, where grouping would walk all of it.
        let query = sqlx::query_as(
            "WITH RECURSIVE tables (uuid) AS (
                 SELECT min(table_uuid) FROM filtered_reads UNION ALL
                 SELECT (SELECT min(table_uuid) FROM filtered_reads WHERE table_uuid > uuid) FROM tables WHERE uuid NOT NULL)
             SELECT uuid, (SELECT max(query_id) FROM filtered_reads WHERE table_uuid = uuid) FROM tables WHERE uuid NOT NULL",
        );
        Ok(query.fetch_all(&self.pool).await?.into_iter().collect())
    }

    pub(crate) async fn insert_queries(&self, records: &[QueryRecord]) -> sqlx::Result<()> {
        let (mut transaction, mut reads) = (self.begin_write().await?, Vec::new());
        for records in portions(records) {
            let scans = records.iter().map(|record| to_json(&record.scans)).collect::<Result<Vec<_>, _>>()?;
            let mut insert = QueryBuilder::new("INSERT INTO queries ");
            insert.push_values(records.iter().zip(scans), |mut row, (record, scans)| {
                row.push("NULL")
                    .push_bind(record.started_at.timestamp_micros())
                    .push_bind(&record.user_name)
                    .push_bind(&record.group_name)
                    .push_bind(&record.protocol)
                    .push_bind(&record.sql)
                    .push_bind(&record.engine)
                    .push_bind(&record.reason)
                    .push_bind(<&str>::from(record.status))
                    .push_bind(&record.sqlstate)
                    .push_bind(&record.error)
                    .push_bind(record.duration_ms)
                    .push_bind(integer(record.rows))
                    .push_bind(integer(record.files_scanned))
                    .push_bind(integer(record.bytes_scanned))
                    .push_bind(scans)
                    .push_bind(integer(record.cost))
                    .push_bind(&record.warnings)
                    .push_bind(record.approval_id);
            });
            // Under the write lock, the rows of one statement get consecutive ids.
            let first_id =
                insert.build().execute(&mut *transaction).await?.last_insert_rowid() + 1 - records.len() as i64;
            for (id, record) in (first_id..).zip(records).filter(|(_, record)| record.status == QueryStatus::Ok) {
                for scan in record.scans.iter().filter(|scan| !scan.filters.is_empty()) {
                    reads.push((id, record.started_at, scan, to_json(&scan.filters)?));
                }
            }
        }
        for reads in portions(&reads) {
            let mut insert = QueryBuilder::new("INSERT INTO filtered_reads ");
            insert.push_values(reads, |mut row, (id, started_at, scan, filters)| {
                row.push_bind(id)
                    .push_bind(&scan.table_uuid)
                    .push_bind(started_at.timestamp_micros())
                    .push_bind(integer(scan.bytes))
                    .push_bind(filters)
                    .push_bind(integer(scan.rows));
            });
            insert.build().execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }

    /// Deletes some of the queries that started before `cutoff`, and says whether more may be left.
    pub(crate) async fn purge_queries(&self, cutoff: DateTime<Utc>) -> sqlx::Result<bool> {
        let purge =
            sqlx::query("DELETE FROM queries WHERE id IN (SELECT id FROM queries WHERE started_at < ? LIMIT ?)");
        let purged = purge.bind(cutoff.timestamp_micros()).bind(PURGE_ROWS).execute(&self.pool).await?;
        Ok(purged.rows_affected() == u64::from(PURGE_ROWS))
    }
}

/// A statement for each row would take a turn of SQLite's thread each. Powers of two keep the prepared statements few.
fn portions<T>(mut rows: &[T]) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || rows.split_off(..1 << rows.len().min(ROWS_PER_INSERT).checked_ilog2()?))
}

fn query_record(row: &SqliteRow) -> sqlx::Result<QueryRecord> {
    Ok(QueryRecord {
        started_at: time(row.try_get("started_at")?)?,
        user_name: row.try_get("user_name")?,
        group_name: row.try_get("group_name")?,
        protocol: row.try_get("protocol")?,
        sql: row.try_get("sql")?,
        engine: row.try_get("engine")?,
        reason: row.try_get("reason")?,
        status: variant(row, "status")?,
        sqlstate: row.try_get("sqlstate")?,
        error: row.try_get("error")?,
        duration_ms: row.try_get("duration_ms")?,
        rows: row.try_get("rows")?,
        files_scanned: row.try_get("files_scanned")?,
        bytes_scanned: row.try_get("bytes_scanned")?,
        scans: json(row, "scans")?,
        cost: row.try_get("cost")?,
        warnings: row.try_get("warnings")?,
        approval_id: row.try_get("approval_id")?,
    })
}
