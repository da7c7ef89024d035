//! `UNION`, `INTERSECT` and `EXCEPT`, all lowered to `UNION ALL` and grouping.
//!
//! Grouping treats NULLs as equal on every engine, and numbering equal rows gives `ALL` its multiplicities.

use datafusion::functions_aggregate::min_max::{max, min};
use datafusion::logical_expr::{LogicalPlan, lit};
use icepilot_types::SqlState;
use sqlparser::ast::{self, SetOperator, SetQuantifier};

use super::query::field;
use super::scope::{Computed, Output, Relation};
use super::{Binder, Result, plan, window};
use crate::error::unsupported;

impl<'a> Binder<'a> {
    pub(super) fn set_expression(&mut self, body: &'a ast::SetExpr) -> Result<Relation> {
        self.nested(|binder| match body {
            ast::SetExpr::Select(select) => {
                let body = binder.select(select, &[])?;
                binder.finish(body, None, None)
            }
            ast::SetExpr::Query(query) => binder.query(query),
            ast::SetExpr::Values(values) => binder.values(values),
            ast::SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let keeps_duplicates = match set_quantifier {
                    SetQuantifier::All => true,
                    SetQuantifier::Distinct | SetQuantifier::None => false,
                    other => return Err(unsupported(other)),
                };
                // A chain of like unions is one, so that its length doesn't count as depth.
                let (mut first, mut later) = (&**left, vec![&**right]);
                while let ast::SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier: inner, right } =
                    first
                    && (*op, set_quantifier) == (SetOperator::Union, inner)
                {
                    later.push(right);
                    first = left;
                }
                let sides = [first].into_iter().chain(later.into_iter().rev()).map(|side| binder.set_expression(side));
                let sides = sides.collect::<Result<_>>()?;
                binder.set_operation(*op, keeps_duplicates, sides)
            }
            other => Err(unsupported(other)),
        })
    }

    pub(super) fn set_operation(
        &mut self,
        operator: SetOperator,
        keeps_duplicates: bool,
        sides: Vec<Relation>,
    ) -> Result<Relation> {
        let compares_rows = operator != SetOperator::Union || !keeps_duplicates;
        let (branches, columns) = self.align(operator, sides, compares_rows)?;
        let plan = match operator {
            SetOperator::Union if keeps_duplicates => plan::union_all(branches)?,
            SetOperator::Union => {
                let keys = plan::fields(&branches[0]);
                plan::aggregate(plan::union_all(branches)?, keys, Vec::new())?
            }
            SetOperator::Intersect => self.left_rows(branches, keeps_duplicates, true)?,
            SetOperator::Except | SetOperator::Minus => self.left_rows(branches, keeps_duplicates, false)?,
        };
        Ok(Relation { plan, columns })
    }

    /// Gives all sides the same fields, in their common types.
    fn align(
        &mut self,
        operator: SetOperator,
        sides: Vec<Relation>,
        compares_rows: bool,
    ) -> Result<(Vec<LogicalPlan>, Vec<Output>)> {
        let first = &sides[0].columns;
        if sides.iter().any(|side| side.columns.len() != first.len()) {
            return Err(
                SqlState::SyntaxError.error(format!("each {operator} query must have the same number of columns"))
            );
        }
        let (mut fields, mut columns) = (vec![Vec::new(); sides.len()], Vec::new());
        for (position, Output { name, .. }) in first.iter().enumerate() {
            let values = sides.iter().map(|side| &side.columns[position]);
            let values = values.map(|column| column.unknown.clone().unwrap_or_else(|| column.value()));
            let ((values, ty), field) = (self.unify(values.collect(), &operator.to_string())?, self.generate_name());
            for (side, value) in fields.iter_mut().zip(values) {
                let value = if compares_rows { self.groupable(value)? } else { value };
                side.push(Computed { expr: value.expr, field: field.clone() });
            }
            columns.push(Output { name: name.clone(), field, ty, unknown: None });
        }
        let branches = sides.into_iter().zip(fields).map(|(side, fields)| plan::project(side.plan, fields));
        Ok((branches.collect::<Result<_>>()?, columns))
    }

    /// The rows of the left side that the right side has, or that it lacks.
    fn left_rows(&mut self, branches: Vec<LogicalPlan>, keeps_duplicates: bool, in_right: bool) -> Result<LogicalPlan> {
        let columns = plan::fields(&branches[0]);
        let [copy, side, first_side, last_side] = [(); 4].map(|()| self.generate_name());
        let mut keys = columns.clone();
        keys.extend(keeps_duplicates.then(|| Computed { expr: field(&copy), field: copy.clone() }));
        let tagged = (0_i32..).zip(branches).map(|(number, mut branch)| {
            if keeps_duplicates {
                let equal_rows = columns.iter().map(|column| column.expr.clone()).collect();
                branch = plan::window(
                    branch,
                    Computed { expr: window::row_number(equal_rows, Vec::new()), field: copy.clone() },
                )?;
            }
            plan::project(branch, keys.iter().cloned().chain([Computed { expr: lit(number), field: side.clone() }]))
        });
        let both = plan::union_all(tagged.collect::<Result<_>>()?)?;
        let sides = vec![
            Computed { expr: min(field(&side)), field: first_side.clone() },
            Computed { expr: max(field(&side)), field: last_side.clone() },
        ];
        let is_wanted = field(&first_side).eq(lit(0)).and(field(&last_side).eq(lit(i32::from(in_right))));
        plan::project(plan::filter(plan::aggregate(both, keys, sides)?, is_wanted)?, columns)
    }
}
