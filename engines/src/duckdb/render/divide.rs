//! Quotients and remainders.

use datafusion::common::ScalarValue;
use icepilot_sql::{Call, Function};
use icepilot_types::{Numeric, Type};

use super::literal::cast;
use super::math::in_range;
use super::{checked, named};
use crate::render::raised::DIVISION_BY_ZERO;

/// Up to this precision DuckDB keeps a decimal in 64 bits, and fails rather than widen a product past it.
pub(super) const NARROW_PRECISION: u8 = 18;
/// Each decimal of a divisor takes a digit from the 128 bits that hold the dividend.
const MAX_SHORT_DIVISOR_SCALE: u8 = 8;

pub(super) fn divide(call: &Call, a: &str, b: &str, divisor: Option<&ScalarValue>) -> String {
    let result = match (&call.parameters[..], &call.result) {
        _ if call.function == Function::Modulo => format!("{a} % {b}"),
        // It divides decimals as floats, so the unscaled integers are divided instead.
        ([Type::Numeric(x), Type::Numeric(y)], Type::Numeric(quotient)) => {
            let shift = usize::from(quotient.scale + y.scale - x.scale);
            let (n, d) = (unscaled(a, *x), unscaled(b, *y));
            let rounded = if y.scale > MAX_SHORT_DIVISOR_SCALE {
                format!("sign({a}) * sign({b}) * {}", long_division(&n, &d, shift))
            } else {
                format!("({n} * CAST('1{}' AS hugeint) + sign({a}) * (abs({d}) // 2)) // {d}", "0".repeat(shift))
            };
            let unit =
                cast(&format!("'1e-{}'", quotient.scale), &Type::Numeric(Numeric::with_digits(1, quotient.scale)));
            format!("CAST({rounded} AS decimal(38, 0)) * {unit}")
        }
        (_, ty) if ty.is_float() => in_range(&call.function, a, b, |a, b| format!("{a} / {b}")),
        _ => format!("{a} // {b}"),
    };
    let is_nonzero = |value: &ScalarValue| {
        let as_float = value.cast_to(&Type::Float8.to_arrow());
        matches!(as_float, Ok(ScalarValue::Float64(Some(number))) if number != 0.0)
    };
    match (divisor.is_some_and(is_nonzero), call.result.is_float()) {
        (true, _) => result,
        (false, true) => checked(&format!("{b} = 0 AND NOT isnan({a})"), DIVISION_BY_ZERO, &result),
        (false, false) => checked(&format!("{b} = 0 AND {a} IS NOT NULL"), DIVISION_BY_ZERO, &result),
    }
}

/// The size of the rounded quotient, a decimal at a time. A step holds the quotient, the remainder and the divisor.
fn long_division(dividend: &str, divisor: &str, decimals: usize) -> String {
    let next = "[step[1] * 10 + step[2] * 10 // step[3], step[2] * 10 % step[3], step[3]]";
    let first = named(
        &format!("[abs({dividend}), abs({divisor})]"),
        "pair",
        "[pair[1] // pair[2], pair[1] % pair[2], pair[2]]",
    );
    let last = format!("list_reduce(list_resize([{first}], {}), lambda step, unused: {next})", decimals + 1);
    named(&last, "step", "step[1] + CAST(step[2] >= step[3] - step[2] AS integer)")
}

pub(super) fn unscaled(value: &str, numeric: Numeric) -> String {
    let digits = match numeric.scale {
        0 => value.into(),
        scale if numeric.precision + scale < Numeric::MAX_PRECISION => {
            format!(
                "{value} * CAST('1{}' AS decimal({}, 0))",
                "0".repeat(scale.into()),
                (scale + 1).max(NARROW_PRECISION + 1)
            )
        }
        _ => format!("replace({}, '.', '')", cast(value, &Type::Text)),
    };
    format!("CAST({digits} AS hugeint)")
}
