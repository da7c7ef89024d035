//! The lake at a glance.

use chrono::{DateTime, TimeDelta, Utc};
use icepilot_store::{Operation, OperationKind, OperationStatus, Traffic};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::route::{Need, Routes, get};
use super::{Answer, Call, incidents, within};

const MAX_MINUTES: u32 = 7 * 24 * 60;
const BUCKETS: i64 = 60;
const SAMPLED_DURATIONS: u32 = 10_000;
const SAVINGS_OF: TimeDelta = TimeDelta::days(30);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Window {
    /// 60 by default, and at most a week's.
    minutes: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct Overview {
    since: DateTime<Utc>,
    bucket_seconds: i64,
    queries: u64,
    failed: u64,
    rejected: u64,
    /// These three are of the latest 10,000 that succeeded.
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
    p99_ms: Option<f64>,
    buckets: Vec<Traffic>,
    maintenance: Savings,
    open_incidents: usize,
    pending_approvals: i64,
    running_queries: usize,
}

/// Of the last 30 days.
#[derive(Serialize, JsonSchema)]
struct Savings {
    operations: usize,
    files_removed: u64,
    bytes_rewritten: u64,
    bytes_freed: u64,
    /// The mean share of their reading that queries were measured to be spared by a sort.
    scan_saving: Option<f64>,
}

pub(super) fn add(routes: &mut Routes) {
    routes
        .add(get("/overview", "Traffic, latency, and what maintenance has saved").searches().needs(Need::Admin), show);
}

async fn show(call: Call, Window { minutes }: Window) -> Answer<Overview> {
    let (gateway, viewer, store, now) = (call.gateway()?, call.viewer()?, call.store(), Utc::now());
    let bucket_seconds = i64::from(within("minutes", minutes.unwrap_or(60), MAX_MINUTES)?) * 60 / BUCKETS;
    // On whole buckets, so that a chart doesn't shift each time that it is asked for.
    let since =
        DateTime::from_timestamp((now.timestamp() / bucket_seconds + 1 - BUCKETS) * bucket_seconds, 0).unwrap_or(now);
    gateway.log().flush().await;
    let buckets = store.traffic(since, TimeDelta::seconds(bucket_seconds)).await?;
    let mut durations = store.durations(since, SAMPLED_DURATIONS).await?;
    durations.sort_by(f64::total_cmp);
    let [p50_ms, p95_ms, p99_ms] = [50, 95, 99].map(|percent| durations.get(durations.len() * percent / 100).copied());
    let counts = |it: &Operation| it.outcome.status == OperationStatus::Succeeded && it.started_at > now - SAVINGS_OF;
    let operations = store.operations().await?.into_iter().filter(counts).filter_map(|it| viewer.operation(it));
    let total = |figure: fn(&Traffic) -> u64| buckets.iter().map(figure).sum();
    Ok(Overview {
        since,
        bucket_seconds,
        queries: total(|it| it.queries),
        failed: total(|it| it.failed),
        rejected: total(|it| it.rejected),
        p50_ms,
        p95_ms,
        p99_ms,
        maintenance: Savings::of(&Vec::from_iter(operations)),
        open_incidents: incidents::visible(&call, false).await?.len(),
        pending_approvals: store.count_pending_approvals(now).await?,
        running_queries: gateway.replicas().all(gateway).iter().map(|(it, _)| it.about.running_queries).sum(),
        buckets,
    })
}

impl Savings {
    fn of(operations: &[Operation]) -> Self {
        use OperationKind::*;
        let of_kinds =
            |kinds: [OperationKind; 2]| operations.iter().filter(move |it| kinds.contains(&it.proposal.kind));
        let removed = |it: &Operation| Some(it.proposal.before.files.saturating_sub(it.outcome.after?.files));
        let measured: Vec<_> = operations.iter().filter_map(|it| it.measured_saving).collect();
        Self {
            operations: operations.len(),
            files_removed: of_kinds([Compact, Sort]).filter_map(removed).sum(),
            bytes_rewritten: of_kinds([Compact, Sort]).map(|it| it.proposal.planned_bytes).sum(),
            bytes_freed: of_kinds([Expire, Orphans]).map(|it| it.proposal.planned_bytes).sum(),
            scan_saving: (!measured.is_empty()).then(|| measured.iter().sum::<f64>() / measured.len() as f64),
        }
    }
}
