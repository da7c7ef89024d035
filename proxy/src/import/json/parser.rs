//! Text to JSON values, one row at a time.
//!
//! `serde_json` rounds numbers to doubles, and refuses what files often hold: the `NaN` and `Infinity` that Python
//! writes, comments, and a comma after the last item.

use std::io::BufRead;

use encoding_rs::{Encoding, UTF_8};
use serde::de::IgnoredAny;

use super::node::{Member, Node};
use crate::import::options::argument;
use crate::import::problem::{AtLine, shorten};

const MAX_ROW_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;

pub struct Row {
    pub line: u64,
    pub bytes: usize,
    pub members: Vec<Member>,
}

pub type EachRow<'a> = &'a mut dyn FnMut(Row) -> anyhow::Result<()>;

pub struct Parser<R> {
    text: R,
    encoding: &'static Encoding,
    line: u64,
    /// The last byte was a CR, so an LF now is the same line ending.
    after_return: bool,
    row_line: u64,
    row_bytes: usize,
}

impl<'a> Parser<&'a [u8]> {
    /// Reads text that is one value, such as a cell of CSV.
    pub fn parse(text: &'a str, line: u64) -> Option<Node> {
        let mut parser = Self { line, ..Self::new(text.as_bytes(), UTF_8) };
        parser.value(0).ok().filter(|_| matches!(parser.token(), Ok(None)))
    }
}

impl<R: BufRead> Parser<R> {
    pub fn new(text: R, encoding: &'static Encoding) -> Self {
        Self { text, encoding, line: 1, after_return: false, row_line: 1, row_bytes: 0 }
    }

    /// Whether the text starts with an object, or with an array of them.
    pub fn starts_with_rows(mut self) -> bool {
        let mut next = || self.token().ok().flatten().inspect(|byte| self.take(*byte));
        matches!((next(), next()), (Some(b'{'), Some(b'"' | b'}' | b'\'')) | (Some(b'['), Some(b'{' | b']')))
    }

    /// Rows are objects: one after another, in arrays, or in an array under the key `rows_at`.
    pub fn rows(mut self, rows_at: Option<&str>, each: EachRow) -> anyhow::Result<()> {
        while let Some(byte) = self.token()? {
            (self.row_line, self.row_bytes) = (self.line, 0);
            match (byte, rows_at) {
                (b',', _) => self.take(byte),
                (b'{', Some(key)) => self.rows_under(key, each)?,
                (b'[', None) => self.items(byte, b']', |parser| parser.row(each))?,
                (_, Some(_)) => return Err(self.expected("an object, since --rows-at names a key")),
                (_, None) => self.row(each)?,
            }
        }
        Ok(())
    }

    fn rows_under(&mut self, wanted: &str, each: EachRow) -> anyhow::Result<()> {
        let (line, mut is_found) = (self.line, false);
        self.items(b'{', b'}', |parser| {
            if parser.key()? != wanted {
                return parser.value(1).map(drop);
            }
            is_found = true;
            match parser.token()? {
                Some(b'[') => parser.items(b'[', b']', |parser| parser.row(each)),
                _ => Err(parser.expected("an array of rows")),
            }
        })?;
        anyhow::ensure!(is_found, AtLine(line, format!("the object lacks the key of --rows-at {}", argument(wanted))));
        Ok(())
    }

    fn row(&mut self, each: EachRow) -> anyhow::Result<()> {
        let start = self.token()?;
        (self.row_line, self.row_bytes) = (self.line, 0);
        if start != Some(b'{') {
            return Err(self.expected("an object for each row, as in {\"id\": 1}"));
        }
        let members = self.members(0)?;
        each(Row { line: self.row_line, bytes: self.row_bytes, members })
    }

    fn value(&mut self, depth: usize) -> anyhow::Result<Node> {
        anyhow::ensure!(depth < MAX_DEPTH, AtLine(self.line, format!("values nest over {MAX_DEPTH} deep")));
        match self.token()? {
            Some(b'"') => self.string().map(Node::String),
            Some(b'{') => self.members(depth).map(Node::Object),
            Some(b'[') => {
                let mut elements = Vec::new();
                self.items(b'[', b']', |parser| parser.value(depth + 1).map(|element| elements.push(element)))?;
                Ok(Node::Array(elements))
            }
            _ => self.literal(),
        }
    }

    fn members(&mut self, depth: usize) -> anyhow::Result<Vec<Member>> {
        let mut members = Vec::new();
        self.items(b'{', b'}', |parser| {
            members.push(Member { line: parser.line, key: parser.key()?, value: parser.value(depth + 1)? });
            Ok(())
        })?;
        Ok(members)
    }

