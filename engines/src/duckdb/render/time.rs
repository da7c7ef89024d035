//! Bins, the parts of intervals, and `to_char` with the common patterns.

use datafusion::common::ScalarValue;
use icepilot_sql::{Call, DateField, FormatFunction, TimeFunction};
use icepilot_types::Type;

use super::literal::quoted;
use super::zone::{Shift, shift};
use super::{Arguments, named};

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Of `clock`. A pattern comes before those that it starts with, and one without SQL is declined.
const PATTERNS: &[(&str, &str)] = &[
    ("YYYY", "printf('%04d', abs(year(clock) - CAST(year(clock) <= 0 AS integer)))"),
    ("YY", "printf('%02d', abs(year(clock) - CAST(year(clock) <= 0 AS integer)) % 100)"),
    ("Q", "CAST(quarter(clock) AS text)"),
    ("MM", "strftime(clock, '%m')"),
    ("Month", "rpad(monthname(clock), 9, ' ')"),
    ("FMMonth", "monthname(clock)"),
    ("Mon", "strftime(clock, '%b')"),
    ("MON", "upper(strftime(clock, '%b'))"),
    ("IW", "printf('%02d', week(clock))"),
    ("DDD", "strftime(clock, '%j')"),
    ("DD", "strftime(clock, '%d')"),
    ("Day", "rpad(dayname(clock), 9, ' ')"),
    ("FMDay", "dayname(clock)"),
    ("Dy", "strftime(clock, '%a')"),
    ("HH24", "strftime(clock, '%H')"),
    ("HH12", "strftime(clock, '%I')"),
    ("HH", "strftime(clock, '%I')"),
    ("MI", "strftime(clock, '%M')"),
    ("SSSS", ""),
    ("SS", "strftime(clock, '%S')"),
    ("MS", "strftime(clock, '%g')"),
    ("US", "strftime(clock, '%f')"),
    ("AM", "strftime(clock, '%p')"),
    ("PM", "strftime(clock, '%p')"),
];

pub(super) fn render(function: TimeFunction, arguments: &Arguments) -> Option<String> {
    let [a, b, c, _] = arguments.first();
    Some(match (function, arguments.exprs.first()?.as_literal()) {
        (TimeFunction::Bin, Some(ScalarValue::IntervalMonthDayNano(Some(stride)))) if stride.months == 0 => {
            let micros = i64::from(stride.days).checked_mul(MICROS_PER_DAY)?.checked_add(stride.nanoseconds / 1000);
            let micros = micros.filter(|micros| *micros > 0)?;
            format!(
                "make_timestamp(epoch_us({b}) - ((epoch_us({b}) - epoch_us({c})) % {micros} + {micros}) % {micros})"
            )
        }
        (
            TimeFunction::OfInterval(
                field @ (DateField::Year | DateField::Month | DateField::Hour | DateField::Minute),
            ),
            _,
        ) => {
            format!("date_part('{}', {a})", <&str>::from(field))
        }
        (TimeFunction::OfInterval(_), _) => format!("date_part('microseconds', {a})"),
        _ => return None,
    })
}

pub(super) fn format(function: &FormatFunction, call: &Call, arguments: &Arguments) -> Option<String> {
    let clock = match (function, &call.parameters[0]) {
        (FormatFunction::DateTime(_), Type::Timestamp) => arguments.sql[0].clone(),
        (FormatFunction::DateTime(zone), Type::Timestamptz) => shift(&arguments.sql[0], zone, Shift::ToLocal),
        _ => return None,
    };
    let (mut rest, mut pieces) = (arguments.text(1).filter(|template| !template.is_empty())?, Vec::new());
    while !rest.is_empty() {
        let (piece, length) = match PATTERNS.iter().find(|(pattern, _)| rest.starts_with(pattern)) {
            Some((_, "")) => return None,
            Some((pattern, sql)) => ((*sql).to_owned(), pattern.len()),
            None if rest.starts_with([' ', '-', '/', ':', '.', ',', '_']) => (quoted(&rest[..1]), 1),
            None => {
                let (text, _) = rest.strip_prefix('"')?.split_once('"').filter(|(text, _)| !text.contains('\\'))?;
                (quoted(text), text.len() + 2)
            }
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    Some(named(&clock, "clock", &format!("CASE WHEN clock IS NOT NULL THEN concat({}) END", pieces.join(", "))))
}
