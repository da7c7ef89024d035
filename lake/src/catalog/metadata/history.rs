//! What a table counts and logs as it moves on: snapshots, sequence numbers, row ids and metadata files.

use std::collections::HashSet;

use iceberg::spec::{FormatVersion, TableProperties};

use super::document::{Document, Object, Snapshot};
use super::update::{Rejection, ensure};

impl Document {
    pub(super) fn upgrade(&mut self, version: FormatVersion) -> Result<(), Rejection> {
        ensure(version >= self.format_version, "a table's format version can't be lowered")?;
        self.format_version = version;
        if version >= FormatVersion::V2 {
            self.last_sequence_number.get_or_insert(0);
            self.table_uuid.get_or_insert_with(uuid::Uuid::new_v4);
        }
        if version >= FormatVersion::V3 {
            self.next_row_id.get_or_insert(0);
        }
        Ok(())
    }

    pub(super) fn add_snapshot(&mut self, mut snapshot: Snapshot) -> Result<(), Rejection> {
        let id = snapshot.snapshot_id;
        ensure(self.snapshots.iter().all(|known| known.snapshot_id != id), &format!("snapshot {id} already exists"))?;
        ensure(snapshot.manifest_list.is_some(), "a snapshot needs a manifest list")?;
        if self.format_version == FormatVersion::V1 {
            snapshot.sequence_number = None;
        } else {
            let (number, last) = (snapshot.sequence_number.unwrap_or(0), self.last_sequence_number.unwrap_or(0));
            // One without a parent holds no files but its own, so their order to others means nothing.
            if number <= last && snapshot.parent_snapshot_id.is_some() {
                return Err(Rejection::Stale(format!("sequence number {number} is not after the table's, {last}")));
            }
            self.last_sequence_number = Some(number.max(last));
        }
        if self.format_version >= FormatVersion::V3 {
            let next = self.next_row_id.unwrap_or(0);
            let (Some(first), Some(rows @ 0..)) = (snapshot.first_row_id, snapshot.added_rows) else {
                return Err(Rejection::Invalid(
                    "in format version 3, a snapshot needs first-row-id and added-rows".into(),
                ));
            };
            if first < next {
                return Err(Rejection::Stale(format!("first-row-id {first} is before the table's next, {next}")));
            }
            self.next_row_id = Some(first.checked_add(rows).ok_or_else(|| "the row ids overflow".to_owned())?);
        }
        self.snapshots.push(snapshot);
        Ok(())
    }

    pub(super) fn remove_snapshots(&mut self, ids: HashSet<i64>) {
        self.snapshots.retain(|snapshot| !ids.contains(&snapshot.snapshot_id));
        self.refs.retain(|_, target| !ids.contains(&target.snapshot_id));
        self.statistics.retain(|file| !ids.contains(&file.snapshot_id));
        self.partition_statistics.retain(|file| !ids.contains(&file.snapshot_id));
        // Across a gap in the log, time travel would take the snapshot before it for the one that was current.
        if let Some(gap) = self.snapshot_log.iter().rposition(|entry| ids.contains(&entry.snapshot_id)) {
            self.snapshot_log.drain(..=gap);
        }
    }

    pub(super) fn log_metadata(&mut self, location: &str, timestamp_ms: i64) {
        let entry = [("metadata-file".into(), location.into()), ("timestamp-ms".into(), timestamp_ms.into())];
        self.metadata_log.push(Object::from_iter(entry));
        let limit = self.properties.get(TableProperties::PROPERTY_METADATA_PREVIOUS_VERSIONS_MAX);
        let limit = limit.and_then(|limit| limit.parse().ok());
        let limit: usize = limit.unwrap_or(TableProperties::PROPERTY_METADATA_PREVIOUS_VERSIONS_MAX_DEFAULT);
        self.metadata_log.drain(..self.metadata_log.len().saturating_sub(limit.max(1)));
    }
}
