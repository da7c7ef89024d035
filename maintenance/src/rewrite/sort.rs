//! A parallel sort within a memory limit: sorters take batches as they come, and their outputs are merged.
//!
//! Each sorter has a memory pool of its own. In a shared one, a sorter that is still filling takes the memory that
//! another has just freed in order to spill, and the spill fails.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, stream};
use icepilot_lake::SortKey;
use tokio::sync::Mutex;

use super::read::in_background;
use crate::{MaintenanceError, Resources};

/// A run is sorted as one batch, whose strings must fit 32-bit offsets.
const MAX_SORTER_BYTES: usize = 2 << 30;

pub(super) fn sorted(
    rows: SendableRecordBatchStream,
    keys: &[SortKey],
    batch_rows: usize,
    resources: &Resources,
) -> Result<SendableRecordBatchStream, MaintenanceError> {
    std::fs::create_dir_all(&resources.spill_dir)
        .map_err(|cause| MaintenanceError::SpillDir { path: resources.spill_dir.clone(), cause })?;
    let schema = rows.schema();
    let ordering = ordering(keys, &schema)?;
    let input = Arc::new(SharedInput { schema: schema.clone(), rows: Arc::new(Mutex::new(rows.fuse())) });
    let sorter = |_| -> Result<_> {
        let input = StreamingTableExec::try_new(schema.clone(), vec![input.clone()], None, [], false, None)?;
        let run =
            SortExec::new(ordering.clone(), Arc::new(input)).execute(0, sorter_context(batch_rows, resources)?)?;
        Ok(in_background(schema.clone(), vec![run], 1))
    };
    // The merge holds only a few batches of each sorter, and has no way to spill.
    let unbounded: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
    let merge = StreamingMergeBuilder::new()
        .with_streams((0..resources.threads).map(sorter).collect::<Result<_>>()?)
        .with_schema(schema.clone())
        .with_expressions(&ordering)
        .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
        .with_batch_size(batch_rows)
        .with_reservation(MemoryConsumer::new("merge").register(&unbounded));
    Ok(merge.build()?)
}

fn ordering(keys: &[SortKey], schema: &SchemaRef) -> Result<LexOrdering> {
    let expression = |key: &SortKey| {
        let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
        Ok(PhysicalSortExpr::new(col(&key.column, schema)?, options))
    };
    let expressions: Vec<_> = keys.iter().map(expression).collect::<Result<_>>()?;
    LexOrdering::new(expressions).ok_or_else(|| internal_datafusion_err!("a sort needs a key"))
}

fn sorter_context(batch_rows: usize, resources: &Resources) -> Result<Arc<TaskContext>> {
    let memory_bytes = (resources.memory_bytes / resources.threads).min(MAX_SORTER_BYTES);
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(GreedyMemoryPool::new(memory_bytes)))
        .with_temp_file_path(&resources.spill_dir)
        .build_arc()?;
    // Merging a run's batches instead would need memory for their keys, which can be more than the pool has left.
    let config = SessionConfig::new()
        .with_batch_size(batch_rows)
        .with_sort_in_place_threshold_bytes(usize::MAX)
        .with_sort_spill_reservation_bytes(memory_bytes / 4);
    Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime)))
}

/// One stream that many read, each batch going to one of them.
struct SharedInput {
    schema: SchemaRef,
    rows: Arc<Mutex<stream::Fuse<SendableRecordBatchStream>>>,
}

impl PartitionStream for SharedInput {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::unfold(self.rows.clone(), |rows| async move {
            let batch = rows.lock().await.next().await?;
            Some((batch, rows))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl fmt::Debug for SharedInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedInput").finish_non_exhaustive()
    }
}
