//! Aggregates that pick values by their place in a group: `percentile_cont`, `percentile_disc` and `mode`.
//!
//! Engines differ in these, so the rows are numbered by a window, and a filtered `min` picks the wanted one.

use arrow::array::Array;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::min_max::min_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, cast, lit};
use icepilot_types::{SqlState, Type};
use sqlparser::ast;

use super::call::{Arguments, no_function};
use super::construct::Constructor;
use super::query::field;
use super::scope::{Clause, Computed};
use super::typed::Typed;
use super::{Binder, Result, plan, window};
use crate::Function;
use crate::error::{ForClient, unsupported};
use crate::function::mended;

/// How often an aggregate that is built of others repeats its operands.
pub(super) const MAX_USES: usize = 12;

pub(super) fn is_ordered_set(name: &str) -> bool {
    matches!(name, "percentile_cont" | "percentile_disc" | "mode")
}

/// The values of a group, in order.
pub(super) struct Ranked {
    value: Typed,
    order: SortExpr,
    /// The rows that count: not NULL, and not filtered out.
    is_counted: Expr,
}

impl Ranked {
    pub fn new(value: Typed, order: SortExpr, filter: Option<Expr>) -> Self {
        Self { is_counted: filter.into_iter().fold(value.expr.clone().is_not_null(), Expr::and), value, order }
    }

    /// From 1.
    fn place(&self, order: Vec<SortExpr>) -> Typed {
        as_double(window::row_number(vec![self.is_counted.clone()], order))
    }

    fn count(&self) -> Typed {
        as_double(window::row_count(vec![self.is_counted.clone()]))
    }
}

impl<'a> Binder<'a> {
    pub(super) fn ordered_set(
        &mut self,
        name: &str,
        call: &'a ast::Function,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        let (Arguments { values, star: false, distinct: false, order_by: [] }, None) =
            (Arguments::of(call)?, &call.over)
        else {
            return Err(unsupported(call));
        };
        let nodes = self.nodes;
        let inner = &mut Clause::plain(clause.scope, "an aggregate");
        let mut arguments = self.exprs(values, inner)?;
        let [key] = &call.within_group[..] else { return Err(no_function(name, &arguments)) };
        let value = self.known(&key.expr, inner)?;
        if value.expr.contains_outer() && !value.expr.any_column_refs() {
            return Err(unsupported("an aggregate of only an outer query's columns"));
        }
        let missing = no_function(name, &[&arguments[..], std::slice::from_ref(&value)].concat());
        let value = match name {
            "percentile_cont" => self.implicit(value, &Type::Float8)?.ok_or_else(|| missing.clone())?,
            _ => value,
        };
        let filter = call.filter.as_deref().map(|condition| self.condition(condition, inner)).transpose()?;
        self.spend(MAX_USES * (self.nodes - nodes))?;
        let ranked = Ranked::new(value.clone(), self.sort_key(value, key)?, filter);
        let fraction = match (name, arguments.pop().filter(|_| arguments.is_empty())) {
            ("mode", None) if arguments.is_empty() => return Ok(self.mode(&ranked, clause)),
            ("percentile_cont" | "percentile_disc", Some(fraction)) => fraction,
            _ => return Err(missing),
        };
        if !matches!(fraction.ty, Type::Array(_)) {
            let fraction = self.implicit(fraction, &Type::Float8)?.ok_or(missing)?;
            return self.percentile(name, &ranked, fraction, clause);
        }
        let fractions = match self.cast(fraction, &Type::array_of(Type::Float8))?.literal() {
            Some(ScalarValue::List(list)) if list.is_valid(0) && !list.value(0).is_empty() => list.value(0),
            _ => return Err(unsupported("an array of fractions that is empty or not a constant")),
        };
        let mut values = Vec::new();
        for position in 0..fractions.len() {
            values.push(self.percentile(name, &ranked, Typed::constant(&fractions.slice(position, 1))?, clause)?);
        }
        let (array, is_empty) =
            (self.construct(Constructor::Array, values)?, self.first(&ranked, clause).expr.is_null());
        Ok(Typed::case([(is_empty, Typed::null(array.ty.clone())?)], array))
    }

