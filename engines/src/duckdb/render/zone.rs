//! Time zones, looked up in our own tables of offsets.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use icepilot_types::{Type, Zone};
use parking_lot::Mutex;

use super::literal::cast;
use super::named;
pub(super) use crate::render::zone::Shift;
use crate::render::zone::{CYCLE_START, MICROS, SPAN, START, first_seconds, spans};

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
    let new_year = "date_trunc('year', moment)";
    let calendar = format!("dayofweek({new_year}) + 7 * (dayofyear(make_date(year(moment), 12, 31)) - 365)");
    format!(
        "CASE WHEN epoch_us(moment) < {start} THEN 0 \
         WHEN epoch_us(moment) < {cycle} THEN (epoch_us(moment) - ({start})) // {MICROS} \
         ELSE (epoch_us(moment) - epoch_us({new_year})) // {MICROS} + {first_seconds}[{calendar} + 1] END",
        start = START * MICROS,
        cycle = CYCLE_START * MICROS,
        first_seconds = list(first_seconds().into_iter()),
    )
}

/// The seconds to add at `second`. The first list has each span's first change, the next its second, and so on.
fn lookup(zone: &Zone, shift: Shift) -> String {
    let spans = spans(zone, shift);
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

/// As one string, which DuckDB plans much faster than a constant for each number.
fn list(numbers: impl Iterator<Item = i64>) -> String {
    format!("CAST('[{}]' AS bigint[])", numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(","))
}
