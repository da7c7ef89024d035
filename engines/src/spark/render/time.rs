//! Dates and timestamps. The session's zone is UTC, so a cast between the two kinds of timestamp changes nothing.

use icepilot_sql::{Call, DateField, FormatFunction};
use icepilot_types::Type;

use super::zone::shift;
use super::{Arguments, cast, checked, given, quoted, with};
use crate::render::raised::TIME_OUT_OF_RANGE;

use crate::render::template::date_pieces;
use crate::render::zone::Shift;

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
/// PostgreSQL rounds seconds to microseconds after it has moved to its own epoch.
const YEAR_2000: i64 = 946_684_800;

pub(super) fn micros(timestamp: &str) -> String {
    format!("unix_micros({})", cast(timestamp, &Type::Timestamptz))
}

pub(super) fn from_micros(micros: &str) -> String {
    format!("timestamp_micros({micros})")
}

/// Without a year 0.
pub(super) fn year(moment: &str) -> String {
    format!("year({moment}) - int(year({moment}) <= 0)")
}

pub(super) fn make_date(year: &str, month: &str, day: &str) -> String {
    with("parts", [year, month, day], |[year, month, day]| {
        let date = format!("make_date({year} + int({year} < 0), {month}, {day})");
        given([month, day], &checked(&format!("{year} = 0"), TIME_OUT_OF_RANGE, &date))
    })
}

pub(super) fn from_epoch(seconds: &str) -> String {
    with("seconds", [seconds], |[seconds]| {
        let instant = from_micros(&format!("bigint(rint(({seconds} - {YEAR_2000}) * 1e6D)) + {YEAR_2000}000000"));
        checked(&format!("{seconds} < -210866803200 OR {seconds} >= 9.2e12D"), TIME_OUT_OF_RANGE, &instant)
    })
}

/// Its own wraps around.
pub(super) fn add_days(date: &str, days: &str) -> String {
    with("days", [&format!("(unix_date({date}) + bigint({days}))")], |[days]| {
        checked(&format!("abs({days}) > {}", i32::MAX), TIME_OUT_OF_RANGE, &format!("date_from_unix_date(int({days}))"))
    })
}

pub(super) fn extract(field: DateField, value: &str, ty: &Type) -> String {
    let micros = if *ty == Type::Time { value.into() } else { micros(value) };
    let of_clock = |unit: i64, count: i64| format!("pmod({micros}, {}) div {unit}", unit * count);
    match field {
        DateField::Year => with("moment", [value], |[moment]| year(moment)),
        DateField::IsoYear => {
            with("iso", [&format!("extract(YEAROFWEEK FROM {value})")], |[year]| format!("{year} - int({year} <= 0)"))
        }
        DateField::Quarter | DateField::Month | DateField::Day => format!("{}({value})", <&str>::from(field)),
        DateField::Week => format!("weekofyear({value})"),
        DateField::Dow => format!("dayofweek({value}) - 1"),
        DateField::IsoDow => format!("weekday({value}) + 1"),
        DateField::Doy => format!("dayofyear({value})"),
        DateField::Hour if *ty == Type::Time => format!("{micros} div 3600000000"),
        DateField::Hour => of_clock(3_600_000_000, 24),
        DateField::Minute => of_clock(60_000_000, 60),
        DateField::Second => of_clock(1_000_000, 60),
        DateField::Microseconds => of_clock(1, 60_000_000),
        DateField::Epoch => micros,
    }
}

/// Of `clock`.
const PATTERNS: &[(&str, &str)] = &[
    ("YYYY", "format_string('%04d', abs(year(clock) - int(year(clock) <= 0)))"),
    ("YY", "format_string('%02d', abs(year(clock) - int(year(clock) <= 0)) % 100)"),
    ("Q", "string(quarter(clock))"),
    ("MM", "date_format(clock, 'MM')"),
    ("Month", "rpad(date_format(clock, 'MMMM'), 9, ' ')"),
    ("FMMonth", "date_format(clock, 'MMMM')"),
    ("Mon", "date_format(clock, 'MMM')"),
    ("MON", "upper(date_format(clock, 'MMM'))"),
    ("IW", "format_string('%02d', weekofyear(clock))"),
    ("DDD", "format_string('%03d', dayofyear(clock))"),
    ("DD", "date_format(clock, 'dd')"),
    ("Day", "rpad(date_format(clock, 'EEEE'), 9, ' ')"),
    ("FMDay", "date_format(clock, 'EEEE')"),
    ("Dy", "date_format(clock, 'EEE')"),
    ("HH24", "date_format(clock, 'HH')"),
    ("HH12", "date_format(clock, 'hh')"),
    ("HH", "date_format(clock, 'hh')"),
    ("MI", "date_format(clock, 'mm')"),
    ("SSSS", ""),
    ("SS", "date_format(clock, 'ss')"),
    ("MS", "date_format(clock, 'SSS')"),
    ("US", "date_format(clock, 'SSSSSS')"),
    ("AM", "date_format(clock, 'a')"),
    ("PM", "date_format(clock, 'a')"),
];

/// `to_char` of a timestamp, with the common patterns.
pub(super) fn format(function: &FormatFunction, call: &Call, arguments: &Arguments) -> Option<String> {
    let clock = match (function, &call.parameters[0]) {
        (FormatFunction::DateTime(_), Type::Timestamp) => arguments.sql[0].clone(),
        (FormatFunction::DateTime(zone), Type::Timestamptz) => shift(&arguments.sql[0], zone, Shift::ToLocal),
        _ => return None,
    };
    let pieces = date_pieces(arguments.text(1)?, PATTERNS, quoted)?.join(", ");
    let clock = cast(&clock, &Type::Timestamptz);
    Some(format!("transform(array({clock}), clock -> {})[0]", given(["clock"], &format!("concat({pieces})"))))
}
