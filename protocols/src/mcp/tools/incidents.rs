//! Incidents, and proposals of what to do about them.

use icepilot_types::SqlState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Effect::{Adds, Reads};
use super::{Items, Tool, tool};
use crate::mcp::agent::{Agent, Page, Result, sql};

const INCIDENTS: &str = "SELECT *, snapshot_id::text AS first_bad_snapshot_id FROM icepilot.incidents";

pub(super) fn tools() -> Vec<Tool> {
    vec![
        tool("list_incidents", Reads, list_incidents, "Incidents, the newest first."),
        tool("get_incident", Reads, get_incident, "One incident, with its timeline."),
        tool(
            "propose_fix",
            Adds,
            propose_fix,
            "Proposes a fix for an open incident. It is applied and verified once a person has approved it.",
        ),
    ]
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Incident {
    id: i64,
    table_name: Option<String>,
    kind: String,
    status: String,
    is_open: bool,
    summary: String,
    /// `unknown` if it fits no known pattern, and so is yours to look into.
    cause: String,
    evidence: Option<String>,
    job_error: Option<String>,
    first_bad_snapshot_id: Option<String>,
    writer: Option<String>,
    /// All that it has been found on.
    tables: Option<String>,
    /// How many tables and views are made from those.
    blast_radius: u64,
    downstream: Option<String>,
    fix: Option<String>,
    approval_id: Option<i64>,
    /// Those that keep the commits which were rolled back, for `FOR VERSION AS OF`.
    tags: Option<String>,
    opened_at: String,
    closed_at: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    table: Option<String>,
    /// Otherwise only the open ones.
    #[serde(default)]
    include_closed: bool,
    /// Items in a page: 100 unless given, and at most 1,000.
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

async fn list_incidents(agent: Agent, input: Filter) -> Result<Page<Incident>> {
    let query = format!(
        "{INCIDENTS} WHERE (is_open OR $1::boolean)
            AND ($2::text IS NULL OR strpos(', ' || tables || ',', ', ' || $2 || ',') > 0) ORDER BY id DESC"
    );
    let parameters = [Some(input.include_closed.to_string()), agent.full_name(input.table.as_deref()).await?];
    agent.page(sql(query, parameters), input.limit, input.cursor).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Which {
    id: i64,
    /// For the timeline: the `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Step {
    taken_at: String,
    status: String,
    user_name: Option<String>,
    detail: String,
}

#[derive(Serialize, JsonSchema)]
struct Story {
    incident: Incident,
    timeline: Page<Step>,
}

async fn get_incident(agent: Agent, Which { id, cursor }: Which) -> Result<Story> {
    let unknown =
        || SqlState::UndefinedObject.error(format!("there is no incident {id}")).with_hint("list_incidents has them.");
    let incident =
        agent.first(sql(format!("{INCIDENTS} WHERE id = $1"), [Some(id.to_string())])).await?.ok_or_else(unknown)?;
    let steps = sql("SELECT * FROM icepilot.incident_steps WHERE incident_id = $1 ORDER BY id", [Some(id.to_string())]);
    Ok(Story { incident, timeline: agent.page(steps, None, cursor).await? })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Proposal {
    incident_id: i64,
    fix: Fix,
    /// For the person who decides.
    reason: String,
    /// For `widen`: a column of the incident's table.
    column: Option<String>,
    /// For `widen`: `bigint`, `double precision` or `numeric(p, s)`.
    r#type: Option<String>,
}

#[derive(Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Fix {
    Maintain,
    /// Tags the incident's bad commits and takes them out. Later commits stay.
    Rollback,
    Widen,
    RouteAround,
    /// Asks the orchestrator to run the table's job again.
    Rerun,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Proposed {
    incident_id: i64,
    status: String,
}

async fn propose_fix(agent: Agent, it: Proposal) -> Result<Items<Proposed>> {
    let parameters =
        [Some(it.incident_id.to_string()), Some(it.fix.to_string()), Some(it.reason), it.column, it.r#type];
    Ok(Items { items: agent.select(sql("CALL system.propose_fix($1, $2, $3, $4, $5)", parameters)).await? })
}
