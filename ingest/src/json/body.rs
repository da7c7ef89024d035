//! From a request's bytes, or a file's, to the bytes of each record.

use std::io::Read;
use std::ops::Range;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::bufread::MultiGzDecoder;

use super::{Json, MAX_DEPTH};
use crate::GateError;

pub const MAX_RECORD_BYTES: usize = 1 << 20;
const MAX_RECORDS: usize = 500_000;

/// JSON Lines, an array, or indented objects one after another.
pub struct Body(Bytes);

impl Body {
    /// It may be gzipped, and then have up to `max_bytes` within.
    pub fn open(mut bytes: Bytes, max_bytes: usize) -> Result<Self, GateError> {
        if bytes.starts_with(b"\x1f\x8b") {
            let mut plain = Vec::new();
            let read = MultiGzDecoder::new(&bytes[..]).take(max_bytes as u64 + 1).read_to_end(&mut plain);
            if read.map_err(|cause| GateError::Unreadable(format!("its gzip is broken: {cause}")))? > max_bytes {
                return Err(GateError::TooLarge(format!("unzipped, it is over {max_bytes} bytes")));
            }
            bytes = plain.into();
        }
        Ok(Self(match encoding(&bytes) {
            (encoding, mark) if encoding == UTF_8 => bytes.slice(mark..),
            _ => decode_text(&bytes).map_err(GateError::Unreadable)?.into(),
        }))
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn records(&self) -> Result<Vec<Bytes>, GateError> {
        let text = self.0.trim_ascii();
        let first_line = &text[..memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len())];
        let is_line = Json::parse(first_line).is_ok();
        let spans = match text {
            [b'[', .., b']'] if !is_line || first_line.len() == text.len() => elements(text),
            [b'{', ..] if !is_line => objects(text),
            _ => None,
        };
        let parts: Box<dyn Iterator<Item = &[u8]>> = match spans {
            Some(spans) => Box::new(spans.into_iter().map(|span| &text[span])),
            None if !is_line && is_array_of_records(text) => {
                return Err(GateError::Unreadable("its array doesn't end where the body does".into()));
            }
            None if !is_line && is_indented(text) => Box::new(blocks(text)),
            None => Box::new(lines(text)),
        };
        // Files that were joined have a byte order mark each.
        let parts = parts.map(|part| part.strip_prefix(b"\xef\xbb\xbf").unwrap_or(part).trim_ascii());
        let record = |(number, part): (usize, &[u8])| {
            let excess = match part.len() {
                _ if number > MAX_RECORDS => format!("it has over {MAX_RECORDS} records"),
                bytes if bytes > MAX_RECORD_BYTES => format!("record {number} is over {MAX_RECORD_BYTES} bytes"),
                _ if is_too_deep(part) => format!("record {number} nests over {MAX_DEPTH} deep"),
                _ => return Ok(self.0.slice_ref(part)),
            };
            Err(GateError::TooLarge(excess))
        };
        (1..).zip(parts.filter(|part| !part.is_empty())).map(record).collect()
    }
}

/// UTF-8 or UTF-16.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    let (encoding, mark) = encoding(bytes);
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    text.map(String::from).ok_or_else(|| format!("it is not valid {}", encoding.name()))
}

/// With the length of its byte order mark.
fn encoding(bytes: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=255, 0, 1..=255, 0, ..] => (UTF_16LE, 0),
        [0, 1..=255, 0, 1..=255, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    })
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]))
}

fn is_indented(text: &[u8]) -> bool {
    text.starts_with(b"{")
        && lines(text).filter(|line| !line.is_empty()).nth(1).is_some_and(|it| matches!(it[0], b' ' | b'\t'))
}

/// Of indented objects, each starts at the left margin, however broken the one before is.
fn blocks(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text).filter(|end| text.get(end + 1) == Some(&b'{'));
    ends.chain([text.len()]).scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]))
}

/// As against a line such as `[INFO] started`, which is only a bad record.
fn is_array_of_records(text: &[u8]) -> bool {
    text.strip_prefix(b"[").is_some_and(|rest| matches!(rest.trim_ascii_start(), [] | [b'{', ..]))
}

fn is_too_deep(record: &[u8]) -> bool {
    memchr::memchr2_iter(b'{', b'[', record).nth(MAX_DEPTH).is_some()
        && marks(record).any(|(.., depth)| depth > MAX_DEPTH as isize)
}

/// `None` unless `text` is one array. It stops soon after there are too many.
fn elements(text: &[u8]) -> Option<Vec<Range<usize>>> {
    let (mut spans, mut start) = (Vec::new(), 1);
    for (at, mark, depth) in marks(text).filter(|(_, mark, depth)| *depth == isize::from(*mark == b',')) {
        let span = std::mem::replace(&mut start, at + 1)..at;
        spans.extend((!text[span.clone()].trim_ascii().is_empty()).then_some(span));
        if (mark, depth) != (b',', 1) || spans.len() > MAX_RECORDS {
            return (at + 1 == text.len() || spans.len() > MAX_RECORDS).then_some(spans);
        }
    }
    None
}

/// `None` unless `text` is nothing but objects that are well formed.
fn objects(text: &[u8]) -> Option<Vec<Range<usize>>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    for (at, ..) in marks(text).filter(|(.., depth)| *depth == 0).take(MAX_RECORDS + 1) {
        Json::parse(&text[start..=at]).ok()?;
        spans.push(std::mem::replace(&mut start, at + 1)..at + 1);
    }
    (start == text.len() || spans.len() > MAX_RECORDS).then_some(spans)
}

/// The brackets and commas outside strings, each with its place and the depth after it.
fn marks(text: &[u8]) -> impl Iterator<Item = (usize, u8, isize)> {
    let (mut is_string, mut is_escaped, mut depth) = (false, false, 0);
    text.iter().enumerate().filter_map(move |(at, &byte)| {
        let was_escaped = std::mem::take(&mut is_escaped);
        match byte {
            b'"' if !was_escaped => is_string = !is_string,
            b'\\' => is_escaped = is_string && !was_escaped,
            _ if is_string => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        (!is_string && b"{[]},".contains(&byte)).then_some((at, byte, depth))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_line_costs_only_itself() {
        for (text, records) in [
            ("\u{feff}{}\r\n\r\n{\"a\":1}\r{}", &["{}", "{\"a\":1}", "{}"][..]),
            ("{\"a\":\n{}\n{}", &["{\"a\":", "{}", "{}"]),
            ("[INFO] hello\n{}", &["[INFO] hello", "{}"]),
            ("[1]\n{}\n[2]", &["[1]", "{}", "[2]"]),
            ("[\n{\"a\":\"]\\\",\"},\n {bad} ]\n", &["{\"a\":\"]\\\",\"}", "{bad}"]),
            ("{\n \"a\": 1\n}\n{\n}", &["{\n \"a\": 1\n}", "{\n}"]),
            ("[]", &[]),
        ] {
            assert_eq!(Body::open(text.into(), 100).unwrap().records().unwrap(), records, "{text}");
        }
        assert!(Body::open("[{},\n{}".into(), 100).unwrap().records().is_err());
    }
}
