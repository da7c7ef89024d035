//! Expressions: from syntax to typed values.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, lit};
use icepilot_types::{SqlState, Type};
use sqlparser::ast::{self, UnaryOperator};

use super::compare::no_operator;
use super::construct::Constructor;
use super::predicate::row_fields;
use super::scope::Clause;
use super::typed::Typed;
use super::{Binder, Result, names};
use crate::Function;
use crate::error::{near, unsupported};
use crate::parse::folded;

impl<'a> Binder<'a> {
    pub(super) fn expr(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        self.precise(expr, clause).and_then(|value| self.shown(value))
    }

    /// Leaves it to the caller to round the value to its `shown_scale`.
    pub(super) fn precise(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        let bound = self.nested(|binder| match binder.predicate(expr, clause)? {
            Some(predicate) => Ok(Typed::boolean(predicate)),
            None if binder.mysql.is_some()
                && let Some(value) = binder.mysql_value(expr, clause)? =>
            {
                Ok(value)
            }
            None => binder.value(expr, clause),
        });
        bound.map_err(|error| match expr {
            ast::Expr::Identifier(name) => near(error, Some(name)),
            ast::Expr::CompoundIdentifier(parts) => near(error, parts.first()),
            ast::Expr::Function(call) => near(error, names::first_part(&call.name)),
            _ => error,
        })
    }

    pub(super) fn exprs(
        &mut self,
        exprs: impl IntoIterator<Item = &'a ast::Expr>,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr, clause)).collect()
    }

    /// An expression that must be boolean.
    pub(super) fn condition(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Expr> {
        let value = self.expr(expr, clause)?;
        if self.mysql.is_some() {
            return Ok(self.cast(value, &Type::Bool)?.expr);
        }
        let message = format!("a condition in {} must be type boolean, not type {}", clause.name, value.ty);
        Ok(self.implicit(value, &Type::Bool)?.ok_or_else(|| SqlState::DatatypeMismatch.error(message))?.expr)
    }

    fn value(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        use ast::Expr as E;
        match expr {
            E::Nested(inner) => self.precise(inner, clause),
            E::Identifier(name)
                if name.quote_style.is_none() && matches!(&*folded(name), "current_schema" | "current_role") =>
            {
                self.function(&folded(name), Vec::new())
            }
            E::Identifier(name) => self.column(clause.scope, &[], &folded(name)),
            E::CompoundIdentifier(parts) => self.dotted(&parts.iter().map(folded).collect::<Vec<_>>(), clause.scope),
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, clause),
            E::Value(literal) => self.literal(&literal.value),
            E::TypedString(ast::TypedString { data_type, value, .. }) => {
                let literal = self.literal(&value.value)?;
                self.cast_to_target(literal, names::target(data_type)?)
            }
            E::Interval(interval) => self.interval(interval),
            E::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon, expr, data_type, format: None, ..
            } => {
                let value = self.expr(expr, clause)?;
                self.cast_to_target(value, names::target(data_type)?)
            }
            E::UnaryOp { op: UnaryOperator::Minus, expr } if let Some(digits) = number_in(expr) => {
                self.number(&format!("-{digits}"))
            }
            E::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                match self.expr(expr, clause)? {
                    value if !value.ty.is_number() && value.ty != Type::Interval => {
                        Err(no_operator("", op, value.type_name()))
                    }
                    value if *op == UnaryOperator::Plus => Ok(value),
                    value => Ok(Typed::call(Function::Negate, [value.clone()], value.ty)),
                }
            }
            E::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => {
                let value = self.expr(expr, clause)?;
                let ones =
                    if value.ty.is_integer() { self.cast(Typed::integer(-1), &value.ty)? } else { Typed::integer(-1) };
                self.operator(value, &ast::BinaryOperator::PGBitwiseXor, ones)
            }
            E::BinaryOp { left, op: ast::BinaryOperator::Overlaps, right } => {
                match (row_fields(left).as_deref(), row_fields(right).as_deref()) {
                    (Some(&[a, b]), Some(&[c, d])) => {
                        let ends = self.exprs([a, b, c, d], clause)?;
                        self.overlaps(ends)
                    }
                    _ => Err(SqlState::SyntaxError.error("OVERLAPS needs a pair on each side")),
                }
            }
            E::BinaryOp { left, op, right } => {
                let (left, right) = (self.expr(left, clause)?, self.expr(right, clause)?);
                self.operator(left, op, right)
            }
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), clause)
            }
            E::Subquery(query) => self.scalar_subquery(query, clause),
            E::Array(array) => {
                let elements = self.exprs(&array.elem, clause)?;
                self.construct(Constructor::Array, elements)
            }
            E::Collate { collation, .. } => Err(unsupported(format_args!("collation {collation}"))),
            E::Function(call) => self.call(call, clause),
            other => self.special_call(other, clause),
        }
    }

    /// An expression in a place that calls for no particular type.
    pub(super) fn known(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        match self.expr(expr, clause)? {
            // `$1 IS NULL OR n = $1` leaves the parameter's type to its later use.
            Typed { expr: Expr::Placeholder(_), .. } => Typed::null(Type::Text),
            value => self.resolve(value, &Type::Text),
        }
    }

    fn case(
        &mut self,
        operand: Option<&'a ast::Expr>,
        branches: &'a [ast::CaseWhen],
        otherwise: Option<&'a ast::Expr>,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        let operand = operand.map(|operand| self.expr(operand, clause)).transpose()?;
        let mut conditions = Vec::new();
        for ast::CaseWhen { condition, .. } in branches {
            conditions.push(match &operand {
                None => self.condition(condition, clause)?,
                Some(operand) => {
                    let (operand, value) = (self.copy(operand)?, self.expr(condition, clause)?);
                    self.compare(operand, Operator::Eq, value)?
                }
            });
        }
        let results = branches.iter().map(|branch| &branch.result).chain(otherwise);
        let mut results: Vec<_> = results.map(|result| self.precise(result, clause)).collect::<Result<_>>()?;
        let shown_scale = Typed::widest_shown(&results);
        results.resize(branches.len() + 1, Typed::unknown(lit(ScalarValue::Utf8(None))));
        let (mut results, _) = self.unify(results, "CASE")?;
        let otherwise = results.remove(branches.len());
        Ok(Typed { shown_scale, ..Typed::case(conditions.into_iter().zip(results), otherwise) })
    }
}

fn number_in(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => Some(digits),
        _ => None,
    }
}
