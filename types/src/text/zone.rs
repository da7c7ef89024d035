//! Time zones, by IANA name or by a fixed offset.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::timezone::Tz;
use chrono::{DateTime, Offset, TimeZone};

use super::calendar::{CivilDate, MICROS_PER_SECOND, SECONDS_PER_DAY, is_leap};
use super::datetime::abbreviation_hours;
use super::{is_digits, split_sign};
use crate::{QueryError, SqlState};

/// The last year for which `Tz` lists changes of daylight saving time.
const LAST_LISTED_YEAR: i64 = 2099;
/// The start of the year 1, long before any zone's first change.
const EARLIEST_SECOND: i64 = -62_135_596_800;

#[derive(Clone, Debug, Default)]
pub struct Zone {
    /// `None` is UTC.
    named: Option<(Arc<str>, Tz)>,
}

impl Zone {
    /// As the setting `TimeZone` reads it: a plain number is hours east of Greenwich.
    pub fn parse(name: &str) -> Result<Self, QueryError> {
        match name.parse::<f64>() {
            Ok(hours) if (hours * 60.0).fract() == 0.0 => Self::east((hours * 60.0) as i64),
            _ => Self::by_name(name),
        }
    }

    /// As `AT TIME ZONE` reads it: first as an abbreviation, which has no summer time.
    pub fn parse_abbreviated(name: &str) -> Result<Self, QueryError> {
        match abbreviation_hours(&name.to_ascii_lowercase()) {
            Some(0) => Ok(Self::default()),
            Some(hours) => Self::east(hours * 60),
            None => Self::by_name(name),
        }
    }

    pub fn east(minutes: i64) -> Result<Self, QueryError> {
        let (hours, rest) = (minutes.unsigned_abs() / 60, minutes.unsigned_abs() % 60);
        let offset = if rest == 0 { format!("{hours:02}") } else { format!("{hours:02}:{rest:02}") };
        Self::by_name(&if minutes < 0 { format!("<-{offset}>+{offset}") } else { format!("<+{offset}>-{offset}") })
    }

    fn by_name(name: &str) -> Result<Self, QueryError> {
        if ["utc", "gmt", "etc/utc", "etc/gmt"].iter().any(|utc| name.eq_ignore_ascii_case(utc)) {
            return Ok(Self::default());
        }
        // `Tz` also reads "+02:00", which to PostgreSQL is a POSIX zone with the opposite sign.
        let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic());
        let spellings = [name.to_owned(), capitalize(name), name.to_ascii_uppercase()];
        match spellings.into_iter().find_map(|name| name.parse().ok().map(|rules| (name.into(), rules))) {
            Some(named) if is_name => Ok(Self { named: Some(named) }),
            _ if let Some(rules) = posix_rules(name) => {
                Ok(Self { named: Some((name.to_ascii_uppercase().into(), rules)) })
            }
            _ => Err(SqlState::InvalidParameterValue
                .error(format!("time zone \"{name}\" not recognized"))
                .with_hint("Use an IANA name, such as \"Europe/Paris\" or \"UTC\".")),
        }
    }

    pub fn name(&self) -> &str {
        self.named.as_ref().map_or("UTC", |(name, _)| name)
    }

    pub fn is_utc(&self) -> bool {
        self.named.is_none()
    }

    /// What this zone's clocks show at an instant. `None` on overflow.
    pub fn to_local(&self, utc_micros: i64) -> Option<i64> {
        utc_micros.checked_add(self.offset_seconds(utc_micros.div_euclid(MICROS_PER_SECOND)) * MICROS_PER_SECOND)
    }

    /// When this zone's clocks show a time. `None` on overflow.
    ///
    /// A time that was skipped takes the offset from before the change, and one that came twice the offset after it.
    pub fn to_utc(&self, local_micros: i64) -> Option<i64> {
        let local = local_micros.div_euclid(MICROS_PER_SECOND);
        let after = self.offset_seconds(local + SECONDS_PER_DAY);
        let has_changed = self.offset_seconds(local - after) == after;
        let offset = if has_changed { after } else { self.offset_seconds(local - SECONDS_PER_DAY) };
        local_micros.checked_sub(offset * MICROS_PER_SECOND)
    }

    /// East of Greenwich is positive.
    pub(super) fn offset_seconds(&self, utc_seconds: i64) -> i64 {
        let Some((_, rules)) = &self.named else { return 0 };
        DateTime::from_timestamp(within_listed_years(utc_seconds), 0)
            .map_or(0, |instant| rules.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc().into())
    }
}

/// A POSIX zone without summer time, such as `UTC+3`, `<+03>-3` or `-05:30`. Its offset is west of Greenwich.
fn posix_rules(name: &str) -> Option<Tz> {
    let offset = match name.strip_prefix('<') {
        Some(quoted) => quoted.split_once('>')?.1,
        None => name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic()),
    };
    let (is_east, offset) = split_sign(offset);
    let (hours, minutes) = offset.split_once(':').unwrap_or((offset, "0"));
    let [hours, minutes] =
        [hours, minutes].map(|digits| digits.parse::<u8>().ok().filter(|&part| is_digits(digits) && part < 60));
    format!("{}{:02}:{:02}", if is_east { '+' } else { '-' }, hours?, minutes?).parse().ok()
}

/// PostgreSQL applies a zone's last rule forever, so a later year goes by a listed one with the same calendar.
fn within_listed_years(seconds: i64) -> i64 {
    let year = CivilDate::from_days(seconds.div_euclid(SECONDS_PER_DAY)).year;
    if year <= LAST_LISTED_YEAR {
        return seconds.max(EARLIEST_SECOND);
    }
    let first_day = |year| CivilDate { year, month: 1, day: 1 }.to_days();
    let days_back = (LAST_LISTED_YEAR - 28..=LAST_LISTED_YEAR)
        .rev()
        .filter(|&listed| is_leap(listed) == is_leap(year))
        .map(|listed| first_day(year) - first_day(listed))
        .find(|days| days % 7 == 0);
    seconds - days_back.unwrap_or(0) * SECONDS_PER_DAY
}

/// PostgreSQL ignores the case of a name, and `Tz` does not. Nearly all are spelled like `America/New_York`.
fn capitalize(name: &str) -> String {
    let mut spelled = name.to_ascii_lowercase();
    let starts = name.match_indices(['/', '_', '-']).map(|(at, _)| at + 1);
    for start in starts.chain([0]) {
        if let Some(initial) = spelled.get_mut(start..=start) {
            initial.make_ascii_uppercase();
        }
    }
    spelled
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}
