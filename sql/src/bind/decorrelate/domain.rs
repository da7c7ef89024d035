//! The outer values for which a subquery has to run. They come from a second reading of the outer query.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Aggregate, Expr, JoinType, LogicalPlan, lit};
use icepilot_types::{SqlState, Type};

use super::push::Keyed;
use super::reach::{contains, has_expr, has_node, outer_name, outer_names, subquery_of};
use super::{Decorrelator, has_field};
use crate::bind::query::field;
use crate::bind::scope::Computed;
use crate::bind::typed::Typed;
use crate::bind::with::is_working_table;
use crate::bind::{Result, plan};
use crate::error::{ForClient, unsupported};
use crate::{Call, Function};

/// Each subquery that reads the results of another doubles the plan.
const MAX_NODES_COPIED: usize = 5_000;

#[derive(Clone)]
pub(super) struct Domain {
    /// Has at least the outer query's values, however often it is read.
    source: LogicalPlan,
    pub names: Vec<String>,
    types: Vec<Type>,
    /// The outer rows themselves, which need no joining back.
    is_whole: bool,
    /// The working tables of the recursions that it is being moved into, with their fields. The last hold its values.
    pub carriers: Vec<(String, Vec<(String, Type)>)>,
}

impl Domain {
    /// The fields of `outer` that `inner` reads.
    pub fn of(outer: &LogicalPlan, inner: &LogicalPlan) -> Result<Self> {
        let names: Vec<_> = outer_names(inner).into_iter().filter(|name| has_field(outer, name)).collect();
        let types: Vec<_> = names.iter().map(|name| plan::type_of(outer, name)).collect::<Result<_>>()?;
        if let Some(ty) = types.iter().find(|ty| ty.contains(&|ty| matches!(ty, Type::Interval | Type::Map(..)))) {
            return Err(unsupported(format_args!("this subquery on an outer value of type {ty}")));
        }
        let source = if names.is_empty() { plan::one_row() } else { superset(outer, &names)? };
        Ok(Self { source, names, types, is_whole: false, carriers: Vec::new() })
    }

    pub fn whole(outer: &LogicalPlan) -> Self {
        let names = plan::fields(outer).into_iter().map(|computed| computed.field).collect();
        Self { source: outer.clone(), names, types: Vec::new(), is_whole: true, carriers: Vec::new() }
    }

    pub fn is_read_by(&self, plan: &LogicalPlan) -> bool {
        has_node(plan, |node| self.carrier(node).is_some() || has_expr(node, |expr| self.position(expr).is_some()))
    }

    /// The working table that `node` is a scan of.
    pub fn carrier(&self, node: &LogicalPlan) -> Option<&(String, Vec<(String, Type)>)> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        self.carriers.iter().find(|(name, _)| name == scan.table_name.table())
    }

    /// `expr` reading `keys` in place of the outer values.
    pub fn substitute(&self, expr: &Expr, keys: &[String]) -> Result<Expr> {
        let rewritten = expr.clone().transform(|expr| {
            Ok(self.position(&expr).map_or(Transformed::no(expr), |position| Transformed::yes(field(&keys[position]))))
        });
        Ok(rewritten.for_client()?.data)
    }

    /// That two sets of keys are the same, NULLs too. Only plain equalities make hash joins on every engine.
    pub fn matches(&self, left: &[String], right: &[String]) -> Result<Vec<Expr>> {
        let mut conditions = Vec::new();
        for (ty, (left, right)) in self.types.iter().zip(left.iter().zip(right)) {
            let any_value = Typed::new(lit(ScalarValue::new_default(&ty.to_arrow()).for_client()?), ty.clone());
            let known = |name: &str| {
                Typed::call(Function::Coalesce, [Typed::column(name, ty.clone()), any_value.clone()], ty.clone()).expr
            };
            conditions.extend([known(left).eq(known(right)), field(left).is_null().eq(field(right).is_null())]);
        }
        Ok(conditions)
    }

    /// Of each pair of keys the one that is there, above a full join.
    pub fn either(&self, left: &[String], right: &[String]) -> Vec<Expr> {
        let first = |(ty, (left, right)): (&Type, (&String, &String))| {
            Typed::call(Function::Coalesce, [left, right].map(|name| Typed::column(name, ty.clone())), ty.clone()).expr
        };
        self.types.iter().zip(left.iter().zip(right)).map(first).collect()
    }

    fn position(&self, expr: &Expr) -> Option<usize> {
        let name = outer_name(expr)?;
        self.names.iter().position(|known| known == name)
    }
}

