//! Casts that can round or fail.

use icepilot_types::{Type, Zone, member_pairs};

use super::math::INFINITY;
use super::time::{MICROS_PER_DAY, micros, year};
use super::zone::shift;
use super::{Sql, cast, checked, each, identifier, no_rendering, quoted, raise, text, with};
use crate::render::raised::{NOT_A_BOOLEAN, NOT_A_NUMBER, NOT_AN_INTEGER, NOT_FINITE, OUT_OF_RANGE};
use crate::render::zone::Shift;

const DECIMAL: &str = "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[+-]?[0-9]+)?";
const SPECIAL: &str = "[+-]?(nan|inf|infinity)";
/// Beyond it, digits would show that come from a power of ten which no double holds exactly.
const MAX_SCALE_OF_FLOATS: u8 = 21;

/// What to give Spark's own cast, so that it gives PostgreSQL's result.
pub(super) fn convert(value: &str, from: &Type, to: &Type, zone: &Zone) -> Sql {
    let declined = || Err(no_rendering(format_args!("the cast from {from} to {to}")));
    Ok(match (from, to) {
        _ if from == to => value.into(),
        (Type::Array(from), Type::Array(to)) => {
            format!("transform({value}, element -> {})", cast(&convert("element", from, to, zone)?, to))
        }
        (Type::Struct(old), Type::Struct(new)) if let Some(positions) = member_pairs(old, new) => {
            let members = each(&positions.into_iter().zip(new).collect::<Vec<_>>(), |(position, (_, to))| {
                let Some((name, from)) = position.map(|position| &old[position]) else { return Ok(cast("NULL", to)) };
                Ok(cast(&convert(&format!("element.{}", identifier(name)), from, to, zone)?, to))
            });
            format!(
                "transform(array({value}), element -> if(element IS NULL, NULL, struct({})))[0]",
                members?.join(", ")
            )
        }
        (Type::Float4 | Type::Float8, Type::Numeric(numeric)) if numeric.scale <= MAX_SCALE_OF_FLOATS => {
            trusted_digits(&cast(value, &Type::Float8), if *from == Type::Float4 { 6 } else { 15 })
        }
        (Type::Float4 | Type::Float8, Type::Numeric(_)) => return declined(),
        // Its own cast takes 2^63 for the largest `bigint`.
        (Type::Float4 | Type::Float8, _) if to.is_integer() => {
            with("x", [value], |[x]| checked(&format!("{x} >= power(2, 63)"), OUT_OF_RANGE, &format!("rint({x})")))
        }
        (Type::Float8, Type::Float4) => with("x", [value], |[x]| {
            let is_lost = format!("(abs(float({x})) = {INFINITY} OR float({x}) = 0) AND float({x}) <> {x}");
            checked(&is_lost, OUT_OF_RANGE, x)
        }),
        (Type::Numeric(_), _) if to.is_integer() => format!("round({value})"),
        (Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_) | Type::Bool, Type::Text) => value.into(),
        (Type::Date, Type::Text) => with("day", [value], |[day]| dated(day, "''")),
        (Type::Time, Type::Text) => {
            with("time", [value], |[time]| format!("if({time} = {MICROS_PER_DAY}, '24:00:00', {})", clock(time)))
        }
        (Type::Timestamp, Type::Text) => {
            with("moment", [value], |[moment]| dated(moment, &format!("' ' || {}", clock(&micros(moment)))))
        }
        (Type::Timestamptz, Type::Text) => with("instant", [value], |[instant]| instant_text(instant, zone)),
        (Type::Bytea, Type::Text) => format!(r"'\\x' || lower(hex({value}))"),
        (Type::Uuid, Type::Text) => {
            format!("regexp_replace(lower(hex({value})), '^(.{{8}})(....)(....)(....)', '$1-$2-$3-$4-')")
        }
        (Type::Timestamptz, Type::Timestamp | Type::Date | Type::Time) => {
            convert(&shift(value, zone, Shift::ToLocal), &Type::Timestamp, to, zone)?
        }
        (Type::Timestamp | Type::Date, Type::Timestamptz) => shift(&cast(value, &Type::Timestamp), zone, Shift::ToUtc),
        (Type::Timestamp, Type::Time) => format!("pmod({}, {MICROS_PER_DAY})", micros(value)),
        (Type::Text, _) if to.is_number() || *to == Type::Bool => {
            let word = text::lower(&format!(r"btrim({value}, ' \t\n\r\u000b\u000c')"));
            with("word", [&word], |[word]| parsed(word, to))
        }
        (Type::Timestamp | Type::Date, Type::Timestamp | Type::Date) => value.into(),
        _ if [from, to].iter().all(|ty| ty.is_number() || **ty == Type::Bool) => value.into(),
        // Among them is a float's text, for which Java before version 19 doesn't always find the fewest digits.
        _ => return declined(),
    })
}

