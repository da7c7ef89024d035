//! Comparisons, `IN`, `ANY` and `LIKE`.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr, lit};
use icepilot_types::{QueryError, SqlState, Type};

use super::coerce::{has_plain_equality, narrowed};
use super::typed::Typed;
use super::{Binder, Result, fence};
use crate::error::unsupported;
use crate::{Function, JsonFunction};

impl Binder<'_> {
    pub(super) fn compare(&mut self, left: Typed, operator: Operator, right: Typed) -> Result<Expr> {
        if [&left.ty, &right.ty].contains(&&Type::Jsonb) && matches!(operator, Operator::Eq | Operator::NotEq) {
            let missing = no_operator(left.type_name(), operator, right.type_name());
            let equal = self.json_test(JsonFunction::Equals, left, right)?.ok_or(missing)?.expr;
            return Ok(if operator == Operator::Eq { equal } else { !equal });
        }
        let is_constant = |value: &Typed| value.literal().is_some() || value.unknown;
        if let Some(swapped) = operator.swap().filter(|_| is_constant(&left) && !is_constant(&right)) {
            return self.compare(right, swapped, left);
        }
        let column = left.expr.try_as_col().is_some().then(|| left.clone());
        let (left, mut right) = self.operands(left, operator, vec![right])?;
        let right = right.remove(0);
        if matches!(operator, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom) && right.as_literal().is_none() {
            // As a join key, negated or not, it would make NULLs match in all the other keys too.
            return Ok(fence::around(binary_expr(left, operator, right), Type::Bool));
        }
        let prunable = column.and_then(|column| float_range(column, operator, right.as_literal()?));
        Ok(prunable.unwrap_or_else(|| binary_expr(left, operator, right)))
    }

    pub(super) fn in_list(&mut self, value: Typed, list: Vec<Typed>) -> Result<Expr> {
        if list.is_empty() {
            return Ok(lit(false));
        }
        // A NULL in the list is taken out, as DataFusion's rewrites of lists forget it.
        let (value, list) = self.operands(value, Operator::Eq, list)?;
        let (nulls, list): (Vec<_>, Vec<_>) =
            list.into_iter().partition(|item| item.as_literal().is_some_and(ScalarValue::is_null));
        // They also take each item for a constant that differs from all others.
        let (constants, others): (Vec<_>, Vec<_>) = list.into_iter().partition(|item| item.as_literal().is_some());
        let mut tests = Vec::new();
        for other in others {
            tests.push(self.copy_expr(&value)?.eq(other));
        }
        tests.extend((!constants.is_empty()).then(|| fence::list(value.in_list(constants, false))));
        let found = fence::any(tests).unwrap_or(lit(false));
        Ok(if nulls.is_empty() { found } else { found.or(lit(ScalarValue::Boolean(None))) })
    }

    /// `value = ANY (array)`
    pub(super) fn in_array(&mut self, value: Typed, array: Typed) -> Result<Expr> {
        let array = self.resolve(array, &Type::Array(Box::new(value.ty.clone())))?;
        let Type::Array(element) = &array.ty else {
            return Err(SqlState::DatatypeMismatch.error("ANY and ALL need an array or a subquery on their right"));
        };
        if let Some(constants) = self.constant_elements(&array)? {
            return self.in_list(value, constants);
        }
        let pair = vec![value, Typed::null(element.as_ref().clone())?];
        let (mut pair, ty) = self.unify_or(pair, |a, b| no_operator(a, Operator::Eq, b))?;
        if (ty.is_nested() || !has_plain_equality(&ty)) && !array.is_null() {
            return Err(unsupported(format_args!("ANY over a column of type {ty}[]")));
        }
        let arguments = [pair.remove(0), self.cast(array, &Type::Array(Box::new(ty)))?];
        Ok(Typed::call(Function::IsElement, arguments, Type::Bool).expr)
    }

    /// The plan's patterns always have a backslash as their escape.
    pub(super) fn like(
        &mut self,
        text: Typed,
        pattern: Typed,
        escape: Option<&str>,
        ignore_case: bool,
    ) -> Result<Expr> {
        let missing = no_operator(text.type_name(), "~~", pattern.type_name());
        let text = if self.mysql.is_some() { self.cast(text, &Type::Text)? } else { text };
        let (Some(mut text), Some(mut pattern)) =
            (self.implicit(text, &Type::Text)?, self.implicit(pattern, &Type::Text)?)
        else {
            return Err(missing);
        };
        match (pattern.as_text(), escape) {
            (Some(written), _) => pattern = Typed::text(&with_backslashes(written, escape.unwrap_or("\\"))?),
            (None, None | Some("\\")) => {}
            (None, Some(_)) if pattern.is_null() => {}
            (None, Some(escape)) => pattern = self.with_backslashes_when_run(pattern, escape)?,
        }
        if ignore_case {
            [text, pattern] = [text, pattern].map(|side| Typed::call(Function::Lower, [side], Type::Text));
        }
        Ok(Expr::Like(Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, false)))
    }

    fn with_backslashes_when_run(&mut self, pattern: Typed, escape: &str) -> Result<Typed> {
        // This refuses an escape of several characters.
        with_backslashes("", escape)?;
        if escape.is_empty() {
            return self.function("replace", vec![pattern, Typed::text("\\"), Typed::text(r"\\")]);
        }
        let quote = if escape.starts_with(|first: char| first.is_ascii_punctuation()) { "\\" } else { "" };
        let rewrite = [&format!(r"{quote}{escape}(.?)|(\\)"), r"\\\1\2", "g"].map(Typed::text);
        self.function("regexp_replace", [pattern].into_iter().chain(rewrite).collect())
    }

    /// Brings `value` and all that it is compared with to one type, its own if they fit in that.
    pub(super) fn operands(
        &mut self,
        mut value: Typed,
        operator: Operator,
        mut others: Vec<Typed>,
    ) -> Result<(Expr, Vec<Expr>)> {
        if self.mysql.is_some() {
            others.push(value);
            self.mysql_operands(&mut others)?;
            value = others.remove(others.len() - 1);
        }
        let mut values = Vec::with_capacity(others.len() + 1);
        for mut other in others {
            if !value.unknown {
                other = self.resolve(other, &value.ty)?;
                other = if other.ty == value.ty {
                    other
                } else {
                    narrowed(&other, &value.ty, self.context.zone).unwrap_or(other)
                };
            }
            values.push(other);
        }
        values.insert(0, value);
        if values.iter().any(|value| value.ty == Type::Float4)
            && values.iter().any(|value| value.ty.is_number() && !value.ty.is_float())
        {
            // PostgreSQL compares `real` with other numbers in double precision.
            for value in values.iter_mut().filter(|value| value.ty == Type::Float4) {
                *value = self.cast(value.clone(), &Type::Float8)?;
            }
        }
        let (values, ty) = self.unify_or(values, |a, b| no_operator(a, operator, b))?;
        // Against a constant other than zero or NaN, equality needs no canonical form, and bounds can prune.
        let is_ordinary = |other: &Typed| match other.literal() {
            Some(ScalarValue::Float32(Some(number))) => number.abs() > 0.0,
            Some(ScalarValue::Float64(Some(number))) => number.abs() > 0.0,
            _ => false,
        };
        let is_raw =
            ty.is_float() && values[1..].iter().all(is_ordinary) && matches!(operator, Operator::Eq | Operator::NotEq);
        let only_equates = ty.is_nested()
            && matches!(
                operator,
                Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom
            );
        let comparable = values.into_iter().map(|value| match (is_raw, only_equates) {
            (true, _) => Ok(value.expr),
            (false, true) => Ok(self.groupable(value)?.expr),
            (false, false) => Ok(self.comparable(value)?.expr),
        });
        let mut exprs: Vec<_> = comparable.collect::<Result<_>>()?;
        Ok((exprs.remove(0), exprs))
    }
}

