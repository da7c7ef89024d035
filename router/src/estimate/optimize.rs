//! The optimized plan, which DataFusion runs and which chooses the files that every engine reads.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::optimizer::{Analyzer, Optimizer, OptimizerContext};
use icepilot_sql::{Reach, decorrelate};

/// Pushes filters and projections down to the scans. An error leaves the plan unpruned, and unfit for DataFusion.
pub(crate) fn optimize(plan: LogicalPlan) -> Result<LogicalPlan, DataFusionError> {
    attempt(plan.clone(), Reach::Intricate).or_else(|_| attempt(plan, Reach::All))
}

fn attempt(plan: LogicalPlan, reach: Reach) -> Result<LogicalPlan, DataFusionError> {
    static RULES: LazyLock<(Analyzer, Optimizer, Arc<ConfigOptions>)> = LazyLock::new(Default::default);
    let (analyzer, optimizer, options) = &*RULES;
    let plan = decorrelate(plan, reach).map_err(|error| DataFusionError::Plan(error.to_string()))?;
    // The default context would filter NULL join keys away, even those that decide a NOT IN.
    let context = OptimizerContext::new_with_config_options(options.clone());
    let optimized = optimizer.optimize(analyzer.execute_and_check(plan, options, |_, _| {})?, &context, |_, _| {})?;
    optimized.apply_with_subqueries(check_runnable)?;
    Ok(optimized)
}

fn check_runnable(node: &LogicalPlan) -> Result<TreeNodeRecursion, DataFusionError> {
    let is_left = |expr: &Expr| matches!(expr, Expr::Exists(_) | Expr::InSubquery(_) | Expr::OuterReferenceColumn(..));
    // The planner mixes up the columns of a mark join that has no equality.
    let mut is_unfit =
        matches!(node, LogicalPlan::Join(join) if join.join_type == JoinType::LeftMark && join.on.is_empty());
    node.apply_expressions(|expr| {
        is_unfit |= expr.exists(|expr| Ok(is_left(expr)))?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if is_unfit {
        return Err(DataFusionError::Plan("a subquery can't be turned into a join".into()));
    }
    Ok(TreeNodeRecursion::Continue)
}
