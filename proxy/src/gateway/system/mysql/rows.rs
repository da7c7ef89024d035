//! The relations that have rows, but for `COLUMNS`.

use icepilot_sql::catalog::{Directory, INFORMATION_SCHEMA, PG_CATALOG, PG_TEMP, Relation, RelationKind};

use super::{COLLATION, relations};
use crate::gateway::system::{Columns, NAMESPACE, integers, texts};

/// The reserved words that standard SQL lacks, which drivers ask for to know what to quote.
const KEYWORDS: &str = "DATABASE DATABASES DISTINCTROW DIV DUAL EXPLAIN FORCE HIGH_PRIORITY IGNORE INDEX KEYS KILL LIMIT \
    REGEXP RLIKE SCHEMAS SEPARATOR SHOW SQL_BIG_RESULT SQL_SMALL_RESULT STRAIGHT_JOIN UNSIGNED USE XOR";

/// One row, whose other columns have constants.
pub(super) fn only(column: &'static str, value: &str) -> Columns {
    vec![(column, texts(&[value], Some))]
}

pub(super) fn keywords() -> Columns {
    vec![("WORD", texts(&KEYWORDS.split_whitespace().collect::<Vec<_>>(), Some))]
}

pub(super) fn variables(rows: &[(String, String)]) -> Columns {
    vec![
        ("VARIABLE_NAME", texts(rows, |(name, _)| Some(name))),
        ("VARIABLE_VALUE", texts(rows, |(_, value)| Some(value))),
    ]
}

pub(super) fn schemata(directory: &Directory) -> Columns {
    let names = directory.namespaces().iter().map(|namespace| namespace.name.as_str());
    let rows: Vec<_> = names.filter(|name| ![PG_CATALOG, PG_TEMP].contains(name)).collect();
    vec![("SCHEMA_NAME", texts(&rows, Some))]
}

pub(super) fn tables(directory: &Directory) -> Columns {
    let rows = &relations(directory).filter(|relation| relation.kind != RelationKind::Temporary).collect::<Vec<_>>();
    let of_table = |value| texts(rows, |relation| (relation.kind == RelationKind::Table).then_some(value));
    let table_type = |relation: &Relation| match relation.kind {
        _ if is_of_system(relation) => "SYSTEM VIEW",
        RelationKind::View => "VIEW",
        RelationKind::Table | RelationKind::Temporary => "BASE TABLE",
    };
    vec![
        ("TABLE_SCHEMA", texts(rows, |relation| Some(&relation.namespace))),
        ("TABLE_NAME", texts(rows, |relation| Some(&relation.name))),
        ("TABLE_TYPE", texts(rows, |relation| Some(table_type(relation)))),
        ("ENGINE", of_table("Iceberg")),
        ("TABLE_ROWS", integers(rows, |relation| relation.structure.rows)),
        ("DATA_LENGTH", integers(rows, |relation| relation.structure.bytes)),
        ("TABLE_COLLATION", of_table(COLLATION)),
        ("TABLE_COMMENT", texts(rows, |relation| Some(relation.structure.comment.as_deref().unwrap_or_default()))),
    ]
}

pub(super) fn views(directory: &Directory) -> Columns {
    let is_view = |relation: &&Relation| relation.kind == RelationKind::View && !is_of_system(relation);
    let rows = &relations(directory).filter(is_view).collect::<Vec<_>>();
    vec![
        ("TABLE_SCHEMA", texts(rows, |relation| Some(&relation.namespace))),
        ("TABLE_NAME", texts(rows, |relation| Some(&relation.name))),
        ("VIEW_DEFINITION", texts(rows, |relation| relation.structure.sql.as_ref())),
    ]
}

fn is_of_system(relation: &Relation) -> bool {
    [INFORMATION_SCHEMA, NAMESPACE].contains(&relation.namespace.as_str())
}
