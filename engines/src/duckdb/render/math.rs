//! Trigonometry, buckets, the functions of integers, and the range of floats.

use icepilot_sql::{Call, Function, MathFunction};
use icepilot_types::Type;

use super::divide::unscaled;
use super::literal::cast;
use super::{Arguments, checked, named, strict};
use crate::render::raised::{BAD_BUCKETS, OUT_OF_RANGE};

/// Operands are repeated while that is short, which runs faster than naming them.
const MAX_REPEATED_BYTES: usize = 600;

pub(super) fn render(function: MathFunction, call: &Call, arguments: &Arguments) -> Option<String> {
    use MathFunction as F;
    let [a, b, ..] = arguments.first();
    let plain = || format!("{function:?}({})", arguments.sql.join(", "));
    let (wide_a, wide_b) = (format!("CAST({a} AS hugeint)"), format!("CAST({b} AS hugeint)"));
    Some(match function {
        F::Sin | F::Cos | F::Tan | F::Atan | F::Sinh | F::Cosh | F::Tanh | F::Cbrt | F::Atan2 => plain(),
        F::Asin | F::Acos => checked(&format!("abs({a}) > 1 AND NOT isnan({a})"), OUT_OF_RANGE, &plain()),
        F::Cot => format!("1 / tan({a})"),
        F::Degrees => in_range(&Function::Divide, a, "radians(1)", |a, b| format!("{a} / {b}")),
        F::Radians => in_range(&Function::Multiply, a, "radians(1)", |a, b| format!("{a} * {b}")),
        F::Gcd | F::Lcm => format!("{function:?}({wide_a}, {wide_b})"),
        F::ShiftRight => format!("CAST({a} AS bigint) >> ({b} & {})", if call.result == Type::Int8 { 63 } else { 31 }),
        // It fails where bits leave the type.
        F::ShiftLeft => return None,
        F::WidthBucket => strict(&arguments.sql, &width_bucket(&call.parameters[0], arguments)),
    })
}

fn width_bucket(ty: &Type, arguments: &Arguments) -> String {
    let [value, low, high, count] = arguments.first();
    let (is_bad, within) = match ty {
        Type::Numeric(numeric) => {
            let [value, low, high] = [value, low, high].map(|number| unscaled(number, *numeric));
            ("false".into(), format!("({value} - {low}) * {count} // ({high} - {low})"))
        }
        _ => (
            format!("isnan({value}) OR NOT isfinite({high} - {low})"),
            format!("trunc({count} * ({value} - {low}) / ({high} - {low}))"),
        ),
    };
    let bucket = format!(
        "CASE WHEN if({low} < {high}, {value} < {low}, {value} > {low}) THEN 0 \
         WHEN if({low} < {high}, {value} >= {high}, {value} <= {high}) THEN {count} + 1 \
         ELSE least({}, {count} - 1) + 1 END",
        cast(&within, &Type::Int4)
    );
    checked(&format!("{count} <= 0 OR {low} = {high} OR {is_bad}"), BAD_BUCKETS, &bucket)
}

/// An operation on two floats of one type. It fails where only the type's range makes the result infinite or zero.
pub(super) fn in_range(function: &Function, a: &str, b: &str, operation: impl Fn(&str, &str) -> String) -> String {
    let fails = |a: &str, b: &str| {
        let result = operation(a, b);
        let underflows = match function {
            Function::Add | Function::Subtract => String::new(),
            Function::Multiply => format!(" OR ({result}) = 0 AND {a} <> 0 AND {b} <> 0"),
            _ => format!(" OR ({result}) = 0 AND {a} <> 0"),
        };
        format!("(isinf({result}){underflows}) AND isfinite({a}) AND isfinite({b})")
    };
    if a.len() + b.len() <= MAX_REPEATED_BYTES {
        return checked(&fails(a, b), OUT_OF_RANGE, &operation(a, b));
    }
    let (x, y) = ("pair[1]", "pair[2]");
    let boxed = format!("CASE WHEN {} THEN NULL ELSE [{}] END", fails(x, y), operation(x, y));
    format!("(coalesce({}, error('{}')))[1]", named(&format!("[{a}, {b}]"), "pair", &boxed), OUT_OF_RANGE.1)
}
