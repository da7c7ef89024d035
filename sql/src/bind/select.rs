//! One `SELECT`: its clauses, in the order in which they apply.

use std::collections::HashSet;

use datafusion::logical_expr::{LogicalPlan, SortExpr, lit};
use icepilot_types::SqlState;
use sqlparser::ast;

use super::query::{Body, Item, field};
use super::scope::{Clause, Computed, missing_table};
use super::typed::Typed;
use super::{Binder, Result, fence, names, plan, set_returning, window};
use crate::error::unsupported;
use crate::parse::{folded, name_parts};

/// Optimizing a `SELECT` costs as much as hundreds of expression nodes, and can't be interrupted.
const NODES_PER_SELECT: usize = 250;

impl<'a> Binder<'a> {
    pub(super) fn select(&mut self, select: &'a ast::Select, order_by: &'a [ast::OrderByExpr]) -> Result<Body> {
        refuse_other_dialects(select)?;
        self.spend(NODES_PER_SELECT)?;
        let (mut plan, scope) = self.from(&select.from)?;
        if let Some(condition) = &select.selection {
            plan = plan::filter(plan, self.condition(condition, &mut Clause::plain(&scope, "WHERE"))?)?;
        }

        let [aggregates, windows, lists] = [(); 3].map(|()| Some(Vec::new()));
        let named_windows = &select.named_window;
        let mut clause = Clause { aggregates, windows, lists, named_windows, ..Clause::plain(&scope, "SELECT") };
        let mut items = self.select_list(select, &mut clause)?;
        let mut volatile = HashSet::new();
        for (position, Item { value, .. }) in items.iter_mut().enumerate() {
            if value.expr.is_volatile() && !volatile.insert(value.expr.clone()) {
                *value = fence::numbered(value.clone(), position);
            }
        }
        (clause.name, clause.aliases) = ("ORDER BY", self.aliases(select, &items, &clause));
        let mut order = Vec::new();
        for key in order_by {
            order.push(self.item_or_expr(&key.expr, &items, &mut clause)?);
        }
        let mut distinct_on = Vec::new();
        if let Some(ast::Distinct::On(keys)) = &select.distinct {
            for key in keys {
                distinct_on.push(self.item_or_expr(key, &items, &mut clause)?);
            }
        }
        let (mut windows, lists) = (clause.windows.take().unwrap_or_default(), clause.lists.take());
        clause.name = "HAVING";
        let mut having = select.having.as_ref().map(|condition| self.condition(condition, &mut clause)).transpose()?;
        let aggregates = clause.aggregates.take().unwrap_or_default();

        (clause.name, clause.lists) = ("GROUP BY", lists);
        let grouping = self.grouping(&select.group_by, &items, &mut clause)?;
        let lists = clause.lists.take().unwrap_or_default();
        set_returning::refuse_conditional(&items, &lists)?;
        let (grouped_lists, mut lists): (Vec<_>, Vec<_>) =
            lists.into_iter().partition(|list| grouping.reads(&list.field));
        if grouping.is_written || !aggregates.is_empty() || having.is_some() && self.mysql.is_none() {
            let values = items.iter_mut().map(|item| &mut item.value).chain(&mut order).chain(&mut distinct_on);
            let exprs = values.map(|value| &mut value.expr).chain(&mut having);
            for expr in exprs.chain(windows.iter_mut().chain(&mut lists).map(|computed| &mut computed.expr)) {
                *expr = grouping.regroup(std::mem::take(expr), &scope)?;
            }
            plan = self.group(plan::unnest(plan, grouped_lists)?, &grouping, aggregates)?;
        }
        if let Some(condition) = having {
            plan = plan::filter(plan, condition)?;
        }
        if !lists.is_empty() && !distinct_on.is_empty() {
            return Err(unsupported("DISTINCT ON with a set-returning function"));
        }
        plan = plan::unnest(windows.into_iter().try_fold(plan, plan::window)?, lists)?;

        plan = self.settle(plan, &mut items, order.iter_mut().chain(&mut distinct_on).collect())?;
        if select.distinct == Some(ast::Distinct::Distinct) {
            plan = self.distinct(plan, &mut items, &mut order)?;
        }
        // A constant orders nothing, and an engine might take it for a position.
        let keys = order.into_iter().zip(order_by).filter(|(value, _)| value.literal().is_none());
        let order = keys.map(|(value, key)| self.sort_key(value, key)).collect::<Result<Vec<_>>>()?;
        if !distinct_on.is_empty() {
            plan = self.first_of_each(plan, distinct_on, &order)?;
        }
        Ok(Body { plan, items, order })
    }

