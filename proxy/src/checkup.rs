//! One table's health under its policy, as `icepilot health`, `icepilot.tables` and the API show it.

use futures::future::join_all;
use icepilot_lake::{Lake, LakeError, TableName};
use icepilot_maintenance::{Diagnosis, Insight, Round, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Config;

/// How many tables' metadata to load at once.
pub const CONCURRENCY: usize = 8;

pub struct Checkup {
    /// `catalog.*` stands for the tables of a catalog that can't be listed.
    pub name: String,
    /// `None` if its metadata can't be loaded.
    pub diagnosis: Option<Diagnosis>,
    pub snapshot_id: Option<i64>,
    /// Why it can't be queried.
    pub problem: Option<LakeError>,
}

/// Its figures are missing if it can't be loaded, and some if the user may not read all of it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TableHealth {
    pub name: String,
    pub status: Status,
    /// Why it can't be queried.
    pub problem: Option<String>,
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub data_files: Option<usize>,
    pub small_files: Option<usize>,
    pub excess_files: Option<usize>,
    pub delete_files: Option<usize>,
    pub excess_delete_files: Option<usize>,
    pub partitions: Option<usize>,
    pub partition_skew: Option<f64>,
    pub manifests: Option<usize>,
    pub excess_manifests: Option<usize>,
    pub snapshots: Option<usize>,
    pub expirable_snapshots: Option<usize>,
    #[serde(skip)]
    pub snapshot_id: Option<i64>,
    pub sort_order: Option<String>,
    pub sort_drift: Option<f64>,
    /// The replica whose loop looks after it.
    pub maintained_by: Option<String>,
    /// The gravest first.
    pub insights: Vec<Insight>,
}

impl Checkup {
    pub async fn of(config: &Config, lake: &Lake, round: &Round<'_>, name: TableName) -> Self {
        match lake.table(&name).await {
            Ok(table) => Self {
                name: name.to_string(),
                diagnosis: Some(round.diagnose(&table, config.policy(&name)).await),
                snapshot_id: table.snapshot_id(),
                problem: table.check_readable().err(),
            },
            Err(error) => Self::failed(name.to_string(), error),
        }
    }

    pub fn of_outage(catalog: &str, problem: LakeError) -> Self {
        Self::failed(format!("{catalog}.*"), problem)
    }

    fn failed(name: String, problem: LakeError) -> Self {
        Self { name, diagnosis: None, snapshot_id: None, problem: Some(problem) }
    }
}

impl From<Checkup> for TableHealth {
    fn from(Checkup { name, diagnosis, snapshot_id, problem }: Checkup) -> Self {
        let (found, health) = (diagnosis.as_ref(), diagnosis.as_ref().map(|diagnosis| &diagnosis.health));
        Self {
            name,
            status: found.map_or(Status::Critical, Diagnosis::status),
            problem: problem.map(|problem| problem.to_string()),
            rows: health.map(|it| it.rows),
            bytes: health.map(|it| it.bytes),
            data_files: health.map(|it| it.data_files),
            small_files: health.map(|it| it.small_files),
            excess_files: health.map(|it| it.excess_files),
            delete_files: health.map(|it| it.delete_files),
            excess_delete_files: health.map(|it| it.excess_delete_files),
            partitions: health.map(|it| it.partitions),
            manifests: health.map(|it| it.manifests),
            excess_manifests: health.map(|it| it.excess_manifests),
            snapshots: health.map(|it| it.snapshots),
            partition_skew: health.and_then(|it| it.partition_skew),
            expirable_snapshots: found.map(|it| it.expirable_snapshots),
            snapshot_id,
            sort_order: health.map(|it| it.order.to_string()).filter(|order| !order.is_empty()),
            sort_drift: found.and_then(|it| it.sort_drift),
            maintained_by: None,
            insights: found.map(|it| it.insights.clone()).unwrap_or_default(),
        }
    }
}

/// The tables of the catalogs that answer, and a checkup for each catalog that doesn't.
pub async fn list(lake: &Lake) -> (Vec<TableName>, Vec<Checkup>) {
    let catalogs: Vec<_> = lake.catalogs().map(|catalog| catalog.name().to_owned()).collect();
    let listings = join_all(catalogs.iter().map(|catalog| lake.table_names(catalog))).await;
    let (mut names, mut outages) = (Vec::new(), Vec::new());
    for (catalog, listing) in catalogs.iter().zip(listings) {
        match listing {
            Ok(listed) => names.extend(listed),
            Err(error) => outages.push(Checkup::of_outage(catalog, error)),
        }
    }
    (names, outages)
}
