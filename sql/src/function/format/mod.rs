//! [Formatting by a template](https://www.postgresql.org/docs/15/functions-formatting.html), in the C locale.

mod number;
mod read;
mod template;
mod write;

use arrow::array::ArrayRef;
use arrow::datatypes::{Date32Type, Decimal128Type, Float64Type, IntervalMonthDayNanoType, TimestampMicrosecondType};
use icepilot_types::{QueryError, Type, Zone};

use self::number::NumberTemplate;
use super::Call;
use super::rows::{Rows, Values};

/// Each takes a value and a template.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FormatFunction {
    /// `to_char` of a `timestamp`, a `timestamptz` or an interval.
    DateTime(Zone),
    /// `to_char` of a `numeric` or a double.
    Number,
    /// `to_date` or `to_timestamp`, as the result's type says.
    Parse(Zone),
}

pub(super) fn evaluate(function: &FormatFunction, call: &Call, arguments: &[ArrayRef]) -> Values {
    let rows = Rows::strict(arguments);
    let (mut dates, mut numbers) = (Latest::new(template::parse), Latest::new(NumberTemplate::parse));
    match (function, &call.parameters[0]) {
        // An empty template for a date or a time gives NULL.
        (FormatFunction::DateTime(zone), ty) => rows.texts(|row| match (dates.get(row.text(1))?.as_slice(), ty) {
            _ if row.text(1).is_empty() => Ok(None),
            (items, Type::Interval) => write::interval(items, row.get::<IntervalMonthDayNanoType>(0)).map(Some),
            (items, _) => {
                let zone = (*ty == Type::Timestamptz).then_some(zone);
                write::timestamp(items, row.get::<TimestampMicrosecondType>(0), zone).map(Some)
            }
        }),
        (FormatFunction::Number, Type::Numeric(numeric)) => {
            rows.texts(|row| Ok(Some(numbers.get(row.text(1))?.numeric(row.get::<Decimal128Type>(0), numeric.scale))))
        }
        (FormatFunction::Number, _) => {
            rows.texts(|row| numbers.get(row.text(1))?.double(row.get::<Float64Type>(0)).map(Some))
        }
        (FormatFunction::Parse(_), _) if call.result == Type::Date => rows
            .primitives::<Date32Type>(&call.result, |row| read::date(dates.get(row.text(1))?, row.text(0)).map(Some)),
        (FormatFunction::Parse(zone), _) => rows.primitives::<TimestampMicrosecondType>(&call.result, |row| {
            read::instant(dates.get(row.text(1))?, row.text(0), zone).map(Some)
        }),
    }
}

/// Parses a template only when it differs from that of the row before.
struct Latest<'a, T> {
    parse: fn(&str) -> Result<T, QueryError>,
    parsed: Option<(&'a str, T)>,
}

impl<'a, T> Latest<'a, T> {
    fn new(parse: fn(&str) -> Result<T, QueryError>) -> Self {
        Self { parse, parsed: None }
    }

    fn get(&mut self, template: &'a str) -> Result<&T, QueryError> {
        let parsed = match self.parsed.take() {
            Some(parsed) if parsed.0 == template => parsed,
            _ => (template, (self.parse)(template)?),
        };
        Ok(&self.parsed.insert(parsed).1)
    }
}

/// Takes from a template what stands for itself: a text in double quotes, or one character.
fn take_literal(rest: &mut &str) -> String {
    let mut characters = rest.chars();
    let mut literal = String::new();
    match characters.next() {
        Some('"') => {
            while let Some(character) = characters.next().filter(|character| *character != '"') {
                literal.push(if character == '\\' { characters.next().unwrap_or('\\') } else { character });
            }
        }
        Some('\\') if rest.starts_with("\\\"") => literal.extend(characters.next()),
        other => literal.extend(other),
    }
    *rest = characters.as_str();
    literal
}

/// Takes `keyword` from a template, in upper or in lower case.
fn take_keyword(rest: &mut &str, keyword: &str) -> bool {
    let after = rest.strip_prefix(keyword).or_else(|| rest.strip_prefix(&keyword.to_ascii_lowercase()));
    after.map(|after| *rest = after).is_some()
}