    fn items(
        &mut self,
        opening: u8,
        closing: u8,
        mut item: impl FnMut(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.take(opening);
        while self.token()? != Some(closing) {
            item(self)?;
            match self.token()? {
                Some(b',') => self.take(b','),
                Some(byte) if byte == closing => {}
                _ => return Err(self.expected(&format!("a comma or {}", char::from(closing)))),
            }
        }
        self.take(closing);
        Ok(())
    }

    fn key(&mut self) -> anyhow::Result<String> {
        if self.token()? != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        let key = self.string()?;
        if self.token()? != Some(b':') {
            return Err(self.expected("a colon"));
        }
        self.take(b':');
        Ok(key)
    }

    fn string(&mut self) -> anyhow::Result<String> {
        self.take(b'"');
        let mut is_escaped = false;
        let bytes = self.take_while(|byte| {
            let is_inside = (is_escaped || byte != b'"') && byte != b'\n' && byte != b'\r';
            is_escaped = !is_escaped && byte == b'\\';
            is_inside
        })?;
        if self.peek()? != Some(b'"') {
            return Err(self.expected("a closing quote"));
        }
        self.take(b'"');
        let is_decoded = |text: &String| self.encoding == UTF_8 || !text.contains(char::REPLACEMENT_CHARACTER);
        let text = String::from_utf8(bytes).ok().filter(is_decoded).ok_or_else(|| {
            AtLine(
                self.line,
                format!("the text is not valid {}; pass its encoding with --encoding", self.encoding.name()),
            )
        })?;
        if !text.contains('\\') {
            return Ok(text);
        }
        let unescaped = serde_json::from_str(&format!("\"{text}\""));
        Ok(unescaped
            .map_err(|_| AtLine(self.line, format!("\"{}\" has an escape that is not valid", shorten(&text))))?)
    }

    fn literal(&mut self) -> anyhow::Result<Node> {
        let word = String::from_utf8(self.take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))?)?;
        match word.as_str() {
            "" => Err(self.expected("a value")),
            "null" => Ok(Node::Null),
            "NaN" | "Infinity" | "-Infinity" => Ok(Node::Literal(word)),
            _ if serde_json::from_str::<IgnoredAny>(&word).is_ok() => Ok(Node::Literal(word)),
            _ => Err(AtLine(self.line, format!("{} is not a JSON value; text needs quotes", shorten(&word))).into()),
        }
    }

    /// The next byte that is neither space, a comment, nor a fence of Markdown. It is left to be taken.
    fn token(&mut self) -> anyhow::Result<Option<u8>> {
        loop {
            match self.peek()? {
                // RFC 7464 starts each row with a record separator.
                Some(byte @ (b' ' | b'\t' | b'\r' | b'\n' | b'\x1e')) => self.take(byte),
                Some(b'/' | b'#' | b'`') => {
                    let rest = self.take_while(|byte| byte != b'\n' && byte != b'\r')?;
                    if !["//", "#", "```"].iter().any(|start| rest.starts_with(start.as_bytes())) {
                        let found = shorten(&String::from_utf8_lossy(&rest));
                        return Err(AtLine(self.line, format!("expected JSON, but found {found}")).into());
                    }
                }
                other => return Ok(other),
            }
        }
    }

    fn peek(&mut self) -> std::io::Result<Option<u8>> {
        Ok(self.text.fill_buf()?.first().copied())
    }

    /// `byte` is the one that was peeked at.
    fn take(&mut self, byte: u8) {
        self.text.consume(1);
        self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
        self.after_return = byte == b'\r';
        self.row_bytes += 1;
    }

    /// `is_taken` must refuse the end of a line.
    fn take_while(&mut self, mut is_taken: impl FnMut(u8) -> bool) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.after_return = false;
        loop {
            let buffer = self.text.fill_buf()?;
            let count = buffer.iter().take_while(|byte| is_taken(**byte)).count();
            let is_last = count < buffer.len() || count == 0;
            bytes.extend_from_slice(&buffer[..count]);
            self.text.consume(count);
            self.row_bytes += count;
            if self.row_bytes > MAX_ROW_BYTES {
                let cause = "the row is over 64 MiB long; if it holds the rows under a key, pass --rows-at";
                return Err(AtLine(self.row_line, cause.into()).into());
            }
            if is_last {
                return Ok(bytes);
            }
        }
    }

    fn expected(&mut self, what: &str) -> anyhow::Error {
        let rest = self.text.fill_buf().unwrap_or_default();
        let line: Vec<_> = rest.iter().copied().take_while(|byte| !matches!(byte, b'\r' | b'\n')).take(20).collect();
        let found = match (rest, line.as_slice()) {
            ([], _) => "the end of the file, which may be truncated".into(),
            (_, []) => "the end of the line".into(),
            (_, line) => shorten(&String::from_utf8_lossy(line)),
        };
        let row =
            if self.row_line < self.line { format!(" in the row from line {}", self.row_line) } else { String::new() };
        AtLine(self.line, format!("expected {what}{row}, but found {found}")).into()
    }
}
