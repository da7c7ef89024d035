//! DuckDB, loaded at run time through ADBC. It gets our rendering of the bound plan, over the pruned files.

mod access;
mod database;
mod errors;
mod render;
mod run;
mod scan;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use icepilot_lake::{BytesRead, Scan};
use icepilot_router::{Admitted, BatchStream, Engine, Guarded, Ineligible, Profile};
use icepilot_sql::from_lake;
use icepilot_types::{QueryError, SqlState};

use crate::Limits;
use crate::render::{Dialect, Secrets};
use access::Access;
use database::Database;
pub use database::LoadError;
use render::Renderer;
use run::Job;
use scan::TableScan;

pub struct DuckDb {
    database: Arc<Database>,
    access: Access,
    threads: usize,
}

impl DuckDb {
    /// Without a `library`, it is looked for in `ICEPILOT_DUCKDB_LIBRARY` or else in the usual places.
    ///
    /// Of local files, it reads only those under `locations`.
    pub fn load(library: Option<&Path>, locations: &[&str], limits: &Limits) -> Result<Self, LoadError> {
        let folders = locations.iter().filter_map(|location| icepilot_lake::local_path(location));
        let folders = folders.map(|folder| format!("{}/", folder.trim_end_matches('/'))).collect();
        let (database, access) = Database::open(library, folders, limits)?;
        Ok(Self { database: Arc::new(database), access, threads: limits.threads })
    }
}

async fn prepare(query: &Admitted, secrets: Secrets) -> Result<Job, QueryError> {
    let (mut job, mut relations) = (Job::default(), HashMap::new());
    for scan in TableScan::all_of(query) {
        let relation = scan.relation().await.map_err(|error| from_lake(&error))?;
        relations.insert(scan.alias, relation.sql);
        job.tables.extend(relation.tables);
        if secrets == Secrets::Included {
            job.secrets.extend(scan.secrets().await.map_err(|error| from_lake(&error))?);
        }
    }
    let sql = Renderer { query, relations, secrets }.query(&query.plan);
    Ok(Job { sql: sql.map_err(|Ineligible(why)| SqlState::FeatureNotSupported.error(why))?, ..job })
}

#[async_trait]
impl Engine for DuckDb {
    fn supports(&self, query: &Guarded) -> Result<(), Ineligible> {
        let scans = TableScan::all_of(query);
        scans.iter().try_for_each(|scan| scan.check(&self.access))?;
        let relations = scans.iter().map(|scan| (scan.alias, scan.alias.to_owned())).collect();
        Renderer { query, relations, secrets: Secrets::Hidden }.query(&query.plan).map(drop)
    }

    fn profile(&self) -> Profile {
        Profile {
            startup_ms: 2.5,
            per_file_ms: 0.3,
            // Deletes are copied in for each query.
            per_delete_file_ms: 3.0,
            per_mib_ms: 6.0,
            cached_share: 1.0,
            join_ms: 15.0,
            aggregate_ms: 10.0,
            sort_ms: 10.0,
            threads: self.threads,
        }
    }

    async fn execute(&self, query: &Admitted, bytes_read: Arc<BytesRead>) -> Result<BatchStream, QueryError> {
        let job = prepare(query, Secrets::Included).await?;
        let scans: Arc<[Scan]> = query.estimate.scans.iter().map(|estimate| estimate.scan.clone()).collect();
        bytes_read.add(query.estimate.read().bytes);
        let diagnose = move |message: String| {
            let scans = scans.clone();
            async move { Err(errors::diagnose(&message, &scans).await) }
        };
        Ok(run::start(self.database.clone(), job).or_else(diagnose).boxed())
    }

    async fn describe(&self, query: &Admitted) -> Result<String, QueryError> {
        Ok(prepare(query, Secrets::Hidden).await?.sql)
    }
}