impl Decorrelator {
    pub(super) fn count_copy(&mut self, plan: &LogicalPlan) -> Result<()> {
        let is_too_large = has_node(plan, |_| {
            self.nodes_copied += 1;
            self.nodes_copied > MAX_NODES_COPIED
        });
        if is_too_large {
            let message = format!("subqueries expand to over {MAX_NODES_COPIED} steps");
            return Err(SqlState::StatementTooComplex.error(message));
        }
        Ok(())
    }

    /// A row for each of the domain's values, in fields of its own.
    pub(super) fn values_of(&mut self, domain: &Domain) -> Result<Keyed> {
        if domain.is_whole {
            return Ok(Keyed { plan: domain.source.clone(), keys: domain.names.clone() });
        }
        self.count_copy(&domain.source)?;
        let keys: Vec<_> = domain.names.iter().map(|_| self.generate_name()).collect();
        let values = plan::project(domain.source.clone(), plan::renamed(&domain.names, &keys))?;
        Ok(Keyed { plan: plan::aggregate(values, plan::named(&keys), Vec::new())?, keys })
    }
}

/// A plan that has all the values of `names` that `plan` could give, and that gives the same ones each time.
fn superset(plan: &LogicalPlan, names: &[String]) -> Result<LogicalPlan> {
    let has_all = |plan: &LogicalPlan| names.iter().all(|name| has_field(plan, name));
    let is_repeatable = !has_node(plan, varies);
    match plan {
        LogicalPlan::Join(join) if join.join_type == JoinType::Left && has_all(&join.left) => {
            superset(&join.left, names)
        }
        LogicalPlan::Join(join)
            if join.join_type == JoinType::Inner
                && (join.filter.is_none() || !is_repeatable)
                && let Some(side) = [&join.left, &join.right].into_iter().find(|side| has_all(side)) =>
        {
            superset(side, names)
        }
        _ if is_repeatable => Ok(plan.clone()),
        LogicalPlan::Limit(_) | LogicalPlan::Sort(_) | LogicalPlan::Filter(_) | LogicalPlan::Window(_)
            if has_all(plan.inputs()[0]) =>
        {
            superset(plan.inputs()[0], names)
        }
        LogicalPlan::Projection(projection) => computed_superset(&projection.input, &projection.expr, names),
        LogicalPlan::Aggregate(aggregate) => computed_superset(&aggregate.input, &aggregate.group_expr, names),
        _ => Err(not_repeatable()),
    }
}

fn computed_superset(input: &LogicalPlan, exprs: &[Expr], names: &[String]) -> Result<LogicalPlan> {
    let is_fixed = |expr: &&Expr| !contains(expr, |expr| is_random(expr) || subquery_of(expr).is_some());
    let mut fields = Vec::new();
    for name in names {
        let expr = exprs.iter().find(|expr| expr.qualified_name().1 == *name).filter(is_fixed);
        fields.push(Computed { expr: expr.ok_or_else(not_repeatable)?.clone().unalias(), field: name.clone() });
    }
    let read = fields.iter().flat_map(|computed| computed.expr.column_refs()).map(|column| column.name.clone());
    plan::project(superset(input, &read.collect::<Vec<_>>())?, fields)
}

/// Whether a node can give other rows for the same input.
fn varies(node: &LogicalPlan) -> bool {
    let depends_on_order = |aggregate: &Aggregate| {
        let results = aggregate.schema.fields().iter().skip(aggregate.group_expr.len());
        aggregate.aggr_expr.iter().zip(results).any(|(call, result)| match plan::aggregate_name(call) {
            Some("min" | "max") => false,
            Some("array_agg" | "string_agg") => true,
            _ => result.data_type().is_floating(),
        })
    };
    has_expr(node, is_random)
        || match node {
            LogicalPlan::Limit(limit) => !plan::has_at_most_one_row(&limit.input),
            LogicalPlan::Window(_) => true,
            LogicalPlan::Aggregate(aggregate) => depends_on_order(aggregate),
            // It can be read only once.
            LogicalPlan::TableScan(scan) => is_working_table(scan),
            _ => false,
        }
}

pub(in crate::bind) fn is_volatile(plan: &LogicalPlan) -> bool {
    has_node(plan, |node| has_expr(node, is_random))
}

fn is_random(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(function) if Call::of(&function.func).is_some()) && expr.is_volatile_node()
}

fn not_repeatable() -> icepilot_types::QueryError {
    unsupported("this subquery on outer values that could differ if they were computed again")
}
