//! A prepared statement's parameters, which arrive as a row for each time that it is to run.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use icepilot_types::{QueryError, SqlState, TextWriter, Type, Zone, parse_text};
use tonic::metadata::MetadataMap;

use super::incoming::{Incoming, normalize};

const MAX_ROWS: usize = 10_000;
const MAX_VALUES: usize = 500_000;
const MAX_BYTES: usize = 64 << 20;
/// About what an array of one value takes, apart from the value.
const VALUE_BYTES: usize = 128;

/// An array of one value for each parameter.
pub type Row = Vec<ArrayRef>;

/// What a statement without parameters runs with.
pub fn none() -> Vec<Row> {
    vec![Row::new()]
}

/// What the client that sent `headers` is asked for.
pub fn schema(types: &[Type], headers: &MetadataMap) -> Schema {
    let agent = headers.get("user-agent").and_then(|agent| agent.to_str().ok());
    let to_arrow =
        if agent.is_some_and(|agent| agent.contains("grpc-java")) { in_milliseconds } else { Type::to_arrow };
    let fields = types.iter().zip(1..).map(|(ty, number)| Field::new(format!("${number}"), to_arrow(ty), true));
    Schema::new(fields.collect::<Vec<_>>())
}

/// JDBC's driver writes milliseconds whatever the unit: <https://github.com/apache/arrow-java/issues/838>.
fn in_milliseconds(ty: &Type) -> DataType {
    match (ty, ty.to_arrow()) {
        (Type::Array(element), _) => DataType::new_list(in_milliseconds(element), true),
        (_, DataType::Time64(_)) => DataType::Time32(TimeUnit::Millisecond),
        (_, DataType::Timestamp(_, zone)) => DataType::Timestamp(TimeUnit::Millisecond, zone),
        (_, other) => other,
    }
}

/// With their size in bytes. Gives [`none`] if the client sends no column.
pub async fn receive(mut incoming: Incoming) -> Result<(Vec<Row>, usize), QueryError> {
    let mut rows = Vec::new();
    if incoming.schema().await?.is_none_or(|schema| schema.fields().is_empty()) {
        while incoming.batch().await?.is_some() {}
        return Ok((none(), 0));
    }
    while let Some(batch) = incoming.batch().await? {
        if batch.num_rows() > MAX_ROWS - rows.len()
            || (rows.len() + batch.num_rows()) * batch.num_columns() > MAX_VALUES
            || incoming.bytes > MAX_BYTES
        {
            let most = format!("{MAX_ROWS} rows, {MAX_VALUES} values and {} MiB", MAX_BYTES >> 20);
            return Err(SqlState::ProgramLimitExceeded
                .error(format!("a call takes at most {most} of parameters"))
                .with_hint("Load many rows with bulk ingestion."));
        }
        rows.extend((0..batch.num_rows()).map(|row| batch.slice(row, 1).columns().to_vec()));
    }
    let values: usize = rows.iter().map(Vec::len).sum();
    Ok((rows, incoming.bytes + values * VALUE_BYTES))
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
        let value = normalize(value, &ty).map_err(|error| {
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
