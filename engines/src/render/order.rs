//! The order of a subquery's rows. PostgreSQL keeps it and its users count on that, but a cluster doesn't.

use datafusion::logical_expr::{Expr, LogicalPlan};
use icepilot_router::Ineligible;

use super::{Select, no_rendering};

/// For rows whose order matters: those of the result, and those that a limit chooses from.
pub fn check_kept(plan: &LogicalPlan, select: &Select) -> Result<(), Ineligible> {
    if select.order_by.is_none() && is_sorted(plan) { Err(lost()) } else { Ok(()) }
}

/// Declines a node that would take its input's rows in the order in which they come.
pub fn check_unobserved(plan: &LogicalPlan) -> Result<(), Ineligible> {
    let (calls, input) = match plan {
        LogicalPlan::Aggregate(aggregate) => (&aggregate.aggr_expr, &aggregate.input),
        LogicalPlan::Window(window) => (&window.window_expr, &window.input),
        _ => return Ok(()),
    };
    if calls.iter().any(observes_order) && is_sorted(input) { Err(lost()) } else { Ok(()) }
}

fn observes_order(call: &Expr) -> bool {
    match call {
        Expr::Alias(alias) => observes_order(&alias.expr),
        Expr::AggregateFunction(call) => {
            call.params.order_by.is_empty() && matches!(call.func.name(), "array_agg" | "string_agg")
        }
        Expr::WindowFunction(call) => call.params.order_by.is_empty() && call.fun.name() != "count",
        _ => false,
    }
}

fn is_sorted(mut plan: &LogicalPlan) -> bool {
    loop {
        plan = match plan {
            LogicalPlan::Sort(_) => return true,
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) | LogicalPlan::Unnest(_) => {
                plan.inputs()[0]
            }
            _ => return false,
        }
    }
}

fn lost() -> Ineligible {
    no_rendering("relying on the order of a subquery's rows")
}
