//! The query log as an admin looks at it: searched from its end, and summed over time.

use chrono::{DateTime, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::database::{Row, sql};
use crate::queries::numbered_query;
use crate::{QueryRecord, QueryStatus, Store, StoreError};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueryFilter {
    pub status: Option<QueryStatus>,
    pub engine: Option<String>,
    pub user: Option<String>,
    pub group: Option<String>,
    /// A part of the SQL, in any case, or a query id.
    pub search: Option<String>,
    /// Only those with a lower `id`, for the next page.
    pub before: Option<i64>,
    /// 100 by default, and at most 1,000.
    pub limit: Option<u32>,
}

/// One engine's queries in one stretch of time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub at: DateTime<Utc>,
    /// `none` for those that never got one.
    pub engine: String,
    pub queries: u64,
    pub failed: u64,
    pub rejected: u64,
    pub bytes_scanned: u64,
    pub mean_ms: f64,
    pub max_ms: f64,
}

impl Store {
    /// Newest first. `limit` stands in for the filter's.
    pub async fn find_queries(&self, filter: &QueryFilter, limit: u32) -> Result<Vec<(i64, QueryRecord)>, StoreError> {
        let QueryFilter { status, engine, user, group, search, before, .. } = filter;
        let pattern =
            search.as_ref().map(|text| format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_")));
        let query = sql!(
            "SELECT * FROM queries WHERE id < $1 AND ($2 IS NULL OR status = $2) AND ($3 IS NULL OR engine = $3)
             AND ($4 IS NULL OR user_name = $4) AND ($5 IS NULL OR group_name = $5)
             AND ($6 IS NULL OR query_id = $6 OR lower(sql) LIKE lower($7) ESCAPE '!')
             ORDER BY id DESC LIMIT $8",
            before.unwrap_or(i64::MAX),
            status.map(<&str>::from),
            engine.as_ref(),
            user.as_ref(),
            group.as_ref(),
            search.as_ref(),
            pattern,
            limit
        );
        Ok(query.all(self, numbered_query).await?)
    }

    /// In order of time.
    pub async fn traffic(&self, since: DateTime<Utc>, step: TimeDelta) -> Result<Vec<Traffic>, StoreError> {
        let query = sql!(
            "SELECT $1 + (started_at - $1) / $2 * $2 AS at, coalesce(engine, 'none') AS engine, count(*) AS queries,
                 count(*) FILTER (WHERE status = 'failed') AS failed,
                 count(*) FILTER (WHERE status = 'rejected') AS rejected,
                 CAST(sum(bytes_scanned) AS BIGINT) AS bytes_scanned,
                 avg(duration_ms) AS mean_ms, max(duration_ms) AS max_ms
             FROM queries WHERE started_at >= $1 GROUP BY 1, 2 ORDER BY 1, 2",
            since,
            step.num_microseconds()
        );
        let read = |row: &Row| {
            Ok(Traffic {
                at: row.time("at")?,
                engine: row.get("engine")?,
                queries: row.count("queries")?,
                failed: row.count("failed")?,
                rejected: row.count("rejected")?,
                bytes_scanned: row.count("bytes_scanned")?,
                mean_ms: row.get("mean_ms")?,
                max_ms: row.get("max_ms")?,
            })
        };
        Ok(query.all(self, read).await?)
    }

    /// In milliseconds, of the latest queries that succeeded.
    pub async fn durations(&self, since: DateTime<Utc>, limit: u32) -> Result<Vec<f64>, StoreError> {
        let text = "SELECT duration_ms FROM queries WHERE started_at >= $1 AND status = 'ok' ORDER BY started_at DESC LIMIT $2";
        Ok(sql!(text, since, limit).all(self, Row::only).await?)
    }
}
