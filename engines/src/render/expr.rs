//! Expressions in standard SQL.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator, WindowFrame, WindowFrameBound, WindowFrameUnits};
use icepilot_router::Ineligible;
use icepilot_sql::Call;
use icepilot_types::Type;

use super::plan::check_finite;
use super::{Dialect, Sql, each, no_rendering};

/// Checks repeat their operands, so nested ones can grow exponentially.
const MAX_CALL_BYTES: usize = 4 << 20;

/// `LIKE`, exclusive or, and `generate_series` have no spelling that engines share, so they are declined here.
#[recursive::recursive]
pub fn expr(dialect: &impl Dialect, expr: &Expr) -> Sql {
    let not = |negated: bool| if negated { "NOT " } else { "" };
    Ok(match expr {
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
            dialect.column(column.relation.as_ref(), &column.name)?
        }
        Expr::Literal(value, _) => dialect.literal(value)?,
        Expr::BinaryExpr(operation) => binary(dialect, operation)?,
        Expr::Not(operand) => format!("(NOT {})", dialect.expr(operand)?),
        Expr::IsNull(operand) => format!("({} IS NULL)", dialect.expr(operand)?),
        Expr::IsNotNull(operand) => format!("({} IS NOT NULL)", dialect.expr(operand)?),
        Expr::Cast(widening) => {
            let ty = Type::from_arrow(widening.field.data_type()).ok_or_else(|| no_rendering("this cast"))?;
            dialect.cast(&dialect.expr(&widening.expr)?, &ty)?
        }
        Expr::Case(branches) => case(dialect, branches)?,
        Expr::InList(within) => {
            format!("({} {}IN ({}))", dialect.expr(&within.expr)?, not(within.negated), dialect.list(&within.list)?)
        }
        Expr::InSubquery(within) => {
            format!(
                "({} {}IN ({}))",
                dialect.expr(&within.expr)?,
                not(within.negated),
                dialect.query(&within.subquery.subquery)?
            )
        }
        Expr::Exists(exists) => {
            check_finite(&exists.subquery.subquery)?;
            format!("({}EXISTS ({}))", not(exists.negated), dialect.query(&exists.subquery.subquery)?)
        }
        Expr::ScalarSubquery(subquery) => format!("({})", dialect.query(&subquery.subquery)?),
        Expr::ScalarFunction(function) => {
            let call = Call::of(&function.func).ok_or_else(|| no_rendering(function.name()))?;
            let sql = dialect.call(call, &function.args)?;
            if sql.len() > MAX_CALL_BYTES {
                return Err(Ineligible("an expression is too large to render".into()));
            }
            sql
        }
        Expr::AggregateFunction(aggregate) => dialect.aggregate(aggregate)?,
        Expr::WindowFunction(window) => dialect.window(window)?,
        other => return Err(no_rendering(other.variant_name())),
    })
}

fn binary(dialect: &impl Dialect, BinaryExpr { left, op, right }: &BinaryExpr) -> Sql {
    use Operator as O;
    let (left, right) = (dialect.expr(left)?, dialect.expr(right)?);
    match op {
        O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::IsDistinctFrom | O::IsNotDistinctFrom => {
            Ok(format!("({left} {op} {right})"))
        }
        O::And | O::Or | O::StringConcat | O::BitwiseAnd | O::BitwiseOr => Ok(format!("({left} {op} {right})")),
        other => Err(no_rendering(format_args!("operator {other}"))),
    }
}

fn case(dialect: &impl Dialect, case: &Case) -> Sql {
    let (None, Some(otherwise)) = (&case.expr, &case.else_expr) else { return Err(no_rendering("this CASE")) };
    let branches = each(&case.when_then_expr, |(when, then)| {
        Ok(format!("WHEN {} THEN {}", dialect.expr(when)?, dialect.expr(then)?))
    })?;
    Ok(format!("(CASE {} ELSE {} END)", branches.join(" "), dialect.expr(otherwise)?))
}

pub fn aggregate(dialect: &impl Dialect, AggregateFunction { func, params }: &AggregateFunction) -> Sql {
    let distinct = if params.distinct { "DISTINCT " } else { "" };
    let order = clause(" ORDER BY ", dialect.sort_keys(&params.order_by)?);
    let filter = filter(dialect, params.filter.as_deref())?;
    Ok(format!("{}({distinct}{}{order}){filter}", dialect.function_name(func.name())?, dialect.list(&params.args)?))
}

pub fn window(dialect: &impl Dialect, WindowFunction { fun, params }: &WindowFunction) -> Sql {
    Ok(format!(
        "{}({}){} OVER ({}{} {})",
        dialect.function_name(fun.name())?,
        dialect.list(&params.args)?,
        filter(dialect, params.filter.as_deref())?,
        clause("PARTITION BY ", dialect.list(&params.partition_by)?),
        clause(" ORDER BY ", dialect.sort_keys(&params.order_by)?),
        frame(dialect, &params.window_frame)?,
    ))
}

pub fn filter(dialect: &impl Dialect, condition: Option<&Expr>) -> Sql {
    condition.map_or(Ok(String::new()), |condition| Ok(format!(" FILTER (WHERE {})", dialect.expr(condition)?)))
}

pub fn frame(dialect: &impl Dialect, frame: &WindowFrame) -> Sql {
    const CURRENT: &str = "CURRENT ROW";
    // At a distance of zero DuckDB would stop at the row itself, short of its peers.
    let is_at_peers = |offset: &ScalarValue| {
        frame.units == WindowFrameUnits::Range
            && ScalarValue::new_zero(&offset.data_type()).is_ok_and(|zero| zero == *offset)
    };
    let bound = |bound: &WindowFrameBound| -> Sql {
        let (offset, side) = match bound {
            WindowFrameBound::Preceding(offset) if !is_at_peers(offset) => (offset, "PRECEDING"),
            WindowFrameBound::Following(offset) if !is_at_peers(offset) => (offset, "FOLLOWING"),
            _ => return Ok(CURRENT.into()),
        };
        Ok(format!("{} {side}", if offset.is_null() { "UNBOUNDED".into() } else { dialect.frame_offset(offset)? }))
    };
    let (start, end) = (bound(&frame.start_bound)?, bound(&frame.end_bound)?);
    if start == CURRENT && end.ends_with("PRECEDING") || end == CURRENT && start.ends_with("FOLLOWING") {
        return Err(no_rendering("a frame that ends before it starts"));
    }
    Ok(format!("{} BETWEEN {start} AND {end}", frame.units))
}

pub fn clause(keyword: &str, list: String) -> String {
    if list.is_empty() { list } else { format!("{keyword}{list}") }
}
