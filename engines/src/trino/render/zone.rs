//! Time zones, from a table of our own offsets.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use icepilot_types::{Type, Zone};
use parking_lot::Mutex;

use super::literal::cast;
use super::time::seconds;
use super::{given, named};
use crate::render::zone::{CYCLE_START, SPAN, START, Shift, first_seconds, spans};

/// A change is one number: its second times this, plus its offset from half of this.
const OFFSETS: i64 = 200_000;

/// Takes a date or a timestamp of either type, and gives a plain timestamp.
pub(super) fn shift(value: &str, zone: &Zone, shift: Shift) -> String {
    /// Bounded by the number of zones.
    type Known = Mutex<HashMap<(String, Shift), Arc<str>>>;
    static KNOWN: LazyLock<Known> = LazyLock::new(Mutex::default);
    let value = cast(value, &Type::Timestamp);
    if zone.is_utc() {
        return value;
    }
    let key = (zone.name().to_owned(), shift);
    let known = KNOWN.lock().get(&key).cloned();
    let offset = known.unwrap_or_else(|| {
        let offset: Arc<str> = offset(zone, shift).into();
        KNOWN.lock().insert(key, offset.clone());
        offset
    });
    named(&value, "moment", &given(&["moment"], &format!("date_add('second', {offset}, moment)")))
}

/// The seconds to add to `moment`.
fn offset(zone: &Zone, shift: Shift) -> String {
    let spans = spans(zone, shift);
    if let Some((_, first)) = spans.first().and_then(|changes| changes.first())
        && spans.iter().flatten().all(|(_, offset)| offset == first)
    {
        return first.to_string();
    }
    let packed = |(second, offset): &(i64, i64)| second * OFFSETS + offset + OFFSETS / 2;
    let table: Vec<Vec<_>> = spans.iter().map(|changes| changes.iter().map(packed).collect()).collect();
    // As one string, which Trino plans much faster than a constant for each number.
    let table = format!("CAST(JSON '{}' AS array(array(bigint)))", serde_json::Value::from(table));
    let begun = format!("filter({table}[listed / {SPAN} + 1], change -> change / {OFFSETS} <= listed % {SPAN})");
    named(&listed_second(), "listed", &format!("array_max({begun}) % {OFFSETS} - {}", OFFSETS / 2))
}

/// The seconds from `START` to `moment`, or to a time within the table that has the same offset.
fn listed_second() -> String {
    let new_year = "date_trunc('year', moment)";
    let is_leap = format!("(date_diff('day', {new_year}, date_add('year', 1, {new_year})) - 365)");
    let first = format!("ARRAY{:?}[day_of_week({new_year}) % 7 + 7 * {is_leap} + 1]", first_seconds());
    let later = format!("since - {} + {first}", seconds(new_year));
    named(&seconds("moment"), "since", &format!("if(since < {CYCLE_START}, greatest(since - ({START}), 0), {later})"))
}
