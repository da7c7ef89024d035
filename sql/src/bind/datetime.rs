//! Operators and functions on dates, timestamps and intervals. A `timestamptz` is worked on in the session's zone.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use icepilot_types::{Numeric, QueryError, SqlState, Type, Zone};

use super::calendar::since_midnight;
use super::coerce::{to_local, to_utc, wider};
use super::number::power_of_ten;
use super::typed::Typed;
use super::{Binder, Result};
use crate::error::unsupported;
use crate::{DateField, Function, TimeFunction};

impl Binder<'_> {
    /// `None` if the operands have no such operator.
    pub(super) fn datetime_arithmetic(
        &mut self,
        function: Function,
        left: Typed,
        right: Typed,
    ) -> Result<Option<Typed>> {
        use Function::{Add, Divide, Multiply, Subtract};
        use Type::{Date, Int2, Int4, Int8, Interval, Time, Timestamp, Timestamptz};
        Ok(Some(match (&function, &left.ty, &right.ty) {
            (Add, Int2 | Int4, Date)
            | (Add, Interval, Date | Timestamp | Timestamptz)
            | (Add, Interval, Time)
            | (Add, Time, Date | Timestamp | Timestamptz) => return self.datetime_arithmetic(function, right, left),
            (Multiply, factor, Interval) if factor.is_number() => {
                return self.datetime_arithmetic(function, right, left);
            }
            (Add | Subtract, Date | Timestamp | Timestamptz, Time) => {
                return self.datetime_arithmetic(function, left, since_midnight(right));
            }
            (Subtract, Time, Time) => Typed::call(function, [left, right].map(since_midnight), Interval),
            (Add | Subtract, Time, Interval) => {
                self.cast(Typed::call(function, [since_midnight(left), right], Interval), &Time)?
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
            (Multiply | Divide, Interval, factor) if factor.is_number() => {
                let function = if function == Multiply { TimeFunction::Multiply } else { TimeFunction::Divide };
                Typed::call(Function::Time(function), [left, self.cast(right, &Type::Float8)?], Interval)
            }
            _ => return Ok(None),
        }))
    }

    /// `extract`, whose result is `numeric`.
    pub(super) fn extract(&mut self, field: &str, value: Typed) -> Result<Typed> {
        let unit = field.to_ascii_lowercase();
        let whole = Type::Numeric(Numeric::with_digits(10, 0));
        if is_milliseconds(&unit) {
            let micros = self.extract("microseconds", value)?;
            return self.numeric_arithmetic(Function::Multiply, micros, power_of_ten(-3));
        }
        if let (Some(years), Type::Date | Type::Timestamp | Type::Timestamptz) = (period_years(&unit), &value.ty) {
            let local = self.cast(value, &Type::Timestamp)?;
            return self.cast(Typed::call(Function::Time(TimeFunction::Period { years }), [local], Type::Int4), &whole);
        }
        let field = date_field(field)?;
        let is_of_day =
            matches!(field, DateField::Hour | DateField::Minute | DateField::Second | DateField::Microseconds);
        let value = match (&value.ty, field) {
            (Type::Timestamptz, DateField::Epoch) | (Type::Timestamp, _) => value,
            (Type::Timestamptz, _) | (Type::Date, DateField::Epoch) => self.cast(value, &Type::Timestamp)?,
            (Type::Date, _) if !is_of_day => value,
            (Type::Time, _) if is_of_day => value,
            (Type::Time, DateField::Epoch) => since_midnight(value),
            (Type::Interval, DateField::Epoch | DateField::Day | DateField::Year | DateField::Month) => value,
            (Type::Interval, _) if is_of_day => value,
            _ => {
                return Err(unsupported(format_args!("extracting {} from {}", <&str>::from(field), value.type_name())));
            }
        };
        let part = |field| match value.ty {
            Type::Interval if field != DateField::Day => Function::Time(TimeFunction::OfInterval(field)),
            _ => Function::Extract(field),
        };
        let micros = match field {
            DateField::Epoch => Typed::call(Function::Extract(field), [value], Type::Int8),
            DateField::Second => Typed::call(part(DateField::Microseconds), [value], Type::Int4),
            _ => return self.cast(Typed::call(part(field), [value], Type::Int4), &whole),
        };
        self.numeric_arithmetic(Function::Multiply, micros, power_of_ten(-6))
    }

    pub(super) fn date_trunc(&mut self, unit: &str, value: Typed, zone: &Zone) -> Result<Typed> {
        let unit = unit.to_ascii_lowercase();
        if is_milliseconds(&unit) {
            let stride = Typed::new(lit(ScalarValue::new_interval_mdn(0, 0, 1_000_000)), Type::Interval);
            return self.function("date_bin", vec![stride, value, Typed::unknown(lit("epoch"))]);
        }
        let (field, function) = match period_years(&unit) {
            Some(years) => (DateField::Year, Function::Time(TimeFunction::StartOfPeriod { years })),
            None => date_field(&unit).map(|field| (field, Function::DateTrunc(field)))?,
        };
        if matches!(field, DateField::IsoYear | DateField::Dow | DateField::IsoDow | DateField::Doy | DateField::Epoch)
        {
            return Err(unsupported(format_args!("truncating to {unit}")));
        }
        let truncate = |local| Typed::call(function.clone(), [local], Type::Timestamp);
        if value.ty == Type::Timestamp {
            return Ok(truncate(value));
        }
        let instant = self.cast(value, &Type::Timestamptz)?;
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

    /// The zone that a constant names, or that lies an interval east of Greenwich.
    pub(super) fn zone_named(&mut self, zone: Typed) -> Result<Zone> {
        const NANOS_PER_MINUTE: i64 = 60_000_000_000;
        let zone = self.constant_or(zone, Typed::text("UTC"))?;
        match (zone.as_text(), zone.literal()) {
            (Some(name), _) if name.contains('/') => Zone::parse_abbreviated(name),
            // PostgreSQL knows more abbreviations.
            (Some(name), _) => Zone::parse_abbreviated(name)
                .map_err(|error| QueryError { hint: error.hint, ..unsupported(format_args!("time zone \"{name}\"")) }),
            (_, Some(ScalarValue::IntervalMonthDayNano(Some(offset))))
                if (offset.months, offset.days, offset.nanoseconds % NANOS_PER_MINUTE) == (0, 0, 0) =>
            {
                Zone::east(offset.nanoseconds / NANOS_PER_MINUTE)
            }
            _ => Err(unsupported("a time zone that is not a constant name or number of minutes")),
        }
    }

    pub(super) fn at_time_zone(&mut self, value: Typed, zone: &Zone) -> Result<Typed> {
        Ok(match value.ty {
            Type::Timestamp => to_utc(value, zone),
            _ => to_local(self.cast(value, &Type::Timestamptz)?, zone),
        })
    }

    pub(super) fn now_as(&mut self, ty: &Type) -> Result<Typed> {
        self.is_volatile = true;
        let now = ScalarValue::TimestampMicrosecond(Some(self.context.now.timestamp_micros()), Some("UTC".into()));
        self.cast(Typed::new(lit(now), Type::Timestamptz), ty)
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

/// How many years a decade, a century or a millennium has.
fn period_years(unit: &str) -> Option<i32> {
    match unit {
        "decade" | "decades" => Some(10),
        "century" | "centuries" => Some(100),
        "millennium" | "millennia" => Some(1000),
        _ => None,
    }
}

fn is_milliseconds(unit: &str) -> bool {
    matches!(unit, "millisecond" | "milliseconds" | "ms")
}

fn date_field(name: &str) -> Result<DateField> {
    let known =
        name.parse().or_else(|_| name.trim_end_matches(['s', 'S']).parse()).or_else(|_| format!("{name}s").parse());
    known.map_err(|_| SqlState::FeatureNotSupported.error(format!("unit \"{}\" is not supported", name.to_lowercase())))
}
