//! Telemetry: every query leaves one record and its metrics, however it ends, and what guards said goes to the audit
//! chain.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use icepilot_lake::Column;
use icepilot_router::{Comparison, Estimate, Filter, Route, ScanEstimate, Spent};
use icepilot_store::{Event, EventKind, FilterColumn, FilterKind, QueryRecord, QueryStatus, TableRead};
use icepilot_types::{QueryError, SqlState};
use metrics::{counter, gauge, histogram};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::docket::Docket;
use super::request::Request;
use super::{Identity, Shared};
use crate::telemetry;

const RUNNING: &str = "icepilot_queries_running";
const VERDICTS: &str = "icepilot_guard_verdicts_total";
const WARNINGS: &str = "icepilot_guard_warnings_total";

/// Dropped without [`Self::finish`], it records the query as cancelled.
pub(super) struct Recorder {
    shared: Arc<Shared>,
    identity: Arc<Identity>,
    docket: Arc<Docket>,
    planned_files: u64,
    started: Instant,
    planned_after: Option<Duration>,
    record: QueryRecord,
    _hold: TaskTrackerToken,
}

pub(super) fn describe_metrics() {
    metrics::describe_gauge!(RUNNING, "Queries that have begun and not ended");
    metrics::describe_counter!("icepilot_queries_total", "Queries that have ended, by engine and status");
    metrics::describe_counter!("icepilot_bytes_scanned_total", "Bytes that queries read, by engine");
    metrics::describe_histogram!("icepilot_query_duration_seconds", "From a query's arrival to its last row");
    metrics::describe_counter!(VERDICTS, "Statements that a guard refused, or held for an approval");
    metrics::describe_counter!(WARNINGS, "Statements that a guard in warn mode would have refused");
    gauge!(RUNNING).set(0);
}

impl Recorder {
    pub fn start(Request { shared, identity, docket, .. }: &Request) -> Self {
        gauge!(RUNNING).increment(1);
        let record = QueryRecord {
            query_id: Some(docket.id.to_string()),
            routing: None,
            started_at: chrono::Utc::now(),
            user_name: identity.user().into(),
            group_name: identity.group.name.clone(),
            protocol: identity.client.protocol.name().into(),
            sql: String::new(),
            engine: None,
            reason: None,
            status: QueryStatus::Cancelled,
            sqlstate: Some(SqlState::QueryCanceled.code().into()),
            error: None,
            duration_ms: 0.0,
            rows: 0,
            files_scanned: 0,
            bytes_scanned: 0,
            cost: 0,
            warnings: None,
            approval_id: None,
            scans: Vec::new(),
        };
        shared.running.enter(identity, docket, record.started_at);
        let (shared, identity, docket, _hold) =
            (shared.clone(), identity.clone(), docket.clone(), shared.running.hold());
        Self { shared, identity, docket, planned_files: 0, started: Instant::now(), planned_after: None, record, _hold }
    }

    pub fn planned(&mut self, estimate: &Estimate) {
        let may_store_values = self.docket.may_store_constants();
        let filter = |Filter { column, comparison, values }: &Filter| FilterColumn {
            field_id: column.field_id,
            name: column.name.clone(),
            kind: match comparison {
                Comparison::Equality => FilterKind::Equality,
                Comparison::Range => FilterKind::Range,
            },
            values: if may_store_values { values.clone() } else { Vec::new() },
        };
        let key = |column: &Column| FilterColumn {
            field_id: column.field_id,
            name: column.name.clone(),
            kind: FilterKind::Join,
            values: Vec::new(),
        };
        let read = |scan: &ScanEstimate| TableRead {
            table_name: scan.scan.table.name().to_string(),
            table_uuid: scan.scan.table.uuid(),
            bytes: scan.row_groups.bytes,
            rows: scan.row_groups.rows,
            filters: scan.filters.iter().map(filter).chain(scan.join_keys.iter().map(key)).collect(),
        };
        self.record.scans = estimate.scans.iter().map(read).collect();
        self.planned_after.get_or_insert(self.started.elapsed());
        self.planned_files = estimate.files() as u64;
    }

    /// Its filters still count for layout advice: the table's next commit makes it a scan again.
    pub fn cached(&mut self, reason: &str) {
        (self.record.engine, self.record.reason) = (Some("cache".into()), Some(reason.into()));
    }

    pub fn sent(&mut self, rows: usize) {
        self.record.rows += rows as u64;
    }

