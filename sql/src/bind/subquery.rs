//! Subqueries within expressions.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, Spans};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::min_max::{max, max_udaf, min_udaf};
use datafusion::logical_expr::expr::{AggregateFunction, Exists, InSubquery};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Subquery, binary_expr, lit};
use icepilot_types::{SqlState, Type};
use sqlparser::ast;

use super::construct::within_limits;
use super::predicate::row_fields;
use super::query::field;
use super::scope::{Clause, Computed, Output, Relation};
use super::typed::{Typed, balanced};
use super::{Binder, Result, decorrelate, fence, plan};
use crate::Function;
use crate::error::{ForClient, unsupported};
use crate::function::mended;

impl<'a> Binder<'a> {
    pub(super) fn scalar_subquery(&mut self, query: &'a ast::Query, clause: &Clause) -> Result<Typed> {
        let (plan, column) = self.single_column(query, clause)?;
        Ok(Typed::new(Expr::ScalarSubquery(subquery(plan)), column.ty))
    }

    pub(super) fn exists(&mut self, query: &'a ast::Query, negated: bool, clause: &Clause) -> Result<Expr> {
        Ok(Expr::Exists(Exists::new(subquery(self.correlated(query, clause)?.plan), negated)))
    }

    pub(super) fn in_subquery(
        &mut self,
        value: &'a ast::Expr,
        query: &'a ast::Query,
        negated: bool,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        if let Some(row) = row_fields(value) {
            return self.row_in_subquery(row, query, negated, clause);
        }
        let (value, (mut plan, column)) = (self.expr(value, clause)?, self.single_column(query, clause)?);
        let (mut value, mut members) = self.operands(value, Operator::Eq, vec![column.value()])?;
        let member = members.remove(0);
        if negated {
            // Else a condition on the value is applied to the subquery too, and drops the NULLs that decide.
            value = fence::around(value, type_in(&plan, &member)?);
        }
        if member.try_as_col().is_none() {
            plan = plan::project(plan, [Computed { expr: member, field: self.generate_name() }])?;
        }
        Ok(fence::list(Expr::InSubquery(InSubquery::new(Box::new(value), subquery(plan), negated))))
    }

    /// `value < ANY (query)` and the like. Only the query's extremes matter, and whether it has a NULL.
    pub(super) fn quantified(
        &mut self,
        value: &'a ast::Expr,
        operator: Operator,
        query: &'a ast::Query,
        is_all: bool,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        // It holds for all unless its opposite holds for any.
        let sought = if is_all { operator.negate().unwrap_or(operator) } else { operator };
        let extremes = match sought {
            Operator::Eq => return self.in_subquery(value, query, is_all, clause),
            _ if row_fields(value).is_some() => {
                return Err(unsupported(format_args!("{operator} between a row and a subquery")));
            }
            Operator::Lt | Operator::LtEq => vec![max_udaf()],
            Operator::Gt | Operator::GtEq => vec![min_udaf()],
            _ => vec![min_udaf(), max_udaf()],
        };
        let (value, nodes) = (self.expr(value, clause)?, self.nodes);
        let (plan, column) = self.single_column(query, clause)?;
        self.spend(3 * (self.nodes - nodes))?;
        let (value, mut members) = self.operands(value, Operator::Lt, vec![column.value()])?;
        let member = members.remove(0);
        let mut tests = Vec::new();
        for extreme in extremes {
            let extreme = self.total(plan.clone(), mended(extreme).call(vec![member.clone()]))?;
            tests.push(binary_expr(self.copy_expr(&value)?, sought, extreme));
        }
        let is_null = Typed::case([(member.is_null(), Typed::integer(1))], Typed::integer(0));
        let has_null = self.total(plan, max(is_null.expr))?;
        let is_found = balanced(tests, Expr::or).unwrap_or(lit(false));
        let is_unknown = has_null.clone().is_not_null().and(has_null.eq(lit(1)).or(value.is_null()));
        Ok(three_valued(is_found, is_unknown, is_all))
    }

