//! Floats: their range, their rounding and their digits.
//!
//! Java prints only digits that tell a double from its neighbours, and rounds those, so exact digits take some work.

use icepilot_types::Type;

use super::literal::cast;
use super::{bind, checked, fail, named};
use crate::render::raised::{DIVISION_BY_ZERO, NOT_FINITE, OUT_OF_RANGE, UNDEFINED_POWER};
use crate::trino::errors::UNFAITHFUL;

/// It fails where only the type's range makes the result infinite or zero.
pub(super) fn arithmetic(a: &str, operator: char, b: &str) -> String {
    bind("floats", [a, b], |[a, b]| {
        let result = format!("({a} {operator} {b})");
        match operator {
            '*' => in_range(&result, &[a, b], &format!("{a} <> 0 AND {b} <> 0")),
            '/' => {
                let quotient = in_range(&result, &[a, b], &format!("{a} <> 0"));
                checked(&format!("{b} = 0 AND NOT is_nan({a})"), DIVISION_BY_ZERO, &quotient)
            }
            _ => in_range(&result, &[a, b], ""),
        }
    })
}

pub(super) fn exp(power: &str) -> String {
    bind("floats", [power], |[power]| in_range(&format!("exp({power})"), &[power], "true"))
}

/// Java makes NaN of some powers of 1 and -1.
pub(super) fn power(base: &str, exponent: &str) -> String {
    bind("floats", [base, exponent], |[a, b]| {
        let power = in_range(&format!("power({a}, {b})"), &[a, b], &format!("{a} <> 0"));
        let power = format!("if({a} = 1 AND is_nan({b}) OR abs({a}) = 1 AND is_infinite({b}), 1e0, {power})");
        checked(&format!("{a} = 0 AND {b} < 0 OR {a} < 0 AND abs({b} % 1) > 0"), UNDEFINED_POWER, &power)
    })
}

/// `is_nonzero` is empty where a result of zero is always right.
fn in_range(result: &str, operands: &[&str], is_nonzero: &str) -> String {
    let underflows = if is_nonzero.is_empty() { String::new() } else { format!(" OR {result} = 0 AND {is_nonzero}") };
    let are_finite: String = operands.iter().map(|operand| format!(" AND is_finite({operand})")).collect();
    checked(&format!("(is_infinite({result}){underflows}){are_finite}"), OUT_OF_RANGE, result)
}

/// A double, to a whole number. Halves go to the even one.
pub(super) fn round(value: &str) -> String {
    bind("unrounded", [value], |[x]| {
        let goes_out = format!("abs({x} % 1) > 5e-1 OR abs({x} % 2) = 15e-1");
        format!("if({goes_out}, truncate({x}) + sign({x}), truncate({x}))")
    })
}

/// PostgreSQL keeps the digits that the float type can be trusted with, rounded from its exact value.
pub(super) fn to_numeric(value: &str, from: &Type, to: &Type) -> String {
    let dropped = if *from == Type::Float4 { 11 } else { 2 };
    let (unit, exponent) = (10_i64.pow(dropped), format!("(shown[2] + {dropped})"));
    let kept = format!("(shown[1] / {unit})");
    let numeric = |digits: &str| cast(&format!("format('%se%s', {digits}, {exponent})"), to);
    let (down, up) = (numeric(&kept), numeric(&format!("{kept} + 1")));
    // What lies beyond the half that the shown digits end in. Those of a `real` are long enough to hide nothing.
    let hidden = match from {
        Type::Float4 => "0".into(),
        _ => format!(
            "CASE WHEN {exponent} BETWEEN -22 AND 0 THEN {} \
             WHEN {exponent} BETWEEN 1 AND 3 THEN CAST(size AS bigint) - {} \
             WHEN {down} = {up} THEN 0 ELSE {} END",
            excess(&format!("CAST(format('1e%s', -{exponent}) AS double)"), &format!("({kept} + 5e-1)")),
            format_args!("({kept} * 10 + 5) * ARRAY[1, 10, 100][{exponent}]"),
            fail(UNFAITHFUL),
        ),
    };
    let beyond_half = named(&hidden, "hidden", &format!("hidden > 0 OR hidden = 0 AND {kept} % 2 = 1"));
    let goes_up = format!("if(shown[1] % {unit} = {unit} / 2, {beyond_half}, shown[1] % {unit} > {unit} / 2)");
    let size = with_digits("abs(number)", &format!("if({goes_up}, {up}, {down})"));
    let signed = named(&size, "unsigned", "if(number < 0, -unsigned, unsigned)");
    let finite = format!("CASE WHEN abs(number) < 1e-23 THEN {} WHEN number <> 0 THEN {signed} END", cast("0", to));
    named(&cast(value, &Type::Float8), "number", &checked("NOT is_finite(number)", NOT_FINITE, &finite))
}

