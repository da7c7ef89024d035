//! The proleptic Gregorian calendar, and how dates and times are written.
//!
//! `chrono` ends before PostgreSQL's and Arrow's ranges do, so the arithmetic follows
//! <https://howardhinnant.github.io/date_algorithms.html>.

use super::Zone;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
pub const SECONDS_PER_DAY: i64 = 86_400;

const DAYS_PER_ERA: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01.
const DAYS_TO_EPOCH: i64 = 719_468;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CivilDate {
    /// 0 is 1 BC.
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl CivilDate {
    pub fn from_days(days: i64) -> Self {
        let days = days + DAYS_TO_EPOCH;
        let (era, day_of_era) = (days.div_euclid(DAYS_PER_ERA), days.rem_euclid(DAYS_PER_ERA));
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
        let months_from_march = (5 * day_of_year + 2) / 153;
        let month = (months_from_march + 2) % 12 + 1;
        let day = day_of_year - (153 * months_from_march + 2) / 5 + 1;
        Self { year: era * 400 + year_of_era + i64::from(month <= 2), month, day }
    }

    pub fn to_days(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let (era, year_of_era) = (year.div_euclid(400), year.rem_euclid(400));
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        era * DAYS_PER_ERA + year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year - DAYS_TO_EPOCH
    }

    pub fn exists(self) -> bool {
        Self::from_days(self.to_days()) == self
    }

    fn write(self, out: &mut Vec<u8>) {
        write_padded(if self.year > 0 { self.year } else { 1 - self.year }, 4, out);
        out.push(b'-');
        write_padded(self.month, 2, out);
        out.push(b'-');
        write_padded(self.day, 2, out);
    }

    fn write_era(self, out: &mut Vec<u8>) {
        if self.year <= 0 {
            out.extend_from_slice(b" BC");
        }
    }
}

pub fn is_leap(year: i64) -> bool {
    year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)
}

pub fn write_date(days: i32, out: &mut Vec<u8>) {
    let date = CivilDate::from_days(days.into());
    date.write(out);
    date.write_era(out);
}

/// Writes no sign. The hours may pass 24, as an interval's do.
pub fn write_time(micros: i64, out: &mut Vec<u8>) {
    write_padded(micros / MICROS_PER_HOUR, 2, out);
    out.push(b':');
    write_padded(micros / MICROS_PER_MINUTE % 60, 2, out);
    out.push(b':');
    write_padded(micros / MICROS_PER_SECOND % 60, 2, out);
    if micros % MICROS_PER_SECOND != 0 {
        out.push(b'.');
        write_padded(micros % MICROS_PER_SECOND, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub fn write_timestamp(micros: i64, zone: Option<&Zone>, out: &mut Vec<u8>) {
    let utc_seconds = micros.div_euclid(MICROS_PER_SECOND);
    let offset = zone.map(|zone| zone.offset_seconds(utc_seconds));
    let seconds = utc_seconds + offset.unwrap_or(0);
    let date = CivilDate::from_days(seconds.div_euclid(SECONDS_PER_DAY));
    date.write(out);
    out.push(b' ');
    write_time(seconds.rem_euclid(SECONDS_PER_DAY) * MICROS_PER_SECOND + micros.rem_euclid(MICROS_PER_SECOND), out);
    if let Some(offset) = offset {
        write_offset(offset, out);
    }
    date.write_era(out);
}

fn write_offset(seconds: i64, out: &mut Vec<u8>) {
    out.push(if seconds < 0 { b'-' } else { b'+' });
    write_padded(seconds / 3600, 2, out);
    if seconds % 3600 != 0 {
        out.push(b':');
        write_padded(seconds / 60 % 60, 2, out);
    }
    if seconds % 60 != 0 {
        out.push(b':');
        write_padded(seconds % 60, 2, out);
    }
}

/// Writes no sign.
pub fn write_padded(value: i64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}
