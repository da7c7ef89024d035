//! Aggregate functions, over groups or over windows.

use std::sync::Arc;

use datafusion::functions_aggregate::{
    array_agg, average, bool_and_or, count, min_max, stddev, string_agg, sum, variance,
};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, cast};
use icepilot_types::{Numeric, SqlState, Type};
use sqlparser::ast;

use super::call::{Arguments, no_function};
use super::construct::within_limits;
use super::scope::Clause;
use super::typed::Typed;
use super::window::Over;
use super::{Binder, Result};
use crate::Function;
use crate::error::unsupported;
use crate::function::mended;

pub(super) fn is_aggregate(name: &str) -> bool {
    spread(name).is_some()
        || matches!(
            name,
            "count" | "sum" | "avg" | "min" | "max" | "bool_and" | "every" | "bool_or" | "string_agg" | "array_agg"
        )
}

fn spread(name: &str) -> Option<Arc<AggregateUDF>> {
    Some(match name {
        "stddev" | "stddev_samp" => stddev::stddev_udaf(),
        "stddev_pop" => stddev::stddev_pop_udaf(),
        "variance" | "var_samp" => variance::var_samp_udaf(),
        "var_pop" => variance::var_pop_udaf(),
        _ => return None,
    })
}

/// All of a call but its function and arguments. `avg` makes two calls of one.
struct Modifiers {
    distinct: bool,
    filter: Option<Expr>,
    order_by: Vec<SortExpr>,
    over: Option<Over>,
}

impl<'a> Binder<'a> {
    pub(super) fn aggregate_or_window(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        let is_window = call.over.is_some();
        if is_window && clause.windows.is_none() {
            return Err(
                SqlState::WindowingError.error(format!("window functions are not allowed here, in {}", clause.name))
            );
        }
        if !is_window && clause.aggregates.is_none() {
            return Err(
                SqlState::GroupingError.error(format!("aggregate functions are not allowed here, in {}", clause.name))
            );
        }
        // Neither kind nests, except for an aggregate within a window function.
        let (windows, aggregates) = (clause.windows.take(), clause.aggregates.take_if(|_| !is_window));
        let (arguments, modifiers) = self.inside(name, call, clause)?;
        clause.windows = windows;
        clause.aggregates = clause.aggregates.take().or(aggregates);

        let missing = no_function(name, &arguments);
        let result = match &modifiers.over {
            Some(_) if modifiers.distinct || !modifiers.order_by.is_empty() => return Err(unsupported(call)),
            Some(over) if !is_aggregate(name) && modifiers.filter.is_none() => {
                self.window_function(name, arguments, over, clause)?
            }
            _ => self.aggregate(name, arguments, &modifiers, clause)?,
        };
        result.ok_or(missing)
    }

