//! Expressions. Each is rendered as a primary or in parentheses, so that precedence never matters.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::{AggregateFunction, InSubquery, WindowFunction};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, Like, LogicalPlan, Operator, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
};
use icepilot_router::Ineligible;
use icepilot_sql::Call;
use icepilot_types::Type;

use super::literal::{cast, literal};
use super::rows::check_finite;
use super::{Renderer, Sql, each, no_rendering};

/// Checks repeat their operands, so nested ones can grow exponentially.
const MAX_CALL_BYTES: usize = 4 << 20;

impl Renderer<'_> {
    pub(super) fn expr(&self, expr: &Expr) -> Sql {
        let not = |negated: bool| if negated { "NOT " } else { "" };
        Ok(match expr {
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                self.column(column.relation.as_ref(), &column.name)?
            }
            Expr::Literal(value, _) => literal(value)?,
            Expr::BinaryExpr(binary) => self.binary(binary)?,
            Expr::Not(operand) => format!("(NOT {})", self.expr(operand)?),
            Expr::IsNull(operand) => format!("({} IS NULL)", self.expr(operand)?),
            Expr::IsNotNull(operand) => format!("({} IS NOT NULL)", self.expr(operand)?),
            Expr::Cast(widening) => {
                let ty = Type::from_arrow(widening.field.data_type()).ok_or_else(|| no_rendering("this cast"))?;
                cast(&self.expr(&widening.expr)?, &ty)
            }
            Expr::Case(case) => self.case(case)?,
            Expr::Like(like) => self.like(like)?,
            Expr::InList(within) => {
                format!("({} {}IN ({}))", self.expr(&within.expr)?, not(within.negated), self.list(&within.list)?)
            }
            // Its optimizer makes that comparison false rather than NULL.
            Expr::InSubquery(within) if compares_a_null_per_row(within) => {
                return Err(no_rendering("IN with a correlated subquery and a constant NULL"));
            }
            Expr::InSubquery(within) => {
                format!(
                    "({} {}IN ({}))",
                    self.expr(&within.expr)?,
                    not(within.negated),
                    self.query(&within.subquery.subquery)?
                )
            }
            Expr::Exists(exists) => {
                check_finite(&exists.subquery.subquery)?;
                format!("({}EXISTS ({}))", not(exists.negated), self.query(&exists.subquery.subquery)?)
            }
            Expr::ScalarSubquery(subquery) => format!("({})", self.query(&subquery.subquery)?),
            Expr::ScalarFunction(function) if function.name() == "generate_series" => self.series(&function.args)?,
            Expr::ScalarFunction(function) => {
                let call = Call::of(&function.func).ok_or_else(|| no_rendering(function.name()))?;
                let sql = self.call(call, &function.args)?;
                if sql.len() > MAX_CALL_BYTES {
                    return Err(Ineligible("an expression is too large to render".into()));
                }
                sql
            }
            Expr::AggregateFunction(aggregate) => self.aggregate(aggregate)?,
            Expr::WindowFunction(window) => self.window(window)?,
            other => return Err(no_rendering(other.variant_name())),
        })
    }

    pub(super) fn list(&self, exprs: &[Expr]) -> Sql {
        Ok(each(exprs, |expr| self.expr(expr))?.join(", "))
    }

    pub(super) fn sort_keys(&self, keys: &[SortExpr]) -> Sql {
        let key = |key: &SortExpr| {
            let (direction, nulls) =
                (if key.asc { "ASC" } else { "DESC" }, if key.nulls_first { "FIRST" } else { "LAST" });
            Ok(format!("{} {direction} NULLS {nulls}", self.expr(&key.expr)?))
        };
        Ok(each(keys, key)?.join(", "))
    }

    fn binary(&self, BinaryExpr { left, op, right }: &BinaryExpr) -> Sql {
        use Operator as O;
        let (left, right) = (self.expr(left)?, self.expr(right)?);
        match op {
            O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::IsDistinctFrom | O::IsNotDistinctFrom => {
                Ok(format!("({left} {op} {right})"))
            }
            O::And | O::Or | O::StringConcat | O::BitwiseAnd | O::BitwiseOr => Ok(format!("({left} {op} {right})")),
            O::BitwiseXor => Ok(format!("xor({left}, {right})")),
            other => Err(no_rendering(format_args!("operator {other}"))),
        }
    }

    fn case(&self, case: &Case) -> Sql {
        let (None, Some(otherwise)) = (&case.expr, &case.else_expr) else { return Err(no_rendering("this CASE")) };
        let branches = each(&case.when_then_expr, |(when, then)| {
            Ok(format!("WHEN {} THEN {}", self.expr(when)?, self.expr(then)?))
        })?;
        Ok(format!("(CASE {} ELSE {} END)", branches.join(" "), self.expr(otherwise)?))
    }

    fn like(&self, like: &Like) -> Sql {
        if like.negated || like.case_insensitive || like.escape_char.is_some() {
            return Err(no_rendering("this LIKE"));
        }
        // DuckDB has no default escape, and naming one turns off its fast paths.
        let pattern = like.pattern.as_literal().and_then(|pattern| pattern.try_as_str()?);
        let escape = if pattern.is_some_and(|pattern| !pattern.contains('\\')) { "" } else { " ESCAPE '\\'" };
        Ok(format!("({} LIKE {}{escape})", self.expr(&like.expr)?, self.expr(&like.pattern)?))
    }

    fn aggregate(&self, AggregateFunction { func, params }: &AggregateFunction) -> Sql {
        let distinct = if params.distinct { "DISTINCT " } else { "" };
        let order = clause(" ORDER BY ", self.sort_keys(&params.order_by)?);
        let filter = self.filter(params.filter.as_deref())?;
        Ok(format!("{}({distinct}{}{order}){filter}", function_name(func.name())?, self.list(&params.args)?))
    }

    fn window(&self, WindowFunction { fun, params }: &WindowFunction) -> Sql {
        Ok(format!(
            "{}({}){} OVER ({}{} {})",
            function_name(fun.name())?,
            self.list(&params.args)?,
            self.filter(params.filter.as_deref())?,
            clause("PARTITION BY ", self.list(&params.partition_by)?),
            clause(" ORDER BY ", self.sort_keys(&params.order_by)?),
            frame(&params.window_frame)?,
        ))
    }

    fn filter(&self, condition: Option<&Expr>) -> Sql {
        condition.map_or(Ok(String::new()), |condition| Ok(format!(" FILTER (WHERE {})", self.expr(condition)?)))
    }
}

