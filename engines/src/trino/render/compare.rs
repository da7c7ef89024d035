//! Comparisons and order. To Trino, NaN is neither equal to nor above anything, and a NULL within a value is unknown.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{InList, InSubquery};
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator, SortExpr};
use icepilot_router::Ineligible;
use icepilot_types::Type;

use super::literal::{array, cast};
use super::{Dialect, Renderer, Sql, bind, each, given, no_rendering};

/// `None` where the standard's spelling is right.
type Special = Result<Option<String>, Ineligible>;

impl Renderer<'_> {
    pub(super) fn binary(&self, BinaryExpr { left, op, right }: &BinaryExpr) -> Special {
        use Operator as O;
        let bitwise = match op {
            O::BitwiseAnd => Some("and"),
            O::BitwiseOr => Some("or"),
            O::BitwiseXor => Some("xor"),
            O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq => None,
            _ => return Ok(None),
        };
        let (ty, a, b) = (self.type_of(left)?, self.expr(left)?, self.expr(right)?);
        Ok(Some(match bitwise {
            Some(name) => cast(&format!("bitwise_{name}({a}, {b})"), &ty),
            None if matches!(op, O::Eq | O::NotEq) && is_ordinary_float(right) => format!("({a} {op} {b})"),
            None => compared(&a, *op, &b, &ty).ok_or_else(|| no_rendering(format_args!("{op} for type {ty}")))?,
        }))
    }

    pub(super) fn in_list(&self, InList { expr, list, negated }: &InList) -> Special {
        let (ty, not) = (self.type_of(expr)?, if *negated { "NOT " } else { "" });
        if ty.is_float() && !list.iter().all(is_ordinary_float) {
            let members = each(list, |member| Ok(bits(&self.expr(member)?)))?;
            return Ok(Some(format!("({} {not}IN ({}))", bits(&self.expr(expr)?), members.join(", "))));
        }
        if !ty.is_nested() {
            return Ok(None);
        }
        let members = array(&each(list, |member| self.expr(member))?);
        Ok(Some(bind("sought", [&self.expr(expr)?], |[value]| {
            let tests = format!("any_match({members}, listed -> {})", same(value, "listed"));
            format!("{not}{tests}")
        })))
    }

    pub(super) fn in_subquery(&self, InSubquery { expr, subquery, negated }: &InSubquery) -> Special {
        match self.type_of(expr)? {
            ty if ty.is_nested() || ty.is_float() && !subquery.outer_ref_columns.is_empty() => {
                Err(no_rendering(format_args!("IN with this subquery of type {ty}")))
            }
            ty if ty.is_float() => Ok(Some(format!(
                "({} {}IN (SELECT {} FROM ({}) AS members(listed)))",
                bits(&self.expr(expr)?),
                if *negated { "NOT " } else { "" },
                bits("listed"),
                self.query(&subquery.subquery)?
            ))),
            _ => Ok(None),
        }
    }

    pub(super) fn like(&self, like: &Like) -> Sql {
        if like.negated || like.case_insensitive || like.escape_char.is_some() {
            return Err(no_rendering("this LIKE"));
        }
        let (text, mut pattern) = (self.expr(&like.expr)?, self.expr(&like.pattern)?);
        if like.pattern.as_literal().is_none() {
            // Trino lets only the wildcards and the escape itself be escaped.
            pattern = format!(r"regexp_replace({pattern}, '(\\[%_\\])|\\([^%_\\])', '$1$2')");
        }
        Ok(format!(r"({text} LIKE {pattern} ESCAPE '\')"))
    }

    pub(super) fn sort_key(&self, key: &SortExpr) -> Sql {
        let (direction, nulls) = (if key.asc { "ASC" } else { "DESC" }, if key.nulls_first { "FIRST" } else { "LAST" });
        let (value, order) = (self.expr(&key.expr)?, format!("{direction} NULLS {nulls}"));
        let nans = self.type_of(&key.expr)?.is_float().then(|| format!("is_nan({value}) {order}, "));
        Ok(format!("{}{value} {order}", nans.unwrap_or_default()))
    }
}

/// One of the six comparisons, of two values of type `ty`.
pub(super) fn compared(a: &str, operator: Operator, b: &str, ty: &Type) -> Option<String> {
    use Operator as O;
    Some(match operator {
        O::Eq if ty.is_nested() => same(a, b),
        O::NotEq if ty.is_nested() => format!("(NOT {})", same(a, b)),
        _ if ty.is_nested() || *ty == Type::Interval => return None,
        _ if !ty.is_float() => format!("({a} {operator} {b})"),
        O::Lt => bind("sides", [a, b], |[a, b]| format!("{a} < {b} OR is_nan({b}) AND NOT is_nan({a})")),
        O::LtEq => bind("sides", [a, b], |[a, b]| format!("{a} <= {b} OR is_nan({b}) AND {a} IS NOT NULL")),
        O::Gt | O::GtEq => compared(b, operator.swap()?, a, ty)?,
        _ => format!("({} {operator} {})", bits(a), bits(b)),
    })
}

fn same(a: &str, b: &str) -> String {
    bind("both_sides", [a, b], |[a, b]| given(&[a, b], &format!("{a} IS NOT DISTINCT FROM {b}")))
}

/// Equal for all NaNs and for both zeros, as keys of `GROUP BY` are, and still a key that Trino can join by.
fn bits(float: &str) -> String {
    format!("to_ieee754_64(CAST({float} AS double) + 0e0)")
}

fn is_ordinary_float(expr: &Expr) -> bool {
    match expr.as_literal() {
        Some(ScalarValue::Float32(Some(number))) => number.abs() > 0.0,
        Some(ScalarValue::Float64(Some(number))) => number.abs() > 0.0,
        _ => false,
    }
}
