//! From record batches to `RowDescription` and `DataRow` messages.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Schema;
use futures::StreamExt;
use icepilot_types::{QueryError, SqlState, TextWriter, Type, Zone};
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::binary::BinaryWriter;
use super::codec::{Failure, Output, c_string, write_null, write_value};
use super::oids;
use super::request::Format;
use crate::Rows;

/// How much output is gathered for one write.
pub const FLUSH_BYTES: usize = 64 << 10;
/// How much may wait for the engine's next batch. A small result thus leaves in one packet, with its ending.
const HELD_BYTES: usize = 8 << 10;
/// PostgreSQL's own limits, which clients rely on.
const MAX_ROW_BYTES: usize = 1 << 30;
const MAX_COLUMNS: usize = i16::MAX as usize;

pub fn describe(columns: &Schema, formats: &[Format]) -> Result<RowDescription, QueryError> {
    if formats.len() > MAX_COLUMNS {
        return Err(SqlState::ProgramLimitExceeded.error(format!("a result can have at most {MAX_COLUMNS} columns")));
    }
    let fields = columns.fields().iter().zip(formats).map(|(field, &format)| {
        let ty = Type::document_in(field).map_or_else(|| oids::column_type(field.data_type()), Ok)?;
        Ok(FieldDescription::new(c_string(field.name()), 0, 0, oids::of(&ty), oids::length(&ty), -1, format as i16))
    });
    fields.collect::<Result<_, _>>().map(RowDescription::new)
}

/// A place in a query's rows.
pub struct Cursor {
    /// `None` once they have ended, so that the engine's resources don't last as long as the portal.
    rows: Option<Rows>,
    /// What a row limit left of a batch.
    unsent: Option<RecordBatch>,
}

pub enum Fetched {
    All { rows: usize },
    UpToLimit,
}

impl Cursor {
    pub fn new(rows: Rows) -> Self {
        Self { rows: Some(rows), unsent: None }
    }

    /// Not safe to cancel, except to drop the cursor.
    pub async fn fetch(
        &mut self,
        max_rows: Option<usize>,
        formats: &[Format],
        zone: &Zone,
        output: &mut Output,
    ) -> Result<Fetched, Failure> {
        let limit = max_rows.unwrap_or(usize::MAX);
        let mut sent = 0;
        while sent < limit {
            let Some(batch) = self.next_batch().await? else { return Ok(Fetched::All { rows: sent }) };
            let count = batch.num_rows().min(limit - sent);
            let writer = RowWriter::new(&batch, formats, zone)?;
            for row in 0..count {
                writer.write(row, output.buffer())?;
                if output.buffer().len() > FLUSH_BYTES {
                    output.flush().await?;
                }
            }
            sent += count;
            self.unsent = (count < batch.num_rows()).then(|| batch.slice(count, batch.num_rows() - count));
            output.flush_above(HELD_BYTES).await?;
            // Batches that are always ready, but empty, would otherwise never let a cancel in.
            tokio::task::coop::consume_budget().await;
        }
        Ok(Fetched::UpToLimit)
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>, QueryError> {
        let batch = match (self.unsent.take(), &mut self.rows) {
            (None, Some(rows)) => rows.next().await.transpose()?,
            (unsent, _) => unsent,
        };
        if batch.is_none() {
            self.rows = None;
        }
        Ok(batch)
    }
}

struct RowWriter<'a> {
    columns: Vec<(Option<&'a NullBuffer>, ValueWriter<'a>)>,
}

enum ValueWriter<'a> {
    Text(TextWriter<'a>),
    Binary(BinaryWriter<'a>),
    BinaryJsonb(TextWriter<'a>),
}

impl<'a> RowWriter<'a> {
    fn new(batch: &'a RecordBatch, formats: &[Format], zone: &Zone) -> Result<Self, QueryError> {
        let columns =
            batch.columns().iter().zip(batch.schema_ref().fields()).zip(formats).map(|((values, field), format)| {
                let writer = match format {
                    Format::Text => ValueWriter::Text(TextWriter::new(values, zone)?),
                    Format::Binary if Type::document_in(field) == Some(Type::Jsonb) => {
                        ValueWriter::BinaryJsonb(TextWriter::new(values, zone)?)
                    }
                    Format::Binary => ValueWriter::Binary(BinaryWriter::new(values, zone)?),
                };
                Ok((values.nulls(), writer))
            });
        Ok(Self { columns: columns.collect::<Result<_, QueryError>>()? })
    }

    fn write(&self, row: usize, out: &mut Vec<u8>) -> Result<(), QueryError> {
        let start = out.len();
        out.extend_from_slice(b"D\0\0\0\0");
        out.extend_from_slice(&(self.columns.len() as u16).to_be_bytes());
        for (nulls, writer) in &self.columns {
            match writer {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => write_null(out),
                ValueWriter::Text(writer) => write_value(out, |out| writer.write(row, out)),
                ValueWriter::BinaryJsonb(writer) => write_value(out, |out| {
                    out.push(oids::JSONB_VERSION);
                    writer.write(row, out);
                }),
                ValueWriter::Binary(writer) => write_value(out, |out| writer.write(row, out)),
            }
        }
        let length = out.len() - start - 1;
        if length > MAX_ROW_BYTES {
            out.truncate(start);
            return Err(SqlState::ProgramLimitExceeded.error(format!("row of {length} bytes is too large to send")));
        }
        out[start + 1..start + 5].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(())
    }
}
