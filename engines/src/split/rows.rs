//! A rough count of the rows that a part gives. It errs on the high side, and so against splitting.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use icepilot_router::{Estimate, Guarded};

use super::cut::is_cross_join;

const ROWS_PER_GROUP: u64 = 10;

pub(super) fn handed_over(part: &Guarded) -> u64 {
    rows(&part.plan, &part.estimate, false)
}

/// A cross join under a filter is taken to be a join by a key.
fn rows(plan: &LogicalPlan, estimate: &Estimate, is_filtered: bool) -> u64 {
    let is_filtered = matches!(plan, LogicalPlan::Filter(_)) || is_filtered && matches!(plan, LogicalPlan::Join(_));
    let inputs = plan.inputs().into_iter().map(|input| rows(input, estimate, is_filtered));
    match plan {
        LogicalPlan::TableScan(node) => {
            let scans = estimate.scans.iter().filter(|scan| scan.alias == node.table_name.table());
            scans.map(|scan| scan.row_groups.rows).sum()
        }
        LogicalPlan::Values(values) => values.values.len() as u64,
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => 1,
        LogicalPlan::Aggregate(_) => inputs.sum::<u64>().div_ceil(ROWS_PER_GROUP),
        LogicalPlan::Limit(limit)
            if let Some(ScalarValue::Int64(Some(fetch))) =
                limit.fetch.as_ref().and_then(|fetch| fetch.as_literal()) =>
        {
            inputs.sum::<u64>().min(fetch.unsigned_abs())
        }
        LogicalPlan::Union(_) => inputs.fold(0, u64::saturating_add),
        _ if is_cross_join(plan) && !is_filtered => inputs.fold(1, u64::saturating_mul),
        _ => inputs.max().unwrap_or(1),
    }
}
