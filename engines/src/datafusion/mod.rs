//! Embedded DataFusion. It runs the optimized plan as it is, and reads through the lake's own provider.

mod aggregates;
mod frames;
mod interrupt;
mod outer_joins;
mod pipeline;
mod projections;
mod row_limit;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::{ExecutionPlan, displayable, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use icepilot_lake::BytesRead;
use icepilot_router::{Admitted, BatchStream, Engine, Guarded, Ineligible, Profile};
use icepilot_sql::{Source, from_datafusion};
use icepilot_types::{QueryError, SqlState};

use crate::Limits;

/// Up to this many rows, which are a row group of ours, handing batches between threads costs more than it saves.
const ROWS_FOR_PARALLELISM: u64 = 128 << 10;

pub struct DataFusion {
    state: SessionState,
    pipeline_state: SessionState,
    threads: usize,
}

impl DataFusion {
    pub fn new(limits: &Limits) -> Result<Self, DataFusionError> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(limits.memory_bytes as usize)))
            .with_temp_file_path(&limits.spill_dir)
            .build_arc()?;
        let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
        let optimizer = &mut config.options_mut().optimizer;
        // It loses the groups whose `min` or `max` is NULL.
        optimizer.enable_topk_aggregation = false;
        // It skips rows by the extremes of plain columns, whatever the extremes of expressions beside them need.
        optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        let mut rules = PhysicalOptimizer::new().rules;
        rules.insert(0, Arc::new(outer_joins::ForgetConstants));
        for rule in rules.iter_mut().filter(|rule| rule.name() == "ProjectionPushdown") {
            *rule = Arc::new(projections::ProjectionPushdown);
        }
        let state = |config, rules| {
            let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.clone());
            builder.with_physical_optimizer_rules(rules).build()
        };
        let pipeline_state = state(config.clone().with_target_partitions(1), pipeline::rules());
        Ok(Self { state: state(config, rules), pipeline_state, threads: limits.threads })
    }

    fn state_for(&self, query: &Admitted, plan: &LogicalPlan) -> SessionState {
        let estimate = &query.estimate;
        let is_recursive = |node: &LogicalPlan| matches!(node, LogicalPlan::RecursiveQuery(_));
        // Clients count on getting a catalog's rows in their stored order.
        let is_of_catalogs =
            !query.sources.is_empty() && query.sources.values().all(|s| matches!(s, Source::System(_)));
        let is_small = estimate.read().rows <= ROWS_FOR_PARALLELISM
            && estimate.files() < 8
            && (estimate.shape.joins == 0 || is_of_catalogs || has_node(plan, is_recursive));
        if is_small && pipeline::is_pipeline(query, plan) {
            return self.pipeline_state.clone();
        }
        let mut state = self.state.clone();
        let options = state.config_mut().options_mut();
        options.execution.target_partitions = if is_small { 1 } else { self.threads };
        // Skipping the rows that can't match would hide from a NOT IN that there are any, or that some are NULL.
        // In a recursion, what one round has learned would be applied to the next.
        options.optimizer.enable_join_dynamic_filter_pushdown =
            !has_node(plan, |node| is_recursive(node) || matches!(node, LogicalPlan::Join(join) if join.null_aware));
        state
    }

    async fn plan(
        &self,
        query: &Admitted,
        bytes_read: Arc<BytesRead>,
    ) -> Result<(Arc<dyn ExecutionPlan>, SessionState), QueryError> {
        let plan = query.optimized.as_ref().map_err(|cause| SqlState::FeatureNotSupported.error(cause))?;
        let mut state = self.state_for(query, plan);
        state.config_mut().set_extension(bytes_read);
        let physical = DefaultPhysicalPlanner::default().create_physical_plan(plan, &state).await;
        let physical = match &query.row_limit {
            Some(limit) => physical.and_then(|plan| row_limit::limited(plan, limit)),
            None => physical,
        };
        Ok((physical.and_then(interrupt::interruptible).map_err(|error| from_datafusion(&error))?, state))
    }
}

fn has_node(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> bool {
    let walked = plan.apply_with_subqueries(|node| {
        Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(walked, Ok(TreeNodeRecursion::Continue))
}

#[async_trait]
impl Engine for DataFusion {
    fn counts_rows(&self) -> bool {
        true
    }

    fn supports(&self, query: &Guarded) -> Result<(), Ineligible> {
        query.estimate.scans.iter().try_for_each(|estimate| crate::check_readable(&estimate.scan))?;
        let optimized =
            query.optimized.as_ref().map_err(|cause| Ineligible(format!("its optimizer fails: {cause}")))?;
        frames::check(optimized)?;
        aggregates::check(optimized)
    }

    fn profile(&self) -> Profile {
        Profile {
            startup_ms: 0.5,
            per_file_ms: 0.4,
            per_delete_file_ms: 0.8,
            per_mib_ms: 7.0,
            cached_share: 0.15,
            join_ms: 25.0,
            aggregate_ms: 10.0,
            sort_ms: 10.0,
            threads: self.threads,
        }
    }

    async fn execute(&self, query: &Admitted, bytes_read: Arc<BytesRead>) -> Result<BatchStream, QueryError> {
        if let Some(values) = query.constants() {
            let column = |value: &ScalarValue| Ok(("", value.to_array()?));
            let columns = values.into_iter().map(column).collect::<Result<Vec<_>, DataFusionError>>();
            let row = columns.and_then(|columns| Ok(RecordBatch::try_from_iter(columns)?));
            return Ok(stream::iter([row.map_err(|error| from_datafusion(&error))]).boxed());
        }
        let (plan, state) = self.plan(query, bytes_read).await?;
        let batches = execute_stream(plan, state.task_ctx()).map_err(|error| from_datafusion(&error))?;
        Ok(batches.map_err(|error| from_datafusion(&error)).boxed())
    }

    async fn describe(&self, query: &Admitted) -> Result<String, QueryError> {
        Ok(displayable(self.plan(query, Arc::default()).await?.0.as_ref()).indent(false).to_string())
    }
}
