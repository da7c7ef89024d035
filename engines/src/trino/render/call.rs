//! The table of scalar functions. It has no wildcard for a function, so a new one has to choose.

use datafusion::logical_expr::Operator;
use icepilot_router::Ineligible;
use icepilot_sql::{Call, DateField, Function};
use icepilot_types::Type;

use super::compare::compared;
use super::convert::convert;
use super::literal::{array, cast};
use super::zone::shift;
use super::{Arguments, Sql, bind, checked, float, interval, math, no_rendering, numeric, pattern, text, time};
use crate::render::raised::{NEGATIVE_ROOT, UNDEFINED_LOGARITHM};
use crate::render::zone::Shift;

pub(super) fn render(call: &Call, arguments: &Arguments) -> Sql {
    use Function as F;
    let ([a, b, c, _], name): (_, &str) = (arguments.first(), (&call.function).into());
    let plain = |name: &str| format!("{name}({})", arguments.sql.join(", "));
    let declined = || no_rendering(format_args!("{name} with these arguments"));
    let defined = |is_undefined: &str, error, function: &str| {
        bind("operand", [a], |[a]| checked(&format!("{a} {is_undefined}"), error, &format!("{function}({a})")))
    };
    let sql = match (&call.function, &call.parameters[..]) {
        (F::Fence, _) => return Ok(a.into()),
        (F::Convert(zone), types) => convert(a, &types[0], &call.result, zone)?,

        (F::Add, [Type::Interval, _]) => interval::combine(a, '+', b),
        (F::Subtract, [Type::Interval, _]) => interval::combine(a, '-', b),
        (F::Negate, [Type::Interval]) => interval::scale(a, "(-1)"),
        (F::Add, _) => math::arithmetic(call, a, '+', b),
        (F::Subtract, _) => math::arithmetic(call, a, '-', b),
        (F::Multiply, _) => math::arithmetic(call, a, '*', b),
        (F::Divide, _) => math::arithmetic(call, a, '/', b),
        (F::Modulo, _) => format!("{a} % {b}"),
        (F::Negate, _) => format!("- {a}"),
        (F::Round, [Type::Float8]) => float::round(a),
        (F::Round, [Type::Numeric(_)]) => numeric::round(a),
        (F::Abs | F::Round | F::Ceil | F::Floor, _) => plain(name),
        (F::Trunc, _) => plain("truncate"),
        (F::Sqrt, _) => defined("< 0", NEGATIVE_ROOT, "sqrt"),
        (F::Ln, _) => defined("<= 0", UNDEFINED_LOGARITHM, "ln"),
        (F::Log, _) => defined("<= 0", UNDEFINED_LOGARITHM, "log10"),
        (F::Exp, _) => float::exp(a),
        (F::Power, _) => float::power(a, b),
        (F::CanonicalFloat, _) => format!("{a} + {}", cast("0", &call.result)),

        (F::MakeDate, _) => time::make_date(a, b, c),
        (F::FromEpoch, _) => time::from_epoch(a),
        (F::AddDays, _) => format!("date_add('day', {b}, {a})"),
        (F::DaysBetween, _) => format!("date_diff('day', {b}, {a})"),
        (F::AddInterval, [Type::Timestamp, _]) => interval::add(arguments),
        (F::AddInterval, _) => return Err(declined()),
        (F::Elapsed, _) => interval::elapsed(&cast(a, &Type::Timestamp), &cast(b, &Type::Timestamp)),
        (F::ScaleInterval, _) => interval::scale(a, b),
        (F::IntervalMicros, _) => interval::length(a),
        (F::Extract(DateField::Day), [Type::Interval]) => format!("{a}[2]"),
        (F::Extract(_), [Type::Interval]) => interval::epoch(a),
        (F::Extract(field), types) => time::extract(*field, a, &types[0]).ok_or_else(declined)?,
        (F::DateTrunc(DateField::Microseconds), _) => a.into(),
        (F::DateTrunc(field), _) => format!("date_trunc('{}', {a})", <&str>::from(field)),
        (F::ToLocal(zone), _) => shift(a, zone, Shift::ToLocal),
        (F::ToUtc(zone), _) => shift(a, zone, Shift::ToUtc),
        (F::ToMicroseconds, _) => return Err(no_rendering("a column with nanoseconds")),

        (F::Lower, _) => text::lower(a),
        (F::Upper, _) => text::upper(a),
        (F::OctetLength, [Type::Text]) => format!("length(to_utf8({a}))"),
        (F::Length | F::OctetLength, _) => plain("length"),
        (F::Substring, _) => text::substring(arguments),
        (F::Left, _) => bind("cut", [a, b], |[a, n]| format!("substr({a}, 1, if({n} < 0, length({a}) + {n}, {n}))")),
        (F::Right, _) => text::right(a, b),
        (F::Btrim, _) => text::trim("BOTH", arguments),
        (F::Ltrim, _) => text::trim("LEADING", arguments),
        (F::Rtrim, _) => text::trim("TRAILING", arguments),
        (F::SplitPart, _) => text::split_part(a, b, c),
        (F::Replace, _) => text::replace(a, b, c),
        (F::Repeat, _) => text::repeat(a, b),
        (F::Lpad | F::Rpad, _) => text::pad(name, a, b, c),
        (F::Strpos | F::Reverse | F::Translate | F::StartsWith, _) => plain(name),
        (F::Md5, [Type::Text]) => format!("lower(to_hex(md5(to_utf8({a}))))"),
        (F::Md5, _) => format!("lower(to_hex(md5({a})))"),

        (F::Coalesce, [_]) => a.into(),
        (F::Coalesce, _) => plain(name),
        (F::Greatest, _) => extreme(Operator::Gt, arguments, &call.result).ok_or_else(declined)?,
        (F::Least, _) => extreme(Operator::Lt, arguments, &call.result).ok_or_else(declined)?,

        (F::MakeArray, _) => array(&arguments.sql),
        (F::MakeStruct, _) => plain("ROW"),
        // Its errors for bad keys don't tell themselves from its own limits.
        (F::MakeMap, _) => return Err(declined()),
        (F::Element, _) => bind("indexed", [a, b], |[a, b]| format!("if({b} > 0, element_at({a}, {b}))")),
        (F::Member(position), _) => format!("{a}[{}]", position + 1),
        (F::Lookup, [_, key]) if key.is_nested() || key.is_float() => return Err(declined()),
        (F::Lookup, _) => plain("element_at"),
        (F::MapKeys | F::MapValues | F::Cardinality, _) => plain(name),
        (F::IsElement, _) => super::array::any(b, Operator::Eq, a),

        (F::Array(function), types) => super::array::render(*function, types, arguments).ok_or_else(declined)?,
        (F::Format(function), _) => time::format(function, call, arguments).ok_or_else(declined)?,
        (F::Json(function), _) => text::json(function, call, arguments).ok_or_else(|| no_rendering("reading JSON"))?,
        (F::Math(function), _) => math::render(*function, call, arguments),
        (F::Pattern(function, regex), _) => pattern::render(*function, regex, arguments).ok_or_else(declined)?,
        (F::Text(function), _) => text::render(*function, call, arguments).ok_or_else(declined)?,
        (F::Time(function), _) => interval::render(*function, arguments).ok_or_else(declined)?,
        // Checks repeat their operands, and each repetition would have a value of its own.
        (F::Volatile(_), _) => return Err(no_rendering("a volatile function")),
        (F::Catalog(_), _) => return Err(no_rendering("a function of the system catalogs")),
        (F::Hash(_), _) => return Err(Ineligible("its list of queries would show the key of a hash mask".into())),
    };
    Ok(cast(&sql, &call.result))
}

/// Its own give NULL if any argument is.
fn extreme(beats: Operator, arguments: &Arguments, ty: &Type) -> Option<String> {
    let choice = format!("if(best IS NULL OR {}, other, best)", compared("other", beats, "best", ty)?);
    Some(format!("reduce({}, {}, (best, other) -> {choice}, best -> best)", array(&arguments.sql), cast("NULL", ty)))
}
