//! `icepilot.lineage`

use futures::{StreamExt, TryStreamExt};
use icepilot_store::Edge;

use super::{Columns, Pages, Request, booleans, instants, paged, texts};

pub(super) fn read(request: Request) -> Pages<Edge> {
    let store = request.shared.store.clone();
    let page = move |after_id, limit| {
        let store = store.clone();
        async move { store.lineage(after_id, limit).await }
    };
    let shown = move |edges: Vec<(i64, Edge)>| {
        let warden = request.warden();
        let is_visible = |edge: &Edge| edge.source.iter().chain([&edge.target]).all(|name| warden.sees_whole(name));
        edges.into_iter().map(|(_, edge)| edge).filter(is_visible).collect()
    };
    paged(page, |(id, _)| *id).map_ok(shown).boxed()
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
