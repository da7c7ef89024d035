//! Dates and times as people write them. Years have four digits, since the century would be a guess.

use std::ops::RangeInclusive;
use std::str::FromStr;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, Month, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc, Weekday};

use super::number::Number;
use crate::import::options::{DateFormat, DateOrder, DecimalMark};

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
        let date = cursor.date(order, 4)?;
        cursor.rest_after(date, zone)
    }

    /// A pattern may leave out a time of day that is written in a usual way.
    pub fn parse_as(text: &str, format: &DateFormat, decimal: DecimalMark, zone: Option<Tz>) -> Option<Self> {
        let since_1970 = |scale| {
            let nanos = Number::parse(text, decimal)?.at_scale(scale)?;
            let seconds = nanos.div_euclid(1_000_000_000).try_into().ok()?;
            DateTime::from_timestamp(seconds, nanos.rem_euclid(1_000_000_000) as u32).map(Self::Instant)
        };
        let moment = match format {
            DateFormat::UnixSeconds => since_1970(9)?,
            DateFormat::UnixMilliseconds => since_1970(6)?,
            DateFormat::Excel => Self::from_serial(Number::parse(text, decimal)?, zone)?,
            DateFormat::Pattern(pattern) => match DateTime::parse_from_str(text, pattern) {
                Ok(instant) => Self::Instant(instant.to_utc()),
                Err(_) => match NaiveDateTime::parse_from_str(text, pattern) {
                    Ok(local) => Self::Local(local).with_time(zone),
                    // The pattern has a time of day, and reading only its date would drop that.
                    Err(_) if ["%H", "%I", "%k", "%l", "%T", "%R"].iter().any(|hour| pattern.contains(hour)) => {
                        return None;
                    }
                    Err(_) => {
                        let (date, rest) = NaiveDate::parse_and_remainder(text, pattern).ok()?;
                        Cursor(rest).rest_after(date, zone)?
                    }
                },
            },
        };
        let year = match moment {
            Self::Date(date) => date.year(),
            Self::Local(local) => local.year(),
            Self::Instant(instant) => instant.year(),
        };
        // `%Y` takes 24 for a year, and milliseconds taken for seconds are far in the future.
        (1000..=9999).contains(&year).then_some(moment)
    }

    /// Spreadsheets disagree on the days before March 1900, and keep times to the millisecond.
    fn from_serial(serial: Number, zone: Option<Tz>) -> Option<Self> {
        let days = Some(serial.unscaled as f64 / 10f64.powi(serial.scale.into())).filter(|days| *days >= 61.0)?;
        let since = TimeDelta::try_milliseconds((days * 86_400_000.0).round() as i64)?;
        let local = NaiveDate::from_ymd_opt(1899, 12, 30)?.and_time(NaiveTime::MIN).checked_add_signed(since)?;
        Some(if serial.scale == 0 { Self::Date(local.date()) } else { Self::Local(local).with_time(zone) })
    }

    /// Whether it would be a date, had its year four digits. Versions such as `1.2.10` are shorter than dates with dots.
    pub fn has_short_year(text: &str) -> bool {
        let is_date = |order| {
            let mut cursor = Cursor(text);
            cursor.date(order, 2).and_then(|date| cursor.rest_after(date, None)).is_some()
        };
        (text.len() >= 8 || !text.contains('.')) && (is_date(DateOrder::Dmy) || is_date(DateOrder::Mdy))
    }

    /// A date as its midnight, and a local time as an instant if `zone` makes it one.
    pub fn with_time(self, zone: Option<Tz>) -> Self {
        let local = match self {
            Self::Date(date) => date.and_time(NaiveTime::MIN),
            Self::Local(local) => local,
            Self::Instant(_) => return self,
        };
        let instant = zone.and_then(|zone| zone.from_local_datetime(&local).single());
        instant.map_or(Self::Local(local), |instant| Self::Instant(instant.to_utc()))
    }
}

pub fn parse_time_of_day(text: &str) -> Option<NaiveTime> {
    let mut cursor = Cursor(text);
    cursor.time().filter(|_| cursor.0.is_empty())
}

/// The text that is still to be read.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn date(&mut self, order: DateOrder, year_digits: usize) -> Option<NaiveDate> {
        if self.word::<Weekday>().is_some() {
            self.skip(",");
            self.one_of(" ")?;
        }
        let (year, month, day) = if let Some(month) = self.month_name() {
            self.one_of(" -")?;
            let day = self.day()?;
            self.skip(",");
            self.one_of(" -")?;
            (self.number(year_digits..=year_digits)?, month, day)
        } else if let Some(year) = self.number(4..=4) {
            let mark = self.one_of("-/.年").filter(|_| year_digits == 4)?;
            let month = self.month_name().or_else(|| self.number(1..=2))?;
            self.one_of("-/.月").filter(|second| *second == mark || (mark, *second) == ('年', '月'))?;
            let day = self.number(1..=2)?;
            self.skip("日");
            (year, month, day)
        } else {
            let (first, mark) = (self.day()?, self.one_of("-/. ")?);
            let (month, day) = match self.month_name() {
                Some(month) => (month, first),
                None if mark == ' ' => return None,
                // Nobody who writes dates with dots puts the month first.
                None if order == DateOrder::Dmy || mark == '.' => (self.number(1..=2)?, first),
                None => (first, self.number(1..=2)?),
            };
            self.skip(",");
            self.one_of("-/. ").filter(|second| *second == mark)?;
            (self.number(year_digits..=year_digits)?, month, day)
        };
        NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0 || year_digits < 4)
    }

    /// The time of day and the offset, if the text has them, up to its end.
    fn rest_after(&mut self, date: NaiveDate, zone: Option<Tz>) -> Option<Moment> {
        if self.0.is_empty() {
            return Some(Moment::Date(date));
        }
        (self.skip(", ") || self.skip(" at ") || self.one_of("Tt :").is_some()).then_some(())?;
        let local = date.and_time(self.time()?);
        if self.0.is_empty() {
            return Some(Moment::Local(local).with_time(zone));
        }
        let offset = self.offset().filter(|_| self.0.is_empty())?;
        Some(Moment::Instant(local.checked_sub_signed(offset)?.and_utc()))
    }

    fn day(&mut self) -> Option<u32> {
        let day = self.number(1..=2)?;
        self.0 = ["st", "nd", "rd", "th"].iter().find_map(|ending| self.0.strip_prefix(ending)).unwrap_or(self.0);
        Some(day)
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
        let month = self.word::<Month>().or_else(|| self.skip("Sept").then_some(Month::September))?;
        if self.0.starts_with(". ") {
            self.skip(".");
        }
        Some(month.number_from_month())
    }

    fn word<T: FromStr>(&mut self) -> Option<T> {
        let (word, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_alphabetic).count());
        word.parse().ok().inspect(|_| self.0 = rest)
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
