//! The window frames that DataFusion would aggregate wrongly.

use datafusion::logical_expr::{Expr, LogicalPlan, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};
use icepilot_router::Ineligible;

/// After an empty frame it keeps the rows of the one before. Only a `RANGE` can be empty amid a partition.
pub(super) fn check(plan: &LogicalPlan) -> Result<(), Ineligible> {
    let has_gaps =
        |node: &LogicalPlan| matches!(node, LogicalPlan::Window(window) if window.window_expr.iter().any(can_be_empty));
    if super::has_node(plan, has_gaps) {
        return Err(Ineligible("an aggregate's RANGE lies wholly before or after the current row".into()));
    }
    Ok(())
}

fn can_be_empty(expr: &Expr) -> bool {
    use WindowFrameBound::{Following, Preceding};
    match expr {
        Expr::Alias(alias) => can_be_empty(&alias.expr),
        Expr::WindowFunction(call) if matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_)) => {
            let frame = &call.params.window_frame;
            let bounds = (&frame.start_bound, &frame.end_bound);
            frame.units == WindowFrameUnits::Range
                && matches!(bounds, (Preceding(_), Preceding(_)) | (Following(_), Following(_)))
                && !(bounds.0.is_unbounded() || bounds.1.is_unbounded())
        }
        _ => false,
    }
}
