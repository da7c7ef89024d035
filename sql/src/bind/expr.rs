//! Expressions: from syntax to typed values.

use std::sync::Arc;

use datafusion::common::{ScalarValue, Spans};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Subquery, binary_expr, lit};
use icepilot_types::{SqlState, Type};
use sqlparser::ast::{self, BinaryOperator, UnaryOperator};

use super::compare::no_operator;
use super::scope::{Clause, Computed, Output, Relation};
use super::typed::{Typed, balanced};
use super::{Binder, Result, names, plan};
use crate::Function;
use crate::error::unsupported;
use crate::parse::folded;

impl<'a> Binder<'a> {
    pub(super) fn expr(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        self.nested(|binder| match binder.predicate(expr, clause)? {
            Some(predicate) => Ok(Typed::boolean(predicate)),
            None => binder.value(expr, clause),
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
        let message = format!("a condition in {} must be type boolean, not type {}", clause.name, value.ty);
        Ok(self.implicit(value, &Type::Bool)?.ok_or_else(|| SqlState::DatatypeMismatch.error(message))?.expr)
    }

    fn value(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Typed> {
        use ast::Expr as E;
        match expr {
            E::Nested(inner) => self.expr(inner, clause),
            E::Identifier(name)
                if name.quote_style.is_none() && matches!(&*folded(name), "current_schema" | "current_role") =>
            {
                self.function(&folded(name), Vec::new())
            }
            E::Identifier(name) => self.column(clause.scope, &[], &folded(name)),
            E::CompoundIdentifier(parts) => self.qualified_column(parts.iter(), clause),
            E::CompoundFieldAccess { root, access_chain } => self.subscript(root, access_chain, clause),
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
            E::BinaryOp { left, op, right } => {
                let (left, right) = (self.expr(left, clause)?, self.expr(right, clause)?);
                self.operator(left, op, right)
            }
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), clause)
            }
            E::Subquery(query) => {
                let (plan, column) = self.single_column(query, clause)?;
                Ok(Typed::new(Expr::ScalarSubquery(subquery(plan)), column.ty))
            }
            E::Array(array) => {
                let elements = self.exprs(&array.elem, clause)?;
                self.array(elements)
            }
            E::Collate { expr, collation } if matches!(&*collation.to_string(), "\"C\"" | "\"POSIX\"") => {
                self.expr(expr, clause)
            }
            E::Function(call) => self.call(call, clause),
            other => self.special_call(other, clause),
        }
    }

