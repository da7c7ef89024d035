//! Fields of a schema, at any depth: making them, finding them and changing them.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use iceberg::spec::{FormatVersion, Literal, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type};

use super::types::{self, FieldIds};
use super::{NewColumn, invalid};
use crate::LakeError;

/// Readers take these names for the columns that Iceberg adds to every table.
const RESERVED_NAMES: [&str; 7] =
    ["_file", "_pos", "_deleted", "_spec_id", "_partition", "_row_id", "_last_updated_sequence_number"];

pub(super) fn field(column: &NewColumn, ids: &mut FieldIds, version: FormatVersion) -> Result<NestedField, LakeError> {
    let NewColumn { name, data_type, required, default, comment } = column;
    let id = ids.next();
    let kind = types::from_arrow(data_type, ids)
        .ok_or_else(|| LakeError::Invalid(format!("no Iceberg type holds column \"{name}\", of type {data_type}")))?;
    let default = default.as_ref().map(|value| default_value(name, value, version)).transpose()?;
    let field = NestedField::new(id, allowed_name(name)?, kind, *required);
    Ok(NestedField { doc: comment.clone(), initial_default: default.clone(), write_default: default, ..field })
}

pub(super) fn allowed_name(name: &str) -> Result<&str, LakeError> {
    if RESERVED_NAMES.contains(&name) {
        return Err(LakeError::Invalid(format!("column name \"{name}\" is reserved by Iceberg")));
    }
    Ok(name)
}

pub(super) fn default_value(column: &str, value: &ScalarValue, version: FormatVersion) -> Result<Literal, LakeError> {
    if version < FormatVersion::V3 {
        let message = format!("a default for column \"{column}\" needs the table property 'format-version' = '3'");
        return Err(LakeError::Invalid(message));
    }
    let unfit = || LakeError::Invalid(format!("the default for column \"{column}\" must be a single, finite value"));
    types::literal(value).ok_or_else(unfit)
}

pub(super) fn schema(
    fields: Vec<NestedFieldRef>,
    identifier_ids: impl IntoIterator<Item = i32>,
) -> Result<Schema, LakeError> {
    check_siblings(&fields)?;
    Schema::builder().with_fields(fields).with_identifier_field_ids(identifier_ids).build().map_err(invalid)
}

/// A path goes into a list by `element`, and into a map by `key` or `value`.
pub(super) fn find<'s>(schema: &'s Schema, path: &[String]) -> Result<&'s NestedFieldRef, LakeError> {
    let (mut fields, mut found) = (schema.as_struct().fields().iter().collect::<Vec<_>>(), None);
    for name in path {
        found = fields.into_iter().find(|field| field.name == *name);
        fields = found.map(|field| children(&field.field_type)).unwrap_or_default();
    }
    found.ok_or_else(|| LakeError::NoSuchColumn(path.join(".")))
}

/// The field's own id, and those of all that it holds.
pub(super) fn ids_within(field: &NestedField) -> Vec<i32> {
    children(&field.field_type).into_iter().flat_map(|child| ids_within(child)).chain([field.id]).collect()
}

/// Calls `change` with the field at `path`.
pub(super) fn edit<T>(
    fields: Vec<&mut NestedFieldRef>,
    path: &[String],
    change: impl FnOnce(&mut NestedField) -> Result<T, LakeError>,
) -> Result<T, LakeError> {
    let missing = || LakeError::NoSuchColumn(path.join("."));
    let (name, rest) = path.split_first().ok_or_else(missing)?;
    let field = Arc::make_mut(fields.into_iter().find(|field| field.name == *name).ok_or_else(missing)?);
    match field.field_type.as_mut() {
        _ if rest.is_empty() => change(field),
        Type::Struct(members) => edit_struct(members, |members| edit(members.iter_mut().collect(), rest, change)),
        Type::List(list) => edit(vec![&mut list.element_field], rest, change),
        // The spec forbids whatever could make two keys equal.
        Type::Map(_) if rest[0] == "key" => Err(LakeError::Invalid(format!("the keys of map \"{name}\" can't change"))),
        Type::Map(map) => edit(vec![&mut map.value_field], rest, change),
        _ => Err(missing()),
    }
}

/// Calls `change` with the members of the struct at `parent`, or with the columns if that is empty.
pub(super) fn edit_members(
    columns: &mut Vec<NestedFieldRef>,
    parent: &[String],
    change: impl FnOnce(&mut Vec<NestedFieldRef>),
) -> Result<(), LakeError> {
    let change = |members: &mut Vec<NestedFieldRef>| {
        change(members);
        Ok(())
    };
    if parent.is_empty() {
        return change(columns);
    }
    edit(columns.iter_mut().collect(), parent, |field| match field.field_type.as_mut() {
        Type::Struct(members) => edit_struct(members, change),
        _ => Err(LakeError::Invalid(format!("column \"{}\" is not a struct", parent.join(".")))),
    })
}

/// <https://iceberg.apache.org/spec/#schema-evolution>
pub(super) fn is_promotion(from: &PrimitiveType, to: &PrimitiveType, version: FormatVersion) -> bool {
    use PrimitiveType::{Date, Decimal, Double, Float, Int, Long, Timestamp};
    match (from, to) {
        (Int, Long) | (Float, Double) => true,
        (Decimal { precision, scale }, Decimal { precision: wider, scale: same }) => {
            precision <= wider && scale == same
        }
        (Date, Timestamp) => version >= FormatVersion::V3,
        _ => from == to,
    }
}

fn edit_struct<T>(
    kind: &mut StructType,
    change: impl FnOnce(&mut Vec<NestedFieldRef>) -> Result<T, LakeError>,
) -> Result<T, LakeError> {
    let mut members = kind.fields().to_vec();
    let outcome = change(&mut members)?;
    check_siblings(&members)?;
    *kind = StructType::new(members);
    Ok(outcome)
}

fn check_siblings(fields: &[NestedFieldRef]) -> Result<(), LakeError> {
    let mut names = HashSet::new();
    match fields.iter().find(|field| !names.insert(&field.name)) {
        Some(again) => Err(LakeError::ColumnExists(again.name.clone())),
        None if fields.is_empty() => Err(LakeError::Invalid("a table or a struct needs at least one column".into())),
        None => Ok(()),
    }
}

fn children(kind: &Type) -> Vec<&NestedFieldRef> {
    match kind {
        Type::Struct(members) => members.fields().iter().collect(),
        Type::List(list) => vec![&list.element_field],
        Type::Map(map) => vec![&map.key_field, &map.value_field],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}
