//! `bytea` and `uuid`.

use super::{invalid_syntax, is_space};
use crate::{QueryError, SqlState, Type};

pub fn parse_bytea(text: &str) -> Result<Vec<u8>, QueryError> {
    text.strip_prefix("\\x").map_or_else(|| parse_escaped(text.as_bytes()), parse_hex)
}

fn parse_hex(text: &str) -> Result<Vec<u8>, QueryError> {
    let invalid = |message: String| SqlState::InvalidParameterValue.error(message);
    let nibble =
        |digit: char| digit.to_digit(16).ok_or_else(|| invalid(format!("invalid hexadecimal digit: \"{digit}\"")));
    let mut bytes = Vec::with_capacity(text.len() / 2);
    let mut digits = text.chars();
    while let Some(high) = digits.find(|&digit| !is_space(digit)) {
        let high = nibble(high)?;
        let low = digits.next().ok_or_else(|| invalid("invalid hexadecimal data: odd number of digits".into()))?;
        bytes.push((high << 4 | nibble(low)?) as u8);
    }
    Ok(bytes)
}

fn parse_escaped(mut text: &[u8]) -> Result<Vec<u8>, QueryError> {
    let mut bytes = Vec::with_capacity(text.len());
    loop {
        let (byte, rest) = match text {
            [] => return Ok(bytes),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), rest)
            }
            [b'\\', ..] => return Err(SqlState::InvalidTextRepresentation.error("invalid input syntax for type bytea")),
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}

/// A hyphen may follow any group of four digits, and braces may enclose the whole.
pub fn parse_uuid(text: &str) -> Result<[u8; 16], QueryError> {
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let is_grouped = bare.split('-').all(|group| !group.is_empty() && group.len().is_multiple_of(4));
    let mut uuid = [0; 16];
    match hex::decode_to_slice(bare.replace('-', ""), &mut uuid) {
        Ok(()) if is_grouped => Ok(uuid),
        _ => Err(invalid_syntax(&Type::Uuid, text)),
    }
}

pub fn write_bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"\\x");
    out.extend(bytes.iter().flat_map(|&byte| hex_digits(byte)));
}

pub fn write_uuid(bytes: &[u8], out: &mut Vec<u8>) {
    for (index, &byte) in bytes.iter().enumerate() {
        if matches!(index, 4 | 6 | 8 | 10) {
            out.push(b'-');
        }
        out.extend(hex_digits(byte));
    }
}

fn hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|nibble| b"0123456789abcdef"[usize::from(nibble)])
}
