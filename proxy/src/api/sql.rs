//! One statement, in a session of the caller's.

use axum::http::StatusCode;
use icepilot_lake::TableName;
use icepilot_protocols::Protocol;
use icepilot_protocols::single::{Column, Outcome, Runner, Statement};
use icepilot_types::SqlState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::route::{Routes, post};
use super::{Answer, Call, Failure};

const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sql {
    sql: String,
    /// The one that names default to.
    catalog: Option<String>,
    /// For `$1` and so on, as text.
    #[serde(default)]
    parameters: Vec<Option<String>>,
}

#[derive(Serialize, JsonSchema)]
struct SqlResult {
    columns: Vec<Column>,
    /// Whatever a JSON number would round is text.
    rows: Vec<Vec<serde_json::Value>>,
    /// Whether there were over 10,000 rows, or 8 MiB.
    is_cut: bool,
    /// Whether a value was over 16 KiB.
    has_cut_cells: bool,
    changed_rows: Option<u64>,
    notices: Vec<String>,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(
        post("/sql", "Run one statement. Hanging up cancels it").takes_bytes(MAX_BODY_BYTES).ends_with_caller(),
        execute,
    );
}

async fn execute(call: Call, Sql { sql, catalog, parameters }: Sql) -> Answer<SqlResult> {
    let limit = call.config().limits.statement_bytes;
    if sql.len() > limit {
        return Err(SqlState::ProgramLimitExceeded.error(format!("the statement is over {limit} bytes")).into());
    }
    // The route is there, whatever the statement names.
    let outcome = run(&call, sql, parameters, catalog).await.map_err(|failure| match failure.status {
        StatusCode::NOT_FOUND => Failure { status: StatusCode::BAD_REQUEST, ..failure },
        _ => failure,
    });
    let Outcome { columns, rows, is_cut, changed_rows, notices } = outcome?;
    let has_cut_cells = rows.iter().any(|row| row.is_cut);
    Ok(SqlResult {
        columns,
        rows: rows.into_iter().map(|row| row.cells).collect(),
        is_cut,
        has_cut_cells,
        changed_rows,
        notices,
    })
}

pub(super) async fn run(
    call: &Call,
    sql: String,
    parameters: Vec<Option<String>>,
    catalog: Option<String>,
) -> Answer<Outcome> {
    let statement = Statement { sql, parameters, catalog, ..Statement::default() };
    Ok(call.gateway()?.run((call.caller.clone(), Protocol::Api), statement, &CancellationToken::new()).await?)
}

pub(super) fn quoted(table: &TableName) -> String {
    table.parts().map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".")
}
