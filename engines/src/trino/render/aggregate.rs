//! Aggregates and window functions.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{Expr, WindowFrameBound, WindowFrameUnits};
use icepilot_router::Ineligible;
use icepilot_types::Type;

use super::literal::literal;
use super::{Dialect, Renderer, Sql, each, no_rendering};
use crate::render::expr::{clause, frame};

const NANOS_PER_MILLI: i64 = 1_000_000;

pub(super) fn function_name(name: &str) -> Result<&str, Ineligible> {
    match name {
        "var" => Ok("var_samp"),
        "bit_and" => Ok("bitwise_and_agg"),
        "bit_or" => Ok("bitwise_or_agg"),
        "count" | "sum" | "avg" | "min" | "max" | "bool_and" | "bool_or" => Ok(name),
        "stddev" | "stddev_pop" | "var_pop" | "covar_pop" => Ok(name),
        "row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist" | "ntile" => Ok(name),
        "lag" | "lead" | "first_value" | "last_value" | "nth_value" => Ok(name),
        other => Err(no_rendering(other)),
    }
}

impl Renderer<'_> {
    pub(super) fn of_group(&self, AggregateFunction { func, params }: &AggregateFunction) -> Sql {
        let (name, filter) = (func.name(), params.filter.as_deref());
        let values = self.filtered(&params.args, filter)?;
        if !matches!(name, "array_agg" | "string_agg") {
            return self.computed(name, &params.args, &values, params.distinct, "");
        }
        let order = clause(" ORDER BY ", self.sort_keys(&params.order_by)?);
        let kept = match (name, filter) {
            ("string_agg", _) => format!("{} IS NOT NULL", values[0]),
            (_, Some(filter)) => self.expr(filter)?,
            (_, None) => String::new(),
        };
        let kept = if kept.is_empty() { kept } else { format!(" FILTER (WHERE {kept})") };
        let array = format!("array_agg({}{order}){kept}", values[0]);
        let array = if params.distinct { format!("array_distinct({array})") } else { array };
        Ok(match params.args.get(1) {
            Some(separator) => format!("array_join({array}, {})", self.expr(separator)?),
            None => array,
        })
    }

    pub(super) fn of_window(&self, WindowFunction { fun, params }: &WindowFunction) -> Sql {
        let (name, bounds) = (fun.name(), [&params.window_frame.start_bound, &params.window_frame.end_bound]);
        let has_distance = params.window_frame.units == WindowFrameUnits::Range
            && bounds.iter().any(|bound| !bound.is_unbounded() && **bound != WindowFrameBound::CurrentRow);
        let mut order = self.sort_keys(&params.order_by)?;
        if has_distance && params.order_by.iter().any(|key| self.type_of(&key.expr).is_ok_and(|ty| ty.is_float())) {
            return Err(no_rendering("a RANGE of floats"));
        }
        let frame = match name {
            "row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist" | "ntile" | "lag" | "lead" => {
                // Newer versions insist on an order for some of these, and reject a frame.
                order = if order.is_empty() { "true".into() } else { order };
                String::new()
            }
            _ => format!(" {}", frame(self, &params.window_frame)?),
        };
        let partition = clause("PARTITION BY ", self.list(&params.partition_by)?);
        let over = format!(" OVER ({partition}{}{frame})", clause(" ORDER BY ", order));
        let values = self.filtered(&params.args, params.filter.as_deref())?;
        let ty = params.args.first().map(|value| self.type_of(value)).transpose()?;
        // Its own take the rows that leave a frame out again, and never recover from a NaN or a huge value.
        let drifts = ty == Some(Type::Float8) && !bounds[0].is_unbounded();
        let sum = || reduced(&values[0], "0e0", "x + y", &over);
        Ok(match name {
            "sum" if drifts => sum(),
            "avg" if drifts => format!("({} / count({}){over})", sum(), values[0]),
            // Those of groups pick one value, but here the shortest or the longest is meant.
            "min" | "max" if ty == Some(Type::Interval) => return Err(no_rendering("this window of intervals")),
            _ => self.computed(name, &params.args, &values, false, &over)?,
        })
    }

    /// NULL for the rows that are filtered out. Trino's own `FILTER` computes them all, and no window can have one.
    fn filtered(&self, values: &[Expr], filter: Option<&Expr>) -> Result<Vec<String>, Ineligible> {
        let filter = filter.map(|filter| self.expr(filter)).transpose()?;
        each(values, |value| match &filter {
            Some(filter) => Ok(format!("if({filter}, {})", self.expr(value)?)),
            None => self.expr(value),
        })
    }

    fn computed(&self, name: &str, arguments: &[Expr], values: &[String], distinct: bool, over: &str) -> Sql {
        let call = || {
            let distinct = if distinct { "DISTINCT " } else { "" };
            Ok(format!("{}({distinct}{}){over}", function_name(name)?, values.join(", ")))
        };
        match name {
            "max" if self.type_of(&arguments[0])?.is_float() => {
                Ok(format!("if(bool_or(is_nan({})){over}, nan(), {})", values[0], call()?))
            }
            "bit_xor" if !distinct => {
                Ok(reduced(&format!("CAST({} AS bigint)", values[0]), "bigint '0'", "bitwise_xor(x, y)", over))
            }
            _ => call(),
        }
    }
}

/// NULL without a value.
fn reduced(value: &str, start: &str, of_x_and_y: &str, over: &str) -> String {
    format!("reduce_agg({value}, {start}, (x, y) -> {of_x_and_y}, (x, y) -> {of_x_and_y}){over}")
}

/// Here an interval has to be one of Trino's own.
pub(super) fn frame_offset(offset: &ScalarValue) -> Sql {
    let ScalarValue::IntervalMonthDayNano(Some(span)) = offset else { return literal(offset) };
    let (seconds, millis) = (span.nanoseconds / NANOS_PER_MILLI / 1000, span.nanoseconds / NANOS_PER_MILLI % 1000);
    match (span.months, span.days, span.nanoseconds) {
        (months, 0, 0) => Ok(format!("INTERVAL '{months}' MONTH")),
        (0, days, nanos) if nanos % NANOS_PER_MILLI == 0 => {
            let (days, seconds) = (i64::from(days) + seconds / 86_400, seconds % 86_400);
            Ok(format!("(INTERVAL '{days}' DAY + INTERVAL '{seconds}.{millis:03}' SECOND)"))
        }
        _ => Err(no_rendering("a RANGE of microseconds, or of months and days together")),
    }
}
