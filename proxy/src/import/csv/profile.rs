//! What all the cells of a column have in common, under each convention.

use arrow::array::timezone::Tz;

use super::value::{Convention, Kind, Value, is_null_marker};

/// Once this many cells and most of the column are text, the rest can't change the verdict.
const CERTAINLY_TEXT: u64 = 1000;

#[derive(Default)]
pub struct Profile {
    /// Cells that are neither empty nor a marker for NULL.
    pub values: u64,
    pub null_markers: u64,
    pub first_null_marker: Option<Example>,
    /// In the order of [`Convention::BOTH`].
    pub readings: [Reading; 2],
    /// The first cell that both conventions read, but differently.
    pub disputed: Option<Example>,
}

#[derive(Default)]
pub struct Reading {
    /// Of the cells that fit.
    pub kind: Kind,
    pub misfits: u64,
    pub first_misfit: Option<Example>,
}

pub struct Example {
    pub line: u64,
    pub text: String,
}

impl Profile {
    pub fn add(&mut self, text: &str, line: u64, zone: Option<Tz>) {
        if is_null_marker(text) {
            self.null_markers += 1;
            self.first_null_marker.get_or_insert_with(|| Example::of(text, line));
            return;
        }
        self.values += 1;
        if self.readings.iter().all(|reading| reading.misfits > CERTAINLY_TEXT.max(self.values / 2)) {
            self.readings.iter_mut().for_each(|reading| reading.misfits += 1);
            return;
        }
        let [one, other] = Convention::BOTH;
        let first = Value::parse(text, one, zone);
        let may_differ = text.bytes().any(|byte| matches!(byte, b'.' | b',' | b'/' | b'-'));
        let second = if may_differ { Value::parse(text, other, zone) } else { first };
        if may_differ && first.is_some() && second.is_some() && first != second {
            self.disputed.get_or_insert_with(|| Example::of(text, line));
        }
        for (reading, value) in self.readings.iter_mut().zip([first, second]) {
            match value.and_then(|value| reading.kind.merge(value.kind())) {
                Some(kind) => reading.kind = kind,
                None => {
                    reading.misfits += 1;
                    reading.first_misfit.get_or_insert_with(|| Example::of(text, line));
                }
            }
        }
    }

    /// The reading that fits more cells, if one does.
    pub fn better_reading(&self) -> Option<usize> {
        let [first, second] = &self.readings;
        (first.misfits != second.misfits).then_some(usize::from(second.misfits < first.misfits))
    }

    pub fn holds_numbers(&self) -> bool {
        self.readings[self.better_reading().unwrap_or(0)].kind.is_number()
    }
}

impl Example {
    fn of(text: &str, line: u64) -> Self {
        Self { line, text: shorten(text) }
    }
}

/// A cell as a message can show it.
pub fn shorten(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown = text.chars().take(SHOWN).map(|c| if c.is_control() { ' ' } else { c });
    shown.chain(text.chars().nth(SHOWN).map(|_| '…')).collect()
}