    pub fn finish(mut self, error: Option<&QueryError>) {
        use SqlState::{
            ConfigurationLimitExceeded, InsufficientPrivilege, InsufficientResources,
            InvalidAuthorizationSpecification, ObjectNotInPrerequisiteState, QueryCanceled, ReadOnlySqlTransaction,
        };
        let refusals = [
            ReadOnlySqlTransaction,
            ConfigurationLimitExceeded,
            InsufficientPrivilege,
            InvalidAuthorizationSpecification,
        ];
        let is_refused = error.is_some_and(|error| refusals.contains(&error.state));
        self.record.status = match error.map(|error| error.state) {
            None => QueryStatus::Ok,
            Some(_) if is_refused => QueryStatus::Rejected,
            // Without an engine, it waits for an approval, or the group's queue had no room.
            Some(ObjectNotInPrerequisiteState | InsufficientResources) if self.docket.trace.route().is_none() => {
                QueryStatus::Rejected
            }
            Some(QueryCanceled) => QueryStatus::Cancelled,
            Some(_) => QueryStatus::Failed,
        };
        self.record.sqlstate = error.map(|error| error.state.code().into());
        self.record.error = error.map(|error| self.docket.stored_error(error));
        match &self.record.error {
            Some(error) if self.docket.audited.lock().is_some() => self.audit(EventKind::WriteFailed, error),
            Some(error) if is_refused => self.audit(EventKind::Refusal, error),
            _ => {}
        }
        let (guard, verdict) = match error.map(|error| error.state) {
            Some(ReadOnlySqlTransaction) => ("read_only", "refused"),
            Some(ConfigurationLimitExceeded) => ("limit", "refused"),
            Some(InsufficientPrivilege) => ("permission", "refused"),
            Some(ObjectNotInPrerequisiteState) if self.docket.awaits_approval.load(Ordering::Relaxed) => {
                ("approval", "held")
            }
            _ => return,
        };
        let guard = if self.docket.awaits_approval.load(Ordering::Relaxed) { "approval" } else { guard };
        counter!(VERDICTS, "group" => self.record.group_name.clone(), "guard" => guard, "verdict" => verdict)
            .increment(1);
    }

    fn audit(&self, kind: EventKind, finding: &str) {
        let read: BTreeSet<_> = self.record.scans.iter().map(|scan| scan.table_name.clone()).collect();
        let tables = self.docket.audited.lock().clone().unwrap_or_else(|| read.into_iter().collect());
        let event = Event::new(kind, format!("{finding}, over {}", self.record.protocol)).by(self.identity.user());
        self.shared.audit.record(event.on(tables).with_sql(self.docket.stored_sql()));
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let (trace, elapsed) = (&self.docket.trace, self.started.elapsed());
        let warnings = trace.warnings().into_iter().reduce(|all, warning| format!("{all}; {warning}"));
        if let Some(warnings) = &warnings {
            self.audit(EventKind::Warning, warnings);
            counter!(WARNINGS, "group" => self.record.group_name.clone()).increment(1);
        }
        let (record, Spent { bytes, cost }) = (&mut self.record, trace.spent());
        (record.duration_ms, record.bytes_scanned, record.cost) = (elapsed.as_secs_f64() * 1e3, bytes, cost);
        (record.sql, record.warnings, record.approval_id) =
            (self.docket.stored_sql(), warnings, self.docket.approval_id());
        if let Some(Route { engine, reason }) = trace.route() {
            let reason = self.identity.warden().conceal_paths(reason);
            (record.engine, record.reason, record.files_scanned) = (Some(engine), Some(reason), self.planned_files);
        }
        record.routing = self.docket.standings.get().map(|it| self.identity.warden().conceal_paths(it.clone()));
        if std::thread::panicking() {
            (record.status, record.sqlstate) = (QueryStatus::Failed, Some(SqlState::InternalError.code().into()));
        }
        let engine = record.engine.clone().unwrap_or_else(|| "none".into());
        counter!("icepilot_queries_total", "engine" => engine.clone(), "status" => <&str>::from(record.status))
            .increment(1);
        counter!("icepilot_bytes_scanned_total", "engine" => engine.clone()).increment(record.bytes_scanned);
        histogram!("icepilot_query_duration_seconds", "engine" => engine).record(elapsed);
        let settings = &self.shared.config.telemetry;
        if settings.logs_queries {
            telemetry::log_query(record);
        }
        if let Some(collector) = &settings.collector {
            self.shared.traces.record(collector, (self.docket.id, &self.docket.text), record, self.planned_after);
        }
        self.shared.log.record(record.clone());
        self.shared.running.leave(self.docket.id);
        gauge!(RUNNING).decrement(1);
    }
}
