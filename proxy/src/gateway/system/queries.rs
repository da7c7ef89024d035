//! `icepilot.queries`

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use icepilot_store::{QueryRecord, TableRead};

use super::{Columns, Pages, Shared, floats, instants, integers, joined, store_failure, texts};

const PAGE_ROWS: u32 = 4096;

type Row = (i64, QueryRecord);

/// SQL can hold values that are masked for others, so only admins see more than their own.
pub(super) fn read(shared: Arc<Shared>, only_user: Option<String>) -> Pages<Row> {
    let pages = stream::try_unfold((shared, only_user, Some(0)), |(shared, only_user, after_id)| async move {
        let Some(after_id) = after_id else { return Ok(None) };
        if after_id == 0 {
            shared.log.flush().await;
        }
        let page = shared.store.queries(only_user.as_deref(), after_id, PAGE_ROWS).await.map_err(store_failure)?;
        let next = page.last().map(|(id, _)| *id).filter(|_| page.len() == PAGE_ROWS as usize);
        Ok(Some((page, (shared, only_user, next))))
    });
    pages.boxed()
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
    ]
}

fn filter_columns(scan: &TableRead) -> impl Iterator<Item = String> {
    scan.filters.iter().map(|filter| format!("{}.{}", scan.table_name, filter.name))
}
