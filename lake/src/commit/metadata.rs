//! The next metadata file. `iceberg` drops what it doesn't model, so that is carried over from the previous one.

use iceberg::spec::{MAIN_BRANCH, TableMetadata};
use serde_json::{Map, Value};

/// Keeps unknown top-level fields, and the tags and branches of a version 1 table. Our commits move only `main`.
pub(super) fn next_json(previous: Map<String, Value>, next: &TableMetadata) -> serde_json::Result<Vec<u8>> {
    let mut json: Map<String, Value> = serde_json::from_value(serde_json::to_value(next)?)?;
    for (key, mut value) in previous {
        if key == "refs" {
            let Some(refs) = value.as_object_mut() else { continue };
            let main = refs.entry(MAIN_BRANCH).or_insert_with(|| serde_json::json!({ "type": "branch" }));
            main.as_object_mut().map(|main| main.insert("snapshot-id".into(), next.current_snapshot_id().into()));
            json.insert(key, value);
        } else {
            json.entry(key).or_insert(value);
        }
    }
    // It also lists these in no order, and readers take the last for the newest.
    for (list, ids) in [
        ("snapshots", &["sequence-number", "timestamp-ms"][..]),
        ("schemas", &["schema-id"]),
        ("partition-specs", &["spec-id"]),
        ("sort-orders", &["order-id"]),
    ] {
        if let Some(Value::Array(items)) = json.get_mut(list) {
            items.sort_by_cached_key(|item| ids.iter().map(|id| item[id].as_i64()).collect::<Vec<_>>());
        }
    }
    serde_json::to_vec(&json)
}
