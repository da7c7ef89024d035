//! What all the cells of a column have in common, under each convention.

use super::number;
use super::reader::{Cell, Origin, Reader};
use super::time::Moment;
use super::value::{Convention, Kind, is_null_marker};
use crate::import::problem::shorten;

/// Once this many cells and most of the column are text, the rest can't change the verdict.
const CERTAINLY_TEXT: u64 = 1000;

#[derive(Default)]
pub struct Profile {
    /// Cells that are neither empty nor a marker for NULL.
    pub values: u64,
    pub first_value: Option<Example>,
    /// How many of the values were marked as text.
    pub strings: u64,
    /// How many were dates but for their century.
    pub short_years: u64,
    /// How many were like `555 123 456`.
    pub spaced_codes: u64,
    /// How many were numbers that a spreadsheet would show as recent dates.
    pub serials: u64,
    pub null_markers: u64,
    pub first_null_marker: Option<Example>,
    /// The first unit beside a number, and its cell. Numbers with another are misfits.
    pub unit: Option<(String, Example)>,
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
    pub fn add(&mut self, cell: Cell, line: u64, reader: &Reader) {
        let text = cell.text.trim();
        let example = || Example { line, text: shorten(text) };
        if text.is_empty() {
            return;
        }
        if is_null_marker(text) {
            self.null_markers += 1;
            self.first_null_marker.get_or_insert_with(example);
            return;
        }
        self.values += 1;
        self.first_value.get_or_insert_with(example);
        self.strings += u64::from(cell.origin == Origin::String);
        self.spaced_codes += u64::from(self.spaced_codes + 1 == self.values && number::is_spaced_code(text));
        self.short_years += u64::from(self.short_years + 1 == self.values && Moment::has_short_year(text));
        self.serials += u64::from(self.serials + 1 == self.values && number::is_like_serial(text));
        if self.readings.iter().all(|reading| reading.misfits > CERTAINLY_TEXT.max(self.values / 2)) {
            self.readings.iter_mut().for_each(|reading| reading.misfits += 1);
            return;
        }
        let (cell, [one, other]) = (Cell { text, ..cell }, Convention::BOTH);
        let first = reader.read(cell, one);
        let may_differ = text.bytes().any(|byte| matches!(byte, b'.' | b',' | b'/' | b'-' | 0x80..));
        let second = if may_differ { reader.read(cell, other) } else { first };
        if may_differ && first.is_some() && second.is_some() && first != second {
            self.disputed.get_or_insert_with(example);
        }
        for (reading, value) in self.readings.iter_mut().zip([first, second]) {
            let value = value.filter(|(_, unit)| {
                unit.is_empty() || self.unit.get_or_insert_with(|| ((*unit).into(), example())).0 == *unit
            });
            match value.and_then(|(value, _)| reading.kind.merge(value.kind())) {
                Some(kind) => reading.kind = kind,
                None => {
                    reading.misfits += 1;
                    reading.first_misfit.get_or_insert_with(example);
                }
            }
        }
    }

    /// The reading that fits more cells, if one does.
    pub fn better_reading(&self) -> Option<usize> {
        let [first, second] = &self.readings;
        (first.misfits != second.misfits).then_some(usize::from(second.misfits < first.misfits))
    }

    pub fn likelier_reading(&self) -> &Reading {
        &self.readings[self.better_reading().unwrap_or(0)]
    }

    pub fn holds_numbers(&self) -> bool {
        self.likelier_reading().kind.is_number()
    }
}
