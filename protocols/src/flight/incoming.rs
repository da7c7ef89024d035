//! The record batches that a client sends with `DoPut`.

use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, SchemaRef, Time64MicrosecondType};
use arrow::error::ArrowError;
use arrow_flight::{FlightData, FlightDescriptor};
use icepilot_types::{QueryError, SqlState, Type};
use tokio::time::timeout;
use tonic::{Code, Streaming};

use super::ipc::Reader;
use super::status::{malformed, stalled};

const DAY_MICROSECONDS: i64 = 24 * 60 * 60 * 1_000_000;

/// Read it only in the call's own task, which alone learns if the client gave up: see [`Self::receive`].
pub struct Incoming {
    messages: Streaming<FlightData>,
    /// The one that carried the command.
    first: Option<FlightData>,
    reader: Option<Reader>,
    idle_timeout: Duration,
    /// Received so far.
    pub bytes: usize,
}

impl Incoming {
    pub async fn open(
        messages: Streaming<FlightData>,
        idle_timeout: Duration,
    ) -> Result<(FlightDescriptor, Self), QueryError> {
        let mut incoming = Self { messages, first: None, reader: None, idle_timeout, bytes: 0 };
        incoming.first = incoming.receive().await?;
        let descriptor = incoming.first.as_mut().and_then(|first| first.flight_descriptor.take());
        Ok((descriptor.ok_or_else(|| malformed("it has no command"))?, incoming))
    }

    /// Call it once, before [`Self::batch`]. `None` if the client sent only the command.
    pub async fn schema(&mut self) -> Result<Option<SchemaRef>, QueryError> {
        self.reader = self.next().await?.map(|message| Reader::new(&message)).transpose()?;
        Ok(self.reader.as_ref().map(|reader| reader.schema.clone()))
    }

    pub async fn batch(&mut self) -> Result<Option<RecordBatch>, QueryError> {
        while let (Some(message), Some(reader)) = (self.next().await?, &mut self.reader) {
            if let Some(batch) = reader.read(message)? {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// Skips the messages that hold nothing of Arrow's.
    async fn next(&mut self) -> Result<Option<FlightData>, QueryError> {
        while let Some(message) = self.receive().await? {
            if !message.data_header.is_empty() {
                self.bytes += message.data_body.len();
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    async fn receive(&mut self) -> Result<Option<FlightData>, QueryError> {
        if let Some(first) = self.first.take() {
            return Ok(Some(first));
        }
        let message = timeout(self.idle_timeout, self.messages.message()).await.map_err(|_| stalled())?;
        let message = message.map_err(|status| match status.code() {
            Code::OutOfRange => {
                SqlState::ProgramLimitExceeded.error(status.message()).with_hint("Send smaller batches.")
            }
            _ => malformed(status.message()),
        })?;
        if message.is_none() {
            // `tonic` shows a cancelled stream as a complete one. `hyper` drops such a call as soon as it has to wait.
            tokio::task::yield_now().await;
        }
        Ok(message)
    }
}

/// Gives `values` the Arrow type of `ty`, and refuses those that Arrow can hold and `ty` can't.
pub fn normalize(values: &ArrayRef, ty: &Type) -> Result<ArrayRef, ArrowError> {
    let values = cast_with_options(values, &ty.to_arrow(), &CastOptions { safe: false, ..CastOptions::default() })?;
    check_range(&values).map(|()| values)
}

fn check_range(values: &dyn Array) -> Result<(), ArrowError> {
    match *values.data_type() {
        DataType::Decimal128(precision, _) => {
            values.as_primitive::<Decimal128Type>().validate_decimal_precision(precision)
        }
        DataType::Time64(_) => {
            let mut times = values.as_primitive::<Time64MicrosecondType>().iter().flatten();
            let is_valid = times.all(|time| (0..=DAY_MICROSECONDS).contains(&time));
            if is_valid { Ok(()) } else { Err(ArrowError::InvalidArgumentError("time out of range".into())) }
        }
        _ => values.to_data().child_data().iter().try_for_each(|child| check_range(&make_array(child.clone()))),
    }
}
