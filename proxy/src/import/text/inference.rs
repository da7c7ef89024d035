//! From what a survey has seen to a column's type, and to the convention that its cells follow.

use super::column::{Column, MAX_MEMBERS, Nested};
use super::number;
use super::profile::Example;
use super::reader::Declared;
use super::value::{Convention, Kind};
use crate::import::names::type_name;
use crate::import::options::{Options, argument};
use crate::import::problem::AtLine;
use crate::import::shape::Shape;

/// What settles a column whose own cells don't. Conventions are given by their position in [`Convention::BOTH`].
pub struct Evidence {
    numbers: Leaning,
    dates: Leaning,
    /// Where the comma is the decimal mark, it isn't the delimiter.
    has_commas_between: bool,
}

struct Leaning {
    flag: Option<usize>,
    /// What all the file's columns that show a convention agree on.
    columns: Option<usize>,
}

impl Evidence {
    pub fn of(columns: &[Column], has_commas_between: bool, options: &Options) -> Self {
        let leaning = |of_numbers: bool, flag| {
            let profiles = columns.iter().flat_map(Column::and_nested).map(|column| &column.profile);
            let fitting =
                profiles.filter(|one| one.holds_numbers() == of_numbers && one.likelier_reading().misfits == 0);
            let mut shown = fitting.filter_map(|profile| profile.better_reading());
            Leaning { flag, columns: shown.next().filter(|first| shown.all(|other| other == *first)) }
        };
        Self {
            numbers: leaning(true, Convention::BOTH.iter().position(|one| options.decimal == Some(one.decimal))),
            dates: leaning(false, Convention::BOTH.iter().position(|one| options.date_order == Some(one.order))),
            has_commas_between,
        }
    }

    /// The convention that a flag chooses for numbers or for dates.
    pub fn flagged(&self, of_numbers: bool) -> Option<usize> {
        if of_numbers { self.numbers.flag } else { self.dates.flag }
    }

    /// Which convention a column follows: by a flag, its own cells, or the file's other columns.
    pub fn reading(&self, Column { path, profile, .. }: &Column) -> Result<usize, AtLine> {
        let of_numbers = profile.holds_numbers();
        let leaning = if of_numbers { &self.numbers } else { &self.dates };
        match (leaning.flag.or(profile.better_reading()).or(leaning.columns), &profile.disputed) {
            (Some(reading), _) => Ok(reading),
            (None, None) => Ok(0),
            (None, Some(cell)) if of_numbers && self.has_commas_between && !cell.text.contains(',') => Ok(0),
            (None, Some(Example { line, text })) => {
                Err(AtLine(*line, format!("\"{text}\" in column \"{path}\" {}", question(of_numbers))))
            }
        }
    }

    /// `notes` tell why a column is text when it might have been more.
    pub fn shape(&self, column: &Column, notes: &mut Vec<String>) -> Result<Shape, AtLine> {
        let because = match &column.nested {
            Nested::Nothing => return self.kind(column, notes).map(Shape::Cells),
            Nested::Arrays(element) => return Ok(Shape::List(self.shape(element, notes)?.into())),
            Nested::Objects(_) => {
                let members = column.inner().iter().map(|member| Ok((member.name.clone(), self.shape(member, notes)?)));
                return members.collect::<Result<_, _>>().map(Shape::Struct);
            }
            Nested::Mixed(line) => format!("line {line} has another kind of value than the lines before"),
            Nested::Crowded => format!("its objects have over {MAX_MEMBERS} different keys"),
        };
        notes.push(format!("column \"{}\" is JSON text, because {because}", column.path));
        Ok(Shape::Cells(Kind::Text))
    }

    fn kind(&self, column: &Column, notes: &mut Vec<String>) -> Result<Kind, AtLine> {
        let Column { path, profile, reader, .. } = column;
        let first = match (&reader.declared, &profile.first_value) {
            (Declared::Text, _) => return Ok(Kind::Text),
            (_, None) => return Ok(Kind::Empty),
            (Declared::Number | Declared::Date(_), _) => return self.declared_kind(column),
            (Declared::Nothing, Some(first)) => first,
        };
        if profile.short_years == profile.values {
            let cause =
                format!("\"{}\" in column \"{path}\" {}, or --text {}", first.text, no_century(path), argument(path));
            return Err(AtLine(first.line, cause));
        }
        let mut text_because = |Example { line, text }: &Example, kind: Kind, fix: String| {
            let kind = type_name(&kind.data_type());
            notes.push(format!(
                "column \"{path}\" is text rather than {kind}, because line {line} has \"{text}\"; {fix}"
            ));
            Ok(Kind::Text)
        };
        let likelier = profile.likelier_reading();
        if likelier.misfits == 0 {
            let as_number = |what| format!("--number {} drops {what}", argument(path));
            match &profile.unit {
                Some((unit, cell)) if !number::is_currency(unit) => {
                    return text_because(cell, likelier.kind, as_number("the unit"));
                }
                _ if profile.spaced_codes == profile.values => {
                    return text_because(first, likelier.kind, as_number("the spaces"));
                }
                _ if profile.strings < profile.values => {}
                _ if likelier.kind.is_number() => return text_because(first, likelier.kind, as_number("the quotes")),
                _ if likelier.kind == Kind::Boolean => return Ok(Kind::Text),
                _ => {}
            }
        }
        // A column that is text either way leaves nothing to settle.
        let reading = if likelier.misfits > 0 { likelier } else { &profile.readings[self.reading(column)?] };
        match &reading.first_misfit {
            None if profile.serials == profile.values => {
                let (Example { line, text }, flag) = (first, argument(&format!("{path}=excel")));
                let fix = format!("if they are a spreadsheet's dates, pass --date {flag}");
                notes.push(format!("column \"{path}\" has numbers such as {text} on line {line}; {fix}"));
                Ok(reading.kind)
            }
            None => Ok(reading.kind),
            // Nobody expects a code to be a number, nor a column that is mostly words.
            Some(cell) if reading.misfits * 2 > profile.values || number::is_padded(&cell.text) => Ok(Kind::Text),
            Some(cell) => {
                text_because(cell, reading.kind, format!("--null {} reads that as NULL", argument(&cell.text)))
            }
        }
    }

    fn declared_kind(&self, column: &Column) -> Result<Kind, AtLine> {
        let reading = &column.profile.readings[self.reading(column)?];
        let Some(Example { line, text }) = &reading.first_misfit else { return Ok(reading.kind) };
        let flag = if matches!(column.reader.declared, Declared::Number) { "--number" } else { "--date" };
        let fix = format!("--null {} reads it as NULL", argument(text));
        Err(AtLine(*line, format!("\"{text}\" in column \"{}\" does not fit {flag}; {fix}", column.path)))
    }
}

/// Completes a sentence about a cell that the two conventions read differently.
pub fn question(of_numbers: bool) -> &'static str {
    if of_numbers {
        "could hold a fraction or thousands; pass --decimal point or --decimal comma"
    } else {
        "could start with the day or the month; pass --date-order dmy or --date-order mdy"
    }
}

/// Completes a sentence about a cell such as `01/02/24`.
pub fn no_century(path: &str) -> String {
    format!("is a date without a century; pass its format, as in --date {}", argument(&format!("{path}=%d/%m/%y")))
}
