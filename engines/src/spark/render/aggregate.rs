//! Aggregates, over groups and over windows.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits};
use icepilot_router::Ineligible;

use super::{Dialect, Renderer, Sql, each, interval, no_rendering, time, with};
use crate::render::expr::{clause, frame};

/// Spark adds it to a row's number, in 32 bits.
const MAX_FRAME_ROWS: u64 = 1 << 30;

impl Renderer<'_> {
    pub(super) fn over_group(&self, AggregateFunction { func, params }: &AggregateFunction) -> Sql {
        let distinct = if params.distinct { "DISTINCT " } else { "" };
        let mut arguments = each(&params.args, |argument| self.expr(argument))?;
        if !matches!(func.name(), "array_agg" | "string_agg") {
            let arguments = self.filtered(arguments, params.filter.as_deref())?;
            return Ok(format!("{}({distinct}{arguments})", self.function_name(func.name())?));
        }
        // Within a struct, a NULL is collected too.
        let keys = each(&params.order_by, |key| self.expr(&key.expr))?;
        let members: String = keys.iter().enumerate().map(|(at, key)| format!(", 'k{at}', {key}")).collect();
        let entry = format!("named_struct('value', {}{members})", arguments.remove(0));
        let mut entries = format!("collect_list({distinct}{})", self.filtered(vec![entry], params.filter.as_deref())?);
        if !keys.is_empty() {
            entries = format!("array_sort({entries}, (one, other) -> {})", comparison(&params.order_by));
        }
        Ok(with("collected", [&format!("{entries}.value")], |[values]| match arguments.first() {
            Some(separator) => {
                let has_text = format!("exists({values}, text -> text IS NOT NULL)");
                format!("CASE WHEN {has_text} THEN array_join({values}, {separator}) END")
            }
            None => format!("CASE WHEN cardinality({values}) > 0 THEN {values} END"),
        }))
    }

    pub(super) fn over_window(&self, WindowFunction { fun, params }: &WindowFunction) -> Sql {
        let name = self.function_name(fun.name())?;
        let mut arguments = each(&params.args, |argument| self.expr(argument))?;
        let counted = match name {
            "ntile" => arguments.first_mut(),
            "lag" | "lead" | "nth_value" => arguments.get_mut(1),
            _ => None,
        };
        if let Some(count) = counted {
            *count = format!("CAST({count} AS int)");
        }
        let ignores_frame = matches!(
            name,
            "row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist" | "ntile" | "lag" | "lead"
        );
        let (order, frame) = match ignores_frame {
            true => (self.sort_keys(&params.order_by)?, String::new()),
            false => self.framed(&params.order_by, params.window_frame.clone())?,
        };
        // These insist on an order.
        let order = if order.is_empty() && (ignores_frame || name == "nth_value") { "true".into() } else { order };
        Ok(format!(
            "{name}({}) OVER ({}{} {frame})",
            self.filtered(arguments, params.filter.as_deref())?,
            clause("PARTITION BY ", self.list(&params.partition_by)?),
            clause(" ORDER BY ", order),
        ))
    }

    /// Aggregates skip NULLs. Spark's own `FILTER` isn't for windows, and with `DISTINCT` computes what it leaves out.
    fn filtered(&self, arguments: Vec<String>, condition: Option<&Expr>) -> Sql {
        let Some(condition) = condition else { return Ok(arguments.join(", ")) };
        let condition = self.expr(condition)?;
        Ok(each(&arguments, |value| Ok(format!("CASE WHEN {condition} THEN {value} END")))?.join(", "))
    }

    /// The order and the frame. A range of time becomes one of microseconds.
    fn framed(&self, order: &[SortExpr], mut bounds: WindowFrame) -> Result<(String, String), Ineligible> {
        if bounds.units == WindowFrameUnits::Groups {
            return Err(no_rendering("a frame of GROUPS"));
        }
        let mut is_of_time = false;
        for bound in [&mut bounds.start_bound, &mut bounds.end_bound] {
            let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else { continue };
            match *offset {
                ScalarValue::UInt64(Some(MAX_FRAME_ROWS..)) => return Err(no_rendering("a frame of so many rows")),
                ScalarValue::IntervalMonthDayNano(Some(_)) => {
                    let micros = interval::fixed_micros(offset).ok_or_else(|| no_rendering("a frame of months"))?;
                    (*offset, is_of_time) = (micros.into(), true);
                }
                _ => {}
            }
        }
        let order = match order {
            [key] if is_of_time => {
                let (direction, nulls) =
                    (if key.asc { "ASC" } else { "DESC" }, if key.nulls_first { "FIRST" } else { "LAST" });
                format!("{} {direction} NULLS {nulls}", time::micros(&self.expr(&key.expr)?))
            }
            keys => self.sort_keys(keys)?,
        };
        Ok((order, frame(self, &bounds)?))
    }
}

/// Of the entries `one` and `other`: -1, 0 or 1.
fn comparison(keys: &[SortExpr]) -> String {
    let branch = |(at, key): (usize, &SortExpr)| {
        let (a, b) = (format!("one.k{at}"), format!("other.k{at}"));
        let (before, null) = (if key.asc { '<' } else { '>' }, if key.nulls_first { &a } else { &b });
        format!("WHEN NOT {a} <=> {b} THEN if({null} IS NULL OR {a} {before} {b}, -1, 1)")
    };
    format!("CASE {} ELSE 0 END", keys.iter().enumerate().map(branch).collect::<Vec<_>>().join(" "))
}
