//! `to_date` and `to_timestamp`, which are lenient about separators and ignore what is left of the text.

use arrow::datatypes::Date32Type;
use chrono::{NaiveDate, NaiveDateTime};
use icepilot_types::{QueryError, SqlState, Zone};

use super::template::{Field, Item, MONTHS, WEEKDAYS, is_separator};
use crate::error::unsupported;

type Result<T> = std::result::Result<T, QueryError>;

pub(super) fn date(items: &[Item], text: &str) -> Result<i32> {
    Ok(Date32Type::from_naive_date(read(items, text)?.0.date()))
}

pub(super) fn instant(items: &[Item], text: &str, zone: &Zone) -> Result<i64> {
    let (local, offset_minutes) = read(items, text)?;
    let local = local.and_utc().timestamp_micros();
    offset_minutes
        .map_or_else(|| zone.to_utc(local), |minutes| Some(local - minutes * 60_000_000))
        .ok_or_else(|| overflow(text))
}

#[derive(Clone, Copy)]
enum Part {
    Year,
    Month,
    Day,
    Weekday,
    Hour,
    Afternoon,
    Minute,
    Second,
    Millis,
    Micros,
    ZoneHour,
    ZoneMinute,
}

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    /// By [`Part`]. As in PostgreSQL, 0 stands for one that wasn't given.
    parts: [i64; Part::ZoneMinute as usize + 1],
    has_twelve_hours: bool,
    zone_sign: Option<i64>,
    /// How many more characters were skipped since the last field than the template had.
    surplus: isize,
}

/// The local time, and its offset in minutes if the text has one.
fn read(items: &[Item], text: &str) -> Result<(NaiveDateTime, Option<i64>)> {
    let mut reader = Reader { rest: text, ..Reader::default() };
    for (position, item) in items.iter().enumerate() {
        if reader.rest.is_empty() {
            break;
        }
        if position == 0 || matches!(item, Item::Field(_)) {
            reader.skip_spaces();
        }
        match item {
            Item::Separator(_) => match reader.rest.strip_prefix(is_separator) {
                Some(rest) => reader.rest = rest,
                None => reader.surplus -= 1,
            },
            Item::Literal(_) if reader.surplus > 0 => reader.surplus -= 1,
            Item::Literal(_) => reader.skip(1),
            Item::Field(field) => {
                let follows_minus = text[..text.len() - reader.rest.len()].ends_with('-');
                let is_after_separator = position > 0 && matches!(items[position - 1], Item::Separator(_));
                if field.keyword == "TZH" && follows_minus && is_after_separator && !reader.rest.starts_with(['+', '-'])
                {
                    return Err(unsupported("TZH after a separator that takes its minus sign"));
                }
                reader.field(*field, items.get(position + 1).is_some_and(starts_with_digit))?;
                reader.surplus = 0;
                reader.skip_spaces();
            }
        }
    }
    reader.finish(text)
}

