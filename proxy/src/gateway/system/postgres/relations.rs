//! The relations of `pg_catalog` about schemas, tables, views and their columns.

use arrow::array::ArrayRef;
use icepilot_sql::catalog::{
    Attribute, BuiltinType, Directory, INFORMATION_SCHEMA, PG_CATALOG, Relation, RelationKind, builtin_type,
};
use icepilot_types::Type;

use crate::gateway::system::{Columns, booleans, floats, integers, oids, texts};

const PAGE_BYTES: u64 = 8192;
const HEAP: u32 = 2;

/// A column, in its place.
pub(super) struct Placed<'d> {
    pub relation: &'d Relation,
    pub number: usize,
    pub column: &'d Attribute,
}

impl Placed<'_> {
    pub fn ty(&self) -> Option<&'static BuiltinType> {
        builtin_type(self.column.ty.oid())
    }
}

pub(super) fn all_columns(directory: &Directory) -> Vec<Placed<'_>> {
    let mut all = Vec::new();
    for relation in directory.relations() {
        for (column, number) in relation.structure.columns.iter().zip(1..) {
            all.push(Placed { relation, number, column });
        }
    }
    all
}

pub(super) fn views(directory: &Directory) -> Vec<&Relation> {
    directory.relations().iter().filter(|relation| relation.kind == RelationKind::View).collect()
}

pub(super) fn pg_namespace(directory: &Directory) -> Columns {
    let rows = directory.namespaces();
    vec![
        ("oid", integers(rows, |namespace| Some(namespace.oid))),
        ("nspname", texts(rows, |namespace| Some(&namespace.name))),
    ]
}

pub(super) fn pg_class(directory: &Directory) -> Columns {
    let rows = directory.relations();
    let is_view = |relation: &Relation| relation.kind == RelationKind::View;
    let pages = |relation: &Relation| relation.structure.bytes.unwrap_or(0).div_ceil(PAGE_BYTES).min(i32::MAX as u64);
    vec![
        ("oid", integers(rows, |relation| Some(relation.oid))),
        ("relname", texts(rows, |relation| Some(&relation.name))),
        ("relnamespace", integers(rows, |relation| Some(relation.namespace_oid))),
        ("relam", integers(rows, |relation| Some(if is_view(relation) { 0 } else { HEAP }))),
        ("relpages", integers(rows, |relation| Some(pages(relation)))),
        ("reltuples", floats(rows, |relation| Some(relation.structure.rows.map_or(-1.0, |rows| rows as f64)))),
        (
            "relpersistence",
            texts(rows, |relation| Some(if relation.kind == RelationKind::Temporary { "t" } else { "p" })),
        ),
        ("relkind", texts(rows, |relation| Some(if is_view(relation) { "v" } else { "r" }))),
        ("relnatts", integers(rows, |relation| Some(relation.structure.columns.len()))),
    ]
}

pub(super) fn pg_attribute(_: &Directory, rows: &[Placed], name: &str) -> Option<ArrayRef> {
    let is_array = |ty: &Type| matches!(ty, Type::Array(_)) && !ty.is_json();
    Some(match name {
        "attrelid" => integers(rows, |row| Some(row.relation.oid)),
        "attname" => texts(rows, |row| Some(&row.column.name)),
        "atttypid" => integers(rows, |row| Some(row.column.ty.oid())),
        "attlen" => integers(rows, |row| Some(row.ty()?.length)),
        "attnum" => integers(rows, |row| Some(row.number)),
        "attndims" => integers(rows, |row| Some(is_array(&row.column.ty))),
        "atttypmod" => integers(rows, |row| Some(row.column.ty.modifier())),
        "attbyval" => booleans(rows, |row| row.ty().is_some_and(BuiltinType::is_by_value)),
        "attalign" => texts(rows, |row| Some(row.ty()?.align.to_string())),
        "attstorage" => texts(rows, |row| Some(row.ty()?.storage.to_string())),
        "attnotnull" => booleans(rows, |row| row.column.required),
        "atthasdef" => booleans(rows, |row| row.column.default.is_some()),
        "attcollation" => integers(rows, |row| Some(row.ty()?.collation)),
        _ => return None,
    })
}

pub(super) fn pg_attrdef(directory: &Directory) -> Columns {
    let mut rows = all_columns(directory);
    rows.retain(|row| row.column.default.is_some());
    let owners: Vec<_> = rows.iter().map(|row| row.relation.oid.to_string()).collect();
    let names = owners.iter().zip(&rows).map(|(owner, row)| [owner.as_str(), row.column.name.as_str()]);
    let oids = oids::assign(names, oids::LASTING);
    vec![
        ("oid", integers(&oids, |oid| Some(*oid))),
        ("adrelid", integers(&rows, |row| Some(row.relation.oid))),
        ("adnum", integers(&rows, |row| Some(row.number))),
        ("adbin", texts(&rows, |row| row.column.default.as_ref())),
    ]
}

pub(super) fn pg_description(directory: &Directory) -> Columns {
    let own = directory.relations().iter().map(|relation| (relation.oid, 0, &relation.structure.comment));
    let columns = all_columns(directory).into_iter().map(|row| (row.relation.oid, row.number, &row.column.comment));
    let rows: Vec<_> = own.chain(columns).filter(|(_, _, comment)| comment.is_some()).collect();
    vec![
        ("objoid", integers(&rows, |(oid, _, _)| Some(*oid))),
        ("objsubid", integers(&rows, |(_, number, _)| Some(*number))),
        ("description", texts(&rows, |(_, _, comment)| comment.as_ref())),
    ]
}

pub(super) fn pg_tables(directory: &Directory) -> Columns {
    let rows = &tables(directory);
    vec![
        ("schemaname", texts(rows, |relation| Some(&relation.namespace))),
        ("tablename", texts(rows, |relation| Some(&relation.name))),
    ]
}

pub(super) fn pg_views(directory: &Directory) -> Columns {
    let rows = &views(directory);
    vec![
        ("schemaname", texts(rows, |relation| Some(&relation.namespace))),
        ("viewname", texts(rows, |relation| Some(&relation.name))),
        ("definition", texts(rows, |relation| relation.structure.sql.as_ref())),
    ]
}

pub(super) fn pg_stat_all_tables(directory: &Directory) -> Columns {
    statistics(&tables(directory))
}

pub(super) fn pg_stat_user_tables(directory: &Directory) -> Columns {
    let mut rows = tables(directory);
    rows.retain(|relation| ![PG_CATALOG, INFORMATION_SCHEMA].contains(&relation.namespace.as_str()));
    statistics(&rows)
}

fn statistics(rows: &[&Relation]) -> Columns {
    vec![
        ("relid", integers(rows, |relation| Some(relation.oid))),
        ("schemaname", texts(rows, |relation| Some(&relation.namespace))),
        ("relname", texts(rows, |relation| Some(&relation.name))),
        ("n_live_tup", integers(rows, |relation| relation.structure.rows)),
    ]
}

fn tables(directory: &Directory) -> Vec<&Relation> {
    directory.relations().iter().filter(|relation| relation.kind != RelationKind::View).collect()
}
