//! Time zones as tables of our own offsets, because an engine's come from another edition of the zone database.

use icepilot_types::Zone;

pub const MICROS: i64 = 1_000_000;
const DAY: i64 = 86_400;
/// The year 1840, before any zone's first change.
pub const START: i64 = -4_102_444_800;
/// The year 2104. A zone's last rule holds by then, and the next 28 years have every calendar that a year can have.
pub const CYCLE_START: i64 = 4_228_588_800;
const CYCLE_START_WEEKDAY: i64 = 2;
const END: i64 = CYCLE_START + 28 * 366 * DAY;
/// The seconds covered by an entry of a table.
pub const SPAN: i64 = 366 * DAY;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shift {
    ToLocal,
    ToUtc,
}

/// The seconds from `START` to a year within the table, for each calendar: the weekday of its first day from Sunday
/// as 0, plus 7 for a leap year.
pub fn first_seconds() -> [i64; 14] {
    let (mut first_seconds, mut day) = ([0; 14], 0);
    for is_leap in (0..28).map(|year| year % 4 == 0) {
        let calendar = (CYCLE_START_WEEKDAY + day) % 7 + 7 * i64::from(is_leap);
        first_seconds[calendar as usize] = CYCLE_START + day * DAY - START;
        day += 365 + i64::from(is_leap);
    }
    first_seconds
}

/// For each `SPAN` from `START`, the seconds into it at which each of its offsets begins, with that offset.
pub fn spans(zone: &Zone, shift: Shift) -> Vec<Vec<(i64, i64)>> {
    let offset = |second: i64| {
        let micros = (START + second) * MICROS;
        let shifted = if shift == Shift::ToLocal { zone.to_local(micros) } else { zone.to_utc(micros) };
        shifted.map_or(0, |shifted| (shifted - micros) / MICROS)
    };
    (0..=(END - START) / SPAN).map(|span| changes(span * SPAN, &offset)).collect()
}

/// No offset has lasted under a day.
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
