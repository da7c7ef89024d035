//! Casts that can round or fail.

use icepilot_types::{Numeric, Type, Zone, member_pairs};

use super::call::{LOWERCASE, UPPERCASE, member};
use super::literal::cast;
use super::zone::{Shift, shift};
use super::{Sql, checked, each, named, no_rendering};
use crate::render::raised::{NOT_A_BOOLEAN, NOT_A_NUMBER, NOT_AN_INTEGER, NOT_FINITE, OUT_OF_RANGE};

const DECIMAL: &str = "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[+-]?[0-9]+)?";
const SPECIAL: &str = "[+-]?(nan|inf|infinity)";

/// What to give DuckDB's own cast, so that it gives PostgreSQL's result.
pub(super) fn convert(value: &str, from: &Type, to: &Type, zone: &Zone) -> Sql {
    Ok(match (from, to) {
        _ if from == to => value.into(),
        (Type::Array(from), Type::Array(to)) => {
            format!("list_transform({value}, lambda element: {})", cast(&convert("element", from, to, zone)?, to))
        }
        // Its own cast pairs members by other rules.
        (Type::Struct(old), Type::Struct(new)) if let Some(positions) = member_pairs(old, new) => {
            let members = each(&positions.into_iter().zip(new).collect::<Vec<_>>(), |(position, (_, to))| {
                let Some((name, from)) = position.map(|position| &old[position]) else { return Ok(cast("NULL", to)) };
                Ok(cast(&convert(&member("element", name), from, to, zone)?, to))
            });
            let row = cast(&format!("row({})", members?.join(", ")), to);
            named(value, "element", &format!("CASE WHEN element IS NOT NULL THEN {row} END"))
        }
        (Type::Float4 | Type::Float8, Type::Numeric(_)) => {
            format!("printf('%.{}e', {})", if *from == Type::Float4 { 5 } else { 14 }, cast(value, &Type::Float8))
        }
        // Without room before the point it leaves out the leading zero.
        (Type::Numeric(numeric), Type::Text) => {
            cast(value, &Type::Numeric(Numeric::with_digits(numeric.digits() + 1, numeric.scale)))
        }
        (Type::Int2 | Type::Int4 | Type::Int8 | Type::Bool | Type::Time, Type::Text) => value.into(),
        (Type::Date | Type::Timestamp, Type::Text) => {
            format!("regexp_replace({}, ' [(]BC[)](.*)', '\\1 BC')", cast(value, &Type::Text))
        }
        (Type::Float4 | Type::Float8, Type::Text) => named(value, "number", &float_text(from)),
        (Type::Timestamptz, Type::Text) => named(value, "instant", &instant_text(zone)),
        (Type::Bytea, Type::Text) => format!("'\\x' || lower(hex({value}))"),
        (Type::Uuid, Type::Text) => {
            format!("regexp_replace(lower(hex({value})), '(.{{8}})(....)(....)(....)', '\\1-\\2-\\3-\\4-')")
        }
        (Type::Timestamptz, Type::Timestamp | Type::Date | Type::Time) => shift(value, zone, Shift::ToLocal),
        (Type::Timestamp | Type::Date, Type::Timestamptz) => shift(value, zone, Shift::ToUtc),
        // Its own cast also takes fractions, exponents and hexadecimal.
        (Type::Text, _) if to.is_integer() => checked(
            &format!("NOT regexp_full_match({value}, '[[:space:]]*[+-]?[0-9]+[[:space:]]*')"),
            NOT_AN_INTEGER,
            &format!("regexp_extract({value}, '-?[0-9]+')"),
        ),
        (Type::Text, Type::Bool | Type::Numeric(_) | Type::Float4 | Type::Float8) => {
            let word = format!("regexp_replace({value}, '^[[:space:]]+|[[:space:]]+$', '', 'g')");
            parsed(&ascii_lower(&word), to)
        }
        (Type::Text | Type::Struct(_) | Type::Map(..) | Type::Timestamptz, _) | (_, Type::Text | Type::Timestamptz) => {
            return Err(no_rendering(format_args!("the cast from {from} to {to}")));
        }
        _ => value.into(),
    })
}

fn ascii_lower(text: &str) -> String {
    format!("translate({text}, '{UPPERCASE}', '{LOWERCASE}')")
}

/// To a boolean, a `numeric` or a float.
fn parsed(word: &str, ty: &Type) -> String {
    let is = |pattern: &str| format!("regexp_full_match({word}, '{pattern}')");
    let number = cast(word, ty);
    let number = match ty {
        Type::Bool => {
            let (yes, no) = (is("t|tr|tru|true|y|ye|yes|on|1"), is("f|fa|fal|fals|false|n|no|of|off|0"));
            return checked(&format!("NOT {yes} AND NOT {no}"), NOT_A_BOOLEAN, &yes);
        }
        Type::Numeric(_) => checked(&is(SPECIAL), NOT_FINITE, &number),
        _ => checked(&format!("{} AND (isinf({number}) OR {number} = 0)", is("[^e]*[1-9].*")), OUT_OF_RANGE, &number),
    };
    checked(&format!("NOT {}", is(&format!("{DECIMAL}|{SPECIAL}"))), NOT_A_NUMBER, &number)
}

/// Of `number`. PostgreSQL turns to exponents sooner, and never prints digits that lie halfway between two floats.
fn float_text(ty: &Type) -> String {
    let plain_below = if *ty == Type::Float4 { "1e6" } else { "1e15" };
    let reads_back = |digits: &str| {
        let exponent = "CAST(split_part(text, 'e', 2) AS integer) - place + 1";
        format!("TRY_CAST({digits} || 'e' || ({exponent}) AS {ty}) = abs(number)")
    };
    let digits = "CAST(replace(split_part(text, 'e', 1), '.', '') AS bigint)";
    let just_above = reads_back(&format!("{digits} || '.{}1'", "0".repeat(24)));
    let just_below = reads_back(&format!("({digits} - 1) || '.{}'", "9".repeat(25)));
    format!(
        "CASE WHEN isnan(number) THEN 'NaN' WHEN isinf(number) THEN replace(CAST(number AS text), 'inf', 'Infinity') \
         WHEN abs(number) < {plain_below} THEN regexp_replace(CAST(number AS text), '[.]0$', '') \
         ELSE repeat('-', CAST(number < 0 AS integer)) || list_filter(\
         list_transform(range(17), lambda decimals: printf('%.' || decimals || 'e', CAST(abs(number) AS double))), \
         lambda text, place: {just_above} AND {just_below})[1] END"
    )
}

/// Of `instant`. The offset has minutes and seconds only where it needs them, and comes before the era.
fn instant_text(zone: &Zone) -> String {
    let offset = "(epoch_us(clock) - epoch_us(instant))";
    let digits = format!("regexp_replace(strftime(make_timestamp(abs({offset})), '%H:%M:%S'), '(:00)+$', '')");
    let text = format!("CAST(clock AS text) || CASE WHEN {offset} < 0 THEN '-' ELSE '+' END || {digits}");
    named(
        &shift("instant", zone, Shift::ToLocal),
        "clock",
        &format!("regexp_replace({text}, ' [(]BC[)](.*)', '\\1 BC')"),
    )
}
