//! Table metadata with nothing lost: each object names the fields that commits work with, and keeps the rest.

use std::collections::BTreeMap;

use iceberg::spec::{FormatVersion, MAIN_BRANCH};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(super) type Object = serde_json::Map<String, Value>;

/// Partition fields are numbered from the one after this.
pub(super) const NO_PARTITION_ID: i32 = 999;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Document {
    pub(super) format_version: FormatVersion,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) table_uuid: Option<uuid::Uuid>,
    pub(super) location: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_sequence_number: Option<i64>,
    pub(super) last_updated_ms: i64,
    pub(super) last_column_id: i32,
    pub(super) current_schema_id: i32,
    pub(super) schemas: Vec<Schema>,
    pub(super) default_spec_id: i32,
    pub(super) partition_specs: Vec<Spec>,
    pub(super) last_partition_id: i32,
    pub(super) default_sort_order_id: i32,
    pub(super) sort_orders: Vec<Order>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) properties: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) current_snapshot_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) next_row_id: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) refs: BTreeMap<String, OfSnapshot>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) snapshots: Vec<Snapshot>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) statistics: Vec<OfSnapshot>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) partition_statistics: Vec<OfSnapshot>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) snapshot_log: Vec<OfSnapshot>,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) metadata_log: Vec<Object>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub(super) encryption_keys: Vec<Object>,
    #[serde(flatten)]
    pub(super) other: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Schema {
    #[serde(default, deserialize_with = "or_default")]
    pub schema_id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identifier_field_ids: Option<Vec<i32>>,
    pub fields: Vec<Value>,
    #[serde(flatten)]
    pub other: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Spec {
    #[serde(default, deserialize_with = "or_default")]
    pub spec_id: i32,
    pub fields: Vec<Term>,
    #[serde(flatten)]
    pub other: Object,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Order {
    #[serde(default, deserialize_with = "or_default")]
    pub order_id: i32,
    pub fields: Vec<Term>,
    #[serde(flatten)]
    pub other: Object,
}

/// A field of a partition spec or of a sort order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Term {
    /// A transform of several columns has `source-ids` instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_id: Option<i32>,
    pub transform: String,
    #[serde(flatten)]
    pub other: Object,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_number: Option<i64>,
    pub timestamp_ms: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_list: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
    #[serde(flatten)]
    pub other: Object,
}

/// A ref, a statistics file or an entry of the snapshot log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct OfSnapshot {
    pub snapshot_id: i64,
    #[serde(flatten)]
    pub other: Object,
}

