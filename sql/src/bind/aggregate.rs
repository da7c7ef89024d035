//! Aggregate functions, over groups or over windows.

use std::sync::Arc;

use datafusion::functions_aggregate::{
    array_agg, average, bit_and_or_xor, bool_and_or, count, grouping, min_max, stddev, string_agg, sum, variance,
};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr, cast, lit};
use icepilot_types::{Numeric, SqlState, Type};
use sqlparser::ast;

use super::call::{Arguments, no_function};
use super::construct::{Constructor, within_limits};
use super::ordered_set::{MAX_USES, Ranked, as_double, is_ordered_set};
use super::regression::is_regression;
use super::scope::Clause;
use super::set_returning::is_set_returning;
use super::typed::Typed;
use super::window::Over;
use super::{Binder, Result};
use crate::Function;
use crate::error::unsupported;
use crate::function::mended;

/// Whether a call needs more than one row, or makes more than one.
pub(super) fn spans_rows(name: &str, call: &ast::Function) -> bool {
    let is_array = name == "array" && matches!(call.args, ast::FunctionArguments::Subquery(_));
    call.over.is_some() || is_aggregate(name) || is_set_returning(name) || is_array
}

pub(super) fn is_aggregate(name: &str) -> bool {
    spread(name).or_else(|| bitwise(name)).is_some()
        || is_ordered_set(name)
        || is_regression(name)
        || name == "grouping"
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

fn bitwise(name: &str) -> Option<Arc<AggregateUDF>> {
    Some(match name {
        "bit_and" => bit_and_or_xor::bit_and_udaf(),
        "bit_or" => bit_and_or_xor::bit_or_udaf(),
        "bit_xor" => bit_and_or_xor::bit_xor_udaf(),
        _ => return None,
    })
}

/// All of a call but its function and arguments. `avg` makes two calls of one.
pub(super) struct Modifiers {
    pub distinct: bool,
    pub filter: Option<Expr>,
    pub order_by: Vec<SortExpr>,
    pub over: Option<Over>,
}

const MICROS_PER_HOUR: i64 = 3_600_000_000;

impl<'a> Binder<'a> {
    pub(super) fn aggregate_or_window(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        if is_ordered_set(name) == call.within_group.is_empty() {
            let message = format!("WITHIN GROUP is for ordered-set aggregates, and required of them: {name}");
            return Err(if is_aggregate(name) { SqlState::WrongObjectType.error(message) } else { unsupported(call) });
        }
        match &call.args {
            ast::FunctionArguments::Subquery(query) if name == "array" => return self.array_subquery(query, clause),
            _ if is_set_returning(name) => return self.set_returning(name, call, clause),
            _ => {}
        }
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
        if is_ordered_set(name) {
            return self.ordered_set(name, call, clause);
        }
        let (lists, nodes) = (clause.lists.take(), self.nodes);
        // Neither kind nests, except for an aggregate within a window function.
        let (windows, aggregates) = (clause.windows.take(), clause.aggregates.take_if(|_| !is_window));
        let (arguments, modifiers) = self.inside(name, call, clause)?;
        (clause.windows, clause.lists) = (windows, lists);
        clause.aggregates = clause.aggregates.take().or(aggregates);

        if is_regression(name) || arguments.iter().any(|value| value.ty == Type::Interval) {
            self.spend(MAX_USES * (self.nodes - nodes))?;
        }
        let missing = no_function(name, &arguments);
        let result = match &modifiers.over {
            Some(_) if modifiers.distinct || !modifiers.order_by.is_empty() => return Err(unsupported(call)),
            Some(over) if !is_aggregate(name) && modifiers.filter.is_none() => {
                self.window_function(name, arguments, over, clause)?
            }
            _ if name == "grouping" => {
                let is_plain = !is_window && !modifiers.distinct && modifiers.filter.is_none();
                let keys: Vec<_> = arguments.into_iter().map(|key| key.expr).collect();
                let fits = is_plain && (1..32).contains(&keys.len());
                fits.then(|| self.register(grouping::grouping_udaf(), keys, Type::Int4, &modifiers, clause))
                    .transpose()?
            }
            _ if is_regression(name) => self.regression(name, arguments, &modifiers, clause)?,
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
            let value = match value {
                ast::Expr::Tuple(fields) if name == "count" => {
                    let fields = self.exprs(fields, clause)?.into_iter().map(|field| self.groupable(field));
                    let fields = fields.collect::<Result<_>>()?;
                    arguments.push(self.construct(Constructor::Row, fields)?);
                    continue;
                }
                _ => self.expr(value, clause)?,
            };
            if call.over.is_none() && value.expr.contains_outer() && value.expr.column_refs().is_empty() {
                return Err(unsupported("an aggregate of only an outer query's columns"));
            }
            arguments.push(if distinct { self.groupable(value)? } else { value });
        }
        if self.mysql.is_some() {
            arguments = self.mysql_arguments(name, call, arguments)?;
        }
        arguments.extend((star && name == "count").then(|| Typed::new(lit(1_i64), Type::Int8)));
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
        let value = if name == "string_agg" { value.ordinary() } else { value };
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
            ("sum" | "avg", Type::Interval) if !modifiers.distinct => {
                return self.of_intervals(name, value, modifiers, clause);
            }
            ("avg", Type::Float4 | Type::Float8) => (average::avg_udaf(), Type::Float8, Type::Float8),
            ("avg", _) if ty.is_number() => {
                let again = self.copy(&value)?;
                let total = self.aggregate("sum", vec![value], modifiers, clause)?;
                let count = self.aggregate("count", vec![again], modifiers, clause)?;
                return total
                    .zip(count)
                    .map(|(total, count)| match self.mysql {
                        Some(_) => self.mysql_quotient(total, count),
                        None => self.numeric_arithmetic(Function::Divide, total, count),
                    })
                    .transpose();
            }
            ("min" | "max", Type::Bool | Type::Uuid | Type::Bytea) => return Ok(None),
            ("min" | "max", _) if ty.is_nested() => return Ok(None),
            ("min" | "max", Type::Interval) if modifiers.over.is_none() => {
                let order = self.comparable(value.clone())?.expr.sort(name == "min", false);
                return Ok(Some(self.first(&Ranked::new(value, order, modifiers.filter.clone()), clause)));
            }
            ("bit_xor", _) if modifiers.distinct => return Err(unsupported("bit_xor with DISTINCT")),
            _ if let Some(function) = bitwise(name).filter(|_| ty.is_integer()) => (function, ty.clone(), ty),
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

    /// `sum` or `avg`. Engines add up only numbers, so each unit is added up by itself.
    fn of_intervals(
        &mut self,
        name: &str,
        value: Typed,
        modifiers: &Modifiers,
        clause: &mut Clause,
    ) -> Result<Option<Typed>> {
        let mut sum_of = |units: &[(&str, i64)]| {
            let mut parts = Vec::new();
            for (unit, length) in units {
                let part = self.copy(&value).and_then(|value| self.extract(unit, value))?;
                parts.push(bigints(Function::Multiply, self.cast(part, &Type::Int8)?.expr, lit(*length)));
            }
            let whole = parts.into_iter().reduce(|sum, part| bigints(Function::Add, sum, part));
            self.register(sum::sum_udaf(), whole.into_iter().collect(), Type::Int8, modifiers, clause)
        };
        let (months, days) = (sum_of(&[("year", 12), ("month", 1)])?, sum_of(&[("day", 1)])?);
        let micros = sum_of(&[("hour", MICROS_PER_HOUR), ("minute", 60_000_000), ("microseconds", 1)])?.expr;
        let hours = Typed::new(bigints(Function::Divide, micros.clone(), lit(MICROS_PER_HOUR)), Type::Int8);
        let rest = as_double(bigints(Function::Modulo, micros, lit(MICROS_PER_HOUR)));
        let seconds = Typed::call(Function::Divide, [rest, Typed::new(lit(1e6), Type::Float8)], Type::Float8);
        let [months, days, hours] = [months, days, hours].map(|count| self.cast(count, &Type::Int4));
        let none = || Typed::integer(0);
        let total = self.function("make_interval", vec![none(), months?, none(), days?, hours?, none(), seconds])?;
        if name == "sum" {
            return Ok(Some(total));
        }
        let count = self.register(count::count_udaf(), vec![value.expr], Type::Int8, modifiers, clause)?;
        self.calculate(Function::Divide, total, as_double(count.expr))
    }

    pub(super) fn register(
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
            "bool_and" | "bool_or" | "bit_and" | "bit_or" | "bit_xor" => modifiers.over.is_some(),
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

fn bigints(operator: Function, left: Expr, right: Expr) -> Expr {
    Typed::call(operator, [left, right].map(|value| Typed::new(value, Type::Int8)), Type::Int8).expr
}
