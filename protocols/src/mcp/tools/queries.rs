//! SQL of the agent's own.

use std::sync::Arc;

use icepilot_types::SqlState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Effect::{Adds, Destroys, Reads};
use super::{Tool, tool};
use crate::mcp::agent::{Agent, Owned, Result, checked, page_end, unknown_cursor};
use crate::single::{Column, MAX_ROWS, Outcome, Statement};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        tool(
            "run_query",
            Reads,
            run_query,
            "Runs one SELECT in PostgreSQL's dialect, and gives its first page of rows.",
        ),
        tool("get_more_rows", Reads, get_more_rows, "The next page of a result. Results are kept for ten minutes."),
        tool(
            "explain_query",
            Reads,
            explain_query,
            "What a query would read, what the guards say, and which engine would run it.",
        ),
        tool("cancel_query", Adds, cancel_query, "Cancels a running call that this login gave a query_id."),
        tool(
            "run_statement",
            Destroys,
            run_statement,
            "Runs one statement that may change things, and commits it. Given a branch, it leaves main untouched; the \
             first write creates the branch. If it needs an approval, the error has its id: call again once that is given.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Request {
    /// One statement. `$1`, `$2` and so on stand for the parameters.
    sql: String,
    #[serde(default)]
    parameters: Vec<Option<Parameter>>,
    /// Where names of two parts are looked for.
    catalog: Option<String>,
    /// `main` unless given.
    branch: Option<String>,
    /// Rows in a page: 100 unless given, and at most 1,000.
    limit: Option<usize>,
    /// Any name of your choosing, by which cancel_query finds this call.
    query_id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Parameter {
    Text(String),
    Number(serde_json::Number),
    Boolean(bool),
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Rows {
    columns: Vec<Column>,
    /// Decimals, times, nested values and integers from 2^53 on are text.
    rows: Vec<Vec<Value>>,
    /// Give it to get_more_rows. Null on the last page.
    next_cursor: Option<String>,
    /// Whether rows, or the ends of long values, were left out.
    is_truncated: bool,
    /// Of an INSERT, UPDATE, DELETE or MERGE.
    changed_rows: Option<u64>,
    /// Such as that a table is under repair.
    notices: Vec<String>,
}

/// Until it is dropped, its call can be cancelled by id.
struct Running(Agent, Owned);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.desk.running.lock().remove(&self.1);
    }
}

async fn run_query(agent: Agent, request: Request) -> Result<Rows> {
    let limit = Some(checked(request.limit)?);
    first_page(&agent, run(&agent, request, true).await?, limit)
}

async fn run_statement(agent: Agent, request: Request) -> Result<Rows> {
    let limit = Some(checked(request.limit)?);
    first_page(&agent, run(&agent, request, false).await?, limit)
}

async fn run(agent: &Agent, request: Request, must_be_query: bool) -> Result<Outcome> {
    let Request { sql, parameters, catalog, branch, query_id, .. } = request;
    let register = |id: String| {
        let mut running = agent.desk.running.lock();
        if running.contains_key(&agent.own(&id)) {
            return Err(SqlState::DuplicateCursor
                .error("a call with that query_id is running")
                .with_hint("Choose another."));
        }
        running.insert(agent.own(&id), agent.cancel.clone());
        Ok(Running(agent.clone(), agent.own(&id)))
    };
    let _running = query_id.map(register).transpose()?;
    let text = |parameter| match parameter {
        Parameter::Text(text) => text,
        Parameter::Number(number) => number.to_string(),
        Parameter::Boolean(truth) => truth.to_string(),
    };
    let parameters = parameters.into_iter().map(|parameter| parameter.map(text)).collect();
    agent.run(Statement { sql, parameters, catalog, branch, must_be_query }).await
}

pub(super) fn first_page(agent: &Agent, outcome: Outcome, limit: Option<usize>) -> Result<Rows> {
    page(agent, &uuid::Uuid::new_v4().simple().to_string(), Arc::new(outcome), 0, limit)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct More {
    /// The `next_cursor` of the page before.
    cursor: String,
    limit: Option<usize>,
}

async fn get_more_rows(agent: Agent, More { cursor, limit }: More) -> Result<Rows> {
    let (id, start) =
        cursor.split_once(':').and_then(|(id, start)| Some((id, start.parse().ok()?))).ok_or_else(unknown_cursor)?;
    let outcome =
        agent.desk.results.get(&agent.own(id)).filter(|it| start < it.rows.len()).ok_or_else(unknown_cursor)?;
    page(&agent, id, outcome, start, limit)
}

fn page(agent: &Agent, id: &str, outcome: Arc<Outcome>, start: usize, limit: Option<usize>) -> Result<Rows> {
    let end = page_end(&outcome, start, limit)?;
    let (rows, has_more, mut notices) = (&outcome.rows[start..end], end < outcome.rows.len(), outcome.notices.clone());
    if has_more {
        agent.desk.results.insert(agent.own(id), outcome.clone());
    }
    notices.extend(
        outcome.is_cut.then(|| format!("a result ends at {MAX_ROWS} rows or 8 MiB: aggregate or filter for the rest")),
    );
    Ok(Rows {
        columns: outcome.columns.clone(),
        rows: rows.iter().map(|row| row.cells.clone()).collect(),
        next_cursor: has_more.then(|| format!("{id}:{end}")),
        is_truncated: outcome.is_cut || rows.iter().any(|row| row.is_cut),
        changed_rows: outcome.changed_rows,
        notices,
    })
}

#[derive(Serialize, JsonSchema)]
struct Plan {
    lines: Vec<String>,
}

async fn explain_query(agent: Agent, request: Request) -> Result<Plan> {
    // The option overrides an ANALYZE in the text, which would run it.
    const EXPLAIN: &str = "EXPLAIN (ANALYZE false) ";
    let outcome = run(&agent, Request { sql: format!("{EXPLAIN}{}", request.sql), ..request }, false).await;
    let outcome = outcome.map_err(|mut error| {
        error.position = error.position.and_then(|at| at.checked_sub(EXPLAIN.len() as u32));
        error
    })?;
    Ok(Plan { lines: outcome.rows.iter().filter_map(|row| Some(row.cells.first()?.as_str()?.into())).collect() })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Cancel {
    query_id: String,
}

#[derive(Serialize, JsonSchema)]
struct Cancelled {
    /// False if it has ended, or not yet begun.
    was_running: bool,
}

async fn cancel_query(agent: Agent, Cancel { query_id }: Cancel) -> Result<Cancelled> {
    let running = agent.desk.running.lock();
    Ok(Cancelled { was_running: running.get(&agent.own(&query_id)).inspect(|call| call.cancel()).is_some() })
}
