//! Dates and timestamps. Trino stores microseconds, but its functions count no finer than milliseconds.

use icepilot_sql::{Call, DateField, FormatFunction};
use icepilot_types::{Type, Zone};

use super::literal::{array, cast, quoted};
use super::zone::shift;
use super::{Arguments, bind, checked, float, given, named};
use crate::render::raised::TIME_OUT_OF_RANGE;
use crate::render::template::date_pieces;
use crate::render::zone::Shift;

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
const MILLIS_PER_DAY: i64 = 86_400_000;
pub(super) const EPOCH_DATE: &str = "date '1970-01-01'";
const EPOCH: &str = "timestamp '1970-01-01 00:00:00'";
/// PostgreSQL rounds seconds to microseconds after it has moved to its own epoch.
const YEAR_2000: i64 = 946_684_800;
const YEAR_OF_ERA: &str = "if(year(clock) > 0, year(clock), 1 - year(clock))";

/// Of `clock`.
const PATTERNS: &[(&str, &str)] = &[
    ("YYYY", "format('%04d', if(year(clock) > 0, year(clock), 1 - year(clock)))"),
    ("YY", "format('%02d', if(year(clock) > 0, year(clock), 1 - year(clock)) % 100)"),
    ("Q", "CAST(quarter(clock) AS varchar)"),
    ("MM", "date_format(clock, '%m')"),
    ("Month", "rpad(date_format(clock, '%M'), 9, ' ')"),
    ("FMMonth", "date_format(clock, '%M')"),
    ("Mon", "date_format(clock, '%b')"),
    ("MON", "upper(date_format(clock, '%b'))"),
    ("IW", "format('%02d', week(clock))"),
    ("DDD", "date_format(clock, '%j')"),
    ("DD", "date_format(clock, '%d')"),
    ("Day", "rpad(date_format(clock, '%W'), 9, ' ')"),
    ("FMDay", "date_format(clock, '%W')"),
    ("Dy", "date_format(clock, '%a')"),
    ("HH24", "date_format(clock, '%H')"),
    ("HH12", "date_format(clock, '%h')"),
    ("HH", "date_format(clock, '%h')"),
    ("MI", "date_format(clock, '%i')"),
    ("SSSS", ""),
    ("SS", "date_format(clock, '%s')"),
    ("MS", "substr(CAST(moment AS varchar), -6, 3)"),
    ("US", "substr(CAST(moment AS varchar), -6)"),
    ("AM", "date_format(clock, '%p')"),
    ("PM", "date_format(clock, '%p')"),
];

/// Since 1970.
pub(super) fn seconds(timestamp: &str) -> String {
    format!("date_diff('second', {EPOCH}, date_trunc('second', {timestamp}))")
}

/// Since 1970.
pub(super) fn micros(timestamp: &str) -> String {
    bind("counted", [timestamp], |[timestamp]| format!("{} * 1000000 + {}", seconds(timestamp), fraction(timestamp)))
}

/// Adding milliseconds to a timestamp keeps its finer digits.
pub(super) fn from_micros(micros: &str) -> String {
    let start = "CAST(format('1970-01-01 00:00:00.%06d', (since % 1000 + 1000) % 1000) AS timestamp(6))";
    let moment = add_millis("((since - (since % 1000 + 1000) % 1000) / 1000)", start);
    named(&cast(micros, &Type::Int8), "since", &given(&["since"], &moment))
}

/// `date_add` takes only 32 bits, which in milliseconds are 24 days. `count` is a primary, and is repeated.
pub(super) fn add_millis(count: &str, timestamp: &str) -> String {
    format!(
        "date_add('millisecond', {count} % {MILLIS_PER_DAY}, date_add('day', {count} / {MILLIS_PER_DAY}, {timestamp}))"
    )
}

pub(super) fn micros_of_day(timestamp: &str) -> String {
    bind("counted", [timestamp], |[timestamp]| {
        format!("hour({timestamp}) * 3600000000 + {}", micros_of_hour(timestamp))
    })
}

/// Of a timestamp or one of Trino's own times, which is repeated.
pub(super) fn micros_of_hour(value: &str) -> String {
    format!("(minute({value}) * 60 + second({value})) * 1000000 + {}", fraction(value))
}

fn fraction(value: &str) -> String {
    format!("CAST(substr(CAST({value} AS varchar), -6) AS bigint)")
}

