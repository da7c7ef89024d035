//! From the bytes of a `COPY` to record batches, with errors that name the line and the column.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use bytes::BytesMut;
use futures::{StreamExt, stream};
use icepilot_types::{CopyFormat, CopyKind, QueryError, SqlState, Type, Zone, parse_column};
use tokio::sync::mpsc;

use super::Piece;
use super::fields::Fields;
use super::lines::Lines;
use super::tuples::Tuples;
use crate::Rows;
use crate::postgres::codec::utf8;
use crate::postgres::{binary, oids};

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;
/// A message may quote a value, which can be as long as its row.
const MAX_MESSAGE_BYTES: usize = 1000;

/// Finds the rows in one of the formats.
pub trait RowReader: Send {
    /// Moves the next row from `data` to `fields`, if all of it is there. With `is_complete`, no more data will come.
    fn read(&mut self, data: &mut BytesMut, is_complete: bool, fields: &mut Fields) -> Result<bool, QueryError>;

    /// The number of the line that was read last, or that is still being read.
    fn line(&self) -> u64;
}

pub struct Batches {
    columns: SchemaRef,
    types: Vec<Type>,
    is_binary: bool,
    zone: Zone,
    pieces: mpsc::Receiver<Piece>,
    is_complete: bool,
    data: BytesMut,
    reader: Box<dyn RowReader>,
    /// Of the rows of the next batch, one row after the other.
    fields: Fields,
    lines: Vec<u64>,
}

impl Batches {
    pub fn new(
        columns: SchemaRef,
        format: CopyFormat,
        zone: Zone,
        pieces: mpsc::Receiver<Piece>,
    ) -> Result<Self, QueryError> {
        let types = columns.fields().iter().map(|field| oids::column_type(field));
        let types: Vec<_> = types.collect::<Result<_, _>>()?;
        let is_binary = format.kind == CopyKind::Binary;
        let reader: Box<dyn RowReader> =
            if is_binary { Box::new(Tuples::new(types.len())) } else { Box::new(Lines::new(format, &columns)?) };
        let (data, fields, lines) = Default::default();
        Ok(Self { columns, types, is_binary, zone, pieces, is_complete: false, data, reader, fields, lines })
    }

    pub fn into_rows(self) -> Rows {
        let next = |mut batches: Self| async { Ok(batches.next().await?.map(|batch| (batch, batches))) };
        stream::try_unfold(self, next).boxed()
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>, QueryError> {
        while self.lines.len() < BATCH_ROWS && self.fields.size_bytes() < BATCH_BYTES {
            match self.read_row() {
                Ok(true) => self.lines.push(self.reader.line()),
                Ok(false) if self.is_complete => break,
                Ok(false) => self.receive().await?,
                // A bad value in an earlier row comes first.
                Err(error) => return self.take_batch().and(Err(located(error, self.reader.line(), None))),
            }
        }
        self.take_batch()
    }

    fn read_row(&mut self) -> Result<bool, QueryError> {
        let has_row = self.reader.read(&mut self.data, self.is_complete, &mut self.fields)?;
        if !has_row && self.data.len() > MAX_ROW_BYTES {
            return Err(SqlState::ProgramLimitExceeded
                .error(format!("row is over the limit of {} MiB", MAX_ROW_BYTES >> 20))
                .with_hint("Check the format, and that every quote is closed."));
        }
        Ok(has_row)
    }

    async fn receive(&mut self) -> Result<(), QueryError> {
        let abandoned = || SqlState::QueryCanceled.error("COPY ended before its data did");
        match self.pieces.recv().await.ok_or_else(abandoned)?? {
            Some(bytes) => self.data.extend_from_slice(&bytes),
            None => self.is_complete = true,
        }
        Ok(())
    }

    fn take_batch(&mut self) -> Result<Option<RecordBatch>, QueryError> {
        if self.lines.is_empty() {
            return Ok(None);
        }
        let columns = (0..self.types.len()).map(|column| self.values(column, 0..self.lines.len()));
        let columns = columns.collect::<Result<_, _>>().map_err(|error| self.first_error().unwrap_or(error))?;
        self.fields.clear();
        self.lines.clear();
        let batch = RecordBatch::try_new(self.columns.clone(), columns);
        batch.map(Some).map_err(|error| SqlState::InternalError.error(format!("could not build a batch: {error}")))
    }

    fn values(&self, column: usize, rows: Range<usize>) -> Result<ArrayRef, QueryError> {
        let (ty, declared) = (&self.types[column], self.columns.field(column));
        let fields = rows.map(|row| self.fields.get(row * self.types.len() + column));
        let values = if self.is_binary {
            binary::decode_column(&fields.collect::<Vec<_>>(), ty, &self.zone)?
        } else {
            let texts: Vec<_> = fields.map(|field| field.map(utf8).transpose()).collect::<Result<_, _>>()?;
            parse_column(&texts, ty, &self.zone)?
        };
        if !declared.is_nullable() && values.null_count() > 0 {
            let message = format!("null value in column \"{}\" violates not-null constraint", declared.name());
            return Err(SqlState::NotNullViolation.error(message));
        }
        Ok(values)
    }

    /// Whole columns are read at once, so the value at fault is found by reading them again singly.
    fn first_error(&self) -> Option<QueryError> {
        let mut places = (0..self.lines.len()).flat_map(|row| (0..self.types.len()).map(move |column| (row, column)));
        places.find_map(|(row, column)| {
            let error = self.values(column, row..row + 1).err()?;
            Some(located(error, self.lines[row], Some(self.columns.field(column).name())))
        })
    }
}

fn located(error: QueryError, line: u64, column: Option<&str>) -> QueryError {
    let shown = &error.message[..error.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
    let ellipsis = if shown.len() < error.message.len() { "..." } else { "" };
    let column = column.map(|name| format!(", column \"{name}\"")).unwrap_or_default();
    QueryError { message: format!("{shown}{ellipsis} (COPY line {line}{column})"), ..error }
}
