//! The functions that make, format and compare dates, times and intervals.

use icepilot_types::{Type, Zone};

use super::coerce::to_utc;
use super::compare::no_operator;
use super::typed::Typed;
use super::{Binder, Result};
use crate::error::unsupported;
use crate::{FormatFunction, Function, TimeFunction};

/// Of `make_interval`, whose arguments can be named.
pub(super) const INTERVAL_PARTS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];

impl Binder<'_> {
    pub(super) fn time_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        use TimeFunction as F;
        use Type::{Date, Float8, Int4, Interval, Text, Time, Timestamp, Timestamptz};
        let zone = self.context.zone;
        let (function, parameters, result) = match (name, arguments) {
            ("justify_days", _) => (F::JustifyDays, vec![Interval], Interval),
            ("justify_hours", _) => (F::JustifyHours, vec![Interval], Interval),
            ("justify_interval", _) => (F::JustifyInterval, vec![Interval], Interval),
            ("make_time", _) => (F::MakeTime, vec![Int4, Int4, Float8], Time),
            ("make_interval", _) if arguments.len() <= INTERVAL_PARTS.len() => {
                let mut parts = arguments.to_vec();
                parts.resize(INTERVAL_PARTS.len(), Typed::integer(0));
                let parameters = [Int4, Int4, Int4, Int4, Int4, Int4, Float8];
                return self.overload(Function::Time(F::MakeInterval), &parts, &parameters, Interval);
            }
            ("make_timestamp" | "make_timestamptz", [_, _, _, _, _, _]) => {
                let date = self.function("make_date", arguments[..3].to_vec())?;
                let time = self.function("make_time", arguments[3..].to_vec())?;
                let local = self.calculate(Function::Add, date, time)?;
                return Ok(if name == "make_timestamp" { local } else { local.map(|local| to_utc(local, zone)) });
            }
            ("date_bin", [_, times @ ..]) => {
                (F::Bin, vec![Interval, common_time(times), common_time(times)], common_time(times))
            }
            ("age", [since]) => {
                let today = self.function("current_date", Vec::new())?;
                return self.time_function(name, &[today, since.clone()]);
            }
            ("age", [_, _]) => {
                let Some(times) = self.converted(arguments, &[common_time(arguments), common_time(arguments)])? else {
                    return Ok(None);
                };
                let locals: Vec<_> =
                    times.into_iter().map(|time| self.cast(time, &Timestamp)).collect::<Result<_>>()?;
                return Ok(Some(Typed::call(Function::Time(F::Age), locals, Interval)));
            }
            ("date_trunc", [unit, value, zone]) => {
                let (unit, zone) =
                    (self.constant_or(unit.clone(), Typed::text("hour"))?, self.zone_named(zone.clone())?);
                let unit =
                    unit.as_text().ok_or_else(|| unsupported("date_trunc with a unit that is not a constant"))?;
                return self
                    .implicit(value.clone(), &Timestamptz)?
                    .map(|value| self.date_trunc(unit, value, &zone))
                    .transpose();
            }
            ("to_char", [value, template]) => return self.formatted(value.clone(), template.clone(), zone),
            ("to_date" | "to_timestamp", [_, _]) => {
                let result = if name == "to_date" { Date } else { Timestamptz };
                return self.overload(
                    Function::Format(FormatFunction::Parse(zone.clone())),
                    arguments,
                    &[Text, Text],
                    result,
                );
            }
            _ => return Ok(None),
        };
        self.overload(Function::Time(function), arguments, &parameters, result)
    }

    /// `(a, b) OVERLAPS (c, d)`, where an end may be a length.
    pub(super) fn overlaps(&mut self, mut ends: Vec<Typed>) -> Result<Typed> {
        let missing = no_operator(ends[0].type_name(), "OVERLAPS", ends[2].type_name());
        let ty = common_time(&ends);
        for end in [1, 3] {
            if ends[end].ty == Type::Interval {
                let start = self.implicit(ends[end - 1].clone(), &ty)?.ok_or_else(|| missing.clone())?;
                let start = self.copy(&start)?;
                ends[end] = self.calculate(Function::Add, start, ends[end].clone())?.ok_or_else(|| missing.clone())?;
            }
        }
        self.overload(Function::Time(TimeFunction::Overlaps), &ends, &vec![ty; 4], Type::Bool)?.ok_or(missing)
    }

    fn formatted(&mut self, value: Typed, template: Typed, zone: &Zone) -> Result<Option<Typed>> {
        let of_time = FormatFunction::DateTime(zone.clone());
        let (function, value) = match &value.ty {
            Type::Timestamp | Type::Timestamptz | Type::Interval => (of_time, value),
            Type::Date => (of_time, self.cast(value, &Type::Timestamptz)?),
            Type::Time => (of_time, since_midnight(value)),
            Type::Float8 => (FormatFunction::Number, value),
            _ if let Some(numeric) = self.numeric_for(&value) => {
                (FormatFunction::Number, self.cast(value, &Type::Numeric(numeric))?)
            }
            _ => return Ok(None),
        };
        let parameters = [value.ty.clone(), Type::Text];
        self.overload(Function::Format(function), &[value, template], &parameters, Type::Text)
    }
}

pub(super) fn since_midnight(time: Typed) -> Typed {
    Typed::call(Function::Time(TimeFunction::SinceMidnight), [time], Type::Interval)
}

/// Between its overloads for the two timestamps, PostgreSQL prefers `timestamptz`.
fn common_time(values: &[Typed]) -> Type {
    let has = |ty: Type| values.iter().any(|value| value.ty == ty);
    if has(Type::Timestamp) && !has(Type::Timestamptz) { Type::Timestamp } else { Type::Timestamptz }
}
