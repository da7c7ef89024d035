//! The table of scalar functions. It has no wildcard for a function, so a new one has to choose.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use icepilot_sql::{Call, DateField, Function, HashKey};
use icepilot_types::{Numeric, Type, member_pairs};

use super::literal::{cast, check_type, quoted};
use super::{Renderer, Secrets, Sql, each, no_rendering};
use crate::duckdb::errors::{
    DIVISION_BY_ZERO, NEGATIVE_ROOT, NOT_AN_INTEGER, Raised, UNDEFINED_LOGARITHM, UNDEFINED_POWER,
};

const LOWERCASE: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPERCASE: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
/// Up to this precision DuckDB keeps a decimal in 64 bits, and fails rather than widen a product past it.
const NARROW_PRECISION: u8 = 18;
/// Each decimal of a divisor takes a digit from the 128 bits that hold the dividend.
const MAX_DIVISOR_SCALE: u8 = 8;
/// In the epoch of an interval, its year has 360 days and PostgreSQL's has 365.25.
const YEAR_BEYOND_360_DAYS_MICROS: i64 = 453_600_000_000;

impl Renderer<'_> {
    pub(super) fn call(&self, call: &Call, arguments: &[Expr]) -> Sql {
        use Function as F;
        call.parameters.iter().chain([&call.result]).try_for_each(check_type)?;
        let rendered = each(arguments, |argument| self.expr(argument))?;
        let (a, b) = (&rendered[0], &rendered[rendered.len().min(2) - 1]);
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
        let sql = match (&call.function, &call.parameters[..]) {
            (F::Fence, _) => return Ok(a.clone()),
            (F::Convert(_), types) => convert(a, &types[0], &call.result)?,
            (F::Add | F::AddDays | F::AddInterval, _) => format!("{a} + {b}"),
            (F::Subtract | F::DaysBetween, _) => format!("{a} - {b}"),
            (F::Multiply, [Type::Numeric(x), Type::Numeric(y)]) if x.precision + y.precision > NARROW_PRECISION => {
                format!(
                    "{} * {b}",
                    cast(a, &Type::Numeric(Numeric { precision: x.precision.max(NARROW_PRECISION + 1), ..*x }))
                )
            }
            (F::Multiply | F::ScaleInterval, _) => format!("{a} * {b}"),
            (F::Divide, [_, Type::Numeric(divisor)]) if divisor.scale > MAX_DIVISOR_SCALE => return declined(),
            (F::Divide | F::Modulo, _) => divide(call, a, b, constant(1)),
            (F::Negate, _) => format!("- {a}"),
            (F::Round, [Type::Float8]) => format!("round_even({a}, 0)"),
            (F::Abs | F::Round | F::Trunc | F::Ceil | F::Floor | F::Exp, _) => plain(name),
            (F::Sqrt, _) => checked(&format!("{a} < 0"), NEGATIVE_ROOT, &plain(name)),
            (F::Ln | F::Log, _) => checked(&format!("{a} <= 0"), UNDEFINED_LOGARITHM, &plain(name)),
            (F::Power, _) => {
                checked(&format!("{a} = 0 AND {b} < 0 OR {a} < 0 AND {b} <> trunc({b})"), UNDEFINED_POWER, &plain(name))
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
            // Its rules for zones come from another database than ours.
            (F::ToLocal(zone) | F::ToUtc(zone), _) => {
                return Err(no_rendering(format_args!("time zone {}", zone.name())));
            }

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
                _ => return declined(),
            },
            (F::SplitPart, _) if is_filled(1) && integer(2).is_some_and(|position| position != 0) => plain(name),
            (F::Lpad | F::Rpad, _) if is_filled(2) && matches!(integer(1), Some(0..=10_000)) => plain(name),
            (F::Length | F::OctetLength | F::Left | F::Right | F::Ltrim | F::Rtrim | F::Strpos, _) => plain(name),
            (F::Replace | F::Translate | F::StartsWith | F::Md5 | F::Coalesce | F::Greatest | F::Least, _) => {
                plain(name)
            }
            // Its `reverse` keeps combining marks with their letters.
            (F::SplitPart | F::Lpad | F::Rpad | F::Reverse, _) => return declined(),
            (F::Repeat | F::MakeDate | F::FromEpoch, _) => return declined(),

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

/// What to give DuckDB's own cast, so that it gives PostgreSQL's result.
fn convert(value: &str, from: &Type, to: &Type) -> Sql {
    Ok(match (from, to) {
        _ if from == to => value.into(),
        (Type::Array(from), Type::Array(to)) => {
            format!("list_transform({value}, lambda element: {})", cast(&convert("element", from, to)?, to))
        }
        // Its own cast pairs members by other rules.
        (Type::Struct(old), Type::Struct(new)) if let Some(positions) = member_pairs(old, new) => {
            let members = each(&positions.into_iter().zip(new).collect::<Vec<_>>(), |(position, (_, to))| {
                let Some((name, from)) = position.map(|position| &old[position]) else { return Ok(cast("NULL", to)) };
                Ok(cast(&convert(&member("element", name), from, to)?, to))
            });
            let row = cast(&format!("row({})", members?.join(", ")), to);
            // The list of one gives the value a name, so that its text isn't repeated for each member.
            format!("list_transform([{value}], lambda element: CASE WHEN element IS NOT NULL THEN {row} END)[1]")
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
        // Its own cast also takes fractions, exponents and hexadecimal.
        (Type::Text, _) if to.is_integer() => checked(
            &format!("NOT regexp_full_match({value}, '[[:space:]]*[+-]?[0-9]+[[:space:]]*')"),
            NOT_AN_INTEGER,
            &format!("regexp_extract({value}, '-?[0-9]+')"),
        ),
        (Type::Text | Type::Struct(_) | Type::Map(..) | Type::Timestamptz, _) | (_, Type::Text | Type::Timestamptz) => {
            return Err(no_rendering(format_args!("the cast from {from} to {to}")));
        }
        _ => value.into(),
    })
}

fn member(row: &str, name: &str) -> String {
    format!("struct_extract({row}, {})", quoted(name))
}

fn divide(call: &Call, a: &str, b: &str, divisor: Option<&ScalarValue>) -> String {
    let result = match (&call.parameters[..], &call.result) {
        _ if call.function == Function::Modulo => format!("{a} % {b}"),
        // It divides decimals as floats, so the unscaled integers are divided instead.
        ([Type::Numeric(x), Type::Numeric(y)], Type::Numeric(quotient)) => {
            let shift = usize::from(quotient.scale + y.scale - x.scale);
            let (n, d) =
                (format!("({} * CAST('1{}' AS hugeint))", unscaled(a, *x), "0".repeat(shift)), unscaled(b, *y));
            let unit =
                cast(&format!("'1e-{}'", quotient.scale), &Type::Numeric(Numeric::with_digits(1, quotient.scale)));
            format!("CAST(({n} + sign({a}) * (abs({d}) // 2)) // {d} AS decimal(38, 0)) * {unit}")
        }
        (_, ty) if ty.is_float() => format!("{a} / {b}"),
        _ => format!("{a} // {b}"),
    };
    let is_nonzero = |value: &ScalarValue| {
        let as_float = value.cast_to(&Type::Float8.to_arrow());
        matches!(as_float, Ok(ScalarValue::Float64(Some(number))) if number != 0.0)
    };
    match (divisor.is_some_and(is_nonzero), call.result.is_float()) {
        (true, _) => result,
        (false, true) => checked(&format!("{b} = 0 AND NOT isnan({a})"), DIVISION_BY_ZERO, &result),
        (false, false) => checked(&format!("{b} = 0 AND {a} IS NOT NULL"), DIVISION_BY_ZERO, &result),
    }
}

fn unscaled(value: &str, numeric: Numeric) -> String {
    let digits = match numeric.scale {
        0 => value.into(),
        scale if numeric.precision + scale < Numeric::MAX_PRECISION => {
            format!(
                "{value} * CAST('1{}' AS decimal({}, 0))",
                "0".repeat(scale.into()),
                (scale + 1).max(NARROW_PRECISION + 1)
            )
        }
        _ => format!("replace({}, '.', '')", cast(value, &Type::Text)),
    };
    format!("CAST({digits} AS hugeint)")
}

fn checked(condition: &str, error: Raised, result: &str) -> String {
    format!("CASE WHEN {condition} THEN error('{}') ELSE {result} END", error.1)
}

/// Its own function is faster, but right only for text that is all ASCII.
fn ascii_case(text: &str, function: &str, from: &str, to: &str) -> String {
    format!(
        "CASE WHEN strlen({text}) = length({text}) THEN {function}({text}) ELSE translate({text}, '{from}', '{to}') END"
    )
}