pub(super) fn no_operator(
    left: impl std::fmt::Display,
    operator: impl std::fmt::Display,
    right: impl std::fmt::Display,
) -> QueryError {
    let error = SqlState::UndefinedFunction.error(format!("operator does not exist: {left} {operator} {right}"));
    error.with_hint("You might need to add explicit type casts.")
}

/// A float column against a bound, without the canonical form that would hide the column from pruning.
///
/// It holds under PostgreSQL's order, and under the order of bits, where -0 is below 0 and some NaNs are below all.
fn float_range(column: Typed, operator: Operator, bound: &ScalarValue) -> Option<Expr> {
    let bound = match (&column.ty, bound) {
        (Type::Float4, ScalarValue::Float32(bound)) => f64::from((*bound)?),
        (Type::Float8, ScalarValue::Float64(bound)) => (*bound)?,
        _ => return None,
    };
    let constant = |value: f64| if column.ty == Type::Float4 { lit(value as f32) } else { lit(value) };
    let takes_lower_zero = bound == 0.0 && matches!(operator, Operator::Lt | Operator::GtEq);
    let plain = binary_expr(column.expr.clone(), operator, constant(if takes_lower_zero { -0.0 } else { bound }));
    let lowest = constant(f64::NEG_INFINITY);
    match operator {
        Operator::Gt | Operator::GtEq if bound.is_finite() => Some(plain.or(column.expr.lt(lowest))),
        Operator::Lt | Operator::LtEq if bound.is_finite() => Some(plain.and(column.expr.gt_eq(lowest))),
        _ => None,
    }
}

fn with_backslashes(pattern: &str, escape: &str) -> Result<String> {
    let invalid = |why: &str| SqlState::InvalidEscapeSequence.error(why);
    if escape.chars().count() > 1 {
        return Err(invalid("the escape string of LIKE must be empty or one character"));
    }
    let (mut rewritten, mut characters) = (String::new(), pattern.chars());
    while let Some(mut character) = characters.next() {
        let is_escaped = escape.starts_with(character);
        if is_escaped {
            character = characters.next().ok_or_else(|| invalid("LIKE pattern must not end with escape character"))?;
        }
        if character == '\\' || is_escaped && matches!(character, '%' | '_') {
            rewritten.push('\\');
        }
        rewritten.push(character);
    }
    Ok(rewritten)
}
