//! A scan report as the record of a query, so that reads which bypass the proxy shape the layout too.

use std::collections::BTreeMap;

use iceberg::spec::{Schema, TableMetadata};
use icepilot_lake::TableName;
use icepilot_protocols::iceberg::{Comparison, Reference, ScanReport};
use icepilot_router::NamedEngine;
use icepilot_store::{FilterColumn, FilterKind, QueryRecord, QueryStatus, TableRead};

use super::guard::Caller;

const MAX_ENGINE_CHARACTERS: usize = 64;

/// `None` for a scan that icepilot itself ran or asked for, which has its record already.
pub fn record(
    caller: &Caller,
    name: &TableName,
    table: &TableMetadata,
    scan: ScanReport,
    engines: &[NamedEngine],
) -> Option<QueryRecord> {
    let schema = scan.schema_id.and_then(|id| table.schema_by_id(id)).unwrap_or_else(|| table.current_schema());
    let (table_uuid, filters) = (table.uuid().to_string(), filters(schema, &scan));
    let roots: Vec<_> = filters.iter().filter_map(|filter| top_level_id(schema, &filter.name)).collect();
    let is_routed = engines.iter().any(|engine| engine.is_scanning(&table_uuid, &roots));
    if is_routed || scan.engine.as_deref() == Some(env!("CARGO_PKG_NAME")) {
        return None;
    }
    let columns: Vec<_> = filters.iter().map(|filter| filter.name.as_str()).collect();
    let filtered = if columns.is_empty() { String::new() } else { format!(", filtered by {}", columns.join(", ")) };
    let bytes = scan.bytes.unwrap_or_default();
    metrics::counter!("icepilot_scan_reports_total").increment(1);
    Some(QueryRecord {
        query_id: None,
        routing: None,
        started_at: chrono::Utc::now(),
        user_name: caller.principal.user.clone(),
        group_name: caller.warden.guards.group.clone(),
        protocol: "iceberg".into(),
        sql: format!("-- scan of {name}{filtered}"),
        engine: scan.engine.map(|name| name.chars().filter(|c| !c.is_control()).take(MAX_ENGINE_CHARACTERS).collect()),
        reason: Some("reported to the catalog".into()),
        status: QueryStatus::Ok,
        sqlstate: None,
        error: None,
        duration_ms: scan.planning.as_secs_f64() * 1e3,
        rows: 0,
        files_scanned: scan.files,
        bytes_scanned: bytes,
        cost: 0,
        warnings: None,
        approval_id: None,
        scans: vec![TableRead { table_name: name.to_string(), table_uuid, bytes, rows: 0, filters }],
    })
}

/// One per column. What names no column is left out, so none of a report's own text is kept.
fn filters(schema: &Schema, scan: &ScanReport) -> Vec<FilterColumn> {
    let mut by_id = BTreeMap::new();
    for (reference, comparison) in &scan.filters {
        let field = match reference {
            Reference::Name(name) => schema.field_by_name(name).or_else(|| schema.field_by_name_case_insensitive(name)),
            Reference::Id(id) => schema.field_by_id(*id),
        };
        let Some(field) = field else { continue };
        by_id.entry(field.id).and_modify(|known| *known = *comparison.min(known)).or_insert(*comparison);
    }
    let filter = |(field_id, comparison)| {
        let kind = match comparison {
            Comparison::Equality => FilterKind::Equality,
            Comparison::Range => FilterKind::Range,
        };
        Some(FilterColumn { field_id, name: schema.name_by_field_id(field_id)?.into(), kind, values: Vec::new() })
    };
    by_id.into_iter().filter_map(filter).collect()
}

/// Of the column that is, or holds, the field with this dotted name.
fn top_level_id(schema: &Schema, name: &str) -> Option<i32> {
    let holds = |column: &str| name.strip_prefix(column).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    schema.as_struct().fields().iter().find(|column| holds(&column.name)).map(|column| column.id)
}
