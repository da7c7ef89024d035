//! The aggregates that DataFusion would put in the wrong order.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};
use icepilot_router::Ineligible;

/// To share a sort, it runs an ordered aggregate backwards. With `DISTINCT` the result then stays backwards.
pub(super) fn check(plan: &LogicalPlan) -> Result<(), Ineligible> {
    let walked = plan.apply_with_subqueries(|node| {
        let LogicalPlan::Aggregate(aggregate) = node else { return Ok(TreeNodeRecursion::Continue) };
        let calls = aggregate.aggr_expr.iter().filter_map(|expr| match expr.clone().unalias_nested().data {
            Expr::AggregateFunction(call) if !call.params.order_by.is_empty() => Some(call.params),
            _ => None,
        });
        let calls: Vec<_> = calls.collect();
        let is_sorted = || node.exists(|below| Ok(matches!(below, LogicalPlan::Sort(_) | LogicalPlan::Window(_))));
        let is_at_risk = calls.iter().any(|call| call.distinct)
            && (calls.iter().any(|call| call.order_by != calls[0].order_by) || is_sorted()?);
        Ok(if is_at_risk { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    match walked.map_err(|cause| Ineligible(cause.to_string()))? {
        TreeNodeRecursion::Stop => Err(Ineligible("an ordered DISTINCT aggregate meets another order".into())),
        _ => Ok(()),
    }
}
