//! Contracts, and the patches that repair their drift.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Effect::{Adds, Reads};
use super::{Items, Listing, Tool, tool};
use crate::mcp::agent::{Agent, Page, Result, sql};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        tool(
            "list_contracts",
            Reads,
            list_contracts,
            "The contracts that records are held to. A quarantine is a table to query.",
        ),
        tool("list_patches", Reads, list_patches, "Patches for drift with their shadow tests, the newest first."),
        tool(
            "propose_patch",
            Adds,
            propose_patch,
            "Tries a patch on the quarantined records of a drift incident. If it passes, a person is asked to approve it.",
        ),
    ]
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Contract {
    name: String,
    version: String,
    owner: Option<String>,
    table_name: String,
    quarantine_table: String,
    key: String,
    quarantined: Option<u64>,
    /// How many are in force.
    patches: u64,
    problem: Option<String>,
}

async fn list_contracts(agent: Agent, input: Listing) -> Result<Page<Contract>> {
    let query = "SELECT * FROM icepilot.contracts WHERE $1::text IS NULL OR table_name = $1 ORDER BY name";
    agent.page(sql(query, [agent.full_name(input.table.as_deref()).await?]), input.limit, input.cursor).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    incident_id: Option<i64>,
    /// Items in a page: 100 unless given, and at most 1,000.
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Patch {
    id: i64,
    contract: String,
    incident_id: Option<i64>,
    status: String,
    summary: String,
    /// As JSON.
    operations: String,
    doubts: Option<String>,
    passed: bool,
    shadow: String,
    proposed_by: Option<String>,
    undo_until: Option<String>,
}

async fn list_patches(agent: Agent, input: Filter) -> Result<Page<Patch>> {
    let query = "SELECT * FROM icepilot.patches WHERE $1::bigint IS NULL OR incident_id = $1 ORDER BY id DESC";
    agent.page(sql(query, [input.incident_id.map(|id| id.to_string())]), input.limit, input.cursor).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Proposal {
    incident_id: i64,
    /// In order. A path is dotted, and `[]` in it is each element of a list. Each is one of:
    /// {"op": "add_field", "path", "type": string, integer, number, double, boolean, timestamp, date or json},
    /// {"op": "move", "from", "to"},
    /// {"op": "convert", "path", "from": number_text, boolean_text, number, epoch_seconds or epoch_millis},
    /// {"op": "convert_money", "path", "symbols": "$", "to_cents": true or false},
    /// {"op": "scale", "path", "exponent": the power of ten to multiply by, "if_unsure": also values that fit either unit},
    /// {"op": "accept", "path", "exponent": the power of ten by which the values have really changed}.
    operations: Vec<serde_json::Map<String, serde_json::Value>>,
    /// For the person who decides.
    reason: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Tried {
    patch_id: i64,
    passed: bool,
    shadow: String,
    /// The incident's.
    status: String,
}

async fn propose_patch(agent: Agent, it: Proposal) -> Result<Items<Tried>> {
    let parameters = [Some(it.incident_id.to_string()), serde_json::to_string(&it.operations).ok(), Some(it.reason)];
    Ok(Items { items: agent.select(sql("CALL system.propose_patch($1, $2, $3)", parameters)).await? })
}
