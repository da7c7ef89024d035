//! `icepilot.queries`

use std::collections::BTreeSet;

use icepilot_router::Money;
use icepilot_store::{FilterKind, QueryRecord, TableRead};

use super::{Columns, Pages, Request, floats, instants, integers, joined, paged, texts};

type Row = (i64, QueryRecord);

/// SQL can hold values that are masked for others, so only admins see more than their own.
pub(super) fn read(request: &Request) -> Pages<Row> {
    let (shared, user) = (request.shared.clone(), request.only_user());
    let page = move |after_id, limit| {
        let (shared, user) = (shared.clone(), user.clone());
        async move {
            if after_id == 0 {
                shared.log.flush().await;
            }
            shared.store.queries(user.as_deref(), after_id, limit).await
        }
    };
    paged(page, |(id, _)| *id)
}

pub(super) fn columns(rows: &[Row]) -> Columns {
    let tables = |query: &QueryRecord| query.scans.iter().map(|scan| scan.table_name.clone()).collect::<BTreeSet<_>>();
    vec![
        ("id", integers(rows, |(id, _)| Some(*id))),
        ("started_at", instants(rows, |(_, query)| Some(query.started_at))),
        ("user_name", texts(rows, |(_, query)| Some(&query.user_name))),
        ("group_name", texts(rows, |(_, query)| Some(&query.group_name))),
        ("protocol", texts(rows, |(_, query)| Some(&query.protocol))),
        ("sql", texts(rows, |(_, query)| Some(&query.sql))),
        ("engine", texts(rows, |(_, query)| query.engine.as_ref())),
        ("reason", texts(rows, |(_, query)| query.reason.as_ref())),
        ("status", texts(rows, |(_, query)| Some(<&str>::from(query.status)))),
        ("sqlstate", texts(rows, |(_, query)| query.sqlstate.as_ref())),
        ("error", texts(rows, |(_, query)| query.error.as_ref())),
        ("duration_ms", floats(rows, |(_, query)| Some(query.duration_ms))),
        ("rows", integers(rows, |(_, query)| Some(query.rows))),
        ("files_scanned", integers(rows, |(_, query)| Some(query.files_scanned))),
        ("bytes_scanned", integers(rows, |(_, query)| Some(query.bytes_scanned))),
        ("tables", texts(rows, |(_, query)| joined(tables(query)))),
        (
            "filter_columns",
            texts(rows, |(_, query)| joined(query.scans.iter().flat_map(filter_columns).collect::<BTreeSet<_>>())),
        ),
        ("cost", floats(rows, |(_, query)| Some(Money(query.cost).units()))),
        ("warnings", texts(rows, |(_, query)| query.warnings.as_ref())),
        ("approval_id", integers(rows, |(_, query)| query.approval_id)),
        ("query_id", texts(rows, |(_, query)| query.query_id.as_ref())),
        ("routing", texts(rows, |(_, query)| query.routing.as_ref())),
    ]
}

fn filter_columns(scan: &TableRead) -> impl Iterator<Item = String> {
    let filters = scan.filters.iter().filter(|filter| filter.kind != FilterKind::Join);
    filters.map(|filter| format!("{}.{}", scan.table_name, filter.name))
}
