//! A table as DataFusion sees it.

use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;

use super::ColumnCache;
use super::reader::Readers;
use super::source::IcebergSource;
use crate::{BytesRead, Column, LakeError, Scan, Table};

#[derive(Debug)]
pub struct IcebergProvider {
    pub table: Arc<Table>,
}

#[async_trait]
impl TableProvider for IcebergProvider {
    fn schema(&self) -> SchemaRef {
        self.table.schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters only skip files here. DataFusion still applies them, and hands them on to skip row groups and pages.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let planned = PlannedProvider(Scan::plan(&self.table, projection.map(Vec::as_slice), filters)?);
        planned.scan(session, projection, filters, limit).await
    }
}

/// A table in an optimized plan, whose files have been pruned by that scan's own filters.
#[derive(Debug)]
pub struct PlannedProvider(pub Scan);

#[async_trait]
impl TableProvider for PlannedProvider {
    fn schema(&self) -> SchemaRef {
        self.0.table.schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (config, cache) = (session.config(), self.0.table.caches.columns.clone());
        let bytes_read = config.get_extension::<BytesRead>().unwrap_or_default();
        self.0.leaf(projection.cloned(), limit, config.target_partitions(), bytes_read, cache)
    }
}

impl Scan {
    /// Reads the rows that are not deleted, in up to `partitions` streams. With one, they come in the files' order.
    ///
    /// They come from storage and never from the column cache, so that it can verify files.
    pub fn execution_plan(
        &self,
        projection: Option<Vec<usize>>,
        limit: Option<usize>,
        partitions: usize,
        bytes_read: Arc<BytesRead>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.leaf(projection, limit, partitions, bytes_read, None)
    }

    /// As one stream from storage, the newest file first.
    pub fn newest_first(mut self, projection: Option<Vec<usize>>) -> Result<SendableRecordBatchStream> {
        self.files.reverse();
        self.kept.reverse();
        self.execution_plan(projection, None, 1, Arc::default())?.execute(0, Arc::default())
    }

    fn leaf(
        &self,
        projection: Option<Vec<usize>>,
        limit: Option<usize>,
        partitions: usize,
        bytes_read: Arc<BytesRead>,
        column_cache: Option<Arc<ColumnCache>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.table.schema();
        if let Some(feature) = self.unreadable() {
            return Err(LakeError::unsupported(self.table.name(), feature).into());
        }
        if self.files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(schema, projection.as_ref())?)));
        }
        let source = ParquetSource::new(schema.clone()).with_parquet_file_reader_factory(Arc::new(Readers));
        let parquet = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_statistics(self.statistics())
            .with_projection_indices(projection)?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(IcebergSource {
            table: self.table.clone(),
            files: self.files.as_slice().into(),
            total_bytes: self.kept.iter().map(|file| self.inventory.bytes[*file]).sum(),
            parquet: parquet.build(),
            partitions: partitions.clamp(1, self.files.len()),
            split_bytes: u64::MAX,
            bytes_read,
            predicate: self.predicate.clone(),
            column_cache,
        }))
    }

    /// DataFusion answers `count`, `min` and `max` from exact figures. Ours may count deleted rows, or be truncated.
    fn statistics(&self) -> Statistics {
        let volume = self.file_volume();
        let rows = Precision::Exact(volume.rows as usize);
        let of_column = |name: &String| {
            let column = self.columns.iter().find(|column| column.name == *name)?;
            self.column_statistics(column)
        };
        let fields = self.table.schema().fields().iter();
        Statistics {
            num_rows: if self.delete_files() == 0 { rows } else { rows.to_inexact() },
            total_byte_size: Precision::Inexact(volume.bytes as usize),
            column_statistics: fields.map(|field| of_column(field.name()).unwrap_or_default()).collect(),
        }
    }

    /// Bounds are those of all the version's files, which hold for any of them and are found once.
    fn column_statistics(&self, column: &Column) -> Option<ColumnStatistics> {
        let figures = self.inventory.figures(&self.table, column)?;
        let inexact = |value: &Option<ScalarValue>| value.clone().map_or(Precision::Absent, Precision::Inexact);
        let total = |of: &dyn Fn(usize) -> Option<u64>| {
            let total = self.kept.iter().map(|file| of(*file)).sum::<Option<u64>>();
            total.map_or(Precision::Absent, |total| Precision::Inexact(total as usize))
        };
        let null_counts = &figures.null_counts;
        Some(ColumnStatistics {
            min_value: inexact(&figures.least),
            max_value: inexact(&figures.greatest),
            null_count: total(&|file| null_counts.is_valid(file).then(|| null_counts.value(file))),
            distinct_count: self
                .table
                .distinct_values(column)
                .map_or(Precision::Absent, |it| Precision::Inexact(it as usize)),
            byte_size: total(&|file| figures.bytes[file]),
            ..ColumnStatistics::default()
        })
    }
}
