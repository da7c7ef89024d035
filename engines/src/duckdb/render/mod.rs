//! A bound plan as DuckDB's SQL. Whatever has no rendering here makes DuckDB ineligible for the query.
//!
//! Every name in the text is generated. Of the user's text only string constants get in, through [`quoted`].

mod array;
mod call;
mod convert;
mod divide;
mod expr;
mod literal;
mod math;
mod pattern;
mod rows;
mod scan;
mod text;
mod time;
mod zone;

use std::collections::HashMap;
use std::fmt::{self, Display};

use datafusion::logical_expr::{Aggregate, Expr, Join, JoinType, LogicalPlan, lit};
use icepilot_router::{Guarded, Ineligible};
use icepilot_types::Type;

use super::errors::Raised;
use call::Arguments;
pub(super) use literal::{check_type, quoted, type_name};
pub(super) use scan::column_name;

type Sql = Result<String, Ineligible>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Secrets {
    Included,
    Hidden,
}

pub(super) struct Renderer<'a> {
    pub query: &'a Guarded,
    /// Each Iceberg table as an item for a `FROM`, by its alias.
    pub relations: HashMap<&'a str, String>,
    pub secrets: Secrets,
}

/// A `SELECT` that nodes are folded into for as long as their clauses come in SQL's order.
///
/// DuckDB reorders joins only within one `FROM`, and keeps an `ORDER BY` only in the outermost query.
#[derive(Default)]
struct Select {
    items: Option<Vec<String>>,
    from: String,
    filter: Option<String>,
    group_keys: usize,
    order_by: Option<String>,
    limit: Option<String>,
}

impl Renderer<'_> {
    pub fn query(&self, plan: &LogicalPlan) -> Sql {
        Ok(self.select(plan)?.to_string())
    }

    fn select(&self, plan: &LogicalPlan) -> Result<Select, Ineligible> {
        Ok(match plan {
            LogicalPlan::TableScan(scan) => Select::from(self.scan(scan.table_name.table())?),
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => {
                Select::from("(SELECT NULL AS nothing)".into())
            }
            LogicalPlan::Values(values) => {
                let rows = each(&values.values, |row| Ok(format!("({})", self.list(row)?)))?;
                let fields: Vec<_> = plan.schema().fields().iter().map(|field| field.name().as_str()).collect();
                Select::from(format!("(VALUES {}) AS v{}({})", rows.join(", "), fields[0], fields.join(", ")))
            }
            LogicalPlan::Union(union) => {
                let branches = each(&union.inputs, |input| Ok(format!("({})", self.query(input)?)))?;
                Select::from(format!("({})", branches.join(" UNION ALL ")))
            }
            LogicalPlan::Join(join) => Select::from(self.join(join)?),
            LogicalPlan::Unnest(unnest) => {
                Select { items: Some(vec![self.unnest(unnest)?]), ..self.rows_of(&unnest.input)? }.nested()
            }
            LogicalPlan::RecursiveQuery(query) => Select::from(self.recursive(query)?),
            LogicalPlan::Filter(filter) => {
                let input = Select::from(self.select(&filter.input)?.into_from_item());
                Select { filter: Some(self.expr(&filter.predicate)?), ..input }
            }
            LogicalPlan::Projection(projection) => {
                let input = self.select(&projection.input)?;
                let input = if input.items.is_some() { input.nested() } else { input };
                Select { items: Some(each(&projection.expr, |expr| self.item(expr, None))?), ..input }
            }
            LogicalPlan::Aggregate(aggregate) => {
                let results = results_from_rows(aggregate);
                let items = self.typed_items(plan, aggregate.group_expr.iter().chain(&results).collect())?;
                Select { items: Some(items), group_keys: aggregate.group_expr.len(), ..self.rows_of(&aggregate.input)? }
            }
            LogicalPlan::Window(window) => {
                let items = [vec!["*".into()], self.typed_items(plan, window.window_expr.iter().collect())?].concat();
                Select { items: Some(items), ..self.rows_of(&window.input)? }
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                Select { order_by: Some(self.sort_keys(&sort.expr)?), ..self.rows_of(&sort.input)? }
            }
            LogicalPlan::Limit(limit) => {
                rows::check_finite(&limit.input)?;
                let input = self.select(&limit.input)?;
                let input = if input.limit.is_some() { input.nested() } else { input };
                let counts = [("LIMIT", &limit.fetch), ("OFFSET", &limit.skip)];
                let counts =
                    counts.iter().filter_map(|(word, count)| Some(format!("{word} {}", count.as_ref()?.as_literal()?)));
                Select { limit: Some(counts.collect::<Vec<_>>().join(" ")), ..input }
            }
            other => return Err(no_rendering(other.display())),
        })
    }

    /// A `SELECT` that has at most a `WHERE`.
    fn rows_of(&self, plan: &LogicalPlan) -> Result<Select, Ineligible> {
        let select = self.select(plan)?;
        Ok(if select.only_filters() { select } else { select.nested() })
    }

    fn join(&self, join: &Join) -> Sql {
        let kind = match join.join_type {
            _ if !join.on.is_empty() => return Err(no_rendering("an optimized join")),
            JoinType::Inner if join.filter.is_none() => "CROSS",
            JoinType::Inner => "INNER",
            JoinType::Left => "LEFT",
            JoinType::Right => "RIGHT",
            JoinType::Full => "FULL",
            other => return Err(no_rendering(format_args!("a {other} join"))),
        };
        let (left, right) = (self.select(&join.left)?.into_from_item(), self.select(&join.right)?.into_from_item());
        let condition = join.filter.as_ref().map(|condition| self.expr(condition)).transpose()?;
        Ok(format!("({left} {kind} JOIN {right}{})", condition.map(|sql| format!(" ON {sql}")).unwrap_or_default()))
    }

    /// The last fields of `plan`, cast to its types: DuckDB's sums and counts have wider ones.
    fn typed_items(&self, plan: &LogicalPlan, exprs: Vec<&Expr>) -> Result<Vec<String>, Ineligible> {
        let fields = plan.schema().fields();
        let pairs = exprs.iter().zip(&fields[fields.len() - exprs.len()..]);
        pairs.map(|(expr, field)| self.item(expr, Type::from_arrow(field.data_type()))).collect()
    }

    fn item(&self, expr: &Expr, ty: Option<Type>) -> Sql {
        let Expr::Alias(alias) = expr else { return self.expr(expr) };
        let (value, name) = (self.expr(&alias.expr)?, self.column(alias.relation.as_ref(), &alias.name)?);
        Ok(format!("{} AS {name}", ty.map_or(value.clone(), |ty| literal::cast(&value, &ty))))
    }
}

