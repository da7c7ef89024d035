//! Intervals: PostgreSQL's own style and ISO 8601 durations in, its own style out.

use arrow::datatypes::IntervalMonthDayNano;

use super::calendar::{MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, write_time};
use super::number::write_integer;
use super::{is_digits, is_space, split_sign, split_while, trim};
use crate::{QueryError, SqlState};

const DAYS_PER_MONTH: f64 = 30.0;
const SECOND: Unit = Unit::Micros(MICROS_PER_SECOND);
const MINUTE: Unit = Unit::Micros(MICROS_PER_MINUTE);
const HOUR: Unit = Unit::Micros(MICROS_PER_HOUR);

pub fn parse(text: &str) -> Result<IntervalMonthDayNano, QueryError> {
    let sum = match text.strip_prefix('P') {
        Some(duration) => read_iso(duration),
        None => read_words(&text.to_ascii_lowercase()),
    };
    sum.and_then(Sum::finish).map_err(|fault| match fault {
        Fault::Syntax => {
            SqlState::InvalidDatetimeFormat.error(format!("invalid input syntax for type interval: \"{text}\""))
        }
        Fault::Field => SqlState::IntervalFieldOverflow.error(format!("interval field value out of range: \"{text}\"")),
    })
}

pub fn write(interval: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let start = out.len();
    let mut follows_negative = false;
    let mut separate = |is_negative: bool, out: &mut Vec<u8>| {
        if out.len() > start {
            out.push(b' ');
        }
        if is_negative {
            out.push(b'-');
        } else if follows_negative {
            out.push(b'+');
        }
        follows_negative = is_negative;
    };
    for (count, unit) in [(interval.months / 12, " year"), (interval.months % 12, " mon"), (interval.days, " day")] {
        if count != 0 {
            separate(count < 0, out);
            write_integer(count.unsigned_abs(), out);
            out.extend_from_slice(unit.as_bytes());
            if count != 1 {
                out.push(b's');
            }
        }
    }
    let micros = interval.nanoseconds / 1000;
    if micros != 0 || out.len() == start {
        separate(micros < 0, out);
        write_time(micros, out);
    }
}

enum Fault {
    Syntax,
    Field,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Years(i64),
    Month,
    Days(i64),
    Micros(i64),
}

impl Unit {
    fn named(word: &str) -> Result<Self, Fault> {
        Ok(match word {
            "us" | "usec" | "usecs" | "useconds" | "microsecond" | "microseconds" => Self::Micros(1),
            "ms" | "msec" | "msecs" | "mseconds" | "millisecond" | "milliseconds" => Self::Micros(1000),
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => Self::Days(1),
            "w" | "week" | "weeks" => Self::Days(7),
            "mon" | "mons" | "month" | "months" => Self::Month,
            "y" | "yr" | "yrs" | "year" | "years" => Self::Years(1),
            "dec" | "decs" | "decade" | "decades" => Self::Years(10),
            "c" | "cent" | "century" | "centuries" => Self::Years(100),
            "mil" | "mils" | "millennium" | "millennia" => Self::Years(1000),
            _ => return Err(Fault::Syntax),
        })
    }
}

/// Wide enough that only the total can overflow, since each unit is given once.
#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    given: Vec<Unit>,
}

impl Sum {
    /// A fraction spills into the smaller fields, except a year's, which is rounded to months.
    fn add(&mut self, is_negative: bool, number: &str, unit: Unit) -> Result<(), Fault> {
        let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + decimals.len() == 0 || !is_digits(whole) || !is_digits(decimals) || self.given.contains(&unit)
        {
            return Err(Fault::Syntax);
        }
        self.given.push(unit);
        let fraction = number[whole.len()..].parse::<f64>().unwrap_or(0.0);
        let whole = if whole.is_empty() { 0 } else { i128::from(whole.parse::<i64>().map_err(|_| Fault::Field)?) };
        let (whole, fraction) = if is_negative { (-whole, -fraction) } else { (whole, fraction) };
        let scaled = |scale: i64| whole * i128::from(scale) + (fraction * scale as f64).round_ties_even() as i128;
        match unit {
            Unit::Years(years) => self.months += scaled(12 * years),
            Unit::Month => {
                self.months += whole;
                self.add_days(fraction * DAYS_PER_MONTH);
            }
            Unit::Days(days) => {
                self.days += whole * i128::from(days);
                self.add_days(fraction * days as f64);
            }
            Unit::Micros(micros) => self.micros += scaled(micros),
        }
        Ok(())
    }

