//! Constructors for the few kinds of node that the binder emits.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Aggregate, EmptyRelation, Expr, Filter, LogicalPlan, Projection, Union, Window, lit};

use super::scope::Computed;
use super::{Result, fence};
use crate::error::ForClient;

pub(super) fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

pub(super) fn project(input: LogicalPlan, fields: impl IntoIterator<Item = Computed>) -> Result<LogicalPlan> {
    let mut exprs: Vec<_> = fields.into_iter().map(Computed::aliased).collect();
    if exprs.is_empty() {
        // `EXISTS (SELECT FROM …)`: not every engine can select nothing.
        exprs.push(lit(true).alias("nothing"));
    }
    Projection::try_new(exprs, Arc::new(input)).for_client().map(LogicalPlan::Projection)
}

/// The plan's own fields, to pass them through a projection or to group by them.
pub(super) fn fields(plan: &LogicalPlan) -> Vec<Computed> {
    let passed =
        |column: datafusion::common::Column| Computed { field: column.name.clone(), expr: Expr::Column(column) };
    plan.schema().columns().into_iter().map(passed).collect()
}

pub(super) fn filter(input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
    Filter::try_new(fence::lift(predicate), Arc::new(input)).for_client().map(LogicalPlan::Filter)
}

pub(super) fn aggregate(input: LogicalPlan, keys: Vec<Computed>, aggregates: Vec<Computed>) -> Result<LogicalPlan> {
    let aliased = |computed: Vec<Computed>| computed.into_iter().map(Computed::aliased).collect();
    Aggregate::try_new(Arc::new(input), aliased(keys), aliased(aggregates)).for_client().map(LogicalPlan::Aggregate)
}

pub(super) fn window(input: LogicalPlan, function: Computed) -> Result<LogicalPlan> {
    Window::try_new(vec![function.aliased()], Arc::new(input)).for_client().map(LogicalPlan::Window)
}

/// The branches have the same field names and types.
pub(super) fn union_all(mut branches: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if branches.len() == 1 {
        return Ok(branches.remove(0));
    }
    Union::try_new_with_loose_types(branches.into_iter().map(Arc::new).collect()).for_client().map(LogicalPlan::Union)
}
