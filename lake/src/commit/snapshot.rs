//! One table's part in one attempt: its new manifests and manifest list, and the request that makes them current.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use iceberg::io::FileIO;
use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, ManifestFile, ManifestListWriter, Snapshot, TableMetadata, TableMetadataBuilder,
};
use iceberg::{TableRequirement, TableUpdate};

use super::change::Kind;
use super::delta::Delta;
use super::manifests::{self, NewSnapshot};
use crate::{Change, LakeError, Table, TableCommit, TableName};

const LAST_ADDED: i32 = TableMetadataBuilder::LAST_ADDED;

pub(super) struct Draft<'a> {
    change: &'a Change,
    current: Arc<Table>,
    delta: Arc<Delta>,
    snapshot_id: i64,
    written: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(change: &'a Change, current: Arc<Table>) -> Self {
        let delta = Arc::new(Delta::of(change, &current));
        Self { change, current, delta, snapshot_id: rand::random_range(1..i64::MAX), written: Vec::new() }
    }

    pub fn name(&self) -> &TableName {
        self.current.name()
    }

    pub fn snapshot_id(&self) -> Option<i64> {
        (!self.delta.is_empty()).then_some(self.snapshot_id)
    }

    pub fn has_effect(&self) -> bool {
        self.is_creation() || !self.delta.is_empty() || self.change.ends.is_some() || !self.change.properties.is_empty()
    }

    /// Whether `latest` shows that this draft was applied.
    pub fn is_in(&self, latest: &Table) -> bool {
        match (self.snapshot_id(), &self.change.ends) {
            (Some(id), _) => latest.metadata.snapshot_by_id(id).is_some(),
            (None, Some(ending)) => !latest.has_ref(&ending.branch),
            (None, None) => {
                latest.metadata.uuid() == self.current.metadata.uuid()
                    && self.change.properties.iter().all(|(key, value)| latest.property(key) == Some(value))
            }
        }
    }

    /// Writes the files that the request refers to.
    pub async fn write(&mut self) -> Result<Option<TableCommit>, LakeError> {
        let metadata = self.current.metadata.clone();
        let (mut requirements, mut updates) = match self.is_creation() {
            true => (vec![TableRequirement::NotExist], creation(&metadata)),
            false => (self.requirements(), Vec::new()),
        };
        if !self.delta.is_empty() {
            let order = match &self.change.kind {
                Kind::Rewrite(order, by) => self.change.base.declare(order, *by, &self.current)?,
                Kind::Edit | Kind::Regroup(_) => Default::default(),
            };
            let snapshot = self.write_snapshot(order.sort_order_id).await?;
            requirements.extend(order.requirements);
            updates.extend(order.updates);
            updates.extend([TableUpdate::AddSnapshot { snapshot }, self.current.advance_to(self.snapshot_id)]);
        }
        if !self.change.properties.is_empty() {
            updates.push(TableUpdate::SetProperties { updates: self.change.properties.clone() });
        }
        if let Some(ending) = &self.change.ends {
            requirements.push(self.current.unmoved(&ending.branch));
            updates.extend(self.current.without_branch(&ending.branch));
        }
        Ok(self.has_effect().then(|| TableCommit { table: self.name().clone(), requirements, updates }))
    }

    /// Only for an attempt that certainly lost.
    pub async fn discard(self) {
        self.current.storage().discard_all(self.written).await;
    }

    fn is_creation(&self) -> bool {
        self.current.metadata_location.is_none()
    }

    /// What validation saw, and the manifests were written for.
    fn requirements(&self) -> Vec<TableRequirement> {
        let metadata = &self.current.metadata;
        let branch = self.current.branch().unwrap_or(MAIN_BRANCH);
        let mut requirements = vec![
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::RefSnapshotIdMatch {
                r#ref: branch.into(),
                snapshot_id: self.current.snapshot_id().filter(|_| !self.current.is_to_fork()),
            },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: metadata.current_schema_id() },
        ];
        requirements.extend(self.current.is_to_fork().then(|| self.current.unmoved(MAIN_BRANCH)));
        requirements
    }

    async fn write_snapshot(&mut self, sort_order_id: Option<i32>) -> Result<Snapshot, LakeError> {
        let current = self.current.clone();
        let (metadata, failed) = (&current.metadata, |cause: iceberg::Error| LakeError::write(current.name(), cause));
        let (folder, writing) = (current.metadata_folder()?, &self.change.base.writing);
        let new = NewSnapshot {
            current: current.clone(),
            delta: self.delta.clone(),
            snapshot_id: self.snapshot_id,
            sort_order_id,
            name_prefix: format!("{folder}/{}", writing.file_name()),
        };
        let manifests = tokio::task::spawn_blocking(move || manifests::of(&new)).await;
        let (listed, mut files) = manifests.map_err(|cause| LakeError::write(current.name(), cause))??;
        let (list, next_row_id) = self.manifest_list(listed).await.map_err(failed)?;
        let list_location = format!("{folder}/snap-{}-0-{}.avro", self.snapshot_id, writing.file_name());
        files.push((list_location.clone(), list));

        self.written.extend(files.iter().map(|(location, _)| location.clone()));
        // All of them end before an error is returned, or one might appear after the attempt to delete it.
        let writes = files.iter().map(|(location, contents)| current.storage().write(location, contents.clone()));
        join_all(writes).await.into_iter().collect::<Result<(), _>>()?;

        let mut summary = self.delta.summary(&current, writing);
        summary.additional_properties.extend(self.change.notes.iter().cloned().chain(current.branch_notes()));
        let snapshot = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(current.snapshot_id())
            .with_sequence_number(metadata.next_sequence_number())
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(metadata.last_updated_ms().saturating_add(1)))
            .with_manifest_list(list_location)
            .with_summary(summary)
            .with_schema_id(metadata.current_schema_id());
        Ok(match next_row_id {
            Some(next) => snapshot.with_row_range(metadata.next_row_id(), next - metadata.next_row_id()).build(),
            None => snapshot.build(),
        })
    }

    /// On version 3 this gives row ids to the manifests that have none, and also returns the next free one.
    async fn manifest_list(&self, manifests: Vec<ManifestFile>) -> iceberg::Result<(Bytes, Option<u64>)> {
        const SCRATCH: &str = "memory:/list";
        let memory = FileIO::new_with_memory();
        let output = memory.new_output(SCRATCH)?.writer().await?;
        let metadata = &self.current.metadata;
        let (id, parent, number) = (self.snapshot_id, self.current.snapshot_id(), metadata.next_sequence_number());
        let mut list = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(output, id, parent),
            FormatVersion::V2 => ManifestListWriter::v2(output, id, parent, number),
            FormatVersion::V3 => ManifestListWriter::v3(output, id, parent, number, Some(metadata.next_row_id())),
        };
        list.add_manifests(manifests.into_iter())?;
        let next_row_id = list.next_row_id();
        list.close().await?;
        Ok((memory.new_input(SCRATCH)?.read().await?, next_row_id))
    }
}

/// The updates that build a staged table from nothing.
fn creation(staged: &TableMetadata) -> Vec<TableUpdate> {
    vec![
        TableUpdate::AssignUuid { uuid: staged.uuid() },
        TableUpdate::UpgradeFormatVersion { format_version: staged.format_version() },
        TableUpdate::AddSchema { schema: staged.current_schema().as_ref().clone() },
        TableUpdate::SetCurrentSchema { schema_id: LAST_ADDED },
        TableUpdate::AddSpec { spec: staged.default_partition_spec().as_ref().clone().into_unbound() },
        TableUpdate::SetDefaultSpec { spec_id: LAST_ADDED },
        TableUpdate::AddSortOrder { sort_order: staged.default_sort_order().as_ref().clone() },
        TableUpdate::SetDefaultSortOrder { sort_order_id: LAST_ADDED.into() },
        TableUpdate::SetLocation { location: staged.location().into() },
        TableUpdate::SetProperties { updates: staged.properties().clone() },
    ]
}
