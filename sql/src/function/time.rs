//! Calendar arithmetic, and making and taking apart intervals.

use arrow::array::ArrayRef;
use arrow::datatypes::{
    Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use icepilot_types::{SqlState, Type};

use super::convert::out_of_range;
use super::datetime::MICROS_PER_DAY;
use super::rows::{Row, Rows, Value, Values};
use super::{Call, DateField};
use crate::error::unsupported;

const DAYS_PER_MONTH: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimeFunction {
    /// Of a stride, a timestamp and an origin.
    Bin,
    /// Between two local timestamps, in months, days and hours.
    Age,
    JustifyDays,
    JustifyHours,
    JustifyInterval,
    MakeTime,
    /// Of years, months, weeks, days, hours, minutes and seconds.
    MakeInterval,
    /// An interval by a double. Fractions of months and days spill into the smaller units.
    Multiply,
    Divide,
    /// The years, months, hours, minutes or microseconds of an interval, each without the larger ones.
    OfInterval(DateField),
    /// Which decade, century or millennium a timestamp is in.
    Period {
        years: i32,
    },
    StartOfPeriod {
        years: i32,
    },
    /// From a time of day to the interval since midnight.
    SinceMidnight,
    /// From an interval to a time of day, around the clock.
    TimeOfDay,
    /// Of the two ends of two periods.
    Overlaps,
}

/// An interval with room to compute in.
#[derive(Clone, Copy)]
struct Span {
    months: i64,
    days: i64,
    micros: i64,
}

pub(super) fn evaluate(function: TimeFunction, call: &Call, arguments: &[ArrayRef]) -> Values {
    use TimeFunction as F;
    let (rows, ty) = (Rows::strict(arguments), &call.result);
    let overflow = || out_of_range(ty);
    let intervals = |compute: &dyn Fn(Row) -> Option<Span>| {
        rows.primitives::<IntervalMonthDayNanoType>(ty, |row| {
            compute(row).and_then(Span::packed).map(Some).ok_or_else(overflow)
        })
    };
    match function {
        F::Bin => {
            rows.primitives::<TimestampMicrosecondType>(ty, |row| bin(span(row, 0), micros(row, 1), micros(row, 2)))
        }
        F::Age => intervals(&|row| age(micros(row, 0), micros(row, 1))),
        F::JustifyDays => intervals(&|row| Some(span(row, 0).with_whole_months())),
        F::JustifyHours => intervals(&|row| Some(span(row, 0).with_whole_days())),
        F::JustifyInterval => intervals(&|row| Some(span(row, 0).justified())),
        F::MakeTime => rows.primitives::<Time64MicrosecondType>(ty, make_time),
        F::MakeInterval => intervals(&|row| {
            let [years, months, weeks, days, hours, minutes] = [0, 1, 2, 3, 4, 5].map(|at| i64::from(row.integer(at)));
            let micros = ((hours * 60 + minutes).checked_mul(60_000_000)?)
                .checked_add(whole(row.get::<Float64Type>(6) * 1e6)?)?;
            Some(Span { months: years * 12 + months, days: weeks * 7 + days, micros })
        }),
        F::Multiply => intervals(&|row| span(row, 0).scaled(|part| part * row.get::<Float64Type>(1))),
        F::Divide => rows.primitives::<IntervalMonthDayNanoType>(ty, |row| match row.get::<Float64Type>(1) {
            0.0 => Err(SqlState::DivisionByZero.error("division by zero")),
            divisor => span(row, 0).scaled(|part| part / divisor).and_then(Span::packed).map(Some).ok_or_else(overflow),
        }),
        F::OfInterval(field) => rows.integers(|row| {
            let Span { months, micros, .. } = span(row, 0);
            let part = match field {
                DateField::Year => months / 12,
                DateField::Month => months % 12,
                DateField::Hour => micros / 3_600_000_000,
                DateField::Minute => micros / 60_000_000 % 60,
                _ => micros % 60_000_000,
            };
            Ok(Some(part as i32))
        }),
        F::Period { years } => rows.integers(|row| {
            let first = first_year(micros(row, 0), years).ok_or_else(|| out_of_range(&Type::Timestamp))?;
            Ok(Some(first.div_euclid(years) + i32::from(years > 10 && first > 0)))
        }),
        F::StartOfPeriod { years } => rows.primitives::<TimestampMicrosecondType>(ty, |row| {
            let first = first_year(micros(row, 0), years).and_then(|year| NaiveDate::from_yo_opt(year, 1));
            Ok(Some(first.ok_or_else(overflow)?.and_time(NaiveTime::MIN).and_utc().timestamp_micros()))
        }),
        F::SinceMidnight => {
            intervals(&|row| Some(Span { months: 0, days: 0, micros: row.get::<Time64MicrosecondType>(0) }))
        }
        F::TimeOfDay => {
            rows.primitives::<Time64MicrosecondType>(ty, |row| Ok(Some(span(row, 0).micros.rem_euclid(MICROS_PER_DAY))))
        }
        F::Overlaps => Rows::requiring(0, arguments).booleans(|row| Ok(overlaps(row))),
    }
}

impl Span {
    fn packed(self) -> Option<IntervalMonthDayNano> {
        Some(IntervalMonthDayNano::new(
            self.months.try_into().ok()?,
            self.days.try_into().ok()?,
            self.micros.checked_mul(1000)?,
        ))
    }

    fn with_whole_days(self) -> Self {
        let (days, micros) = carry(self.days, self.micros, MICROS_PER_DAY);
        Self { days, micros, ..self }
    }

    fn with_whole_months(self) -> Self {
        let (months, days) = carry(self.months, self.days, DAYS_PER_MONTH);
        Self { months, days, ..self }
    }

    /// With one sign for all parts.
    fn justified(self) -> Self {
        let (days, micros) = carry(self.months * DAYS_PER_MONTH + self.days, self.micros, MICROS_PER_DAY);
        Self { months: days / DAYS_PER_MONTH, days: days % DAYS_PER_MONTH, micros }
    }

    fn scaled(self, scale: impl Fn(f64) -> f64) -> Option<Self> {
        let to_millionths = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months as f64), scale(self.days as f64));
        let spilled_days = to_millionths(months.fract() * DAYS_PER_MONTH as f64);
        let spilled_seconds = to_millionths((days.fract() + spilled_days - spilled_days.trunc()) * 86_400.0);
        Some(Self {
            months: whole(months.trunc())?,
            days: whole(days.trunc() + spilled_days.trunc() + (spilled_seconds / 86_400.0).trunc())?,
            micros: whole(scale(self.micros as f64) + spilled_seconds % 86_400.0 * 1e6)?,
        })
    }
}

