//! From record batches to `RowDescription` and `DataRow` messages.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::Schema;
use icepilot_types::{QueryError, SqlState, TextWriter, Zone};
use pgwire::messages::data::{FieldDescription, RowDescription};

use super::binary::BinaryWriter;
use super::codec::{Failure, Output, c_string, write_message, write_null, write_value};
use super::oids;
use super::request::Format;

/// How much output is gathered for one write.
pub const FLUSH_BYTES: usize = 64 << 10;
/// How much may wait for the engine's next batch. A small result thus leaves in one packet, with its ending.
pub const HELD_BYTES: usize = 8 << 10;
/// PostgreSQL's own limit, which clients rely on.
const MAX_COLUMNS: usize = i16::MAX as usize;

pub fn describe(columns: &Schema, formats: &[Format]) -> Result<RowDescription, QueryError> {
    if formats.len() > MAX_COLUMNS {
        return Err(SqlState::ProgramLimitExceeded.error(format!("a result can have at most {MAX_COLUMNS} columns")));
    }
    let fields = columns.fields().iter().zip(formats).map(|(field, &format)| {
        let ty = oids::column_type(field)?;
        Ok(FieldDescription::new(c_string(field.name()), 0, 0, ty.oid(), ty.length(), ty.modifier(), format as i16))
    });
    fields.collect::<Result<_, _>>().map(RowDescription::new)
}

pub async fn send(batch: &RecordBatch, formats: &[Format], zone: &Zone, output: &mut Output) -> Result<(), Failure> {
    let writer = RowWriter::new(batch, formats, zone)?;
    for row in 0..batch.num_rows() {
        write_message(b'D', output.buffer(), |out| {
            writer.write(row, out);
            Ok(())
        })?;
        if output.buffer().len() > FLUSH_BYTES {
            output.flush().await?;
        }
    }
    output.flush_above(HELD_BYTES).await
}

pub struct RowWriter<'a> {
    columns: Vec<(Option<&'a NullBuffer>, ValueWriter<'a>)>,
}

enum ValueWriter<'a> {
    Text(TextWriter<'a>),
    Binary(BinaryWriter<'a>),
}

impl<'a> RowWriter<'a> {
    pub fn new(batch: &'a RecordBatch, formats: &[Format], zone: &Zone) -> Result<Self, QueryError> {
        let columns =
            batch.columns().iter().zip(batch.schema_ref().fields()).zip(formats).map(|((values, field), format)| {
                let writer = match format {
                    Format::Text => ValueWriter::Text(TextWriter::new(values, zone)?),
                    Format::Binary => ValueWriter::Binary(BinaryWriter::new(values, &oids::column_type(field)?, zone)?),
                };
                Ok((values.nulls(), writer))
            });
        Ok(Self { columns: columns.collect::<Result<_, QueryError>>()? })
    }

    /// The body of a `DataRow`, which is also a row of a binary `COPY`.
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.columns.len() as u16).to_be_bytes());
        for (nulls, writer) in &self.columns {
            match writer {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => write_null(out),
                ValueWriter::Text(writer) => write_value(out, |out| writer.write(row, out)),

                ValueWriter::Binary(writer) => write_value(out, |out| writer.write(row, out)),
            }
        }
    }
}
