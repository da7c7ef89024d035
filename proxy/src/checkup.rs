//! One table's health under its policy, as both `icepilot health` and `icepilot.tables` show it.

use icepilot_lake::{Health, Lake, LakeError, Sizing, Status, TableName};

use crate::config::Config;

/// How many tables' metadata to load at once.
pub const CONCURRENCY: usize = 8;

pub struct Checkup {
    pub name: TableName,
    /// `None` if its metadata can't be loaded.
    pub health: Option<Health>,
    pub snapshot_id: Option<i64>,
    /// Why it can't be queried.
    pub problem: Option<LakeError>,
}

impl Checkup {
    pub async fn of(config: &Config, lake: &Lake, name: TableName) -> Self {
        match lake.table(&name).await {
            Ok(table) => {
                let health = Health::of(&table, Sizing::of(&table, config.policy(&name).target_file_bytes));
                Self {
                    name,
                    health: Some(health),
                    snapshot_id: table.snapshot_id(),
                    problem: table.check_readable().err(),
                }
            }
            Err(error) => Self { name, health: None, snapshot_id: None, problem: Some(error) },
        }
    }

    pub fn status(&self) -> Status {
        self.health.as_ref().map_or(Status::Critical, |health| health.status)
    }

    pub fn sort_order(&self) -> Option<String> {
        let keys = self.health.as_ref()?.sort_order.iter();
        let keys = keys.map(|key| format!("{}{}", key.column, if key.descending { " desc" } else { "" }));
        keys.reduce(|list, key| format!("{list}, {key}"))
    }
}

pub async fn table_names(lake: &Lake) -> Result<Vec<TableName>, LakeError> {
    let mut names = Vec::new();
    for catalog in lake.catalogs().map(|catalog| catalog.name().to_owned()).collect::<Vec<_>>() {
        names.extend(lake.table_names(&catalog).await?);
    }
    Ok(names)
}
