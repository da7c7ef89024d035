//! A table as DataFusion sees it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;

use super::reader::Readers;
use crate::{BytesRead, Column, LiveFile, Scan, Table};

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
        let scan = Scan::plan(&self.table, projection.map(Vec::as_slice), filters)?;
        let bytes_read = session.config().get_extension::<BytesRead>().unwrap_or_default();
        scan.execution_plan(projection.cloned(), limit, session.config().target_partitions(), bytes_read)
    }
}

impl Scan {
    /// Reads the files in up to `partitions` streams. With one, they are read in their given order.
    pub fn execution_plan(
        &self,
        projection: Option<Vec<usize>>,
        limit: Option<usize>,
        partitions: usize,
        bytes_read: Arc<BytesRead>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.table.schema();
        if self.files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(schema, projection.as_ref())?)));
        }
        let readers = Readers { table: self.table.clone(), bytes_read };
        let source = ParquetSource::new(schema.clone()).with_parquet_file_reader_factory(Arc::new(readers));
        // `FileGroup::split_files` would sort them by path.
        let groups = self.files.chunks(self.files.len().div_ceil(partitions.max(1)));
        let groups = groups.map(|files| files.iter().map(partitioned_file).collect::<Result<_>>().map(FileGroup::new));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups.collect::<Result<_>>()?)
            .with_statistics(self.statistics())
            .with_projection_indices(projection)?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }

    /// Only the row count is exact. DataFusion answers `min` and `max` from exact bounds, and ours may be truncated.
    fn statistics(&self) -> Statistics {
        let volume = self.file_volume();
        let of_column = |name: &String| {
            let column = self.columns.iter().find(|column| column.name == *name)?;
            self.column_statistics(column)
        };
        let fields = self.table.schema().fields().iter();
        Statistics {
            num_rows: Precision::Exact(volume.rows as usize),
            total_byte_size: Precision::Inexact(volume.bytes as usize),
            column_statistics: fields.map(|field| of_column(field.name()).unwrap_or_default()).collect(),
        }
    }

    /// Bounds are the whole table's, which holds for any of its files and is built once per snapshot.
    fn column_statistics(&self, column: &Column) -> Option<ColumnStatistics> {
        let bounds = self.table.bounds_of(&column.name)?;
        let data_type = bounds.lower.data_type();
        let extreme = |mut accumulator: Box<dyn Accumulator>, values: &arrow::array::ArrayRef| {
            accumulator.update_batch(std::slice::from_ref(values)).ok()?;
            accumulator.evaluate().ok().filter(|value: &ScalarValue| !value.is_null() && values.null_count() == 0)
        };
        let inexact = |value: Option<ScalarValue>| value.map_or(Precision::Absent, Precision::Inexact);
        let total = |of: &dyn Fn(&LiveFile) -> Option<u64>| {
            let total = self.files.iter().map(|file| of(file)).sum::<Option<u64>>();
            total.map_or(Precision::Absent, |total| Precision::Inexact(total as usize))
        };
        Some(ColumnStatistics {
            min_value: inexact(extreme(Box::new(MinAccumulator::try_new(data_type).ok()?), &bounds.lower)),
            max_value: inexact(extreme(Box::new(MaxAccumulator::try_new(data_type).ok()?), &bounds.upper)),
            null_count: total(&|file| file.data.null_value_counts().get(&column.field_id).copied()),
            byte_size: total(&|file| file.data.column_sizes().get(&column.leaf_id).copied()),
            ..ColumnStatistics::default()
        })
    }
}

fn partitioned_file(file: &Arc<LiveFile>) -> Result<PartitionedFile> {
    let mut partitioned = PartitionedFile::new("", file.bytes());
    partitioned.object_meta.location = crate::storage::object_path(file.location())?;
    partitioned.extensions.insert(file.clone());
    Ok(partitioned)
}
