//! Position delete files and deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::metadata_columns::{RESERVED_FIELD_ID_DELETE_FILE_PATH, RESERVED_FIELD_ID_DELETE_FILE_POS};
use iceberg::spec::{NestedField, PrimitiveType};
use roaring::RoaringTreemap;

use super::CONCURRENT_READS;
use crate::scan::FieldReader;
use crate::{LakeError, LiveFile, Positions, Table};

const VECTOR_MAGIC: &[u8] = &[0xD1, 0xD3, 0x39, 0x64];

impl Table {
    /// The rows of a data file that position delete files or its deletion vector delete.
    pub async fn deleted_positions(&self, file: &LiveFile) -> Result<Option<Arc<RoaringTreemap>>, LakeError> {
        let mut deletes = self.deletes_of(file);
        deletes.retain(|delete| !delete.is_equality_delete());
        let read = |delete: Arc<LiveFile>| async move { self.positions_in(&delete).await };
        let mut reads = stream::iter(deletes).map(read).buffer_unordered(CONCURRENT_READS);
        let mut deleted: Option<Arc<RoaringTreemap>> = None;
        while let Some(positions) = reads.try_next().await? {
            match (positions.get(file.location()), &mut deleted) {
                (Some(more), Some(deleted)) => *Arc::make_mut(deleted) |= more.as_ref(),
                (Some(first), None) => deleted = Some(first.clone()),
                (None, _) => {}
            }
        }
        Ok(deleted)
    }

    async fn positions_in(&self, delete: &LiveFile) -> Result<Arc<Positions>, LakeError> {
        let load = async {
            let read = if delete.is_deletion_vector() {
                self.read_vector(delete).await
            } else {
                self.read_position_file(delete).await
            };
            read.map(Arc::new)
        };
        let key = (delete.location().to_owned(), delete.data.content_offset());
        Ok(self.caches.positions.try_get_with(key, Box::pin(load)).await?)
    }

    /// <https://iceberg.apache.org/spec/#position-delete-files>
    async fn read_position_file(&self, delete: &LiveFile) -> Result<Positions, LakeError> {
        let columns = [
            NestedField::required(RESERVED_FIELD_ID_DELETE_FILE_PATH, "file_path", PrimitiveType::String.into()),
            NestedField::required(RESERVED_FIELD_ID_DELETE_FILE_POS, "pos", PrimitiveType::Long.into()),
        ];
        let mut batches = FieldReader::read_delete_file(self, delete, &columns.map(|f| vec![Arc::new(f)])).await?;
        let mut deleted: HashMap<String, RoaringTreemap> = HashMap::new();
        while let Some(rows) = batches.try_next().await? {
            let (paths, positions) = (rows.columns[0].as_string::<i32>(), rows.columns[1].as_primitive::<Int64Type>());
            let row = |(path, position): (_, Option<i64>)| Some((path?, u64::try_from(position?).ok()?));
            let rows: Option<Vec<(&str, u64)>> = paths.iter().zip(positions).map(row).collect();
            let rows =
                rows.ok_or_else(|| LakeError::corrupt(delete.location(), "it holds NULL or a negative position"))?;
            for same_file in rows.chunk_by(|a, b| a.0 == b.0) {
                deleted.entry(same_file[0].0.into()).or_default().extend(same_file.iter().map(|row| row.1));
            }
        }
        Ok(deleted.into_iter().map(|(path, positions)| (path, Arc::new(positions))).collect())
    }

    /// The manifest entry locates the blob, so the Puffin footer isn't needed.
    async fn read_vector(&self, delete: &LiveFile) -> Result<Positions, LakeError> {
        let corrupt = |cause: &str| LakeError::corrupt(delete.location(), format!("a deletion vector {cause}"));
        if let Some(feature) = delete.unreadable() {
            return Err(LakeError::unsupported(delete.location(), feature));
        }
        let data_file = delete.referenced_data_file().ok_or_else(|| corrupt("names no data file"))?;
        let range = || {
            let start = u64::try_from(delete.data.content_offset()?).ok()?;
            let end = start.checked_add(u64::try_from(delete.data.content_size_in_bytes()?).ok()?)?;
            (start < end && end <= delete.bytes()).then_some(start..end)
        };
        let range = range().ok_or_else(|| corrupt("lies outside the file"))?;
        let blob = self.storage.read_ranges(delete.location(), delete.bytes(), &[range]).await?.remove(0);
        let positions = decode_vector(&blob).map_err(corrupt)?;
        if positions.len() != delete.rows() {
            return Err(corrupt(&format!("has {} positions, not {}", positions.len(), delete.rows())));
        }
        Ok(Positions::from([(data_file, Arc::new(positions))]))
    }
}

/// <https://iceberg.apache.org/puffin-spec/#deletion-vector-v1-blob-type>
fn decode_vector(blob: &[u8]) -> Result<RoaringTreemap, &'static str> {
    let (length, rest) = blob.split_first_chunk().ok_or("is too short")?;
    let (contents, checksum) = rest.split_last_chunk().ok_or("is too short")?;
    if u32::from_be_bytes(*length) as usize != contents.len() {
        return Err("has the wrong length");
    }
    if u32::from_be_bytes(*checksum) != crc32fast::hash(contents) {
        return Err("fails its checksum");
    }
    let bitmaps = contents.strip_prefix(VECTOR_MAGIC).ok_or("has the wrong magic number")?;
    RoaringTreemap::deserialize_from(bitmaps).map_err(|_| "is not a Roaring bitmap")
}
