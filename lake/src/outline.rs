//! What a listing shows of a catalog and of its tables. No manifest is read for it.

use std::sync::Arc;

use iceberg::spec::TableMetadata;

use crate::{Column, Lake, LakeError, Table, TableName};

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
    /// Every name that a column has or had, with its field id.
    names: Vec<(String, i32)>,
}

impl Outline {
    pub(crate) fn of(metadata: &TableMetadata) -> Self {
        let total = |key: &str| match metadata.current_snapshot() {
            Some(snapshot) => snapshot.summary().additional_properties.get(key)?.parse::<u64>().ok(),
            None => Some(0),
        };
        let fields = metadata.schemas_iter().flat_map(|schema| schema.as_struct().fields());
        let mut names: Vec<_> = fields.map(|field| (field.name.clone(), field.id)).collect();
        names.sort();
        names.dedup();
        Self {
            columns: metadata.current_schema().as_struct().fields().iter().map(Column::new).collect(),
            comment: metadata.properties().get("comment").cloned(),
            rows: total("total-records").map(|rows| rows.saturating_sub(total("total-position-deletes").unwrap_or(0))),
            bytes: total("total-files-size"),
            names,
        }
    }

    /// Whether `column` has or once had this name, in any case.
    pub fn was_ever_named(&self, column: &Column, name: &str) -> bool {
        self.names.iter().any(|(own, field_id)| *field_id == column.field_id && own.eq_ignore_ascii_case(name))
    }

    /// Roughly the bytes that it holds.
    pub(crate) fn weight(&self) -> u32 {
        (512 + 512 * self.names.len()).try_into().unwrap_or(u32::MAX)
    }
}

impl Table {
    pub fn outline(&self) -> Outline {
        Outline::of(&self.metadata)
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
