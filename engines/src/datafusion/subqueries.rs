//! DataFusion runs a subquery by rewriting it as a join. These are the cases in which that keeps its meaning.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan};
use icepilot_router::Ineligible;

pub(super) fn check_bound(plan: &LogicalPlan) -> Result<(), Ineligible> {
    check_exprs(plan, |node, expr| {
        // Only here are NULL and false alike, as they are to a semi join.
        let is_conjunct = || match node {
            LogicalPlan::Filter(filter) => {
                split_conjunction(&filter.predicate).into_iter().any(|part| std::ptr::eq(part, expr))
            }
            _ => false,
        };
        match expr {
            Expr::InSubquery(_) if !is_conjunct() => Some("IN with a subquery is used as a value"),
            Expr::InSubquery(within) if within.negated && is_correlated(&within.subquery.subquery) => {
                Some("NOT IN has a correlated subquery")
            }
            Expr::InSubquery(within) if within.expr.column_refs().is_empty() => {
                Some("IN looks for a constant in a subquery")
            }
            Expr::InSubquery(within) if !is_plain(&within.subquery.subquery, 0) => Some(COMPLEX),
            Expr::Exists(exists) if !is_plain(&exists.subquery.subquery, 0) => Some(COMPLEX),
            Expr::ScalarSubquery(subquery) if !is_plain(&subquery.subquery, 1) => Some(COMPLEX),
            _ => None,
        }
    })
}

pub(super) fn check_optimized(plan: &LogicalPlan) -> Result<(), Ineligible> {
    if has_join(plan, |join| join.join_type == JoinType::LeftMark && join.on.is_empty()) {
        // Its planner mixes up the columns of such a join.
        return Err(Ineligible("EXISTS is used as a value, and no equality ties it to the outer query".into()));
    }
    check_exprs(plan, |_, expr| {
        let is_left = matches!(expr, Expr::Exists(_) | Expr::InSubquery(_) | Expr::OuterReferenceColumn(..));
        is_left.then_some("a subquery can't be turned into a join")
    })
}

pub(super) fn has_join(plan: &LogicalPlan, test: impl Fn(&Join) -> bool) -> bool {
    let walked = plan.apply_with_subqueries(|node| {
        let is_found = matches!(node, LogicalPlan::Join(join) if test(join));
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(walked, Ok(TreeNodeRecursion::Continue))
}

const COMPLEX: &str = "a correlated subquery does more than filter and aggregate";

/// Whether all that lies above a subquery's outer references is projections, filters, and up to `aggregates` of those.
fn is_plain(plan: &LogicalPlan, aggregates: usize) -> bool {
    match plan {
        _ if !is_correlated(plan) => true,
        LogicalPlan::Projection(projection) => {
            !plan.contains_outer_reference() && is_plain(&projection.input, aggregates)
        }
        // Above an aggregate it is a HAVING, which the rewrite for empty groups gets wrong.
        LogicalPlan::Filter(filter) => is_plain(&filter.input, 0),
        LogicalPlan::Aggregate(aggregate) => {
            aggregates > 0
                && aggregate.group_expr.is_empty()
                && !plan.contains_outer_reference()
                && is_plain(&aggregate.input, 0)
        }
        _ => false,
    }
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(node.contains_outer_reference())).unwrap_or(true)
}

fn check_exprs(
    plan: &LogicalPlan,
    fault: impl Fn(&LogicalPlan, &Expr) -> Option<&'static str>,
) -> Result<(), Ineligible> {
    let mut found = None;
    let walked = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                found = fault(node, expr);
                Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
            })
        })
    });
    walked.map_err(|cause| Ineligible(cause.to_string()))?;
    found.map_or(Ok(()), |why| Err(Ineligible(why.into())))
}
