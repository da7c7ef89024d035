//! Time zones as tables of our own offsets, because DuckDB's come from another edition of the zone database.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use icepilot_types::{Type, Zone};
use parking_lot::Mutex;

use super::literal::cast;
use super::named;

const MICROS: i64 = 1_000_000;
const DAY: i64 = 86_400;
/// The year 1840, before any zone's first change.
const START: i64 = -4_102_444_800;
/// The year 2104. A zone's last rule holds by then, and the next 28 years have every calendar that a year can have.
const CYCLE_START: i64 = 4_228_588_800;
const CYCLE_START_WEEKDAY: i64 = 2;
const END: i64 = CYCLE_START + 28 * 366 * DAY;
/// The seconds covered by an entry of a table.
const SPAN: i64 = 366 * DAY;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shift {
    ToLocal,
    ToUtc,
}

/// Takes a timestamp of either type, and gives a plain one.
pub(super) fn shift(value: &str, zone: &Zone, shift: Shift) -> String {
    /// Bounded by the number of zones.
    type Known = Mutex<HashMap<(String, Shift), Arc<str>>>;
    static KNOWN: LazyLock<Known> = LazyLock::new(Mutex::default);
    if zone.is_utc() {
        return cast(value, &Type::Timestamp);
    }
    let key = (zone.name().to_owned(), shift);
    let known = KNOWN.lock().get(&key).cloned();
    let offset = known.unwrap_or_else(|| {
        let offset: Arc<str> = named(&listed_second(), "second", &lookup(zone, shift)).into();
        KNOWN.lock().insert(key, offset.clone());
        offset
    });
    named(&cast(value, &Type::Timestamp), "moment", &format!("moment + to_microseconds({offset} * {MICROS})"))
}

/// The seconds from `START` to `moment`, or to a time within the table that has the same offset.
fn listed_second() -> String {
    let (mut first_seconds, mut day) = ([0; 14], 0);
    for is_leap in (0..28).map(|year| year % 4 == 0) {
        let calendar = (CYCLE_START_WEEKDAY + day) % 7 + 7 * i64::from(is_leap);
        first_seconds[calendar as usize] = CYCLE_START + day * DAY - START;
        day += 365 + i64::from(is_leap);
    }
    let new_year = "date_trunc('year', moment)";
    let calendar = format!("dayofweek({new_year}) + 7 * (dayofyear(make_date(year(moment), 12, 31)) - 365)");
    format!(
        "CASE WHEN epoch_us(moment) < {start} THEN 0 \
         WHEN epoch_us(moment) < {cycle} THEN (epoch_us(moment) - ({start})) // {MICROS} \
         ELSE (epoch_us(moment) - epoch_us({new_year})) // {MICROS} + {first_seconds}[{calendar} + 1] END",
        start = START * MICROS,
        cycle = CYCLE_START * MICROS,
        first_seconds = list(first_seconds.into_iter()),
    )
}

/// The seconds to add at `second`. The first list has each span's first change, the next its second, and so on.
fn lookup(zone: &Zone, shift: Shift) -> String {
    let offset = |second: i64| {
        let micros = (START + second) * MICROS;
        let shifted = if shift == Shift::ToLocal { zone.to_local(micros) } else { zone.to_utc(micros) };
        shifted.map_or(0, |shifted| (shifted - micros) / MICROS)
    };
    let spans: Vec<_> = (0..=(END - START) / SPAN).map(|span| changes(span * SPAN, &offset)).collect();
    let most = spans.iter().map(Vec::len).max().unwrap_or(0);
    let column = |place: usize, of: fn(&(i64, i64)) -> i64| {
        let entries = spans.iter().map(|changes| of(&changes[place.min(changes.len() - 1)]));
        format!("{}[second // {SPAN} + 1]", list(entries))
    };
    let branches = (0..most).rev().map(|place| {
        format!(
            "WHEN second % {SPAN} >= {} THEN {}",
            column(place, |change| change.0),
            column(place, |change| change.1)
        )
    });
    format!("CASE {} END", branches.collect::<Vec<_>>().join(" "))
}

/// The seconds into a span at which each of its offsets begins, with that offset. No offset has lasted under a day.
fn changes(start: i64, offset: &impl Fn(i64) -> i64) -> Vec<(i64, i64)> {
    let (mut current, mut changes) = (offset(start), vec![(0, offset(start))]);
    for day in (0..SPAN).step_by(DAY as usize) {
        let (mut before, mut after) = (day, day + DAY);
        if offset(start + after) == current {
            continue;
        }
        while after - before > 1 {
            let middle = before.midpoint(after);
            if offset(start + middle) == current { before = middle } else { after = middle }
        }
        current = offset(start + after);
        changes.push((after, current));
    }
    changes
}

/// As one string, which DuckDB plans much faster than a constant for each number.
fn list(numbers: impl Iterator<Item = i64>) -> String {
    format!("CAST('[{}]' AS bigint[])", numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(","))
}
