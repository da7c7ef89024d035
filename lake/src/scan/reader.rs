//! Gives DataFusion's Parquet source our footers and our errors, and counts what it reads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaData;

use crate::{LakeError, LiveFile, Table};

/// Put one in a DataFusion session's extensions, and its scans add up the bytes that they read.
#[derive(Debug, Default)]
pub struct BytesRead(AtomicU64);

impl BytesRead {
    pub fn add(&self, bytes: u64) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Readers {
    pub table: Arc<Table>,
    pub bytes_read: Arc<BytesRead>,
}

struct Reader {
    shared: Readers,
    file: Arc<LiveFile>,
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _partition: usize,
        file: PartitionedFile,
        _footer_size_hint: Option<usize>,
        _metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let file =
            file.extensions.get::<Arc<LiveFile>>().ok_or_else(|| internal_datafusion_err!("file has no entry"))?;
        Ok(Box::new(Reader { shared: self.clone(), file: file.clone() }))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.get_byte_ranges(vec![range]).map(|parts| Ok(parts?.remove(0))).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.shared.bytes_read.add(ranges.iter().map(|range| range.end - range.start).sum());
        let (storage, file) = (&self.shared.table.footers.storage, &self.file);
        async move { storage.read_ranges(file.location(), file.bytes(), &ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        let table = &self.shared.table;
        table.footers.get(table, &self.file).map(|footer| footer.map_err(external)).boxed()
    }
}

fn external(error: LakeError) -> ParquetError {
    ParquetError::External(Box::new(error))
}
