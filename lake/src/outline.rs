//! What listings and guards need of a catalog and of its tables. No manifest is read for it.

use std::sync::Arc;

use iceberg::spec::{NestedFieldRef, TableMetadata, Type};

use crate::{Column, Lake, LakeError, TableName};

/// A property of this name, and then a column's, holds that column's tags with commas between them.
pub const TAG_PROPERTY: &str = "icepilot.tag.";
/// Of a table that holds records as they were sent, this property names the table that they were meant for.
pub const RAW_PROPERTY: &str = "icepilot.raw-of";

#[derive(Debug, Default)]
pub struct Listing {
    pub namespaces: Vec<String>,
    pub tables: Vec<TableName>,
    pub views: Vec<TableName>,
}

/// Small enough to keep for every table, however long its history.
#[derive(Debug)]
pub struct Outline {
    pub columns: Vec<Column>,
    pub comment: Option<String>,
    /// From the snapshot's summary, if its writer kept count. Equality deletes are not taken off.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    /// Each is a column's dotted name, and one of its tags.
    pub tags: Vec<(String, String)>,
    /// By [`RAW_PROPERTY`].
    pub raw_of: Option<TableName>,
    /// Every dotted name that a field has or had, with the newest last.
    names: Vec<(String, FieldId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldId {
    /// Of the top-level column that is the field, or holds it.
    pub column: i32,
    pub own: i32,
}

impl Outline {
    pub fn of(metadata: &TableMetadata) -> Self {
        let total = |key: &str| match metadata.current_snapshot() {
            Some(snapshot) => snapshot.summary().additional_properties.get(key)?.parse::<u64>().ok(),
            None => Some(0),
        };
        let mut schemas: Vec<_> = metadata.schemas_iter().collect();
        schemas.sort_by_key(|schema| (schema.schema_id() == metadata.current_schema_id(), schema.schema_id()));
        let mut names = Vec::new();
        for column in schemas.iter().rev().flat_map(|schema| schema.as_struct().fields()) {
            add_names(&column.name, column, column.id, &mut names);
        }
        let mut seen = std::collections::BTreeSet::new();
        names.retain(|entry| seen.insert(entry.clone()));
        names.reverse();
        let tagged =
            metadata.properties().iter().filter_map(|(key, tags)| Some((key.strip_prefix(TAG_PROPERTY)?, tags)));
        let tags = tagged.flat_map(|(column, tags)| tags.split(',').map(|tag| (column.into(), tag.trim().into())));
        Self {
            columns: metadata.current_schema().as_struct().fields().iter().map(Column::new).collect(),
            comment: metadata.properties().get("comment").cloned(),
            rows: total("total-records").map(|rows| rows.saturating_sub(total("total-position-deletes").unwrap_or(0))),
            bytes: total("total-files-size"),
            tags: tags.collect(),
            raw_of: metadata.properties().get(RAW_PROPERTY).and_then(|name| TableName::parse(name)),
            names,
        }
    }

    /// The fields that have or once had this dotted name, in any case.
    pub fn ever_named(&self, name: &str) -> Vec<FieldId> {
        let name = name.to_lowercase();
        self.names.iter().filter(|(own, _)| own.to_lowercase() == name).map(|(_, id)| *id).collect()
    }

    /// The top-level column that has this name, or else had it last.
    pub fn last_named(&self, name: &str) -> Option<i32> {
        self.names.iter().rfind(|(own, id)| own == name && id.own == id.column).map(|(_, id)| id.own)
    }

    /// The field ids of all the top-level columns that it has ever had.
    pub fn all_columns(&self) -> impl Iterator<Item = i32> {
        self.names.iter().filter(|(_, id)| id.own == id.column).map(|(_, id)| id.own)
    }

    /// The names by which [`Self::last_named`] finds a column.
    pub fn names_of(&self, field_id: i32) -> impl Iterator<Item = &str> {
        let own = self.names.iter().filter(move |(_, id)| id.own == field_id).map(|(name, _)| name.as_str());
        own.filter(move |name| self.last_named(name) == Some(field_id))
    }

    /// Roughly the bytes that it holds.
    pub(crate) fn weight(&self) -> u32 {
        (512 + 512 * self.names.len()).try_into().unwrap_or(u32::MAX)
    }
}

fn add_names(name: &str, field: &NestedFieldRef, column: i32, names: &mut Vec<(String, FieldId)>) {
    names.push((name.into(), FieldId { column, own: field.id }));
    let children = match field.field_type.as_ref() {
        Type::Struct(members) => members.fields().iter().collect(),
        Type::Map(map) => vec![&map.key_field, &map.value_field],
        Type::List(list) => vec![&list.element_field],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    };
    for child in children {
        add_names(&format!("{name}.{}", child.name), child, column, names);
    }
}

impl Lake {
    pub async fn listing(&self, catalog: &str) -> Result<Arc<Listing>, LakeError> {
        let attached = self.attached(catalog)?;
        attached.catalog.listing(attached.refresh).await
    }

    pub async fn outline(&self, name: &TableName) -> Result<Option<Arc<Outline>>, LakeError> {
        let attached = self.attached(&name.catalog)?;
        attached.catalog.outline(name, attached.patience()).await
    }
}
