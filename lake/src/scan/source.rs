//! A scan as a leaf of DataFusion's physical plan.
//!
//! The optimizer copies a leaf many times over, so the files stay out of its sight, behind one pointer. What it pushes
//! down lands in a Parquet scan of no files, which is given them one at a time when it runs.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::{DataSource, OpenArgs};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, Partitioning, SortOrderPushdownResult};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::ColumnCache;
use super::split::{Split, SplitReader};
use crate::{BytesRead, LiveFile, Table};

/// With several splits for each partition, none is left working long after the others.
const SPLITS_PER_PARTITION: u64 = 4;

type Splits = Box<dyn Iterator<Item = Split> + Send>;

#[derive(Clone, Debug)]
pub(super) struct IcebergSource {
    pub table: Arc<Table>,
    pub files: Arc<[Arc<LiveFile>]>,
    pub total_bytes: u64,
    pub parquet: FileScanConfig,
    pub partitions: usize,
    pub split_bytes: u64,
    pub bytes_read: Arc<BytesRead>,
    pub predicate: Option<Arc<PruningPredicate>>,
    pub column_cache: Option<Arc<ColumnCache>>,
}

impl IcebergSource {
    fn splits(&self) -> Splits {
        let (files, width) = (self.files.clone(), self.split_bytes);
        Box::new((0..files.len()).flat_map(move |index| {
            let file = files[index].clone();
            let count = file.bytes().div_ceil(width).max(1);
            (0..count).map(move |part| {
                let end = if part + 1 == count { u64::MAX } else { (part + 1) * width };
                Split { file: file.clone(), bytes: part * width..end }
            })
        }))
    }

    /// The same scan around what became of `self.parquet`.
    fn with(&self, parquet: Arc<dyn DataSource>) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(Self { parquet: parquet.downcast_ref::<FileScanConfig>()?.clone(), ..self.clone() }))
    }
}

impl DataSource for IcebergSource {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.open_with_args(OpenArgs::new(partition, context))
    }

    /// One queue of splits for all partitions of an execution.
    fn create_sibling_state(&self, _: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        (self.partitions > 1).then(|| Arc::new(Mutex::new(self.splits())) as _)
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        let splits: Splits = match args.sibling_state.and_then(|state| state.downcast::<Mutex<Splits>>().ok()) {
            Some(queue) => Box::new(std::iter::from_fn(move || queue.lock().next())),
            None => Box::new(self.splits().skip(args.partition).step_by(self.partitions)),
        };
        let reader = Arc::new(SplitReader::new(self, args.context)?);
        let batches = stream::iter(splits).then(move |split| reader.clone().read(split)).try_flatten();
        let batches = cooperative(RecordBatchStreamAdapter::new(self.parquet.projected_schema()?, batches.boxed()));
        let metrics = BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), args.partition);
        Ok(Box::pin(LimitStream::new(Box::pin(batches), 0, self.fetch(), metrics)))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}, files={}, partitions={}", self.table.name(), self.files.len(), self.partitions)?;
        if let Some(projection) = self.parquet.file_source.projection() {
            write!(f, ", {projection}")?;
        }
        if let Some(limit) = self.fetch() {
            write!(f, ", limit={limit}")?;
        }
        self.parquet.file_source.fmt_extra(format, f)
    }

    fn repartitioned(
        &self,
        partitions: usize,
        least_bytes: usize,
        _: Option<LexOrdering>,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        let split_bytes = (self.total_bytes / (SPLITS_PER_PARTITION * partitions.max(1) as u64)).max(1);
        let is_worthwhile = partitions > 1 && self.total_bytes >= least_bytes as u64;
        Ok(is_worthwhile.then(|| Arc::new(Self { partitions, split_bytes, ..self.clone() }) as _))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        self.parquet.eq_properties()
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.parquet.partition_statistics(partition)
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        self.with(self.parquet.with_fetch(limit)?)
    }

    fn fetch(&self) -> Option<usize> {
        self.parquet.fetch()
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.parquet.metrics()
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(self.parquet.try_swapping_with_projection(projection)?.and_then(|parquet| self.with(parquet)))
    }

    /// Filters skip row groups and pages. The plan above still has to apply them.
    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        let verdicts = vec![PushedDown::No; filters.len()];
        let updated = self.parquet.try_pushdown_filters(filters, config)?.updated_node;
        Ok(FilterPushdownPropagation {
            filters: verdicts,
            updated_node: updated.and_then(|parquet| self.with(parquet)),
        })
    }

    /// Reading the likeliest row groups first lets a top-N skip the others. It promises no order, and needs no cache.
    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Arc<dyn DataSource>>> {
        let uncached = Self { column_cache: None, ..self.clone() };
        let reordered = self.parquet.try_pushdown_sort(order)?.into_inner().and_then(|parquet| uncached.with(parquet));
        Ok(reordered.map_or(SortOrderPushdownResult::Unsupported, |inner| SortOrderPushdownResult::Inexact { inner }))
    }
}
