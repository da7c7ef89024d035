//! The table of scalar functions. It has no wildcard for a function, so a new one has to choose.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use icepilot_sql::{Call, DateField, Function, HashKey};
use icepilot_types::{Numeric, Type};

use super::convert::convert;
use super::divide::{NARROW_PRECISION, divide};
use super::literal::{cast, check_type, quoted};
use super::zone::{Shift, shift};
use super::{
    Arguments, Dialect, Renderer, Secrets, Sql, array, checked, each, math, no_rendering, pattern, strict, text, time,
};
use crate::render::raised::{
    NEGATIVE_LENGTH, NEGATIVE_ROOT, TIME_OUT_OF_RANGE, TOO_LONG, UNDEFINED_LOGARITHM, UNDEFINED_POWER, ZERO_POSITION,
};

pub(super) const LOWERCASE: &str = "abcdefghijklmnopqrstuvwxyz";
pub(super) const UPPERCASE: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
/// In the epoch of an interval, its year has 360 days and PostgreSQL's has 365.25.
const YEAR_BEYOND_360_DAYS_MICROS: i64 = 453_600_000_000;
/// PostgreSQL rounds seconds to microseconds after it has moved to its own epoch.
const YEAR_2000: i64 = 946_684_800;

impl Renderer<'_> {
    pub(super) fn function(&self, call: &Call, arguments: &[Expr]) -> Sql {
        use Function as F;
        call.parameters.iter().chain([&call.result]).try_for_each(check_type)?;
        let rendered = each(arguments, |argument| self.expr(argument))?;
        let [a, b, c] = &[0, 1, 2].map(|position| rendered.get(position).cloned().unwrap_or_default());
        let name: &str = (&call.function).into();
        let plain = |name: &str| format!("{name}({})", rendered.join(", "));
        let constant = |position: usize| arguments.get(position).and_then(Expr::as_literal);
        let integer = |position: usize| match constant(position) {
            Some(ScalarValue::Int32(value)) => *value,
            _ => None,
        };
        let is_filled = |position: usize| {
            constant(position).and_then(|text| text.try_as_str()?).is_some_and(|text| !text.is_empty())
        };
        let declined = || Err(no_rendering(format_args!("{name} with these arguments")));
        let given = Arguments { exprs: arguments, sql: rendered.clone() };
        let family = |sql: Option<String>| sql.map_or_else(declined, Ok);
        let sql = match (&call.function, &call.parameters[..]) {
            (F::Fence, _) => return Ok(a.clone()),
            (F::Convert(zone), types) => convert(a, &types[0], &call.result, zone)?,
            (function @ (F::Add | F::Subtract | F::Multiply), _) if call.result.is_float() => {
                let operator = if *function == F::Add {
                    '+'
                } else if *function == F::Subtract {
                    '-'
                } else {
                    '*'
                };
                math::in_range(function, a, b, |a, b| format!("{a} {operator} {b}"))
            }
            (F::Add | F::AddDays | F::AddInterval, _) => format!("{a} + {b}"),
            (F::Subtract | F::DaysBetween, _) => format!("{a} - {b}"),
            (F::Multiply, [Type::Numeric(x), Type::Numeric(y)]) if x.precision + y.precision > NARROW_PRECISION => {
                format!(
                    "{} * {b}",
                    cast(a, &Type::Numeric(Numeric { precision: x.precision.max(NARROW_PRECISION + 1), ..*x }))
                )
            }
            (F::Multiply | F::ScaleInterval, _) => format!("{a} * {b}"),
            (F::Divide | F::Modulo, _) => divide(call, a, b, constant(1)),
            (F::Negate, _) => format!("- {a}"),
            (F::Round, [Type::Float8]) => format!("round_even({a}, 0)"),
            (F::Abs | F::Round | F::Trunc | F::Ceil | F::Floor, _) => plain(name),
            (F::Exp, _) => math::in_range(&F::Exp, "CAST(1 AS double)", a, |_, power| format!("exp({power})")),
            (F::Sqrt, _) => checked(&format!("{a} < 0"), NEGATIVE_ROOT, &plain(name)),
            (F::Ln | F::Log, _) => checked(&format!("{a} <= 0"), UNDEFINED_LOGARITHM, &plain(name)),
            (F::Power, _) => {
                let power = math::in_range(&F::Power, a, b, |a, b| format!("power({a}, {b})"));
                checked(&format!("{a} = 0 AND {b} < 0 OR {a} < 0 AND {b} <> trunc({b})"), UNDEFINED_POWER, &power)
            }
            (F::CanonicalFloat, _) => format!("{a} + {}", cast("0", &call.result)),

            (F::Elapsed, _) => format!("{} - {}", cast(a, &Type::Timestamp), cast(b, &Type::Timestamp)),
            (F::Extract(DateField::Epoch), [Type::Interval]) => {
                format!("epoch_us({a}) + date_part('year', {a}) * {YEAR_BEYOND_360_DAYS_MICROS}")
            }
            (F::Extract(field @ (DateField::Year | DateField::IsoYear)), _) => {
                // It counts a year 0.
                let year = format!("date_part('{}', {a})", <&str>::from(field));
                format!("{year} - CAST({year} <= 0 AS integer)")
            }
            (F::Extract(DateField::Epoch) | F::IntervalMicros, _) => plain("epoch_us"),
            (F::Extract(field), _) => format!("date_part('{}', {a})", <&str>::from(field)),
            (F::DateTrunc(field), _) => format!("date_trunc('{}', {a})", <&str>::from(field)),
            (F::ToLocal(zone) | F::ToUtc(zone), _) if zone.is_utc() => a.clone(),
            (F::ToLocal(zone), _) => shift(a, zone, Shift::ToLocal),
            (F::ToUtc(zone), _) => shift(a, zone, Shift::ToUtc),
            (F::MakeDate, _) => {
                let date = format!("make_date({a} + CAST({a} < 0 AS integer), {b}, {c})");
                strict(&rendered, &checked(&format!("{a} = 0"), TIME_OUT_OF_RANGE, &date))
            }
            (F::FromEpoch, _) => checked(
                &format!("{a} < -210866803200 OR {a} >= 9.2e12"),
                TIME_OUT_OF_RANGE,
                &format!("make_timestamp(CAST(({a} - {YEAR_2000}) * 1e6 AS bigint) + {YEAR_2000}000000)"),
            ),

            (F::ToMicroseconds, [Type::Timestamp]) => {
                format!("make_timestamp(epoch_ns({a}) // 1000 - CAST(epoch_ns({a}) % 1000 < 0 AS bigint))")
            }
            (F::ToMicroseconds, _) => return Err(no_rendering("a column with nanoseconds")),

            (F::Lower, _) => ascii_case(a, name, UPPERCASE, LOWERCASE),
            (F::Upper, _) => ascii_case(a, name, LOWERCASE, UPPERCASE),
            (F::OctetLength, [Type::Text]) => plain("strlen"),
            (F::Btrim, _) => plain("trim"),
            (F::Substring, _) => match (integer(1), integer(2)) {
                (Some(start), None) if arguments.len() == 2 => format!("substring({a}, {})", start.max(1)),
                (Some(start), Some(length @ 0..)) => {
                    format!(
                        "substring({a}, {}, {})",
                        start.max(1),
                        length.saturating_add(start.min(1).saturating_sub(1)).max(0)
                    )
                }
                _ if arguments.len() == 2 => format!("substring({a}, {})", at_least(b, 1)),
                _ => {
                    let length = format!("greatest(CAST({c} AS bigint) + least({b}, 1) - 1, 0)");
                    let part = format!("substring({a}, greatest({b}, 1), {length})");
                    strict(&rendered, &checked(&format!("{c} < 0"), NEGATIVE_LENGTH, &part))
                }
            },
            (F::SplitPart, _) if is_filled(1) && integer(2).is_some_and(|position| position != 0) => plain(name),
            (F::Lpad | F::Rpad, _) if is_filled(2) && matches!(integer(1), Some(0..=10_000)) => plain(name),
            (F::SplitPart, _) => {
                let part = format!("CASE WHEN {b} <> '' THEN {} WHEN {c} IN (1, -1) THEN {a} ELSE '' END", plain(name));
                strict(&rendered, &checked(&format!("{c} = 0"), ZERO_POSITION, &part))
            }
            (F::Lpad | F::Rpad, _) => {
                let length = format!("greatest({b}, 0)");
                let padded = format!("CASE WHEN {c} = '' THEN left({a}, {length}) ELSE {name}({a}, {length}, {c}) END");
                strict(&rendered, &checked(&format!("{b} > 10000"), TOO_LONG, &padded))
            }
            (F::Repeat, _) => {
                checked(&format!("strlen({a}) * (CAST({b} AS bigint) - 1) > 200000"), TOO_LONG, &plain(name))
            }
            // Its own keeps combining marks with their letters.
            (F::Reverse, _) => format!("array_to_string(list_reverse(string_split({a}, '')), '')"),
            (F::Length | F::OctetLength | F::Left | F::Right | F::Ltrim | F::Rtrim | F::Strpos, _) => plain(name),
            (F::Replace | F::Translate | F::StartsWith | F::Md5 | F::Coalesce | F::Greatest | F::Least, _) => {
                plain(name)
            }

            (F::Element, _) => format!("CASE WHEN {b} > 0 THEN list_extract({a}, {b}) END"),
            (F::MakeArray, _) => plain("list_value"),
            (F::MakeStruct, _) => plain("row"),
            // Its errors for bad keys don't tell themselves from those for bad files.
            (F::MakeMap, _) => return declined(),
            (F::Member(position), [Type::Struct(members)]) => member(a, &members[*position].0),
            (F::Member(_), _) => return declined(),
            (F::Lookup, _) => plain("map_extract_value"),
            (F::MapKeys | F::MapValues, _) | (F::Cardinality, [Type::Map(..)]) => plain(name),
            (F::Cardinality, _) => plain("len"),
            (F::IsElement, _) => format!(
                "CASE WHEN list_contains({b}, {a}) THEN true \
                 WHEN len({b}) = 0 OR {a} IS NOT NULL AND len({b}) = list_count({b}) THEN false END"
            ),
            (F::Hash(key), _) => self.hash(key, a, &call.result),

            (F::Pattern(function, regex), _) => family(pattern::render(*function, regex, &given))?,
            (F::Array(function), _) => family(array::render(*function, &given))?,
            (F::Math(function), _) => family(math::render(*function, call, &given))?,
            (F::Text(function), _) => family(text::render(*function, call, &given))?,
            (F::Time(function), _) => family(time::render(*function, &given))?,
            (F::Format(function), _) => family(time::format(function, call, &given))?,
            (F::Catalog(_), _) => return Err(no_rendering("a catalog function")),
            (F::Json(_), _) => return Err(no_rendering("JSON")),
            // Checks repeat their operands, and each repetition would have a value of its own.
            (F::Volatile(_), _) => return Err(no_rendering("a volatile function")),
        };
        Ok(cast(&sql, &call.result))
    }

    fn hash(&self, key: &HashKey, value: &str, ty: &Type) -> String {
        let [inner, outer] =
            key.pads().map(|pad| if self.secrets == Secrets::Included { hex::encode(pad) } else { "…".into() });
        let hash = format!(
            "sha256(unhex('{outer}') || unhex(sha256(unhex('{inner}') || encode({}))))",
            cast(value, &Type::Text)
        );
        match HashKey::digits_for(ty).filter(|_| ty.is_integer()) {
            Some(digits) => format!("'0x' || left({hash}, {digits})"),
            None => hash,
        }
    }
}

pub(super) fn member(row: &str, name: &str) -> String {
    format!("struct_extract({row}, {})", quoted(name))
}

/// Unlike `greatest`, it keeps a NULL.
fn at_least(value: &str, least: i32) -> String {
    format!("CASE WHEN {value} < {least} THEN {least} ELSE {value} END")
}

/// Its own function is faster, but right only for text that is all ASCII.
fn ascii_case(text: &str, function: &str, from: &str, to: &str) -> String {
    format!(
        "CASE WHEN strlen({text}) = length({text}) THEN {function}({text}) ELSE translate({text}, '{from}', '{to}') END"
    )
}
