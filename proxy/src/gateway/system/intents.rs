//! `icepilot.intents`

use chrono::{DateTime, Utc};
use icepilot_lake::Urgency;
use icepilot_store::{Intent, Statement};
use icepilot_types::QueryError;

use super::{Columns, Request, floats, instants, integers, store_failure, texts};

pub(super) struct Row {
    id: i64,
    table_name: String,
    kind: &'static str,
    priority: u8,
    requested_by: Option<String>,
    queued_at: DateTime<Utc>,
    /// `None` for a statement.
    maintenance: Option<Intent>,
}

pub(super) async fn read(request: Request) -> Result<Vec<Row>, QueryError> {
    let (store, warden, only_user) = (&request.shared.store, request.warden(), request.only_user());
    let (intents, statements) = tokio::try_join!(store.intents(), store.statements()).map_err(store_failure)?;
    let of_intent = |intent: Intent| Row {
        id: intent.id,
        table_name: intent.wish.table.join("."),
        kind: intent.wish.kind.into(),
        priority: intent.wish.priority,
        requested_by: intent.wish.requested_by.clone(),
        queued_at: intent.queued_at,
        maintenance: Some(intent),
    };
    let of_statement = |(id, Statement { table, kind, priority, requested_by, queued_at, .. })| Row {
        id,
        table_name: table.join("."),
        kind: kind.into(),
        priority,
        requested_by: Some(requested_by),
        queued_at,
        maintenance: None,
    };
    let statements = statements.into_iter().map(of_statement);
    let statements = statements.filter(|row| only_user.is_none() || row.requested_by == only_user);
    let mut rows: Vec<_> = intents.into_iter().map(of_intent).chain(statements).collect();
    rows.retain(|row| warden.sees_whole(&row.table_name));
    rows.sort_by_key(|row| row.id);
    Ok(rows)
}

pub(super) fn columns(rows: &[Row]) -> Columns {
    vec![
        ("id", integers(rows, |row| Some(row.id))),
        ("table_name", texts(rows, |row| Some(&row.table_name))),
        ("kind", texts(rows, |row| Some(row.kind))),
        ("priority", texts(rows, |row| Urgency::from_repr(row.priority).map(<&str>::from))),
        ("score", floats(rows, |row| Some(row.maintenance.as_ref()?.wish.score))),
        ("requested_by", texts(rows, |row| row.requested_by.as_ref())),
        ("queued_at", instants(rows, |row| Some(row.queued_at))),
        ("not_before", instants(rows, |row| Some(row.maintenance.as_ref()?.not_before))),
        ("attempts", integers(rows, |row| Some(row.maintenance.as_ref()?.attempts))),
        ("approval_id", integers(rows, |row| row.maintenance.as_ref()?.approval_id)),
    ]
}
