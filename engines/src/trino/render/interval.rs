//! Intervals, as rows of months, days and microseconds, and the calendar arithmetic that takes or gives them.

use std::fmt::Display;

use datafusion::common::ScalarValue;
use icepilot_sql::{DateField, TimeFunction};
use icepilot_types::Type;

use super::literal::cast;
use super::time::{MICROS_PER_DAY, add_millis, first_day, from_micros, micros, micros_of_day};
use super::{Arguments, bind, checked, float, given, named};
use crate::render::raised::{DIVISION_BY_ZERO, TIME_OUT_OF_RANGE};

pub(super) fn row(months: impl Display, days: impl Display, micros: impl Display) -> String {
    format!("ROW({months}, {days}, {micros})")
}

/// A sum or a difference.
pub(super) fn combine(a: &str, operator: char, b: &str) -> String {
    bind("spans", [a, b], |[a, b]| by_part(&[a, b], |part| format!("{a}[{part}] {operator} {b}[{part}]")))
}

/// By an integer.
pub(super) fn scale(span: &str, factor: &str) -> String {
    bind("spans", [span, factor], |[span, n]| by_part(&[span, n], |part| format!("{span}[{part}] * {n}")))
}

fn by_part(operands: &[&str], part: impl Fn(usize) -> String) -> String {
    given(operands, &row(part(1), part(2), part(3)))
}

/// In microseconds, with 30 days to a month.
pub(super) fn length(span: &str) -> String {
    bind("measured", [span], |[span]| format!("({span}[1] * 30 + {span}[2]) * {MICROS_PER_DAY} + {span}[3]"))
}

/// In microseconds, with 365.25 days to a year.
pub(super) fn epoch(span: &str) -> String {
    bind("spans", [span], |[span]| format!("{} + {span}[1] / 12 * {}", length(span), MICROS_PER_DAY * 21 / 4))
}

pub(super) fn elapsed(later: &str, earlier: &str) -> String {
    let span = row(0, format_args!("gap / {MICROS_PER_DAY}"), format_args!("gap % {MICROS_PER_DAY}"));
    named(&format!("{} - {}", micros(later), micros(earlier)), "gap", &given(&["gap"], &span))
}

/// To a timestamp: first the months, then the days, then the rest.
pub(super) fn add(arguments: &Arguments) -> String {
    let [timestamp, span, ..] = arguments.first();
    let step = |moment: String, (unit, count): (&str, String)| format!("date_add('{unit}', {count}, {moment})");
    if let Some(ScalarValue::IntervalMonthDayNano(Some(span))) = arguments.exprs[1].as_literal()
        && span.nanoseconds % 1_000_000 == 0
        && i32::try_from(span.nanoseconds / 1_000_000).is_ok()
    {
        let parts =
            [("month", span.months.into()), ("day", span.days.into()), ("millisecond", span.nanoseconds / 1_000_000)];
        let parts = parts.into_iter().filter(|(_, count)| *count != 0);
        return parts.map(|(unit, count)| (unit, count.to_string())).fold(timestamp.into(), step);
    }
    bind("spans", [timestamp, span], |[timestamp, span]| {
        let parts = [("month", format!("{span}[1]")), ("day", format!("{span}[2]"))];
        let finely = from_micros(&format!("{} + {span}[3]", micros("moved")));
        let coarsely = add_millis(&format!("({span}[3] / 1000)"), "moved");
        let moment = format!("if({span}[3] % 1000 = 0, {coarsely}, {finely})");
        named(&parts.into_iter().fold(timestamp.into(), step), "moved", &moment)
    })
}

