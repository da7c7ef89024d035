//! Constructors for the few kinds of node that the binder emits.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, ScalarValue, UnnestOptions};
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, Filter, LogicalPlan, Projection, Union, Unnest, Window, lit,
};
use icepilot_types::Type;

use super::query::field;
use super::scope::Computed;
use super::typed::Typed;
use super::{Result, fence};
use crate::Function;
use crate::error::{ForClient, unsupported};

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
    let passed = |column: Column| Computed { field: column.name.clone(), expr: Expr::Column(column) };
    plan.schema().columns().into_iter().map(passed).collect()
}

pub(super) fn named(names: &[String]) -> Vec<Computed> {
    renamed(names, names)
}

pub(super) fn renamed(from: &[String], to: &[String]) -> Vec<Computed> {
    from.iter().zip(to).map(|(from, to)| Computed { expr: field(from), field: to.clone() }).collect()
}

pub(super) fn type_of(plan: &LogicalPlan, name: &str) -> Result<Type> {
    let data_type = plan.schema().field_with_unqualified_name(name).for_client()?.data_type();
    Type::from_arrow(data_type).ok_or_else(|| unsupported(data_type))
}

pub(super) fn filter(input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
    Filter::try_new(fence::lift(predicate), Arc::new(input)).for_client().map(LogicalPlan::Filter)
}

pub(super) fn aggregate(input: LogicalPlan, keys: Vec<Computed>, aggregates: Vec<Computed>) -> Result<LogicalPlan> {
    let aliased = |computed: Vec<Computed>| computed.into_iter().map(Computed::aliased).collect();
    Aggregate::try_new(Arc::new(input), aliased(keys), aliased(aggregates)).for_client().map(LogicalPlan::Aggregate)
}

pub(super) fn window(input: LogicalPlan, mut function: Computed) -> Result<LogicalPlan> {
    let input = fence::keys_below(input, &mut function)?;
    Window::try_new(vec![function.aliased()], Arc::new(input)).for_client().map(LogicalPlan::Window)
}

/// Repeats each row for the elements of its lists, side by side. The shorter lists are filled up with NULLs.
pub(super) fn unnest(input: LogicalPlan, lists: Vec<Computed>) -> Result<LogicalPlan> {
    if lists.is_empty() {
        return Ok(input);
    }
    let columns = lists.iter().map(|list| Column::new_unqualified(&list.field)).collect();
    let fields = [fields(&input), lists].concat();
    unnest_columns(project(input, fields)?, columns)
}

pub(super) fn unnest_columns(input: LogicalPlan, lists: Vec<Column>) -> Result<LogicalPlan> {
    let options = UnnestOptions::new().with_preserve_nulls(false);
    Unnest::try_new(Arc::new(fence::forget_keys(input)?), lists, options).for_client().map(LogicalPlan::Unnest)
}

pub(super) fn has_at_most_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(_) => true,
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::Limit(limit) if row_count(&limit.fetch).is_some_and(|rows| rows <= 1) => true,
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => {
            has_at_most_one_row(plan.inputs()[0])
        }
        _ => false,
    }
}

/// Of a limit's offset or count.
pub(super) fn row_count(count: &Option<Box<Expr>>) -> Option<u64> {
    if let ScalarValue::Int64(rows) = count.as_ref()?.as_literal()? { rows.map(i64::unsigned_abs) } else { None }
}

pub(super) fn aggregate_name(call: &Expr) -> Option<&str> {
    match call {
        Expr::Alias(alias) => aggregate_name(&alias.expr),
        Expr::AggregateFunction(call) => Some(call.func.name()),
        _ => None,
    }
}

/// The field of an aggregate above an outer join, where a group may be missing. Only a count of no rows isn't NULL.
pub(super) fn or_of_no_rows(call: &Expr, name: &str) -> Computed {
    let mut value = Typed::column(name, Type::Int8);
    if aggregate_name(call) == Some("count") {
        value = Typed::call(Function::Coalesce, [value, Typed::new(lit(0_i64), Type::Int8)], Type::Int8);
    }
    Computed { expr: value.expr, field: name.into() }
}

/// The branches have the same field names and types.
pub(super) fn union_all(mut branches: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if branches.len() == 1 {
        return Ok(branches.remove(0));
    }
    Union::try_new_with_loose_types(branches.into_iter().map(Arc::new).collect()).for_client().map(LogicalPlan::Union)
}
