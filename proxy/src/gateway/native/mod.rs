//! A statement of a group with a `dialect`. It goes to that engine as it was written, once, and is never cached.

mod words;

use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::{FutureExt, TryStreamExt};
use icepilot_access::Operation;
use icepilot_protocols::{Description, Reply, Transaction};
use icepilot_router::{Group, NamedEngine, Trace};
use icepilot_sql::{Control, Placeholders, Statement};
use icepilot_types::{QueryError, SqlState};
use strum::VariantArray;

use super::request::Request;
use super::settings::Settings;
use super::stream;

const CHANGES: [&str; 4] = ["INSERT", "UPDATE", "DELETE", "MERGE"];

pub(super) struct Native {
    engine: String,
    sql: String,
    kind: Kind,
    /// Whether the client was told that it gives no rows.
    is_rowless: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Query,
    /// `SHOW` or `DESCRIBE`.
    Listing,
    /// With `ANALYZE`, Trino runs the statement, even a write.
    Explain {
        may_write: bool,
    },
    /// With its command tag.
    Change(&'static str),
    Other,
}

impl Native {
    /// `None` if the text is icepilot's to answer, as are the statements about the client's own session.
    pub fn parse(sql: &str, group: &Group, settings: &Settings) -> Result<Option<Self>, QueryError> {
        let Some(dialect) = group.dialect.as_ref().filter(|_| !is_about_session(sql, settings)) else {
            return Ok(None);
        };
        let (sql, words) = words::outline(sql, dialect.has_backslash_escapes);
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let change = CHANGES.into_iter().find(|change| words.contains(change));
        let kind = match words[..] {
            ["USE" | "SET" | "RESET" | "PREPARE" | "DECLARE" | "START", ..] => {
                let message = format!("{} would change the engine's session, and each statement has its own", words[0]);
                let error = SqlState::FeatureNotSupported.error(message);
                return Err(error.with_hint("Name each table with its catalog and schema."));
            }
            ["SELECT" | "VALUES" | "TABLE", ..] => Kind::Query,
            ["WITH" | "FROM", ..] => change.map_or(Kind::Query, Kind::Change),
            ["SHOW" | "DESCRIBE" | "DESC", ..] => Kind::Listing,
            ["EXPLAIN", "ANALYZE", "SELECT", ..] | ["EXPLAIN", "ANALYZE", "VERBOSE", "SELECT", ..] => {
                Kind::Explain { may_write: false }
            }
            ["EXPLAIN", ..] => Kind::Explain { may_write: words.contains(&"ANALYZE") },
            _ => CHANGES.into_iter().find(|change| words.first() == Some(change)).map_or(Kind::Other, Kind::Change),
        };
        Ok(Some(Self {
            engine: dialect.engine.name.clone(),
            sql: sql.into(),
            kind,
            is_rowless: AtomicBool::new(false),
        }))
    }

    /// Asks for the columns of something harmless that has the same. What may be a write is said to have none.
    pub async fn describe(&self, request: &Request) -> Result<Description, QueryError> {
        let engine = self.check_user(request)?;
        let probe = match self.kind {
            Kind::Query => format!("SELECT * FROM ({}\n) LIMIT 0", self.sql),
            Kind::Listing => self.sql.clone(),
            Kind::Explain { .. } => "EXPLAIN SELECT 1".into(),
            Kind::Change(_) | Kind::Other => {
                self.is_rowless.store(true, Ordering::Relaxed);
                return Ok(Description { parameters: Vec::new(), columns: None });
            }
        };
        let ask = async {
            let _slot = request.identity.group.queue.slot(request.identity.user()).await?;
            let (columns, mut batches) = engine.run_native(&probe, &Trace::default()).await?;
            while batches.try_next().await?.is_some() {}
            Ok(Description { parameters: Vec::new(), columns: Some(columns) })
        };
        request.in_time(ask).await
    }

