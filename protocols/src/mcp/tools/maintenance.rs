//! Running maintenance, and following it.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Effect::{Destroys, Reads};
use super::health::{Health, health};
use super::{Items, Listing, Tool, tool};
use crate::mcp::agent::{Agent, Page, Result, Table, array, sql};

const DEFAULT_WAIT_SECONDS: u64 = 20;
const MAX_WAIT_SECONDS: u64 = 300;
const DEFAULT_OPERATIONS: usize = 20;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        tool(
            "dry_run_policy",
            Reads,
            dry_run_policy,
            "What execute_policy would do to a table now. It takes the same rights.",
        ),
        tool(
            "execute_policy",
            Destroys,
            execute_policy,
            "Runs the maintenance that a table's policy and health call for, now. Rewrites keep every row. Expiry and orphan \
             removal can't be undone, and run only if the policy lets them act or they are named.",
        ),
        tool(
            "get_operation_status",
            Reads,
            get_operation_status,
            "The maintenance that is queued, and the latest operations.",
        ),
        tool(
            "rollback_table",
            Destroys,
            rollback_table,
            "Sets a table back to an earlier snapshot, dropping every commit since. To take out only the bad commits of an \
             incident, use propose_fix.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Step {
    Expire,
    Orphans,
    Compact,
    PositionDeletes,
    Manifests,
    Statistics,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DryRun {
    /// `namespace.table` or `catalog.namespace.table`.
    table: String,
    /// Only these.
    steps: Option<Vec<Step>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Planned {
    step: String,
    plan: Option<String>,
    #[serde(skip_serializing)]
    #[schemars(skip)]
    intent_id: Option<i64>,
}

async fn dry_run_policy(agent: Agent, DryRun { table, steps }: DryRun) -> Result<Items<Planned>> {
    Ok(Items { items: maintain(&agent, &agent.table(&table).await?, steps, true).await? })
}

async fn maintain(agent: &Agent, table: &Table, steps: Option<Vec<Step>>, is_dry: bool) -> Result<Vec<Planned>> {
    let steps = steps.map(|steps| array(steps.iter().map(Step::to_string)));
    agent
        .select(sql("CALL system.maintain($1, $2, $3)", [Some(table.quoted("")), steps, Some(is_dry.to_string())]))
        .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Execute {
    /// `namespace.table` or `catalog.namespace.table`.
    table: String,
    /// Only these.
    steps: Option<Vec<Step>>,
    /// How long to wait for them: 20 unless given, and at most 300. They go on afterwards.
    wait_seconds: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
struct Executed {
    /// If not, follow it with get_operation_status.
    is_finished: bool,
    /// A step that found nothing to do has none.
    operations: Vec<Operation>,
    /// As it is now. Null if this login may not read the table.
    health: Option<Health>,
}

async fn execute_policy(agent: Agent, Execute { table, steps, wait_seconds }: Execute) -> Result<Executed> {
    let table = agent.table(&table).await?;
    let look = || activity(&agent, Some(table.full_name()), None, None);
    let last_id = look().await?.operations.items.iter().map(|operation| operation.id).max();
    let ids: Vec<_> =
        maintain(&agent, &table, steps, false).await?.into_iter().filter_map(|step| step.intent_id).collect();
    let (started, wait) =
        (Instant::now(), Duration::from_secs(wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS).min(MAX_WAIT_SECONDS)));
    loop {
        let Activity { queued, operations: Page { items: mut operations, .. } } = look().await?;
        let is_finished = queued.iter().all(|intent| !ids.contains(&intent.id));
        if is_finished || started.elapsed() >= wait {
            operations.retain(|operation| Some(operation.id) > last_id && operation.requested_by.is_some());
            return Ok(Executed { is_finished, operations, health: health(&agent, &table).await.ok() });
        }
        tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(250), Duration::from_secs(2))).await;
    }
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Activity {
    /// The first 100.
    queued: Vec<Intent>,
    /// The newest first.
    operations: Page<Operation>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Intent {
    id: i64,
    table_name: String,
    kind: String,
    requested_by: Option<String>,
    approval_id: Option<i64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Operation {
    id: i64,
    table_name: String,
    kind: String,
    /// `suggested`, `running`, `succeeded`, `yielded`, `failed`, `unknown` or `interrupted`
    status: String,
    reason: String,
    requested_by: Option<String>,
    started_at: String,
    /// From 0 to 1.
    progress: f64,
    files_before: u64,
    files_after: Option<u64>,
    rows_before: u64,
    rows_after: Option<u64>,
    error: Option<String>,
    escalation: Option<String>,
}

impl Activity {
    pub fn is_busy(&self) -> bool {
        !self.queued.is_empty() || self.operations.items.iter().any(|operation| operation.status == "running")
    }
}

async fn get_operation_status(agent: Agent, input: Listing) -> Result<Activity> {
    activity(&agent, agent.full_name(input.table.as_deref()).await?, input.limit, input.cursor).await
}

pub(super) async fn activity(
    agent: &Agent,
    table: Option<String>,
    limit: Option<usize>,
    cursor: Option<String>,
) -> Result<Activity> {
    let of = |name: &str, order: &str| {
        sql(
            format!("SELECT * FROM icepilot.{name} WHERE $1::text IS NULL OR table_name = $1 ORDER BY id {order}"),
            [table.clone()],
        )
    };
    Ok(Activity {
        queued: agent.page(of("intents", "ASC"), None, None).await?.items,
        operations: agent.page(of("operations", "DESC"), limit.or(Some(DEFAULT_OPERATIONS)), cursor).await?,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// `namespace.table` or `catalog.namespace.table`.
    table: String,
    /// As text, as get_snapshots gives it.
    snapshot_id: String,
    /// Only checks that it can be done.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
struct RolledBack {
    /// It can be read until it expires.
    previous_snapshot_id: Option<String>,
    current_snapshot_id: Option<String>,
    notices: Vec<String>,
}

async fn rollback_table(agent: Agent, Rollback { table, snapshot_id, dry_run }: Rollback) -> Result<RolledBack> {
    let parameters = [agent.table(&table).await?.quoted(""), snapshot_id, dry_run.to_string()].map(Some);
    let outcome = agent.run(sql("CALL system.rollback_to_snapshot($1, $2, $3)", parameters)).await?;
    let id = |column: usize| {
        let cell = outcome.rows.first()?.cells.get(column).filter(|cell| !cell.is_null())?;
        Some(cell.as_str().map_or_else(|| cell.to_string(), Into::into))
    };
    Ok(RolledBack { previous_snapshot_id: id(0), current_snapshot_id: id(1), notices: outcome.notices.clone() })
}
