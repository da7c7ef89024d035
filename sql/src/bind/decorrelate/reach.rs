//! What a subquery reads of the queries around it, and whether it can be left to an optimizer.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::has_field;

/// Which subqueries become joins. A scalar one that reads no outer value never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Those whose meaning DataFusion's own rewrites would not keep. Where they do, their joins are cheaper.
    Intricate,
    /// Those, and each scalar one that computes something from its aggregates. Trino takes that only in some forms.
    Computed,
    All,
}

impl Reach {
    pub(super) fn covers_any(self, node: &LogicalPlan) -> bool {
        match node {
            LogicalPlan::Filter(filter) => {
                split_conjunction(&filter.predicate).into_iter().any(|part| self.covers_condition(part, &filter.input))
            }
            LogicalPlan::Projection(projection) => {
                let is_left =
                    |expr: &Expr| matches!(expr, Expr::ScalarSubquery(_)) && self.leaves(expr, &projection.input);
                projection.expr.iter().any(|expr| contains(expr, |expr| needs_join(expr) && !is_left(expr)))
            }
            _ => has_expr(node, needs_join),
        }
    }

    pub(super) fn covers_condition(self, condition: &Expr, input: &LogicalPlan) -> bool {
        contains(condition, |expr| {
            // Only as a whole condition are NULL and false alike, as they are to a semi join.
            let is_value = matches!(expr, Expr::InSubquery(_)) && !std::ptr::eq(expr, condition);
            needs_join(expr) && (is_value || !self.leaves(expr, input))
        })
    }

    fn leaves(self, expr: &Expr, input: &LogicalPlan) -> bool {
        let Some(subquery) = subquery_of(expr).filter(|_| self != Self::All) else { return false };
        let outer = outer_names(subquery);
        outer.iter().all(|name| has_field(input, name))
            && match expr {
                Expr::InSubquery(within) => {
                    (outer.is_empty() || !within.negated)
                        && within.expr.any_column_refs()
                        && !within.expr.contains_outer()
                        && is_plain(subquery, 0)
                }
                Expr::ScalarSubquery(_) => is_plain(subquery, 1) && !(self == Self::Computed && computes(subquery)),
                _ => is_plain(subquery, 0),
            }
    }
}

fn computes(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Projection(projection) = plan else { return false };
    let is_call = |expr: &Expr| matches!(expr, Expr::ScalarFunction(_));
    projection.expr.iter().any(|expr| contains(expr, is_call)) || computes(&projection.input)
}

/// Whether all that lies above a subquery's outer references is projections, filters, and up to `aggregates` of those.
fn is_plain(plan: &LogicalPlan, aggregates: usize) -> bool {
    match plan {
        _ if !plan.exists(|node| Ok(node.contains_outer_reference())).unwrap_or(true) => true,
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

pub(super) fn subquery_of(expr: &Expr) -> Option<&LogicalPlan> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(&subquery.subquery),
        Expr::Exists(exists) => Some(&exists.subquery.subquery),
        Expr::InSubquery(within) => Some(&within.subquery.subquery),
        _ => None,
    }
}

/// A scalar subquery with one value for the whole statement.
pub(super) fn is_constant(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(subquery) if subquery.outer_ref_columns.is_empty())
}

fn needs_join(expr: &Expr) -> bool {
    subquery_of(expr).is_some() && !is_constant(expr)
}

/// The references to fields that `plan` doesn't make itself, those in its own subqueries included.
pub(in crate::bind) fn outer_references(plan: &LogicalPlan) -> Vec<Expr> {
    let mut found: Vec<Expr> = Vec::new();
    has_node(plan, |node| {
        has_expr(node, |expr| {
            if matches!(expr, Expr::OuterReferenceColumn(..)) && !found.contains(expr) {
                found.push(expr.clone());
            }
            false
        })
    });
    found.retain(|expr| outer_name(expr).is_some_and(|name| !has_node(plan, |node| has_field(node, name))));
    found
}

pub(super) fn outer_names(plan: &LogicalPlan) -> Vec<String> {
    outer_references(plan).iter().filter_map(outer_name).map(str::to_owned).collect()
}

pub(super) fn outer_name(expr: &Expr) -> Option<&str> {
    if let Expr::OuterReferenceColumn(_, column) = expr { Some(&column.name) } else { None }
}

/// Looks into subqueries too.
pub(super) fn has_node(plan: &LogicalPlan, mut test: impl FnMut(&LogicalPlan) -> bool) -> bool {
    !matches!(plan.apply_with_subqueries(|node| Ok(stop_if(test(node)))), Ok(TreeNodeRecursion::Continue))
}

/// Among the node's own expressions.
pub(super) fn has_expr(node: &LogicalPlan, mut test: impl FnMut(&Expr) -> bool) -> bool {
    !matches!(node.apply_expressions(|expr| Ok(stop_if(contains(expr, &mut test)))), Ok(TreeNodeRecursion::Continue))
}

pub(super) fn contains(expr: &Expr, mut test: impl FnMut(&Expr) -> bool) -> bool {
    expr.exists(|expr| Ok(test(expr))).unwrap_or(true)
}

fn stop_if(is_found: bool) -> TreeNodeRecursion {
    if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}
