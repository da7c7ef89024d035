//! From batches to Parquet files, one after the other. Row groups are encoded in parallel, and appended in order.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;

use super::metrics::NanCounts;
use super::output::Upload;
use super::{FileLayout, FileSchema, Output, bytes_of};
use crate::{LakeError, Partition};

const CONCURRENT_UPLOADS: usize = 8;

/// What a file is for. Rows share a file only if they come with the same `Arc` of this.
pub(super) struct Target {
    pub partition: Partition,
    /// The data file that a position delete file is about.
    pub deletes_from: Option<String>,
}

pub(super) struct FileWriter<'a> {
    output: &'a Output,
    schema: Arc<FileSchema>,
    factory: Arc<ArrowRowGroupWriterFactory>,
    /// The order that each run of rows is in.
    sort_order_id: Option<i32>,
    layout: FileLayout,
    run: usize,
    gathering: Option<RowGroup>,
    encoding: VecDeque<SpawnedTask<Result<Encoded, ParquetError>>>,
    open: Option<OpenFile>,
    uploading: VecDeque<BoxFuture<'static, Result<(), LakeError>>>,
    written: Vec<(Partition, DataFile)>,
}

struct RowGroup {
    target: Arc<Target>,
    run: usize,
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

struct Encoded {
    target: Arc<Target>,
    run: usize,
    chunks: Vec<ArrowColumnChunk>,
    nan_counts: NanCounts,
}

struct OpenFile {
    target: Arc<Target>,
    /// The run that all its rows are of, if there is one.
    run: Option<usize>,
    parquet: SerializedFileWriter<Vec<u8>>,
    upload: Upload,
    nan_counts: NanCounts,
}

impl<'a> FileWriter<'a> {
    pub fn new(
        output: &'a Output,
        schema: Arc<FileSchema>,
        sort_order_id: Option<i32>,
        layout: FileLayout,
    ) -> Result<Self, LakeError> {
        let (_, factory) = schema.start_file().map_err(|cause| LakeError::write(output.table.name(), cause))?;
        Ok(Self {
            output,
            schema,
            factory: Arc::new(factory),
            sort_order_id,
            layout,
            run: 0,
            gathering: None,
            encoding: VecDeque::new(),
            open: None,
            uploading: VecDeque::new(),
            written: Vec::new(),
        })
    }

    /// `rows` must have the file's schema exactly.
    pub async fn write(&mut self, target: &Arc<Target>, mut rows: RecordBatch) -> Result<(), LakeError> {
        if self.gathering.as_ref().is_some_and(|group| !Arc::ptr_eq(&group.target, target)) {
            self.end_row_group().await?;
        }
        let max_rows = self.layout.row_group_rows.max(1);
        let max_bytes = (self.layout.buffer_bytes / (self.layout.threads + 1)).max(1);
        let row_bytes = bytes_of(&rows).div_ceil(rows.num_rows().max(1)).max(1);
        while rows.num_rows() > 0 {
            let fresh = || RowGroup { target: target.clone(), run: self.run, batches: Vec::new(), rows: 0, bytes: 0 };
            let group = self.gathering.get_or_insert_with(fresh);
            let count = rows.num_rows().min(max_rows - group.rows).min((max_bytes - group.bytes).div_ceil(row_bytes));
            group.batches.push(rows.slice(0, count));
            group.rows += count;
            group.bytes += count * row_bytes;
            rows = rows.slice(count, rows.num_rows() - count);
            if group.rows >= max_rows || group.bytes >= max_bytes {
                self.end_row_group().await?;
            }
        }
        Ok(())
    }

    /// Says that the next rows don't continue the order of those before.
    pub async fn end_run(&mut self) -> Result<(), LakeError> {
        self.run += 1;
        self.end_row_group().await
    }

    pub async fn finish(mut self) -> Result<Vec<(Partition, DataFile)>, LakeError> {
        self.end_row_group().await?;
        self.append_all_but(0).await?;
        self.close().await?;
        futures::future::try_join_all(self.uploading).await?;
        Ok(self.written)
    }

    async fn end_row_group(&mut self) -> Result<(), LakeError> {
        let Some(group) = self.gathering.take() else { return Ok(()) };
        self.append_all_but(self.layout.threads.saturating_sub(1)).await?;
        let (factory, schema) = (self.factory.clone(), self.schema.clone());
        self.encoding.push_back(SpawnedTask::spawn_blocking(move || group.encode(&factory, &schema)));
        Ok(())
    }

