//! What there is in the lake.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Effect::Reads;
use super::queries::{Rows, first_page};
use super::{Items, Listing, OfTable, Tool, tool};
use crate::mcp::agent::{Agent, Page, Result, checked, sql};
use crate::single::Statement;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        tool("list_catalogs", Reads, list_catalogs, "The catalogs that this login may use."),
        tool("list_tables", Reads, list_tables, "The tables and views of a catalog."),
        tool("get_schema", Reads, get_schema, "The columns of a table or a view, in order."),
        tool("get_sample", Reads, get_sample, "The first rows of a table or a view, with masks applied."),
        tool("get_snapshots", Reads, get_snapshots, "A table's commits, the newest first."),
        tool("get_lineage", Reads, get_lineage, "Which tables and columns are made from which, one step up and down."),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Catalog {
    name: String,
    /// Whether names of two parts are looked for in it.
    is_default: bool,
}

async fn list_catalogs(agent: Agent, _: Nothing) -> Result<Items<Catalog>> {
    let query = "SELECT datname AS name, datname = current_database() AS is_default FROM pg_database ORDER BY 1";
    Ok(Items { items: agent.select(sql(query, [])).await? })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListTables {
    /// The default one unless given.
    catalog: Option<String>,
    namespace: Option<String>,
    /// Items in a page: 100 unless given, and at most 1,000.
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Relation {
    /// `catalog.namespace.table`
    name: String,
    is_view: bool,
}

async fn list_tables(agent: Agent, input: ListTables) -> Result<Page<Relation>> {
    let query =
        "SELECT table_catalog || '.' || table_schema || '.' || table_name AS name, table_type = 'VIEW' AS is_view
        FROM information_schema.tables WHERE table_schema NOT IN ('pg_catalog', 'information_schema', 'icepilot')
        AND ($1::text IS NULL OR table_schema = $1) ORDER BY 1";
    agent.page(Statement { catalog: input.catalog, ..sql(query, [input.namespace]) }, input.limit, input.cursor).await
}

#[derive(Serialize, JsonSchema)]
struct Schema {
    table: String,
    columns: Vec<Column>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Column {
    name: String,
    /// PostgreSQL's name for it, or that of a struct, a list or a map with its members.
    r#type: String,
    is_nullable: bool,
    comment: Option<String>,
}

async fn get_schema(agent: Agent, input: OfTable) -> Result<Schema> {
    let table = agent.table(&input.table).await?;
    let query = "SELECT attname AS name, format_type(atttypid, atttypmod) AS type, NOT attnotnull AS is_nullable,
            col_description(attrelid, attnum) AS comment
        FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = $1::text AND relname = $2::text AND attnum > 0 ORDER BY attnum";
    let [catalog, namespace, name] = table.0.clone().map(Some);
    let mut columns: Vec<Column> = agent.select(Statement { catalog, ..sql(query, [namespace, name]) }).await?;
    // PostgreSQL's catalog has one type for all that is nested. A guard may refuse even a query for no rows.
    let mut nested: Vec<_> = columns.iter_mut().filter(|column| column.r#type == "json").collect();
    let names: Vec<_> = nested.iter().map(|column| format!("\"{}\"", column.name.replace('"', "\"\""))).collect();
    if !names.is_empty()
        && let Ok(none) =
            agent.ask(sql(format!("SELECT {} FROM {} LIMIT 0", names.join(", "), table.quoted("")), [])).await
    {
        nested.iter_mut().zip(none.columns).for_each(|(column, read)| column.r#type = read.r#type);
    }
    if columns.is_empty() { Err(table.unknown()) } else { Ok(Schema { table: table.full_name(), columns }) }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sample {
    /// `namespace.table` or `catalog.namespace.table`.
    table: String,
    /// 10 unless given, and at most 1,000.
    limit: Option<usize>,
    branch: Option<String>,
}

async fn get_sample(agent: Agent, Sample { table, limit, branch }: Sample) -> Result<Rows> {
    let (table, limit) = (agent.table(&table).await?.quoted(""), checked(limit.or(Some(10)))?);
    let outcome = agent.ask(Statement { branch, ..sql(format!("SELECT * FROM {table} LIMIT {limit}"), []) }).await?;
    first_page(&agent, outcome, Some(limit))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Snapshots {
    /// `namespace.table` or `catalog.namespace.table`.
    table: String,
    /// Items in a page: 100 unless given, and at most 1,000.
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Snapshot {
    /// As text, since a JSON number would round it.
    snapshot_id: String,
    parent_id: Option<String>,
    committed_at: String,
    operation: String,
    added_rows: Option<u64>,
    deleted_rows: Option<u64>,
    total_rows: Option<u64>,
    engine: Option<String>,
    branch: Option<String>,
}

async fn get_snapshots(agent: Agent, input: Snapshots) -> Result<Page<Snapshot>> {
    let query = format!(
        "SELECT snapshot_id::text AS snapshot_id, parent_id::text AS parent_id, committed_at, operation,
            (summary['added-records'])::bigint AS added_rows, (summary['deleted-records'])::bigint AS deleted_rows,
            (summary['total-records'])::bigint AS total_rows, summary['engine-name'] AS engine,
            summary['icepilot.branch'] AS branch
        FROM {} ORDER BY committed_at DESC, 1",
        agent.table(&input.table).await?.quoted("$snapshots")
    );
    agent.page(sql(query, []), input.limit, input.cursor).await
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Edge {
    /// Null where only the job that writes the table is known.
    source_table: Option<String>,
    source_column: Option<String>,
    table_name: String,
    /// `*` if the source column only decides which rows there are.
    column_name: Option<String>,
    /// `statement`, `view` or `openlineage`
    origin: String,
    job: Option<String>,
}

async fn get_lineage(agent: Agent, input: Listing) -> Result<Page<Edge>> {
    let query = "SELECT * FROM icepilot.lineage WHERE $1::text IS NULL OR $1 IN (source_table, table_name)
        ORDER BY table_name, source_table, column_name, source_column, job";
    agent.page(sql(query, [agent.full_name(input.table.as_deref()).await?]), input.limit, input.cursor).await
}
