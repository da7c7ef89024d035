//! A prepared statement's parameters, which arrive as one row.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::PeekableFlightDataStream;
use futures::{FutureExt, TryStreamExt, future};
use icepilot_types::{QueryError, SqlState, Type, Zone, parse_text};

pub fn schema(types: &[Type]) -> Schema {
    let fields = types.iter().zip(1..).map(|(ty, number)| Field::new(format!("${number}"), ty.to_arrow(), true));
    Schema::new(fields.collect::<Vec<_>>())
}

/// Gives no values if the client sends no row.
pub async fn receive(messages: PeekableFlightDataStream) -> Result<Vec<ArrayRef>, QueryError> {
    // Arrow's reader panics when a message points outside its own body.
    let outcome = AssertUnwindSafe(receive_row(messages)).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(unreadable("malformed Arrow data")))
}

async fn receive_row(messages: PeekableFlightDataStream) -> Result<Vec<ArrayRef>, QueryError> {
    // The first message may carry only the command.
    let messages = messages.map_err(FlightError::from).try_filter(|data| future::ready(!data.data_header.is_empty()));
    let mut batches = FlightRecordBatchStream::new_from_flight_data(messages);
    let mut row = Vec::new();
    while let Some(batch) = batches.try_next().await.map_err(unreadable)? {
        match batch.num_rows() {
            0 => {}
            1 if row.is_empty() => row = batch.columns().to_vec(),
            _ => {
                return Err(SqlState::FeatureNotSupported
                    .error("binding several rows of parameters is not supported")
                    .with_hint("Execute the statement once for each row."));
            }
        }
    }
    Ok(row)
}

pub fn check_count(supplied: usize, required: usize) -> Result<(), QueryError> {
    if supplied == required {
        return Ok(());
    }
    let message = format!("{supplied} parameters are bound, but the statement requires {required}");
    Err(SqlState::ProtocolViolation.error(message))
}

/// A value keeps its own type, except that a string is read as the `expected` type, like a quoted literal.
pub fn convert(values: &[ArrayRef], expected: &[Type], zone: &Zone) -> Result<Vec<ArrayRef>, QueryError> {
    check_count(values.len(), expected.len())?;
    let convert_one = |((value, expected), number): ((&ArrayRef, &Type), usize)| {
        let data_type = value.data_type();
        let ty = match (Type::from_arrow(data_type), data_type) {
            (Some(ty), _) => ty,
            (None, DataType::Null) => return Ok(value.clone()),
            // An empty list has no element to take a type from.
            (None, DataType::List(element)) if element.data_type().is_null() => expected.clone(),
            (None, _) => {
                let message = format!("parameter ${number} has type {data_type}, which is not supported");
                return Err(SqlState::FeatureNotSupported.error(message));
            }
        };
        let value = cast_with_options(value, &ty.to_arrow(), &CastOptions { safe: false, ..CastOptions::default() })
            .map_err(|error| {
                SqlState::DataException.error(format!("parameter ${number} is not a valid {ty}: {error}"))
            })?;
        match value.as_string_opt::<i32>() {
            Some(text) if text.is_null(0) => Ok(new_null_array(&expected.to_arrow(), 1)),
            Some(text) => parse_text(text.value(0), expected, zone),
            None => Ok(value),
        }
    };
    values.iter().zip(expected).zip(1..).map(convert_one).collect()
}

fn unreadable(cause: impl Display) -> QueryError {
    SqlState::ProtocolViolation.error(format!("could not read the parameters: {cause}"))
}
