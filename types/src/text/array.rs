//! Arrays of one dimension: `{1,NULL,"a b"}`.

use std::iter::Peekable;
use std::str::Chars;

use arrow::array::ArrayRef;

use super::{is_space, json, trim};
use crate::{QueryError, SqlState, Type, list_array};

/// Reads arrays of scalars, which may also be spelled in JSON.
pub fn parse(
    texts: &[Option<&str>],
    ty: &Type,
    parse_elements: impl Fn(&[Option<&str>]) -> Result<ArrayRef, QueryError>,
) -> Result<ArrayRef, QueryError> {
    let arrays: Vec<_> = super::each(texts, |text| split(text, ty))?;
    let elements: Vec<_> = arrays.iter().flatten().flatten().map(Option::as_deref).collect();
    list_array(arrays.iter().map(|array| array.as_ref().map(Vec::len)), parse_elements(&elements)?)
}

fn split(text: &str, ty: &Type) -> Result<Vec<Option<String>>, QueryError> {
    let inside = trim(text).strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    if inside.is_none() && trim(text).starts_with('[') && trim(text).ends_with(']') {
        return json::split_scalars(text, ty);
    }
    if inside.is_some_and(|inside| trim(inside).starts_with('{')) || trim(text).contains("]={") && inside.is_none() {
        return Err(SqlState::FeatureNotSupported.error("arrays with several dimensions or bounds are not supported"));
    }
    inside
        .and_then(split_elements)
        .ok_or_else(|| SqlState::InvalidTextRepresentation.error(format!("malformed array literal: \"{text}\"")))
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
