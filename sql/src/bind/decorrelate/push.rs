//! Moves a domain down a subquery's plan, until nothing below reads the outer query.

use std::sync::Arc;

use datafusion::logical_expr::{
    Aggregate, Expr, Join, JoinType, Limit, LogicalPlan, Projection, RecursiveQuery, SortExpr, Window, lit,
};

use super::domain::Domain;
use super::{Decorrelator, depends_on};
use crate::bind::from::join_plans;
use crate::bind::query::field;
use crate::bind::scope::Computed;
use crate::bind::with::scan_working_table;
use crate::bind::{Result, plan, window};
use crate::error::{ForClient, unsupported};

/// A subquery's rows for all of a domain. `keys` hold the outer values that each row belongs to.
pub(super) struct Keyed {
    pub plan: LogicalPlan,
    pub keys: Vec<String>,
}

/// Whether `inner` never looks at two rows together, so that repeated outer rows do no harm.
pub(super) fn is_row_by_row(inner: &LogicalPlan, outer: &LogicalPlan) -> bool {
    match inner {
        _ if !depends_on(inner, outer) => true,
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Unnest(_) => {
            is_row_by_row(inner.inputs()[0], outer)
        }
        LogicalPlan::Join(join) if matches!(join.join_type, JoinType::Inner | JoinType::Left) => {
            !depends_on(&join.right, outer) && is_row_by_row(&join.left, outer)
        }
        _ => false,
    }
}