    pub(super) fn first(&mut self, ranked: &Ranked, clause: &mut Clause) -> Typed {
        let is_first = ranked.place(vec![ranked.order.clone()]).expr.eq(lit(1.0));
        self.pick(ranked.value.clone(), ranked.is_counted.clone().and(is_first), clause)
    }

    /// Computes the windows that `aggregates` have within them, over each group.
    pub(super) fn rank_within_groups(
        &mut self,
        input: LogicalPlan,
        keys: &[Computed],
        aggregates: &mut [Computed],
    ) -> Result<LogicalPlan> {
        let mut windows = Vec::new();
        for aggregate in aggregates {
            let rewritten = std::mem::take(&mut aggregate.expr).transform_up(|expr| {
                let Expr::WindowFunction(mut call) = expr else { return Ok(Transformed::no(expr)) };
                call.params.partition_by.splice(..0, keys.iter().map(|key| key.expr.clone()));
                Ok(Transformed::yes(field(&self.compute(&mut windows, Expr::WindowFunction(call)))))
            });
            aggregate.expr = rewritten.for_client()?.data;
        }
        windows.into_iter().try_fold(input, plan::window)
    }

    fn mode(&mut self, ranked: &Ranked, clause: &mut Clause) -> Typed {
        let frequency = window::row_count(vec![ranked.is_counted.clone(), ranked.order.expr.clone()]);
        let is_first = ranked.place(vec![frequency.sort(false, false), ranked.order.clone()]).expr.eq(lit(1.0));
        self.pick(ranked.value.clone(), ranked.is_counted.clone().and(is_first), clause)
    }

    fn percentile(&mut self, name: &str, ranked: &Ranked, fraction: Typed, clause: &mut Clause) -> Result<Typed> {
        self.spend(50)?;
        let is_zero = match fraction.literal() {
            Some(ScalarValue::Float64(Some(fraction))) if !(0.0..=1.0).contains(fraction) => {
                let message = format!("percentile value {fraction} is not between 0 and 1");
                return Err(SqlState::NumericValueOutOfRange.error(message));
            }
            Some(ScalarValue::Float64(fraction)) => *fraction == Some(0.0),
            _ => return Err(unsupported("a percentile whose fraction is not a constant")),
        };
        if is_zero {
            return Ok(self.first(ranked, clause));
        }
        let (place, one) = (ranked.place(vec![ranked.order.clone()]), Typed::new(lit(1.0), Type::Float8));
        let is_at = |place: &Typed, wanted: Typed| ranked.is_counted.clone().and(place.expr.clone().eq(wanted.expr));
        if name == "percentile_disc" {
            let wanted = double(Function::Ceil, [double(Function::Multiply, [fraction, ranked.count()])]);
            return Ok(self.pick(ranked.value.clone(), is_at(&place, wanted), clause));
        }
        let [place, last] = [place, ranked.count()].map(|from_one| double(Function::Subtract, [from_one, one.clone()]));
        let exact = double(Function::Multiply, [fraction, last]);
        let [below, above] = [Function::Floor, Function::Ceil].map(|rounding| double(rounding, [exact.clone()]));
        let share = self.pick(double(Function::Subtract, [exact, below.clone()]), ranked.is_counted.clone(), clause);
        let [low, high] = [below, above].map(|wanted| self.pick(ranked.value.clone(), is_at(&place, wanted), clause));
        let gap = double(Function::Subtract, [high, low.clone()]);
        let between = double(Function::Add, [low.clone(), double(Function::Multiply, [gap, share.clone()])]);
        Ok(Typed::case([(share.expr.eq(lit(0.0)), low)], between))
    }

    /// The one value of the rows for which the condition holds.
    fn pick(&mut self, value: Typed, condition: Expr, clause: &mut Clause) -> Typed {
        let function = if value.ty.is_float() { mended(min_udaf()) } else { min_udaf() };
        let call =
            AggregateFunction::new_udf(function, vec![value.expr], false, Some(condition.into()), Vec::new(), None);
        Typed::column(&self.compute(clause.aggregates.get_or_insert_default(), Expr::AggregateFunction(call)), value.ty)
    }
}

pub(super) fn double<const N: usize>(function: Function, operands: [Typed; N]) -> Typed {
    Typed::call(function, operands, Type::Float8)
}

pub(super) fn as_double(expr: Expr) -> Typed {
    Typed::new(cast(expr, Type::Float8.to_arrow()), Type::Float8)
}
