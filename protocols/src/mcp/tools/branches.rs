//! Branches. One begins when `run_statement` first writes to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Effect::{Destroys, Reads};
use super::{Items, Listing, Tool, tool};
use crate::mcp::agent::{Agent, Page, Result, array, sql};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        tool(
            "list_branches",
            Reads,
            list_branches,
            "Each table's branches. One begins when run_statement first writes to it.",
        ),
        tool(
            "diff_branch",
            Reads,
            diff_branch,
            "What a merge would change, and whether a conflict or a verifier would stop it.",
        ),
        tool(
            "merge_branch",
            Destroys,
            merge_branch,
            "Runs the verifiers, applies a branch to main in all its tables at once, and drops it. If it needs an approval, \
             the error has its id: call again once that is given.",
        ),
        tool("drop_branch", Destroys, drop_branch, "Throws a branch's work away. Main is untouched."),
    ]
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Branch {
    name: String,
    table_name: String,
    commits: u64,
    author: Option<String>,
    updated_at: Option<String>,
}

async fn list_branches(agent: Agent, input: Listing) -> Result<Page<Branch>> {
    let query = "SELECT * FROM icepilot.branches WHERE $1::text IS NULL OR table_name = $1 ORDER BY name, table_name";
    agent.page(sql(query, [agent.full_name(input.table.as_deref()).await?]), input.limit, input.cursor).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Which {
    branch: String,
    /// Only these of its tables. Leave it out unless an error asks for it.
    tables: Option<Vec<String>>,
}

/// An updated row counts as inserted and as deleted.
#[derive(Deserialize, Serialize, JsonSchema)]
struct Difference {
    table_name: String,
    rows_inserted: u64,
    rows_deleted: u64,
    /// What would stop the merge.
    obstacle: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Dropped {
    table_name: String,
}

async fn diff_branch(agent: Agent, which: Which) -> Result<Items<Difference>> {
    call(&agent, "CALL system.merge_branch($1, $2, true)", which).await
}

async fn merge_branch(agent: Agent, which: Which) -> Result<Items<Difference>> {
    call(&agent, "CALL system.merge_branch($1, $2)", which).await
}

async fn drop_branch(agent: Agent, which: Which) -> Result<Items<Dropped>> {
    call(&agent, "CALL system.drop_branch($1, $2)", which).await
}

async fn call<T: serde::de::DeserializeOwned>(
    agent: &Agent,
    text: &str,
    Which { branch, tables }: Which,
) -> Result<Items<T>> {
    let mut quoted = Vec::new();
    for table in tables.iter().flatten() {
        quoted.push(agent.table(table).await?.quoted(""));
    }
    Ok(Items { items: agent.select(sql(text, [Some(branch), tables.map(|_| array(quoted))])).await? })
}
