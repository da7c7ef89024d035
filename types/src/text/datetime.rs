//! Reading dates, times and timestamps.
//!
//! As in PostgreSQL, one grammar serves them all, and each type takes the fields that it needs. See
//! <https://www.postgresql.org/docs/15/datetime-input-rules.html>.

use std::ops::RangeInclusive;

use super::calendar::{CivilDate, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use super::{Zone, is_digits, is_space, split_sign, split_while};
use crate::{QueryError, SqlState};

/// From 4714-11-24 BC to 5874897-12-31.
const DAYS: RangeInclusive<i64> = -2_440_588..=2_145_042_905;
const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

pub fn parse_date(text: &str) -> Result<i32, QueryError> {
    read(text, "date", |fields| fields.days().map(|days| days as i32))
}

pub fn parse_time(text: &str) -> Result<i64, QueryError> {
    read(text, "time", |fields| match fields.date[..] {
        [digits] if fields.time.is_none() => compact_time(digits),
        [] if fields.time.is_some() => fields.time_of_day(),
        _ if fields.time.is_some() => fields.days().and_then(|_| fields.time_of_day()),
        _ => Err(Fault::Syntax),
    })
}

pub fn parse_timestamp(text: &str) -> Result<i64, QueryError> {
    read(text, "timestamp", |fields| fields.local_micros())
}

pub fn parse_timestamptz(text: &str, zone: &Zone) -> Result<i64, QueryError> {
    read(text, "timestamp with time zone", |fields| {
        let local = fields.local_micros()?;
        let utc = match &fields.zone {
            Some(WrittenZone::Offset { micros }) => local.checked_sub(*micros),
            Some(WrittenZone::Named(zone)) => zone.to_utc(local),
            None => zone.to_utc(local),
        };
        utc.ok_or(Fault::Range)
    })
}

enum Fault {
    Syntax,
    Field,
    Range,
    Offset,
    Unsupported,
    Zone(QueryError),
}

fn read<T>(text: &str, name: &str, take: impl Fn(&Fields) -> Result<T, Fault>) -> Result<T, QueryError> {
    Fields::read(text).and_then(|fields| take(&fields)).map_err(|fault| match fault {
        Fault::Syntax => {
            SqlState::InvalidDatetimeFormat.error(format!("invalid input syntax for type {name}: \"{text}\""))
        }
        Fault::Field => {
            SqlState::DatetimeFieldOverflow.error(format!("date/time field value out of range: \"{text}\""))
        }
        Fault::Range => {
            let kind = name.trim_end_matches(" with time zone");
            SqlState::DatetimeFieldOverflow.error(format!("{kind} out of range: \"{text}\""))
        }
        Fault::Offset => {
            SqlState::InvalidTimeZoneDisplacementValue.error(format!("time zone displacement out of range: \"{text}\""))
        }
        Fault::Unsupported => SqlState::FeatureNotSupported
            .error(format!("special {name} value \"{text}\" is not supported"))
            .with_hint("Write out a date, or use now() or current_date."),
        Fault::Zone(error) => error,
    })
}

enum WrittenZone {
    Offset { micros: i64 },
    Named(Zone),
}

#[derive(Default)]
struct Fields<'a> {
    /// Numbers and a month's name, in the order written.
    date: Vec<&'a str>,
    time: Option<i64>,
    zone: Option<WrittenZone>,
    is_afternoon: Option<bool>,
    is_bc: Option<bool>,
}

impl<'a> Fields<'a> {
    fn read(mut text: &'a str) -> Result<Self, Fault> {
        let mut fields = Self::default();
        loop {
            text = text.trim_start_matches(|character| is_space(character) || character == ',');
            text = match text.bytes().next() {
                None => return Ok(fields),
                Some(b'0'..=b'9') => fields.read_number(text)?,
                Some(b'-') if text.eq_ignore_ascii_case("-infinity") => return Err(Fault::Unsupported),
                Some(b'+' | b'-') => fields.read_offset(text)?,
                Some(_) => fields.read_word(text)?,
            };
        }
    }

