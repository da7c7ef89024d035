//! A small scan and a few steps after it run as one stream. Most of DataFusion's physical rules would find nothing to do
//! for it, and take longer than the query.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use icepilot_router::Guarded;

pub(super) fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    vec![
        Arc::new(AggregateStatistics::new()),
        Arc::new(FilterPushdown::new()),
        Arc::new(CombinePartialFinalAggregate::new()),
        Arc::new(SanityCheckPlan::new()),
    ]
}

/// Whether no step of `plan` needs its input in any order or partitioning.
pub(super) fn is_pipeline(query: &Guarded, plan: &LogicalPlan) -> bool {
    let is_ordered =
        |expr: &Expr| Ok(matches!(expr, Expr::AggregateFunction(call) if !call.params.order_by.is_empty()));
    let is_other = |node: &LogicalPlan| match node {
        LogicalPlan::Aggregate(step) => step.aggr_expr.iter().any(|call| call.exists(is_ordered).unwrap_or(true)),
        LogicalPlan::TableScan(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_) => false,
        _ => true,
    };
    query.estimate.scans.len() == 1 && !super::has_node(plan, is_other)
}
