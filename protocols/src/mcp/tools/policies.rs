//! What the loop may do to each table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Effect::{Destroys, Reads};
use super::{Items, Listing, Tool, tool};
use crate::mcp::agent::{Agent, Page, Result, sql};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        tool("list_policies", Reads, list_policies, "The policy in force for each table. A key needs policies:read."),
        tool(
            "set_policy",
            Destroys,
            set_policy,
            "Sets the policy for a pattern of tables, in place of any that was set for it before. A more specific \
             pattern still wins, in the config too, so check list_policies. \
             With no settings it removes that. It takes an admin, and of a key policies:write.",
        ),
    ]
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Level {
    Observe,
    Suggest,
    ActWithApproval,
    ActAndReport,
    Autonomous,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Policy {
    table_name: String,
    layout: Level,
    retention: Level,
    quality: Level,
    schema: Level,
    ingest: Level,
    check_every: String,
    target_file_size: Option<u64>,
    keep_snapshots: Option<String>,
    orphan_age: String,
    window: Option<String>,
    daily_rewrite: Option<u64>,
    freshness: Option<String>,
    max_blast_radius: u64,
    can_rerun: bool,
    keep_branches: String,
    merge_approval: bool,
    verifiers: Option<String>,
}

async fn list_policies(agent: Agent, input: Listing) -> Result<Page<Policy>> {
    let query = "SELECT * FROM icepilot.policies WHERE $1::text IS NULL OR table_name = $1 ORDER BY table_name";
    agent.page(sql(query, [agent.full_name(input.table.as_deref()).await?]), input.limit, input.cursor).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SetPolicy {
    /// A full name, in which `*` stands for any text: `lake.shop.*`.
    tables: String,
    #[serde(default)]
    settings: Settings,
}

/// Durations are spelled as `30s` or `5d`, and sizes as `512MiB`.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    autonomy: Option<Autonomy>,
    check_every: Option<String>,
    target_file_size: Option<String>,
    keep_snapshots: Option<String>,
    orphan_age: Option<String>,
    /// In UTC, as `22:00-06:00`.
    window: Option<String>,
    daily_rewrite: Option<String>,
    freshness: Option<String>,
    max_blast_radius: Option<u32>,
    keep_branches: Option<String>,
    merge_approval: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Autonomy {
    /// Rewrites and statistics.
    layout: Option<Level>,
    /// Expiry and orphan removal, which can't be undone.
    retention: Option<Level>,
    /// Rollbacks and reruns.
    quality: Option<Level>,
    /// Promotions of types.
    schema: Option<Level>,
    /// Patches for drift.
    ingest: Option<Level>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Set {
    tables: String,
    /// In TOML.
    settings: String,
}

async fn set_policy(agent: Agent, SetPolicy { tables, settings }: SetPolicy) -> Result<Items<Set>> {
    let settings =
        toml::to_string(&settings).map_err(|cause| icepilot_types::SqlState::InternalError.error(cause.to_string()))?;
    Ok(Items { items: agent.select(sql("CALL system.set_policy($1, $2)", [Some(tables), Some(settings)])).await? })
}
