//! Arithmetic on `numeric`.
//!
//! From version 477 on, Trino gives up decimals to keep a result within 38 digits. Each operation that could lose
//! some therefore asks for the type that Trino would give it, which costs nothing at run time, and where that has
//! another scale it works on the unscaled integers instead.

use icepilot_types::{Numeric, Type};

use super::literal::cast;
use super::{bind, checked, fail, given, named};
use crate::render::raised::DIVISION_BY_ZERO;
use crate::trino::errors::UNFAITHFUL;

/// A sum, a difference or a product.
pub(super) fn arithmetic(a: &str, operator: char, b: &str, [x, y, result]: [Numeric; 3]) -> String {
    let digits = if operator == '*' { x.precision + y.precision } else { result.precision + 1 };
    if digits <= Numeric::MAX_PRECISION || result.scale == 0 {
        return format!("{a} {operator} {b}");
    }
    bind("numerics", [a, b], |[a, b]| {
        let exact = scaled(&format!("{} {operator} {}", unscaled(a, 0), unscaled(b, 0)), result);
        let own = cast(&format!("{a} {operator} {b}"), &Type::Numeric(result));
        format!("if({}, {own}, {exact})", keeps_scale(x, operator, y, result))
    })
}

/// Trino rounds a quotient to the larger of its operands' scales, so the dividend is given that of the result.
pub(super) fn divide(a: &str, b: &str, [x, y, result]: [Numeric; 3]) -> String {
    let dividend = Numeric::with_digits(x.digits(), result.scale);
    bind("numerics", [a, b], |[a, b]| {
        let own = format!("{} / {b}", cast(a, &Type::Numeric(dividend)));
        let mut is_exact = keeps_scale(dividend, '/', y, result);
        if dividend.digits() < x.digits() {
            is_exact += &format!(" AND TRY_CAST({a} AS decimal({}, {})) IS NOT NULL", dividend.precision, result.scale);
        }
        let (n, d) = ("integers[1]", "integers[2]");
        let rounded = format!("{} + if(abs({n} % {d}) * 2 >= abs({d}), sign({n}) * sign({d}), 0)", quotient(n, d));
        let integers = format!("ARRAY[{}, {}]", unscaled(a, result.scale + y.scale - x.scale), unscaled(b, 0));
        let exact = scaled(&named(&integers, "integers", &rounded), result);
        let exact =
            checked(&format!("{b} = 0"), DIVISION_BY_ZERO, &format!("coalesce(TRY({exact}), {})", fail(UNFAITHFUL)));
        format!("if({is_exact}, {}, {})", cast(&own, &Type::Numeric(result)), given(&[a, b], &exact))
    })
}

/// To a whole number, away from zero.
pub(super) fn round(value: &str) -> String {
    cast(value, &Type::Numeric(Numeric::with_digits(Numeric::MAX_PRECISION, 0)))
}

/// Of two whole decimals, towards zero.
pub(super) fn quotient(dividend: &str, divisor: &str) -> String {
    format!("CAST(({dividend} - {dividend} % {divisor}) / {divisor} AS decimal(38, 0))")
}

/// Its digits and some more zeros, as a whole decimal.
pub(super) fn unscaled(value: &str, zeros: u8) -> String {
    let zeros = if zeros == 0 { String::new() } else { format!(" || '{}'", "0".repeat(zeros.into())) };
    format!("CAST(replace(CAST({value} AS varchar), '.', ''){zeros} AS decimal(38, 0))")
}

pub(super) fn scaled(digits: &str, numeric: Numeric) -> String {
    cast(&format!("CAST({digits} AS varchar) || 'e-{}'", numeric.scale), &Type::Numeric(numeric))
}

fn keeps_scale(x: Numeric, operator: char, y: Numeric, result: Numeric) -> String {
    let [x, y] = [x, y].map(|operand| cast("NULL", &Type::Numeric(operand)));
    format!("split_part(typeof({x} {operator} {y}), ',', 2) = '{})'", result.scale)
}
