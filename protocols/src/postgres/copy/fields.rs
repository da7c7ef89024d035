//! The fields of a line in text or CSV, without their escapes and quotes.

use std::ops::Range;

use icepilot_types::{CopyFormat, CopyKind, QueryError};

use super::bad_format;

/// Values that share one buffer.
#[derive(Default)]
pub struct Fields {
    bytes: Vec<u8>,
    spans: Vec<Option<Range<usize>>>,
}

/// Whether a CSV field that spells the NULL string is NULL.
#[derive(Clone, Copy)]
pub struct NullRule {
    pub bare: bool,
    pub quoted: bool,
}

impl Fields {
    pub fn push(&mut self, value: Option<&[u8]>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.spans.push(value.map(|_| start..self.bytes.len()));
    }

    /// Adds the first field of `line`, and returns what follows its delimiter, if it has one.
    pub fn push_first<'a>(
        &mut self,
        line: &'a [u8],
        format: &CopyFormat,
        rule: NullRule,
    ) -> Result<Option<&'a [u8]>, QueryError> {
        let (start, null) = (self.bytes.len(), format.null.as_bytes());
        let (length, is_null) = if format.kind == CopyKind::Csv {
            let length = unquote(line, format, &mut self.bytes)?;
            let is_quoted = line[..length].contains(&format.quote);
            (length, self.bytes[start..] == *null && if is_quoted { rule.quoted } else { rule.bare })
        } else {
            let length = unescape(line, format.delimiter, &mut self.bytes)?;
            (length, line[..length] == *null)
        };
        self.spans.push((!is_null).then_some(start..self.bytes.len()));
        Ok(line.get(length + 1..))
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.spans[index].clone().map(|span| &self.bytes[span])
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(self.spans.as_slice())
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
    }
}

/// Appends the first field in the text format to `out`, and returns its written length.
fn unescape(line: &[u8], delimiter: u8, out: &mut Vec<u8>) -> Result<usize, QueryError> {
    let mut rest = line;
    loop {
        let plain = rest.iter().position(|&byte| byte == delimiter || byte == b'\\').unwrap_or(rest.len());
        out.extend_from_slice(&rest[..plain]);
        let (byte, after) = match &rest[plain..] {
            [b'\\'] => return Ok(line.len()),
            [b'\\', b'.', ..] => {
                return Err(bad_format("end-of-copy marker corrupt").with_hint("Put \\. alone on a line."));
            }
            [b'\\', digits @ ..] if matches!(digits[0], b'0'..=b'7') => number(digits, 8, 3),
            [b'\\', b'x', digits @ ..] if digits.first().is_some_and(u8::is_ascii_hexdigit) => number(digits, 16, 2),
            [b'\\', letter, after @ ..] => (control_character(*letter), after),
            end => return Ok(line.len() - end.len()),
        };
        out.push(byte);
        rest = after;
    }
}

/// The low byte of the leading digits' value, and what follows them.
fn number(text: &[u8], radix: u32, max_digits: usize) -> (u8, &[u8]) {
    let digits = text.iter().take(max_digits).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
    (value as u8, &text[count..])
}

fn control_character(letter: u8) -> u8 {
    match letter {
        b'b' => 0x08,
        b't' => b'\t',
        b'n' => b'\n',
        b'v' => 0x0b,
        b'f' => 0x0c,
        b'r' => b'\r',
        other => other,
    }
}

/// Appends the first field in CSV to `out`, and returns its written length. Quotes may open anywhere within it.
fn unquote(line: &[u8], format: &CopyFormat, out: &mut Vec<u8>) -> Result<usize, QueryError> {
    let CopyFormat { delimiter, quote, escape, .. } = *format;
    let (mut rest, mut in_quotes) = (line, false);
    loop {
        rest = match rest {
            [] if in_quotes => return Err(bad_format("unterminated CSV quoted field")),
            [] => return Ok(line.len()),
            [byte, ..] if *byte == delimiter && !in_quotes => return Ok(line.len() - rest.len()),
            [first, second, after @ ..] if in_quotes && *first == escape && (*second == quote || *second == escape) => {
                out.push(*second);
                after
            }
            [byte, after @ ..] if *byte == quote => {
                in_quotes = !in_quotes;
                after
            }
            [byte, after @ ..] => {
                out.push(*byte);
                after
            }
        };
    }
}
