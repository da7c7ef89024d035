//! The rows of the binary format: <https://www.postgresql.org/docs/15/sql-copy.html#id-1.9.3.55.9.4>.

use bytes::{Buf, BytesMut};
use icepilot_types::QueryError;

use super::bad_format;
use super::batches::RowReader;
use super::fields::Fields;
use crate::postgres::codec::Reader;

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
const TRAILER: u16 = u16::MAX;

pub struct Tuples {
    columns: usize,
    next: Part,
    line: u64,
    rows: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Header,
    Row,
    Nothing,
}

/// Why a part could not be read.
enum Stop {
    Incomplete,
    Malformed(QueryError),
}

/// A [`Reader`] fails only where the data ends.
impl From<QueryError> for Stop {
    fn from(_: QueryError) -> Self {
        Self::Incomplete
    }
}

impl RowReader for Tuples {
    fn read(&mut self, data: &mut BytesMut, is_complete: bool, fields: &mut Fields) -> Result<bool, QueryError> {
        self.line = self.rows + 1;
        // As in PostgreSQL, the trailer may be left out.
        while !data.is_empty() || self.next == Part::Header {
            let (mut body, part) = (Reader(data), self.next);
            let outcome = match part {
                Part::Header => header(&mut body),
                Part::Row => self.row(&mut body, fields),
                Part::Nothing => Err(malformed("received copy data after EOF marker")),
            };
            self.next = match outcome {
                Ok(next) => next,
                Err(Stop::Incomplete) if is_complete => return Err(bad_format("unexpected EOF in COPY data")),
                Err(Stop::Incomplete) => break,
                Err(Stop::Malformed(error)) => return Err(error),
            };
            data.advance(data.len() - body.0.len());
            if part == Part::Row && self.next == Part::Row {
                self.rows += 1;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn line(&self) -> u64 {
        self.line
    }
}

impl Tuples {
    pub fn new(columns: usize) -> Self {
        Self { columns, next: Part::Header, line: 0, rows: 0 }
    }

    fn row(&self, body: &mut Reader, fields: &mut Fields) -> Result<Part, Stop> {
        match body.u16()? {
            TRAILER => return Ok(Part::Nothing),
            count if usize::from(count) == self.columns => {}
            count => return Err(malformed(format!("row field count is {count}, expected {}", self.columns))),
        }
        let values = (0..self.columns).map(|_| match body.i32()? {
            -1 => Ok(None),
            ..-1 => Err(malformed("invalid field size")),
            size => Ok(Some(body.bytes(size as usize)?)),
        });
        values.collect::<Result<Vec<_>, _>>()?.into_iter().for_each(|value| fields.push(value));
        Ok(Part::Row)
    }
}

fn header(body: &mut Reader) -> Result<Part, Stop> {
    if body.0.iter().zip(SIGNATURE).any(|(actual, expected)| actual != expected) {
        return Err(malformed("COPY file signature not recognized"));
    }
    body.bytes(SIGNATURE.len())?;
    let (critical_flags, _other_flags, extension_bytes) = (body.u16()?, body.u16()?, body.i32()?);
    if critical_flags != 0 {
        return Err(malformed("unrecognized critical flags in COPY file header"));
    }
    body.bytes(extension_bytes.try_into().map_err(|_| malformed("invalid COPY file header (wrong length)"))?)?;
    Ok(Part::Row)
}

fn malformed(message: impl Into<String>) -> Stop {
    Stop::Malformed(bad_format(message))
}
