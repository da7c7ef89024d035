//! The table of scalar functions. It has no wildcard for a function, so a new one has to choose.

use icepilot_sql::{Call, DateField, Function, HashKey};
use icepilot_types::Type;

use super::convert::convert;
use super::divide::divide;
use super::math::{in_range, power, to_whole};
use super::zone::shift;
use super::{
    Arguments, Renderer, Secrets, Sql, array, cast, check_type, checked, identifier, interval, math, no_rendering,
    pattern, text, time, with,
};
use crate::render::raised::{NEGATIVE_ROOT, TOO_LONG, UNDEFINED_LOGARITHM};
use crate::render::zone::Shift;

impl Renderer<'_> {
    pub(super) fn function(&self, call: &Call, arguments: &Arguments) -> Sql {
        use Function as F;
        call.parameters.iter().chain([&call.result]).try_for_each(check_type)?;
        let ([a, b, c, _], ty) = (arguments.first(), &call.result);
        let name: &str = (&call.function).into();
        let plain = |name: &str| format!("{name}({})", arguments.sql.join(", "));
        let declined = || Err(no_rendering(format_args!("{name} with these arguments")));
        let family = |sql: Option<String>| sql.map_or_else(declined, Ok);
        let arithmetic = |operator: char| match ty {
            Type::Interval => interval::combined(a, operator, b),
            _ if ty.is_float() => {
                with("floats", [a, b], |[a, b]| in_range(&call.function, a, b, &format!("({a} {operator} {b})")))
            }
            _ => format!("{a} {operator} {b}"),
        };
        let logarithm = |name: &str| {
            with("x", [a], |[x]| checked(&format!("{x} <= 0"), UNDEFINED_LOGARITHM, &format!("{name}({x})")))
        };
        let sql = match (&call.function, &call.parameters[..]) {
            (F::Fence, _) => return Ok(a.into()),
            (F::Convert(zone), types) => convert(a, &types[0], ty, zone)?,
            (F::Add, _) => arithmetic('+'),
            (F::Subtract, _) => arithmetic('-'),
            (F::Multiply, _) => arithmetic('*'),
            (F::Divide, _) => family(divide(call, a, b))?,
            (F::Modulo, _) => format!("{a} % {b}"),
            (F::Negate, [Type::Interval]) => interval::times(a, "-1"),
            (F::Negate, _) => format!("- {a}"),
            (F::Abs, _) => plain(name),
            (F::Round | F::Trunc | F::Ceil | F::Floor, _) => to_whole(&call.function, a, ty),
            (F::Sqrt, _) => with("x", [a], |[x]| checked(&format!("{x} < 0"), NEGATIVE_ROOT, &format!("sqrt({x})"))),
            (F::Ln, _) => logarithm("ln"),
            (F::Log, _) => logarithm("log10"),
            (F::Exp, _) => with("x", [a], |[x]| in_range(&F::Exp, "1D", x, &format!("exp({x})"))),
            (F::Power, _) => power(a, b),
            (F::CanonicalFloat, _) => format!("{a} + {}", cast("0", ty)),

            (F::MakeDate, _) => time::make_date(a, b, c),
            (F::FromEpoch, _) => time::from_epoch(a),
            (F::AddDays, _) => time::add_days(a, b),
            (F::DaysBetween, _) => plain("datediff"),
            (F::AddInterval, [Type::Timestamp, _]) => interval::add_to(a, b),
            (F::AddInterval, _) => return declined(),
            (F::Elapsed, _) => interval::elapsed(a, b),
            (F::ScaleInterval, _) => interval::times(a, b),
            (F::IntervalMicros, _) => interval::length(a),
            (F::Extract(field), [Type::Interval]) => interval::extract(*field, a),
            (F::Extract(field), types) => time::extract(*field, a, &types[0]),
            (F::DateTrunc(DateField::Microseconds), _) => a.into(),
            (F::DateTrunc(field), _) => {
                format!("date_trunc('{}', {})", <&str>::from(field), cast(a, &Type::Timestamptz))
            }
            (F::ToLocal(zone), _) => shift(a, zone, Shift::ToLocal),
            (F::ToUtc(zone), _) => shift(a, zone, Shift::ToUtc),
            (F::ToMicroseconds, _) => return Err(no_rendering("a column with nanoseconds")),

            (F::Lower, _) => text::lower(a),
            (F::Upper, _) => text::upper(a),
            (F::Substring, _) => text::substring(arguments),
            (F::Left, _) => with("cut", [a, b], |[a, b]| format!("left({a}, if({b} < 0, length({a}) + {b}, {b}))")),
            (F::Right, _) => with("cut", [a, b], |[a, b]| format!("right({a}, if({b} < 0, length({a}) + {b}, {b}))")),
            (F::Ltrim | F::Rtrim, [_, _]) => {
                format!("trim({} {b} FROM {a})", if call.function == F::Ltrim { "LEADING" } else { "TRAILING" })
            }
            (F::Strpos, _) => plain("instr"),
            (F::StartsWith, _) => plain("startswith"),
            (F::Repeat, _) => with("repeated", [a, b], |[a, b]| {
                checked(&format!("octet_length({a}) * ({b} - 1L) > 200000"), TOO_LONG, &format!("repeat({a}, {b})"))
            }),
            (F::Lpad | F::Rpad, _) => with("padded", [a, b, c], |[a, b, c]| {
                let is_long = format!("{b} > 10000 AND {a} IS NOT NULL AND {c} IS NOT NULL");
                checked(&is_long, TOO_LONG, &format!("{name}({a}, if({b} < 0, 0, {b}), {c})"))
            }),
            (F::Length | F::OctetLength | F::Btrim | F::Ltrim | F::Rtrim | F::SplitPart, _) => plain(name),
            (F::Replace | F::Reverse | F::Translate | F::Md5, _) => plain(name),
            (F::Coalesce | F::Greatest | F::Least, [_]) => a.into(),
            (F::Coalesce | F::Greatest | F::Least, _) => plain(name),

            (F::MakeArray, _) => plain("array"),
            (F::MakeStruct, _) => plain("struct"),
            // Whether it takes a key twice is up to the cluster.
            (F::MakeMap, _) => return declined(),
            (F::Element, _) => format!("get({a}, greatest({b}, 0) - 1)"),
            (F::Member(position), [Type::Struct(members)]) => format!("{a}.{}", identifier(&members[*position].0)),
            (F::Member(_), _) => return declined(),
            (F::Lookup, _) => plain("try_element_at"),
            (F::MapKeys | F::MapValues | F::Cardinality, _) => plain(name),
            (F::IsElement, _) => with("sought", [a, b], |[a, b]| format!("exists({b}, held -> held = {a})")),
            (F::Hash(key), _) => self.hash(key, a, ty),

            (F::Array(function), _) => array::render(*function, arguments),
            (F::Format(function), _) => family(time::format(function, call, arguments))?,
            (F::Math(function), _) => math::render(*function, call, arguments),
            (F::Pattern(function, regex), _) => family(pattern::render(*function, regex, arguments))?,
            (F::Text(function), _) => family(text::render(*function, call, arguments))?,
            (F::Time(function), _) => family(interval::render(*function, arguments))?,
            (F::Json(_), _) => return Err(no_rendering("JSON")),
            (F::Catalog(_), _) => return Err(no_rendering("a function of the system catalog")),
            // Checks repeat their operands, and each repetition would have a value of its own.
            (F::Volatile(_), _) => return Err(no_rendering("a volatile function")),
        };
        Ok(cast(&sql, ty))
    }

    fn hash(&self, key: &HashKey, value: &str, ty: &Type) -> String {
        let [inner, outer] =
            key.pads().map(|pad| if self.secrets == Secrets::Included { hex::encode(pad) } else { "…".into() });
        let bytes = cast(&cast(value, &Type::Text), &Type::Bytea);
        let hash = format!("sha2(X'{outer}' || unhex(sha2(X'{inner}' || {bytes}, 256)), 256)");
        match HashKey::digits_for(ty).filter(|_| ty.is_integer()) {
            Some(digits) => format!("conv(left({hash}, {digits}), 16, 10)"),
            None => hash,
        }
    }
}
