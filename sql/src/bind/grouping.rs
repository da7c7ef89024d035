//! `GROUP BY`, with `GROUPING SETS`, `ROLLUP` and `CUBE`.
//!
//! For several sets, each row is repeated once per set with the other keys made NULL, so the input is read once.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit};
use icepilot_types::{SqlState, Type, list_array};
use sqlparser::ast;

use super::call::Arguments;
use super::from::join_plans;
use super::query::{Item, bare, field, select_item};
use super::scope::{Clause, Computed, Scope};
use super::typed::Typed;
use super::{Binder, Result, fence, plan};
use crate::Function;
use crate::error::{ForClient, unsupported};
use crate::parse::{folded, name_parts};

/// As in PostgreSQL.
const MAX_SETS: usize = 4096;

/// Positions among the keys.
type Set = Vec<usize>;

pub(super) struct Grouping {
    keys: Vec<Key>,
    sets: Vec<Set>,
    /// Whether the query has a `GROUP BY` at all.
    pub is_written: bool,
}

/// What the user wrote, and what is grouped on.
struct Key {
    written: Expr,
    grouped: Computed,
    ty: Type,
}

impl<'a> Binder<'a> {
    pub(super) fn grouping(
        &mut self,
        group_by: &'a ast::GroupByExpr,
        items: &[Item],
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Grouping> {
        let written = match group_by {
            ast::GroupByExpr::Expressions(elements, modifiers) if modifiers.is_empty() => elements,
            ast::GroupByExpr::Expressions(elements, modifiers) if *modifiers == [ast::GroupByWithModifier::Rollup] => {
                let mut keys = Vec::new();
                let all: Set =
                    elements.iter().map(|key| self.key(key, &mut keys, items, clause)).collect::<Result<_>>()?;
                within_limit(all.len())?;
                return Ok(Grouping {
                    keys,
                    sets: (0..=all.len()).map(|end| all[..end].into()).collect(),
                    is_written: true,
                });
            }
            other => return Err(unsupported(other)),
        };
        let (mut keys, mut sets) = (Vec::new(), vec![Set::new()]);
        for element in written {
            let own = self.sets(element, &mut |binder, key| binder.key(key, &mut keys, items, clause))?;
            within_limit(sets.len() * own.len())?;
            sets = sets.iter().flat_map(|set| own.iter().map(move |more| [&set[..], more].concat())).collect();
            self.spend(sets.len())?;
        }
        Ok(Grouping { keys, sets, is_written: !written.is_empty() })
    }

    fn sets(
        &mut self,
        element: &'a ast::Expr,
        key: &mut impl FnMut(&mut Self, &'a ast::Expr) -> Result<usize>,
    ) -> Result<Vec<Set>> {
        let (is_cube, units): (_, Vec<&[ast::Expr]>) = match element {
            ast::Expr::GroupingSets(lists) => {
                let mut sets = Vec::new();
                for list in lists {
                    match &list[..] {
                        [nested] => sets.extend(self.sets(nested, key)?),
                        keys => sets.push(keys.iter().map(|written| key(self, written)).collect::<Result<_>>()?),
                    }
                    within_limit(sets.len())?;
                }
                return Ok(sets);
            }
            ast::Expr::Rollup(units) => (false, units.iter().map(Vec::as_slice).collect()),
            ast::Expr::Cube(units) => (true, units.iter().map(Vec::as_slice).collect()),
            // Within GROUPING SETS, the parser takes these for calls.
            ast::Expr::Function(call)
                if let [name] = &name_parts(&call.name)[..]
                    && matches!(&**name, "rollup" | "cube") =>
            {
                (name == "cube", Arguments::of(call)?.values.into_iter().map(unit).collect())
            }
            other => return Ok(vec![unit(other).iter().map(|written| key(self, written)).collect::<Result<_>>()?]),
        };
        let mut sets = vec![Set::new()];
        for unit in units {
            let more: Set = unit.iter().map(|written| key(self, written)).collect::<Result<_>>()?;
            let extended = &sets[if is_cube { 0 } else { sets.len() - 1 }..];
            let longer: Vec<_> = extended.iter().map(|set| [&set[..], &more].concat()).collect();
            sets.extend(longer);
            within_limit(sets.len())?;
        }
        Ok(sets)
    }

    fn key(
        &mut self,
        key: &'a ast::Expr,
        keys: &mut Vec<Key>,
        items: &[Item],
        clause: &mut Clause<'_, 'a>,
    ) -> Result<usize> {
        let (key, scope) = (bare(key), clause.scope);
        // Unlike in ORDER BY, a table's column wins over an item of the same name.
        let is_column = matches!(key, ast::Expr::Identifier(name) if scope.find(&[], self.spelled(scope, &[], &folded(name)))?.is_some());
        let value = match if is_column { None } else { select_item(self, key, items, "GROUP BY")? } {
            Some(item) => item,
            None => self.expr(key, clause)?,
        };
        let is_input = |name: &String| {
            scope.name_of(name).is_some() || clause.lists.iter().flatten().any(|list| list.field == *name)
        };
        if !value.expr.column_refs().iter().all(|column| is_input(&column.name)) {
            return Err(SqlState::GroupingError.error("aggregate and window functions are not allowed in GROUP BY"));
        }
        if let Some(position) = keys.iter().position(|known| known.written == value.expr) {
            return Ok(position);
        }
        let (written, Typed { expr, ty, .. }) = (value.expr.clone(), self.groupable(value)?);
        let field = expr.try_as_col().map_or_else(|| self.generate_name(), |column| column.name.clone());
        keys.push(Key { written, grouped: Computed { expr, field }, ty });
        Ok(keys.len() - 1)
    }

    pub(super) fn group(
        &mut self,
        input: LogicalPlan,
        grouping: &Grouping,
        calls: Vec<Computed>,
    ) -> Result<LogicalPlan> {
        let (markers, mut aggregates): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| plan::aggregate_name(&call.expr) == Some("grouping"));
        if grouping.keys.is_empty() && aggregates.is_empty() {
            // A bare HAVING makes one group, and engines need something to compute for it.
            self.compute(&mut aggregates, datafusion::functions_aggregate::count::count(lit(1)));
        }
        let (groups, set) = match grouping.sets.len() {
            1 => {
                let keys = grouping.keys.iter().map(|key| key.grouped.clone()).collect();
                (self.group_by(input, keys, aggregates)?, lit(0))
            }
            _ => self.group_by_sets(input, grouping, aggregates)?,
        };
        if markers.is_empty() {
            return Ok(groups);
        }
        let mut fields = plan::fields(&groups);
        for marker in markers {
            self.spend(grouping.sets.len())?;
            fields.push(Computed { expr: grouping.absent_keys(&marker.expr, &set)?, ..marker });
        }
        plan::project(groups, fields)
    }

    fn group_by(
        &mut self,
        mut input: LogicalPlan,
        mut keys: Vec<Computed>,
        mut aggregates: Vec<Computed>,
    ) -> Result<LogicalPlan> {
        if !keys.is_empty() && keys.iter().all(|key| key.expr.try_as_col().is_none()) {
            // The optimizer drops keys that turn out constant, and without any key no rows would still make a group.
            let column = Computed { expr: field(&keys[0].field), field: keys[0].field.clone() };
            let fields = [plan::fields(&input), vec![std::mem::replace(&mut keys[0], column)]].concat();
            input = plan::project(input, fields)?;
        }
        let input = self.rank_within_groups(input, &keys, &mut aggregates)?;
        let is_total = keys.is_empty() && input.all_out_ref_exprs().is_empty();
        let groups = plan::aggregate(input, keys, aggregates)?;
        Ok(if is_total { fence::above_total(groups) } else { groups })
    }

    /// Also gives the number of each group's set.
    fn group_by_sets(
        &mut self,
        input: LogicalPlan,
        grouping: &Grouping,
        aggregates: Vec<Computed>,
    ) -> Result<(LogicalPlan, Expr)> {
        let (set, count) = (self.generate_name(), grouping.sets.len());
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..count as i32));
        let numbers = Typed::constant(&list_array([Some(count)].into_iter(), numbers)?)?;
        let repeated = plan::unnest(input, vec![Computed { expr: numbers.expr, field: set.clone() }])?;

