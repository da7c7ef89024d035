//! Casts, with PostgreSQL's rounding and errors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringBuilder, new_empty_array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::{Field, Float32Type, Float64Type};
use icepilot_types::{Numeric, QueryError, SqlState, TextWriter, Type, Zone, parse_text};

use crate::error::ForClient;

/// The binder has checked that PostgreSQL has this cast.
pub(crate) fn convert(values: &ArrayRef, from: &Type, to: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    match (from, to) {
        _ if from == to => Ok(values.clone()),
        (Type::Array(from), Type::Array(to)) => {
            let (_, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            let field = Arc::new(Field::new_list_field(to.to_arrow(), true));
            Ok(Arc::new(ListArray::new(field, offsets, convert(&elements, from, to, zone)?, nulls)))
        }
        (Type::Bool, Type::Text) => strict(values, to),
        (_, Type::Text) => to_text(values, zone),
        (Type::Text, _) => parse_each(values.as_string::<i32>().iter(), to, zone),
        (Type::Float4 | Type::Float8, Type::Numeric(_)) => {
            // PostgreSQL keeps the digits that the float type can be trusted with.
            let decimals = if *from == Type::Float4 { 5 } else { 14 };
            let doubles = strict(values, &Type::Float8)?;
            let doubles = doubles.as_primitive::<Float64Type>().iter();
            let is_negligible = |value: f64| value.abs() < 1e-23;
            let texts =
                doubles.map(|v| v.map(|v| if is_negligible(v) { "0".into() } else { format!("{v:.decimals$e}") }));
            parse_each(texts, to, zone)
        }
        (Type::Float4 | Type::Float8, _) if to.is_integer() => {
            let doubles = strict(values, &Type::Float8)?;
            let whole = doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even);
            strict(&whole, to)
        }
        (Type::Float8, Type::Float4) => {
            let narrow = |double: f64| match double as f32 {
                real if real.is_infinite() != double.is_infinite() || (real == 0.0) != (double == 0.0) => {
                    Err(out_of_range(to))
                }
                real => Ok(real),
            };
            Ok(Arc::new(values.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow)?))
        }
        (Type::Numeric(_), _) if to.is_integer() => {
            strict(&strict(values, &Type::Numeric(Numeric::with_digits(Numeric::MAX_PRECISION, 0)))?, to)
        }
        _ => strict(values, to),
    }
}

pub(super) fn out_of_range(ty: &Type) -> QueryError {
    match ty {
        Type::Numeric(_) => SqlState::NumericValueOutOfRange.error("numeric field overflow"),
        Type::Date | Type::Timestamp | Type::Timestamptz | Type::Interval => {
            SqlState::DatetimeFieldOverflow.error(format!("{ty} out of range"))
        }
        _ => SqlState::NumericValueOutOfRange.error(format!("{ty} out of range")),
    }
}

fn strict(values: &dyn Array, to: &Type) -> Result<ArrayRef, QueryError> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(values, &to.to_arrow(), &options).map_err(|_| out_of_range(to))
}

fn to_text(values: &ArrayRef, zone: &Zone) -> Result<ArrayRef, QueryError> {
    let writer = TextWriter::new(values.as_ref(), zone)?;
    let (mut texts, mut buffer) = (StringBuilder::new(), Vec::new());
    for row in 0..values.len() {
        if values.is_null(row) {
            texts.append_null();
        } else {
            buffer.clear();
            writer.write(row, &mut buffer);
            texts.append_value(String::from_utf8_lossy(&buffer));
        }
    }
    Ok(Arc::new(texts.finish()))
}

fn parse_each(
    texts: impl Iterator<Item = Option<impl AsRef<str>>>,
    to: &Type,
    zone: &Zone,
) -> Result<ArrayRef, QueryError> {
    let null = new_null_array(&to.to_arrow(), 1);
    // A parsed `numeric` has its own scale, and is then rounded to the wanted one.
    let parse = |text: Option<_>| {
        text.map_or(Ok(null.clone()), |text: _| strict(&parse_text(AsRef::as_ref(&text), to, zone)?, to))
    };
    let values: Vec<ArrayRef> = texts.map(parse).collect::<Result<_, QueryError>>()?;
    if values.is_empty() {
        return Ok(new_empty_array(&to.to_arrow()));
    }
    concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).for_client()
}
