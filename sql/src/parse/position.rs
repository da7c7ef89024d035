//! Places in a statement's text, and the errors that point at them.

use icepilot_types::{QueryError, SqlState};
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Location;

use super::depth::too_nested;

/// Turns the tokenizer's lines and columns, asked for in order, into byte offsets.
pub(super) struct Offsets<'a> {
    sql: &'a str,
    at: usize,
    location: Location,
}

impl<'a> Offsets<'a> {
    pub fn new(sql: &'a str) -> Self {
        Self { sql, at: 0, location: Location::new(1, 1) }
    }

    pub fn of(&mut self, wanted: Location) -> usize {
        for character in self.sql[self.at..].chars() {
            if self.location >= wanted {
                break;
            }
            self.at += character.len_utf8();
            let Location { line, column } = self.location;
            self.location =
                if character == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.at
    }
}

/// Gives an error that has a line and a column its position in `sql`, the text that the client sent.
pub fn locate(error: QueryError, sql: &str) -> QueryError {
    let Some((line, column)) = error.location else { return error };
    let before = &sql[..Offsets::new(sql).of(Location::new(line.into(), column.into()))];
    error.at(u32::try_from(before.chars().count() + 1).unwrap_or(u32::MAX))
}

/// sqlparser has only text for what it expected and where. `end` is the place of an unexpected end.
pub(super) fn syntax_error(cause: ParserError, end: Location) -> QueryError {
    let (ParserError::TokenizerError(text) | ParserError::ParserError(text)) = &cause else {
        return too_nested();
    };
    let located = text.rsplit_once(" at Line: ").and_then(|(text, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((text, Location::new(line.parse().ok()?, column.parse().ok()?)))
    });
    let (text, place) = located.unwrap_or((text, Location::empty()));
    let error = |message: String, place: Location| SqlState::SyntaxError.error(message).near(place.line, place.column);
    match text.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: ")) {
        Some((expected, "EOF")) => {
            error("syntax error at end of input".into(), end).with_hint(format!("Expected {expected}."))
        }
        Some((expected, found)) => {
            error(format!("syntax error at or near \"{found}\""), place).with_hint(format!("Expected {expected}."))
        }
        None => error(format!("syntax error: {text}"), place),
    }
}
