//! Rounding, trigonometry, buckets, the functions of integers, and the range of floats.

use icepilot_sql::{Call, Function, MathFunction};
use icepilot_types::Type;

use super::{Arguments, checked, given, with};
use crate::render::raised::{BAD_BUCKETS, OUT_OF_RANGE, UNDEFINED_POWER};

/// To Spark, NaN lies beyond it.
pub(super) const INFINITY: &str = "double('inf')";
/// Euclid's algorithm takes no more on 64 bits.
const MAX_GCD_STEPS: usize = 93;

pub(super) fn render(function: MathFunction, call: &Call, arguments: &Arguments) -> String {
    use MathFunction as F;
    let [a, b, c, d] = arguments.first();
    let name = format!("{function:?}").to_lowercase();
    let of = |x: &str| format!("{name}({x})");
    match function {
        F::Atan | F::Sinh | F::Cosh | F::Tanh | F::Cbrt => of(a),
        F::Sin | F::Cos | F::Tan | F::Cot => {
            with("x", [a], |[x]| checked(&format!("abs({x}) = {INFINITY}"), OUT_OF_RANGE, &of(x)))
        }
        F::Asin | F::Acos => {
            with("x", [a], |[x]| checked(&format!("abs({x}) > 1 AND NOT isnan({x})"), OUT_OF_RANGE, &of(x)))
        }
        F::Degrees => with("x", [a], |[x]| in_range(&Function::Divide, x, "1D", &format!("({x} / radians(1))"))),
        F::Radians => with("x", [a], |[x]| in_range(&Function::Multiply, x, "1D", &format!("({x} * radians(1))"))),
        // Its own takes -0 for 0.
        F::Atan2 => with("point", [a, b], |[y, x]| {
            let [below, behind] = [y, x].map(|number| format!("startswith(string({number}), '-')"));
            let on_axis = format!("if({below}, -1D, 1D) * if({behind}, pi(), 0D)");
            format!("if({y} = 0 AND {x} <= {INFINITY}, {on_axis}, atan2({y}, {x}))")
        }),
        F::WidthBucket => with("bucket", [a, b, c, d], |values| width_bucket(&call.parameters[0], values)),
        F::Gcd => with("integers", [a, b], |[a, b]| given([a, b], &gcd(a, b))),
        F::Lcm => with("integers", [a, b], |[a, b]| {
            given([a, b], &format!("if({a} = 0 OR {b} = 0, 0, abs({a} div {} * {b}))", gcd(a, b)))
        }),
        F::ShiftLeft if call.result == Type::Int2 => format!("shiftright(shiftleft(shiftleft({a}, {b}), 16), 16)"),
        F::ShiftLeft => format!("shiftleft({a}, {b})"),
        F::ShiftRight => format!("shiftright({a}, {b})"),
    }
}

fn gcd(a: &str, b: &str) -> String {
    format!(
        "abs(aggregate(sequence(1, {MAX_GCD_STEPS}), array(bigint({a}), {b}), \
         (pair, step) -> if(pair[1] = 0, pair, array(pair[1], pair[0] % pair[1])))[0])"
    )
}

fn width_bucket(ty: &Type, [value, low, high, count]: [&str; 4]) -> String {
    let (is_bad, within) = match ty {
        Type::Numeric(_) => ("false".into(), format!("({value} - {low}) * {count} div ({high} - {low})")),
        _ => (
            format!("isnan({value}) OR abs({high} - {low}) >= {INFINITY}"),
            format!("floor({count} * ({value} - {low}) / ({high} - {low}))"),
        ),
    };
    let bucket = format!(
        "CASE WHEN if({low} < {high}, {value} < {low}, {value} > {low}) THEN 0 \
         WHEN if({low} < {high}, {value} >= {high}, {value} <= {high}) THEN {count} + 1 \
         ELSE least({within}, {count} - 1) + 1 END"
    );
    let is_bad = format!("{count} <= 0 OR {low} = {high} OR {is_bad}");
    given([value, low, high, count], &checked(&is_bad, BAD_BUCKETS, &bucket))
}

/// Its own `floor` and `ceil` of a double give a `bigint`.
pub(super) fn to_whole(function: &Function, value: &str, ty: &Type) -> String {
    let floor = |x: &str| match ty.is_float() {
        true => format!("if(rint({x}) > {x}, rint({x}) - 1, rint({x}))"),
        false => format!("floor({x})"),
    };
    let ceil = |x: &str| format!("- {}", floor(&format!("- {x}")));
    with("x", [value], |[x]| match function {
        Function::Floor => floor(x),
        Function::Ceil => ceil(x),
        Function::Trunc => format!("if({x} < 0, {}, {})", ceil(x), floor(x)),
        _ => format!("{}({x})", if ty.is_float() { "rint" } else { "round" }),
    })
}

pub(super) fn power(base: &str, exponent: &str) -> String {
    with("floats", [base, exponent], |[a, b]| {
        // Java makes these NaN.
        let is_one = format!("{a} = 1 AND {b} IS NOT NULL OR {a} = -1 AND abs({b}) = {INFINITY}");
        let power = in_range(&Function::Power, a, b, &format!("power({a}, {b})"));
        let is_undefined = format!("{a} = 0 AND {b} < 0 OR {a} < 0 AND {b} <> rint({b})");
        checked(&is_undefined, UNDEFINED_POWER, &format!("if({is_one}, 1, {power})"))
    })
}

/// The `result` of two floats. It fails where only the type's range makes that infinite or zero.
pub(super) fn in_range(function: &Function, a: &str, b: &str, result: &str) -> String {
    let underflows = match function {
        Function::Add | Function::Subtract => String::new(),
        Function::Multiply => format!(" OR {result} = 0 AND {a} <> 0 AND {b} <> 0"),
        _ => format!(" OR {result} = 0 AND {a} <> 0"),
    };
    let fails = format!("(abs({result}) = {INFINITY}{underflows}) AND greatest(abs({a}), abs({b})) < {INFINITY}");
    checked(&fails, OUT_OF_RANGE, result)
}
