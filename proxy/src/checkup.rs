//! One table's health under its policy, as both `icepilot health` and `icepilot.tables` show it.

use futures::future::join_all;
use icepilot_lake::{Health, Lake, LakeError, TableName};
use icepilot_maintenance::{Diagnosis, Round, Status};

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

    pub fn health(&self) -> Option<&Health> {
        Some(&self.diagnosis.as_ref()?.health)
    }

    pub fn status(&self) -> Status {
        self.diagnosis.as_ref().map_or(Status::Critical, Diagnosis::status)
    }

    pub fn sort_order(&self) -> Option<String> {
        Some(self.health()?.order.to_string()).filter(|order| !order.is_empty())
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