    fn add_days(&mut self, days: f64) {
        self.days += days.trunc() as i128;
        self.micros += (days.fract() * MICROS_PER_DAY as f64).round_ties_even() as i128;
    }

    fn add_clock(&mut self, is_negative: bool, clock: &str) -> Result<(), Fault> {
        let (hours, minutes, seconds) = match clock.split(':').collect::<Vec<_>>()[..] {
            [minutes, seconds] if seconds.contains('.') => ("0", minutes, seconds),
            [hours, minutes] => (hours, minutes, "0"),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return Err(Fault::Syntax),
        };
        if !is_digits(hours) || !is_digits(minutes) {
            return Err(Fault::Syntax);
        }
        self.add(is_negative, hours, HOUR)?;
        self.add_below(60.0, is_negative, minutes, MINUTE)?;
        self.add_below(61.0, is_negative, seconds, SECOND)
    }

    fn add_below(&mut self, limit: f64, is_negative: bool, number: &str, unit: Unit) -> Result<(), Fault> {
        if number.parse::<f64>().is_ok_and(|value| value >= limit) {
            return Err(Fault::Field);
        }
        self.add(is_negative, number, unit)
    }

    fn finish(self) -> Result<IntervalMonthDayNano, Fault> {
        if self.given.is_empty() {
            return Err(Fault::Syntax);
        }
        match (self.months.try_into(), self.days.try_into(), self.micros.saturating_mul(1000).try_into()) {
            (Ok(months), Ok(days), Ok(nanoseconds)) => Ok(IntervalMonthDayNano { months, days, nanoseconds }),
            _ => Err(Fault::Field),
        }
    }
}

fn read_words(text: &str) -> Result<Sum, Fault> {
    let text = trim(text);
    let text = text.strip_prefix('@').unwrap_or(text);
    let (is_ago, mut text) = text.strip_suffix(" ago").map_or((false, text), |rest| (true, rest));
    let mut sum = Sum::default();
    while !trim(text).is_empty() {
        let (has_minus, unsigned) = split_sign(trim(text));
        let is_negative = has_minus != is_ago;
        let (number, rest) = split_while(trim(unsigned), |character| matches!(character, '0'..='9' | '.' | ':' | '-'));
        let (word, rest) = split_while(trim(rest), |character| character.is_ascii_alphabetic());
        text = trim(rest).trim_start_matches(',');
        if !word.is_empty() {
            sum.add(is_negative, number, Unit::named(word)?)?;
        } else if number.contains(':') {
            sum.add_clock(is_negative, number)?;
        } else if let Some((years, months)) = number.split_once('-') {
            sum.add(is_negative, years, Unit::Years(1))?;
            sum.add_below(12.0, is_negative, months, Unit::Month)?;
        } else if text.is_empty() {
            sum.add(is_negative, number, SECOND)?;
        } else if split_while(text, |character| !is_space(character)).0.contains(':') {
            sum.add(is_negative, number, Unit::Days(1))?;
        } else {
            return Err(Fault::Syntax);
        }
    }
    Ok(sum)
}

fn read_iso(duration: &str) -> Result<Sum, Fault> {
    let (date, time) = duration.split_once('T').unwrap_or((duration, ""));
    let date_units = [('Y', Unit::Years(1)), ('M', Unit::Month), ('W', Unit::Days(7)), ('D', Unit::Days(1))];
    let time_units = [('H', HOUR), ('M', MINUTE), ('S', SECOND)];
    let mut sum = Sum::default();
    for (part, units) in [(date, &date_units[..]), (time, &time_units[..])] {
        for field in part.split_inclusive(|character: char| character.is_ascii_alphabetic()) {
            let (number, unit) = units
                .iter()
                .find_map(|&(letter, unit)| Some((field.strip_suffix(letter)?, unit)))
                .ok_or(Fault::Syntax)?;
            let (is_negative, number) = split_sign(number);
            sum.add(is_negative, number, unit)?;
        }
    }
    Ok(sum)
}
