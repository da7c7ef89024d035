//! The aggregates of pairs, `corr`, `covar_*` and `regr_*`, from the few moments that all engines agree on.

use datafusion::functions_aggregate::{average, count, covariance, min_max, variance};
use datafusion::logical_expr::{Expr, lit};
use icepilot_types::Type;

use super::aggregate::Modifiers;
use super::ordered_set::{as_double, double};
use super::scope::Clause;
use super::typed::Typed;
use super::{Binder, Result};
use crate::Function::{CanonicalFloat, Divide, Multiply, Sqrt, Subtract};
use crate::error::unsupported;

pub(super) fn is_regression(name: &str) -> bool {
    let statistic = name.strip_prefix("regr_").unwrap_or_default();
    matches!(name, "corr" | "covar_pop" | "covar_samp")
        || matches!(statistic, "count" | "avgx" | "avgy" | "sxx" | "syy" | "sxy" | "slope" | "intercept" | "r2")
}

impl Binder<'_> {
    pub(super) fn regression(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        modifiers: &Modifiers,
        clause: &mut Clause,
    ) -> Result<Option<Typed>> {
        let doubles = arguments.into_iter().map(|value| self.implicit(value, &Type::Float8));
        let doubles = doubles.collect::<Result<Option<Vec<_>>>>()?.unwrap_or_default();
        let [y, x] = &doubles[..] else { return Ok(None) };
        if modifiers.distinct || modifiers.over.is_some() {
            return Err(unsupported(format_args!("{name} with DISTINCT or over a window")));
        }
        let is_pair = x.expr.clone().is_not_null().and(y.expr.clone().is_not_null());
        let filter = Some(modifiers.filter.clone().into_iter().fold(is_pair, Expr::and));
        let pairs = Modifiers { distinct: false, filter, order_by: Vec::new(), over: None };
        let mut moment = |function, of: &[&Typed], ty| {
            let arguments = of.iter().map(|value| self.copy_expr(&value.expr)).collect::<Result<_>>()?;
            self.register(function, arguments, ty, &pairs, clause)
        };
        let count = moment(count::count_udaf(), &[x], Type::Int8)?;
        let covariance = moment(covariance::covar_pop_udaf(), &[y, x], Type::Float8)?;
        let mut describe = |value| -> Result<_> {
            let functions = [average::avg_udaf(), variance::var_pop_udaf(), min_max::min_udaf(), min_max::max_udaf()];
            let [mean, variance, least, greatest] = functions.map(|function| moment(function, &[value], Type::Float8));
            // Rounding can leave equal values with a variance just above zero.
            let is_flat = double(CanonicalFloat, [least?]).expr.eq(double(CanonicalFloat, [greatest?]).expr);
            Ok((mean?, variance?, is_flat))
        };
        let ((x_mean, x_variance, x_is_flat), (y_mean, y_variance, y_is_flat)) = (describe(x)?, describe(y)?);

        let (n, one, null) =
            (as_double(count.expr.clone()), Typed::new(lit(1.0), Type::Float8), Typed::null(Type::Float8)?);
        let slope = double(Divide, [covariance.clone(), x_variance.clone()]);
        let variances = double(Multiply, [x_variance.clone(), y_variance.clone()]);
        Ok(Some(match name {
            "regr_count" => count,
            "regr_avgx" => x_mean,
            "regr_avgy" => y_mean,
            "regr_sxx" => double(Multiply, [x_variance, n]),
            "regr_syy" => double(Multiply, [y_variance, n]),
            "regr_sxy" => double(Multiply, [covariance, n]),
            "covar_pop" => covariance,
            "covar_samp" => {
                let sample = double(Divide, [double(Multiply, [covariance, n.clone()]), double(Subtract, [n, one])]);
                Typed::case([(count.expr.lt(lit(2_i64)), null)], sample)
            }
            "regr_slope" => Typed::case([(x_is_flat, null)], slope),
            "regr_intercept" => {
                Typed::case([(x_is_flat, null)], double(Subtract, [y_mean, double(Multiply, [slope, x_mean])]))
            }
            "regr_r2" => {
                let explained = double(Divide, [double(Multiply, [covariance.clone(), covariance]), variances]);
                Typed::case([(x_is_flat, null), (y_is_flat, one)], explained)
            }
            _ => {
                Typed::case([(x_is_flat.or(y_is_flat), null)], double(Divide, [covariance, double(Sqrt, [variances])]))
            }
        }))
    }
}
