//! `icepilot.branches`

use futures::{StreamExt, stream};
use icepilot_lake::Branch;
use icepilot_types::QueryError;

use super::{Columns, Request, instants, integers, texts};
use crate::checkup::{self, CONCURRENCY};

/// A table that can't be loaded is left out. `icepilot.tables` says why.
pub(super) async fn read(request: Request) -> Result<Vec<Branch>, QueryError> {
    let lake = &request.shared.lake;
    let (mut names, _) = checkup::list(lake).await;
    names.retain(|name| request.warden().may_read(name));
    let tables = stream::iter(names).map(|name| async move { lake.table(&name).await }).buffered(CONCURRENCY);
    Ok(tables.map(|table| table.map(|table| table.branches()).unwrap_or_default()).concat().await)
}

pub(super) fn columns(rows: &[Branch]) -> Columns {
    vec![
        ("name", texts(rows, |branch| Some(&branch.name))),
        ("table_name", texts(rows, |branch| Some(branch.table.to_string()))),
        ("snapshot_id", integers(rows, |branch| Some(branch.head))),
        ("commits", integers(rows, |branch| Some(branch.commits))),
        ("author", texts(rows, |branch| branch.author.as_ref())),
        ("updated_at", instants(rows, |branch| branch.updated_at)),
    ]
}
