//! Reads one column's cells as values, as the flags have it.

use arrow::array::timezone::Tz;

use super::number::{self, Number};
use super::time::Moment;
use super::value::{Convention, Value};
use crate::import::options::{DateFormat, DecimalMark, Options};

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub text: &'a str,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// CSV, whose quotes say nothing of a type.
    Untyped,
    /// Marked as text, as a JSON string is.
    String,
    /// A number or a boolean of JSON, which is spelled alike in every country.
    Literal,
}

#[derive(Clone)]
pub struct Reader {
    pub declared: Declared,
    pub zone: Option<Tz>,
}

/// What a flag says that a column holds.
#[derive(Clone)]
pub enum Declared {
    Nothing,
    Text,
    Number,
    Date(DateFormat),
}

impl Reader {
    pub fn of(path: &str, options: &Options) -> Self {
        let declared = match options.date.iter().find(|(column, _)| column == path) {
            _ if options.text.iter().any(|column| column == path) => Declared::Text,
            _ if options.number.iter().any(|column| column == path) => Declared::Number,
            Some((_, format)) => Declared::Date(format.clone()),
            None => Declared::Nothing,
        };
        Self { declared, zone: options.time_zone }
    }

    /// The value and its unit, which is mostly empty. `None` is text.
    pub fn read<'a>(&self, Cell { text, origin }: Cell<'a>, convention: Convention) -> Option<(Value, &'a str)> {
        let decimal = if origin == Origin::Literal { DecimalMark::Point } else { convention.decimal };
        let value = match (&self.declared, origin) {
            (Declared::Date(format), _) => Moment::parse_as(text, format, decimal, self.zone).map(Value::Moment),
            (_, Origin::Literal) => Value::literal(text),
            (Declared::Number, _) => {
                let number = || self.adorned_number(text, decimal);
                return Value::number(text, decimal).map(|value| (value, "")).or_else(number);
            }
            (Declared::Nothing | Declared::Text, _) => match Value::parse(text, convention, self.zone) {
                None => return self.adorned_number(text, decimal),
                value => value,
            },
        };
        value.map(|value| (value, ""))
    }

    fn adorned_number<'a>(&self, text: &'a str, decimal: DecimalMark) -> Option<(Value, &'a str)> {
        let (mut figure, unit) = number::split_unit(text)?;
        if matches!(self.declared, Declared::Number) {
            figure = number::without_padding(&figure);
        }
        Some((Value::Number(Number::parse(&figure, decimal)?), unit))
    }
}
