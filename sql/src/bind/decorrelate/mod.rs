//! Subqueries and `LATERAL` as plain joins.
//!
//! A subquery is run once for all the distinct outer values that it reads, and its rows are joined back by them:
//! Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).

mod domain;
mod push;
mod reach;
mod value;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Aggregate, Expr, Join, JoinType, LogicalPlan, Projection, Window};

use super::from::join_plans;
use super::typed::balanced;
use super::{Result, plan};
use crate::error::{ForClient, unsupported};
use domain::Domain;
pub(super) use domain::is_volatile;
pub use reach::Reach;
pub(super) use reach::outer_references;
use reach::{is_constant, subquery_of};

/// The same rows, from a plan with joins in place of the subqueries within `reach`. Scans may come more than once.
pub fn decorrelate(plan: LogicalPlan, reach: Reach) -> Result<LogicalPlan> {
    Decorrelator::new("d".into(), reach).flatten(plan)
}

/// Joins each row of `left` with the rows that `right` gives for it. New fields are named after `prefix`.
pub(super) fn lateral(
    prefix: String,
    [left, right]: [LogicalPlan; 2],
    kind: JoinType,
    mut on: Vec<Expr>,
) -> Result<LogicalPlan> {
    let mut decorrelator = Decorrelator::new(prefix, Reach::Intricate);
    let right = decorrelator.flatten(right)?;
    if kind == JoinType::Inner && push::is_row_by_row(&right, &left) {
        let joined = decorrelator.push(&Domain::whole(&left), &right)?.plan;
        return filter_by(joined, on);
    }
    let domain = Domain::of(&left, &right)?;
    let rows = decorrelator.push(&domain, &right)?;
    on.extend(domain.matches(&domain.names, &rows.keys)?);
    join_plans(left, rows.plan, kind, on)
}

/// Whether `inner` reads the fields of `outer`.
pub(super) fn depends_on(inner: &LogicalPlan, outer: &LogicalPlan) -> bool {
    reach::outer_names(inner).iter().any(|name| has_field(outer, name))
}

struct Decorrelator {
    prefix: String,
    reach: Reach,
    names_generated: usize,
    nodes_copied: usize,
}

impl Decorrelator {
    fn new(prefix: String, reach: Reach) -> Self {
        Self { prefix, reach, names_generated: 0, nodes_copied: 0 }
    }

    fn generate_name(&mut self) -> String {
        self.names_generated += 1;
        format!("{}_{}", self.prefix, self.names_generated)
    }

    /// Innermost first, so that a subquery's outer references are all in its own nodes when its turn comes.
    fn flatten(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let flat = plan.transform_up_with_subqueries(|node| {
            if !self.reach.covers_any(&node) {
                return Ok(Transformed::no(node));
            }
            self.node(node).map(Transformed::yes).map_err(external)
        });
        Ok(flat.for_client()?.data)
    }

    fn node(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let fields = plan::fields(&node);
        let wider = match node {
            LogicalPlan::Filter(filter) => {
                // The other conditions come first: without them the input may be a product of tables.
                let (mut later, first): (Vec<_>, Vec<_>) = split_conjunction_owned(filter.predicate)
                    .into_iter()
                    .partition(|condition| self.reach.covers_condition(condition, &filter.input));
                let input = filter_by(Arc::unwrap_or_clone(filter.input), first)?;
                filter_by(self.attach(&input, &mut later)?, later)?
            }
            LogicalPlan::Projection(Projection { mut expr, input, .. }) => {
                let input = self.attach(&input, &mut expr)?;
                return Projection::try_new(expr, Arc::new(input)).for_client().map(LogicalPlan::Projection);
            }
            LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) => {
                let (key_count, mut keys) = (group_expr.len(), [group_expr, aggr_expr].concat());
                let input = self.attach(&input, &mut keys)?;
                let results = keys.split_off(key_count);
                return Aggregate::try_new(Arc::new(input), keys, results).for_client().map(LogicalPlan::Aggregate);
            }
            LogicalPlan::Window(Window { input, mut window_expr, .. }) => {
                let input = self.attach(&input, &mut window_expr)?;
                LogicalPlan::Window(Window::try_new(window_expr, Arc::new(input)).for_client()?)
            }
            LogicalPlan::Join(join) => self.join_condition(join)?,
            _ => return Err(unsupported("a subquery in this place")),
        };
        plan::project(wider, fields)
    }

    fn join_condition(&mut self, join: Join) -> Result<LogicalPlan> {
        let (mut left, mut right) = (Arc::unwrap_or_clone(join.left), Arc::unwrap_or_clone(join.right));
        let mut on: Vec<_> = join.filter.into_iter().collect();
        if join.join_type == JoinType::Inner {
            return self.node(filter_by(join_plans(left, right, JoinType::Inner, Vec::new())?, on)?);
        }
        let reads = |side: &LogicalPlan| {
            let is_reading = |expr: &Expr| {
                subquery_of(expr).is_some_and(|subquery| {
                    depends_on(subquery, side) || expr.column_refs().iter().any(|column| has_field(side, &column.name))
                })
            };
            on.iter().any(|condition| reach::contains(condition, is_reading))
        };
        match (reads(&left), reads(&right)) {
            (true, true) => return Err(unsupported("an outer join's condition whose subqueries read both sides")),
            (true, false) => left = self.attach(&left, &mut on)?,
            (false, _) => right = self.attach(&right, &mut on)?,
        }
        join_plans(left, right, join.join_type, on)
    }

    /// `input` with fields for the subqueries in `exprs`, which are made to read those.
    fn attach(&mut self, input: &LogicalPlan, exprs: &mut [Expr]) -> Result<LogicalPlan> {
        let (mut joined, mut known) = (input.clone(), Vec::<(Expr, Expr)>::new());
        for expr in exprs {
            let rewritten = std::mem::take(expr).transform_up(|expr| {
                let Some(subquery) = subquery_of(&expr).filter(|_| !is_constant(&expr)) else {
                    return Ok(Transformed::no(expr));
                };
                if let Some((_, value)) = known.iter().find(|(written, _)| *written == expr) {
                    return Ok(Transformed::yes(value.clone()));
                }
                let domain = Domain::of(input, subquery).map_err(external)?;
                let value = self.value(&expr, subquery, &domain, &mut joined).map_err(external)?;
                known.push((expr, value.clone()));
                Ok(Transformed::yes(value))
            });
            *expr = rewritten.for_client()?.data;
        }
        Ok(joined)
    }
}

fn filter_by(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match balanced(conditions, Expr::and) {
        Some(condition) => plan::filter(input, condition),
        None => Ok(input),
    }
}

fn has_field(plan: &LogicalPlan, name: &str) -> bool {
    plan.schema().iter().any(|(table, field)| table.is_none() && field.name() == name)
}

fn external(error: icepilot_types::QueryError) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
