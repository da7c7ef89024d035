//! Where a file has each of a table's fields: <https://iceberg.apache.org/spec/#column-projection>.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, SchemaRef};
use datafusion::common::ScalarValue;
use iceberg::spec::{self, MappedField, NestedFieldRef, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::bounds::identity_value;
use crate::{Feature, LakeError, LiveFile, MetadataColumn, Table, schema};

/// How some fields are to be read from one file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    /// With the names that the file's writer gave.
    pub schema: SchemaRef,
    pub origins: Vec<Origin>,
    pub has_int96: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The file lacks the field, so this is its partition value, its initial default or NULL.
    Constant(ScalarValue),
    /// `position` counts among the field's siblings in the file.
    Stored { position: usize, shape: Shape },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Primitive,
    /// For each member that is wanted.
    Struct(Vec<Origin>),
    List(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
}

/// The names under which files without field ids store each field.
pub(crate) struct NameMapping(HashMap<i32, Vec<String>>);

/// The columns of a file, or the members of one of its structs.
pub(crate) struct StoredFields {
    fields: Fields,
    ids: Vec<Option<i32>>,
}

impl Table {
    /// Takes columns, metadata columns and equality keys, which may be dropped or nested.
    ///
    /// A nested key comes as its top-level column, with only the members on the way to it, and a constant met on that
    /// way is the key's own value. Positions and inherited lineage come as NULL, for the caller to fill in.
    pub async fn origins(&self, file: &LiveFile, field_ids: &[i32]) -> Result<Stored, LakeError> {
        let footer = self.footer(file).await?;
        let origin = |id: &i32| footer.fields.origin(self, file, &self.known_path(*id, file)?);
        let origins = field_ids.iter().map(origin).collect::<Result<_, _>>()?;
        Ok(Stored { schema: footer.stored.clone(), origins, has_int96: footer.has_int96 })
    }

    pub(crate) fn known_path(&self, field_id: i32, file: &LiveFile) -> Result<Vec<NestedFieldRef>, LakeError> {
        let unknown =
            || LakeError::corrupt(file.location(), format!("the table never had a column with id {field_id}"));
        self.path_to(field_id).ok_or_else(unknown)
    }
}

impl NameMapping {
    pub fn parse(json: &str) -> Option<Self> {
        let mapping: spec::NameMapping = serde_json::from_str(json).ok()?;
        let mut names = HashMap::new();
        let mut pending: Vec<&MappedField> = mapping.fields().iter().collect();
        while let Some(field) = pending.pop() {
            names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
            pending.extend(field.fields().iter().map(AsRef::as_ref));
        }
        Some(Self(names))
    }
}

impl StoredFields {
    pub fn new(fields: &Fields) -> Self {
        Self { fields: fields.clone(), ids: fields.iter().map(|field| id_of(field)).collect() }
    }

    /// Finds the last field of `path`, inside the structs before it.
    pub fn origin(&self, table: &Table, file: &LiveFile, path: &[NestedFieldRef]) -> Result<Origin, LakeError> {
        let (first, last) = (&path[0], &path[path.len() - 1]);
        let constant = |value: Option<ScalarValue>| value.map(Origin::Constant).ok_or_else(|| mismatch(file, last));
        let data_type = || {
            let feature = |kind| Feature::ColumnType { column: last.name.clone(), kind };
            schema::to_arrow(&last.field_type).map_err(|kind| LakeError::unsupported(table.name(), feature(kind)))
        };
        let position = match self.ids.iter().position(|id| *id == Some(first.id)) {
            _ if first.id == MetadataColumn::File.field_id() => return constant(Some(file.location().into())),
            Some(position) => Some(position),
            None => match identity_value(table, file, last.id) {
                Some(Some(value)) => return constant(schema::primitive_scalar(value, &data_type()?)),
                Some(None) => return constant(schema::null(&data_type()?)),
                None => self.position_by_name(table, file, first.id)?,
            },
        };
        let Some(position) = position else {
            let has_default = path.iter().all(|field| field.initial_default.is_some());
            return constant(if has_default { schema::initial_default(last) } else { schema::null(&data_type()?) });
        };
        let shape = match (self.fields[position].data_type(), &path[1..]) {
            (stored, []) => shape(table, file, stored, first)?,
            (DataType::Struct(members), rest) => Shape::Struct(vec![Self::new(members).origin(table, file, rest)?]),
            _ => return Err(mismatch(file, first)),
        };
        Ok(Origin::Stored { position, shape })
    }

    fn position_by_name(&self, table: &Table, file: &LiveFile, field_id: i32) -> Result<Option<usize>, LakeError> {
        match &table.name_mapping {
            Some(mapping) => {
                let names = mapping.0.get(&field_id).map_or(&[][..], Vec::as_slice);
                let mut stored = self.fields.iter().zip(&self.ids);
                Ok(stored.position(|(field, id)| id.is_none() && names.contains(field.name())))
            }
            None if self.ids.iter().all(Option::is_none) => {
                Err(LakeError::unsupported(file.location(), Feature::NoFieldIds))
            }
            None => Ok(None),
        }
    }
}

fn shape(table: &Table, file: &LiveFile, stored: &DataType, wanted: &NestedFieldRef) -> Result<Shape, LakeError> {
    let inner = |stored: &FieldRef, wanted| shape(table, file, stored.data_type(), wanted).map(Box::new);
    Ok(match (stored, wanted.field_type.as_ref()) {
        (DataType::Struct(stored), Type::Struct(members)) => {
            let stored = StoredFields::new(stored);
            let origin = |member| stored.origin(table, file, std::slice::from_ref(member));
            Shape::Struct(members.fields().iter().map(origin).collect::<Result<_, _>>()?)
        }
        (DataType::List(element), Type::List(list)) => Shape::List(inner(element, &list.element_field)?),
        (DataType::Map(entries, _), Type::Map(map)) if let Some((key, value)) = key_and_value(entries) => {
            Shape::Map(inner(key, &map.key_field)?, inner(value, &map.value_field)?)
        }
        (stored, Type::Primitive(_)) if !stored.is_nested() => Shape::Primitive,
        _ => return Err(mismatch(file, wanted)),
    })
}

/// Whether ids, names, order and types all agree, at every depth.
pub(super) fn are_same<'a>(stored: &Fields, wanted: impl ExactSizeIterator<Item = &'a NestedFieldRef>) -> bool {
    stored.len() == wanted.len()
        && stored.iter().zip(wanted).all(|(stored, wanted)| {
            id_of(stored) == Some(wanted.id) && *stored.name() == wanted.name && has_same_type(stored, wanted)
        })
}

fn has_same_type(stored: &Field, wanted: &NestedFieldRef) -> bool {
    match (stored.data_type(), wanted.field_type.as_ref()) {
        (DataType::Struct(stored), Type::Struct(members)) => are_same(stored, members.fields().iter()),
        (DataType::List(element), Type::List(list)) => has_same_type(element, &list.element_field),
        (DataType::Map(entries, _), Type::Map(map)) => key_and_value(entries)
            .is_some_and(|(key, value)| has_same_type(key, &map.key_field) && has_same_type(value, &map.value_field)),
        (stored, wanted) => wanted.is_primitive() && schema::to_arrow(wanted).as_ref() == Ok(stored),
    }
}

pub(super) fn key_and_value(entries: &Field) -> Option<(&FieldRef, &FieldRef)> {
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some((fields.first()?, fields.get(1)?))
}

fn id_of(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn mismatch(file: &LiveFile, field: &NestedFieldRef) -> LakeError {
    LakeError::corrupt(file.location(), format!("its values of \"{}\" are not of that column's type", field.name))
}
