//! `icepilot.tables`

use std::sync::Arc;

use icepilot_lake::Health;

use icepilot_types::QueryError;

use super::{Columns, Shared, integers, texts};
use crate::checkup::{self, Checkup};

pub(super) async fn read(shared: Arc<Shared>) -> Result<Vec<Checkup>, QueryError> {
    Ok(checkup::of_all(&shared.config, &shared.lake).await)
}

pub(super) fn columns(rows: &[Checkup]) -> Columns {
    let count = |figure: fn(&Health) -> usize| integers(rows, |row| row.health.as_ref().map(figure));
    vec![
        ("name", texts(rows, |row| Some(&row.name))),
        ("status", texts(rows, |row| Some(<&str>::from(row.status())))),
        ("rows", integers(rows, |row| Some(row.health.as_ref()?.rows))),
        ("bytes", integers(rows, |row| Some(row.health.as_ref()?.bytes))),
        ("data_files", count(|health| health.data_files)),
        ("small_files", count(|health| health.small_files)),
        ("excess_files", count(|health| health.excess_files)),
        ("delete_files", count(|health| health.delete_files)),
        ("partitions", count(|health| health.partitions)),
        ("manifests", count(|health| health.manifests)),
        ("snapshots", count(|health| health.snapshots)),
        ("snapshot_id", integers(rows, |row| row.snapshot_id)),
        ("sort_order", texts(rows, Checkup::sort_order)),
        ("problem", texts(rows, |row| Some(row.problem.as_ref()?.to_string()))),
    ]
}