fn frame(frame: &WindowFrame) -> Sql {
    const CURRENT: &str = "CURRENT ROW";
    // At a distance of zero it would stop at the row itself, short of its peers.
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
        Ok(format!("{} {side}", if offset.is_null() { "UNBOUNDED".into() } else { literal(offset)? }))
    };
    let (start, end) = (bound(&frame.start_bound)?, bound(&frame.end_bound)?);
    if start == CURRENT && end.ends_with("PRECEDING") || end == CURRENT && start.ends_with("FOLLOWING") {
        return Err(no_rendering("a frame that ends before it starts"));
    }
    Ok(format!("{} BETWEEN {start} AND {end}", frame.units))
}

/// The aggregate and window functions that mean the same in both.
fn function_name(name: &str) -> Result<&str, Ineligible> {
    match name {
        "var" => Ok("var_samp"),
        "count" | "sum" | "avg" | "min" | "max" | "bool_and" | "bool_or" | "string_agg" | "array_agg" => Ok(name),
        "stddev" | "stddev_pop" | "var_pop" | "covar_pop" | "bit_and" | "bit_or" | "bit_xor" => Ok(name),
        "row_number" | "rank" | "dense_rank" | "percent_rank" | "cume_dist" | "ntile" => Ok(name),
        "lag" | "lead" | "first_value" | "last_value" | "nth_value" => Ok(name),
        other => Err(no_rendering(other)),
    }
}

fn compares_a_null_per_row(InSubquery { expr, subquery, .. }: &InSubquery) -> bool {
    let is_null = |expr: &Expr| expr.as_literal().is_some_and(ScalarValue::is_null);
    let has_null = |expr: &Expr| expr.exists(|expr| Ok(is_null(expr))).unwrap_or(true);
    let selects_null = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Projection(projection) if projection.expr.iter().any(has_null)))
    };
    !subquery.outer_ref_columns.is_empty() && (has_null(expr) || subquery.subquery.exists(selects_null).unwrap_or(true))
}

fn clause(keyword: &str, list: String) -> String {
    if list.is_empty() { list } else { format!("{keyword}{list}") }
}
