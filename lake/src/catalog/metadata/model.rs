//! The `iceberg` crate's view of a [`Document`], which is first rid of what the spec allows and the crate rejects.

use std::collections::BTreeMap;
use std::sync::Arc;

use iceberg::spec::{self, NestedField, SnapshotReference, TableMetadata, Transform, Type};
use serde::Deserialize;
use serde_json::{Value, json};

use super::document::{Document, Object, Schema, TYPE_KEYS, Term, visit};
use crate::{Feature, LakeError, Storage, TableName, Version};

/// How the `doc` of a column with a stand-in type starts. The crate's fields have no other room for the real one.
const STAND_IN: &str = "\0in place of ";

#[derive(Debug)]
pub struct Model {
    pub(super) metadata: Arc<TableMetadata>,
    pub(super) refs: Arc<BTreeMap<String, SnapshotReference>>,
    /// What keeps `metadata` from describing the table. Such a table can be served and committed to, but not read.
    unsupported: Option<Feature>,
}

impl Model {
    pub fn of(document: &Document) -> Result<Self, String> {
        let mut plain = document.clone();
        let mut unsupported = None;
        let terms = document.partition_specs.iter().flat_map(|spec| &spec.fields);
        let sources: Vec<_> = terms.filter_map(|term| term.source_id).collect();
        for schema in &mut plain.schemas {
            unsupported = simplify_schema(schema, &sources).or(unsupported);
        }
        let specs = plain.partition_specs.iter_mut().flat_map(|spec| &mut spec.fields);
        specs.chain(plain.sort_orders.iter_mut().flat_map(|order| &mut order.fields)).for_each(simplify_term);
        for snapshot in &mut plain.snapshots {
            snapshot.other.remove("manifests");
            let summary = snapshot.other.entry("summary").or_insert(Value::Null);
            if summary.is_null() {
                *summary = json!({});
            }
            // The operation that promises the least.
            summary.as_object_mut().map(|summary| summary.entry("operation").or_insert("overwrite".into()));
            if snapshot.manifest_list.is_none() {
                (snapshot.manifest_list, unsupported) = (Some(String::new()), Some(Feature::InlineManifests));
            }
        }
        check_times(&plain)?;
        let json = serde_json::to_value(&plain).map_err(|cause| cause.to_string())?;
        let metadata = TableMetadata::deserialize(&json).map_err(|cause| diagnose(&json, &cause))?;
        let refs = BTreeMap::<String, SnapshotReference>::deserialize(&json["refs"])
            .map_err(|cause| format!("a branch or tag is malformed: {cause}"))?;
        if let Some((name, _)) = refs.iter().find(|(_, target)| metadata.snapshot_by_id(target.snapshot_id).is_none()) {
            return Err(format!("branch or tag \"{name}\" points at no snapshot"));
        }
        Ok(Self { metadata: Arc::new(metadata), refs: Arc::new(refs), unsupported })
    }

    pub fn version(
        &self,
        name: &TableName,
        metadata_location: Option<String>,
        storage: Storage,
    ) -> Result<Version, LakeError> {
        match &self.unsupported {
            Some(feature) => Err(LakeError::unsupported(name, feature.clone())),
            None => {
                Ok(Version { metadata_location, metadata: self.metadata.clone(), refs: self.refs.clone(), storage })
            }
        }
    }
}

/// The type that a column really has, if the model shows it with a `variant` in its place.
pub(crate) fn stood_in_for(column: &NestedField) -> Option<&str> {
    column.doc.as_deref()?.strip_prefix(STAND_IN)
}

/// The crate allows no unknown key in a struct, and lacks some types of format version 3.
///
/// Those become `variant`, which is refused in reads and writes while the other columns stay readable. A partition's
/// source can't be one, so there the whole table is refused, with the feature that this returns.
fn simplify_schema(schema: &mut Schema, partition_sources: &[i32]) -> Option<Feature> {
    schema.other = Object::from_iter([("type".into(), "struct".into())]);
    let mut unsupported = None;
    for column in schema.fields.iter_mut().filter(|column| column.is_object()) {
        let (name, mut replaced) = (column["name"].as_str().unwrap_or_default().to_owned(), None);
        visit(column, &mut |object| {
            if object.get("type").is_some_and(|kind| kind == "struct") {
                object.retain(|key, _| key == "type" || key == "fields");
            }
            let is_source = partition_sources.iter().any(|source| object.get("id").is_some_and(|id| id == source));
            for key in TYPE_KEYS {
                let Some(kind) = object.get(key).and_then(Value::as_str).map(String::from) else { continue };
                if ["unknown", "geometry", "geography"].contains(&kind.split('(').next().unwrap_or(&kind)) {
                    object.insert(key.into(), if is_source { "binary" } else { "variant" }.into());
                    if is_source {
                        unsupported = Some(Feature::ColumnType { column: name.clone(), kind: kind.clone() });
                    }
                    replaced = Some(kind);
                }
            }
        });
        if let Some(kind) = replaced {
            column["doc"] = format!("{STAND_IN}{kind}").into();
        }
    }
    unsupported
}

/// Readers must put up with transforms that they don't know.
fn simplify_term(term: &mut Term) {
    let sources = term.other.get("source-ids").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    term.source_id = term.source_id.or_else(|| sources.first()?.as_i64()?.try_into().ok());
    if sources.len() > 1 || term.transform.parse::<Transform>().is_err() {
        term.transform = Transform::Unknown.to_string();
    }
}

/// The crate subtracts these from one another unchecked.
fn check_times(document: &Document) -> Result<(), String> {
    let logs = document.snapshot_log.iter().map(|entry| &entry.other).chain(&document.metadata_log);
    let mut times = logs.filter_map(|entry| entry.get("timestamp-ms")?.as_i64()).chain([document.last_updated_ms]);
    times.find(|time| *time < 0).map_or(Ok(()), |time| Err(format!("{time} is not a time")))
}

/// For any fault of shape, the crate only says that no format version fits. This looks for the part at fault.
fn diagnose(json: &Value, cause: &serde_json::Error) -> String {
    fn fault<'a, T: Deserialize<'a>>(what: &str, items: &'a Value) -> Option<String> {
        let cause = items.as_array()?.iter().find_map(|item| T::deserialize(item).err())?;
        Some(format!("{what} is malformed: {cause}"))
    }
    let fields = json["schemas"].as_array().into_iter().flatten().filter_map(|schema| schema["fields"].as_array());
    let bad_type = fields.flatten().find(|field| Type::deserialize(&field["type"]).is_err());
    let version = json["format-version"].as_u64().unwrap_or_default();
    let required = [(2, "table-uuid"), (2, "last-sequence-number"), (3, "next-row-id")];
    let missing = required.iter().find(|(since, key)| version >= *since && json[key].is_null());
    (missing.map(|(_, key)| format!("missing field `{key}`")))
        .or_else(|| bad_type.map(|field| format!("column {} has the invalid type {}", field["name"], field["type"])))
        .or_else(|| fault::<spec::Schema>("a schema", &json["schemas"]))
        .or_else(|| fault::<spec::PartitionSpec>("a partition spec", &json["partition-specs"]))
        .or_else(|| fault::<spec::SortOrder>("a sort order", &json["sort-orders"]))
        .or_else(|| fault::<spec::StatisticsFile>("a statistics file", &json["statistics"]))
        .unwrap_or_else(|| match cause.to_string() {
            cause if cause.contains("untagged enum") => "it does not have the shape of table metadata".into(),
            cause => cause.trim_start_matches("DataInvalid => ").into(),
        })
}
