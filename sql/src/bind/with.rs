//! `WITH` queries, and those that refer to themselves.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, RecursiveQuery, TableScan};
use icepilot_types::{Numeric, QueryError, SqlState, Type};
use sqlparser::ast::{self, SetOperator, SetQuantifier};

use super::from::rename;
use super::scope::{Computed, Output, Relation};
use super::{Binder, Result, decorrelate, fence, plan};
use crate::error::{ForClient, unsupported};
use crate::parse::folded;

/// Scans of real tables are named otherwise.
const WORKING_TABLE_PREFIX: char = 'w';

/// Bound anew at each use, so that each has its own columns and its own pruning.
pub(super) struct WithQuery<'a> {
    definition: &'a ast::Cte,
    /// How many outer scopes its definition can see.
    outer_scopes: usize,
    /// How many `WITH` queries its definition can see. Under `RECURSIVE` it is among them.
    siblings: usize,
    is_used: bool,
    /// What its name means while its own definition is bound.
    itself: Option<Result<WorkingTable>>,
}

/// The rows that the last round of a recursion added.
#[derive(Clone)]
struct WorkingTable {
    name: String,
    columns: Vec<Output>,
    uses: usize,
}

pub(super) fn is_working_table(scan: &TableScan) -> bool {
    scan.table_name.table().starts_with(WORKING_TABLE_PREFIX)
}

/// Gives the `stored` fields the names `fields`.
pub(super) fn scan_working_table(
    name: &str,
    stored: &[(String, Type)],
    fields: impl Iterator<Item = String>,
) -> Result<LogicalPlan> {
    let schema = Schema::new(stored.iter().map(|(name, ty)| Field::new(name, ty.to_arrow(), true)).collect::<Vec<_>>());
    let (provider, alias) = (CteWorkTable::new(name, Arc::new(schema)), TableReference::bare(name));
    let read = stored.iter().map(|(name, _)| Expr::Column(Column::new(Some(alias.clone()), name)));
    let fields: Vec<_> = read.zip(fields).map(|(expr, field)| Computed { expr, field }).collect();
    let scan = TableScan::try_new(alias, provider_as_source(Arc::new(provider)), None, Vec::new(), None);
    plan::project(LogicalPlan::TableScan(scan.for_client()?), fields)
}

impl<'a> Binder<'a> {
    pub(super) fn define(&mut self, with: &'a [ast::Cte], is_recursive: bool) -> Result<()> {
        let mut names = HashSet::new();
        if let Some(again) = with.iter().find(|query| !names.insert(folded(&query.alias.name))) {
            let message = format!("WITH query name \"{}\" specified more than once", again.alias.name.value);
            return Err(SqlState::DuplicateAlias.error(message));
        }
        let (outer_scopes, known) = (self.outer_scopes.len(), self.with_queries.len());
        for (position, definition) in with.iter().enumerate() {
            let siblings = known + if is_recursive { with.len() } else { position };
            self.with_queries.push(WithQuery { definition, outer_scopes, siblings, is_used: false, itself: None });
        }
        Ok(())
    }

    /// Binds the `WITH` query of this name, if one is in sight.
    pub(super) fn with_query(&mut self, name: &str) -> Option<Result<Relation>> {
        let position = self.with_queries.iter().rposition(|with| folded(&with.definition.alias.name) == name)?;
        Some(match &mut self.with_queries[position].itself {
            Some(Err(error)) => Err(error.clone()),
            Some(Ok(table)) => {
                table.uses += 1;
                let table = table.clone();
                self.read_working_table(&table)
            }
            None => self.expand(position),
        })
    }

    fn expand(&mut self, position: usize) -> Result<Relation> {
        let WithQuery { definition, outer_scopes, siblings, is_used, .. } = self.with_queries[position];
        self.with_queries[position].is_used = true;
        let (later, inner) = (self.with_queries.split_off(siblings), self.outer_scopes.split_off(outer_scopes));
        let relation = if position < siblings {
            let relation = self.nested(|binder| binder.recursive(position, definition));
            self.with_queries.truncate(siblings);
            self.with_queries[position].itself = None;
            relation
        } else {
            self.query(&definition.query)
        };
        self.with_queries.extend(later);
        self.outer_scopes.extend(inner);
        let mut relation = relation?;
        if is_used && decorrelate::is_volatile(&relation.plan) {
            return Err(unsupported("using a WITH query twice when it has a volatile function"));
        }
        rename(relation.columns.iter_mut().map(|column| &mut column.name), &definition.alias)?;
        Ok(relation)
    }