    fn select_list(&mut self, select: &'a ast::Select, clause: &mut Clause<'_, 'a>) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for (position, item) in select.projection.iter().enumerate() {
            if let Some((name, expr)) = self.mysql.and_then(|query| query.headings.of_item(select, position)) {
                items.push(Item { name, value: self.expr(expr, clause)? });
                continue;
            }
            let (qualifier, options) = match item {
                ast::SelectItem::UnnamedExpr(expr) if let Some(members) = self.all_members(expr, clause)? => {
                    items.extend(members);
                    continue;
                }
                ast::SelectItem::UnnamedExpr(expr) => {
                    items.push(Item { value: self.expr(expr, clause)?, name: names::column_name(expr) });
                    continue;
                }
                ast::SelectItem::ExprWithAlias { alias, .. } if alias.quote_style == Some('\'') => {
                    return Err(SqlState::SyntaxError.error(format!("syntax error: the string {alias} is not a name")));
                }
                // The parser doesn't know this operator, and takes it for an alias.
                ast::SelectItem::ExprWithAlias { alias, .. }
                    if alias.quote_style.is_none() && folded(alias) == "isnull" =>
                {
                    return Err(unsupported("ISNULL").with_hint("Write IS NULL, or put an alias in double quotes."));
                }
                ast::SelectItem::ExprWithAlias { expr, alias } => {
                    items.push(Item { name: folded(alias), value: self.expr(expr, clause)? });
                    continue;
                }
                ast::SelectItem::Wildcard(options) => (Vec::new(), options),
                ast::SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    (name_parts(name), options)
                }
                other => return Err(unsupported(other)),
            };
            if *options != ast::WildcardAdditionalOptions::default() {
                return Err(unsupported(item));
            }
            let known = items.len();
            for column in clause.scope.visible(&qualifier) {
                items.push(Item { name: column.name.clone(), value: column.value.clone()? });
            }
            match items.len() - known {
                0 if qualifier.is_empty() => return Err(SqlState::SyntaxError.error("SELECT * needs a table")),
                0 => return Err(missing_table(&qualifier)),
                added => self.spend(added)?,
            }
        }
        Ok(items)
    }

    /// Computes each volatile item once, so that keys see the value that is returned.
    fn settle(&mut self, input: LogicalPlan, items: &mut [Item], mut keys: Vec<&mut Typed>) -> Result<LogicalPlan> {
        let mut fields = Vec::new();
        for item in items.iter_mut().filter(|item| item.value.expr.is_volatile()) {
            let name = self.generate_name();
            let settled = Typed::column(&name, item.value.ty.clone());
            let expr = std::mem::replace(&mut item.value, settled).expr;
            keys.iter_mut().filter(|key| key.expr == expr).for_each(|key| **key = item.value.clone());
            fields.push(Computed { expr, field: name });
        }
        if fields.is_empty() {
            return Ok(input);
        }
        let fields = [plan::fields(&input), fields].concat();
        plan::project(input, fields)
    }

    /// Groups by the items, and points them and the order at the groups' fields.
    fn distinct(&mut self, input: LogicalPlan, items: &mut [Item], order: &mut [Typed]) -> Result<LogicalPlan> {
        let positions = order.iter().map(|key| items.iter().position(|item| item.value == *key));
        let Some(positions) = positions.collect::<Option<Vec<_>>>() else {
            let message = "for SELECT DISTINCT, ORDER BY expressions must appear in select list";
            return Err(SqlState::InvalidColumnReference.error(message));
        };
        let mut fields = Vec::new();
        for item in items.iter_mut() {
            let value = self.groupable(item.value.clone())?;
            item.value = Typed::column(&self.compute(&mut fields, value.expr), value.ty);
        }
        order.iter_mut().zip(positions).for_each(|(key, position)| *key = items[position].value.clone());
        let projected = plan::project(input, fields)?;
        let keys = plan::fields(&projected);
        plan::aggregate(projected, keys, Vec::new())
    }

    /// `DISTINCT ON`
    pub(super) fn first_of_each(
        &mut self,
        input: LogicalPlan,
        keys: Vec<Typed>,
        order: &[SortExpr],
    ) -> Result<LogicalPlan> {
        let keys: Vec<_> = keys.into_iter().map(|key| Ok(self.comparable(key)?.expr)).collect::<Result<_>>()?;
        let leading: Vec<_> = order.iter().map(|key| &key.expr).take_while(|key| keys.contains(key)).collect();
        if leading.len() < order.len() && keys.iter().any(|key| key.as_literal().is_none() && !leading.contains(&key)) {
            let message = "SELECT DISTINCT ON expressions must match initial ORDER BY expressions";
            return Err(SqlState::InvalidColumnReference.error(message));
        }
        let rank = self.generate_name();
        let ranked =
            plan::window(input, Computed { expr: window::row_number(keys, order.to_vec()), field: rank.clone() })?;
        plan::filter(ranked, field(&rank).eq(lit(1_u64)))
    }
}

fn refuse_other_dialects(select: &ast::Select) -> Result<()> {
    let clauses = [
        ("TOP", select.top.is_some()),
        ("EXCLUDE", select.exclude.is_some()),
        ("LATERAL VIEW", !select.lateral_views.is_empty()),
        ("PREWHERE", select.prewhere.is_some()),
        ("CONNECT BY", !select.connect_by.is_empty()),
        ("CLUSTER BY", !select.cluster_by.is_empty()),
        ("DISTRIBUTE BY", !select.distribute_by.is_empty()),
        ("SORT BY", !select.sort_by.is_empty()),
        ("QUALIFY", select.qualify.is_some()),
        ("SELECT AS", select.value_table_mode.is_some()),
    ];
    clauses.into_iter().find(|(_, is_present)| *is_present).map_or(Ok(()), |(clause, _)| Err(unsupported(clause)))
}