    pub fn check(&self, request: &Request, transaction: Transaction) -> Result<(), QueryError> {
        self.check_user(request)?;
        let (may_write, is_read_only) = (self.may_write(), request.settings.is_read_only());
        if request.settings.branch.is_some() {
            Err(SqlState::FeatureNotSupported
                .error("a statement in an engine's own dialect can't follow icepilot.branch"))
        } else if !request.docket.parameters.is_empty() {
            Err(SqlState::FeatureNotSupported.error("a statement in an engine's own dialect takes no parameters"))
        } else if may_write && is_read_only {
            Err(SqlState::ReadOnlySqlTransaction.error("cannot execute this statement in a read-only transaction"))
        } else if may_write && transaction != Transaction::Idle {
            let message = format!("engine \"{}\" would commit this statement at once", self.engine);
            Err(SqlState::ActiveSqlTransaction.error(message).with_hint("Run it outside a transaction block."))
        } else {
            Ok(())
        }
    }

    pub async fn execute(&self, request: Request) -> Result<Reply, QueryError> {
        let (engine, sql, may_write) = (self.check_user(&request)?, self.sql.clone(), self.may_write());
        let started = stream::spawn(request, stream::Pace::Engine, move |request, output| {
            async move {
                let slot = request.identity.group.queue.slot(request.identity.user()).await?;
                if may_write {
                    request
                        .record_change(&format!("a statement for engine \"{}\"", engine.name), None::<String>)
                        .await?;
                }
                let (columns, batches) = engine.run_native(&sql, &request.docket.trace).await?;
                output.send(columns, batches, slot).await
            }
            .boxed()
        });
        let is_rowless = matches!(self.kind, Kind::Change(_)) || self.is_rowless.load(Ordering::Relaxed);
        match started.await? {
            Reply::Rows { columns, rows } if is_rowless || columns.fields().is_empty() => {
                let last = rows.try_fold(None, |_, batch| async move { Ok(count(&batch)) }).await?;
                Ok(match (self.kind, last) {
                    (Kind::Change(command), Some(rows)) => Reply::Changed { command, rows },
                    _ => Reply::Done("OK"),
                })
            }
            reply => Ok(reply),
        }
    }

    fn may_write(&self) -> bool {
        matches!(self.kind, Kind::Change(_) | Kind::Other | Kind::Explain { may_write: true })
    }

    /// No permission can be checked on such text, and the session may have moved to another group since it was prepared.
    /// Returns the engine, as the config has it now.
    fn check_user(&self, request: &Request) -> Result<NamedEngine, QueryError> {
        let (group, catalogs) = (&request.identity.group, request.shared.config.catalogs.keys().map(String::as_str));
        if !Operation::VARIANTS.iter().all(|it| request.warden().rights.allows_everywhere(*it, catalogs.clone())) {
            let message = "only a user who may do anything to any table can speak an engine's own dialect";
            return Err(SqlState::InsufficientPrivilege.error(message));
        }
        if let Some(dialect) = group.dialect.as_ref().filter(|dialect| dialect.engine.name == self.engine) {
            return Ok(dialect.engine.clone());
        }
        let (group, engine) = (&group.name, &self.engine);
        Err(SqlState::InsufficientPrivilege
            .error(format!("group \"{group}\" doesn't speak the dialect of \"{engine}\"")))
    }
}

fn is_about_session(sql: &str, settings: &Settings) -> bool {
    let is_ours = |statement: &Statement| match statement {
        Statement::Control(Control::Set { name, .. } | Control::Show(Some(name))) => settings.get(name).is_some(),
        statement => matches!(statement, Statement::Control(_)),
    };
    icepilot_sql::parse(sql, Placeholders::Numbered)
        .is_ok_and(|all| all.iter().all(|(_, statement)| is_ours(statement)))
}

/// Trino answers a write with how many rows it changed. Spark doesn't say.
fn count(batch: &RecordBatch) -> Option<u64> {
    let [column] = batch.columns() else { return None };
    column.as_primitive_opt::<Int64Type>()?.iter().next()??.try_into().ok()
}
