//! The value of a subquery, from outer joins that add exactly one match to each outer row, or none.

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, binary_expr, lit};

use super::Decorrelator;
use super::domain::Domain;
use super::push::{Keyed, columns};
use crate::bind::from::join_plans;
use crate::bind::query::field;
use crate::bind::scope::Computed;
use crate::bind::typed::Typed;
use crate::bind::{Result, plan, window};
use crate::rows::only_row;

impl Decorrelator {
    /// Adds to `outer` the fields that the result reads.
    pub(super) fn value(
        &mut self,
        expr: &Expr,
        subquery: &LogicalPlan,
        domain: &Domain,
        outer: &mut LogicalPlan,
    ) -> Result<Expr> {
        let (value, negated) = match expr {
            Expr::Exists(exists) => {
                let Keyed { plan, keys } = self.push(domain, subquery)?;
                let rows = self.counted(lit(1_i64));
                let is_found = is_true(field(&rows.field).gt(lit(0_i64)));
                join(outer, plan::aggregate(plan, plan::named(&keys), vec![rows])?, domain, &keys, None)?;
                (is_found, exists.negated)
            }
            Expr::InSubquery(within) => (self.membership(&within.expr, subquery, domain, outer)?, within.negated),
            _ => (self.scalar(subquery, domain, outer)?, false),
        };
        Ok(if negated { Expr::Not(Box::new(value)) } else { value })
    }

    fn scalar(&mut self, subquery: &LogicalPlan, domain: &Domain, outer: &mut LogicalPlan) -> Result<Expr> {
        let (Keyed { mut plan, keys }, name) = self.single_column(subquery, domain)?;
        let mut value = field(&name);
        if !plan::has_at_most_one_row(subquery) {
            let rows = Computed { expr: window::row_count(columns(&keys)), field: self.generate_name() };
            // Above the join, so that only the outer rows that ask for the value can fail.
            value = only_row(value, field(&rows.field));
            let (numbered, rank) = self.numbered(plan::window(plan, rows)?, &keys, Vec::new())?;
            plan = plan::filter(numbered, rank.eq(lit(1_u64)))?;
        }
        join(outer, plan, domain, &keys, None)?;
        Ok(value)
    }

    /// `value IN (subquery)`: true with a match, or else NULL if a NULL might have been one.
    fn membership(
        &mut self,
        value: &Expr,
        subquery: &LogicalPlan,
        domain: &Domain,
        outer: &mut LogicalPlan,
    ) -> Result<Expr> {
        let (Keyed { plan, keys }, member) = self.single_column(subquery, domain)?;
        let distinct = plan::fields(&plan);
        let members = plan::aggregate(plan, distinct, Vec::new())?;
        join(outer, members, domain, &keys, Some(value.clone().eq(field(&member))))?;
        let is_found = field(&member).is_not_null();

        self.count_copy(subquery)?;
        let (Keyed { plan, keys }, member) = self.single_column(subquery, domain)?;
        let counts = vec![self.counted(lit(1_i64)), self.counted(field(&member))];
        let (rows, known) = (field(&counts[0].field), field(&counts[1].field));
        join(outer, plan::aggregate(plan, plan::named(&keys), counts)?, domain, &keys, None)?;
        let is_unknown = rows.clone().gt(lit(0_i64)).and(value.clone().is_null().or(known.lt(rows)));
        let branches = [(is_found, lit(true)), (is_unknown, lit(ScalarValue::Boolean(None)))];
        Ok(Typed::case(branches.map(|(when, then)| (when, Typed::boolean(then))), Typed::boolean(lit(false))).expr)
    }

    /// With a new name for the column, since an expression may have the same subquery twice.
    fn single_column(&mut self, subquery: &LogicalPlan, domain: &Domain) -> Result<(Keyed, String)> {
        let (Keyed { plan, keys }, name) = (self.push(domain, subquery)?, self.generate_name());
        let column = Computed { expr: field(subquery.schema().field(0).name()), field: name.clone() };
        let plan = plan::project(plan, plan::named(&keys).into_iter().chain([column]))?;
        Ok((Keyed { plan, keys }, name))
    }

    fn counted(&mut self, value: Expr) -> Computed {
        Computed { expr: count(value), field: self.generate_name() }
    }
}

fn join(outer: &mut LogicalPlan, rows: LogicalPlan, domain: &Domain, keys: &[String], on: Option<Expr>) -> Result<()> {
    let on = domain.matches(&domain.names, keys)?.into_iter().chain(on).collect();
    *outer = join_plans(std::mem::take(outer), rows, JoinType::Left, on)?;
    Ok(())
}

fn is_true(condition: Expr) -> Expr {
    binary_expr(condition, Operator::IsNotDistinctFrom, lit(true))
}