/// To a number or a boolean.
fn parsed(word: &str, ty: &Type) -> String {
    let is = |pattern: &str| format!("regexp_like({word}, {})", quoted(&format!(r"\A({pattern})\z")));
    let number = match ty {
        Type::Bool => {
            let (yes, no) = (is("t|tr|tru|true|y|ye|yes|on|1"), is("f|fa|fal|fals|false|n|no|of|off|0"));
            return checked(&format!("NOT {yes} AND NOT {no}"), NOT_A_BOOLEAN, &yes);
        }
        _ if ty.is_integer() => return checked(&format!("NOT {}", is("[+-]?[0-9]+")), NOT_AN_INTEGER, word),
        Type::Numeric(_) => checked(&is(SPECIAL), NOT_FINITE, word),
        _ => {
            let number = cast(&format!("regexp_replace({word}, '^[+-]nan', 'nan')"), ty);
            let is_lost = format!("if({}, abs({number}) IN (0, {INFINITY}), false)", is("[^e]*[1-9].*"));
            checked(&is_lost, OUT_OF_RANGE, &number)
        }
    };
    checked(&format!("NOT {}", is(&format!("{DECIMAL}|{SPECIAL}"))), NOT_A_NUMBER, &number)
}

/// A double's first `digits`, as text. Java's formats round its shortest text rather than its value, so it is scaled
/// instead, and where that lands on a half, the error of the scaling decides.
fn trusted_digits(value: &str, digits: u8) -> String {
    with("number", [value], |[number]| {
        let places = format!("({digits} - 1 - int(substring_index(format_string('%.16e', {number}), 'e', -1)))");
        let text = with("scaling", [&format!("abs({number})"), &places], |[size, places]| {
            let unit = format!("power(10, abs({places}))");
            let scaled = format!("if({places} < 0, {size} / {unit}, {size} * {unit})");
            let whole = with("scaled", [&scaled, &unit], |[scaled, unit]| {
                let (of_quotient, of_product) = (product_error(scaled, unit), product_error(size, unit));
                let excess = format!("if({places} < 0, {size} - {scaled} * {unit} - {of_quotient}, {of_product})");
                format!("bigint(rint(if({scaled} % 1 = 0.5D, {scaled} + signum({excess}) / 4, {scaled})))")
            });
            format!("concat(if({number} < 0, '-', ''), string({whole}), 'e', string(- {places}))")
        });
        format!(
            "CASE WHEN abs({number}) >= {INFINITY} THEN {} WHEN abs({number}) >= 1e39D THEN {} \
             WHEN abs({number}) < 1e-23D THEN '0' WHEN {number} IS NOT NULL THEN {text} END",
            raise(NOT_FINITE),
            raise(OUT_OF_RANGE),
        )
    })
}

/// What rounding takes from `a * b`, exactly: Dekker, "A floating-point technique for extending the available precision".
fn product_error(a: &str, b: &str) -> String {
    let [high_a, high_b] = [a, b].map(|x| format!("({x} * 134217729D - ({x} * 134217729D - {x}))"));
    with("halves", [&high_a, &high_b], |[high_a, high_b]| {
        let (low_a, low_b) = (format!("({a} - {high_a})"), format!("({b} - {high_b})"));
        format!("{high_a} * {high_b} - {a} * {b} + {high_a} * {low_b} + {low_a} * {high_b} + {low_a} * {low_b}")
    })
}

/// The date of `moment`, then `rest`, and then the era.
fn dated(moment: &str, rest: &str) -> String {
    let date = format!("format_string('%04d-%02d-%02d', abs({}), month({moment}), day({moment}))", year(moment));
    format!("if({moment} IS NULL, NULL, {date} || {rest} || if(year({moment}) <= 0, ' BC', ''))")
}

/// The time of day, without trailing zeros.
fn clock(micros: &str) -> String {
    let digits = format!("date_format(timestamp_micros(pmod({micros}, {MICROS_PER_DAY})), 'HH:mm:ss.SSSSSS')");
    format!("regexp_replace({digits}, '[.]?0{{1,6}}$', '')")
}

/// The offset has minutes and seconds only where it needs them.
fn instant_text(instant: &str, zone: &Zone) -> String {
    with("moment", [&shift(instant, zone, Shift::ToLocal)], |[moment]| {
        let offset = format!("({} - {})", micros(moment), micros(instant));
        let digits = format!("regexp_replace(date_format(timestamp_micros(abs({offset})), 'HH:mm:ss'), '(:00)+$', '')");
        dated(moment, &format!("' ' || {} || if({offset} < 0, '-', '+') || {digits}", clock(&micros(moment))))
    })
}
