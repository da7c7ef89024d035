//! `icepilot.lineage`

use icepilot_store::Edge;
use icepilot_types::QueryError;

use super::{Columns, Request, booleans, instants, store_failure, texts};

pub(super) async fn read(request: Request) -> Result<Vec<Edge>, QueryError> {
    let mut edges = request.shared.store.lineage().await.map_err(store_failure)?;
    edges.retain(|edge| edge.source.iter().chain([&edge.target]).all(|name| request.warden().sees_whole(name)));
    Ok(edges)
}

pub(super) fn columns(rows: &[Edge]) -> Columns {
    vec![
        ("source_table", texts(rows, |edge| edge.source.as_ref())),
        ("source_column", texts(rows, |edge| Some(&edge.columns.as_ref()?.0))),
        ("table_name", texts(rows, |edge| Some(&edge.target))),
        ("column_name", texts(rows, |edge| Some(&edge.columns.as_ref()?.1))),
        ("is_copy", booleans(rows, |edge| edge.is_copy)),
        ("origin", texts(rows, |edge| Some(<&str>::from(edge.origin)))),
        ("job", texts(rows, |edge| edge.job.as_ref())),
        ("seen_at", instants(rows, |edge| Some(edge.seen_at))),
    ]
}