impl Document {
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut object: Object = serde_json::from_str(json).map_err(|_| "it is not a JSON object")?;
        match object.get("format-version").and_then(Value::as_u64) {
            Some(1) => complete_version_1(&mut object),
            Some(2 | 3) => {}
            Some(version) => return Err(format!("it has format version {version}, and icepilot knows 1 to 3")),
            None => return Err("it has no format version".into()),
        }
        // Copies of the current schema and spec, which are written anew.
        object.remove("schema");
        object.remove("partition-spec");
        let mut document: Self = serde_json::from_value(object.into()).map_err(|cause| cause.to_string())?;
        document.fill_in();
        Ok(document)
    }

    /// What the updates that create a table are applied to.
    pub(super) fn blank(format_version: FormatVersion) -> Self {
        Self {
            format_version,
            table_uuid: Some(uuid::Uuid::new_v4()),
            location: String::new(),
            last_sequence_number: (format_version >= FormatVersion::V2).then_some(0),
            last_updated_ms: 0,
            last_column_id: 0,
            current_schema_id: -1,
            schemas: Vec::new(),
            default_spec_id: 0,
            partition_specs: Vec::new(),
            last_partition_id: NO_PARTITION_ID,
            default_sort_order_id: 0,
            sort_orders: Vec::new(),
            properties: BTreeMap::new(),
            current_snapshot_id: None,
            next_row_id: (format_version >= FormatVersion::V3).then_some(0),
            refs: BTreeMap::new(),
            snapshots: Vec::new(),
            statistics: Vec::new(),
            partition_statistics: Vec::new(),
            snapshot_log: Vec::new(),
            metadata_log: Vec::new(),
            encryption_keys: Vec::new(),
            other: Object::new(),
        }
    }

    pub fn to_json(&self) -> Result<Box<RawValue>, String> {
        #[derive(Serialize)]
        #[serde(rename_all = "kebab-case")]
        struct Version1<'a> {
            #[serde(flatten)]
            document: &'a Document,
            schema: Option<&'a Schema>,
            partition_spec: Option<&'a [Term]>,
        }
        let json = if self.format_version == FormatVersion::V1 {
            let partition_spec = self.default_spec().map(|spec| spec.fields.as_slice());
            serde_json::value::to_raw_value(&Version1 { document: self, schema: self.current_schema(), partition_spec })
        } else {
            serde_json::value::to_raw_value(self)
        };
        json.map_err(|cause| cause.to_string())
    }

    pub(super) fn current_schema(&self) -> Option<&Schema> {
        self.schemas.iter().find(|schema| schema.schema_id == self.current_schema_id)
    }

    pub(super) fn default_spec(&self) -> Option<&Spec> {
        self.partition_specs.iter().find(|spec| spec.spec_id == self.default_spec_id)
    }

    pub(super) fn default_order(&self) -> Option<&Order> {
        self.sort_orders.iter().find(|order| order.order_id == self.default_sort_order_id)
    }

    /// Spells out what the spec lets a writer leave unsaid.
    pub(super) fn fill_in(&mut self) {
        self.current_snapshot_id.take_if(|id| *id == -1);
        if let Some(snapshot_id) = self.current_snapshot_id {
            let other = Object::from_iter([("type".into(), "branch".into())]);
            self.refs.entry(MAIN_BRANCH.into()).or_insert(OfSnapshot { snapshot_id, other });
        }
        if self.partition_specs.is_empty() {
            self.partition_specs.push(Spec::default());
        }
        if self.default_sort_order_id == 0 && self.default_order().is_none() {
            self.sort_orders.push(Order::default());
        }
        for spec in &mut self.partition_specs {
            for (field, id) in spec.fields.iter_mut().zip(NO_PARTITION_ID + 1..) {
                self.last_partition_id = self.last_partition_id.max(*field.field_id.get_or_insert(id));
            }
        }
        if self.format_version >= FormatVersion::V2 {
            for snapshot in &mut self.snapshots {
                snapshot.sequence_number.get_or_insert(0);
            }
        }
    }
}

impl Schema {
    /// Visits each field, list and map, outermost first.
    pub fn visit(&mut self, visitor: &mut impl FnMut(&mut Object)) {
        self.fields.iter_mut().for_each(|field| visit(field, visitor));
    }

    pub fn field_ids(&self) -> Vec<i32> {
        let mut ids = Vec::new();
        self.clone().visit(&mut |object| {
            let own = ["id", "element-id", "key-id", "value-id"].map(|key| object.get(key).and_then(Value::as_i64));
            ids.extend(own.into_iter().flatten().filter_map(|id| i32::try_from(id).ok()));
        });
        ids
    }
}

/// The keys under which a field, a list or a map holds a type.
pub(super) const TYPE_KEYS: [&str; 4] = ["type", "element", "key", "value"];

pub(super) fn visit(value: &mut Value, visitor: &mut impl FnMut(&mut Object)) {
    match value {
        Value::Array(fields) => fields.iter_mut().for_each(|field| visit(field, visitor)),
        Value::Object(object) => {
            visitor(object);
            for key in TYPE_KEYS.into_iter().chain(["fields"]) {
                object.get_mut(key).into_iter().for_each(|inner| visit(inner, visitor));
            }
        }
        _ => {}
    }
}

/// Version 1 may have a lone `schema` and `partition-spec` in place of the lists.
fn complete_version_1(object: &mut Object) {
    let schema = object.get("schema").cloned().unwrap_or_default();
    let fields = object.get("partition-spec").cloned().unwrap_or_else(|| json!([]));
    for (key, value) in [
        ("current-schema-id", schema["schema-id"].as_i64().unwrap_or(0).into()),
        ("schemas", json!([schema])),
        ("default-spec-id", 0.into()),
        ("partition-specs", json!([{ "spec-id": 0, "fields": fields }])),
        ("last-partition-id", NO_PARTITION_ID.into()),
        ("default-sort-order-id", 0.into()),
        ("sort-orders", json!([])),
    ] {
        if object.get(key).is_none_or(Value::is_null) {
            object.insert(key.into(), value);
        }
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