impl Reader<'_> {
    fn skip_spaces(&mut self) {
        let rest = self.rest.trim_ascii_start();
        self.surplus += (self.rest.len() - rest.len()) as isize;
        self.rest = rest;
    }

    fn skip(&mut self, characters: usize) {
        self.rest = self.rest.char_indices().nth(characters).map_or("", |(at, _)| &self.rest[at..]);
    }

    fn field(&mut self, field: Field, before_digit: bool) -> Result<()> {
        let keyword = field.keyword;
        if keyword == "TZH" {
            self.zone_sign = Some(if self.rest.starts_with('-') { -1 } else { 1 });
            self.rest = self.rest.strip_prefix(['+', '-']).unwrap_or(self.rest);
        }
        self.zone_sign = self.zone_sign.or((keyword == "TZM").then_some(1));
        self.has_twelve_hours |= matches!(keyword, "HH" | "HH12" | "AM" | "PM" | "A.M." | "P.M.");
        let (part, value) = match keyword {
            "MONTH" => (Part::Month, self.name(keyword, &MONTHS)? + 1),
            "MON" => (Part::Month, self.name(keyword, &MONTHS.map(|name| &name[..3]))? + 1),
            "DAY" => (Part::Weekday, self.name(keyword, &WEEKDAYS)? + 1),
            "DY" => (Part::Weekday, self.name(keyword, &WEEKDAYS.map(|name| &name[..3]))? + 1),
            "AM" | "PM" => (Part::Afternoon, self.name(keyword, &["AM", "PM"])?),
            "A.M." | "P.M." => (Part::Afternoon, self.name(keyword, &["A.M.", "P.M."])?),
            _ => {
                let (part, width) = numbered(keyword)
                    .ok_or_else(|| unsupported(format_args!("{keyword} in a template for reading")))?;
                let is_exact = before_digit && field.is_padded && field.ordinal.is_none();
                let (value, digits) = self.number(keyword, is_exact.then_some(width))?;
                self.skip(if field.ordinal.is_some() { 2 } else { 0 });
                let value = match (part, value) {
                    (Part::Millis | Part::Micros, _) => value * 10_i64.pow(width.saturating_sub(digits) as u32),
                    // A short year is the one nearest to 2020.
                    (Part::Year, _) if width == 4 || digits >= 4 => value,
                    (Part::Year, 70..100) => value + 1900,
                    (Part::Year, ..520) => value + 2000,
                    (Part::Year, _) => value + 1000,
                    _ => value,
                };
                (part, value)
            }
        };
        match std::mem::replace(&mut self.parts[part as usize], value) {
            earlier if earlier == 0 || earlier == value => Ok(()),
            _ => Err(invalid(format!("conflicting values for \"{keyword}\" field in formatting string"))),
        }
    }

    fn name(&mut self, keyword: &str, names: &[&str]) -> Result<i64> {
        let starts = |name: &&str| self.rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        let position = names.iter().position(starts).ok_or_else(|| self.invalid_value(keyword))?;
        self.skip(names[position].len());
        Ok(position as i64)
    }

    /// A number and how many digits it had.
    fn number(&mut self, keyword: &str, exact_width: Option<usize>) -> Result<(i64, usize)> {
        if self.rest.strip_prefix(['+', '-']).is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_digit())) {
            return Err(unsupported(format_args!("a sign before the value for \"{keyword}\"")));
        }
        let written = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let width = exact_width.unwrap_or(written);
        if written < width.max(1) {
            return Err(self.invalid_value(keyword));
        }
        let (digits, rest) = self.rest.split_at(width);
        self.rest = rest;
        Ok((digits.parse::<i32>().map_err(|_| overflow(digits))?.into(), width))
    }

    fn invalid_value(&self, keyword: &str) -> QueryError {
        invalid(format!("invalid value \"{}\" for \"{keyword}\"", self.rest))
    }

    fn finish(self, text: &str) -> Result<(NaiveDateTime, Option<i64>)> {
        let part = |part: Part| self.parts[part as usize];
        let hour = match part(Part::Hour) {
            hour if !self.has_twelve_hours => hour,
            hour @ 1..=12 => hour % 12 + 12 * part(Part::Afternoon),
            hour => return Err(invalid(format!("hour \"{hour}\" is invalid for the 12-hour clock"))),
        };
        let [month, day] = [Part::Month, Part::Day].map(|of_date| part(of_date).max(1) as u32);
        let micros = Some(part(Part::Millis) * 1000 + part(Part::Micros)).filter(|micros| *micros < 1_000_000);
        let local = NaiveDate::from_ymd_opt(part(Part::Year) as i32, month, day).and_then(|date| {
            date.and_hms_micro_opt(hour as u32, part(Part::Minute) as u32, part(Part::Second) as u32, micros? as u32)
        });
        if part(Part::ZoneHour) > 15 || part(Part::ZoneMinute) > 59 {
            let message = format!("time zone displacement out of range: \"{text}\"");
            return Err(SqlState::InvalidTimeZoneDisplacementValue.error(message));
        }
        let offset = self.zone_sign.map(|sign| sign * (part(Part::ZoneHour) * 60 + part(Part::ZoneMinute)));
        Ok((local.ok_or_else(|| overflow(text))?, offset))
    }
}

/// The part that a field of digits gives, and its width.
fn numbered(keyword: &str) -> Option<(Part, usize)> {
    Some(match keyword {
        "YYYY" | "YYY" | "YY" | "Y" => (Part::Year, keyword.len()),
        "MM" => (Part::Month, 2),
        "DD" => (Part::Day, 2),
        "HH" | "HH12" | "HH24" => (Part::Hour, 2),
        "MI" => (Part::Minute, 2),
        "SS" => (Part::Second, 2),
        "MS" => (Part::Millis, 3),
        "US" | "FF6" => (Part::Micros, 6),
        "TZH" => (Part::ZoneHour, 2),
        "TZM" => (Part::ZoneMinute, 2),
        _ => return None,
    })
}

fn starts_with_digit(item: &Item) -> bool {
    match item {
        Item::Field(field) => field.keyword != "TZH" && numbered(field.keyword).is_some(),
        Item::Separator(character) | Item::Literal(character) => character.is_ascii_digit(),
    }
}

fn invalid(message: String) -> QueryError {
    SqlState::InvalidDatetimeFormat.error(message)
}

fn overflow(text: &str) -> QueryError {
    SqlState::DatetimeFieldOverflow.error(format!("date/time field value out of range: \"{text}\""))
}
