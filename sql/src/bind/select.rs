//! One `SELECT`: its clauses, in the order in which they apply.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, lit};
use icepilot_types::SqlState;
use sqlparser::ast;

use super::query::{Body, Item, bare, field, select_item};
use super::scope::{Clause, Computed, Scope, missing_table};
use super::typed::Typed;
use super::{Binder, Result, fence, names, plan, window};
use crate::error::{ForClient, unsupported};
use crate::parse::{folded, name_parts};

/// Optimizing a `SELECT` costs as much as hundreds of expression nodes, and can't be interrupted.
const NODES_PER_SELECT: usize = 250;

/// A `GROUP BY` key: what the user wrote, and what is grouped on.
struct Key {
    written: Expr,
    grouped: Computed,
}

impl<'a> Binder<'a> {
    pub(super) fn select(&mut self, select: &'a ast::Select, order_by: &'a [ast::OrderByExpr]) -> Result<Body> {
        refuse_other_dialects(select)?;
        self.spend(NODES_PER_SELECT)?;
        let (mut plan, scope) = self.from(&select.from)?;
        if let Some(condition) = &select.selection {
            plan = plan::filter(plan, self.condition(condition, &mut Clause::plain(&scope, "WHERE"))?)?;
        }

        let (aggregates, windows) = (Some(Vec::new()), Some(Vec::new()));
        let mut clause =
            Clause { scope: &scope, name: "SELECT", aggregates, windows, named_windows: &select.named_window };
        let mut items = self.select_list(&select.projection, &mut clause)?;
        clause.name = "ORDER BY";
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
        let mut windows = clause.windows.take().unwrap_or_default();
        clause.name = "HAVING";
        let mut having = select.having.as_ref().map(|condition| self.condition(condition, &mut clause)).transpose()?;
        let aggregates = clause.aggregates.take().unwrap_or_default();

        let keys = self.group_keys(&select.group_by, &items, &scope)?;
        if !keys.is_empty() || !aggregates.is_empty() || having.is_some() {
            let values = items.iter_mut().map(|item| &mut item.value).chain(&mut order).chain(&mut distinct_on);
            let exprs = values.map(|value| &mut value.expr).chain(&mut having);
            for expr in exprs.chain(windows.iter_mut().map(|window| &mut window.expr)) {
                *expr = regroup(std::mem::take(expr), &keys, &scope)?;
            }
            plan = self.group(plan, keys, aggregates)?;
        }
        if let Some(condition) = having {
            plan = plan::filter(plan, condition)?;
        }
        plan = windows.into_iter().try_fold(plan, plan::window)?;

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

    fn select_list(&mut self, projection: &'a [ast::SelectItem], clause: &mut Clause<'_, 'a>) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for item in projection {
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

    fn group_keys(&mut self, group_by: &'a ast::GroupByExpr, items: &[Item], scope: &Scope) -> Result<Vec<Key>> {
        let written = match group_by {
            ast::GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys,
            other => return Err(unsupported(other)),
        };
        let unnested = written.iter().flat_map(|key| match key {
            ast::Expr::Tuple(keys) => &keys[..],
            key => std::slice::from_ref(key),
        });
        let mut keys: Vec<Key> = Vec::new();
        for key in unnested.map(bare) {
            // Unlike in ORDER BY, a table's column wins over an item of the same name.
            let is_column = matches!(key, ast::Expr::Identifier(name) if scope.find(&[], &folded(name))?.is_some());
            let value = match if is_column { None } else { select_item(key, items, "GROUP BY")? } {
                Some(item) => item,
                None => self.expr(key, &mut Clause::plain(scope, "GROUP BY"))?,
            };
            if value.expr.column_refs().iter().any(|column| scope.name_of(&column.name).is_none()) {
                return Err(SqlState::GroupingError.error("aggregate and window functions are not allowed in GROUP BY"));
            }
            if keys.iter().all(|known| known.written != value.expr) {
                let (written, expr) = (value.expr.clone(), self.groupable(value)?.expr);
                let field = expr.try_as_col().map_or_else(|| self.generate_name(), |column| column.name.clone());
                keys.push(Key { written, grouped: Computed { expr, field } });
            }
        }
        Ok(keys)
    }

    fn group(&mut self, mut input: LogicalPlan, keys: Vec<Key>, mut aggregates: Vec<Computed>) -> Result<LogicalPlan> {
        if keys.is_empty() && aggregates.is_empty() {
            // A bare HAVING makes one group, and engines need something to compute for it.
            self.compute(&mut aggregates, datafusion::functions_aggregate::count::count(lit(1)));
        }
        let mut keys: Vec<_> = keys.into_iter().map(|key| key.grouped).collect();
        if !keys.is_empty() && keys.iter().all(|key| key.expr.try_as_col().is_none()) {
            // The optimizer drops keys that turn out constant, and without any key no rows would still make a group.
            let column = Computed { expr: field(&keys[0].field), field: keys[0].field.clone() };
            let fields = [plan::fields(&input), vec![std::mem::replace(&mut keys[0], column)]].concat();
            input = plan::project(input, fields)?;
        }
        let is_total = keys.is_empty() && input.all_out_ref_exprs().is_empty();
        let groups = plan::aggregate(input, keys, aggregates)?;
        Ok(if is_total { fence::above_total(groups) } else { groups })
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

/// Points `expr` at the fields of the groups. A table's column that is left over has no one value in a group.
fn regroup(expr: Expr, keys: &[Key], scope: &Scope) -> Result<Expr> {
    let mut ungrouped = None;
    let rewritten = expr.transform_down(|expr| {
        if let Some(key) = keys.iter().find(|key| key.written == expr && expr.as_literal().is_none()) {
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
                && keys.iter().all(|key| key.grouped.field != column.name)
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
