//! Arrays of one dimension: `{1,NULL,"a b"}`.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, new_empty_array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat;
use arrow::datatypes::Field;

use super::{Zone, is_space, number, parse_text, trim};
use crate::{QueryError, SqlState, Type};

pub fn parse(text: &str, element: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    let inside = trim(text).strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    if inside.is_some_and(|inside| trim(inside).starts_with('{')) || trim(text).contains("]={") && inside.is_none() {
        return Err(SqlState::FeatureNotSupported.error("arrays with several dimensions or bounds are not supported"));
    }
    let texts = inside
        .and_then(split_elements)
        .ok_or_else(|| SqlState::InvalidTextRepresentation.error(format!("malformed array literal: \"{text}\"")))?;
    let values = parse_elements(&texts.iter().map(Option::as_deref).collect::<Vec<_>>(), element, zone)?;
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([values.len()]), values, None)))
}

fn parse_elements(texts: &[Option<&str>], ty: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    if let Type::Numeric(_) = ty {
        return number::parse_numerics(texts);
    }
    if texts.is_empty() {
        return Ok(new_empty_array(&ty.to_arrow()));
    }
    let null = new_null_array(&ty.to_arrow(), 1);
    let values = texts
        .iter()
        .map(|text| text.map_or_else(|| Ok(null.clone()), |text| parse_text(text, ty, zone)))
        .collect::<Result<Vec<_>, _>>()?;
    concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())
        .map_err(|error| SqlState::ProgramLimitExceeded.error(format!("array is too large: {error}")))
}

/// `None` if `inside` is malformed.
fn split_elements(inside: &str) -> Option<Vec<Option<String>>> {
    let mut elements = Vec::new();
    if trim(inside).is_empty() {
        return Some(elements);
    }
    let mut characters = inside.chars().peekable();
    loop {
        while characters.next_if(|&next| is_space(next)).is_some() {}
        elements.push(match characters.next_if_eq(&'"') {
            Some(_) => Some(read_quoted(&mut characters)?),
            None => read_bare(&mut characters)?,
        });
        match characters.find(|&next| !is_space(next)) {
            None => return Some(elements),
            Some(',') => {}
            Some(_) => return None,
        }
    }
}

fn read_quoted(characters: &mut Peekable<Chars>) -> Option<String> {
    let mut element = String::new();
    loop {
        match characters.next()? {
            '"' => return Some(element),
            '\\' => element.push(characters.next()?),
            other => element.push(other),
        }
    }
}

fn read_bare(characters: &mut Peekable<Chars>) -> Option<Option<String>> {
    let mut element = String::new();
    let mut has_escape = false;
    let mut trimmed_length = 0;
    while let Some(character) = characters.next_if(|next| !matches!(next, ',' | '"' | '{' | '}')) {
        has_escape |= character == '\\';
        element.push(if character == '\\' { characters.next()? } else { character });
        if !is_space(character) {
            trimmed_length = element.len();
        }
    }
    element.truncate(trimmed_length);
    let is_null = !has_escape && element.eq_ignore_ascii_case("null");
    (!element.is_empty()).then(|| (!is_null).then_some(element))
}

/// Quotes the element at `out[start..]` if it needs that, in place.
pub fn quote_element(start: usize, out: &mut Vec<u8>) {
    let element = &out[start..];
    let is_escaped = |byte: u8| matches!(byte, b'"' | b'\\');
    let is_special = |&byte: &u8| is_escaped(byte) || matches!(byte, b'{' | b'}' | b',') || is_space(byte.into());
    if !element.is_empty() && !element.eq_ignore_ascii_case(b"null") && !element.iter().any(is_special) {
        return;
    }
    let end = out.len();
    out.push(b'"');
    for index in start..end {
        let byte = out[index];
        if is_escaped(byte) {
            out.push(b'\\');
        }
        out.push(byte);
    }
    out.push(b'"');
    out.drain(start..end);
}