pub(super) fn extract(field: DateField, value: &str, ty: &Type) -> Option<String> {
    use DateField as F;
    // It counts a year 0.
    let year =
        |function: &str| bind("counted", [&format!("{function}({value})")], |[y]| format!("if({y} > 0, {y}, {y} - 1)"));
    Some(match (field, ty) {
        (F::Hour, Type::Time) => format!("{value} / 3600000000"),
        (F::Minute, Type::Time) => format!("{value} / 60000000 % 60"),
        (F::Microseconds, Type::Time) => format!("{value} % 60000000"),
        (_, Type::Time) => return None,
        (F::Epoch, _) => micros(&cast(value, &Type::Timestamp)),
        (F::Microseconds, _) => format!("{} % 60000000", micros_of_day(value)),
        (F::Year, _) => year("year"),
        (F::IsoYear, _) => year("year_of_week"),
        (F::Dow, _) => format!("day_of_week({value}) % 7"),
        (F::IsoDow, _) => format!("day_of_week({value})"),
        (F::Quarter | F::Month | F::Week | F::Day | F::Doy | F::Hour | F::Minute | F::Second, _) => {
            format!("{}({value})", <&str>::from(field))
        }
    })
}

/// A year that counts from 0, like Trino's.
pub(super) fn first_day(year: &str, month: &str) -> String {
    format!("date_add('month', (CAST({year} AS bigint) - 1970) * 12 + {month} - 1, {EPOCH_DATE})")
}

pub(super) fn make_date(year: &str, month: &str, day: &str) -> String {
    bind("fields", [year, month, day], |values @ [year, month, day]| {
        let first = first_day(&format!("if({year} < 0, {year} + 1, {year})"), month);
        let is_outside = format!("{day} NOT BETWEEN 1 AND day(last_day_of_month(opening))");
        let date = checked(&is_outside, TIME_OUT_OF_RANGE, &format!("date_add('day', {day} - 1, opening)"));
        let is_bad = format!("{year} = 0 OR {year} NOT BETWEEN -262144 AND 262142 OR {month} NOT BETWEEN 1 AND 12");
        given(&values, &checked(&is_bad, TIME_OUT_OF_RANGE, &named(&first, "opening", &date)))
    })
}

pub(super) fn from_epoch(seconds: &str) -> String {
    bind("fields", [seconds], |[seconds]| {
        let micros = cast(&float::round(&format!("(({seconds} - {YEAR_2000}) * 1e6)")), &Type::Int8);
        let is_outside = format!("{seconds} < -210866803200 OR {seconds} >= 9.2e12 OR is_nan({seconds})");
        checked(&is_outside, TIME_OUT_OF_RANGE, &from_micros(&format!("{micros} + {YEAR_2000}000000")))
    })
}

pub(super) fn time_text(micros: &str) -> String {
    let text = "format('%02d:%02d:%02d', us / 3600000000, us / 60000000 % 60, us / 1000000 % 60) || \
                rtrim(rtrim(format('.%06d', us % 1000000), '0'), '.')";
    named(micros, "us", &given(&["us"], text))
}

/// Of a date or a timestamp. An offset has minutes and seconds only where it needs them, and comes before the era.
pub(super) fn clock_text(value: &str, ty: &Type, zone: &Zone) -> String {
    let mut text = format!("format('%04d-%02d-%02d', {YEAR_OF_ERA}, month(clock), day(clock))");
    if *ty != Type::Date {
        text += &format!(" || ' ' || {}", time_text(&micros_of_day("clock")));
    }
    let with_era = |text: &str| given(&["clock"], &format!("{text} || if(year(clock) > 0, '', ' BC')"));
    if *ty != Type::Timestamptz {
        return named(value, "clock", &with_era(&text));
    }
    let offset = "date_diff('second', instant, clock)";
    let digits = time_text(&format!("abs({offset}) * 1000000"));
    text += &format!(" || if({offset} < 0, '-', '+') || regexp_replace({digits}, '(:00)+$')");
    let local = named(&shift("instant", zone, Shift::ToLocal), "clock", &with_era(&text));
    named(&cast(value, &Type::Timestamp), "instant", &local)
}

pub(super) fn format(function: &FormatFunction, call: &Call, arguments: &Arguments) -> Option<String> {
    let moment = match (function, &call.parameters[0]) {
        (FormatFunction::DateTime(_), Type::Timestamp) => arguments.sql[0].clone(),
        (FormatFunction::DateTime(zone), Type::Timestamptz) => shift(&arguments.sql[0], zone, Shift::ToLocal),
        _ => return None,
    };
    let text = format!("array_join({}, '')", array(&date_pieces(arguments.text(1)?, PATTERNS, quoted)?));
    // `date_format` would round to milliseconds first.
    Some(named(&moment, "moment", &given(&["moment"], &named("date_trunc('second', moment)", "clock", &text))))
}
