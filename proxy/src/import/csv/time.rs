//! Dates and times as people write them. Years have four digits, since the century would be a guess.

use std::ops::RangeInclusive;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};

use super::options::DateOrder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Date(NaiveDate),
    Local(NaiveDateTime),
    Instant(DateTime<Utc>),
}

impl Moment {
    /// With a `zone`, a time without an offset is an instant, unless the zone's clocks skip or repeat it.
    pub fn parse(text: &str, order: DateOrder, zone: Option<Tz>) -> Option<Self> {
        let mut cursor = Cursor(text);
        let date = cursor.date(order)?;
        if cursor.0.is_empty() {
            return Some(Self::Date(date));
        }
        cursor.skip(", ").then_some(()).or_else(|| cursor.one_of("Tt ").map(drop))?;
        let local = date.and_time(cursor.time()?);
        if cursor.0.is_empty() {
            let instant = zone.and_then(|zone| zone.from_local_datetime(&local).single());
            return Some(instant.map_or(Self::Local(local), |instant| Self::Instant(instant.to_utc())));
        }
        let offset = cursor.offset().filter(|_| cursor.0.is_empty())?;
        Some(Self::Instant(local.checked_sub_signed(offset)?.and_utc()))
    }
}

pub fn parse_time_of_day(text: &str) -> Option<NaiveTime> {
    let mut cursor = Cursor(text);
    cursor.time().filter(|_| cursor.0.is_empty())
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn date(&mut self, order: DateOrder) -> Option<NaiveDate> {
        let (year, month, day) = if let Some(month) = self.month_name() {
            self.one_of(" -")?;
            let day = self.number(1..=2)?;
            self.skip(",");
            self.one_of(" -")?;
            (self.number(4..=4)?, month, day)
        } else if let Some(year) = self.number(4..=4) {
            let mark = self.one_of("-/.")?;
            let month = self.number(1..=2)?;
            self.one_of("-/.").filter(|second| *second == mark)?;
            (year, month, self.number(1..=2)?)
        } else {
            let (first, mark) = (self.number(1..=2)?, self.one_of("-/. ")?);
            let (month, day) = match self.month_name() {
                Some(month) => (month, first),
                None if mark == ' ' => return None,
                // Nobody who writes dates with dots puts the month first.
                None if order == DateOrder::Dmy || mark == '.' => (self.number(1..=2)?, first),
                None => (first, self.number(1..=2)?),
            };
            self.one_of("-/. ").filter(|second| *second == mark)?;
            (self.number(4..=4)?, month, day)
        };
        NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0)
    }

    fn time(&mut self) -> Option<NaiveTime> {
        let mut hour = self.number(1..=2)?;
        self.one_of(":")?;
        let minute = self.number(2..=2)?;
        let (mut second, mut nanos) = (0, 0);
        if self.skip(":") {
            second = self.number(2..=2)?;
            if self.one_of(".,").is_some() {
                let digits = self.digits(1..=9)?;
                nanos = digits.parse::<u32>().ok()? * 10u32.pow(9 - digits.len() as u32);
            }
        }
        self.one_of(" \u{202f}");
        let is_morning = self.skip("AM");
        if is_morning || self.skip("PM") {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + if is_morning { 0 } else { 12 })?;
            self.skip(" ");
        }
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanos)
    }

    fn offset(&mut self) -> Option<TimeDelta> {
        if (self.skip("Z") || self.skip("UTC") || self.skip("GMT")) && self.0.is_empty() {
            return Some(TimeDelta::zero());
        }
        let sign = if self.one_of("+-")? == '-' { -1 } else { 1 };
        let (hours, minutes) = match self.number(4..=4) {
            Some(both) => (both / 100, both % 100),
            None => (self.number(1..=2)?, if self.skip(":") { self.number(2..=2)? } else { 0 }),
        };
        (hours < 24 && minutes < 60).then(|| TimeDelta::minutes(sign * i64::from(hours * 60 + minutes)))
    }

    fn month_name(&mut self) -> Option<u32> {
        let (name, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_alphabetic).count());
        let month: Month = name.parse().ok()?;
        self.0 = rest;
        Some(month.number_from_month())
    }

    fn number(&mut self, length: RangeInclusive<usize>) -> Option<u32> {
        self.digits(length)?.parse().ok()
    }

    fn digits(&mut self, length: RangeInclusive<usize>) -> Option<&'a str> {
        let (digits, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        length.contains(&digits.len()).then(|| {
            self.0 = rest;
            digits
        })
    }

    fn one_of(&mut self, characters: &str) -> Option<char> {
        let next = self.0.chars().next().filter(|next| characters.contains(*next))?;
        self.0 = &self.0[next.len_utf8()..];
        Some(next)
    }

    fn skip(&mut self, word: &str) -> bool {
        let found = self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }
}
