//! Plan nodes in standard SQL.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan};
use icepilot_router::Ineligible;
use icepilot_types::Type;

use super::{Dialect, Select, Sql, each, held_by_proxy, no_rendering};

/// Unnesting and recursion have no spelling that engines share, so they are declined here.
#[recursive::recursive]
pub fn select(dialect: &impl Dialect, plan: &LogicalPlan) -> Result<Select, Ineligible> {
    Ok(match plan {
        LogicalPlan::TableScan(scan) => Select::from(relation(dialect, scan.table_name.table())?),
        LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => Select::from("(SELECT NULL AS nothing)".into()),
        LogicalPlan::Values(values) => {
            let rows = each(&values.values, |row| Ok(format!("({})", dialect.list(row)?)))?;
            let fields: Vec<_> = plan.schema().fields().iter().map(|field| field.name().as_str()).collect();
            Select::from(format!("(VALUES {}) AS v{}({})", rows.join(", "), fields[0], fields.join(", ")))
        }
        LogicalPlan::Union(union) => {
            let branches = each(&union.inputs, |input| Ok(format!("({})", dialect.query(input)?)))?;
            Select::from(format!("({})", branches.join(" UNION ALL ")))
        }
        LogicalPlan::Join(joined) => Select::from(join(dialect, joined)?),
        LogicalPlan::Filter(filter) => {
            let input = Select::from(dialect.select(&filter.input)?.into_from_item());
            Select { filter: Some(dialect.expr(&filter.predicate)?), ..input }
        }
        LogicalPlan::Projection(projection) => {
            let input = dialect.select(&projection.input)?;
            let input = if input.items.is_some() { input.nested() } else { input };
            Select { items: Some(each(&projection.expr, |expr| item(dialect, expr, None))?), ..input }
        }
        LogicalPlan::Aggregate(aggregate) => {
            let items = typed_items(dialect, plan, aggregate.group_expr.iter().chain(&aggregate.aggr_expr).collect())?;
            Select { items: Some(items), group_keys: aggregate.group_expr.len(), ..dialect.rows_of(&aggregate.input)? }
        }
        LogicalPlan::Window(window) => {
            let items = [vec!["*".into()], typed_items(dialect, plan, window.window_expr.iter().collect())?].concat();
            Select { items: Some(items), ..dialect.rows_of(&window.input)? }
        }
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
            Select { order_by: Some(dialect.sort_keys(&sort.expr)?), ..dialect.rows_of(&sort.input)? }
        }
        LogicalPlan::Limit(limit) => {
            check_finite(&limit.input)?;
            let input = dialect.select(&limit.input)?;
            let input = if input.limit.is_some() { input.nested() } else { input };
            Select { limit: Some(dialect.limit(rows(limit.fetch.as_deref())?, rows(limit.skip.as_deref())?)?), ..input }
        }
        LogicalPlan::Unnest(_) => return Err(no_rendering("a set-returning function")),
        LogicalPlan::RecursiveQuery(_) => return Err(no_rendering("a recursive query")),
        other => return Err(no_rendering(other.display())),
    })
}

/// An alias without a source is the working table of a recursive query.
fn relation(dialect: &impl Dialect, alias: &str) -> Sql {
    if !dialect.guarded().sources.contains_key(alias) {
        return Ok(alias.into());
    }
    dialect.relation(alias).ok_or_else(held_by_proxy)
}

fn rows(count: Option<&Expr>) -> Result<Option<i64>, Ineligible> {
    match count {
        None => Ok(None),
        Some(Expr::Literal(ScalarValue::Int64(rows), _)) => Ok(*rows),
        Some(_) => Err(no_rendering("a limit that isn't a constant")),
    }
}

fn join(dialect: &impl Dialect, join: &Join) -> Sql {
    let kind = match join.join_type {
        _ if !join.on.is_empty() => return Err(no_rendering("an optimized join")),
        JoinType::Inner if join.filter.is_none() => "CROSS",
        JoinType::Inner => "INNER",
        JoinType::Left => "LEFT",
        JoinType::Right => "RIGHT",
        JoinType::Full => "FULL",
        other => return Err(no_rendering(format_args!("a {other} join"))),
    };
    let (left, right) = (dialect.select(&join.left)?.into_from_item(), dialect.select(&join.right)?.into_from_item());
    let condition = join.filter.as_ref().map(|condition| dialect.expr(condition)).transpose()?;
    Ok(format!("({left} {kind} JOIN {right}{})", condition.map(|sql| format!(" ON {sql}")).unwrap_or_default()))
}

/// The last fields of `plan`, cast to its types: an engine's sums and counts may have wider ones.
pub fn typed_items(dialect: &impl Dialect, plan: &LogicalPlan, exprs: Vec<&Expr>) -> Result<Vec<String>, Ineligible> {
    let fields = plan.schema().fields();
    let pairs = exprs.iter().zip(&fields[fields.len() - exprs.len()..]);
    pairs.map(|(expr, field)| item(dialect, expr, Type::from_arrow(field.data_type()))).collect()
}

fn item(dialect: &impl Dialect, expr: &Expr, ty: Option<Type>) -> Sql {
    let Expr::Alias(alias) = expr else { return dialect.expr(expr) };
    let (value, name) = (dialect.expr(&alias.expr)?, dialect.column(alias.relation.as_ref(), &alias.name)?);
    Ok(format!("{} AS {name}", ty.map_or_else(|| Ok(value.clone()), |ty| dialect.cast(&value, &ty))?))
}

/// For a plan that is read only in part. PostgreSQL stops a recursion then, so it may be one that has no end.
pub fn check_finite(plan: &LogicalPlan) -> Result<(), Ineligible> {
    let walked = plan.apply(|node| {
        Ok(match node {
            LogicalPlan::Sort(_) | LogicalPlan::Aggregate(_) => TreeNodeRecursion::Jump,
            LogicalPlan::RecursiveQuery(_) => TreeNodeRecursion::Stop,
            _ => TreeNodeRecursion::Continue,
        })
    });
    match walked {
        Ok(TreeNodeRecursion::Stop) | Err(_) => Err(no_rendering("stopping a recursive query early")),
        Ok(_) => Ok(()),
    }
}