    fn read_number(&mut self, text: &'a str) -> Result<&'a str, Fault> {
        let (digits, rest) = split_while(text, |character| character.is_ascii_digit());
        let has_date =
            self.date.len() >= 3 || self.date.first().is_some_and(|first| first.len() >= 6 && is_digits(first));
        if rest.starts_with(':') || has_date {
            let (time, rest) = split_while(text, |character| matches!(character, '0'..='9' | ':' | '.'));
            set(&mut self.time, if time.contains(':') { clock_time(time)? } else { compact_time(time)? })?;
            return Ok(rest);
        }
        self.date.push(digits);
        self.read_rest_of_date(rest)
    }

    fn read_rest_of_date(&mut self, mut text: &'a str) -> Result<&'a str, Fault> {
        let Some(separator) = text.chars().next().filter(|next| "-/.".contains(*next)) else { return Ok(text) };
        while let Some(after) = text.strip_prefix(separator).filter(|_| self.date.len() < 3) {
            let (part, rest) = match split_while(after, |character| character.is_ascii_digit()) {
                ("", _) => split_while(after, |character| character.is_ascii_alphabetic()),
                number => number,
            };
            self.date.push(part);
            text = rest;
        }
        Ok(text)
    }

    fn read_offset(&mut self, text: &'a str) -> Result<&'a str, Fault> {
        let (is_west, unsigned) = split_sign(text);
        let (offset, rest) = split_while(unsigned, |character| matches!(character, '0'..='9' | ':'));
        let (hours, minutes, seconds) = match offset.split(':').map(number).collect::<Result<Vec<_>, _>>()?[..] {
            [both] if offset.len() > 2 => (both / 100, both % 100, 0),
            [hours] => (hours, 0, 0),
            [hours, minutes] => (hours, minutes, 0),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return Err(Fault::Syntax),
        };
        if hours > 15 || minutes > 59 || seconds > 59 {
            return Err(Fault::Offset);
        }
        let micros = (hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND;
        set(&mut self.zone, WrittenZone::Offset { micros: if is_west { -micros } else { micros } })?;
        Ok(rest)
    }

    fn read_word(&mut self, text: &'a str) -> Result<&'a str, Fault> {
        let (word, rest) = split_while(text, |character| character.is_ascii_alphabetic());
        match word.to_ascii_lowercase().as_str() {
            "t" if rest.starts_with(|next: char| next.is_ascii_digit()) => {}
            half @ ("am" | "pm") => set(&mut self.is_afternoon, half == "pm")?,
            era @ ("ad" | "bc") => set(&mut self.is_bc, era == "bc")?,
            "allballs" => set(&mut self.time, 0)?,
            "epoch" => {
                self.date.extend(["1970", "01", "01"]);
                set(&mut self.zone, WrittenZone::Offset { micros: 0 })?;
            }
            "infinity" | "now" | "today" | "tomorrow" | "yesterday" => return Err(Fault::Unsupported),
            _ if position(WEEKDAYS, word).is_some() => {}
            _ if position(MONTHS, word).is_some() => {
                self.date.push(word);
                return self.read_rest_of_date(rest);
            }
            _ if rest.starts_with('/') => {
                let (name, rest) = split_while(text, |character| !is_space(character));
                set(&mut self.zone, WrittenZone::Named(Zone::parse(name).map_err(Fault::Zone)?))?;
                return Ok(rest);
            }
            abbreviation => {
                let hours = abbreviation_hours(abbreviation).ok_or(Fault::Syntax)?;
                set(&mut self.zone, WrittenZone::Offset { micros: hours * MICROS_PER_HOUR })?;
            }
        }
        Ok(rest)
    }

    fn days(&self) -> Result<i64, Fault> {
        let (year, month, day) = match self.date[..] {
            [all] if all.len() >= 6 && is_digits(all) => {
                let end = all.len();
                (&all[..end - 4], &all[end - 4..end - 2], &all[end - 2..])
            }
            [year, month, day] if year.len() > 2 && is_digits(year) => (year, month, day),
            [day, month, year] if !is_digits(month) => (year, month, day),
            [month, day, year] => (year, month, day),
            _ => return Err(Fault::Syntax),
        };
        let month = position(MONTHS, month).map_or_else(|| number(month), |index| Ok(index as i64 + 1))?;
        let day = number(day)?;
        let year = match number(year)? {
            short if year.len() <= 2 && self.is_bc != Some(true) => short + if short < 70 { 2000 } else { 1900 },
            0 => return Err(Fault::Field),
            year if self.is_bc == Some(true) => 1 - year,
            year => year,
        };
        self.time_of_day()?;
        match (CivilDate { year, month, day }) {
            date if !date.exists() => Err(Fault::Field),
            date if !DAYS.contains(&date.to_days()) => Err(Fault::Range),
            date => Ok(date.to_days()),
        }
    }

    fn time_of_day(&self) -> Result<i64, Fault> {
        const NOON: i64 = 12 * MICROS_PER_HOUR;
        let time = self.time.unwrap_or(0);
        match self.is_afternoon {
            None => Ok(time),
            Some(_) if time >= NOON + MICROS_PER_HOUR => Err(Fault::Field),
            Some(is_afternoon) => Ok(time % NOON + if is_afternoon { NOON } else { 0 }),
        }
    }

    fn local_micros(&self) -> Result<i64, Fault> {
        let time = self.time_of_day()?;
        self.days()?.checked_mul(MICROS_PER_DAY).and_then(|midnight| midnight.checked_add(time)).ok_or(Fault::Range)
    }
}

fn set<T>(field: &mut Option<T>, value: T) -> Result<(), Fault> {
    field.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

fn number(digits: &str) -> Result<i64, Fault> {
    if digits.is_empty() || !is_digits(digits) {
        return Err(Fault::Syntax);
    }
    digits.parse::<i32>().map(i64::from).map_err(|_| Fault::Field)
}

/// Finds a name given in full or by its first three letters.
fn position(names: &str, word: &str) -> Option<usize> {
    names.split(' ').position(|name| word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..3]))
}

fn clock_time(text: &str) -> Result<i64, Fault> {
    match text.split(':').collect::<Vec<_>>()[..] {
        [minutes, seconds] if seconds.contains('.') => time_from("0", minutes, seconds),
        [hours, minutes] => time_from(hours, minutes, "0"),
        [hours, minutes, seconds] => time_from(hours, minutes, seconds),
        _ => Err(Fault::Syntax),
    }
}

fn compact_time(text: &str) -> Result<i64, Fault> {
    match text.find('.').unwrap_or(text.len()) {
        4 if text.len() == 4 => time_from(&text[..2], &text[2..], "0"),
        6 => time_from(&text[..2], &text[2..4], &text[4..]),
        _ => Err(Fault::Syntax),
    }
}

fn time_from(hours: &str, minutes: &str, seconds: &str) -> Result<i64, Fault> {
    let (seconds, fraction) = split_while(seconds, |character| character != '.');
    let (hours, minutes, seconds) = (number(hours)?, number(minutes)?, number(seconds)?);
    let fraction = if fraction.len() > 1 { fraction.parse::<f64>().map_err(|_| Fault::Syntax)? } else { 0.0 };
    if hours > 24 || minutes > 59 || seconds > 60 {
        return Err(Fault::Field);
    }
    let whole = hours * MICROS_PER_HOUR + minutes * MICROS_PER_MINUTE + seconds * MICROS_PER_SECOND;
    Some(whole + (fraction * 1e6).round_ties_even() as i64).filter(|&time| time <= MICROS_PER_DAY).ok_or(Fault::Field)
}

/// The common entries of PostgreSQL's default abbreviations, which are fixed offsets.
pub(super) fn abbreviation_hours(abbreviation: &str) -> Option<i64> {
    Some(match abbreviation {
        "hst" => -10,
        "akst" => -9,
        "pst" => -8,
        "pdt" | "mst" => -7,
        "mdt" | "cst" => -6,
        "cdt" | "est" => -5,
        "edt" => -4,
        "z" | "zulu" | "utc" | "gmt" | "wet" => 0,
        "bst" | "cet" | "met" => 1,
        "cest" | "eet" => 2,
        "eest" | "msk" => 3,
        "hkt" => 8,
        "jst" | "kst" => 9,
        "aest" => 10,
        "aedt" => 11,
        "nzst" => 12,
        "nzdt" => 13,
        _ => return None,
    })
}
