//! Text to records.
//!
//! The `csv` crate never fails: a quote that isn't closed swallows the rest of the file, and one after padding is kept
//! as text. It also doesn't tell `""` from an empty cell. Each of those would change data unnoticed.

use std::io::BufRead;

use encoding_rs::{Encoding, UTF_8};

use crate::import::problem::AtLine;

const MAX_RECORD_BYTES: usize = 128 << 20;
const QUOTE_HINT: &str = "double each quote inside a quoted cell, or pass --backslash-escapes or --no-quotes";

#[derive(Clone, Copy)]
pub struct Dialect {
    pub encoding: &'static Encoding,
    pub delimiter: u8,
    pub has_quotes: bool,
    pub has_escapes: bool,
}

#[derive(Clone, Default)]
pub struct Record {
    /// Where it starts, from 1.
    pub line: u64,
    text: String,
    /// Where each cell ends in `text`, and whether it was quoted.
    ends: Vec<(usize, bool)>,
}

#[derive(Clone, Copy, Default)]
pub struct Cell<'a> {
    /// Without padding, unless that was inside quotes.
    pub text: &'a str,
    pub is_quoted: bool,
}

impl Record {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// The width without the empty cells at the end. A blank row has none.
    pub fn extent(&self) -> usize {
        (0..self.width()).rfind(|index| !self.cell(*index).text.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Empty beyond the last one.
    pub fn cell(&self, index: usize) -> Cell<'_> {
        let Some(&(end, is_quoted)) = self.ends.get(index) else { return Cell::default() };
        let text = &self.text[index.checked_sub(1).map_or(0, |previous| self.ends[previous].0)..end];
        Cell { text: if is_quoted { text } else { text.trim() }, is_quoted }
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.width()).map(|index| self.cell(index))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells().map(|cell| cell.text.trim())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Nothing but padding so far.
    Start,
    Bare,
    Quoted,
    /// The cell's closing quote, or the first of two.
    AtQuote,
    Closed,
    /// After a backslash.
    Escaped {
        is_quoted: bool,
    },
}

pub struct Records<R> {
    text: R,
    dialect: Dialect,
    line: u64,
    /// The last byte was a CR, so an LF now is the same line ending.
    after_return: bool,
}

impl<R: BufRead> Records<R> {
    pub fn starting_at(line: u64, text: R, dialect: Dialect) -> anyhow::Result<Self> {
        // A title may hold any quotes it likes.
        let mut records = Self {
            text,
            dialect: Dialect { has_quotes: false, has_escapes: false, ..dialect },
            line: 1,
            after_return: false,
        };
        let mut skipped = Record::default();
        while records.line < line && records.read(&mut skipped)? {}
        Ok(Self { dialect, ..records })
    }

    /// Returns false at the end of the text. Lines end in LF, CRLF or CR.
    pub fn read(&mut self, record: &mut Record) -> anyhow::Result<bool> {
        let mut bytes = std::mem::take(&mut record.text).into_bytes();
        bytes.clear();
        record.ends.clear();
        record.line = self.line;
        let (mut state, mut is_complete) = (State::Start, false);
        while !is_complete {
            if bytes.len() > MAX_RECORD_BYTES {
                return Err(
                    AtLine(record.line, "the row is over 128 MiB long; is a closing quote missing?".into()).into()
                );
            }
            is_complete = match self.scan(&mut state, &mut bytes, &mut record.ends)? {
                Some(is_complete) => is_complete,
                None if state == (State::Escaped { is_quoted: false }) => {
                    return Err(
                        AtLine(record.line, "the file ends in a backslash, so it may be truncated".into()).into()
                    );
                }
                None if matches!(state, State::Quoted | State::Escaped { .. }) => {
                    let cause = "a quote is never closed: the file is truncated, or you need to";
                    return Err(AtLine(record.line, format!("{cause} {QUOTE_HINT}")).into());
                }
                None if state == State::Start && record.ends.is_empty() => return Ok(false),
                None => true,
            };
        }
        record.ends.push((bytes.len(), matches!(state, State::AtQuote | State::Closed)));
        record.text = self.validate(bytes, &record.ends).map_err(|cause| AtLine(record.line, cause))?;
        Ok(true)
    }

    /// Takes what is buffered, up to the record's end. Returns whether that was reached, or `None` without any text.
    fn scan(
        &mut self,
        state: &mut State,
        bytes: &mut Vec<u8>,
        ends: &mut Vec<(usize, bool)>,
    ) -> anyhow::Result<Option<bool>> {
        let Dialect { delimiter, has_quotes, has_escapes, .. } = self.dialect;
        let buffer = self.text.fill_buf()?;
        let (mut taken, mut is_complete) = (0, false);
        for &byte in buffer {
            taken += 1;
            let ends_line = byte == b'\r' || (byte == b'\n' && !self.after_return);
            self.after_return = byte == b'\r';
            self.line += u64::from(ends_line);
            match (*state, byte) {
                (State::Escaped { is_quoted }, _) => {
                    match byte {
                        b'n' => bytes.push(b'\n'),
                        b'r' => bytes.push(b'\r'),
                        b't' => bytes.push(b'\t'),
                        // `\N` is a marker for NULL, and what other letters stand for differs between writers.
                        _ if byte.is_ascii_alphanumeric() => bytes.extend([b'\\', byte]),
                        _ => bytes.push(byte),
                    }
                    *state = if is_quoted { State::Quoted } else { State::Bare };
                }
                (State::Start | State::Bare | State::Quoted, b'\\') if has_escapes => {
                    *state = State::Escaped { is_quoted: *state == State::Quoted };
                }
                (State::Quoted, b'"') => *state = State::AtQuote,
                (State::Quoted, _) => bytes.push(byte),
                (State::AtQuote, b'"') => {
                    bytes.push(byte);
                    *state = State::Quoted;
                }
                _ if byte == delimiter => {
                    ends.push((bytes.len(), matches!(state, State::AtQuote | State::Closed)));
                    *state = State::Start;
                }
                _ if ends_line => {
                    is_complete = true;
                    break;
                }
                (_, b'\n') | (State::Start, b' ' | b'\t') => {}
                (State::Start, b'"') if has_quotes => *state = State::Quoted,
                (State::Start | State::Bare, _) => {
                    bytes.push(byte);
                    *state = State::Bare;
                }
                (State::AtQuote | State::Closed, b' ' | b'\t') => *state = State::Closed,
                (State::AtQuote | State::Closed, _) => {
                    return Err(AtLine(self.line, format!("text follows a closing quote; {QUOTE_HINT}")).into());
                }
            }
        }
        self.text.consume(taken);
        Ok((taken > 0).then_some(is_complete))
    }

    fn validate(&self, bytes: Vec<u8>, ends: &[(usize, bool)]) -> Result<String, String> {
        if bytes.contains(&0) {
            return Err("there is a NUL byte, which text can't hold; is this a CSV file?".into());
        }
        let encoding = self.dialect.encoding;
        let text = String::from_utf8(bytes).ok().filter(|text| {
            let is_decoded = encoding == UTF_8 || !text.contains(char::REPLACEMENT_CHARACTER);
            is_decoded && ends.iter().all(|(end, _)| text.is_char_boundary(*end))
        });
        text.ok_or_else(|| format!("the text is not valid {}; pass its encoding with --encoding", encoding.name()))
    }
}