    fn recursive(&mut self, position: usize, definition: &'a ast::Cte) -> Result<Relation> {
        let (query, name) = (definition.query.as_ref(), folded(&definition.alias.name));
        self.with_queries[position].itself = Some(Err(invalid(&name, "must be in the second term of a UNION")));
        let ast::SetExpr::SetOperation {
            left,
            op: SetOperator::Union,
            set_quantifier: quantifier @ (SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
            right,
        } = query.body.as_ref()
        else {
            return self.query(query);
        };
        if query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some() {
            self.with_queries[position].itself = Some(Err(unsupported("ORDER BY or LIMIT in a recursive query")));
            return self.query(query);
        }
        if let Some(with) = &query.with {
            self.define(&with.cte_tables, with.recursive)?;
        }
        let (first, is_distinct) = (self.set_expression(left)?, *quantifier != SetQuantifier::All);
        let mut table = self.working_table(&first, &definition.alias)?;
        let (mut step, mut uses) = self.step(position, right, &table)?;
        if uses == 0 {
            return self.set_operation(SetOperator::Union, !is_distinct, vec![first, step]);
        }
        if step.columns.len() != first.columns.len() {
            return Err(SqlState::SyntaxError.error("each UNION query must have the same number of columns"));
        }
        if make_room_for_decimals(&mut table.columns, &step.columns) {
            (step, uses) = self.step(position, right, &table)?;
        }
        if uses > 1 || !is_linear(&step.plan, &table.name) {
            return Err(invalid(&name, "must come once, and not within a subquery, an outer join or an aggregate"));
        }
        let (first, step) = (self.term(first, &table, is_distinct)?, self.term(step, &table, is_distinct)?);
        let rows = RecursiveQuery::try_new(table.name, first, step, is_distinct).for_client()?;
        let plan = plan::filter(LogicalPlan::RecursiveQuery(rows), fence::needs_all(&table.columns))?;
        Ok(Relation { plan, columns: table.columns })
    }

    fn working_table(&mut self, first: &Relation, alias: &ast::TableAlias) -> Result<WorkingTable> {
        let column = |column: &Output| {
            let ty = match &column.ty {
                Type::Numeric(numeric) => widest(numeric.scale),
                ty if ty.is_integer() && self.mysql.is_some() => Type::Int8,
                ty => ty.clone(),
            };
            Output { name: column.name.clone(), field: self.generate_name(), ty, unknown: None }
        };
        let mut columns: Vec<_> = first.columns.iter().map(column).collect();
        rename(columns.iter_mut().map(|column| &mut column.name), alias)?;
        Ok(WorkingTable { name: format!("{WORKING_TABLE_PREFIX}{}", self.names_generated), columns, uses: 0 })
    }

    /// Also counts how often it reads the working table.
    fn step(&mut self, position: usize, step: &'a ast::SetExpr, table: &WorkingTable) -> Result<(Relation, usize)> {
        self.with_queries[position].itself = Some(Ok(table.clone()));
        let step = self.set_expression(step)?;
        Ok((step, self.with_queries[position].itself.iter().flatten().map(|table| table.uses).sum()))
    }

    fn read_working_table(&mut self, table: &WorkingTable) -> Result<Relation> {
        let stored: Vec<_> = table.columns.iter().map(|column| (column.field.clone(), column.ty.clone())).collect();
        let mut columns = table.columns.clone();
        columns.iter_mut().for_each(|column| column.field = self.generate_name());
        let fields = columns.iter().map(|column| column.field.clone());
        Ok(Relation { plan: scan_working_table(&table.name, &stored, fields)?, columns })
    }

    /// One side of the union, with the fields and types of the working table.
    fn term(&mut self, term: Relation, table: &WorkingTable, is_distinct: bool) -> Result<Arc<LogicalPlan>> {
        let mut fields = Vec::new();
        for (given, wanted) in term.columns.iter().zip(&table.columns) {
            let value = given.unknown.clone().unwrap_or_else(|| given.value());
            let (_, ty) = self.unify(vec![wanted.value(), value.clone()], "UNION")?;
            if ty != wanted.ty && !matches!((&ty, &wanted.ty), (Type::Numeric(_), Type::Numeric(_))) {
                let (name, first) = (&wanted.name, &wanted.ty);
                let message = format!("column \"{name}\" has type {first} in the non-recursive term but {ty} overall");
                return Err(SqlState::DatatypeMismatch.error(message).with_hint("Cast it in the non-recursive term."));
            }
            let value = self.cast(value, &wanted.ty)?;
            let value = if is_distinct { self.groupable(value)? } else { value };
            fields.push(Computed { expr: value.expr, field: wanted.field.clone() });
        }
        plan::project(term.plan, fields).map(Arc::new)
    }
}

/// A `numeric` that gains decimals in a round may gain more in each. It gets those of a quotient.
fn make_room_for_decimals(columns: &mut [Output], step: &[Output]) -> bool {
    let mut has_grown = false;
    for (column, next) in columns.iter_mut().zip(step) {
        if let (Type::Numeric(own), Type::Numeric(next)) = (&column.ty, &next.ty)
            && next.scale > own.scale
        {
            (column.ty, has_grown) = (widest(next.scale.max(Numeric::DEFAULT.scale)), true);
        }
    }
    has_grown
}

fn widest(scale: u8) -> Type {
    Type::Numeric(Numeric::with_digits(Numeric::MAX_PRECISION, scale))
}

/// Whether the working table is read where more rows in it can only give more rows.
fn is_linear(plan: &LogicalPlan, table: &str) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => scan.table_name.table() == table,
        LogicalPlan::Aggregate(aggregate) if !aggregate.aggr_expr.is_empty() => false,
        LogicalPlan::Join(join) if join.join_type == JoinType::Left => is_linear(&join.left, table),
        LogicalPlan::Join(join) if join.join_type == JoinType::Right => is_linear(&join.right, table),
        LogicalPlan::Join(join) if join.join_type == JoinType::Full => false,
        _ => plan.inputs().into_iter().any(|input| is_linear(input, table)),
    }
}

fn invalid(name: &str, rule: &str) -> QueryError {
    SqlState::InvalidRecursion.error(format!("recursive reference to query \"{name}\" {rule}"))
}
