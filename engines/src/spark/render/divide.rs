//! Quotients.

use icepilot_sql::Call;
use icepilot_types::{Numeric, Type};

use super::math::in_range;
use super::{cast, with};

/// Of the quotient of two decimals with 38 digits, unless the dividend has more decimals than the divisor.
const LEAST_SCALE: i16 = 18;

pub(super) fn divide(call: &Call, a: &str, b: &str) -> Option<String> {
    Some(match (&call.parameters[..], &call.result) {
        ([Type::Numeric(dividend), Type::Numeric(divisor)], Type::Numeric(quotient)) => {
            of_numerics([a, b], [dividend, divisor, quotient].map(|numeric| numeric.scale.into()))?
        }
        (_, ty) if ty.is_float() => with("floats", [a, b], |[a, b]| {
            let quotient = in_range(&call.function, a, b, &cast(&format!("{a} / {b}"), ty));
            format!("CASE WHEN isnan({a}) AND {b} = 0 THEN {a} ELSE {quotient} END")
        }),
        _ => format!("{a} div {b}"),
    })
}

/// Spark rounds a quotient at a scale of its own choice, and rounding that again would be wrong at times. So the points
/// are moved until its last digit is ours: it has one more decimal for every two that the dividend has over the divisor.
fn of_numerics([a, b]: [&str; 2], [of_a, of_b, wanted]: [i16; 3]) -> Option<String> {
    let missing = LEAST_SCALE - (wanted + of_b - of_a);
    let (surplus, given) = if missing > 0 { (2 * missing, LEAST_SCALE + missing) } else { (missing, LEAST_SCALE) };
    let moved_a = of_a.max(of_b + surplus);
    let quotient = format!("({} / {})", rescaled(a, of_a, moved_a)?, rescaled(b, of_b, moved_a - surplus)?);
    rescaled(&quotient, given, wanted)
}

/// The same digits, with the point elsewhere.
fn rescaled(value: &str, from: i16, to: i16) -> Option<String> {
    let scale = u8::try_from(to).ok().filter(|scale| *scale <= Numeric::MAX_PRECISION)?;
    let moved = match to - from {
        0 => value.into(),
        left @ 1.. => format!("{value} * 1e-{left}BD"),
        // A product would keep the decimals, and so have no room for the digits.
        right => format!("{} || 'e{}'", cast(value, &Type::Text), -right),
    };
    Some(cast(&moved, &Type::Numeric(Numeric { precision: Numeric::MAX_PRECISION, scale })))
}