        let mut keys = plan::named(std::slice::from_ref(&set));
        let mut fields: Vec<_> = aggregates.iter().map(|call| plan::or_of_no_rows(&call.expr, &call.field)).collect();
        for (position, key) in grouping.keys.iter().enumerate() {
            let (sets, mut expr) = (grouping.numbers(|set| set.contains(&position)), key.grouped.expr.clone());
            self.spend(sets.len())?;
            if sets.len() < count {
                if key.written.as_literal().is_some() {
                    return Err(unsupported("a constant among the keys of grouping sets"));
                }
                let present = (field(&set).in_list(sets, false), Typed::new(expr, key.ty.clone()));
                expr = Typed::case([present], Typed::null(key.ty.clone())?).expr;
            }
            let name = self.generate_name();
            fields.push(Computed { expr: field(&name), field: key.grouped.field.clone() });
            keys.push(Computed { expr, field: name });
        }
        let (mut groups, mut number) = (self.group_by(repeated, keys, aggregates)?, Typed::column(&set, Type::Int4));

        // A set without keys has its row even where there is nothing to aggregate.
        let totals: Vec<_> = grouping.numbers(Set::is_empty).into_iter().map(|number| vec![number]).collect();
        if !totals.is_empty() {
            let totals = self.rows(totals, vec![Type::Int4])?;
            let total = totals.columns[0].value();
            groups = join_plans(totals.plan, groups, JoinType::Full, vec![total.expr.clone().eq(field(&set))])?;
            number = Typed::call(Function::Coalesce, [number, total], Type::Int4);
        }
        let number = field(&self.compute(&mut fields, number.expr));
        Ok((plan::project(groups, fields)?, number))
    }
}