    async fn append_all_but(&mut self, left: usize) -> Result<(), LakeError> {
        let name = self.output.table.name();
        while self.encoding.len() > left
            && let Some(task) = self.encoding.pop_front()
        {
            let encoded = task.join().await.map_err(|cause| LakeError::write(name, cause))?;
            self.append(encoded.map_err(|cause| LakeError::write(name, cause))?).await?;
        }
        Ok(())
    }

    async fn append(&mut self, group: Encoded) -> Result<(), LakeError> {
        let name = self.output.table.name();
        if self.open.as_ref().is_some_and(|file| !Arc::ptr_eq(&file.target, &group.target)) {
            self.close().await?;
        }
        let file = match self.open.take() {
            Some(file) => file,
            None => {
                let (parquet, _) = self.schema.start_file().map_err(|cause| LakeError::write(name, cause))?;
                let suffix = if group.target.deletes_from.is_some() { "-deletes.parquet" } else { ".parquet" };
                let upload = self.output.create(suffix).await?;
                OpenFile { target: group.target, run: Some(group.run), parquet, upload, nan_counts: NanCounts::new() }
            }
        };
        let file = self.open.insert(file);
        let append = || {
            let mut row_group = file.parquet.next_row_group()?;
            group.chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut row_group))?;
            row_group.close()
        };
        append().map_err(|cause| LakeError::write(name, cause))?;
        file.run = file.run.filter(|run| *run == group.run);
        group.nan_counts.into_iter().for_each(|(id, count)| *file.nan_counts.entry(id).or_default() += count);
        file.upload.put(take(file.parquet.inner_mut()).into()).await?;
        if file.parquet.bytes_written() as u64 >= self.layout.target_bytes {
            self.close().await?;
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<(), LakeError> {
        let Some(mut file) = self.open.take() else { return Ok(()) };
        let entry = file.end(&self.schema, self.sort_order_id);
        let entry = entry.map_err(|cause| LakeError::write(self.output.table.name(), cause))?;
        file.upload.put(take(file.parquet.inner_mut()).into()).await?;
        self.written.push((file.target.partition.clone(), entry));
        self.uploading.push_back(Box::pin(file.upload.finish()));
        if self.uploading.len() >= CONCURRENT_UPLOADS
            && let Some(upload) = self.uploading.pop_front()
        {
            upload.await?;
        }
        Ok(())
    }
}

impl RowGroup {
    fn encode(self, factory: &ArrowRowGroupWriterFactory, schema: &FileSchema) -> Result<Encoded, ParquetError> {
        let mut writers = factory.create_column_writers(0)?;
        let mut nan_counts = NanCounts::new();
        for batch in self.batches {
            schema.measured.count_nan(&batch, &mut nan_counts);
            let mut writers = writers.iter_mut();
            for (field, values) in schema.arrow.fields().iter().zip(batch.columns()) {
                let leaves = compute_leaves(field, values)?;
                leaves.iter().zip(&mut writers).try_for_each(|(leaf, writer)| writer.write(leaf))?;
            }
        }
        let chunks = writers.into_iter().map(|writer| writer.close()).collect::<Result<_, _>>()?;
        Ok(Encoded { target: self.target, run: self.run, chunks, nan_counts })
    }
}

impl OpenFile {
    /// Encodes the footer, and returns the file's manifest entry.
    fn end(&mut self, schema: &FileSchema, sort_order_id: Option<i32>) -> Result<DataFile, ParquetError> {
        let footer = self.parquet.finish()?;
        let Target { partition, deletes_from } = self.target.as_ref();
        let starts = footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64);
        let mut entry = DataFileBuilder::default();
        entry
            .content(if deletes_from.is_some() { DataContentType::PositionDeletes } else { DataContentType::Data })
            .referenced_data_file(deletes_from.clone())
            .file_path(self.upload.location.clone())
            .file_format(DataFileFormat::Parquet)
            .partition_spec_id(partition.spec_id)
            .partition(partition.values.clone())
            .record_count(footer.file_metadata().num_rows() as u64)
            .file_size_in_bytes(self.parquet.bytes_written() as u64)
            .nan_value_counts(take(&mut self.nan_counts))
            .split_offsets(Some(starts.collect()));
        if let Some((id, _)) = sort_order_id.zip(self.run) {
            entry.sort_order_id(id);
        }
        schema.measured.describe(&footer, &mut entry).map_err(|cause| ParquetError::External(cause.into()))?;
        entry.build().map_err(|cause| ParquetError::External(cause.into()))
    }
}
