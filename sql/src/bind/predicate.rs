//! The expressions that are always boolean.

use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use icepilot_types::{SqlState, Type};
use sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::call::Arguments;
use super::query::bare;
use super::scope::Clause;
use super::typed::{Typed, balanced};
use super::{Binder, Result, fence};
use crate::error::unsupported;
use crate::parse::name_parts;

impl<'a> Binder<'a> {
    /// `None` if `expr` isn't one of the forms that are always boolean.
    pub(super) fn predicate(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Option<Expr>> {
        use ast::Expr as E;
        let unless =
            |negated: &bool, predicate: Expr| if *negated { Expr::Not(Box::new(predicate)) } else { predicate };
        Ok(Some(match expr {
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let operands = chain(expr, op).into_iter().map(|operand| self.condition(operand, clause));
                let operands = operands.collect::<Result<_>>()?;
                return self.connect(operands, *op == BinaryOperator::Or);
            }
            E::BinaryOp { left, op, right } if let Some(operator) = comparison(op) => {
                self.comparison(left, operator, right, clause)?
            }
            E::IsDistinctFrom(left, right) => self.comparison(left, Operator::IsDistinctFrom, right, clause)?,
            E::IsNotDistinctFrom(left, right) => self.comparison(left, Operator::IsNotDistinctFrom, right, clause)?,
            E::UnaryOp { op: UnaryOperator::Not, expr } => self.negation(expr, clause)?,
            E::IsNull(row) | E::IsNotNull(row) if let Some(fields) = row_fields(row) => {
                let test = if matches!(expr, E::IsNull(_)) { Expr::is_null } else { Expr::is_not_null };
                let tests = fields.into_iter().map(|field| Ok(test(self.known(field, clause)?.expr)));
                return Ok(balanced(tests.collect::<Result<_>>()?, Expr::and));
            }
            E::IsNull(value) => self.known(value, clause)?.expr.is_null(),
            E::IsNotNull(value) => self.known(value, clause)?.expr.is_not_null(),
            E::IsUnknown(value) => self.condition(value, clause)?.is_null(),
            E::IsNotUnknown(value) => self.condition(value, clause)?.is_not_null(),
            E::IsTrue(value) => binary_expr(self.condition(value, clause)?, Operator::IsNotDistinctFrom, lit(true)),
            E::IsNotTrue(value) => binary_expr(self.condition(value, clause)?, Operator::IsDistinctFrom, lit(true)),
            E::IsFalse(value) => binary_expr(self.condition(value, clause)?, Operator::IsNotDistinctFrom, lit(false)),
            E::IsNotFalse(value) => binary_expr(self.condition(value, clause)?, Operator::IsDistinctFrom, lit(false)),
            E::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expr(expr, clause)?, self.expr(low, clause)?, self.expr(high, clause)?);
                // PostgreSQL computes it twice too.
                let again = if value.expr.is_volatile() { value.clone() } else { self.copy(&value)? };
                unless(
                    negated,
                    self.compare(value, Operator::GtEq, low)?.and(self.compare(again, Operator::LtEq, high)?),
                )
            }
            E::InList { expr, list, negated } if row_fields(expr).is_some() => {
                let rows = list.iter().map(|row| self.comparison(expr, Operator::Eq, row, clause));
                unless(negated, fence::any(rows.collect::<Result<_>>()?).unwrap_or(lit(false)))
            }
            E::InList { expr, list, negated } => {
                let (value, list) = (self.expr(expr, clause)?, self.exprs(list, clause)?);
                unless(negated, self.in_list(value, list)?)
            }
            E::InSubquery { expr, subquery, negated } => self.in_subquery(expr, subquery, *negated, clause)?,
            E::AnyOp { left, compare_op, right, .. } => self.for_elements(left, compare_op, right, false, clause)?,
            E::AllOp { left, compare_op, right } => self.for_elements(left, compare_op, right, true, clause)?,
            E::Like { negated, any, expr: text, pattern, escape_char: None }
            | E::ILike { negated, any, expr: text, pattern, escape_char: None }
                if let Some(patterns) = if *any { Some(pattern.as_ref()) } else { under_all(pattern) } =>
            {
                let operator = match (matches!(expr, E::Like { .. }), negated) {
                    (true, false) => BinaryOperator::PGLikeMatch,
                    (true, true) => BinaryOperator::PGNotLikeMatch,
                    (false, false) => BinaryOperator::PGILikeMatch,
                    (false, true) => BinaryOperator::PGNotILikeMatch,
                };
                self.for_elements(text, &operator, patterns, !any, clause)?
            }
            E::SimilarTo { negated, expr: text, pattern, escape_char } => {
                let (text, pattern) = (self.expr(text, clause)?, self.expr(pattern, clause)?);
                let escape =
                    escape_char.as_ref().map_or(Some("\\".into()), |escape| escape.value.clone().into_string());
                let escape = escape.ok_or_else(|| unsupported("an ESCAPE that is not a string"))?;
                unless(negated, self.similar(text, pattern, &escape)?.expr)
            }
            E::Exists { subquery, negated } => self.exists(subquery, *negated, clause)?,
            E::Like { negated, any: false, expr: text, pattern, escape_char }
            | E::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let (text, pattern) = (self.expr(text, clause)?, self.expr(pattern, clause)?);
                let escape = escape_char.as_ref().and_then(|escape| escape.value.clone().into_string());
                unless(negated, self.like(text, pattern, escape.as_deref(), matches!(expr, E::ILike { .. }))?)
            }
            _ => return Ok(None),
        }))
    }

    /// A subquery takes the `NOT` in, as only then can it become an anti join.
    fn negation(&mut self, operand: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Expr> {
        match bare(operand) {
            ast::Expr::Exists { subquery, negated } => self.exists(subquery, !negated, clause),
            ast::Expr::InSubquery { expr, subquery, negated } => self.in_subquery(expr, subquery, !negated, clause),
            _ => Ok(Expr::Not(Box::new(self.condition(operand, clause)?))),
        }
    }

    fn comparison(
        &mut self,
        left: &'a ast::Expr,
        operator: Operator,
        right: &'a ast::Expr,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        // Unlike two structs, two rows that are written out compare field by field, so that a NULL is unknown.
        if let (Some(left), Some(right)) = (row_fields(left), row_fields(right))
            && !matches!(operator, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
        {
            if left.len() != right.len() {
                return Err(SqlState::SyntaxError.error("unequal number of entries in row expressions"));
            }
            return self.row_comparison(&left.into_iter().zip(right).collect::<Vec<_>>(), operator, clause);
        }
        let (left, right) = (self.expr(left, clause)?, self.expr(right, clause)?);
        self.compare(left, operator, right)
    }

    /// The first pair that isn't equal decides an order.
    fn row_comparison(
        &mut self,
        pairs: &[(&'a ast::Expr, &'a ast::Expr)],
        operator: Operator,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        let mut decided_by = |last: usize, operator: Operator| {
            let tests = pairs.iter().take(last + 1).enumerate().map(|(position, (left, right))| {
                self.comparison(left, if position == last { operator } else { Operator::Eq }, right, clause)
            });
            Ok(balanced(tests.collect::<Result<_>>()?, Expr::and).unwrap_or(lit(true)))
        };
        let strict = match operator {
            Operator::Eq => return decided_by(pairs.len(), Operator::Eq),
            Operator::NotEq => return decided_by(pairs.len(), Operator::Eq).map(|equal| Expr::Not(Box::new(equal))),
            Operator::Lt | Operator::LtEq => Operator::Lt,
            _ => Operator::Gt,
        };
        let ways =
            (0..pairs.len()).map(|last| decided_by(last, if last + 1 == pairs.len() { operator } else { strict }));
        Ok(fence::any(ways.collect::<Result<_>>()?).unwrap_or(lit(false)))
    }

    /// `left operator ANY (right)`, or `ALL`.
    fn for_elements(
        &mut self,
        left: &'a ast::Expr,
        operator: &BinaryOperator,
        right: &'a ast::Expr,
        is_all: bool,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        let compared = comparison(operator);
        let refused = || unsupported(format_args!("{operator} with ANY or ALL of anything but a list of values"));
        if let ast::Expr::Subquery(query) = right {
            return self.quantified(left, compared.ok_or_else(refused)?, query, is_all, clause);
        }
        let is_membership = compared == Some(if is_all { Operator::NotEq } else { Operator::Eq });
        let member = |found: Expr| if is_all { Expr::Not(Box::new(found)) } else { found };
        let value = self.expr(left, clause)?;
        let elements = match bare(right) {
            ast::Expr::Array(array) => self.exprs(&array.elem, clause)?,
            _ => {
                let array = self.expr(right, clause)?.ordinary();
                let array = self.resolve(array, &Type::array_of(value.ty.clone()))?;
                if is_membership {
                    return self.in_array(value, array).map(member);
                }
                match (self.constant_elements(&array)?, compared) {
                    (Some(elements), _) => elements,
                    (None, _) if array.is_null() => return Ok(Typed::null(Type::Bool)?.expr),
                    (None, Some(operator)) => return self.compare_elements(value, operator, array, is_all),
                    (None, None) => return Err(refused()),
                }
            }
        };
        if is_membership {
            return self.in_list(value, elements).map(member);
        }
        self.test_each(&value, elements, is_all, |binder, value, element| match compared {
            Some(operator) => binder.compare(value, operator, element),
            None => Ok(binder.operator(value, operator, element)?.expr),
        })
    }
}

/// The parser reads `LIKE ALL (patterns)` as a call of a function `all`.
fn under_all(pattern: &ast::Expr) -> Option<&ast::Expr> {
    let ast::Expr::Function(call) = pattern else { return None };
    let values = Arguments::of(call).ok().filter(|_| name_parts(&call.name) == ["all"])?.values;
    <[_; 1]>::try_from(values).ok().map(|[patterns]| patterns)
}

/// The fields of `(a, b)` or `ROW(a, b)`.
pub(super) fn row_fields(expr: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match bare(expr) {
        ast::Expr::Tuple(fields) => Some(fields.iter().collect()),
        ast::Expr::Function(call) if name_parts(&call.name) == ["row"] => {
            Some(Arguments::of(call).ok()?.values).filter(|fields| !fields.is_empty())
        }
        _ => None,
    }
}

/// The operands of `a AND b AND c`, in order, however they are grouped.
fn chain<'a>(expr: &'a ast::Expr, operator: &BinaryOperator) -> Vec<&'a ast::Expr> {
    let (mut operands, mut rest) = (Vec::new(), vec![expr]);
    while let Some(expr) = rest.pop() {
        match bare(expr) {
            ast::Expr::BinaryOp { left, op, right } if op == operator => rest.extend([&**right, &**left]),
            _ => operands.push(expr),
        }
    }
    operands
}

fn comparison(operator: &BinaryOperator) -> Option<Operator> {
    Some(match operator {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}