impl Grouping {
    pub fn reads(&self, field: &str) -> bool {
        self.keys.iter().any(|key| key.written.column_refs().iter().any(|column| column.name == field))
    }

    /// Points `expr` at the fields of the groups. A table's column that is left over has no one value in a group.
    pub fn regroup(&self, expr: Expr, scope: &Scope) -> Result<Expr> {
        let mut ungrouped = None;
        let rewritten = expr.transform_down(|expr| {
            if let Some(key) = self.keys.iter().find(|key| key.written == expr && expr.as_literal().is_none()) {
                return Ok(Transformed::new(field(&key.grouped.field), true, TreeNodeRecursion::Jump));
            }
            let used = match &expr {
                Expr::ScalarSubquery(subquery) => &subquery.outer_ref_columns[..],
                Expr::Exists(exists) => &exists.subquery.outer_ref_columns,
                Expr::InSubquery(within) => &within.subquery.outer_ref_columns,
                other => std::slice::from_ref(other),
            };
            for used in used {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = used
                    && self.keys.iter().all(|key| key.grouped.field != column.name)
                {
                    ungrouped = ungrouped.or(scope.name_of(&column.name));
                }
            }
            Ok(Transformed::no(expr))
        });
        match ungrouped {
            None => Ok(rewritten.for_client()?.data),
            Some(name) => Err(SqlState::GroupingError.error(format!(
                "column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"
            ))),
        }
    }

    fn numbers(&self, test: impl Fn(&Set) -> bool) -> Vec<Expr> {
        (0_i32..).zip(&self.sets).filter(|(_, set)| test(set)).map(|(number, _)| lit(number)).collect()
    }

    /// `grouping(a, b)`: a bit for each key that the set of this number lacks.
    fn absent_keys(&self, call: &Expr, number: &Expr) -> Result<Expr> {
        let arguments = if let Expr::AggregateFunction(call) = call { &call.params.args[..] } else { &[] };
        let positions = arguments.iter().map(|argument| self.keys.iter().position(|key| key.written == *argument));
        let positions: Vec<_> = positions.collect::<Option<_>>().ok_or_else(|| {
            SqlState::GroupingError.error("arguments to GROUPING must be grouping expressions of the same query")
        })?;
        let bits = |set: &Set| positions.iter().fold(0, |bits, key| (bits << 1) | i32::from(!set.contains(key)));
        let mut values: Vec<_> = self.sets.iter().map(bits).filter(|bits| *bits != 0).collect();
        values.sort_unstable();
        values.dedup();
        let branch = |value: &i32| {
            (number.clone().in_list(self.numbers(|set| bits(set) == *value), false), Typed::integer(*value))
        };
        Ok(if values.is_empty() { lit(0) } else { Typed::case(values.iter().map(branch), Typed::integer(0)).expr })
    }
}

/// Keys in parentheses come and go together.
fn unit(written: &ast::Expr) -> &[ast::Expr] {
    match written {
        ast::Expr::Tuple(keys) => keys,
        key => std::slice::from_ref(key),
    }
}

fn within_limit(sets: usize) -> Result<()> {
    if sets > MAX_SETS {
        return Err(SqlState::StatementTooComplex.error(format!("too many grouping sets present (maximum {MAX_SETS})")));
    }
    Ok(())
}
