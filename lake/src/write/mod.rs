//! Writing data files. Row groups are encoded in parallel, and appended in order.

mod metrics;
mod row_groups;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use futures::{Stream, StreamExt};
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat};
use object_store::buffered::BufWriter;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions};
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use crate::{LakeError, Partition, Table};
pub(crate) use metrics::successor;
use metrics::{Metrics, NanCounts};
use row_groups::Encoded;

#[derive(Clone, Copy, Debug)]
pub struct FileLayout {
    /// A file ends with the row group that takes it past this size.
    pub target_bytes: u64,
    pub row_group_rows: usize,
    /// Bounds the rows that wait to be encoded, across all threads.
    pub buffer_bytes: usize,
    pub threads: usize,
}

/// Writes `rows`, which have the table's columns in order, as files of one partition.
///
/// Nothing is visible until a commit names the files. On an error they are deleted.
pub async fn write_files<E: From<LakeError>>(
    table: &Table,
    partition: &Partition,
    layout: FileLayout,
    rows: impl Stream<Item = Result<RecordBatch, E>>,
) -> Result<Vec<DataFile>, E> {
    table.check_writable()?;
    let schema = iceberg::arrow::schema_to_arrow_schema(table.metadata.current_schema());
    let schema = Arc::new(schema.map_err(|cause| LakeError::write(table.name(), cause))?);
    let mut writer = Writer { table, partition, schema, open: None, written: Vec::new() };
    match writer.write_all(layout, rows).await {
        Ok(()) => Ok(writer.written),
        Err(error) => {
            if let Some(mut open) = writer.open.take() {
                // What can't be aborted is a staging file that no reader lists.
                let _ = open.upload.abort().await;
            }
            table.discard(&writer.written).await;
            Err(error)
        }
    }
}

impl Table {
    /// Deletes files that were written for this table and certainly never committed.
    pub async fn discard(&self, files: &[DataFile]) {
        for file in files {
            self.footers.storage.discard(file.file_path()).await;
        }
    }
}

struct Writer<'a> {
    table: &'a Table,
    partition: &'a Partition,
    /// With field ids, and with the columns that Iceberg requires marked so.
    schema: SchemaRef,
    open: Option<OpenFile>,
    written: Vec<DataFile>,
}

struct OpenFile {
    location: String,
    parquet: SerializedFileWriter<Vec<u8>>,
    upload: BufWriter,
    nan_counts: NanCounts,
}

impl Writer<'_> {
    async fn write_all<E: From<LakeError>>(
        &mut self,
        layout: FileLayout,
        rows: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<(), E> {
        let name = self.table.name();
        let factory = Arc::new(self.start_parquet().map_err(|cause| LakeError::write(name, cause))?.1);
        let schema = self.schema.clone();
        let encode = |group: Result<Vec<RecordBatch>, E>| {
            let (factory, schema) = (factory.clone(), schema.clone());
            let task = group.map(|group| SpawnedTask::spawn_blocking(move || Encoded::of(&factory, &schema, group)));
            async move {
                let encoded = task?.join().await.map_err(|cause| LakeError::write(name, cause))?;
                Ok::<_, E>(encoded.map_err(|cause| LakeError::write(name, cause))?)
            }
        };
        let group_bytes = layout.buffer_bytes / (layout.threads + 1);
        let groups = row_groups::split(rows, layout.row_group_rows, group_bytes).map(encode).buffered(layout.threads);
        let mut groups = std::pin::pin!(groups);
        while let Some(group) = groups.next().await {
            if self.append(group?).await? >= layout.target_bytes {
                self.close().await?;
            }
        }
        Ok(self.close().await?)
    }

    /// Returns the size of the open file so far.
    async fn append(&mut self, group: Encoded) -> Result<u64, LakeError> {
        let name = self.table.name();
        let file = match self.open.take() {
            Some(file) => self.open.insert(file),
            None => self.open.insert(self.create()?),
        };
        let append = || {
            let mut row_group = file.parquet.next_row_group()?;
            group.chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?;
            row_group.close()
        };
        append().map_err(|cause| LakeError::write(name, cause))?;
        group.nan_counts.into_iter().for_each(|(id, count)| *file.nan_counts.entry(id).or_default() += count);
        let bytes = std::mem::take(file.parquet.inner_mut());
        file.upload.put(bytes.into()).await.map_err(|cause| LakeError::write(name, cause))?;
        Ok(file.parquet.bytes_written() as u64)
    }

    fn create(&self) -> Result<OpenFile, LakeError> {
        let default_folder = format!("{}/data", self.table.metadata.location().trim_end_matches('/'));
        let folder = self.table.property("write.data.path").map_or(&*default_folder, |path| path.trim_end_matches('/'));
        let location = format!("{folder}/{}.parquet", Uuid::now_v7());
        let (parquet, _) = self.start_parquet().map_err(|cause| LakeError::write(self.table.name(), cause))?;
        let upload = self.table.footers.storage.writer(&location)?;
        Ok(OpenFile { location, parquet, upload, nan_counts: NanCounts::new() })
    }

    async fn close(&mut self) -> Result<(), LakeError> {
        let Some(mut file) = self.open.take() else { return Ok(()) };
        let failed = |cause: &dyn ToString| LakeError::write(self.table.name(), cause.to_string());
        let footer = file.parquet.finish().map_err(|cause| failed(&cause))?;
        let metrics = Metrics::of(self.table, &footer, file.nan_counts).map_err(|cause| failed(&cause))?;
        let tail = std::mem::take(file.parquet.inner_mut());
        file.upload.put(tail.into()).await.map_err(|cause| failed(&cause))?;
        file.upload.shutdown().await.map_err(|cause| failed(&cause))?;

        let start_of = |group: &parquet::file::metadata::RowGroupMetaData| group.column(0).byte_range().0 as i64;
        let mut entry = DataFileBuilder::default();
        entry
            .content(DataContentType::Data)
            .file_path(file.location.clone())
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(self.partition.spec_id)
            .partition(self.partition.values.clone())
            .record_count(footer.file_metadata().num_rows() as u64)
            .file_size_in_bytes(file.parquet.bytes_written() as u64)
            .split_offsets(Some(footer.row_groups().iter().map(start_of).collect()));
        metrics.describe(&mut entry);
        self.written.push(entry.build().map_err(|cause| LakeError::write(self.table.name(), cause))?);
        self.table.footers.storage.sync(&file.location).await
    }

    fn start_parquet(&self) -> Result<(SerializedFileWriter<Vec<u8>>, ArrowRowGroupWriterFactory), ParquetError> {
        let codec = self.table.property("write.parquet.compression-codec").map(str::to_ascii_lowercase);
        let compression = match codec.as_deref() {
            Some("snappy") => Compression::SNAPPY,
            Some("gzip") => Compression::GZIP(GzipLevel::default()),
            Some("lz4" | "lz4_raw") => Compression::LZ4_RAW,
            Some("uncompressed") => Compression::UNCOMPRESSED,
            _ => Compression::ZSTD(ZstdLevel::default()),
        };
        // In small row groups a column of distinct values would otherwise be stored as a dictionary and its indexes.
        let properties =
            WriterProperties::builder().set_compression(compression).set_dictionary_page_size_limit(64 << 10).build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(Vec::new(), self.schema.clone(), options)?.into_serialized_writer()
    }
}
