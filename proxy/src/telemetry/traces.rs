//! A trace of each query, sent as [OTLP's JSON](https://opentelemetry.io/docs/specs/otlp/#json-protobuf-encoding).
//!
//! Spans are made from the query's record after it has ended, so tracing costs a running query nothing.

use std::sync::Arc;
use std::time::Duration;

use icepilot_store::QueryRecord;
use reqwest::StatusCode;
use serde::Serialize;
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::QueryId;
use crate::config::{Collector, Config};

const QUEUE_QUERIES: usize = 8192;
const BATCH_QUERIES: usize = 512;
const GATHER: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(10);
const FINISH_WITHIN: Duration = Duration::from_secs(2);
const ATTEMPTS: u32 = 3;
const DROPPED: &str = "icepilot_traces_dropped_total";
const KIND_INTERNAL: u8 = 1;
const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

pub struct Traces {
    queue: mpsc::Sender<Ended>,
    stop: CancellationToken,
}

struct Ended {
    trace_id: u128,
    parent_id: Option<u64>,
    record: QueryRecord,
    planned_after: Option<Duration>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    trace_id: String,
    span_id: String,
    parent_span_id: String,
    name: &'static str,
    kind: u8,
    start_time_unix_nano: String,
    end_time_unix_nano: String,
    attributes: Vec<Attribute>,
    status: Status,
}

#[derive(Clone, Default, Serialize)]
struct Status {
    code: u8,
    message: String,
}

#[derive(Clone, Serialize)]
struct Attribute {
    key: &'static str,
    value: AnyValue,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
enum AnyValue {
    StringValue(String),
    IntValue(String),
}

impl Traces {
    pub fn start(configs: watch::Receiver<Arc<Config>>, instance: String) -> Self {
        metrics::describe_counter!(DROPPED, "Queries whose traces did not reach the collector");
        metrics::counter!(DROPPED).increment(0);
        let ((queue, ended), stop) = (mpsc::channel(QUEUE_QUERIES), CancellationToken::new());
        tokio::spawn(export_until(stop.clone(), ended, configs, instance));
        Self { queue, stop }
    }

    /// Sends what is left, and takes no more.
    pub async fn finish(&self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(FINISH_WITHIN, self.queue.closed()).await;
    }