    /// `ARRAY(query)`, in the query's order.
    pub(super) fn array_subquery(&mut self, query: &'a ast::Query, clause: &Clause) -> Result<Typed> {
        let (plan, column) = self.single_column(query, clause)?;
        let ty = within_limits(Type::array_of(column.ty.clone()))?;
        let (mut input, mut element) = (plan, column.value().expr);
        // The keys of the order are fields below the select list, in which every item is a field too.
        while let LogicalPlan::Projection(projection) = &input
            && let Some(position) = projection.expr.iter().position(|expr| field(&expr.qualified_name().1) == element)
            && let Expr::Column(column) = projection.expr[position].clone().unalias()
            && column.relation.is_none()
        {
            (input, element) = (projection.input.as_ref().clone(), Expr::Column(column));
        }
        let sorted = if let LogicalPlan::Limit(limit) = &input { limit.input.as_ref() } else { &input };
        let order = if let LogicalPlan::Sort(sort) = sorted { sort.expr.clone() } else { Vec::new() };
        let call = AggregateFunction::new_udf(array_agg_udaf(), vec![element], false, None, order, None);
        let elements = Typed::new(self.total(input, Expr::AggregateFunction(call))?, ty.clone());
        let empty = Typed::new(lit(ScalarValue::new_default(&ty.to_arrow()).for_client()?), ty.clone());
        Ok(Typed::call(Function::Coalesce, [elements, empty], ty))
    }

    /// `(a, b) IN (query)`
    fn row_in_subquery(
        &mut self,
        row: Vec<&'a ast::Expr>,
        query: &'a ast::Query,
        negated: bool,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Expr> {
        let (values, nodes) = (self.exprs(row, clause)?, self.nodes);
        let Relation { plan, columns } = self.correlated(query, clause)?;
        self.spend(self.nodes - nodes)?;
        if values.len() != columns.len() {
            let excess = if values.len() < columns.len() { "many" } else { "few" };
            return Err(SqlState::SyntaxError.error(format!("subquery has too {excess} columns")));
        }
        let mut tests = Vec::new();
        for (value, column) in values.into_iter().zip(columns) {
            let value = Typed { expr: seen_from_within(value.expr.clone(), clause)?, ..value };
            tests.push(self.compare(column.value(), Operator::Eq, value)?);
        }
        let is_equal = balanced(tests, Expr::and).unwrap_or(lit(true));
        let exists =
            |test| plan::filter(plan.clone(), test).map(|rows| Expr::Exists(Exists::new(subquery(rows), false)));
        Ok(three_valued(exists(is_equal.clone())?, exists(is_equal.is_null())?, negated))
    }

    /// An aggregate of all the rows, as a scalar subquery.
    fn total(&mut self, rows: LogicalPlan, aggregate: Expr) -> Result<Expr> {
        let total = plan::aggregate(rows, Vec::new(), vec![Computed { expr: aggregate, field: self.generate_name() }])?;
        let fields = plan::fields(&total);
        Ok(Expr::ScalarSubquery(subquery(plan::project(total, fields)?)))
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
}

fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: decorrelate::outer_references(&plan), subquery: Arc::new(plan), spans: Spans::new() }
}

/// True if found, or else NULL if unknown, or else false. [`fence::lift`] knows this form.
fn three_valued(is_found: Expr, is_unknown: Expr, negated: bool) -> Expr {
    let branches = [(is_found, lit(!negated)), (is_unknown, lit(ScalarValue::Boolean(None)))];
    Typed::case(branches.map(|(when, then)| (when, Typed::boolean(then))), Typed::boolean(lit(negated))).expr
}

/// An expression of the clause, as a subquery in that clause reads it.
fn seen_from_within(expr: Expr, clause: &Clause) -> Result<Expr> {
    let type_of = |expr: &Expr| {
        let values = clause.scope.columns.iter().filter_map(|column| column.value.as_ref().ok());
        values.into_iter().find(|value| value.expr == *expr).map(|value| value.ty.to_arrow())
    };
    if expr.column_refs().into_iter().any(|column| type_of(&Expr::Column(column.clone())).is_none()) {
        return Err(unsupported("comparing a row of aggregates with a subquery's rows"));
    }
    let rewritten = expr.transform(|expr| match (&expr, type_of(&expr)) {
        (Expr::Column(column), Some(ty)) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(Field::new(&column.name, ty, true).into(), column.clone())))
        }
        _ => Ok(Transformed::no(expr)),
    });
    Ok(rewritten.for_client()?.data)
}

fn type_in(plan: &LogicalPlan, expr: &Expr) -> Result<Type> {
    let data_type = expr.get_type(plan.schema()).for_client()?;
    Type::from_arrow(&data_type).ok_or_else(|| unsupported(data_type))
}
