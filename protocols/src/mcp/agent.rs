//! The caller of a tool, and the ways in which a tool asks on their behalf.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use icepilot_access::{Method, Principal};
use icepilot_types::{QueryError, SqlState};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::Protocol;
use crate::single::{Outcome, Runner, Statement};

const RESULTS_BYTES: u64 = 128 << 20;
const RESULTS_KEPT_IDLE: Duration = Duration::from_secs(600);
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;
const MAX_PAGE_BYTES: usize = 256 << 10;

pub(super) type Result<T> = std::result::Result<T, QueryError>;
/// A login, and an id of theirs.
pub(super) type Owned = (String, Method, String);

/// What all calls share.
pub(super) struct Desk {
    runner: Arc<dyn Runner>,
    statement_bytes: usize,
    /// Those that have pages left.
    pub results: Cache<Owned, Arc<Outcome>>,
    /// The statements that their callers have given an id.
    pub running: Mutex<HashMap<Owned, CancellationToken>>,
}

#[derive(Clone)]
pub(super) struct Agent {
    pub desk: Arc<Desk>,
    pub principal: Arc<Principal>,
    pub cancel: CancellationToken,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Page<T> {
    pub items: Vec<T>,
    /// Give it as `cursor` for the next page. Null on the last.
    next_cursor: Option<String>,
}

/// A table's catalog, namespace and name.
pub(super) struct Table(pub [String; 3]);

impl Desk {
    pub fn new(runner: Arc<dyn Runner>, statement_bytes: usize) -> Self {
        let weigh = |_: &Owned, outcome: &Arc<Outcome>| {
            outcome.rows.iter().map(|row| row.bytes + 32 * row.cells.len()).sum::<usize>() as u32
        };
        let results = Cache::builder().eviction_policy(EvictionPolicy::lru()).time_to_idle(RESULTS_KEPT_IDLE);
        Self {
            runner,
            statement_bytes,
            results: results.max_capacity(RESULTS_BYTES).weigher(weigh).build(),
            running: Mutex::default(),
        }
    }
}

impl Agent {
    pub async fn run(&self, statement: Statement) -> Result<Outcome> {
        if statement.sql.len() > self.desk.statement_bytes {
            let message = format!("the statement is over the limit of {} bytes", self.desk.statement_bytes);
            return Err(SqlState::ProgramLimitExceeded.error(message));
        }
        self.desk.runner.run((self.principal.clone(), Protocol::Mcp), statement, &self.cancel).await
    }

    /// For SQL that the caller didn't write, in which a position would tell them nothing.
    pub async fn ask(&self, statement: Statement) -> Result<Outcome> {
        self.run(statement).await.map_err(|mut error| {
            error.position = None;
            error
        })
    }

    /// `T` has a field for each column.
    pub async fn select<T: DeserializeOwned>(&self, statement: Statement) -> Result<Vec<T>> {
        let outcome = self.ask(statement).await?;
        typed(&outcome, outcome.rows.len())
    }

    /// `None` if it gives no row.
    pub async fn first<T: DeserializeOwned>(&self, statement: Statement) -> Result<Option<T>> {
        Ok(self.select(statement).await?.into_iter().next())
    }

    /// The statement must order its rows.
    pub async fn page<T: DeserializeOwned>(
        &self,
        mut statement: Statement,
        limit: Option<usize>,
        cursor: Option<String>,
    ) -> Result<Page<T>> {
        let offset: u32 = cursor.map_or(Ok(0), |cursor| cursor.parse()).map_err(|_| unknown_cursor())?;
        statement.sql = format!("{} LIMIT {} OFFSET {offset}", statement.sql, checked(limit)? + 1);
        let outcome = self.ask(statement).await?;
        let end = page_end(&outcome, 0, limit)?;
        let next_cursor = (end < outcome.rows.len()).then(|| (offset as usize + end).to_string());
        Ok(Page { items: typed(&outcome, end)?, next_cursor })
    }

    pub async fn table(&self, name: &str) -> Result<Table> {
        match name.split('.').collect::<Vec<_>>()[..] {
            [namespace, table] => {
                let outcome = self.run(sql("SELECT current_database()", [])).await?;
                let catalog = outcome.rows.first().and_then(|row| row.cells.first()?.as_str()).unwrap_or_default();
                Ok(Table([catalog, namespace, table].map(Into::into)))
            }
            [catalog, ref namespace @ .., table] if !namespace.is_empty() => {
                Ok(Table([catalog.into(), namespace.join("."), table.into()]))
            }
            _ => {
                Err(SqlState::UndefinedTable
                    .error(format!("\"{name}\" is not namespace.table or catalog.namespace.table")))
            }
        }
    }

    /// For a filter that may be left out.
    pub async fn full_name(&self, name: Option<&str>) -> Result<Option<String>> {
        let Some(name) = name else { return Ok(None) };
        Ok(Some(self.table(name).await?.full_name()))
    }

    pub fn own(&self, id: &str) -> Owned {
        (self.principal.user.clone(), self.principal.method.clone(), id.into())
    }
}

impl Table {
    pub fn full_name(&self) -> String {
        self.0.join(".")
    }

    /// As SQL, with `suffix` within the last part.
    pub fn quoted(&self, suffix: &str) -> String {
        let [catalog, namespace, table] = self.0.each_ref().map(|part| part.replace('"', "\"\""));
        format!("\"{catalog}\".\"{namespace}\".\"{table}{suffix}\"")
    }

    pub fn unknown(&self) -> QueryError {
        SqlState::UndefinedTable.error(format!("there is no table \"{}\" that this login may read", self.full_name()))
    }
}

/// Whatever the caller gave goes into `parameters`, and never into `text`.
pub(super) fn sql<const N: usize>(text: impl Into<String>, parameters: [Option<String>; N]) -> Statement {
    Statement { sql: text.into(), parameters: parameters.into(), ..Statement::default() }
}

/// The text of an array, for a parameter.
pub(super) fn array(elements: impl IntoIterator<Item = String>) -> String {
    let quoted = elements.into_iter().map(|it| format!("\"{}\"", it.replace('\\', "\\\\").replace('"', "\\\"")));
    format!("{{{}}}", quoted.collect::<Vec<_>>().join(","))
}

/// A page has at least one row, however large.
pub(super) fn page_end(outcome: &Outcome, start: usize, limit: Option<usize>) -> Result<usize> {
    let rows = outcome.rows.iter().skip(start).take(checked(limit)?);
    let bytes_before = rows.scan(0, |bytes, row| Some(std::mem::replace(bytes, *bytes + row.bytes)));
    Ok(start + bytes_before.take_while(|bytes| *bytes < MAX_PAGE_BYTES).count())
}

pub(super) fn checked(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(DEFAULT_LIMIT) {
        limit @ 1..=MAX_LIMIT => Ok(limit),
        _ => Err(SqlState::InvalidParameterValue.error(format!("limit must be from 1 to {MAX_LIMIT}"))),
    }
}

pub(super) fn unknown_cursor() -> QueryError {
    SqlState::InvalidCursorName.error("the cursor is unknown, or has expired").with_hint("Start again without it.")
}

fn typed<T: DeserializeOwned>(outcome: &Outcome, count: usize) -> Result<Vec<T>> {
    let names = || outcome.columns.iter().map(|column| column.name.clone());
    let objects =
        outcome.rows.iter().take(count).map(|row| Value::Object(names().zip(row.cells.iter().cloned()).collect()));
    objects
        .map(|object| serde_json::from_value(object).map_err(|cause| SqlState::InternalError.error(cause.to_string())))
        .collect()
}
