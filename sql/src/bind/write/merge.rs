//! `MERGE`: one join, in which each row takes the first clause that fits it.

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};

use sqlparser::ast;

use super::{Target, insert};
use crate::bind::query::field;
use crate::bind::scope::{Clause, Computed};
use crate::bind::typed::Typed;
use crate::bind::{Binder, Result, from, plan};
use crate::parse::write::rows::{Case, Then, When};

/// Stands for the clause of a row that is left alone.
const NO_CLAUSE: i32 = -1;

impl<'a> Binder<'a> {
    pub(super) fn merge(
        &mut self,
        target: &Target,
        alias: Option<&str>,
        source: &'a ast::TableFactor,
        on: &'a ast::Expr,
        clauses: &'a [When],
    ) -> Result<(LogicalPlan, Vec<Typed>)> {
        let ((target_plan, target_scope), old) = self.old_rows(target, alias)?;
        let (source_plan, source_scope) = self.factor(source, &[])?;
        let (source_plan, marker) = self.with_field(source_plan, lit(true))?;
        let scope = from::beside(source_scope.clone(), target_scope.clone())?;
        let has = |case| clauses.iter().any(|clause| clause.case == case);
        let kind = match (has(Case::OnlyInSource), has(Case::OnlyInTarget)) {
            (false, false) => JoinType::Inner,
            (true, false) => JoinType::Left,
            (false, true) => JoinType::Right,
            (true, true) => JoinType::Full,
        };
        let condition = self.condition(on, &mut Clause::plain(&scope, "JOIN conditions"))?;
        let joined = from::join_plans(source_plan, target_plan, kind, vec![condition])?;

        let (in_source, in_target) = (marker.is_not_null(), old.position.expr.clone().is_not_null());
        let (mut choices, mut new_rows) = (Vec::new(), Vec::new());
        for (number, When { case, condition, then }) in (0..).zip(clauses) {
            let (fits, scope) = match case {
                Case::Matched => (in_source.clone().and(in_target.clone()), &scope),
                Case::OnlyInSource => (!in_target.clone(), &source_scope),
                Case::OnlyInTarget => (!in_source.clone(), &target_scope),
            };
            let condition = condition.iter().map(|own| self.condition(own, &mut Clause::plain(scope, "WHEN")));
            let conditions = std::iter::once(Ok(fits)).chain(condition).collect::<Result<_>>()?;
            let choice = if matches!(then, Then::Nothing) { NO_CLAUSE } else { number };
            choices.extend(self.connect(conditions, false)?.map(|fits| (fits, Typed::integer(choice))));
            match then {
                Then::Update(assignments) => new_rows.push((number, self.updated(target, &old, assignments, scope)?)),
                Then::Insert { values, .. } if values.is_empty() => {
                    new_rows.push((number, target.row(&[], Vec::new())?))
                }
                Then::Insert { columns, values } => {
                    let positions = insert::filled(target, columns, values.len())?;
                    let cells = positions.iter().zip(values).map(|(at, value)| self.stored(target, *at, value, scope));
                    new_rows.push((number, target.row(&positions, cells.collect::<Result<_>>()?)?));
                }
                Then::Delete | Then::Nothing => {}
            }
        }
        let (plan, chosen) = self.with_field(joined, Typed::case(choices, Typed::integer(NO_CLAUSE)).expr)?;
        let by_clause = |value_of: &dyn Fn(&[Typed]) -> Typed, otherwise: Typed| {
            let branches = new_rows.iter().map(|(number, row)| (chosen.clone().eq(lit(*number)), value_of(row)));
            if new_rows.is_empty() { otherwise } else { Typed::case(branches, otherwise) }
        };
        let has_new_row = by_clause(&|_| Typed::boolean(lit(true)), Typed::boolean(lit(false)));
        let mut values = vec![old.file, old.position, old.row_id, has_new_row];
        for (position, ty) in target.types.iter().enumerate() {
            values.push(by_clause(&|row| row[position].clone(), Typed::null(ty.clone())?));
        }
        Ok((plan::filter(plan, chosen.not_eq(lit(NO_CLAUSE)))?, values))
    }

    /// Adds a field to a plan, and returns a reference to it.
    fn with_field(&mut self, input: LogicalPlan, expr: Expr) -> Result<(LogicalPlan, Expr)> {
        let name = self.generate_name();
        let fields = [plan::fields(&input), vec![Computed { expr, field: name.clone() }]].concat();
        Ok((plan::project(input, fields)?, field(&name)))
    }
}
