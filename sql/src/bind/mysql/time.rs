//! MySQL's arithmetic of dates and times. It works on what the session's clocks show.

use datafusion::logical_expr::lit;
use icepilot_types::{SqlState, Type, Zone};
use sqlparser::ast;

use super::date_format;
use crate::Function;
use crate::bind::coerce::{to_local, to_utc};
use crate::bind::scope::Clause;
use crate::bind::typed::Typed;
use crate::bind::{Binder, Result};
use crate::error::unsupported;

/// A name, `SYSTEM`, or an offset such as `+05:30`, which is east of Greenwich.
pub fn time_zone(name: &str) -> Result<Zone> {
    let offset = name.strip_prefix(['+', '-']).and_then(|offset| offset.split_once(':'));
    match offset.and_then(|(hours, minutes)| hours.parse::<u8>().ok().zip(minutes.parse::<u8>().ok())) {
        Some((0, 0)) => Ok(Zone::default()),
        Some((hours @ ..=14, minutes @ ..60)) => {
            Zone::east((i64::from(hours) * 60 + i64::from(minutes)) * if name.starts_with('-') { -1 } else { 1 })
        }
        _ if name.eq_ignore_ascii_case("system") => Ok(Zone::default()),
        _ if name.starts_with(char::is_alphabetic) => Zone::parse(name),
        _ => Err(SqlState::InvalidParameterValue.error(format!("time zone \"{name}\" not recognized"))),
    }
}

impl<'a> Binder<'a> {
    /// `time + INTERVAL count unit`
    pub(super) fn moved(
        &mut self,
        time: &'a ast::Expr,
        interval: &'a ast::Interval,
        is_back: bool,
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Typed> {
        let ast::Interval { value, leading_field: Some(unit), last_field: None, .. } = interval else {
            return Err(unsupported(interval));
        };
        let (time, count) = (self.expr(time, clause)?, self.expr(value, clause)?);
        self.add(time, count, &unit.to_string(), is_back)
    }

    /// The calls that have an interval or a unit among their arguments. `None` for the others.
    pub(super) fn mysql_call_with_unit(
        &mut self,
        name: &str,
        arguments: &[&'a ast::Expr],
        clause: &mut Clause<'_, 'a>,
    ) -> Result<Option<Typed>> {
        let unit_of = |word: &ast::Ident| word.value.to_ascii_lowercase().replace("sql_tsi_", "");
        Ok(Some(match (name, arguments) {
            ("date_add" | "adddate" | "date_sub" | "subdate", &[time, ast::Expr::Interval(interval)]) => {
                self.moved(time, interval, name.contains("sub"), clause)?
            }
            ("adddate" | "subdate", &[time, days]) => {
                let (time, days) = (self.expr(time, clause)?, self.expr(days, clause)?);
                self.add(time, days, "day", name == "subdate")?
            }
            ("timestampadd", &[ast::Expr::Identifier(unit), count, time]) => {
                let (count, time) = (self.expr(count, clause)?, self.expr(time, clause)?);
                self.add(time, count, &unit_of(unit), false)?
            }
            ("timestampdiff", &[ast::Expr::Identifier(unit), from, to]) => {
                self.mysql_call_of(&format!("{}s between", unit_of(unit)), [from, to], clause)?
            }
            _ => return Ok(None),
        }))
    }

    /// The functions that take a constant.
    pub(super) fn mysql_time_function(&mut self, name: &str, arguments: &[Typed]) -> Result<Option<Typed>> {
        let mut constant = |value: &Typed, stand_in| {
            let value = self.constant_or(value.clone(), Typed::text(stand_in))?;
            value
                .as_text()
                .map(String::from)
                .ok_or_else(|| unsupported(format_args!("{name} of what is not a constant")))
        };
        Ok(Some(match (name, arguments) {
            ("date_format" | "time_format", [time, format]) => {
                let template = date_format::template(&constant(format, "")?)?;
                let time =
                    if time.ty == Type::Time { time.clone() } else { self.cast(time.clone(), &Type::Timestamp)? };
                self.function("to_char", vec![time, Typed::text(&template)])?
            }
            ("from_unixtime", [seconds, format]) => {
                let time = self.mysql_function(name, vec![seconds.clone()])?;
                self.mysql_function("date_format", vec![time, format.clone()])?
            }
            ("str_to_date", [text, format]) => {
                let format = constant(format, "")?;
                let arguments =
                    vec![self.cast(text.clone(), &Type::Text)?, Typed::text(&date_format::template(&format)?)];
                match date_format::read_type(&format) {
                    Type::Date => self.function("to_date", arguments)?,
                    ty => self.function("to_timestamp", arguments).and_then(|instant| self.cast(instant, &ty))?,
                }
            }
            ("convert_tz", [time, from, to]) => {
                let (from, to) = (time_zone(&constant(from, "UTC")?)?, time_zone(&constant(to, "UTC")?)?);
                to_local(to_utc(self.cast(time.clone(), &Type::Timestamp)?, &from), &to)
            }
            ("week" | "yearweek", [time, mode]) => {
                let mode = self.constant_or(mode.clone(), Typed::integer(0))?.as_integer();
                match mode {
                    Some(0) => self.mysql_function(name, vec![time.clone()])?,
                    Some(mode @ (1 | 3)) => self.mysql_function(&format!("{name} {mode}"), vec![time.clone()])?,
                    _ => return Err(unsupported(format_args!("{name} in a mode other than 0, 1 and 3"))),
                }
            }
            _ => return Ok(None),
        }))
    }

    /// A date stays one, unless a part of a day is added.
    fn add(&mut self, time: Typed, count: Typed, unit: &str, is_back: bool) -> Result<Typed> {
        let unit = unit.to_ascii_lowercase();
        let (step, is_whole_days) = match unit.as_str() {
            "quarter" => ("3 months".into(), true),
            "day" | "week" | "month" | "year" => (format!("1 {unit}"), true),
            "microsecond" | "second" | "minute" | "hour" => (format!("1 {unit}"), false),
            _ => return Err(unsupported(format_args!("an interval of {unit}"))),
        };
        let is_date = time.ty == Type::Date || time.as_text().is_some_and(|text| !text.contains(':'));
        let count = if unit == "second" { self.as_number(count)? } else { self.cast(count, &Type::Int4)? };
        // A count of seconds may be more than 32 bits hold.
        let count = if count.ty == Type::Int8 { self.cast(count, &Type::Float8)? } else { count };
        let step = self.cast(Typed::unknown(lit(if is_back { format!("-{step}") } else { step })), &Type::Interval)?;
        let time = if time.ty == Type::Time { time } else { self.cast(time, &Type::Timestamp)? };
        let span = self.calculate(Function::Multiply, step, count)?;
        let moved = span.map(|span| self.calculate(Function::Add, time, span)).transpose()?.flatten();
        let moved = moved.ok_or_else(|| unsupported("an interval whose count is not a number"))?;
        if is_date && is_whole_days { self.cast(moved, &Type::Date) } else { Ok(moved) }
    }
}
