//! Windows, and the functions that exist only over one.

use datafusion::common::ScalarValue;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, cast, lit,
};
use icepilot_types::{SqlState, Type};
use sqlparser::ast;

use super::scope::Clause;
use super::typed::Typed;
use super::{Binder, Result};
use crate::error::unsupported;
use crate::parse::folded;

pub(super) struct Over {
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    frame: WindowFrame,
}

const UNBOUNDED: ScalarValue = ScalarValue::UInt64(None);

impl Over {
    pub fn call(&self, function: WindowFunctionDefinition, arguments: Vec<Expr>, filter: Option<Box<Expr>>) -> Expr {
        let mut call = WindowFunction::new(function, arguments);
        call.params.partition_by = self.partition_by.clone();
        call.params.order_by = self.order_by.clone();
        call.params.window_frame = self.frame.clone();
        call.params.filter = filter;
        call.into()
    }
}

pub(super) fn row_number(partition_by: Vec<Expr>, order_by: Vec<SortExpr>) -> Expr {
    Over { partition_by, order_by, frame: WindowFrame::new(None) }.call(
        row_number::row_number_udwf().into(),
        Vec::new(),
        None,
    )
}

impl<'a> Binder<'a> {
    pub(super) fn over(&mut self, over: &'a ast::WindowType, clause: &mut Clause<'_, 'a>) -> Result<Over> {
        let named = |name: &ast::Ident| {
            let definition = clause.named_windows.iter().find(|window| folded(&window.0) == folded(name));
            match definition.map(|window| &window.1) {
                Some(ast::NamedWindowExpr::WindowSpec(spec)) if spec.window_name.is_none() => Ok(spec),
                Some(_) => Err(unsupported("a named window that builds on another")),
                None => Err(SqlState::UndefinedObject.error(format!("window \"{}\" does not exist", name.value))),
            }
        };
        let spec = match over {
            ast::WindowType::WindowSpec(spec) => spec,
            ast::WindowType::NamedWindow(name) => named(name)?,
        };
        let base = spec.window_name.as_ref().map(named).transpose()?;
        let (mut partition_by, mut order_by) = (Vec::new(), Vec::new());
        for spec in base.into_iter().chain([spec]) {
            for key in &spec.partition_by {
                let value = self.expr(key, clause)?;
                partition_by.push(self.comparable(value)?.expr);
            }
            for key in &spec.order_by {
                let value = self.expr(&key.expr, clause)?;
                order_by.push(self.sort_key(value, key)?);
            }
        }
        partition_by.retain(|key| key.as_literal().is_none());
        order_by.retain(|key| key.expr.as_literal().is_none());
        let frame = frame(spec.window_frame.as_ref(), !order_by.is_empty())?;
        Ok(Over { partition_by, order_by, frame })
    }

    pub(super) fn window_function(
        &mut self,
        name: &str,
        mut arguments: Vec<Typed>,
        over: &Over,
        clause: &mut Clause,
    ) -> Result<Option<Typed>> {
        let counted = if name == "ntile" { arguments.first_mut() } else { arguments.get_mut(1) };
        if let Some(count) = counted {
            *count = self.constant_or(count.clone(), Typed::integer(1))?;
        }
        let count = |argument: &Typed| argument.as_integer().filter(|count| (0..=i32::MAX.into()).contains(count));
        let (function, arguments, ty) = match (name, &arguments[..]) {
            ("row_number", []) => (row_number::row_number_udwf(), Vec::new(), Type::Int8),
            ("rank", []) => (rank::rank_udwf(), Vec::new(), Type::Int8),
            ("dense_rank", []) => (rank::dense_rank_udwf(), Vec::new(), Type::Int8),
            ("percent_rank", []) => (rank::percent_rank_udwf(), Vec::new(), Type::Float8),
            ("cume_dist", []) => (cume_dist::cume_dist_udwf(), Vec::new(), Type::Float8),
            ("ntile", [tiles]) if let Some(tiles @ 1..) = count(tiles) => {
                (ntile::ntile_udwf(), vec![lit(tiles)], Type::Int4)
            }
            ("first_value" | "last_value", [value]) => {
                let function =
                    if name == "first_value" { nth_value::first_value_udwf() } else { nth_value::last_value_udwf() };
                (function, vec![self.resolve(value.clone(), &Type::Text)?.expr], value.ty.clone())
            }
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let Some(offset) = rest.first().map_or(Some(1), count) else { return Ok(None) };
                let (values, ty) = self.unify([value].into_iter().chain(rest.get(1)).cloned().collect(), name)?;
                if values.get(1).is_some_and(|default| default.literal().is_none()) {
                    return Err(unsupported(format_args!("{name} with a default that is not a constant")));
                }
                let mut arguments: Vec<_> = values.into_iter().map(|value| value.expr).collect();
                arguments.insert(1, lit(offset));
                (if name == "lag" { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() }, arguments, ty)
            }
            _ => return Ok(None),
        };
        let field = self.compute(clause.windows.get_or_insert_default(), over.call(function.into(), arguments, None));
        // DataFusion counts rows in unsigned integers.
        Ok(Some(Typed::new(cast(super::query::field(&field), ty.to_arrow()), ty)))
    }
}

fn frame(written: Option<&ast::WindowFrame>, is_ordered: bool) -> Result<WindowFrame> {
    use ast::WindowFrameBound as Bound;
    let (units, start, end) = match written {
        None => (ast::WindowFrameUnits::Range, &Bound::Preceding(None), &Bound::CurrentRow),
        Some(frame) => (frame.units, &frame.start_bound, frame.end_bound.as_ref().unwrap_or(&Bound::CurrentRow)),
    };
    let counts_rows = units == ast::WindowFrameUnits::Rows;
    let offset = |rows: &Option<Box<ast::Expr>>| match rows.as_ref().map(|rows| rows.to_string().parse::<u32>()) {
        None => Ok(UNBOUNDED),
        Some(Ok(rows)) if counts_rows => Ok(ScalarValue::UInt64(Some(rows.into()))),
        Some(_) => Err(unsupported("a frame offset other than a constant number of ROWS")),
    };
    let bound = |bound: &Bound| match bound {
        Bound::CurrentRow => Ok(WindowFrameBound::CurrentRow),
        Bound::Preceding(rows) => offset(rows).map(WindowFrameBound::Preceding),
        Bound::Following(rows) => offset(rows).map(WindowFrameBound::Following),
    };
    let (first, last) = (bound(start)?, bound(end)?);
    let is_reversed = matches!(
        (start, end),
        (Bound::Following(None), _)
            | (_, Bound::Preceding(None))
            | (Bound::CurrentRow, Bound::Preceding(_))
            | (Bound::Following(_), Bound::Preceding(_) | Bound::CurrentRow)
    );
    let is_empty = match (&first, &last) {
        (WindowFrameBound::Preceding(first), WindowFrameBound::Preceding(last)) => !first.is_null() && first < last,
        (WindowFrameBound::Following(first), WindowFrameBound::Following(last)) => !last.is_null() && first > last,
        _ => false,
    };
    Ok(match (counts_rows, is_ordered) {
        _ if is_reversed => return Err(SqlState::WindowingError.error("a frame cannot end before it starts")),
        _ if is_empty => return Err(unsupported("a frame that is always empty")),
        (true, _) => WindowFrame::new_bounds(WindowFrameUnits::Rows, first, last),
        (false, true) => WindowFrame::new_bounds(WindowFrameUnits::Range, first, last),
        // Without an order all rows are peers.
        (false, false) => WindowFrame::new(None),
    })
}
