//! A prepared statement's parameters, which arrive as a row for each time that it is to run.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::sql::server::PeekableFlightDataStream;
use futures::{FutureExt, TryStreamExt, future};
use icepilot_types::{QueryError, SqlState, TextWriter, Type, Zone, parse_text};

const MAX_ROWS: usize = 10_000;
const MAX_BYTES: usize = 64 << 20;

/// An array of one value for each parameter.
pub type Row = Vec<ArrayRef>;

/// What a statement without parameters runs with.
pub fn none() -> Vec<Row> {
    vec![Row::new()]
}

pub fn schema(types: &[Type]) -> Schema {
    let fields = types.iter().zip(1..).map(|(ty, number)| Field::new(format!("${number}"), ty.to_arrow(), true));
    Schema::new(fields.collect::<Vec<_>>())
}

/// Gives [`none`] if the client sends no column.
pub async fn receive(messages: PeekableFlightDataStream) -> Result<Vec<Row>, QueryError> {
    // Arrow's reader panics when a message points outside its own body.
    let outcome = AssertUnwindSafe(receive_rows(messages)).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(unreadable("malformed Arrow data")))
}

async fn receive_rows(messages: PeekableFlightDataStream) -> Result<Vec<Row>, QueryError> {
    // The first message may carry only the command.
    let messages = messages.map_err(FlightError::from).try_filter(|data| future::ready(!data.data_header.is_empty()));
    let (mut decoder, mut rows, mut bytes) = (FlightDataDecoder::new(messages), Vec::new(), 0);
    while let Some(message) = decoder.try_next().await.map_err(unreadable)? {
        let DecodedPayload::RecordBatch(batch) = message.payload else { continue };
        bytes += message.inner.data_body.len();
        if batch.num_rows() > MAX_ROWS - rows.len() || bytes > MAX_BYTES {
            return Err(SqlState::ProgramLimitExceeded
                .error(format!("a call takes at most {MAX_ROWS} rows and {} MiB of parameters", MAX_BYTES >> 20))
                .with_hint("Load many rows with COPY over the Postgres protocol, or with icepilot import."));
        }
        rows.extend((0..batch.num_rows()).map(|row| batch.slice(row, 1).columns().to_vec()));
    }
    let has_columns = decoder.schema().is_some_and(|schema| !schema.fields().is_empty());
    Ok(if has_columns { rows } else { none() })
}

pub fn check_count(supplied: usize, required: usize) -> Result<(), QueryError> {
    if supplied == required {
        return Ok(());
    }
    let message = format!("{supplied} parameters are bound, but the statement requires {required}");
    Err(SqlState::ProtocolViolation.error(message))
}

/// A value keeps its own type, except that a string is read as the `expected` type, like a quoted literal.
///
/// So is a nested value's JSON, since clients guess their types: a dictionary may be meant as a map.
pub fn convert(values: &[ArrayRef], expected: &[Type], zone: &Zone) -> Result<Row, QueryError> {
    check_count(values.len(), expected.len())?;
    let convert_one = |((value, expected), number): ((&ArrayRef, &Type), usize)| {
        let data_type = value.data_type();
        let ty = match (Type::from_arrow(data_type), data_type) {
            (Some(ty), _) => ty,
            (None, DataType::Null) => return Ok(value.clone()),
            // An empty list has no element to take a type from.
            (None, DataType::List(element)) if element.data_type().is_null() => expected.clone(),
            (None, _) if data_type.is_nested() && expected.is_json() => return through_json(value, expected, zone),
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
            None if ty.is_json() && expected.is_json() && ty != *expected => through_json(&value, expected, zone),
            None => Ok(value),
        }
    };
    values.iter().zip(expected).zip(1..).map(convert_one).collect()
}

fn through_json(value: &ArrayRef, expected: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    if value.is_null(0) {
        return Ok(new_null_array(&expected.to_arrow(), 1));
    }
    let mut json = Vec::new();
    TextWriter::new(value, zone)?.write(0, &mut json);
    parse_text(&String::from_utf8_lossy(&json), expected, zone)
}

fn unreadable(cause: impl Display) -> QueryError {
    SqlState::ProtocolViolation.error(format!("could not read the parameters: {cause}"))
}
