//! A version of a table as another engine finds it: by its snapshot's id, and so with the schema of that time.

use datafusion::common::ScalarValue;
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema, Transform, Type};

use crate::{Column, Origin, Shape, Table, schema};

pub struct Pinned<'a> {
    pub snapshot_id: i64,
    table: &'a Table,
    schema: &'a Schema,
}

impl Table {
    /// `None` if no snapshot holds just this version's rows: nothing was ever committed, or a transaction has added
    /// its own changes.
    pub fn pinned(&self) -> Option<Pinned<'_>> {
        let snapshot = self.snapshot().filter(|_| !self.is_preview)?;
        let schema = match snapshot.schema_id() {
            Some(id) => self.metadata.schema_by_id(id)?,
            None => self.metadata.current_schema(),
        };
        Some(Pinned { snapshot_id: snapshot.snapshot_id(), table: self, schema })
    }
}

impl Pinned<'_> {
    pub fn format_version(&self) -> u8 {
        self.table.metadata.format_version() as u8
    }

    /// Those that the engine sees.
    pub fn columns(&self) -> Vec<Column> {
        self.schema.as_struct().fields().iter().map(Column::new).collect()
    }

    /// Those of the table's current schema, which the engine loads too.
    pub fn current_columns(&self) -> Vec<Column> {
        self.table.metadata.current_schema().as_struct().fields().iter().map(Column::new).collect()
    }

    /// Where one of this version's columns is among [`Self::columns`]. `None` if its values are out of reach.
    pub fn origin(&self, column: &Column) -> Option<Origin> {
        self.find(self.schema.as_struct().fields(), &column.field)
    }

    /// Whether one of [`Self::columns`], or a member within it, has since been renamed or dropped.
    pub fn has_lost_its_name(&self, column: &Column) -> bool {
        let current = self.table.metadata.current_schema();
        let differs =
            |leaf: &NestedFieldRef| self.schema.name_by_field_id(leaf.id) != current.name_by_field_id(leaf.id);
        schema::leaves(&column.field).into_iter().any(differs)
    }

    /// Whether a decimal in `column` has ever had another precision, so that files may store it otherwise.
    pub fn has_widened_decimal(&self, column: &Column) -> bool {
        let is_decimal =
            |leaf: &&NestedFieldRef| matches!(*leaf.field_type, Type::Primitive(PrimitiveType::Decimal { .. }));
        schema::leaves(&column.field).into_iter().filter(is_decimal).any(|leaf| {
            let mut versions = self.table.metadata.schemas_iter().filter_map(|schema| schema.field_by_id(leaf.id));
            versions.any(|version| version.field_type != leaf.field_type)
        })
    }

    /// Whether some data file is in a partition of the rows where `column`, or a member within it, is NULL.
    pub fn has_null_partition(&self, column: &Column) -> bool {
        let leaves = schema::leaves(&column.field);
        self.table.metadata.partition_specs_iter().any(|spec| {
            spec.fields().iter().enumerate().any(|(position, field)| {
                let mut files = self.table.data_files().iter().filter(|file| file.spec_id == spec.spec_id());
                field.transform != Transform::Void
                    && leaves.iter().any(|leaf| leaf.id == field.source_id)
                    && files.any(|file| file.data.partition().fields().get(position).is_some_and(Option::is_none))
            })
        })
    }

    fn find(&self, siblings: &[NestedFieldRef], wanted: &NestedField) -> Option<Origin> {
        let Some(position) = siblings.iter().position(|field| field.id == wanted.id) else {
            return self.added_since(wanted).map(Origin::Constant);
        };
        Some(Origin::Stored { position, shape: self.shape(&siblings[position], wanted)? })
    }

    /// `None` for one that was dropped and brought back, whose values files may still hold.
    fn added_since(&self, field: &NestedField) -> Option<ScalarValue> {
        let mut earlier =
            self.table.metadata.schemas_iter().filter(|other| other.schema_id() < self.schema.schema_id());
        let was_known = earlier.any(|other| other.field_by_id(field.id).is_some());
        let is_stored = || self.table.data_files().iter().any(|file| file.data.column_sizes().contains_key(&field.id));
        if was_known || is_stored() { None } else { schema::initial_default(field) }
    }

    fn shape(&self, stored: &NestedField, wanted: &NestedField) -> Option<Shape> {
        let inner = |stored: &NestedField, wanted: &NestedField| self.shape(stored, wanted).map(Box::new);
        Some(match (stored.field_type.as_ref(), wanted.field_type.as_ref()) {
            (Type::Primitive(_), Type::Primitive(_)) => Shape::Primitive,
            (Type::Struct(stored), Type::Struct(wanted)) => {
                let members = wanted.fields().iter().map(|member| self.find(stored.fields(), member));
                Shape::Struct(members.collect::<Option<_>>()?)
            }
            (Type::List(stored), Type::List(wanted)) => {
                Shape::List(inner(&stored.element_field, &wanted.element_field)?)
            }
            (Type::Map(stored), Type::Map(wanted)) => Shape::Map(
                inner(&stored.key_field, &wanted.key_field)?,
                inner(&stored.value_field, &wanted.value_field)?,
            ),
            _ => return None,
        })
    }
}