pub(super) fn render(function: TimeFunction, arguments: &Arguments) -> Option<String> {
    use TimeFunction as F;
    let ([a, b, c, _], day) = (arguments.first(), MICROS_PER_DAY);
    let justified = |total: &str, parts: [&str; 3]| {
        named(a, "span", &given(&["span"], &named(total, "total", &row(parts[0], parts[1], parts[2]))))
    };
    let (days, rest) = (format!("total / {day}"), format!("total % {day}"));
    Some(match function {
        F::Bin => {
            let ScalarValue::IntervalMonthDayNano(Some(stride)) = arguments.exprs[0].as_literal()? else { return None };
            let length = i64::from(stride.days).checked_mul(day)?.checked_add(stride.nanoseconds / 1000)?;
            if stride.months != 0 || length <= 0 {
                return None;
            }
            let [moment, origin] = [b, c].map(|timestamp| micros(&cast(timestamp, &Type::Timestamp)));
            let start = format!("ends[1] - {}", floor_mod("ends[1] - ends[2]", length));
            from_micros(&named(&format!("ARRAY[{moment}, {origin}]"), "ends", &start))
        }
        F::Age => age(a, b),
        F::JustifyDays => justified("span[1] * 30 + span[2]", ["total / 30", "total % 30", "span[3]"]),
        F::JustifyHours => justified(&format!("span[2] * {day} + span[3]"), ["span[1]", &days, &rest]),
        F::JustifyInterval => justified(&length("span"), [&format!("{days} / 30"), &format!("{days} % 30"), &rest]),
        F::MakeTime => bind("fields", [a, b, &whole(&format!("{c} * 1e6"))], |values @ [hour, minute, micros]| {
            let time = format!("(CAST({hour} AS bigint) * 60 + {minute}) * 60000000 + {micros}");
            let is_good = format!(
                "{hour} BETWEEN 0 AND 24 AND {minute} BETWEEN 0 AND 59 AND {micros} BETWEEN 0 AND 60000000 \
                 AND {time} <= {day}"
            );
            given(&values, &checked(&format!("NOT ({is_good})"), TIME_OUT_OF_RANGE, &time))
        }),
        F::MakeInterval => {
            let (seconds, counts) = arguments.sql.split_last()?;
            let counts = format!("ARRAY[{}, {}]", counts.join(", "), whole(&format!("{seconds} * 1e6")));
            let span = row("n[1] * 12 + n[2]", "n[3] * 7 + n[4]", "(n[5] * 60 + n[6]) * 60000000 + n[7]");
            named(&counts, "n", &format!("if(all_match(n, part -> part IS NOT NULL), {span})"))
        }
        F::Multiply => scale_finely(a, '*', b),
        F::Divide => scale_finely(a, '/', b),
        F::OfInterval(DateField::Year) => format!("{a}[1] / 12"),
        F::OfInterval(DateField::Month) => format!("{a}[1] % 12"),
        F::OfInterval(DateField::Hour) => format!("{a}[3] / 3600000000"),
        F::OfInterval(DateField::Minute) => format!("{a}[3] / 60000000 % 60"),
        F::OfInterval(_) => format!("{a}[3] % 60000000"),
        F::Period { years } if years > 10 => {
            named(&first_year(a, years), "opening", &format!("(opening - 1) / {years} + if(opening > 0, 1, 0)"))
        }
        F::Period { years } => format!("{} / {years}", first_year(a, years)),
        F::StartOfPeriod { years } => first_day(&first_year(a, years), "1"),
        F::SinceMidnight => named(a, "us", &given(&["us"], &row(0, 0, "us"))),
        F::TimeOfDay => floor_mod(&format!("{a}[3]"), day),
        F::Overlaps => return None,
    })
}

/// Decades start with a year that ends in 0, and longer periods with one that ends in 1.
fn first_year(timestamp: &str, years: i32) -> String {
    let within = floor_mod(&format!("y - {}", i32::from(years > 10)), years.into());
    named(&format!("year({timestamp})"), "y", &format!("y - {within}"))
}

/// Days are borrowed from the month of the earlier timestamp.
fn age(a: &str, b: &str) -> String {
    let ends = "ROW(greatest(pair[1], pair[2]), least(pair[1], pair[2]), if(pair[1] < pair[2], -1, 1))";
    let months = "(year(ends[1]) - year(ends[2])) * 12 + month(ends[1]) - month(ends[2])";
    let span = row(
        format_args!("ends[3] * ({months} - if(days < 0, 1, 0))"),
        "ends[3] * (days + if(days < 0, day(last_day_of_month(ends[2])), 0))",
        format_args!("ends[3] * {}", floor_mod("us", MICROS_PER_DAY)),
    );
    let span = named("day(ends[1]) - day(ends[2]) - if(us < 0, 1, 0)", "days", &given(&["us"], &span));
    let span = named(&format!("{} - {}", micros_of_day("ends[1]"), micros_of_day("ends[2]")), "us", &span);
    named(&format!("ARRAY[{a}, {b}]"), "pair", &named(ends, "ends", &span))
}

/// By a double. Fractions of months and days spill into the smaller units.
fn scale_finely(span: &str, operator: char, factor: &str) -> String {
    let to_millionths = |value: &str| format!("{} / 1e6", float::round(&format!("({value} * 1e6)")));
    let scaled = row(
        whole("truncate(parts[1])"),
        whole("truncate(parts[2]) + truncate(days) + truncate(seconds / 86400)"),
        whole("parts[3] + seconds % 86400 * 1e6"),
    );
    let scaled = named(&to_millionths("(parts[2] % 1 + days - truncate(days)) * 86400"), "seconds", &scaled);
    let scaled = named(&to_millionths("parts[1] % 1 * 30"), "days", &scaled);
    bind("spans", [span, factor], |[span, factor]| {
        let parts = [1, 2, 3].map(|part| format!("{span}[{part}] {operator} {factor}"));
        let scaled = named(&format!("ARRAY[{}]", parts.join(", ")), "parts", &scaled);
        let scaled =
            if operator == '/' { checked(&format!("{factor} = 0"), DIVISION_BY_ZERO, &scaled) } else { scaled };
        given(&[span, factor], &scaled)
    })
}

/// A double, as a `bigint`.
fn whole(value: &str) -> String {
    let rounded = cast(&float::round("amount"), &Type::Int8);
    named(value, "amount", &checked("is_nan(amount) OR abs(amount) >= 9e18", TIME_OUT_OF_RANGE, &rounded))
}

fn floor_mod(value: &str, modulus: i64) -> String {
    format!("((({value}) % {modulus} + {modulus}) % {modulus})")
}
