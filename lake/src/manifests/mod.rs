//! From a snapshot to its live files. Manifests never change, so a new snapshot costs only the new ones.

mod header;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{self, FormatVersion, ManifestContentType, ManifestFile, ManifestList, Snapshot};

use crate::{Caches, Feature, LakeError, LiveFile, TableName, Version};
pub(crate) use header::Layout;

const CONCURRENT_READS: usize = 16;

pub(crate) struct Manifest {
    /// Its row in the manifest list.
    pub listed: ManifestFile,
    pub files: Vec<Arc<LiveFile>>,
}

pub(crate) async fn of_snapshot(
    name: &TableName,
    version: &Version,
    snapshot: &Snapshot,
    caches: &Caches,
) -> Result<Vec<Arc<Manifest>>, LakeError> {
    cached(list(name, version, snapshot).await?, version, caches).await
}

pub(crate) async fn cached(
    listed: Vec<ManifestFile>,
    version: &Version,
    caches: &Caches,
) -> Result<Vec<Arc<Manifest>>, LakeError> {
    let metadata = &version.metadata;
    let get = |listed: ManifestFile| {
        let key = (listed.manifest_path.clone(), metadata.uuid(), metadata.current_schema_id(), listed.first_row_id);
        caches.manifests.try_get_with(key, Box::pin(read(listed, version)))
    };
    Ok(stream::iter(listed).map(get).buffered(CONCURRENT_READS).try_collect().await?)
}

pub(crate) async fn list(
    name: &TableName,
    version: &Version,
    snapshot: &Snapshot,
) -> Result<Vec<ManifestFile>, LakeError> {
    let metadata = &version.metadata;
    if snapshot.encryption_key_id().is_some() || metadata.properties().contains_key("encryption.key-id") {
        return Err(LakeError::unsupported(name, Feature::Encryption));
    }
    let location = snapshot.manifest_list();
    let list = parse_list(&version.storage.read(location).await?, metadata.format_version())
        .map_err(|cause| LakeError::corrupt(location, cause))?;
    let listed: Vec<_> = list.consume_entries().into_iter().collect();

    // Avro cut between two blocks still parses, so the totals are the only sign of a shortened list.
    let recorded = |key| snapshot.summary().additional_properties.get(key)?.parse::<usize>().ok();
    if listed.is_empty() && recorded("total-data-files").is_some_and(|total| total > 0) {
        return Err(LakeError::corrupt(location, "it lists no manifests, but the snapshot has data files"));
    }
    Ok(listed)
}

fn parse_list(contents: &[u8], version: FormatVersion) -> iceberg::Result<ManifestList> {
    let parse = |version| ManifestList::parse_with_version(contents, version);
    match version {
        // The reader of version 1 knows the counts only by their old names, and that of version 2 requires them.
        FormatVersion::V1 => parse(FormatVersion::V2).or_else(|_| parse(FormatVersion::V1)),
        FormatVersion::V2 | FormatVersion::V3 => parse(version),
    }
}

pub(crate) async fn read(listed: ManifestFile, version: &Version) -> Result<Arc<Manifest>, LakeError> {
    let location = listed.manifest_path.clone();
    let contents = version.storage.read(&location).await?;
    let layout = Layout::of(&version.metadata, listed.partition_spec_id)
        .map_err(|cause| LakeError::corrupt(&location, cause))?;
    let parsed = tokio::task::spawn_blocking(move || parse(listed, &layout, &contents)).await;
    parsed.map_err(|cause| LakeError::corrupt(&location, cause))?.map(Arc::new)
}

pub(crate) fn parse(listed: ManifestFile, layout: &Layout, contents: &[u8]) -> Result<Manifest, LakeError> {
    let location = &listed.manifest_path;
    let manifest =
        layout.for_reading(contents, listed.content).and_then(|contents| spec::Manifest::parse_avro(&contents));
    let (entries, _) = manifest.map_err(|cause| LakeError::corrupt(location, cause))?.into_parts();
    // https://iceberg.apache.org/spec/#first-row-id-inheritance
    let is_data = listed.content == ManifestContentType::Data;
    let mut next_row_id = listed.first_row_id.filter(|_| is_data).and_then(|id| i64::try_from(id).ok());
    let mut assign_row_ids = |rows: u64| {
        let first = next_row_id?;
        next_row_id = first.checked_add_unsigned(rows);
        Some(first)
    };
    // An entry without these numbers inherits them: https://iceberg.apache.org/spec/#sequence-number-inheritance
    let mut inherit = |entry: spec::ManifestEntry| LiveFile {
        spec_id: listed.partition_spec_id,
        snapshot_id: entry.snapshot_id.unwrap_or(listed.added_snapshot_id),
        sequence_number: entry.sequence_number.unwrap_or(listed.sequence_number),
        file_sequence_number: entry.file_sequence_number.unwrap_or(listed.sequence_number),
        first_row_id: entry.data_file.first_row_id().or_else(|| assign_row_ids(entry.data_file.record_count())),
        data: entry.data_file,
    };
    let live = entries.into_iter().filter(|entry| entry.is_alive());
    let files: Vec<_> = live.map(|entry| Arc::new(inherit(Arc::unwrap_or_clone(entry)))).collect();
    if let (Some(added), Some(existing)) = (listed.added_files_count, listed.existing_files_count)
        && files.len() < added as usize + existing as usize
    {
        return Err(LakeError::corrupt(location, "it holds fewer files than the manifest list says"));
    }
    Ok(Manifest { listed, files })
}