impl Select {
    fn from(from: String) -> Self {
        Self { from, ..Self::default() }
    }

    fn only_filters(&self) -> bool {
        self.items.is_none() && self.order_by.is_none() && self.limit.is_none()
    }

    fn nested(self) -> Self {
        Self::from(format!("({self})"))
    }

    fn into_from_item(self) -> String {
        if self.only_filters() && self.filter.is_none() { self.from } else { self.nested().from }
    }
}

impl Display for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SELECT {}\nFROM {}", self.items.as_ref().map_or("*".into(), |items| items.join(", ")), self.from)?;
        let positions: Vec<_> = (1..=self.group_keys).map(|position| position.to_string()).collect();
        let group_by = (self.group_keys > 0).then(|| positions.join(", "));
        for (keyword, clause) in
            [("WHERE ", &self.filter), ("GROUP BY ", &group_by), ("ORDER BY ", &self.order_by), ("", &self.limit)]
        {
            clause.iter().try_for_each(|clause| write!(f, "\n{keyword}{clause}"))?;
        }
        Ok(())
    }
}

/// Without a `FILTER`, DuckDB answers an ungrouped `min` or `max` from statistics that keep only 8 bytes of a string.
fn results_from_rows(aggregate: &Aggregate) -> Vec<Expr> {
    let mut results = aggregate.aggr_expr.clone();
    for (result, field) in results.iter_mut().zip(aggregate.schema.fields()) {
        if aggregate.group_expr.is_empty()
            && Type::from_arrow(field.data_type()) == Some(Type::Text)
            && let Expr::Alias(alias) = result
            && let Expr::AggregateFunction(call) = alias.expr.as_mut()
            && matches!(call.func.name(), "min" | "max")
        {
            call.params.filter.get_or_insert_with(|| Box::new(lit(true)));
        }
    }
    results
}

fn each<T>(items: &[T], render: impl Fn(&T) -> Sql) -> Result<Vec<String>, Ineligible> {
    items.iter().map(render).collect()
}

/// `body` with `name` standing for `value`, whose text then isn't repeated. No subquery can be in `body`.
///
/// Nor should it fail: DuckDB may run it on all of a column's dictionary, whichever rows a filter has left.
fn named(value: &str, name: &str, body: &str) -> String {
    format!("list_transform([{value}], lambda {name}: {body})[1]")
}

fn checked(condition: &str, error: Raised, result: &str) -> String {
    format!("CASE WHEN {condition} THEN error('{}') ELSE {result} END", error.1)
}

/// NULL if any argument is, whatever the others are.
fn strict(arguments: &[String], result: &str) -> String {
    format!("CASE WHEN {} IS NOT NULL THEN {result} END", arguments.join(" IS NOT NULL AND "))
}

fn no_rendering(what: impl Display) -> Ineligible {
    Ineligible(format!("{what} has no rendering with PostgreSQL's meaning"))
}