impl Decorrelator {
    pub(super) fn push(&mut self, domain: &Domain, node: &LogicalPlan) -> Result<Keyed> {
        if domain.names.is_empty() {
            return Ok(Keyed { plan: node.clone(), keys: Vec::new() });
        }
        if !domain.is_read_by(node) {
            let Keyed { plan, keys } = self.values_of(domain)?;
            let plan = match node {
                LogicalPlan::EmptyRelation(_) => plan,
                _ => join_plans(plan, node.clone(), JoinType::Inner, Vec::new())?,
            };
            return Ok(Keyed { plan, keys });
        }
        match node {
            LogicalPlan::Join(join) => self.push_join(domain, join),
            LogicalPlan::Aggregate(aggregate) => self.push_aggregate(domain, aggregate),
            LogicalPlan::Limit(limit) => self.push_limit(domain, limit),
            LogicalPlan::Sort(sort) => self.push(domain, &sort.input),
            LogicalPlan::Union(union) => {
                let keys: Vec<_> = domain.names.iter().map(|_| self.generate_name()).collect();
                let mut branches = Vec::new();
                for branch in &union.inputs {
                    let rows = self.push(domain, branch)?;
                    branches.push(plan::project(
                        rows.plan,
                        [plan::fields(node), plan::renamed(&rows.keys, &keys)].concat(),
                    )?);
                }
                Ok(Keyed { plan: plan::union_all(branches)?, keys })
            }
            LogicalPlan::Filter(filter) => {
                let Keyed { plan, keys } = self.push(domain, &filter.input)?;
                Ok(Keyed { plan: plan::filter(plan, domain.substitute(&filter.predicate, &keys)?)?, keys })
            }
            LogicalPlan::RecursiveQuery(recursion) => self.push_recursion(domain, recursion),
            LogicalPlan::Projection(projection) if let Some((name, stored)) = domain.carrier(&projection.input) => {
                let keys: Vec<_> = domain.names.iter().map(|_| self.generate_name()).collect();
                let fields = plan::fields(node).into_iter().map(|computed| computed.field).chain(keys.clone());
                Ok(Keyed { plan: scan_working_table(name, stored, fields)?, keys })
            }
            LogicalPlan::Projection(projection) => {
                let Keyed { plan, keys } = self.push(domain, &projection.input)?;
                let exprs = [substituted(domain, &projection.expr, &keys)?, columns(&keys)].concat();
                Ok(Keyed {
                    plan: LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan)).for_client()?),
                    keys,
                })
            }
            LogicalPlan::Window(window) => {
                let Keyed { plan, keys } = self.push(domain, &window.input)?;
                let mut calls = substituted(domain, &window.window_expr, &keys)?;
                for call in &mut calls {
                    if let Expr::Alias(alias) = call
                        && let Expr::WindowFunction(call) = alias.expr.as_mut()
                    {
                        call.params.partition_by.extend(columns(&keys));
                    }
                }
                Ok(Keyed { plan: LogicalPlan::Window(Window::try_new(calls, Arc::new(plan)).for_client()?), keys })
            }
            LogicalPlan::Unnest(unnest) => {
                let Keyed { plan, keys } = self.push(domain, &unnest.input)?;
                Ok(Keyed { plan: plan::unnest_columns(plan, unnest.exec_columns.clone())?, keys })
            }
            _ => Err(unsupported("reading an outer query's columns in this place")),
        }
    }

    /// One recursion serves all outer values. Each row carries its own from round to round.
    fn push_recursion(&mut self, domain: &Domain, recursion: &RecursiveQuery) -> Result<Keyed> {
        let keys: Vec<_> = domain.names.iter().map(|_| self.generate_name()).collect();
        let keyed = |rows: Keyed| {
            let fields = [plan::fields(&recursion.static_term), plan::renamed(&rows.keys, &keys)].concat();
            plan::project(rows.plan, fields).map(Arc::new)
        };
        let first = keyed(self.push(domain, &recursion.static_term)?)?;
        let typed = |Computed { field, .. }| plan::type_of(&first, &field).map(|ty| (field, ty));
        let mut within = domain.clone();
        within
            .carriers
            .push((recursion.name.clone(), plan::fields(&first).into_iter().map(typed).collect::<Result<_>>()?));
        let step = keyed(self.push(&within, &recursion.recursive_term)?)?;
        let rows = RecursiveQuery::try_new(recursion.name.clone(), first, step, recursion.is_distinct).for_client()?;
        Ok(Keyed { plan: LogicalPlan::RecursiveQuery(rows), keys })
    }

    fn push_join(&mut self, domain: &Domain, join: &Join) -> Result<Keyed> {
        // A side whose rows are all kept must come once for each outer value, even if it reads none.
        let needs_right = domain.is_read_by(&join.right) || matches!(join.join_type, JoinType::Right | JoinType::Full);
        let needs_left =
            !needs_right || domain.is_read_by(&join.left) || matches!(join.join_type, JoinType::Left | JoinType::Full);
        let mut side = |plan: &LogicalPlan, is_needed: bool| match is_needed {
            true => self.push(domain, plan),
            false => Ok(Keyed { plan: plan.clone(), keys: Vec::new() }),
        };
        let (left, right) = (side(&join.left, needs_left)?, side(&join.right, needs_right)?);
        let keys = if needs_left && join.join_type != JoinType::Right { left.keys.clone() } else { right.keys.clone() };
        let mut on = domain.matches(&left.keys, &right.keys)?;
        on.extend(substituted(domain, join.filter.as_slice(), &keys)?);
        let plan = join_plans(left.plan, right.plan, join.join_type, on)?;
        if join.join_type != JoinType::Full {
            return Ok(Keyed { plan, keys });
        }
        let keys: Vec<_> = keys.iter().map(|_| self.generate_name()).collect();
        let merged = domain.either(&left.keys, &right.keys).into_iter().zip(keys.clone());
        let fields = plan::fields(&plan).into_iter().chain(merged.map(|(expr, field)| Computed { expr, field }));
        Ok(Keyed { plan: plan::project(plan, fields)?, keys })
    }

    fn push_aggregate(&mut self, domain: &Domain, aggregate: &Aggregate) -> Result<Keyed> {
        let Keyed { plan, keys } = self.push(domain, &aggregate.input)?;
        let group_by = [columns(&keys), substituted(domain, &aggregate.group_expr, &keys)?].concat();
        let results = substituted(domain, &aggregate.aggr_expr, &keys)?;
        let groups = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), group_by, results).for_client()?);
        if !aggregate.group_expr.is_empty() {
            return Ok(Keyed { plan: groups, keys });
        }
        // A total has its row even where there is nothing to aggregate.
        let all = self.values_of(domain)?;
        let joined = join_plans(all.plan, groups, JoinType::Left, domain.matches(&all.keys, &keys)?)?;
        let results = aggregate.aggr_expr.iter().map(|call| plan::or_of_no_rows(call, &call.qualified_name().1));
        Ok(Keyed { plan: plan::project(joined, results.chain(plan::named(&all.keys)))?, keys: all.keys })
    }

    fn push_limit(&mut self, domain: &Domain, limit: &Limit) -> Result<Keyed> {
        let (skip, fetch) = (plan::row_count(&limit.skip).unwrap_or(0), plan::row_count(&limit.fetch));
        let order = if let LogicalPlan::Sort(sort) = limit.input.as_ref() { sort.expr.clone() } else { Vec::new() };
        let Keyed { plan, keys } = self.push(domain, &limit.input)?;
        let (plan, rank) = self.numbered(plan, &keys, order)?;
        let last = fetch.map(|fetch| rank.clone().lt_eq(lit(skip + fetch)));
        let is_kept = last.into_iter().fold(rank.gt(lit(skip)), Expr::and);
        Ok(Keyed { plan: plan::filter(plan, is_kept)?, keys })
    }

    /// Numbers the rows of each outer value.
    pub(super) fn numbered(
        &mut self,
        rows: LogicalPlan,
        keys: &[String],
        order: Vec<SortExpr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let rank = self.generate_name();
        let number = Computed { expr: window::row_number(columns(keys), order), field: rank.clone() };
        Ok((plan::window(rows, number)?, field(&rank)))
    }
}

pub(super) fn columns(names: &[String]) -> Vec<Expr> {
    names.iter().map(|name| field(name)).collect()
}

fn substituted(domain: &Domain, exprs: &[Expr], keys: &[String]) -> Result<Vec<Expr>> {
    exprs.iter().map(|expr| domain.substitute(expr, keys)).collect()
}
