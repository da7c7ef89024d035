//! Telemetry: every query leaves one record and its metrics, however it ends.

use std::sync::Arc;
use std::time::Instant;

use icepilot_protocols::Protocol;
use icepilot_router::{Comparison, Estimate, Filter, Route, ScanEstimate, Trace};
use icepilot_store::{FilterColumn, FilterKind, QueryLog, QueryRecord, QueryStatus, TableRead};
use icepilot_types::{QueryError, SqlState};
use metrics::{counter, gauge, histogram};

use super::Identity;

const RUNNING: &str = "icepilot_queries_running";

/// Dropped without [`Self::finish`], it records the query as cancelled.
pub(super) struct Recorder {
    trace: Arc<Trace>,
    planned_files: u64,
    log: QueryLog,
    started: Instant,
    record: QueryRecord,
}

pub(super) fn describe_metrics() {
    metrics::describe_gauge!(RUNNING, "Queries that have begun and not ended");
    metrics::describe_counter!("icepilot_queries_total", "Queries that have ended, by engine and status");
    metrics::describe_counter!("icepilot_bytes_scanned_total", "Bytes that queries read, by engine");
    metrics::describe_histogram!("icepilot_query_duration_seconds", "From a query's arrival to its last row");
    gauge!(RUNNING).set(0);
}

impl Recorder {
    pub fn start(log: QueryLog, identity: &Identity, sql: &str) -> Self {
        gauge!(RUNNING).increment(1);
        let record = QueryRecord {
            started_at: chrono::Utc::now(),
            user_name: identity.client.user.clone(),
            group_name: identity.group.name.clone(),
            protocol: match identity.client.protocol {
                Protocol::Postgres => "postgres".into(),
                Protocol::Flight => "flight".into(),
                Protocol::Mysql => "mysql".into(),
            },
            sql: sql.into(),
            engine: None,
            reason: None,
            status: QueryStatus::Cancelled,
            sqlstate: Some(SqlState::QueryCanceled.code().into()),
            error: None,
            duration_ms: 0.0,
            rows: 0,
            files_scanned: 0,
            bytes_scanned: 0,
            scans: Vec::new(),
        };
        Self { trace: Arc::default(), planned_files: 0, log, started: Instant::now(), record }
    }

    pub fn planned(&mut self, estimate: &Estimate) {
        let filter = |Filter { column, comparison }: &Filter| FilterColumn {
            field_id: column.field_id,
            name: column.name.clone(),
            kind: match comparison {
                Comparison::Equality => FilterKind::Equality,
                Comparison::Range => FilterKind::Range,
            },
        };
        let read = |scan: &ScanEstimate| TableRead {
            table_name: scan.scan.table.name().to_string(),
            table_uuid: scan.scan.table.uuid(),
            bytes: scan.row_groups.bytes,
            filters: scan.filters.iter().map(filter).collect(),
        };
        self.record.scans = estimate.scans.iter().map(read).collect();
        self.planned_files = estimate.files() as u64;
    }

    /// Where a run says which engine has the query, and what it has read.
    pub fn trace(&self) -> Arc<Trace> {
        self.trace.clone()
    }

    /// Its filters still count for layout advice: the table's next commit makes it a scan again.
    pub fn cached(&mut self, reason: &str) {
        (self.record.engine, self.record.reason) = (Some("cache".into()), Some(reason.into()));
    }

    pub fn sent(&mut self, rows: usize) {
        self.record.rows += rows as u64;
    }

    pub fn finish(mut self, error: Option<&QueryError>) {
        use SqlState::{ConfigurationLimitExceeded, InsufficientPrivilege, QueryCanceled, ReadOnlySqlTransaction};
        self.record.status = match error.map(|error| error.state) {
            None => QueryStatus::Ok,
            Some(ReadOnlySqlTransaction | ConfigurationLimitExceeded | InsufficientPrivilege) => QueryStatus::Rejected,
            // Without an engine, it is the group's queue that had no room.
            Some(SqlState::InsufficientResources) if self.trace.route().is_none() => QueryStatus::Rejected,
            Some(QueryCanceled) => QueryStatus::Cancelled,
            Some(_) => QueryStatus::Failed,
        };
        self.record.sqlstate = error.map(|error| error.state.code().into());
        self.record.error = error.map(|error| error.message.clone());
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let (record, elapsed) = (&mut self.record, self.started.elapsed());
        (record.duration_ms, record.bytes_scanned) = (elapsed.as_secs_f64() * 1e3, self.trace.bytes_read.get());
        if let Some(Route { engine, reason }) = self.trace.route() {
            (record.engine, record.reason, record.files_scanned) = (Some(engine), Some(reason), self.planned_files);
        }
        if std::thread::panicking() {
            (record.status, record.sqlstate) = (QueryStatus::Failed, Some(SqlState::InternalError.code().into()));
        }
        let engine = record.engine.clone().unwrap_or_else(|| "none".into());
        counter!("icepilot_queries_total", "engine" => engine.clone(), "status" => <&str>::from(record.status))
            .increment(1);
        counter!("icepilot_bytes_scanned_total", "engine" => engine.clone()).increment(record.bytes_scanned);
        histogram!("icepilot_query_duration_seconds", "engine" => engine).record(elapsed);
        self.log.record(record.clone());
        gauge!(RUNNING).decrement(1);
    }
}