/// Moves whole `units` from `small` to `large`, and leaves both with one sign.
fn carry(large: i64, small: i64, unit: i64) -> (i64, i64) {
    let (total, unit) = (i128::from(large) * i128::from(unit) + i128::from(small), i128::from(unit));
    ((total / unit) as i64, (total % unit) as i64)
}

fn whole(value: f64) -> Option<i64> {
    (value.abs() < 9e18).then(|| value.round_ties_even() as i64)
}

fn span(row: Row, argument: usize) -> Span {
    let interval = row.get::<IntervalMonthDayNanoType>(argument);
    Span { months: interval.months.into(), days: interval.days.into(), micros: interval.nanoseconds / 1000 }
}

fn micros(row: Row, argument: usize) -> i64 {
    row.get::<TimestampMicrosecondType>(argument)
}

fn bin(stride: Span, timestamp: i64, origin: i64) -> Value<i64> {
    if stride.months != 0 {
        return Err(unsupported("binning timestamps into intervals with months or years"));
    }
    let stride = i128::from(stride.days) * i128::from(MICROS_PER_DAY) + i128::from(stride.micros);
    if stride <= 0 {
        return Err(SqlState::DatetimeFieldOverflow.error("stride must be greater than zero"));
    }
    let start = i128::from(timestamp) - (i128::from(timestamp) - i128::from(origin)).rem_euclid(stride);
    start.try_into().map(Some).map_err(|_| out_of_range(&Type::Timestamp))
}

/// Days are borrowed from the month of the earlier timestamp.
fn age(a: i64, b: i64) -> Option<Span> {
    let (sign, later, earlier) = if a < b { (-1, b, a) } else { (1, a, b) };
    let micros = later.rem_euclid(MICROS_PER_DAY) - earlier.rem_euclid(MICROS_PER_DAY);
    let (later, earlier) = (DateTime::from_timestamp_micros(later)?, DateTime::from_timestamp_micros(earlier)?);
    let days = i64::from(later.day()) - i64::from(earlier.day()) - i64::from(micros < 0);
    let months = i64::from(later.year() - earlier.year()) * 12 + i64::from(later.month()) - i64::from(earlier.month());
    let (months, days) =
        if days < 0 { (months - 1, days + i64::from(earlier.num_days_in_month())) } else { (months, days) };
    Some(Span { months: sign * months, days: sign * days, micros: sign * micros.rem_euclid(MICROS_PER_DAY) })
}

fn make_time(row: Row) -> Value<i64> {
    let (hour, minute) = (i64::from(row.integer(0)), i64::from(row.integer(1)));
    match (hour, minute, whole(row.get::<Float64Type>(2) * 1e6)) {
        (0..=24, 0..60, Some(micros @ 0..=60_000_000))
            if (hour * 60 + minute) * 60_000_000 + micros <= MICROS_PER_DAY =>
        {
            Ok(Some((hour * 60 + minute) * 60_000_000 + micros))
        }
        _ => Err(SqlState::DatetimeFieldOverflow.error("time field value out of range")),
    }
}

/// Decades start with a year that ends in 0, and longer periods with one that ends in 1.
fn first_year(timestamp: i64, years: i32) -> Option<i32> {
    let year = DateTime::from_timestamp_micros(timestamp)?.year();
    Some(year - (year - i32::from(years > 10)).rem_euclid(years))
}

/// A period with one NULL end starts at the other.
fn overlaps(row: Row) -> Option<bool> {
    let period = |first: usize| match [first, first + 1].map(|end| row.is_given(end).then(|| micros(row, end))) {
        [Some(a), Some(b)] => Some((a.min(b), Some(a.max(b)))),
        [a, b] => Some((a.or(b)?, None)),
    };
    let (a, b) = (period(0)?, period(2)?);
    let (earlier, later) = if a.0 <= b.0 { (a, b) } else { (b, a) };
    if later.0 > earlier.0 && later.0 < earlier.1? {
        return Some(true);
    }
    earlier.1.and(later.1).map(|_| earlier.0 == later.0)
}
