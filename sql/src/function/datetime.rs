//! Kernels over dates, times and intervals. Time zones are converted away before any of them runs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, Int32Array, Int64Array, IntervalMonthDayNanoArray};
use arrow::compute::kernels::numeric;
use arrow::compute::{DatePart, cast, date_part, try_binary};
use arrow::datatypes::{
    DataType, Date32Type, Float64Type, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    TimestampMicrosecondType,
};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};
use icepilot_types::{QueryError, Type};

use super::convert::out_of_range;
use crate::error::ForClient;

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum DateField {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    /// Of the minute.
    Microseconds,
    IsoYear,
    Dow,
    IsoDow,
    Doy,
    /// Extracted in microseconds.
    Epoch,
}

/// A negative year is one before Christ.
pub(super) fn make_date(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    let [years, months, days] = [0, 1, 2].map(|position| arguments[position].as_primitive::<Int32Type>());
    let make = |year: i32, month: i32, day: i32| {
        let date = NaiveDate::from_ymd_opt(year + i32::from(year < 0), month as u32, day as u32).filter(|_| year != 0);
        date.map(Date32Type::from_naive_date).ok_or_else(|| out_of_range(&Type::Date))
    };
    let rows = years.iter().zip(months).zip(days).map(|((year, month), day)| Some(make(year?, month?, day?)));
    Ok(Arc::new(rows.map(Option::transpose).collect::<Result<Date32Array, _>>()?))
}

pub(super) fn from_epoch(seconds: &ArrayRef) -> Result<ArrayRef, QueryError> {
    // PostgreSQL rounds to microseconds after it has moved to its own epoch, the year 2000.
    const YEAR_2000: i64 = 946_684_800;
    const SECONDS_IN_RANGE: std::ops::Range<f64> = -210_866_803_200.0..9.2e12;
    let instant = |seconds: f64| {
        let micros = || ((seconds - YEAR_2000 as f64) * 1e6).round_ties_even() as i64 + YEAR_2000 * 1_000_000;
        SECONDS_IN_RANGE.contains(&seconds).then(micros).ok_or_else(|| out_of_range(&Type::Timestamptz))
    };
    let instants = seconds.as_primitive::<Float64Type>().try_unary::<_, TimestampMicrosecondType, _>(instant)?;
    Ok(Arc::new(instants.with_data_type(Type::Timestamptz.to_arrow())))
}

pub(super) fn add_days(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    let (dates, days) = (arguments[0].as_primitive::<Date32Type>(), arguments[1].as_primitive::<Int32Type>());
    let dates: Result<Date32Array, _> =
        try_binary(dates, days, |date, days| date.checked_add(days).ok_or_else(overflow));
    Ok(Arc::new(dates.map_err(|_| out_of_range(&Type::Date))?))
}

pub(super) fn days_between(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    let (later, earlier) = (arguments[0].as_primitive::<Date32Type>(), arguments[1].as_primitive::<Date32Type>());
    let days: Result<Int32Array, _> = try_binary(later, earlier, |a, b| a.checked_sub(b).ok_or_else(overflow));
    Ok(Arc::new(days.for_client()?))
}

pub(super) fn add_interval(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    numeric::add(&arguments[0], &arguments[1]).map_err(|_| out_of_range(&Type::Timestamp))
}

