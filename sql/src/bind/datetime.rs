//! Operators and functions on dates, timestamps and intervals. A `timestamptz` is worked on in the session's zone.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use icepilot_types::{Numeric, QueryError, SqlState, Type, Zone};

use super::coerce::{to_local, to_utc, wider};
use super::number::power_of_ten;
use super::typed::Typed;
use super::{Binder, Result};
use crate::error::unsupported;
use crate::{DateField, Function};

impl Binder<'_> {
    /// `None` if the operands have no such operator.
    pub(super) fn datetime_arithmetic(
        &mut self,
        function: Function,
        left: Typed,
        right: Typed,
    ) -> Result<Option<Typed>> {
        use Function::{Add, Multiply, Subtract};
        use Type::{Date, Int2, Int4, Int8, Interval, Timestamp, Timestamptz};
        Ok(Some(match (&function, &left.ty, &right.ty) {
            (Add, Int2 | Int4, Date)
            | (Add, Interval, Date | Timestamp | Timestamptz)
            | (Multiply, Int2 | Int4 | Int8, Interval) => {
                return self.datetime_arithmetic(function, right, left);
            }
            (Subtract, Date, Int2 | Int4) | (Subtract, Date | Timestamp | Timestamptz, Interval) => {
                let ty = right.ty.clone();
                return self.datetime_arithmetic(Add, left, Typed::call(Function::Negate, [right], ty));
            }
            (Add, Date, Int2 | Int4) => Typed::call(Function::AddDays, [left, self.cast(right, &Int4)?], Date),
            (Subtract, Date, Date) => Typed::call(Function::DaysBetween, [left, right], Int4),
            (Add, Date | Timestamp, Interval) => {
                Typed::call(Function::AddInterval, [self.cast(left, &Timestamp)?, right], Timestamp)
            }
            (Add, Timestamptz, Interval) => self.add_to_instant(left, right)?,
            (Subtract, Date | Timestamp | Timestamptz, Date | Timestamp | Timestamptz) => {
                let ty = wider(&left.ty, &right.ty).unwrap_or(Timestamp);
                Typed::call(Function::Elapsed, [self.cast(left, &ty)?, self.cast(right, &ty)?], Interval)
            }
            (Add | Subtract, Interval, Interval) => Typed::call(function, [left, right], Interval),
            (Multiply, Interval, Int2 | Int4 | Int8) => {
                Typed::call(Function::ScaleInterval, [left, self.cast(right, &Int4)?], Interval)
            }
            _ => return Ok(None),
        }))
    }

    /// `extract`, whose result is `numeric`.
    pub(super) fn extract(&mut self, field: &str, value: Typed) -> Result<Typed> {
        let field = date_field(field)?;
        let is_of_day =
            matches!(field, DateField::Hour | DateField::Minute | DateField::Second | DateField::Microseconds);
        let value = match (&value.ty, field) {
            (Type::Timestamptz, DateField::Epoch) | (Type::Timestamp, _) => value,
            (Type::Timestamptz, _) | (Type::Date, DateField::Epoch) => self.cast(value, &Type::Timestamp)?,
            (Type::Date, _) if !is_of_day => value,
            (Type::Time, _) if is_of_day => value,
            (Type::Interval, DateField::Epoch | DateField::Day) => value,
            _ => {
                return Err(unsupported(format_args!("extracting {} from {}", <&str>::from(field), value.type_name())));
            }
        };
        let micros = match field {
            DateField::Epoch => Typed::call(Function::Extract(field), [value], Type::Int8),
            DateField::Second => Typed::call(Function::Extract(DateField::Microseconds), [value], Type::Int4),
            _ => {
                let whole = Typed::call(Function::Extract(field), [value], Type::Int4);
                return self.cast(whole, &Type::Numeric(Numeric::with_digits(10, 0)));
            }
        };
        self.numeric_arithmetic(Function::Multiply, micros, power_of_ten(-6))
    }

    pub(super) fn date_trunc(&mut self, unit: &str, value: Typed) -> Result<Typed> {
        let field = date_field(unit)?;
        if matches!(field, DateField::IsoYear | DateField::Dow | DateField::IsoDow | DateField::Doy | DateField::Epoch)
        {
            return Err(unsupported(format_args!("truncating to {unit}")));
        }
        let truncate = |local| Typed::call(Function::DateTrunc(field), [local], Type::Timestamp);
        if value.ty == Type::Timestamp {
            return Ok(truncate(value));
        }
        let (zone, instant) = (self.context.zone, self.cast(value, &Type::Timestamptz)?);
        if zone.is_utc()
            || matches!(
                field,
                DateField::Year | DateField::Quarter | DateField::Month | DateField::Week | DateField::Day
            )
        {
            return Ok(to_utc(truncate(to_local(instant, zone)), zone));
        }
        // Within a day the offset stays, even in the hour that the clocks repeat.
        let local = to_local(self.copy(&instant)?, zone);
        let excess = Typed::call(Function::Elapsed, [truncate(self.copy(&local)?), local], Type::Interval);
        Ok(add_in(instant, excess, &Zone::default()))
    }

    pub(super) fn at_time_zone(&mut self, value: Typed, zone: &Typed) -> Result<Typed> {
        let zone =
            zone_or_abbreviation(zone.as_text().ok_or_else(|| unsupported("a time zone that is not a constant"))?)?;
        Ok(match value.ty {
            Type::Timestamp => to_utc(value, &zone),
            _ => to_local(self.cast(value, &Type::Timestamptz)?, &zone),
        })
    }

    pub(super) fn now(&self) -> Typed {
        let now = ScalarValue::TimestampMicrosecond(Some(self.context.now.timestamp_micros()), Some("UTC".into()));
        Typed::new(lit(now), Type::Timestamptz)
    }

    /// Months and days move the calendar of the session's zone. The rest of an interval is elapsed time.
    fn add_to_instant(&mut self, mut instant: Typed, interval: Typed) -> Result<Typed> {
        let zone = self.context.zone;
        let parts = match interval.literal() {
            _ if zone.is_utc() || interval.is_null() => return Ok(add_in(instant, interval, zone)),
            Some(ScalarValue::IntervalMonthDayNano(Some(parts))) => *parts,
            _ => return Err(unsupported("adding a column of intervals to a timestamptz outside UTC")),
        };
        let constant =
            |months, days, nanos| Typed::new(lit(ScalarValue::new_interval_mdn(months, days, nanos)), Type::Interval);
        if parts.months != 0 || parts.days != 0 {
            instant = add_in(instant, constant(parts.months, parts.days, 0), zone);
        }
        Ok(add_in(instant, constant(0, 0, parts.nanoseconds), &Zone::default()))
    }
}

fn add_in(instant: Typed, interval: Typed, zone: &Zone) -> Typed {
    to_utc(Typed::call(Function::AddInterval, [to_local(instant, zone), interval], Type::Timestamp), zone)
}

/// Unlike the session's setting, `AT TIME ZONE` takes a name for an abbreviation first, which has no summer time.
fn zone_or_abbreviation(name: &str) -> Result<Zone> {
    match name.to_ascii_uppercase().as_str() {
        "WET" => Ok(Zone::default()),
        "CET" | "MET" => Zone::parse("Etc/GMT-1"),
        "EET" => Zone::parse("Etc/GMT-2"),
        _ if name.contains('/') => Zone::parse(name),
        _ => Zone::parse(name)
            .map_err(|error| QueryError { hint: error.hint, ..unsupported(format_args!("time zone \"{name}\"")) }),
    }
}

fn date_field(name: &str) -> Result<DateField> {
    let known = name.parse().or_else(|_| name.trim_end_matches(['s', 'S']).parse());
    known.map_err(|_| SqlState::FeatureNotSupported.error(format!("unit \"{}\" is not supported", name.to_lowercase())))
}
