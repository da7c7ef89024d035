//! How tables are, and how they are used.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Effect::Reads;
use super::maintenance::{Activity, activity};
use super::{Listing, OfTable, Tool, tool};
use crate::mcp::agent::{Agent, Page, Result, Table, sql};

const HEALTH: &str = "SELECT *, snapshot_id::text AS current_snapshot_id FROM icepilot.tables";
const INSIGHTS: &str = "SELECT * FROM icepilot.insights WHERE $1::text IS NULL OR table_name = $1 ORDER BY
    CASE severity WHEN 'critical' THEN 0 WHEN 'high' THEN 1 WHEN 'medium' THEN 2 ELSE 3 END, table_name, finding";
const PATTERNS: &str = "SELECT tables, filter_columns, count(*) AS queries, avg(duration_ms) AS mean_ms,
        max(duration_ms) AS slowest_ms, avg(files_scanned)::float8 AS mean_files, sum(bytes_scanned)::float8 AS bytes_scanned
    FROM icepilot.queries WHERE status = 'ok' AND tables IS NOT NULL
        AND ($1::text IS NULL OR strpos(', ' || tables || ',', ', ' || $1 || ',') > 0)
    GROUP BY 1, 2 ORDER BY sum(duration_ms) DESC, 1, 2";
const SIGNAL_PATTERNS: usize = 10;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        tool(
            "get_lake_health",
            Reads,
            get_lake_health,
            "How many tables are in each state, and the tables, the worst first.",
        ),
        tool("get_table_health", Reads, get_table_health, "One table's status, and the figures behind it."),
        tool(
            "get_table_insights",
            Reads,
            get_table_insights,
            "Findings with their cause and remedy, the gravest first.",
        ),
        tool(
            "get_maintenance_signals",
            Reads,
            get_maintenance_signals,
            "The raw facts to decide a table's maintenance by: its health, its queries, and what is queued or was done.",
        ),
        tool(
            "analyze_table_maintenance",
            Reads,
            analyze_table_maintenance,
            "Whether a table needs maintenance, which steps, and why. The advice may well be to do nothing.",
        ),
        tool(
            "get_query_patterns",
            Reads,
            get_query_patterns,
            "Recorded queries by their tables and filter columns, the dearest first. Only an admin sees other users'.",
        ),
    ]
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Health {
    name: String,
    /// `healthy`, `warning` or `critical`
    status: String,
    rows: Option<u64>,
    bytes: Option<u64>,
    data_files: Option<u64>,
    small_files: Option<u64>,
    /// How many compaction would do away with.
    excess_files: Option<u64>,
    delete_files: Option<u64>,
    partitions: Option<u64>,
    partition_skew: Option<f64>,
    manifests: Option<u64>,
    excess_manifests: Option<u64>,
    snapshots: Option<u64>,
    expirable_snapshots: Option<u64>,
    sort_order: Option<String>,
    /// The share of the rows that a lookup of one value reads.
    sort_drift: Option<f64>,
    current_snapshot_id: Option<String>,
    /// Why it can't be read.
    problem: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Paging {
    /// Items in a page: 100 unless given, and at most 1,000.
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Totals {
    healthy: u64,
    warning: u64,
    critical: u64,
    open_incidents: u64,
}

#[derive(Serialize, JsonSchema)]
struct LakeHealth {
    totals: Option<Totals>,
    #[serde(flatten)]
    tables: Page<Health>,
}

async fn get_lake_health(agent: Agent, Paging { limit, cursor }: Paging) -> Result<LakeHealth> {
    let totals = "SELECT count(*) FILTER (WHERE status = 'healthy') AS healthy,
            count(*) FILTER (WHERE status = 'warning') AS warning, count(*) FILTER (WHERE status = 'critical') AS critical,
            (SELECT count(*) FROM icepilot.incidents WHERE is_open) AS open_incidents
        FROM icepilot.tables";
    let tables = format!("{HEALTH} ORDER BY CASE status WHEN 'critical' THEN 0 WHEN 'warning' THEN 1 ELSE 2 END, name");
    Ok(LakeHealth {
        totals: agent.first(sql(totals, [])).await?,
        tables: agent.page(sql(tables, []), limit, cursor).await?,
    })
}

async fn get_table_health(agent: Agent, input: OfTable) -> Result<Health> {
    health(&agent, &agent.table(&input.table).await?).await
}

pub(super) async fn health(agent: &Agent, table: &Table) -> Result<Health> {
    agent
        .first(sql(format!("{HEALTH} WHERE name = $1"), [Some(table.full_name())]))
        .await?
        .ok_or_else(|| table.unknown().with_hint("A view has no health of its own."))
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Insight {
    table_name: String,
    dimension: String,
    /// `low`, `medium`, `high` or `critical`
    severity: String,
    finding: String,
    figure: f64,
    threshold: f64,
    cause: String,
    action: String,
}

async fn get_table_insights(agent: Agent, input: Listing) -> Result<Page<Insight>> {
    let name = match &input.table {
        Some(name) => Some(health(&agent, &agent.table(name).await?).await?.name),
        None => None,
    };
    agent.page(sql(INSIGHTS, [name]), input.limit, input.cursor).await
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Pattern {
    tables: String,
    filter_columns: Option<String>,
    queries: u64,
    mean_ms: f64,
    slowest_ms: f64,
    mean_files: f64,
    bytes_scanned: f64,
}

async fn get_query_patterns(agent: Agent, input: Listing) -> Result<Page<Pattern>> {
    agent.page(sql(PATTERNS, [agent.full_name(input.table.as_deref()).await?]), input.limit, input.cursor).await
}

#[derive(Serialize, JsonSchema)]
struct Signals {
    health: Health,
    query_patterns: Vec<Pattern>,
    #[serde(flatten)]
    activity: Activity,
}

async fn get_maintenance_signals(agent: Agent, input: OfTable) -> Result<Signals> {
    let table = agent.table(&input.table).await?;
    Ok(Signals {
        health: health(&agent, &table).await?,
        query_patterns: agent.page(sql(PATTERNS, [Some(table.full_name())]), Some(SIGNAL_PATTERNS), None).await?.items,
        activity: activity(&agent, Some(table.full_name()), None, None).await?,
    })
}

#[derive(Serialize, JsonSchema)]
struct Analysis {
    recommendation: Recommendation,
    /// For execute_policy.
    steps: Vec<&'static str>,
    status: String,
    reasons: Vec<Insight>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Recommendation {
    DoNothing,
    ExecutePolicy,
    /// Maintenance is queued or running already.
    Wait,
    /// No step of maintenance would help.
    AskAPerson,
}

async fn analyze_table_maintenance(agent: Agent, input: OfTable) -> Result<Analysis> {
    let table = agent.table(&input.table).await?;
    let health = health(&agent, &table).await?;
    let mut reasons: Vec<Insight> = agent.select(sql(INSIGHTS, [Some(table.full_name())])).await?;
    reasons.retain(|insight| insight.severity != "low");
    let helps = |step: &&str| {
        reasons.iter().any(|insight| match insight.dimension.as_str() {
            "files" | "sort_drift" => *step == "compact",
            "deletes" => matches!(*step, "compact" | "position_deletes"),
            "manifests" => *step == "manifests",
            "snapshots" => *step == "expire" && health.expirable_snapshots > Some(0),
            _ => false,
        })
    };
    let steps: Vec<_> = ["expire", "compact", "position_deletes", "manifests"].into_iter().filter(helps).collect();
    let recommendation = match reasons.iter().any(|insight| insight.dimension == "maintenance") {
        _ if health.status == "healthy" => Recommendation::DoNothing,
        has_failed_before if has_failed_before || steps.is_empty() => Recommendation::AskAPerson,
        _ if activity(&agent, Some(table.full_name()), None, None).await?.is_busy() => Recommendation::Wait,
        _ => Recommendation::ExecutePolicy,
    };
    Ok(Analysis { recommendation, steps, status: health.status, reasons })
}