    fn inside(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<(Vec<Typed>, Modifiers)> {
        let Arguments { values, star, distinct, order_by: keys } = Arguments::of(call)?;
        let mut arguments = Vec::new();
        for value in values {
            let value = self.expr(value, clause)?;
            if call.over.is_none() && value.expr.contains_outer() && value.expr.column_refs().is_empty() {
                return Err(unsupported("an aggregate of only an outer query's columns"));
            }
            arguments.push(if distinct { self.groupable(value)? } else { value });
        }
        arguments
            .extend((star && name == "count").then(|| Typed::new(datafusion::logical_expr::lit(1_i64), Type::Int8)));
        let mut order_by = Vec::new();
        for key in keys {
            let value = self.expr(&key.expr, clause)?;
            order_by.push(self.sort_key(value, key)?);
        }
        if distinct && keys.is_empty() && matches!(name, "string_agg" | "array_agg") {
            // PostgreSQL finds the distinct values by sorting, and its users have come to expect that order.
            order_by.extend(arguments.first().map(|value| value.expr.clone().sort(true, false)));
        }
        let filter = call.filter.as_deref().map(|condition| self.condition(condition, clause)).transpose()?;
        let over = call.over.as_ref().map(|over| self.over(over, clause)).transpose()?;
        Ok((arguments, Modifiers { distinct, filter, order_by, over }))
    }

    fn aggregate(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        modifiers: &Modifiers,
        clause: &mut Clause,
    ) -> Result<Option<Typed>> {
        let mut arguments: Vec<_> =
            arguments.into_iter().map(|value| self.resolve(value, &Type::Text)).collect::<Result<_>>()?;
        if let [_, delimiter] = &mut arguments[..] {
            *delimiter = self.constant_or(delimiter.clone(), Typed::text(""))?;
        }
        let (value, rest) = match arguments.split_first() {
            Some((value, rest)) if rest.len() == usize::from(name == "string_agg") => (value.clone(), rest),
            _ => return Ok(None),
        };
        let ty = value.ty.clone();
        // The function, the type that it takes and the type that it gives.
        let (function, input, result) = match (name, &ty) {
            ("count", _) => (count::count_udaf(), ty, Type::Int8),
            ("sum", Type::Int2 | Type::Int4) => (sum::sum_udaf(), Type::Int8, Type::Int8),
            ("sum", Type::Float4 | Type::Float8) => (sum::sum_udaf(), Type::Float8, ty),
            ("sum", _) if let Some(numeric) = super::coerce::numeric_of(&ty) => {
                // Ten more digits hold the sum of ten billion of the largest values.
                (
                    sum::sum_udaf(),
                    Type::Numeric(numeric),
                    Type::Numeric(Numeric::with_digits(numeric.digits() + 10, numeric.scale)),
                )
            }
            ("avg", Type::Float4 | Type::Float8) => (average::avg_udaf(), Type::Float8, Type::Float8),
            ("avg", _) if ty.is_number() => {
                let again = self.copy(&value)?;
                let total = self.aggregate("sum", vec![value], modifiers, clause)?;
                let count = self.aggregate("count", vec![again], modifiers, clause)?;
                return total
                    .zip(count)
                    .map(|(total, count)| self.numeric_arithmetic(Function::Divide, total, count))
                    .transpose();
            }
            ("min" | "max", Type::Bool | Type::Uuid | Type::Bytea) => return Ok(None),
            ("min" | "max", _) if ty.is_nested() => return Ok(None),
            ("min" | "max", _) => {
                let function = if name == "min" { min_max::min_udaf() } else { min_max::max_udaf() };
                let computed = if ty.is_float() { Type::Float8 } else { ty.clone() };
                let value = self.cast(value, &computed).and_then(|value| self.groupable(value))?;
                let extreme = self.register(function, vec![value.expr], computed, modifiers, clause)?;
                return self.cast(extreme, &ty).map(Some);
            }
            ("bool_and" | "every", Type::Bool) => (bool_and_or::bool_and_udaf(), ty, Type::Bool),
            ("bool_or", Type::Bool) => (bool_and_or::bool_or_udaf(), ty, Type::Bool),
            ("string_agg", Type::Text) if rest[0].as_text().is_some() => {
                (string_agg::string_agg_udaf(), ty, Type::Text)
            }
            // It would put them in order.
            ("array_agg", _) if modifiers.distinct && ty.is_nested() => {
                return Err(unsupported(format_args!("array_agg with DISTINCT of type {ty}")));
            }
            ("array_agg", _) => (array_agg::array_agg_udaf(), ty.clone(), within_limits(Type::array_of(ty))?),
            _ => match spread(name).filter(|_| ty.is_number() && !modifiers.distinct) {
                Some(function) if ty.is_float() => (function, Type::Float8, Type::Float8),
                Some(function) => {
                    (function, Type::Float8, Type::Numeric(Numeric::with_digits(Numeric::MAX_PRECISION, 12)))
                }
                None => return Ok(None),
            },
        };
        let arguments = [self.cast(value, &input)?].iter().chain(rest).map(|argument| argument.expr.clone()).collect();
        let computed =
            if input == Type::Float8 && result.is_number() && name != "count" { input } else { result.clone() };
        let value = self.register(function, arguments, computed, modifiers, clause)?;
        self.cast(value, &result).map(Some)
    }

    fn register(
        &mut self,
        function: Arc<AggregateUDF>,
        arguments: Vec<Expr>,
        ty: Type,
        modifiers: &Modifiers,
        clause: &mut Clause,
    ) -> Result<Typed> {
        let is_ordered = matches!(function.name(), "string_agg" | "array_agg");
        let widens_offsets = function.name() == "string_agg";
        let needs_mending = match function.name() {
            "min" | "max" => ty.is_float() || modifiers.over.is_some(),
            "count" => false,
            _ => ty.is_float() && modifiers.over.is_some(),
        };
        let function = if needs_mending { mended(function) } else { function };
        let filter = modifiers.filter.clone().map(Box::new);
        let (expr, computed) = match &modifiers.over {
            Some(_) if is_ordered => return Err(unsupported(format_args!("{} over a window", function.name()))),
            Some(over) => (over.call(function.into(), arguments, filter), clause.windows.get_or_insert_default()),
            None => {
                let order_by = if is_ordered { modifiers.order_by.clone() } else { Vec::new() };
                let call = AggregateFunction::new_udf(function, arguments, modifiers.distinct, filter, order_by, None);
                (Expr::AggregateFunction(call), clause.aggregates.get_or_insert_default())
            }
        };
        let value = Typed::column(&self.compute(computed, expr), ty);
        Ok(if widens_offsets { Typed::new(cast(value.expr, value.ty.to_arrow()), value.ty) } else { value })
    }
}
