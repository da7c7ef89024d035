//! Deletion vectors in a Puffin file: <https://iceberg.apache.org/puffin-spec/#deletion-vector-v1-blob-type>.

use iceberg::metadata_columns::RESERVED_FIELD_ID_POS;
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat};
use roaring::RoaringTreemap;
use serde_json::{Value, json};

use super::Output;
use super::output::Upload;
use crate::{LakeError, Partition, Table};

const FILE_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];

/// `iceberg`'s own writer does not tell where it puts a blob, which the manifest entry has to say.
pub(super) struct VectorWriter<'a> {
    table: &'a Table,
    upload: Upload,
    bytes: u64,
    blobs: Vec<Value>,
    entries: Vec<(Partition, DataFileBuilder)>,
}

impl<'a> VectorWriter<'a> {
    pub async fn new(output: &'a Output) -> Result<Self, LakeError> {
        let upload = output.create("-deletes.puffin").await?;
        let mut writer = Self { table: &output.table, upload, bytes: 0, blobs: Vec::new(), entries: Vec::new() };
        writer.put(FILE_MAGIC.to_vec()).await?;
        Ok(writer)
    }

    pub async fn write(
        &mut self,
        partition: Partition,
        data_file: &str,
        mut positions: RoaringTreemap,
    ) -> Result<(), LakeError> {
        positions.optimize();
        let mut vector = VECTOR_MAGIC.to_vec();
        positions.serialize_into(&mut vector).map_err(|cause| LakeError::write(self.table.name(), cause))?;
        let blob = [&(vector.len() as u32).to_be_bytes(), &*vector, &crc32fast::hash(&vector).to_be_bytes()].concat();
        self.blobs.push(json!({
            "type": "deletion-vector-v1",
            "fields": [RESERVED_FIELD_ID_POS],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": self.bytes,
            "length": blob.len(),
            "properties": { "referenced-data-file": data_file, "cardinality": positions.len().to_string() },
        }));
        let mut entry = DataFileBuilder::default();
        entry
            .content(DataContentType::PositionDeletes)
            .file_path(self.upload.location.clone())
            .file_format(DataFileFormat::Puffin)
            .partition_spec_id(partition.spec_id)
            .partition(partition.values.clone())
            .record_count(positions.len())
            .referenced_data_file(Some(data_file.into()))
            .content_offset(Some(self.bytes as i64))
            .content_size_in_bytes(Some(blob.len() as i64));
        self.entries.push((partition, entry));
        self.put(blob).await
    }

    pub async fn finish(mut self) -> Result<Vec<(Partition, DataFile)>, LakeError> {
        let payload = json!({ "blobs": self.blobs, "properties": { "created-by": "icepilot" } }).to_string();
        let (length, flags) = ((payload.len() as u32).to_le_bytes(), [0; 4]);
        self.put([FILE_MAGIC, payload.as_bytes(), &length, &flags, FILE_MAGIC].concat()).await?;
        self.upload.finish().await?;
        let build = |(partition, mut entry): (_, DataFileBuilder)| {
            let entry = entry.file_size_in_bytes(self.bytes).build();
            Ok((partition, entry.map_err(|cause| LakeError::write(self.table.name(), cause))?))
        };
        self.entries.into_iter().map(build).collect()
    }

    async fn put(&mut self, bytes: Vec<u8>) -> Result<(), LakeError> {
        self.bytes += bytes.len() as u64;
        self.upload.put(bytes.into()).await
    }
}
