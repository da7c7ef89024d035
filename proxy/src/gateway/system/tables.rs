//! `icepilot.tables`

use futures::{StreamExt, stream};
use icepilot_lake::TableName;
use icepilot_sql::from_lake;
use icepilot_types::QueryError;

use super::{Columns, Request, floats, integers, texts};
use crate::checkup::{self, CONCURRENCY, Checkup, TableHealth};

/// A table that is corrupt, or a catalog that is down, gets a row that says so, and spoils no other.
pub async fn read(request: Request) -> Result<Vec<TableHealth>, QueryError> {
    let (mut names, mut outages) = checkup::list(&request.shared.lake).await;
    names.retain(|name| request.warden().may_read(name));
    outages.retain(|outage| request.warden().rights.knows_catalog(outage.name.trim_end_matches(".*")));
    let mut rows = of(&request, names).await;
    rows.extend(outages.into_iter().map(|outage| shown(&request, outage)));
    Ok(rows)
}

pub async fn of(request: &Request, names: Vec<TableName>) -> Vec<TableHealth> {
    let shared = &request.shared;
    // Sort drift is judged by the queries so far.
    shared.log.flush().await;
    let round = &shared.examiner.round(Some(&shared.store)).await;
    let row = |name: TableName| async move {
        let maintained_by = shared.replicas.maintainer(&name);
        TableHealth { maintained_by, ..shown(request, Checkup::of(&shared.config, &shared.lake, round, name).await) }
    };
    stream::iter(names).map(row).buffered(CONCURRENCY).collect().await
}

/// What counts rows or names columns is only for those who may read all of the table.
fn shown(request: &Request, checkup: Checkup) -> TableHealth {
    let warden = request.warden();
    let concealed =
        checkup.problem.as_ref().filter(|_| warden.hides_values()).map(|it| warden.conceal(from_lake(it)).message);
    let mut health = TableHealth::from(checkup);
    health.problem = concealed.or(health.problem);
    if !warden.sees_whole(&health.name) {
        (health.rows, health.sort_order, health.partition_skew, health.sort_drift, health.insights) =
            Default::default();
    }
    health
}

pub(super) fn columns(rows: &[TableHealth]) -> Columns {
    vec![
        ("name", texts(rows, |row| Some(&row.name))),
        ("status", texts(rows, |row| Some(<&str>::from(row.status)))),
        ("rows", integers(rows, |row| row.rows)),
        ("bytes", integers(rows, |row| row.bytes)),
        ("data_files", integers(rows, |row| row.data_files)),
        ("small_files", integers(rows, |row| row.small_files)),
        ("excess_files", integers(rows, |row| row.excess_files)),
        ("delete_files", integers(rows, |row| row.delete_files)),
        ("partitions", integers(rows, |row| row.partitions)),
        ("manifests", integers(rows, |row| row.manifests)),
        ("snapshots", integers(rows, |row| row.snapshots)),
        ("snapshot_id", integers(rows, |row| row.snapshot_id)),
        ("sort_order", texts(rows, |row| row.sort_order.as_ref())),
        ("problem", texts(rows, |row| row.problem.as_ref())),
        ("excess_manifests", integers(rows, |row| row.excess_manifests)),
        ("expirable_snapshots", integers(rows, |row| row.expirable_snapshots)),
        ("partition_skew", floats(rows, |row| row.partition_skew)),
        ("sort_drift", floats(rows, |row| row.sort_drift)),
        ("maintained_by", texts(rows, |row| row.maintained_by.as_ref())),
    ]
}
