//! Casts that can round or fail.

use icepilot_types::{Type, Zone, member_pairs};

use super::literal::cast;
use super::time::{clock_text, micros_of_day, time_text};
use super::zone::shift;
use super::{Sql, bind, checked, each, fail, float, named, no_rendering, text};
use crate::render::raised::{NOT_A_BOOLEAN, NOT_A_NUMBER, NOT_AN_INTEGER, NOT_FINITE, OUT_OF_RANGE};
use crate::render::zone::Shift;
use crate::trino::errors::UNFAITHFUL;

const DECIMAL: &str = "[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)(e[+-]?[0-9]+)?";
const SPECIAL: &str = "[+-]?(nan|inf|infinity)";
const SPACES: &str = r"U&'\0009\000A\000B\000C\000D '";

/// What to give Trino's own cast, so that it gives PostgreSQL's result.
pub(super) fn convert(value: &str, from: &Type, to: &Type, zone: &Zone) -> Sql {
    Ok(match (from, to) {
        _ if from == to => value.into(),
        (Type::Array(from), Type::Array(to)) => {
            format!("transform({value}, element -> {})", cast(&convert("element", from, to, zone)?, to))
        }
        (Type::Struct(old), Type::Struct(new)) if let Some(positions) = member_pairs(old, new) => {
            let members = each(&positions.into_iter().zip(new).collect::<Vec<_>>(), |(position, (_, to))| {
                let Some(position) = position else { return Ok(cast("NULL", to)) };
                Ok(cast(&convert(&format!("element[{}]", position + 1), &old[*position].1, to, zone)?, to))
            });
            named(value, "element", &format!("if(element IS NOT NULL, ROW({}))", members?.join(", ")))
        }
        (_, Type::Text) if let Some(text) = as_text(value, from, zone) => text,
        (Type::Text, _) if to.is_number() || *to == Type::Bool => {
            named(&text::lower(&format!("trim(BOTH {SPACES} FROM {value})")), "word", &parsed(to))
        }
        (Type::Float4 | Type::Float8, Type::Numeric(_)) => float::to_numeric(value, from, to),
        (Type::Float4 | Type::Float8, _) if to.is_integer() => {
            cast(&float::round(&cast(value, &Type::Float8)), &Type::Int8)
        }
        (Type::Float8, Type::Float4) => bind("wide", [value], |[wide]| {
            let narrow = cast(wide, to);
            let is_lost = format!("is_infinite({narrow}) AND is_finite({wide}) OR {narrow} = 0 AND {wide} <> 0");
            checked(&is_lost, OUT_OF_RANGE, &narrow)
        }),
        // Its own cast rounds the digits and then the quotient.
        (Type::Numeric(numeric), _) if to.is_float() && (numeric.precision > 15 || *to == Type::Float4) => {
            cast(value, &Type::Text)
        }
        _ if from.is_number() && to.is_number() => value.into(),
        (Type::Bool, Type::Int4) | (Type::Int4, Type::Bool) => value.into(),
        (Type::Timestamp, Type::Date) | (Type::Date, Type::Timestamp) => value.into(),
        (Type::Timestamp, Type::Time) => micros_of_day(value),
        (Type::Timestamptz, Type::Timestamp | Type::Date | Type::Time) => {
            convert(&shift(value, zone, Shift::ToLocal), &Type::Timestamp, to, zone)?
        }
        (Type::Timestamp | Type::Date, Type::Timestamptz) => shift(value, zone, Shift::ToUtc),
        _ => return Err(no_rendering(format_args!("the cast from {from} to {to}"))),
    })
}

fn as_text(value: &str, ty: &Type, zone: &Zone) -> Option<String> {
    Some(match ty {
        Type::Bool | Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_) | Type::Uuid => value.into(),
        Type::Text | Type::Json | Type::Jsonb => value.into(),
        Type::Float4 | Type::Float8 => float::to_text(value, ty),
        Type::Bytea => format!(r"'\x' || lower(to_hex({value}))"),
        Type::Time => time_text(value),
        Type::Date | Type::Timestamp | Type::Timestamptz => clock_text(value, ty, zone),
        Type::Interval | Type::Array(_) | Type::Struct(_) | Type::Map(..) | Type::Catalog(_) => return None,
    })
}

/// Of `word`, to a boolean or a number. Its own casts take other spellings, and fail alike on bad and on large ones.
fn parsed(ty: &Type) -> String {
    let is = |pattern: &str| format!(r"regexp_like(word, '\A(?:{pattern})\z')");
    let number = cast("word", ty);
    let number = match ty {
        Type::Bool => {
            let (yes, no) = (is("t|tr|tru|true|y|ye|yes|on|1"), is("f|fa|fal|fals|false|n|no|of|off|0"));
            return checked(&format!("NOT {yes} AND NOT {no}"), NOT_A_BOOLEAN, &yes);
        }
        _ if ty.is_integer() => return checked(&format!("NOT {}", is("[+-]?[0-9]+")), NOT_AN_INTEGER, &number),
        // It would write out all the zeros that an exponent stands for.
        Type::Numeric(_) => format!(
            "CASE WHEN {} THEN {} WHEN {} THEN {} ELSE {number} END",
            is(SPECIAL),
            fail(NOT_FINITE),
            is(".*e[+-]?[0-9]{4,}"),
            fail(UNFAITHFUL)
        ),
        _ => {
            let special = "if(word LIKE '%nan', nan(), if(word LIKE '-%', -infinity(), infinity()))";
            let is_lost = format!("{} AND (is_infinite({number}) OR {number} = 0)", is("[^e]*[1-9].*"));
            format!("if({}, {}, {})", is(SPECIAL), cast(special, ty), checked(&is_lost, OUT_OF_RANGE, &number))
        }
    };
    checked(&format!("NOT {}", is(&format!("{DECIMAL}|{SPECIAL}"))), NOT_A_NUMBER, &number)
}
