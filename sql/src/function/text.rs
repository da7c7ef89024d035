//! The text kernels whose edge cases DataFusion treats otherwise than PostgreSQL. Positions count characters.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use icepilot_types::{QueryError, SqlState};

use super::rows::{MAX_GROWTH_BYTES, Row, Rows};

/// Keeps one batch of results within the 2 GiB of an Arrow array.
const MAX_PADDED_CHARACTERS: i32 = 10_000;

pub(super) fn map(texts: &ArrayRef, change: impl Fn(&str) -> String) -> ArrayRef {
    Arc::new(texts.as_string::<i32>().iter().map(|text| text.map(&change)).collect::<StringArray>())
}

/// Of a text, a start and optionally a length. A start before the text uses up length.
pub(super) fn substring(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    rows(arguments, |row| {
        let (text, start) = (row.text(0), i64::from(row.integer(1)));
        let length = if arguments.len() > 2 { row.integer(2).into() } else { i64::from(u32::MAX) };
        if length < 0 {
            return Err(SqlState::SubstringError.error("negative substring length not allowed"));
        }
        let rest = &text[offset(text, start - 1)..];
        Ok(&rest[..offset(rest, start + length - start.max(1))])
    })
}

pub(super) fn split_part(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    rows(arguments, |row| {
        let (text, delimiter, position) = (row.text(0), row.text(1), row.integer(2));
        let parts = if delimiter.is_empty() { vec![text] } else { text.split(delimiter).collect() };
        let part = match position {
            0 => return Err(SqlState::InvalidParameterValue.error("field position must not be zero")),
            1.. => parts.get(position as usize - 1),
            _ => parts.iter().nth_back(position.unsigned_abs() as usize - 1),
        };
        Ok(part.copied().unwrap_or_default())
    })
}

pub(super) fn pad(arguments: &[ArrayRef], on_left: bool) -> Result<ArrayRef, QueryError> {
    rows(arguments, |row| {
        let (text, length, fill) = (row.text(0), row.integer(1).max(0), row.text(2));
        if length > MAX_PADDED_CHARACTERS {
            return Err(
                SqlState::ProgramLimitExceeded.error(format!("cannot pad to over {MAX_PADDED_CHARACTERS} characters"))
            );
        }
        let text = &text[..offset(text, length.into())];
        let padding: String = fill.chars().cycle().take(length as usize - text.chars().count()).collect();
        Ok(if on_left { padding + text } else { format!("{text}{padding}") })
    })
}

pub(super) fn repeat(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    rows(arguments, |row| {
        let (text, times) = (row.text(0), row.integer(1).max(0) as usize);
        if text.len() * times.saturating_sub(1) > MAX_GROWTH_BYTES {
            return Err(
                SqlState::ProgramLimitExceeded.error(format!("repeat cannot add over {MAX_GROWTH_BYTES} bytes"))
            );
        }
        Ok(text.repeat(times))
    })
}

pub(super) fn replace(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    rows(arguments, |row| match row.text(1) {
        "" => Ok(row.text(0).to_owned()),
        from if row.text(0).matches(from).count() * row.text(2).len() > MAX_GROWTH_BYTES => {
            Err(SqlState::ProgramLimitExceeded.error(format!("replace cannot add over {MAX_GROWTH_BYTES} bytes")))
        }
        from => Ok(row.text(0).replace(from, row.text(2))),
    })
}

pub(super) fn translate(arguments: &[ArrayRef]) -> Result<ArrayRef, QueryError> {
    rows(arguments, |row| {
        let translated = |character: char| match row.text(1).chars().position(|from| from == character) {
            Some(position) => row.text(2).chars().nth(position),
            None => Some(character),
        };
        Ok(row.text(0).chars().filter_map(translated).collect::<String>())
    })
}

/// The byte offset after `characters` of them, within the text.
fn offset(text: &str, characters: i64) -> usize {
    text.char_indices().nth(characters.max(0) as usize).map_or(text.len(), |(at, _)| at)
}

/// Applies `compute` to each row that has no NULL argument.
fn rows<'a, T: AsRef<str>>(
    arguments: &'a [ArrayRef],
    compute: impl Fn(Row<'a>) -> Result<T, QueryError>,
) -> Result<ArrayRef, QueryError> {
    Rows::strict(arguments).texts(|row| compute(row).map(Some))
}
