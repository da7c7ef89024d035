//! Time zones, by looking offsets up in our own tables.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use icepilot_types::{Type, Zone};
use parking_lot::Mutex;

use super::time::{from_micros, micros};
use super::{cast, with};
use crate::render::zone::{CYCLE_START, MICROS, SPAN, START, Shift, first_seconds, spans};

/// Takes a timestamp of either type, and gives a plain one.
pub(super) fn shift(value: &str, zone: &Zone, shift: Shift) -> String {
    /// Bounded by the number of zones.
    type Known = Mutex<HashMap<(String, Shift), Arc<str>>>;
    static KNOWN: LazyLock<Known> = LazyLock::new(Mutex::default);
    if zone.is_utc() {
        return cast(value, &Type::Timestamp);
    }
    let lookup = KNOWN.lock().entry((zone.name().into(), shift)).or_insert_with(|| lookup(zone, shift).into()).clone();
    let shifted = with("shifted", [value], |[moment]| {
        let offset = format!("transform(array({}), listed -> {lookup})[0]", listed_second(moment));
        from_micros(&format!("{} + {offset} * {MICROS}", micros(moment)))
    });
    cast(&shifted, &Type::Timestamp)
}

/// The seconds from `START` to `moment`, or to a time within the table that has the same offset.
fn listed_second(moment: &str) -> String {
    let (new_year, at) = (format!("make_date(year({moment}), 1, 1)"), micros(moment));
    let calendar = format!("dayofweek({new_year}) - 1 + 7 * (dayofyear(make_date(year({moment}), 12, 31)) - 365)");
    format!(
        "CASE WHEN {at} < {start} THEN 0 WHEN {at} < {cycle} THEN ({at} - ({start})) div {MICROS} \
         ELSE ({at} - {}) div {MICROS} + {}[{calendar}] END",
        micros(&new_year),
        list(first_seconds().into_iter()),
        start = START * MICROS,
        cycle = CYCLE_START * MICROS,
    )
}

/// The seconds to add at `listed`. The first list has each span's first change, the next its second, and so on.
fn lookup(zone: &Zone, shift: Shift) -> String {
    let spans = spans(zone, shift);
    let column = |place: usize, of: fn(&(i64, i64)) -> i64| {
        let entries = spans.iter().map(|changes| of(&changes[place.min(changes.len() - 1)]));
        format!("{}[int(listed div {SPAN})]", list(entries))
    };
    let branches = (0..spans.iter().map(Vec::len).max().unwrap_or(0)).rev().map(|place| {
        let (start, offset) = (column(place, |change| change.0), column(place, |change| change.1));
        format!("WHEN listed % {SPAN} >= {start} THEN {offset}")
    });
    format!("CASE {} END", branches.collect::<Vec<_>>().join(" "))
}

/// As one string, which Spark plans much faster than a constant for each number.
fn list(numbers: impl Iterator<Item = i64>) -> String {
    let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
    format!("CAST(split('{}', ',') AS array<bigint>)", numbers.join(","))
}
