//! Partition specs and sort orders, from the terms that people write.

use iceberg::spec::{
    FormatVersion, NullOrder, Schema, SortDirection, SortField, SortOrder, TableMetadata, Transform,
    UnboundPartitionField, UnboundPartitionSpec,
};

use super::columns;
use crate::LakeError;

/// A transform of a column, or of a member of a struct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub path: Vec<String>,
    pub transform: Transform,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortTerm {
    pub term: Term,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Term {
    fn source_id(&self, schema: &Schema) -> Result<i32, LakeError> {
        let (field, name) = (columns::find(schema, &self.path)?, self.path.join("."));
        // Only what lies outside every list and map has one value a row, and an accessor.
        if schema.accessor_by_field_id(field.id).is_none() || self.transform.result_type(&field.field_type).is_err() {
            let (transform, kind) = (self.transform, &field.field_type);
            return Err(LakeError::Invalid(format!("{transform} can't be taken of column \"{name}\", of type {kind}")));
        }
        Ok(field.id)
    }

    /// As Iceberg's Java library would name it.
    fn field_name(&self) -> String {
        let column = self.path.join(".");
        match self.transform {
            Transform::Identity => column,
            Transform::Bucket(count) => format!("{column}_bucket_{count}"),
            Transform::Truncate(width) => format!("{column}_trunc_{width}"),
            Transform::Void => format!("{column}_null"),
            other => format!("{column}_{other}"),
        }
    }
}

pub(super) fn add_partition_field(
    fields: &mut Vec<UnboundPartitionField>,
    schema: &Schema,
    term: &Term,
    name: Option<&str>,
) -> Result<(), LakeError> {
    let (source_id, name) = (term.source_id(schema)?, name.map_or_else(|| term.field_name(), String::from));
    if fields.iter().any(|field| (field.source_id, field.transform) == (source_id, term.transform)) {
        return Err(LakeError::Invalid(format!("the table is already partitioned by \"{}\"", term.field_name())));
    }

    fields.push(UnboundPartitionField { source_id, field_id: None, name, transform: term.transform });
    Ok(())
}

/// Where `term` stands in a spec. It may also be a partition field's name.
pub(super) fn position(fields: &[UnboundPartitionField], schema: &Schema, term: &Term) -> Result<usize, LakeError> {
    let source_id = columns::find(schema, &term.path).ok().map(|field| field.id);
    let is_it = |field: &UnboundPartitionField| {
        Some(field.source_id) == source_id && field.transform == term.transform
            || term.transform == Transform::Identity
                && field.transform != Transform::Void
                && field.name == term.field_name()
    };
    let missing = || LakeError::Invalid(format!("the table is not partitioned by \"{}\"", term.field_name()));
    fields.iter().position(is_it).ok_or_else(missing)
}

pub(super) fn spec(fields: Vec<UnboundPartitionField>) -> iceberg::Result<UnboundPartitionSpec> {
    Ok(UnboundPartitionSpec::builder().add_partition_fields(fields)?.build())
}

/// A spec to follow those of `table`. From version 2, a field that the table has had before gets its old id back.
pub(super) fn next_spec(
    table: &TableMetadata,
    version: FormatVersion,
    schema: &Schema,
    mut fields: Vec<UnboundPartitionField>,
) -> iceberg::Result<UnboundPartitionSpec> {
    let mut last_id = table.last_partition_id();
    for field in fields.iter_mut().filter(|field| field.field_id.is_none()) {
        let mut known = table.partition_specs_iter().flat_map(|spec| spec.fields());
        let known = known.find(|known| (known.source_id, known.transform) == (field.source_id, field.transform));
        field.field_id = known.filter(|_| version > FormatVersion::V1).map(|known| known.field_id).or_else(|| {
            last_id += 1;
            Some(last_id)
        });
    }
    spec(fields.iter().filter(|field| field.transform != Transform::Void).cloned().collect())?.bind(schema.clone())?;
    let spec_id = table.partition_specs_iter().map(|spec| spec.spec_id() + 1).max();
    Ok(serde_json::from_value(serde_json::json!({ "spec-id": spec_id, "fields": fields }))?)
}

pub(super) fn sort_order(schema: &Schema, terms: &[SortTerm]) -> Result<SortOrder, LakeError> {
    let field = |SortTerm { term, descending, nulls_first }: &SortTerm| {
        Ok(SortField {
            source_id: term.source_id(schema)?,
            transform: term.transform,
            direction: if *descending { SortDirection::Descending } else { SortDirection::Ascending },
            null_order: if *nulls_first { NullOrder::First } else { NullOrder::Last },
        })
    };
    let fields: Vec<_> = terms.iter().map(field).collect::<Result<_, LakeError>>()?;
    // Id 0 is kept for no order. A table that has this one already gives it its own id.
    Ok(SortOrder { order_id: i64::from(!fields.is_empty()), fields })
}
