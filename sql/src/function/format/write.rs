//! `to_char` of timestamps and intervals.

use arrow::datatypes::IntervalMonthDayNano;
use chrono::{DateTime, Datelike, NaiveDate, Timelike};
use icepilot_types::{QueryError, SqlState, Type, Zone};

use super::template::{Field, Item, MONTHS, WEEKDAYS};
use crate::error::unsupported;
use crate::function::convert::out_of_range;

const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];
/// The Julian day before 0001-01-01.
const JULIAN_DAY_OF_ERA: i32 = 1_721_425;

type Result<T> = std::result::Result<T, QueryError>;

/// `zone` is `None` for a `timestamp`.
pub(super) fn timestamp(items: &[Item], micros: i64, zone: Option<&Zone>) -> Result<String> {
    let local = zone.map_or(Some(micros), |zone| zone.to_local(micros));
    let local = local.and_then(DateTime::from_timestamp_micros).ok_or_else(|| out_of_range(&Type::Timestamp))?;
    let offset_minutes = (local.timestamp_micros() - micros) / 60_000_000;
    let of_day = i64::from(local.num_seconds_from_midnight()) * 1_000_000 + i64::from(local.timestamp_subsec_micros());
    fill(items, |field| {
        let known = of_clock(field, of_day).or_else(|| of_date(field, local.date_naive()));
        let of_zone = || of_zone(field, zone, offset_minutes);
        known
            .or_else(of_zone)
            .ok_or_else(|| unsupported(format_args!("{} in a time zone other than UTC", field.keyword)))
    })
}

pub(super) fn interval(items: &[Item], interval: IntervalMonthDayNano) -> Result<String> {
    fill(items, |field| match field.keyword {
        "YYYY" => Ok(number(field, interval.months / 12, 4)),
        "MM" => Ok(number(field, interval.months % 12, 2)),
        "DD" => Ok(number(field, interval.days, if interval.days < 0 { 1 } else { 2 })),
        "MONTH" | "MON" | "DAY" | "DY" | "D" | "ID" | "TZ" | "OF" | "AD" | "BC" => {
            Err(SqlState::InvalidDatetimeFormat.error("invalid format specification for an interval value"))
        }
        keyword => of_clock(field, interval.nanoseconds / 1000)
            .ok_or_else(|| unsupported(format_args!("{keyword} in a template for an interval"))),
    })
}

fn fill(items: &[Item], write: impl Fn(Field) -> Result<String>) -> Result<String> {
    let mut text = String::new();
    for item in items {
        match item {
            Item::Field(Field { keyword: "FX", .. }) => {}
            Item::Field(field) => text += &write(*field)?,
            Item::Separator(character) | Item::Literal(character) => text.push(*character),
        }
    }
    Ok(text)
}

fn of_clock(field: Field, micros: i64) -> Option<String> {
    let (hours, seconds) = (micros / 3_600_000_000, micros / 1_000_000);
    let half = |morning, afternoon| field.case.apply(if hours % 24 >= 12 { afternoon } else { morning });
    let fraction = |digits: u32| {
        let value = micros % 1_000_000 / 10_i64.pow(6 - digits);
        number(Field { is_padded: true, ..field }, value, digits as usize - usize::from(value < 0))
    };
    Some(match field.keyword {
        "HH24" => number(field, hours, 2),
        "HH" | "HH12" if hours % 12 == 0 => number(field, 12, 2 + usize::from(hours < 0)),
        "HH" | "HH12" => number(field, hours % 12, 2),
        "MI" => number(field, seconds / 60 % 60, 2),
        "SS" => number(field, seconds % 60, 2),
        "SSSS" | "SSSSS" => number(field, seconds, 0),
        "MS" => fraction(3),
        "US" => fraction(6),
        "AM" | "PM" => half("AM", "PM"),
        "A.M." | "P.M." => half("A.M.", "P.M."),
        keyword => fraction(keyword.strip_prefix("FF")?.parse().ok()?),
    })
}

fn of_date(field: Field, date: NaiveDate) -> Option<String> {
    let counted = |year: i32| if year > 0 { year } else { 1 - year };
    let year = |year: i32| match field.keyword.len() {
        4 => number(field, counted(year), 4),
        digits => number(field, counted(year) % 10_i32.pow(digits as u32), digits),
    };
    let name =
        |name: &str, width: usize| format!("{:1$}", field.case.apply(name), if field.is_padded { width } else { 0 });
    let era = |after, before| field.case.apply(if date.year() > 0 { after } else { before });
    let (month, weekday) = (date.month0() as usize, date.weekday());
    let weekday_name = WEEKDAYS[weekday.num_days_from_sunday() as usize];
    Some(match field.keyword {
        "YYYY" | "YYY" | "YY" | "Y" => year(date.year()),
        "IYYY" | "IYY" | "IY" | "I" => year(date.iso_week().year()),
        "Y,YYY" => {
            let year = counted(date.year());
            format!("{},{}", year / 1000, number(Field { is_padded: true, ..field }, year % 1000, 3))
        }
        "CC" => number(field, if date.year() > 0 { (date.year() + 99) / 100 } else { date.year() / 100 - 1 }, 2),
        "AD" | "BC" => era("AD", "BC"),
        "A.D." | "B.C." => era("A.D.", "B.C."),
        "Q" => number(field, date.month0() / 3 + 1, 1),
        "MM" => number(field, date.month(), 2),
        "MONTH" => name(MONTHS[month], 9),
        "MON" => name(&MONTHS[month][..3], 3),
        "RM" => name(ROMAN_MONTHS[month], 4),
        "WW" => number(field, date.ordinal0() / 7 + 1, 2),
        "W" => number(field, date.day0() / 7 + 1, 1),
        "IW" => number(field, date.iso_week().week(), 2),
        "DDD" => number(field, date.ordinal(), 3),
        "IDDD" => number(field, date.iso_week().week0() * 7 + weekday.number_from_monday(), 3),
        "DD" => number(field, date.day(), 2),
        "D" => number(field, weekday.number_from_sunday(), 1),
        "ID" => number(field, weekday.number_from_monday(), 1),
        "DAY" => name(weekday_name, 9),
        "DY" => name(&weekday_name[..3], 3),
        "J" => number(field, date.num_days_from_ce() + JULIAN_DAY_OF_ERA, 0),
        _ => return None,
    })
}

fn of_zone(field: Field, zone: Option<&Zone>, offset_minutes: i64) -> Option<String> {
    let (sign, hours, minutes) =
        (if offset_minutes < 0 { '-' } else { '+' }, offset_minutes.abs() / 60, offset_minutes.abs() % 60);
    let width = if field.is_padded { 2 } else { 0 };
    Some(match (field.keyword, zone) {
        ("TZH", _) => format!("{sign}{hours:02}"),
        ("TZM", _) => format!("{minutes:02}"),
        ("OF", _) if minutes == 0 => format!("{sign}{hours:0width$}"),
        ("OF", _) => format!("{sign}{hours:0width$}:{minutes:02}"),
        (_, None) => String::new(),
        (_, Some(zone)) => zone.is_utc().then(|| field.case.apply("UTC"))?,
    })
}

/// A minus sign isn't among the `digits`.
fn number(field: Field, value: impl Into<i64>, digits: usize) -> String {
    let value: i64 = value.into();
    let width = if field.is_padded { digits + usize::from(value < 0) } else { 0 };
    let suffix = match (value.abs() % 100, value.abs() % 10) {
        (11..=13, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        _ => "rd",
    };
    format!("{value:0width$}{}", field.ordinal.map(|case| case.apply(suffix)).unwrap_or_default())
}
