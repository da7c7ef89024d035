//! Arithmetic, trigonometry, buckets and the functions of integers.

use icepilot_sql::{Call, MathFunction};
use icepilot_types::Type;

use super::literal::cast;
use super::numeric::{quotient, unscaled};
use super::{Arguments, bind, checked, float, given, named, numeric};
use crate::render::raised::{BAD_BUCKETS, OUT_OF_RANGE};

/// Euclid's algorithm takes no more for two `bigint`s.
const MAX_GCD_STEPS: usize = 92;

pub(super) fn arithmetic(call: &Call, a: &str, operator: char, b: &str) -> String {
    match (&call.parameters[..], &call.result, operator) {
        ([Type::Numeric(x), Type::Numeric(y)], Type::Numeric(z), '/') => numeric::divide(a, b, [*x, *y, *z]),
        ([Type::Numeric(x), Type::Numeric(y)], Type::Numeric(z), _) => {
            numeric::arithmetic(a, operator, b, [*x, *y, *z])
        }
        (_, Type::Float4 | Type::Float8, _) => float::arithmetic(a, operator, b),
        // It doesn't notice that the lowest integer has no such quotient.
        (_, _, '/') => bind("integers", [a, b], |[a, b]| format!("if({b} = -1, - {a}, {a} / {b})")),
        _ => format!("{a} {operator} {b}"),
    }
}

pub(super) fn render(function: MathFunction, call: &Call, arguments: &Arguments) -> String {
    use MathFunction as F;
    let ([a, b, c, d], name) = (arguments.first(), format!("{function:?}").to_lowercase());
    let in_domain = |is_outside: fn(&str) -> String| {
        bind("operand", [a], |[a]| checked(&is_outside(a), OUT_OF_RANGE, &format!("{name}({a})")))
    };
    let bits = format!("CAST(bitwise_and({b}, {}) AS integer)", if call.result == Type::Int8 { 63 } else { 31 });
    match function {
        F::Atan | F::Sinh | F::Cosh | F::Tanh | F::Cbrt | F::Atan2 => format!("{name}({})", arguments.sql.join(", ")),
        F::Sin | F::Cos | F::Tan => in_domain(|angle| format!("is_infinite({angle})")),
        F::Asin | F::Acos => in_domain(|ratio| format!("abs({ratio}) > 1")),
        F::Cot => format!("1 / {}", render(F::Tan, call, arguments)),
        F::Degrees => float::arithmetic(a, '/', "radians(1)"),
        F::Radians => float::arithmetic(a, '*', "radians(1)"),
        F::Gcd => format!("abs({})", gcd(a, b)),
        F::Lcm => bind("factors", [a, b], |[a, b]| {
            given(&[a, b], &format!("if({a} = 0 OR {b} = 0, 0, abs({a} / {} * {b}))", gcd(a, b)))
        }),
        F::ShiftRight => format!("bitwise_right_shift_arithmetic({}, {bits})", cast(a, &Type::Int8)),
        F::ShiftLeft => format!("bitwise_left_shift({a}, {bits})"),
        F::WidthBucket => {
            bind("bucket", [a, b, c, d], |values| given(&values, &width_bucket(values, &call.parameters[0])))
        }
    }
}

/// With either sign.
fn gcd(a: &str, b: &str) -> String {
    let (pair, next) = (format!("CAST(ARRAY[{a}, {b}] AS array(bigint))"), "ARRAY[pair[2], pair[1] % pair[2]]");
    let step = format!("(pair, unused) -> if(pair[2] = 0, pair, {next})");
    format!("reduce(sequence(1, {MAX_GCD_STEPS}), {pair}, {step}, pair -> pair[1])")
}

fn width_bucket([value, low, high, count]: [&str; 4], ty: &Type) -> String {
    let (is_bad, within) = if ty.is_float() {
        let within = format!("truncate({count} * ({value} - {low}) / ({high} - {low}))");
        (format!("is_nan({value}) OR NOT is_finite({high} - {low})"), within)
    } else {
        let digits = format!("ARRAY[{}]", [value, low, high].map(|number| unscaled(number, 0)).join(", "));
        let within = quotient(&format!("((digits[1] - digits[2]) * {count})"), "(digits[3] - digits[2])");
        ("false".into(), named(&digits, "digits", &within))
    };
    let bucket = format!(
        "CASE WHEN if({low} < {high}, {value} < {low}, {value} > {low}) THEN 0 \
         WHEN if({low} < {high}, {value} >= {high}, {value} <= {high}) THEN {count} + 1 \
         ELSE least({}, {count} - 1) + 1 END",
        cast(&within, &Type::Int4)
    );
    checked(&format!("{count} <= 0 OR {low} = {high} OR {is_bad}"), BAD_BUCKETS, &bucket)
}