pub(super) fn elapsed(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    let micros = |side: usize| arguments[side].as_primitive::<TimestampMicrosecondType>();
    let intervals: Result<IntervalMonthDayNanoArray, _> = try_binary(micros(0), micros(1), |later, earlier| {
        let micros = later.checked_sub(earlier).ok_or_else(overflow)?;
        Ok(IntervalMonthDayNano::new(0, (micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY * 1000))
    });
    Ok(Arc::new(intervals.map_err(|_| out_of_range(&Type::Interval))?))
}

pub(super) fn scale_interval(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    let intervals = arguments[0].as_primitive::<IntervalMonthDayNanoType>();
    let scaled: Result<IntervalMonthDayNanoArray, _> =
        try_binary(intervals, arguments[1].as_primitive::<Int32Type>(), |interval, factor| {
            interval.checked_mul(IntervalMonthDayNano::new(factor, factor, factor.into())).ok_or_else(overflow)
        });
    Ok(Arc::new(scaled.map_err(|_| out_of_range(&Type::Interval))?))
}

pub(super) fn interval_micros(intervals: &ArrayRef) -> Result<ArrayRef, QueryError> {
    let length = |interval: IntervalMonthDayNano| {
        let days = i64::from(interval.months) * 30 + i64::from(interval.days);
        let micros =
            days.checked_mul(MICROS_PER_DAY).and_then(|micros| micros.checked_add(interval.nanoseconds / 1000));
        micros.ok_or_else(|| out_of_range(&Type::Interval))
    };
    Ok(Arc::new(intervals.as_primitive::<IntervalMonthDayNanoType>().try_unary::<_, Int64Type, _>(length)?))
}

/// Its days, or else its epoch, for which a year has 365.25 days and each further month 30.
pub(super) fn of_interval(field: DateField, intervals: &ArrayRef) -> Result<ArrayRef, QueryError> {
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    if field == DateField::Day {
        return Ok(Arc::new(intervals.unary::<_, Int32Type>(|interval| interval.days)));
    }
    let epoch = |interval: IntervalMonthDayNano| {
        let months = i64::from(interval.months);
        let quarter_days = months / 12 * 1461 + (months % 12 * 30 + i64::from(interval.days)) * 4;
        let micros = quarter_days.checked_mul(MICROS_PER_DAY / 4);
        micros
            .and_then(|micros| micros.checked_add(interval.nanoseconds / 1000))
            .ok_or_else(|| out_of_range(&Type::Interval))
    };
    Ok(Arc::new(intervals.try_unary::<_, Int64Type, _>(epoch)?))
}

pub(super) fn extract(field: DateField, values: &ArrayRef) -> Result<ArrayRef, QueryError> {
    let part = |part| date_part(values, part);
    let without_year_zero = |years: ArrayRef| {
        Arc::new(years.as_primitive::<Int32Type>().unary::<_, Int32Type>(|year| year - i32::from(year <= 0))) as _
    };
    let extracted = match field {
        DateField::Year => part(DatePart::Year).map(without_year_zero),
        DateField::Quarter => part(DatePart::Quarter),
        DateField::Month => part(DatePart::Month),
        DateField::Week => part(DatePart::WeekISO),
        DateField::Day => part(DatePart::Day),
        DateField::Hour => part(DatePart::Hour),
        DateField::Minute => part(DatePart::Minute),
        DateField::Second => part(DatePart::Second),
        DateField::IsoYear => part(DatePart::YearISO).map(without_year_zero),
        DateField::Dow => part(DatePart::DayOfWeekSunday0),
        DateField::Doy => part(DatePart::DayOfYear),
        DateField::IsoDow => {
            part(DatePart::DayOfWeekMonday0).and_then(|day| numeric::add(&day, &Int32Array::new_scalar(1)))
        }
        DateField::Epoch => cast(values, &DataType::Int64),
        DateField::Microseconds => cast(values, &DataType::Int64).map(|micros| {
            let of_minute = |micros: i64| micros.rem_euclid(60_000_000) as i32;
            Arc::new(micros.as_primitive::<Int64Type>().unary::<_, Int32Type>(of_minute)) as _
        }),
    };
    extracted.for_client()
}

pub(super) fn truncate(field: DateField, timestamps: &ArrayRef) -> Result<ArrayRef, QueryError> {
    shift(timestamps, &Type::Timestamp, |micros| {
        let to_multiple = |step: i64| micros.checked_sub(micros.rem_euclid(step));
        let date = || Some(DateTime::from_timestamp_micros(micros)?.date_naive());
        let first_of = |year, month| {
            Some(NaiveDate::from_ymd_opt(year, month, 1)?.and_time(NaiveTime::MIN).and_utc().timestamp_micros())
        };
        match field {
            DateField::Year => first_of(date()?.year(), 1),
            DateField::Quarter => first_of(date()?.year(), date()?.month0() / 3 * 3 + 1),
            DateField::Month => first_of(date()?.year(), date()?.month()),
            DateField::Week => Some(
                to_multiple(MICROS_PER_DAY)? - i64::from(date()?.weekday().num_days_from_monday()) * MICROS_PER_DAY,
            ),
            DateField::Day => to_multiple(MICROS_PER_DAY),
            DateField::Hour => to_multiple(3_600_000_000),
            DateField::Minute => to_multiple(60_000_000),
            DateField::Second => to_multiple(1_000_000),
            _ => Some(micros),
        }
    })
}

pub(super) fn shift(
    timestamps: &ArrayRef,
    to: &Type,
    change: impl Fn(i64) -> Option<i64>,
) -> Result<ArrayRef, QueryError> {
    let timestamps = timestamps.as_primitive::<TimestampMicrosecondType>();
    let micros: Int64Array = timestamps.try_unary(|micros| change(micros).ok_or_else(|| out_of_range(to)))?;
    Ok(Arc::new(micros.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(to.to_arrow())))
}

fn overflow() -> ArrowError {
    ArrowError::ArithmeticOverflow(String::new())
}
