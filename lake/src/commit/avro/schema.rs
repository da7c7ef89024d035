//! The Avro schema of a manifest, by format version: <https://iceberg.apache.org/spec/#manifest-entry-fields>.

use std::ops::RangeInclusive;

use iceberg::spec::FormatVersion;
use serde_json::{Value as Json, json};

pub(super) struct Field {
    pub name: &'static str,
    id: i32,
    shape: Shape,
    versions: RangeInclusive<u8>,
}

enum Shape {
    Required(&'static str),
    Optional(&'static str),
    /// Optional, with the id of its elements.
    List(i32, &'static str),
    /// Optional and keyed by field id, with the ids of its keys and values.
    Map(i32, i32, &'static str),
    Partition,
}

const fn field(id: i32, name: &'static str, shape: Shape, versions: RangeInclusive<u8>) -> Field {
    Field { name, id, shape, versions }
}

static DATA_FILE: [Field; 21] = [
    field(134, "content", Shape::Required("int"), 2..=3),
    field(100, "file_path", Shape::Required("string"), 1..=3),
    field(101, "file_format", Shape::Required("string"), 1..=3),
    field(102, "partition", Shape::Partition, 1..=3),
    field(103, "record_count", Shape::Required("long"), 1..=3),
    field(104, "file_size_in_bytes", Shape::Required("long"), 1..=3),
    field(105, "block_size_in_bytes", Shape::Required("long"), 1..=1),
    field(108, "column_sizes", Shape::Map(117, 118, "long"), 1..=3),
    field(109, "value_counts", Shape::Map(119, 120, "long"), 1..=3),
    field(110, "null_value_counts", Shape::Map(121, 122, "long"), 1..=3),
    field(137, "nan_value_counts", Shape::Map(138, 139, "long"), 1..=3),
    field(125, "lower_bounds", Shape::Map(126, 127, "bytes"), 1..=3),
    field(128, "upper_bounds", Shape::Map(129, 130, "bytes"), 1..=3),
    field(131, "key_metadata", Shape::Optional("bytes"), 1..=3),
    field(132, "split_offsets", Shape::List(133, "long"), 1..=3),
    field(135, "equality_ids", Shape::List(136, "int"), 2..=3),
    field(140, "sort_order_id", Shape::Optional("int"), 1..=3),
    field(142, "first_row_id", Shape::Optional("long"), 3..=3),
    field(143, "referenced_data_file", Shape::Optional("string"), 2..=3),
    field(144, "content_offset", Shape::Optional("long"), 3..=3),
    field(145, "content_size_in_bytes", Shape::Optional("long"), 3..=3),
];

pub(super) fn data_file_fields(version: FormatVersion) -> impl Iterator<Item = &'static Field> {
    DATA_FILE.iter().filter(move |field| field.versions.contains(&(version as u8)))
}

pub(super) fn manifest_entry(version: FormatVersion, partition_fields: Vec<Json>) -> Json {
    let of_data_file = |&Field { id, name, ref shape, .. }: &Field| match *shape {
        Shape::Required(kind) => required(id, name, kind.into()),
        Shape::Optional(kind) => optional(id, name, kind.into()),
        Shape::List(element, kind) => {
            optional(id, name, json!({ "type": "array", "items": kind, "element-id": element }))
        }
        Shape::Map(key, value, kind) => {
            let pair = vec![required(key, "key", "int".into()), required(value, "value", kind.into())];
            let items = record(&format!("k{key}_v{value}"), pair);
            optional(id, name, json!({ "type": "array", "logicalType": "map", "items": items }))
        }
        Shape::Partition => required(id, name, record("r102", partition_fields.clone())),
    };
    let mut fields = vec![required(0, "status", "int".into())];
    if version == FormatVersion::V1 {
        fields.push(required(1, "snapshot_id", "long".into()));
    } else {
        let numbers = [(1, "snapshot_id"), (3, "sequence_number"), (4, "file_sequence_number")];
        fields.extend(numbers.map(|(id, name)| optional(id, name, "long".into())));
    }
    fields.push(required(2, "data_file", record("r2", data_file_fields(version).map(of_data_file).collect())));
    record("manifest_entry", fields)
}

pub(super) fn optional(id: i32, name: &str, kind: Json) -> Json {
    json!({ "name": name, "type": ["null", kind], "default": null, "field-id": id })
}

fn required(id: i32, name: &str, kind: Json) -> Json {
    json!({ "name": name, "type": kind, "field-id": id })
}

fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({ "type": "record", "name": name, "fields": fields })
}
