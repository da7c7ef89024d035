//! Expressions that make a table's values from a file's row, whose columns are known by position.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use icepilot_lake::{LiveFile, MetadataColumn, Origin, Shape};

use super::{Output, cast};

/// The expressions for one file. Its constants stand in them as `file.v0` and so on, so that files can share them.
pub(super) struct Row<'a> {
    pub file: &'a LiveFile,
    pub stored: &'a [FieldRef],
    pub constants: Vec<ScalarValue>,
}

/// The file's row, or a struct within it.
#[derive(Clone, Copy)]
struct Parent<'a> {
    sql: Option<&'a str>,
    stored: &'a [FieldRef],
}

impl Row<'_> {
    pub fn column(&mut self, output: &Output, origin: &Origin) -> String {
        let value = self.value(Parent { sql: None, stored: self.stored }, origin, output.data_type);
        // https://iceberg.apache.org/spec/#row-lineage
        match output.column.metadata() {
            None | Some(MetadataColumn::File) => value,
            Some(MetadataColumn::Position) => "stored.file_row_number".into(),
            Some(MetadataColumn::RowId) => {
                format!("coalesce({value}, {} + stored.file_row_number)", self.constant(self.file.first_row_id.into()))
            }
            Some(MetadataColumn::LastUpdatedSequenceNumber) => {
                format!("coalesce({value}, {})", self.constant(self.file.inherited_sequence_number().into()))
            }
        }
    }

    /// The key of an equality delete, which may lie within structs.
    pub fn key(&mut self, origin: &Origin, wanted: &DataType) -> String {
        self.key_in(Parent { sql: None, stored: self.stored }, origin, wanted)
    }

    pub fn constant(&mut self, value: ScalarValue) -> String {
        if value.is_null() {
            return cast("NULL", &value.data_type());
        }
        self.constants.push(value);
        format!("file.v{}", self.constants.len() - 1)
    }

    fn key_in(&mut self, parent: Parent, origin: &Origin, wanted: &DataType) -> String {
        match origin {
            Origin::Stored { position, shape: Shape::Struct(members) } if let [member] = &members[..] => {
                let (sql, stored) = (parent.child(*position), children(parent.stored[*position].data_type()));
                unless_null(&sql, &self.key_in(Parent { sql: Some(&sql), stored }, member, wanted))
            }
            _ => self.value(parent, origin, wanted),
        }
    }

    fn value(&mut self, parent: Parent, origin: &Origin, wanted: &DataType) -> String {
        match origin {
            Origin::Constant(value) if value.is_null() => cast("NULL", wanted),
            Origin::Constant(value) => cast(&self.constant(value.clone()), wanted),
            Origin::Stored { position, shape } => {
                self.reshaped(&parent.child(*position), shape, parent.stored[*position].data_type(), wanted)
            }
        }
    }

    fn reshaped(&mut self, sql: &str, shape: &Shape, stored: &DataType, wanted: &DataType) -> String {
        let mut child = |sql: &str, shape: &Shape, position: usize| {
            self.reshaped(sql, shape, children(stored)[position].data_type(), children(wanted)[position].data_type())
        };
        // An inner lambda's parameter hides an outer one's, which its body has no use for.
        let sql = match shape {
            _ if needs_only_a_cast(shape, stored, wanted) => sql.into(),
            Shape::Primitive if is_text(wanted) => format!("decode(CAST({sql} AS blob))"),
            Shape::Primitive => format!("encode({sql})"),
            Shape::List(element) => format!("list_transform({sql}, lambda item: {})", child("item", element, 0)),
            Shape::Map(key, value) => {
                let (key, value) =
                    (child("struct_extract_at(item, 1)", key, 0), child("struct_extract_at(item, 2)", value, 1));
                format!("map_from_entries(list_transform(map_entries({sql}), lambda item: row({key}, {value})))")
            }
            Shape::Struct(members) => {
                let parent = Parent { sql: Some(sql), stored: children(stored) };
                let pairs = members.iter().zip(children(wanted));
                let members: Vec<_> =
                    pairs.map(|(origin, field)| self.value(parent, origin, field.data_type())).collect();
                unless_null(sql, &format!("row({})", members.join(", ")))
            }
        };
        cast(&sql, wanted)
    }
}

impl Parent<'_> {
    fn child(&self, position: usize) -> String {
        match self.sql {
            None => format!("stored.c{position}"),
            Some(sql) => format!("struct_extract_at({sql}, {})", position + 1),
        }
    }
}

/// A struct's members, a list's element, or a map's key and value.
pub(super) fn children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(members) => members,
        DataType::List(element) | DataType::LargeList(element) => std::slice::from_ref(element),
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => &[],
    }
}

/// A cast matches members by name, and between text and bytes it escapes.
fn needs_only_a_cast(shape: &Shape, stored: &DataType, wanted: &DataType) -> bool {
    let (stored_children, wanted_children) = (children(stored), children(wanted));
    let child = |shape: &Shape, at: usize| {
        needs_only_a_cast(shape, stored_children[at].data_type(), wanted_children[at].data_type())
    };
    match shape {
        Shape::Primitive => stored.is_null() || is_text(stored) == is_text(wanted),
        Shape::List(element) => child(element, 0),
        Shape::Map(key, value) => child(key, 0) && child(value, 1),
        Shape::Struct(members) => {
            let is_in_place = |(at, origin): (usize, &Origin)| {
                matches!(origin, Origin::Stored { position, shape } if *position == at && child(shape, at))
                    && stored_children[at].name() == wanted_children[at].name()
            };
            members.len() == stored_children.len() && members.iter().enumerate().all(is_in_place)
        }
    }
}

fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

fn unless_null(parent: &str, value: &str) -> String {
    format!("CASE WHEN {parent} IS NOT NULL THEN {value} END")
}
