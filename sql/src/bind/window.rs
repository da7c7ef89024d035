//! Windows, and the functions that exist only over one.

use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, SortExpr, WindowFrame, WindowFunctionDefinition, cast, lit};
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

/// Of each row's partition.
pub(super) fn row_count(partition_by: Vec<Expr>) -> Expr {
    let whole = Over { partition_by, order_by: Vec::new(), frame: WindowFrame::new(None) };
    whole.call(count_udaf().into(), vec![lit(1_i64)], None)
}

pub(super) fn rank(order_by: Vec<SortExpr>) -> Expr {
    let all = Over { partition_by: Vec::new(), order_by, frame: WindowFrame::new(None) };
    all.call(rank::rank_udwf().into(), Vec::new(), None)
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
        let (mut partition_by, mut values, mut keys) = (Vec::new(), Vec::new(), Vec::new());
        for spec in base.into_iter().chain([spec]) {
            for key in &spec.partition_by {
                let value = self.expr(key, clause)?;
                partition_by.push(self.comparable(value)?.expr);
            }
            values.extend(self.exprs(spec.order_by.iter().map(|key| &key.expr), clause)?);
            keys.extend(&spec.order_by);
        }
        let frame = self.frame(spec.window_frame.as_ref(), &mut values)?;
        let order_by = values.into_iter().zip(keys).map(|(value, key)| self.sort_key(value, key));
        let mut order_by: Vec<_> = order_by.collect::<Result<_>>()?;
        partition_by.retain(|key| key.as_literal().is_none());
        order_by.retain(|key| key.expr.as_literal().is_none());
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
            ("nth_value", [_, place]) if place.as_integer().is_some_and(|place| place < 1) => {
                return Err(
                    SqlState::InvalidArgumentForNthValue.error("argument of nth_value must be greater than zero")
                );
            }
            ("nth_value", [value, place]) if let Some(place) = count(place) => (
                nth_value::nth_value_udwf(),
                vec![self.resolve(value.clone(), &Type::Text)?.expr, lit(place)],
                value.ty.clone(),
            ),
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let offset = rest.first().map_or(Some(1), Typed::as_integer);
                let Some(offset) = offset.filter(|offset| offset.unsigned_abs() <= i32::MAX as u64) else {
                    return Ok(None);
                };
                let (values, ty) = self.unify([value].into_iter().chain(rest.get(1)).cloned().collect(), name)?;
                if values.get(1).is_some_and(|default| default.literal().is_none()) {
                    return Err(unsupported(format_args!("{name} with a default that is not a constant")));
                }
                let mut arguments: Vec<_> = values.into_iter().map(|value| value.expr).collect();
                arguments.insert(1, lit(offset.abs()));
                (
                    if (name == "lag") == (offset >= 0) { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() },
                    arguments,
                    ty,
                )
            }
            _ => return Ok(None),
        };
        let field = self.compute(clause.windows.get_or_insert_default(), over.call(function.into(), arguments, None));
        // DataFusion counts rows in unsigned integers.
        Ok(Some(Typed::new(cast(super::query::field(&field), ty.to_arrow()), ty)))
    }
}
