//! Applies the updates of a commit: `TableUpdate` in
//! <https://github.com/apache/iceberg/blob/main/open-api/rest-catalog-open-api.yaml>.

use std::collections::BTreeMap;

use iceberg::spec::{FormatVersion, MAIN_BRANCH, TableProperties};
use serde::Deserialize;
use serde_json::Value;

use super::MetadataFile;
use super::document::{Document, Object, OfSnapshot, Order, Schema, Snapshot, Spec};
use super::evolve::inherit;

/// In place of an id, the one that this commit added last.
const LAST_ADDED: i32 = -1;
const REF_KEYS: &[&str] = &["type", "min-snapshots-to-keep", "max-snapshot-age-ms", "max-ref-age-ms"];

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
enum Update {
    AssignUuid { uuid: uuid::Uuid },
    UpgradeFormatVersion { format_version: FormatVersion },
    AddSchema { schema: Schema, last_column_id: Option<i32> },
    SetCurrentSchema { schema_id: i32 },
    RemoveSchemas { schema_ids: Vec<i32> },
    AddSpec { spec: Spec },
    SetDefaultSpec { spec_id: i32 },
    RemovePartitionSpecs { spec_ids: Vec<i32> },
    AddSortOrder { sort_order: Order },
    SetDefaultSortOrder { sort_order_id: i32 },
    AddSnapshot { snapshot: Snapshot },
    RemoveSnapshots { snapshot_ids: Vec<i64> },
    SetSnapshotRef(NamedRef),
    RemoveSnapshotRef { ref_name: String },
    SetLocation { location: String },
    SetProperties { updates: BTreeMap<String, String> },
    RemoveProperties { removals: Vec<String> },
    SetStatistics { statistics: OfSnapshot },
    RemoveStatistics { snapshot_id: i64 },
    SetPartitionStatistics { partition_statistics: OfSnapshot },
    RemovePartitionStatistics { snapshot_id: i64 },
    AddEncryptionKey { encryption_key: Object },
    RemoveEncryptionKey { key_id: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct NamedRef {
    ref_name: String,
    #[serde(flatten)]
    target: OfSnapshot,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It was built on an older version, and may succeed once rebuilt.
    Stale(String),
    Invalid(String),
}

impl From<String> for Rejection {
    fn from(cause: String) -> Self {
        Self::Invalid(cause)
    }
}

/// The metadata that `updates` make of `base`, or of nothing for a new table. `None` if they change nothing.
pub fn next_document(
    base: Option<&MetadataFile>,
    updates: &[Value],
    now_ms: i64,
) -> Result<Option<Document>, Rejection> {
    // Serde would take an array as well, in which a guard that looks at keys finds nothing.
    ensure(updates.iter().all(Value::is_object), "an update must be a JSON object")?;
    let updates = updates.iter().map(Update::deserialize).collect::<Result<Vec<_>, _>>();
    let updates = updates.map_err(|cause| format!("an update is malformed: {cause}"))?;
    let first_version = updates.iter().find_map(|update| match update {
        Update::UpgradeFormatVersion { format_version } => Some(*format_version),
        _ => None,
    });
    let before = match base {
        Some(base) => Document::parse(base.json().get())?,
        None => Document::blank(first_version.unwrap_or(FormatVersion::V2)),
    };
    let mut editor = Editor {
        document: before.clone(),
        is_new: base.is_none(),
        now_ms: now_ms.max(before.last_updated_ms),
        added: Added::default(),
    };
    updates.into_iter().try_for_each(|update| editor.apply(update))?;
    let now_ms = editor.now_ms;
    let mut next = editor.finish();
    if base.is_some() && next == before {
        return Ok(None);
    }
    let in_force = |of: &Document| (of.current_schema_id, of.default_spec_id, of.default_sort_order_id);
    if base.is_none() || in_force(&next) != in_force(&before) {
        next.check_sources()?;
    }
    if next.location.is_empty() {
        return Err(Rejection::Invalid("the table has no location".into()));
    }
    next.last_updated_ms = now_ms;
    if let Some(base) = base {
        next.log_metadata(base.location(), before.last_updated_ms);
    }
    Ok(Some(next))
}

struct Editor {
    document: Document,
    is_new: bool,
    now_ms: i64,
    added: Added,
}

#[derive(Default)]
struct Added {
    schema_id: Option<i32>,
    spec_id: Option<i32>,
    order_id: Option<i32>,
    snapshot_ids: Vec<i64>,
}

impl Editor {
    fn apply(&mut self, update: Update) -> Result<(), Rejection> {
        let (document, added) = (&mut self.document, &mut self.added);
        match update {
            Update::AssignUuid { uuid } => {
                let may_take = self.is_new || document.table_uuid.is_none_or(|own| own == uuid);
                ensure(may_take, "a table's uuid can't be changed")?;
                document.table_uuid = Some(uuid);
            }
            Update::UpgradeFormatVersion { format_version } => document.upgrade(format_version)?,
            Update::AddSchema { schema, last_column_id } => {
                added.schema_id = Some(document.add_schema(schema)?);
                document.last_column_id = document.last_column_id.max(last_column_id.unwrap_or_default());
            }
            Update::SetCurrentSchema { schema_id } => {
                let known = document.schemas.iter().map(|schema| schema.schema_id);
                document.current_schema_id = choose("schema", schema_id, added.schema_id, known)?;
            }
            Update::RemoveSchemas { schema_ids } => {
                ensure(!schema_ids.contains(&document.current_schema_id), "the current schema can't be removed")?;
                document.schemas.retain(|schema| !schema_ids.contains(&schema.schema_id));
            }
            Update::AddSpec { spec } => added.spec_id = Some(document.add_spec(spec)?),
            Update::SetDefaultSpec { spec_id } => {
                let known = document.partition_specs.iter().map(|spec| spec.spec_id);
                document.default_spec_id = choose("partition spec", spec_id, added.spec_id, known)?;
            }
            Update::RemovePartitionSpecs { spec_ids } => {
                ensure(!spec_ids.contains(&document.default_spec_id), "the default partition spec can't be removed")?;
                document.partition_specs.retain(|spec| !spec_ids.contains(&spec.spec_id));
            }
            Update::AddSortOrder { sort_order } => added.order_id = Some(document.add_order(sort_order)?),
            Update::SetDefaultSortOrder { sort_order_id } => {
                let known = document.sort_orders.iter().map(|order| order.order_id).chain([0]);
                document.default_sort_order_id = choose("sort order", sort_order_id, added.order_id, known)?;
            }
            Update::AddSnapshot { snapshot } => {
                added.snapshot_ids.push(snapshot.snapshot_id);
                document.add_snapshot(snapshot)?;
            }
            Update::RemoveSnapshots { snapshot_ids } => document.remove_snapshots(snapshot_ids.into_iter().collect()),
            Update::SetSnapshotRef(NamedRef { ref_name, target }) => self.set_ref(ref_name, target)?,
            Update::RemoveSnapshotRef { ref_name } => drop(document.refs.remove(&ref_name)),
            Update::SetLocation { location } => document.location = location.trim_end_matches('/').into(),
            Update::SetProperties { updates } => {
                let reserved = updates.keys().find(|key| TableProperties::RESERVED_PROPERTIES.contains(&key.as_str()));
                reserved.map_or(Ok(()), |key| Err(format!("the property \"{key}\" is reserved")))?;
                document.properties.extend(updates);
            }
            Update::RemoveProperties { removals } => document.properties.retain(|key, _| !removals.contains(key)),
            Update::SetStatistics { statistics } => replace(&mut document.statistics, statistics),
            Update::RemoveStatistics { snapshot_id } => {
                document.statistics.retain(|file| file.snapshot_id != snapshot_id);
            }
            Update::SetPartitionStatistics { partition_statistics } => {
                replace(&mut document.partition_statistics, partition_statistics);
            }
            Update::RemovePartitionStatistics { snapshot_id } => {
                document.partition_statistics.retain(|file| file.snapshot_id != snapshot_id);
            }
            Update::AddEncryptionKey { encryption_key } => {
                if document.encryption_keys.iter().all(|key| key.get("key-id") != encryption_key.get("key-id")) {
                    document.encryption_keys.push(encryption_key);
                }
            }
            Update::RemoveEncryptionKey { key_id } => {
                document.encryption_keys.retain(|key| key.get("key-id").is_none_or(|id| *id != key_id));
            }
        }
        Ok(())
    }

    fn set_ref(&mut self, name: String, mut target: OfSnapshot) -> Result<(), Rejection> {
        let id = target.snapshot_id;
        let is_known = self.document.snapshots.iter().any(|snapshot| snapshot.snapshot_id == id);
        ensure(is_known, &format!("\"{name}\" can't point at snapshot {id}, which does not exist"))?;
        let is_branch = target.other.get("type").is_some_and(|kind| kind == "branch");
        ensure(is_branch || name != MAIN_BRANCH, "\"main\" must be a branch")?;
        target.other.retain(|_, value| !value.is_null());
        if let Some(earlier) = self.document.refs.get(&name) {
            inherit(&mut target.other, &earlier.other, REF_KEYS);
        }
        self.document.refs.insert(name, target);
        Ok(())
    }

    /// Only where `main` ends up is logged: no reader ever saw the snapshots that it passed through.
    fn finish(self) -> Document {
        let mut document = self.document;
        let head = document.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id);
        if let Some(snapshot_id) = head.filter(|_| head != document.current_snapshot_id) {
            let mut added = document.snapshots.iter().filter(|_| self.added.snapshot_ids.contains(&snapshot_id));
            let snapshot = added.find(|snapshot| snapshot.snapshot_id == snapshot_id);
            let since_ms = snapshot.map_or(self.now_ms, |snapshot| snapshot.timestamp_ms);
            let other = Object::from_iter([("timestamp-ms".into(), since_ms.into())]);
            document.snapshot_log.push(OfSnapshot { snapshot_id, other });
        }
        document.current_snapshot_id = head;
        document.fill_in();
        document
    }
}

fn choose(what: &str, id: i32, added: Option<i32>, mut known: impl Iterator<Item = i32>) -> Result<i32, String> {
    match id {
        LAST_ADDED => added.ok_or_else(|| format!("no {what} was added before the one last added was asked for")),
        id => known.find(|known| *known == id).ok_or_else(|| format!("there is no {what} with id {id}")),
    }
}

fn replace(files: &mut Vec<OfSnapshot>, file: OfSnapshot) {
    files.retain(|known| known.snapshot_id != file.snapshot_id);
    files.push(file);
}

pub(super) fn ensure(condition: bool, cause: &str) -> Result<(), Rejection> {
    if condition { Ok(()) } else { Err(Rejection::Invalid(cause.into())) }
}
