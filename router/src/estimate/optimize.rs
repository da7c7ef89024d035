//! The optimized plan, which DataFusion runs and which chooses the files that every engine reads.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan};
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{Analyzer, Optimizer, OptimizerContext, OptimizerRule};
use icepilot_sql::{Reach, decorrelate};

type Rules = (Optimizer, Arc<ConfigOptions>);

/// Pushes filters and projections down to the scans. An error leaves the plan unpruned, and unfit for DataFusion.
pub(crate) fn optimize(plan: LogicalPlan) -> Result<LogicalPlan, DataFusionError> {
    attempt(plan.clone(), Reach::Intricate).or_else(|_| attempt(plan, Reach::All))
}

fn attempt(plan: LogicalPlan, reach: Reach) -> Result<LogicalPlan, DataFusionError> {
    static ANALYZER: LazyLock<Analyzer> = LazyLock::new(Analyzer::new);
    static ALL_RULES: LazyLock<Rules> = LazyLock::new(Default::default);
    static FEW_RULES: LazyLock<Rules> = LazyLock::new(rules_for_a_selection);
    let ((optimizer, options), plan) = match is_selection(&plan)? {
        true => (&*FEW_RULES, plan),
        false => (&*ALL_RULES, decorrelate(plan, reach).map_err(|error| DataFusionError::Plan(error.to_string()))?),
    };
    // The default context would filter NULL join keys away, even those that decide a NOT IN.
    let context = OptimizerContext::new_with_config_options(options.clone());
    let optimized = optimizer.optimize(ANALYZER.execute_and_check(plan, options, |_, _| {})?, &context, |_, _| {})?;
    optimized.apply_with_subqueries(check_runnable)?;
    Ok(optimized)
}

/// Whether it only picks rows of one table by their stored values, as a lookup does. All the rules would take longer
/// than running it.
fn is_selection(plan: &LogicalPlan) -> Result<bool, DataFusionError> {
    let is_stored = |expr: &Expr| match expr {
        Expr::Alias(alias) => matches!(*alias.expr, Expr::Column(_)),
        other => matches!(other, Expr::Column(_) | Expr::Literal(..)),
    };
    let walked = plan.apply_with_subqueries(|node| {
        let is_plain = match node {
            LogicalPlan::Projection(select) => select.expr.iter().all(is_stored),
            LogicalPlan::TableScan(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => true,
            _ => false,
        };
        Ok(if is_plain { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    Ok(walked? == TreeNodeRecursion::Continue)
}

fn rules_for_a_selection() -> Rules {
    let mut options = ConfigOptions::default();
    options.optimizer.max_passes = 1;
    let rules: Vec<Arc<dyn OptimizerRule + Send + Sync>> = vec![
        Arc::new(SimplifyExpressions::new()),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateLimit::new()),
        Arc::new(PushDownLimit::new()),
        Arc::new(PushDownFilter::new()),
        Arc::new(OptimizeProjections::new()),
    ];
    (Optimizer::with_rules(rules), Arc::new(options))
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
