//! The rows of the text and CSV formats: <https://www.postgresql.org/docs/15/sql-copy.html#id-1.9.3.55.9>.

use arrow::datatypes::Schema;
use bytes::{Buf, BytesMut};
use icepilot_types::{CopyFormat, CopyHeader, CopyKind, QueryError, SqlState};

use super::bad_format;
use super::batches::RowReader;
use super::fields::{Fields, NullRule};

const END_MARKER: &[u8] = b"\\.";

pub struct Lines {
    /// Its header is `Absent` once that has been read.
    format: CopyFormat,
    columns: Vec<(String, NullRule)>,
    /// That of the first line, which all must share.
    ending: Option<&'static [u8]>,
    has_ended: bool,
    line: u64,
    /// `None` between lines.
    search: Option<Search>,
}

/// How far the search for a line's end has come, so that more data doesn't start it over.
#[derive(Default)]
struct Search {
    position: usize,
    in_quotes: bool,
}

impl RowReader for Lines {
    fn read(&mut self, data: &mut BytesMut, is_complete: bool, fields: &mut Fields) -> Result<bool, QueryError> {
        while !self.has_ended {
            let (length, ending_length) = match self.find_end(data, is_complete)? {
                Some(lengths) => lengths,
                None if is_complete && (!data.is_empty() || self.format.header != CopyHeader::Absent) => {
                    (data.len(), 0)
                }
                None => return Ok(false),
            };
            self.search = None;
            let line = &data[..length];
            self.has_ended = line == END_MARKER && ending_length > 0;
            let header = std::mem::replace(&mut self.format.header, CopyHeader::Absent);
            match header {
                CopyHeader::Match => self.match_header(line)?,
                CopyHeader::Absent if !self.has_ended => self.split(line, fields)?,
                CopyHeader::Absent | CopyHeader::Present => {}
            }
            data.advance(length + ending_length);
            if header == CopyHeader::Absent && !self.has_ended {
                return Ok(true);
            }
        }
        data.clear();
        Ok(false)
    }

    fn line(&self) -> u64 {
        self.line
    }
}

impl Lines {
    pub fn new(format: CopyFormat, columns: &Schema) -> Result<Self, QueryError> {
        let mut forced = format.force_null.iter().chain(&format.force_not_null);
        if let Some(name) = forced.find(|name| columns.column_with_name(name).is_none()) {
            let message = format!("column \"{name}\" of FORCE_NULL or FORCE_NOT_NULL is not referenced by COPY");
            return Err(SqlState::InvalidColumnReference.error(message));
        }
        let rule =
            |name| NullRule { bare: !format.force_not_null.contains(name), quoted: format.force_null.contains(name) };
        let columns = columns.fields().iter().map(|field| (field.name().clone(), rule(field.name()))).collect();
        Ok(Self { format, columns, ending: None, has_ended: false, line: 0, search: None })
    }

    /// The lengths of the first line of `data` and of its ending.
    fn find_end(&mut self, data: &[u8], is_complete: bool) -> Result<Option<(usize, usize)>, QueryError> {
        self.line += u64::from(self.search.is_none());
        let Search { position, in_quotes } = self.search.get_or_insert_default();
        let CopyFormat { kind, quote, escape, .. } = self.format;
        let is_csv = kind == CopyKind::Csv;
        while let Some(&byte) = data.get(*position) {
            let escapes = if is_csv { *in_quotes && byte == escape && escape != quote } else { byte == b'\\' };
            let next = data.get(*position + 1).copied();
            if (escapes || byte == b'\r') && next.is_none() && !is_complete {
                break;
            }
            match byte {
                _ if escapes => *position += usize::from(!is_csv || next == Some(quote) || next == Some(escape)),
                _ if is_csv && byte == quote => *in_quotes = !*in_quotes,
                b'\n' if *in_quotes => self.line += 1,
                b'\n' | b'\r' if !*in_quotes => {
                    let found: &[u8] = match (byte, next) {
                        (b'\n', _) => b"\n",
                        (_, Some(b'\n')) => b"\r\n",
                        _ => b"\r",
                    };
                    if *self.ending.get_or_insert(found) != found {
                        return Err(stray_ending(byte, is_csv));
                    }
                    return Ok(Some((*position, found.len())));
                }
                _ => {}
            }
            *position += 1;
        }
        Ok(None)
    }

    fn split(&self, line: &[u8], fields: &mut Fields) -> Result<(), QueryError> {
        let mut rest = Some(line);
        for (name, rule) in &self.columns {
            let line = rest.ok_or_else(|| bad_format(format!("missing data for column \"{name}\"")))?;
            rest = fields.push_first(line, &self.format, *rule)?;
        }
        rest.map_or(Ok(()), |_| Err(bad_format("extra data after last expected column")))
    }

    fn match_header(&self, line: &[u8]) -> Result<(), QueryError> {
        let miscounted =
            || bad_format(format!("wrong number of fields in header line: expected {}", self.columns.len()));
        let (mut names, mut rest) = (Fields::default(), Some(line));
        for (index, (expected, _)) in self.columns.iter().enumerate() {
            rest =
                names.push_first(rest.ok_or_else(miscounted)?, &self.format, NullRule { bare: true, quoted: false })?;
            if names.get(index) != Some(expected.as_bytes()) {
                let (number, name) = (index + 1, String::from_utf8_lossy(names.get(index).unwrap_or_default()));
                return Err(bad_format(format!(
                    "column name mismatch in header line field {number}: got \"{name}\", expected \"{expected}\""
                )));
            }
        }
        rest.map_or(Ok(()), |_| Err(miscounted()))
    }
}

fn stray_ending(byte: u8, is_csv: bool) -> QueryError {
    let (character, escape) = if byte == b'\n' { ("newline", "\\n") } else { ("carriage return", "\\r") };
    let (kind, cure) = if is_csv { ("unquoted", "in quotes".into()) } else { ("literal", format!("as {escape}")) };
    bad_format(format!("{kind} {character} found in data"))
        .with_hint(format!("End every line as the first one, and write a {character} within a value {cure}."))
}