    /// `None` if `expr` isn't one of the forms that are always boolean.
    fn predicate(&mut self, expr: &'a ast::Expr, clause: &mut Clause<'_, 'a>) -> Result<Option<Expr>> {
        use ast::Expr as E;
        let unless =
            |negated: &bool, predicate: Expr| if *negated { Expr::Not(Box::new(predicate)) } else { predicate };
        Ok(Some(match expr {
            E::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let operands = chain(expr, op).into_iter().map(|operand| self.condition(operand, clause));
                let join = if *op == BinaryOperator::And { Expr::and } else { Expr::or };
                return Ok(balanced(operands.collect::<Result<_>>()?, join));
            }
            E::BinaryOp { left, op, right } if let Some(operator) = comparison(op) => {
                self.comparison(left, operator, right, clause)?
            }
            E::IsDistinctFrom(left, right) => self.comparison(left, Operator::IsDistinctFrom, right, clause)?,
            E::IsNotDistinctFrom(left, right) => self.comparison(left, Operator::IsNotDistinctFrom, right, clause)?,
            E::UnaryOp { op: UnaryOperator::Not, expr } => match self.condition(expr, clause)? {
                Expr::Exists(Exists { subquery, negated }) => Expr::Exists(Exists::new(subquery, !negated)),
                Expr::InSubquery(within) => Expr::InSubquery(InSubquery { negated: !within.negated, ..within }),
                other => unless(&true, other),
            },
            E::IsNull(value) | E::IsUnknown(value) => self.known(value, clause)?.expr.is_null(),
            E::IsNotNull(value) | E::IsNotUnknown(value) => self.known(value, clause)?.expr.is_not_null(),
            E::IsTrue(value) => binary_expr(self.condition(value, clause)?, Operator::IsNotDistinctFrom, lit(true)),
            E::IsNotTrue(value) => binary_expr(self.condition(value, clause)?, Operator::IsDistinctFrom, lit(true)),
            E::IsFalse(value) => binary_expr(self.condition(value, clause)?, Operator::IsNotDistinctFrom, lit(false)),
            E::IsNotFalse(value) => binary_expr(self.condition(value, clause)?, Operator::IsDistinctFrom, lit(false)),
            E::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.expr(expr, clause)?, self.expr(low, clause)?, self.expr(high, clause)?);
                let again = self.copy(&value)?;
                unless(
                    negated,
                    self.compare(value, Operator::GtEq, low)?.and(self.compare(again, Operator::LtEq, high)?),
                )
            }
            E::InList { expr, list, negated } if matches!(**expr, E::Tuple(_)) => {
                let rows = list.iter().map(|row| self.comparison(expr, Operator::Eq, row, clause));
                unless(negated, balanced(rows.collect::<Result<_>>()?, Expr::or).unwrap_or(lit(false)))
            }
            E::InList { expr, list, negated } => {
                let (value, list) = (self.expr(expr, clause)?, self.exprs(list, clause)?);
                unless(negated, self.in_list(value, list)?)
            }
            E::InSubquery { expr, subquery, negated } => self.in_subquery(expr, subquery, *negated, clause)?,
            E::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => self.any(left, right, false, clause)?,
            E::AllOp { left, compare_op: BinaryOperator::NotEq, right } => self.any(left, right, true, clause)?,
            E::Exists { subquery: query, negated } => {
                Expr::Exists(Exists::new(subquery(self.correlated(query, clause)?.plan), *negated))
            }
            E::Like { negated, any: false, expr: text, pattern, escape_char }
            | E::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let (text, pattern) = (self.expr(text, clause)?, self.expr(pattern, clause)?);
                let escape = escape_char.as_ref().and_then(|escape| escape.value.clone().into_string());
                unless(negated, self.like(text, pattern, escape.as_deref(), matches!(expr, E::ILike { .. }))?)
            }
            _ => return Ok(None),
        }))
    }

    fn comparison(
        &mut self,
        left: &'a ast::Expr,
        operator: Operator,
        right: &'a ast::Expr,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        if let (ast::Expr::Tuple(left), Operator::Eq, ast::Expr::Tuple(right)) = (left, operator, right) {
            if left.len() != right.len() {
                return Err(SqlState::SyntaxError.error("unequal number of entries in row expressions"));
            }
            let fields = left.iter().zip(right).map(|(left, right)| self.comparison(left, operator, right, clause));
            return Ok(balanced(fields.collect::<Result<_>>()?, Expr::and).unwrap_or(lit(true)));
        }
        let (left, right) = (self.expr(left, clause)?, self.expr(right, clause)?);
        self.compare(left, operator, right)
    }

    /// `left = ANY (right)`, or negated, `left <> ALL (right)`.
    fn any(
        &mut self,
        left: &'a ast::Expr,
        right: &'a ast::Expr,
        negated: bool,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        let found = match right {
            ast::Expr::Subquery(query) => return self.in_subquery(left, query, negated, clause),
            ast::Expr::Array(array) => {
                let (value, list) = (self.expr(left, clause)?, self.exprs(&array.elem, clause)?);
                self.in_list(value, list)?
            }
            _ => {
                let (value, array) = (self.expr(left, clause)?, self.expr(right, clause)?);
                self.in_array(value, array)?
            }
        };
        Ok(if negated { Expr::Not(Box::new(found)) } else { found })
    }

    fn in_subquery(
        &mut self,
        value: &'a ast::Expr,
        query: &'a ast::Query,
        negated: bool,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        let (value, (mut plan, column)) = (self.expr(value, clause)?, self.single_column(query, clause)?);
        let (value, mut member) = self.operands(value, Operator::Eq, vec![column.value()])?;
        if member[0].try_as_col().is_none() {
            plan = plan::project(plan, [Computed { expr: member.remove(0), field: self.generate_name() }])?;
        }
        Ok(Expr::InSubquery(InSubquery::new(Box::new(value), subquery(plan), negated)))
    }

    fn single_column(&mut self, query: &'a ast::Query, clause: &Clause) -> Result<(LogicalPlan, Output)> {
        let Relation { plan, columns } = self.correlated(query, clause)?;
        let [column] =
            columns.try_into().map_err(|_| SqlState::SyntaxError.error("subquery must return only one column"))?;
        Ok((plan, column))
    }

    fn correlated(&mut self, query: &'a ast::Query, clause: &Clause) -> Result<Relation> {
        self.outer_scopes.push(clause.scope.clone());
        let relation = self.query(query);
        self.outer_scopes.pop();
        relation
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
        let mut results = self.exprs(branches.iter().map(|branch| &branch.result).chain(otherwise), clause)?;
        results.resize(branches.len() + 1, Typed::unknown(lit(ScalarValue::Utf8(None))));
        let (mut results, _) = self.unify(results, "CASE")?;
        let otherwise = results.remove(branches.len());
        Ok(Typed::case(conditions.into_iter().zip(results), otherwise))
    }

    fn qualified_column(&mut self, parts: impl Iterator<Item = &'a ast::Ident>, clause: &Clause) -> Result<Typed> {
        let mut qualifier: Vec<_> = parts.map(folded).collect();
        let name = qualifier.pop().unwrap_or_default();
        self.column(clause.scope, &qualifier, &name)
    }

    fn subscript(
        &mut self,
        root: &'a ast::Expr,
        chain: &'a [ast::AccessExpr],
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        let identifier = |access: &'a ast::AccessExpr| match access {
            ast::AccessExpr::Dot(ast::Expr::Identifier(part)) => Some(part),
            _ => None,
        };
        let Some((ast::AccessExpr::Subscript(ast::Subscript::Index { index }), path)) = chain.split_last() else {
            return Err(unsupported("selecting a field or a slice"));
        };
        let array = match (root, path.iter().map(identifier).collect::<Option<Vec<_>>>()) {
            (_, _) if path.is_empty() => self.expr(root, clause)?,
            (ast::Expr::Identifier(first), Some(rest)) => {
                self.qualified_column(std::iter::once(first).chain(rest), clause)?
            }
            _ => return Err(unsupported("an array of several dimensions")),
        };
        let Type::Array(element) = array.ty.clone() else {
            return Err(SqlState::DatatypeMismatch.error(format!("cannot subscript type {}", array.ty)));
        };
        let index = self.expr(index, clause)?;
        Ok(Typed::call(Function::Element, [array, self.cast(index, &Type::Int4)?], *element))
    }
}

/// The operands of `a AND b AND c`, found without recursing down the chain.
fn chain<'a>(mut expr: &'a ast::Expr, operator: &BinaryOperator) -> Vec<&'a ast::Expr> {
    let mut operands = Vec::new();
    while let ast::Expr::BinaryOp { left, op, right } = expr
        && op == operator
    {
        operands.push(right.as_ref());
        expr = left;
    }
    operands.push(expr);
    operands.reverse();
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

fn number_in(expr: &ast::Expr) -> Option<&str> {
    match expr {
        ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) => Some(digits),
        _ => None,
    }
}

fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() }
}
