//! The catalog's rows, and a shared view of where each table's metadata is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use sqlx::Row;

use super::database::{Connections, Statement, Transacted};
use crate::{LakeError, TableName};

/// The metadata location of every table in a catalog, as of one moment.
pub(super) type Pointers = BTreeMap<TableName, String>;

pub(super) struct Entries {
    pub tables: Arc<Pointers>,
    pub views: Pointers,
}

/// A read of the pointers. While it runs, those who need no newer one wait for it, and after that it is the cache.
type View = Shared<BoxFuture<'static, Result<Arc<Entries>, LakeError>>>;

pub(super) struct Rows {
    pub catalog: String,
    connections: Connections,
    view: Mutex<Option<(Instant, View)>>,
}

impl Rows {
    pub fn new(catalog: &str, connections: Connections) -> Arc<Self> {
        Arc::new(Self { catalog: catalog.into(), connections, view: Mutex::default() })
    }

    pub async fn pointers(self: &Arc<Self>, max_age: Duration) -> Result<Arc<Pointers>, LakeError> {
        Ok(self.entries(max_age).await?.tables.clone())
    }

    pub async fn entries(self: &Arc<Self>, max_age: Duration) -> Result<Arc<Entries>, LakeError> {
        let view = {
            let mut latest = self.view.lock();
            match &*latest {
                Some((at, view)) if at.elapsed() < max_age && view.peek().is_none_or(Result::is_ok) => view.clone(),
                _ => {
                    let (rows, catalog) = (self.clone(), self.catalog.clone());
                    // In a task, so that it ends and frees its connection even if all who wait for it are cancelled.
                    let read = tokio::spawn(async move { rows.read_entries().await.map(Arc::new) });
                    let read = read.map(move |ended| {
                        ended.unwrap_or_else(|cause| Err(LakeError::Catalog { catalog, cause: cause.to_string() }))
                    });
                    latest.insert((Instant::now(), read.boxed().shared())).1.clone()
                }
            }
        };
        view.await
    }

    /// The values of a query whose columns are all text.
    pub async fn texts<const N: usize>(&self, statement: Statement) -> Result<Vec<[String; N]>, LakeError> {
        let rows = self.connections.rows(statement).await.map_err(|cause| self.failure(cause))?;
        let text = |row: &sqlx::any::AnyRow, column| row.try_get::<Option<String>, _>(column).ok().flatten();
        Ok(rows.iter().map(|row| std::array::from_fn(|column| text(row, column).unwrap_or_default())).collect())
    }

    /// Whatever its outcome, and even if the caller is cancelled, the next reader sees what it did.
    pub async fn change(self: &Arc<Self>, statements: Vec<Statement>) -> Transacted {
        let rows = self.clone();
        let change = tokio::spawn(async move {
            let outcome = rows.connections.transact(&statements).await;
            *rows.view.lock() = None;
            outcome
        });
        change.await.unwrap_or_else(|cause| Transacted::Unknown(cause.to_string()))
    }

    /// As [`Self::change`], for callers with no files to delete, to whom an unknown outcome is one more error.
    pub async fn try_change(self: &Arc<Self>, statements: Vec<Statement>) -> Result<bool, LakeError> {
        match self.change(statements).await {
            Transacted::Committed => Ok(true),
            Transacted::Missed => Ok(false),
            Transacted::RolledBack(cause) => Err(self.failure(cause)),
            Transacted::Unknown(cause) => Err(self.failure(format!("{cause}; the change may have been applied"))),
        }
    }

    pub fn failure(&self, cause: impl ToString) -> LakeError {
        LakeError::Catalog { catalog: self.catalog.clone(), cause: cause.to_string() }
    }

    async fn read_entries(&self) -> Result<Entries, LakeError> {
        // Only the newer layout has `iceberg_type`, which tells views from tables.
        let sql = "SELECT * FROM iceberg_tables WHERE catalog_name = $1 AND metadata_location IS NOT NULL";
        let rows = self.connections.rows(Statement::new(sql, [&self.catalog])).await;
        let (mut tables, mut views) = (Pointers::new(), Pointers::new());
        for row in rows.map_err(|cause| self.failure(cause))? {
            let text = |column| row.try_get::<String, _>(column).map_err(|cause| self.failure(cause));
            let pointers = match row.try_get::<String, _>("iceberg_type").as_deref() {
                Ok("TABLE") | Err(_) => &mut tables,
                Ok("VIEW") => &mut views,
                Ok(_) => continue,
            };
            let name = TableName::new(&self.catalog, text("table_namespace")?, text("table_name")?);
            pointers.insert(name, text("metadata_location")?);
        }
        Ok(Entries { tables: Arc::new(tables), views })
    }
}

impl Entries {
    pub fn has(&self, name: &TableName) -> bool {
        self.tables.contains_key(name) || self.views.contains_key(name)
    }
}
