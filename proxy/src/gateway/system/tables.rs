//! `icepilot.tables`

use futures::{StreamExt, stream};
use icepilot_lake::Health;
use icepilot_sql::from_lake;
use icepilot_types::QueryError;

use super::{Columns, Request, floats, integers, texts};
use crate::checkup::{self, CONCURRENCY, Checkup};

pub(super) struct Row {
    pub checkup: Checkup,
    problem: Option<String>,
    /// Whether the user may read all its rows and columns.
    pub is_whole: bool,
}

/// A table that is corrupt, or a catalog that is down, gets a row that says so, and spoils no other.
pub(super) async fn read(request: Request) -> Result<Vec<Row>, QueryError> {
    let (shared, warden) = (&request.shared, request.warden());
    let (mut names, mut outages) = checkup::list(&shared.lake).await;
    names.retain(|name| warden.may_read(name));
    outages.retain(|outage| warden.rights.knows_catalog(outage.name.trim_end_matches(".*")));
    // Sort drift is judged by the queries so far.
    shared.log.flush().await;
    let round = shared.examiner.round(Some(&shared.store)).await;
    let checkups =
        stream::iter(names).map(|name| Checkup::of(&shared.config, &shared.lake, &round, name)).buffered(CONCURRENCY);
    let row = |checkup: Checkup| {
        let problem = checkup.problem.as_ref().map(|problem| match warden.hides_values() {
            true => warden.conceal(from_lake(problem)).message,
            false => problem.to_string(),
        });
        Row { is_whole: warden.sees_whole(&checkup.name), problem, checkup }
    };
    Ok(checkups.collect::<Vec<_>>().await.into_iter().chain(outages).map(row).collect())
}

pub(super) fn columns(rows: &[Row]) -> Columns {
    let count = |figure: fn(&Health) -> usize| integers(rows, |row| row.checkup.health().map(figure));
    vec![
        ("name", texts(rows, |row| Some(&row.checkup.name))),
        ("status", texts(rows, |row| Some(<&str>::from(row.checkup.status())))),
        ("rows", integers(rows, |row| Some(row.checkup.health().filter(|_| row.is_whole)?.rows))),
        ("bytes", integers(rows, |row| Some(row.checkup.health()?.bytes))),
        ("data_files", count(|health| health.data_files)),
        ("small_files", count(|health| health.small_files)),
        ("excess_files", count(|health| health.excess_files)),
        ("delete_files", count(|health| health.delete_files)),
        ("partitions", count(|health| health.partitions)),
        ("manifests", count(|health| health.manifests)),
        ("snapshots", count(|health| health.snapshots)),
        ("snapshot_id", integers(rows, |row| row.checkup.snapshot_id)),
        ("sort_order", texts(rows, |row| row.checkup.sort_order().filter(|_| row.is_whole))),
        ("problem", texts(rows, |row| row.problem.as_ref())),
        ("excess_manifests", count(|health| health.excess_manifests)),
        ("expirable_snapshots", integers(rows, |row| Some(row.checkup.diagnosis.as_ref()?.expirable_snapshots))),
        ("partition_skew", floats(rows, |row| row.checkup.health().filter(|_| row.is_whole)?.partition_skew)),
        ("sort_drift", floats(rows, |row| row.checkup.diagnosis.as_ref().filter(|_| row.is_whole)?.sort_drift)),
    ]
}
