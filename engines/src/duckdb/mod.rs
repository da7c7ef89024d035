//! DuckDB, loaded at run time through ADBC. It gets our rendering of the bound plan, over the pruned files.

mod database;
mod errors;
mod render;
mod run;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use icepilot_lake::{BytesRead, Scan};
use icepilot_router::{Admitted, BatchStream, Engine, Guarded, Ineligible, Profile};
use icepilot_sql::from_lake;
use icepilot_types::{QueryError, SqlState};

use crate::Limits;
use database::Database;
pub use database::LoadError;
use render::{Renderer, Secrets};

pub struct DuckDb {
    database: Arc<Database>,
    /// The only folders that it may read, each with a final slash.
    folders: Vec<String>,
    threads: usize,
}

impl DuckDb {
    /// Without a `library`, it is looked for in `ICEPILOT_DUCKDB_LIBRARY` or else in the usual places.
    pub fn load(library: Option<&Path>, warehouses: &[&str], limits: &Limits) -> Result<Self, LoadError> {
        let folders = warehouses.iter().filter_map(|location| icepilot_lake::local_path(location));
        let folders: Vec<_> = folders.map(|folder| format!("{}/", folder.trim_end_matches('/'))).collect();
        Ok(Self { database: Arc::new(Database::open(library, &folders, limits)?), folders, threads: limits.threads })
    }

    async fn render(&self, query: &Admitted, secrets: Secrets) -> Result<String, QueryError> {
        let mut by_field_id = HashSet::new();
        for estimate in &query.estimate.scans {
            // This also keeps DuckDB from files without field ids, which it would read as NULL.
            if !estimate.scan.check_footers().await.map_err(|error| from_lake(&error))? {
                by_field_id.insert(estimate.alias.as_str());
            }
        }
        let renderer = Renderer { query, folders: &self.folders, by_field_id, secrets };
        renderer.query(&query.plan).map_err(|Ineligible(why)| SqlState::FeatureNotSupported.error(why))
    }
}

#[async_trait]
impl Engine for DuckDb {
    fn supports(&self, query: &Guarded) -> Result<(), Ineligible> {
        let renderer =
            Renderer { query, folders: &self.folders, by_field_id: HashSet::new(), secrets: Secrets::Hidden };
        renderer.query(&query.plan).map(drop)
    }

    fn profile(&self) -> Profile {
        Profile {
            startup_ms: 2.5,
            per_file_ms: 0.3,
            per_delete_file_ms: 0.6,
            per_mib_ms: 6.0,
            join_ms: 15.0,
            aggregate_ms: 10.0,
            sort_ms: 10.0,
            threads: self.threads,
        }
    }

    async fn execute(&self, query: &Admitted, bytes_read: Arc<BytesRead>) -> Result<BatchStream, QueryError> {
        let sql = self.render(query, Secrets::Included).await?;
        let scans: Arc<[Scan]> = query.estimate.scans.iter().map(|estimate| estimate.scan.clone()).collect();
        bytes_read.add(query.estimate.read().bytes);
        let diagnose = move |message: String| {
            let scans = scans.clone();
            async move { Err(errors::diagnose(&message, &scans).await) }
        };
        Ok(run::start(self.database.clone(), sql).or_else(diagnose).boxed())
    }

    async fn describe(&self, query: &Admitted) -> Result<String, QueryError> {
        self.render(query, Secrets::Hidden).await
    }
}
