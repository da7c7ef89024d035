//! The files of one commit attempt: manifests, a manifest list and the table's next metadata file.

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::io::FileIO;
use iceberg::spec::{
    DataFile, FormatVersion, MAIN_BRANCH, ManifestFile, ManifestListWriter, ManifestWriter, ManifestWriterBuilder,
    NullOrder, Operation, Snapshot, SortDirection, SortField, SortOrder, Summary, TableMetadata, Transform,
    UNASSIGNED_SEQUENCE_NUMBER,
};
use iceberg::{Error, ErrorKind};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::metadata::next_json;
use crate::manifests::{self, Layout};
use crate::storage::Storage;
use crate::{Change, LakeError, SortKey, Table};

pub(super) struct SnapshotWriter<'a> {
    pub storage: &'a Storage,
    pub current: &'a Table,
    pub change: &'a Change,
    pub snapshot_id: i64,
    /// Collects what was written, for the caller to delete if the attempt loses.
    pub written: &'a mut Vec<String>,
}

/// Iceberg's writers want a `FileIO`. They get one in memory, and our storage takes the bytes from there.
struct Draft {
    memory: FileIO,
    folder: String,
    locations: Vec<String>,
}

impl SnapshotWriter<'_> {
    /// Returns the location of the new metadata file.
    pub async fn write(self) -> Result<String, LakeError> {
        let failed = |cause: Error| LakeError::write(self.current.name(), cause);
        let folder = self.current.metadata.metadata_location().map_err(failed)?;
        let mut draft = Draft { memory: FileIO::new_with_memory(), folder, locations: Vec::new() };
        let previous = match &self.current.metadata_location {
            Some(location) => self.storage.read_json(location).await?,
            None => Map::new(),
        };
        let metadata_location = self.draft(&mut draft, previous).await.map_err(failed)?;
        for location in draft.locations {
            let contents = async { draft.memory.new_input(&location)?.read().await }.await.map_err(failed)?;
            self.written.push(location.clone());
            self.storage.write(&location, contents).await?;
        }
        Ok(metadata_location)
    }

    async fn draft(&self, draft: &mut Draft, previous: Map<String, Value>) -> iceberg::Result<String> {
        let metadata = &self.current.metadata;
        let mut next = metadata.clone().into_builder(self.current.metadata_location.clone());
        let sort_order = self.sort_order()?;
        if let Some(order) = &sort_order {
            next = next.add_sort_order(order.clone())?;
            if !self.current.sort_order().starts_with(&self.change.sort_order) {
                next = next.set_default_sort_order(order.order_id)?;
            }
        }
        let manifests = self.manifests(draft, sort_order.map(|order| order.order_id as i32)).await?;
        let snapshot = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(metadata.current_snapshot_id())
            .with_sequence_number(metadata.next_sequence_number())
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(metadata.last_updated_ms()))
            .with_manifest_list(self.manifest_list(draft, manifests).await?)
            .with_summary(self.summary())
            .with_schema_id(metadata.current_schema_id())
            .build();
        let next: TableMetadata = next.set_branch_snapshot(snapshot, MAIN_BRANCH)?.build()?.metadata;

        let location = draft.name(format!("{:05}-{}.metadata.json", self.next_version(), Uuid::new_v4()));
        draft.memory.new_output(&location)?.write(next_json(previous, &next)?.into()).await?;
        Ok(location)
    }

    /// Keeps the manifests that lose no file. The rest are merged with the added files, into one per spec.
    async fn manifests(&self, draft: &mut Draft, sort_order_id: Option<i32>) -> iceberg::Result<Vec<ManifestFile>> {
        let removed: HashSet<_> = self.change.removed.iter().map(|file| file.location()).collect();
        let mut writers = BTreeMap::new();
        // Rewritten rows keep the age of the snapshot that they were read from, so that deletes still apply to them.
        let sequence_number = match self.change.base.metadata.current_snapshot() {
            Some(read) if !removed.is_empty() => read.sequence_number(),
            _ => UNASSIGNED_SEQUENCE_NUMBER,
        };
        for (partition, file) in &self.change.added {
            let writer = self.writer(draft, &mut writers, partition.spec_id)?;
            writer.add_file(with_sort_order(file, partition.spec_id, sort_order_id)?, sequence_number)?;
        }
        let mut kept = Vec::new();
        for manifest in &self.current.manifests {
            if !manifest.files.iter().any(|file| removed.contains(file.location())) {
                kept.extend((!manifest.files.is_empty()).then(|| manifest.listed.clone()));
                continue;
            }
            let writer = self.writer(draft, &mut writers, manifest.listed.partition_spec_id)?;
            for file in &manifest.files {
                let (data, file_sequence_number) = (file.data.clone(), Some(file.file_sequence_number));
                if removed.contains(file.location()) {
                    writer.add_delete_file(data, file.sequence_number, file_sequence_number)?;
                } else {
                    writer.add_existing_file(data, file.snapshot_id, file.sequence_number, file_sequence_number)?;
                }
            }
        }
        let mut manifests = Vec::new();
        for writer in writers.into_values() {
            manifests.push(self.finish_manifest(draft, writer).await?);
        }
        manifests.append(&mut kept);
        Ok(manifests)
    }

    /// A manifest that we couldn't read back must never be committed.
    async fn finish_manifest(&self, draft: &Draft, writer: ManifestWriter) -> iceberg::Result<ManifestFile> {
        let mut listed = writer.write_manifest_file().await?;
        let layout = Layout::of(&self.current.metadata, listed.partition_spec_id)?;
        let contents = layout.for_others(&draft.memory.new_input(&listed.manifest_path)?.read().await?)?;
        listed.manifest_length = contents.len() as i64;
        manifests::parse(listed.clone(), &layout, &contents).map_err(|cause| invalid(cause.to_string()))?;
        draft.memory.new_output(&listed.manifest_path)?.write(contents.into()).await?;
        Ok(listed)
    }

    fn writer<'w>(
        &self,
        draft: &mut Draft,
        writers: &'w mut BTreeMap<i32, ManifestWriter>,
        spec_id: i32,
    ) -> iceberg::Result<&'w mut ManifestWriter> {
        let slot = match writers.entry(spec_id) {
            std::collections::btree_map::Entry::Occupied(writer) => return Ok(writer.into_mut()),
            std::collections::btree_map::Entry::Vacant(slot) => slot,
        };
        let Layout { schema, spec, .. } = Layout::of(&self.current.metadata, spec_id)?;
        let location = draft.name(format!("{}-m0.avro", Uuid::new_v4()));
        let builder =
            ManifestWriterBuilder::new(draft.memory.new_output(location)?, Some(self.snapshot_id), schema, spec);
        Ok(slot.insert(if self.is_v1() { builder.build_v1() } else { builder.build_v2_data() }))
    }

    async fn manifest_list(&self, draft: &mut Draft, manifests: Vec<ManifestFile>) -> iceberg::Result<String> {
        let location = draft.name(format!("snap-{}-0-{}.avro", self.snapshot_id, Uuid::new_v4()));
        let output = draft.memory.new_output(&location)?.writer().await?;
        let parent = self.current.snapshot_id();
        let mut list = if self.is_v1() {
            ManifestListWriter::v1(output, self.snapshot_id, parent)
        } else {
            ManifestListWriter::v2(output, self.snapshot_id, parent, self.current.metadata.next_sequence_number())
        };
        list.add_manifests(manifests.into_iter())?;
        list.close().await?;
        Ok(location)
    }

    /// The change's order, under the id that the table has for it or else the next free one.
    fn sort_order(&self) -> iceberg::Result<Option<SortOrder>> {
        let field = |key: &SortKey| {
            // By field id from the version that was read: the column may have been renamed since.
            let column = self.change.base.column(&key.column).ok_or_else(|| invalid(format!("no {}", key.column)))?;
            Ok(SortField {
                source_id: column.field_id,
                transform: Transform::Identity,
                direction: if key.descending { SortDirection::Descending } else { SortDirection::Ascending },
                null_order: if key.nulls_first { NullOrder::First } else { NullOrder::Last },
            })
        };
        let fields: Vec<_> = self.change.sort_order.iter().map(field).collect::<iceberg::Result<_>>()?;
        let known = || self.current.metadata.sort_orders_iter();
        let next_id = known().map(|order| order.order_id).max().unwrap_or(0) + 1;
        let order_id = known().find(|order| order.fields == fields).map_or(next_id, |order| order.order_id);
        Ok((!fields.is_empty()).then_some(SortOrder { order_id, fields }))
    }

    fn summary(&self) -> Summary {
        fn totals<'f>(files: impl Iterator<Item = &'f DataFile>) -> [u64; 3] {
            files.fold([0; 3], |[n, rows, bytes], file| {
                [n + 1, rows + file.record_count(), bytes + file.file_size_in_bytes()]
            })
        }
        let added = totals(self.change.added.iter().map(|(_, file)| file));
        let removed = totals(self.change.removed.iter().map(|file| &file.data));
        let before = totals(self.current.data_files().iter().map(|file| &file.data));
        let after = [0, 1, 2].map(|figure| before[figure] + added[figure] - removed[figure]);
        let mut properties = HashMap::from([("engine-name".to_owned(), "icepilot".to_owned())]);
        for (keys, figures) in [
            (["added-data-files", "added-records", "added-files-size"], added),
            (["deleted-data-files", "deleted-records", "removed-files-size"], removed),
            (["total-data-files", "total-records", "total-files-size"], after),
            (["total-delete-files", "total-position-deletes", "total-equality-deletes"], [0; 3]),
        ] {
            properties.extend(keys.map(String::from).into_iter().zip(figures.map(|figure| figure.to_string())));
        }
        let operation = if self.change.removed.is_empty() { Operation::Append } else { Operation::Replace };
        Summary { operation, additional_properties: properties }
    }

    fn next_version(&self) -> u64 {
        let version =
            || self.current.metadata_location.as_ref()?.rsplit('/').next()?.split('-').next()?.parse::<u64>().ok();
        version().map_or(0, |version| version + 1)
    }

    fn is_v1(&self) -> bool {
        self.current.metadata.format_version() == FormatVersion::V1
    }
}

impl Draft {
    fn name(&mut self, file_name: String) -> String {
        let location = format!("{}/{file_name}", self.folder);
        self.locations.push(location.clone());
        location
    }
}

/// A sort order's id is known only at commit, and `DataFile` has no setter.
fn with_sort_order(file: &DataFile, spec_id: i32, sort_order_id: Option<i32>) -> iceberg::Result<DataFile> {
    let Some(sort_order_id) = sort_order_id else { return Ok(file.clone()) };
    iceberg::spec::DataFileBuilder::default()
        .content(file.content_type())
        .file_path(file.file_path().into())
        .file_format(file.file_format())
        .partition_spec_id(spec_id)
        .partition(file.partition().clone())
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .column_sizes(file.column_sizes().clone())
        .value_counts(file.value_counts().clone())
        .null_value_counts(file.null_value_counts().clone())
        .nan_value_counts(file.nan_value_counts().clone())
        .lower_bounds(file.lower_bounds().clone())
        .upper_bounds(file.upper_bounds().clone())
        .split_offsets(file.split_offsets().map(<[i64]>::to_vec))
        .sort_order_id(sort_order_id)
        .build()
        .map_err(|cause| invalid(cause.to_string()))
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::DataInvalid, message)
}