/// Has the sign of `size * factor - near`, exactly: Dekker's product gives what the rounded one lost.
fn excess(factor: &str, near: &str) -> String {
    let halves = |value: &str| {
        let high = format!("({value} * 134217729 - ({value} * 134217729 - {value}))");
        format!("ARRAY[{high}, {value} - {high}]")
    };
    let lost = "(x[1] * y[1] - size * factor + x[1] * y[2] + x[2] * y[1] + x[2] * y[2])";
    let sum = named(&halves("factor"), "y", &format!("size * factor - {near} + {lost}"));
    named(factor, "factor", &named(&halves("size"), "x", &sum))
}

/// The fewest digits that are nearer to the float than to any other, and of those the nearest.
pub(super) fn to_text(value: &str, ty: &Type) -> String {
    let units: Vec<_> = (0..17).rev().map(|zeros| 10_i64.pow(zeros).to_string()).collect();
    let (down, up) = ("shown[1] / unit * unit", "(shown[1] / unit + 1) * unit");
    let is_up = "shown[1] % unit * 2 > unit OR shown[1] % unit * 2 = unit AND shown[1] / unit % 2 = 1";
    let pair = format!("if({is_up}, ARRAY[{up}, {down}], ARRAY[{down}, {up}])");
    let candidates = format!("flatten(transform(ARRAY[{}], unit -> {pair}))", units.join(", "));
    let reads_back = |digits: &str, fraction: String| {
        format!("{} = size", cast(&format!("format('%s.{fraction}e%s', {digits}, shown[2])"), ty))
    };
    let (above, below) = (reads_back("tried", format!("{:025}", 1)), reads_back("tried - 1", "9".repeat(25)));
    let first = format!("(found, tried) -> coalesce(found, if({above} AND {below}, tried))");
    let found = format!("reduce({candidates}, CAST(NULL AS bigint), {first}, found -> found)");

    let (digits, exponent) = ("rtrim(written, '0')", "(shown[2] + length(written) - 1)");
    let pointed =
        |before: &str| format!("rpad({digits}, {before}, '0') || rtrim('.' || substr({digits}, {before} + 1), '.')");
    let text = format!(
        "CASE WHEN {exponent} NOT BETWEEN -4 AND {} THEN {} || format('e%+03d', {exponent}) \
         WHEN {exponent} < 0 THEN rpad('0.', 1 - {exponent}, '0') || {digits} ELSE {} END",
        if *ty == Type::Float4 { 5 } else { 14 },
        pointed("1"),
        pointed(&format!("{exponent} + 1")),
    );
    let text = named(&format!("coalesce(CAST({found} AS varchar), {})", fail(UNFAITHFUL)), "written", &text);
    let signed = format!(
        "CASE WHEN is_nan(number) THEN 'NaN' WHEN number IS NOT NULL THEN if(number < 0 OR 1 / number < 0, '-', '') || \
         CASE WHEN is_infinite(number) THEN 'Infinity' WHEN number = 0 THEN '0' ELSE {} END END",
        with_digits("abs(number)", &text)
    );
    named(&cast(value, &Type::Float8), "number", &signed)
}

/// `body` of a positive `size`, and of `shown`: Java's 17 digits for it, and the power of ten of the last.
fn with_digits(size: &str, body: &str) -> String {
    let shown = "ARRAY[CAST(replace(parts[1], '.', '') AS bigint), CAST(parts[2] AS bigint) - 16]";
    named(size, "size", &named(&named("split(format('%.16e', size), 'e')", "parts", shown), "shown", body))
}
