//! Subqueries within expressions.

use std::sync::Arc;

use datafusion::common::Spans;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Subquery};
use icepilot_types::{SqlState, Type};
use sqlparser::ast;

use super::predicate::row_fields;
use super::scope::{Clause, Computed, Output, Relation};
use super::typed::Typed;
use super::{Binder, Result, fence, plan};
use crate::error::{ForClient, unsupported};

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
        if row_fields(value).is_some() {
            return Err(unsupported("comparing a row with a subquery's rows"));
        }
        let (value, (mut plan, column)) = (self.expr(value, clause)?, self.single_column(query, clause)?);
        let (mut value, mut members) = self.operands(value, Operator::Eq, vec![column.value()])?;
        let member = members.remove(0);
        if negated {
            // Else a condition on the value is applied to the subquery too, and drops the NULLs that decide.
            let ty = Type::from_arrow(&member.get_type(plan.schema()).for_client()?).unwrap_or(column.ty);
            value = fence::around(value, ty);
        }
        if member.try_as_col().is_none() {
            plan = plan::project(plan, [Computed { expr: member, field: self.generate_name() }])?;
        }
        Ok(fence::list(Expr::InSubquery(InSubquery::new(Box::new(value), subquery(plan), negated))))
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
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: Arc::new(plan), spans: Spans::new() }
}