    /// Never waits. A parent in the statement's `text` decides whether it is sampled.
    pub fn record(
        &self,
        collector: &Collector,
        (QueryId(id), text): (QueryId, &str),
        record: &QueryRecord,
        planned_after: Option<Duration>,
    ) {
        let own = || (id, None, rand::random_bool(collector.sample_ratio));
        let (trace_id, parent_id, is_sampled) =
            parent(text).map_or_else(own, |(trace, span, flag)| (trace, Some(span), flag));
        if is_sampled
            && self.queue.try_send(Ended { trace_id, parent_id, record: record.clone(), planned_after }).is_err()
        {
            metrics::counter!(DROPPED).increment(1);
        }
    }
}

/// As [sqlcommenter](https://google.github.io/sqlcommenter/spec/) writes it.
fn parent(sql: &str) -> Option<(u128, u64, bool)> {
    let (header, _) = sql.rsplit_once("traceparent='")?.1.split_once('\'')?;
    match header.splitn(5, '-').collect::<Vec<_>>()[..] {
        ["00", trace, span, flags] if [trace.len(), span.len(), flags.len()] == [32, 16, 2] => {
            let (trace, span) = (u128::from_str_radix(trace, 16).ok()?, u64::from_str_radix(span, 16).ok()?);
            (trace != 0 && span != 0).then_some((trace, span, u8::from_str_radix(flags, 16).ok()? & 1 == 1))
        }
        _ => None,
    }
}

async fn export_until(
    stop: CancellationToken,
    mut queue: mpsc::Receiver<Ended>,
    configs: watch::Receiver<Arc<Config>>,
    instance: String,
) {
    let (mut batch, mut client, mut was_failing) = (Vec::new(), None, false);
    let resource = [
        ("service.name", "icepilot"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("service.instance.id", &instance),
    ];
    let resource = resource.map(|(key, value)| Attribute { key, value: AnyValue::StringValue(value.into()) });
    loop {
        let count = tokio::select! {
            biased;
            count @ 1.. = queue.recv_many(&mut batch, BATCH_QUERIES) => count,
            () = stop.cancelled() => return,
        };
        let spans: Vec<_> = batch.drain(..).flat_map(spans).collect();
        let Some(collector) = configs.borrow().telemetry.collector.clone() else { continue };
        let scopes = [json!({ "scope": { "name": "icepilot" }, "spans": spans })];
        let body = json!({ "resourceSpans": [{ "resource": { "attributes": resource }, "scopeSpans": scopes }] });
        let outcome = export(&mut client, &collector, &body).await;
        if let Err(error) = &outcome {
            metrics::counter!(DROPPED).increment(count as u64);
            if !was_failing {
                tracing::warn!(%error, "could not send traces");
            }
        }
        was_failing = outcome.is_err();
        if count < BATCH_QUERIES {
            stop.run_until_cancelled(tokio::time::sleep(GATHER)).await;
        }
    }
}

async fn export(client: &mut Option<reqwest::Client>, to: &Collector, body: &impl Serialize) -> reqwest::Result<()> {
    use StatusCode as S;
    let client = match client {
        Some(client) => client,
        None => client
            .insert(reqwest::Client::builder().timeout(DEADLINE).redirect(reqwest::redirect::Policy::none()).build()?),
    };
    let may_pass =
        |status| matches!(status, S::TOO_MANY_REQUESTS | S::BAD_GATEWAY | S::SERVICE_UNAVAILABLE | S::GATEWAY_TIMEOUT);
    let mut attempt = 1;
    loop {
        let answer = client.post(to.traces_url.clone()).headers(to.headers.clone()).json(body).send().await;
        match answer.and_then(reqwest::Response::error_for_status) {
            Err(error) if attempt < ATTEMPTS && error.status().is_none_or(may_pass) => {
                tokio::time::sleep(GATHER * attempt).await
            }
            outcome => return outcome.map(drop).map_err(reqwest::Error::without_url),
        }
        attempt += 1;
    }
}

fn spans(Ended { trace_id, parent_id, record, planned_after }: Ended) -> Vec<Span> {
    let whole = Duration::from_secs_f64(record.duration_ms / 1e3);
    let at = |offset: Duration| (record.started_at + offset).timestamp_nanos_opt().unwrap_or_default().to_string();
    let new_id = || format!("{:016x}", rand::random_range(1..=u64::MAX));
    let root = Span {
        trace_id: format!("{trace_id:032x}"),
        span_id: new_id(),
        parent_span_id: parent_id.map(|id| format!("{id:016x}")).unwrap_or_default(),
        name: "query",
        kind: KIND_SERVER,
        start_time_unix_nano: at(Duration::ZERO),
        end_time_unix_nano: at(whole),
        attributes: attributes(&record),
        status: match &record.sqlstate {
            Some(_) => Status { code: STATUS_ERROR, message: record.error.clone().unwrap_or_default() },
            None => Status::default(),
        },
    };
    let step = |name, from, until| Span {
        trace_id: root.trace_id.clone(),
        span_id: new_id(),
        parent_span_id: root.span_id.clone(),
        name,
        kind: KIND_INTERNAL,
        start_time_unix_nano: at(from),
        end_time_unix_nano: at(until),
        attributes: Vec::new(),
        status: Status::default(),
    };
    let plan = planned_after.map(|planned| step("plan", Duration::ZERO, planned));
    let execute = record.engine.as_ref().map(|_| step("execute", planned_after.unwrap_or_default(), whole));
    [Some(root), plan, execute].into_iter().flatten().collect()
}

fn attributes(record: &QueryRecord) -> Vec<Attribute> {
    let texts = [
        ("icepilot.query_id", record.query_id.as_ref()),
        ("db.query.text", Some(&record.sql)),
        ("db.response.status_code", record.sqlstate.as_ref()),
        ("user.name", Some(&record.user_name)),
        ("icepilot.group", Some(&record.group_name)),
        ("icepilot.protocol", Some(&record.protocol)),
        ("icepilot.engine", record.engine.as_ref()),
        ("icepilot.reason", record.reason.as_ref()),
    ];
    let counts = [
        ("db.response.returned_rows", record.rows),
        ("icepilot.files_scanned", record.files_scanned),
        ("icepilot.bytes_scanned", record.bytes_scanned),
    ];
    let texts = texts.into_iter().filter_map(|(key, text)| Some((key, AnyValue::StringValue(text?.clone()))));
    let counts = counts.map(|(key, count)| (key, AnyValue::IntValue(count.to_string())));
    texts.chain(counts).map(|(key, value)| Attribute { key, value }).collect()
}
