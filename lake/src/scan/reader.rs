//! Gives Parquet readers our footers, our storage and our errors, and counts what they read.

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

use super::Footer;
use crate::{LakeError, LiveFile, Storage, Table};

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

#[derive(Clone)]
pub(crate) struct Reader {
    pub storage: Storage,
    pub location: String,
    pub bytes: u64,
    pub footer: Arc<Footer>,
    pub bytes_read: Arc<BytesRead>,
}

impl Table {
    pub(crate) async fn reader(&self, file: &LiveFile, bytes_read: Arc<BytesRead>) -> Result<Reader, LakeError> {
        let footer = self.footer(file).await?;
        Ok(Reader {
            storage: self.storage.clone(),
            location: file.location().into(),
            bytes: file.bytes(),
            footer,
            bytes_read,
        })
    }
}

/// Hands DataFusion the [`Reader`] that came with a file.
#[derive(Debug)]
pub(super) struct Readers;

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _partition: usize,
        file: PartitionedFile,
        _footer_size_hint: Option<usize>,
        _metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let reader = file.extensions.get::<Reader>().ok_or_else(|| internal_datafusion_err!("file has no reader"))?;
        Ok(Box::new(reader.clone()))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.get_byte_ranges(vec![range]).map(|parts| Ok(parts?.remove(0))).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        self.bytes_read.add(ranges.iter().map(|range| range.end - range.start).sum());
        async move { self.storage.read_ranges(&self.location, self.bytes, &ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        futures::future::ok(self.footer.metadata.clone()).boxed()
    }
}

fn external(error: LakeError) -> ParquetError {
    ParquetError::External(Box::new(error))
}

/// Any error but the storage's own means that the file can't be decoded.
pub(super) fn failure(location: &str, error: ParquetError) -> LakeError {
    match &error {
        ParquetError::External(cause) if let Some(ours) = cause.downcast_ref::<LakeError>() => ours.clone(),
        _ => LakeError::corrupt(location, error),
    }
}
