//! Casts, with PostgreSQL's rounding and errors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringBuilder, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Float32Type, Float64Type, TimestampMicrosecondType, TimestampNanosecondType};
use icepilot_types::{Json, Numeric, QueryError, SqlState, TextWriter, Type, Zone, member_pairs, parse_column};

use super::datetime::shift;
use super::nested::{child, with_children};

/// The binder has checked that PostgreSQL has this cast.
pub(crate) fn convert(values: &ArrayRef, from: &Type, to: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    match (from, to) {
        _ if from == to => Ok(values.clone()),
        (Type::Struct(old), Type::Struct(new)) if let Some(positions) = member_pairs(old, new) => {
            let members = positions.into_iter().zip(new).map(|(position, (_, ty))| match position {
                Some(position) => convert(&child(values, position)?, &old[position].1, ty, zone),
                None => Ok(new_null_array(&ty.to_arrow(), values.len())),
            });
            with_children(values, to, members.collect::<Result<_, _>>()?)
        }
        _ if from.is_nested() && to.is_nested() => {
            let pairs = from.children().into_iter().zip(to.children()).enumerate();
            let children = pairs.map(|(position, (from, to))| convert(&child(values, position)?, from, to, zone));
            with_children(values, to, children.collect::<Result<_, _>>()?)
        }
        (Type::Timestamptz, Type::Timestamp | Type::Date | Type::Time) => {
            strict(&shift(values, &Type::Timestamp, |micros| zone.to_local(micros))?, to)
        }
        (Type::Timestamp | Type::Date, Type::Timestamptz) => {
            shift(&strict(values, &Type::Timestamp)?, to, |micros| zone.to_utc(micros))
        }
        (Type::Bool, Type::Text) => strict(values, to),
        (_, Type::Text) => to_text(values, zone),
        (Type::Jsonb, _) if *to != Type::Json => from_jsonb(values, to, zone),
        (Type::Text | Type::Json | Type::Jsonb, _) => {
            parse_column(&values.as_string::<i32>().iter().collect::<Vec<_>>(), to, zone)
        }
        (Type::Float4 | Type::Float8, Type::Numeric(_)) => {
            // PostgreSQL keeps the digits that the float type can be trusted with.
            let decimals = if *from == Type::Float4 { 5 } else { 14 };
            let doubles = strict(values, &Type::Float8)?;
            let doubles = doubles.as_primitive::<Float64Type>().iter();
            let is_negligible = |value: f64| value.abs() < 1e-23;
            let texts =
                doubles.map(|v| v.map(|v| if is_negligible(v) { "0".into() } else { format!("{v:.decimals$e}") }));
            let texts: Vec<_> = texts.collect();
            parse_column(&texts.iter().map(Option::as_deref).collect::<Vec<_>>(), to, zone)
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

/// To a number or a boolean.
fn from_jsonb(values: &ArrayRef, to: &Type, zone: &Zone) -> Result<ArrayRef, QueryError> {
    let texts: Vec<_> = values.as_string::<i32>().iter().collect();
    let wanted = if *to == Type::Bool { "boolean" } else { "number" };
    if let Some(kind) = texts.iter().flatten().map(|text| Json::kind(text)).find(|kind| *kind != wanted) {
        return Err(SqlState::InvalidParameterValue.error(format!("cannot cast jsonb {kind} to type {to}")));
    }
    let whole = Type::Numeric(Numeric::with_digits(Numeric::MAX_PRECISION, 0));
    strict(&parse_column(&texts, if to.is_integer() { &whole } else { to }, zone)?, to)
}

pub(super) fn to_microseconds(values: &ArrayRef, to: &Type) -> Result<ArrayRef, QueryError> {
    if *values.data_type() == to.to_arrow() {
        return Ok(values.clone());
    }
    if to.is_nested() {
        let types = to.children().into_iter().enumerate();
        let children = types.map(|(position, ty)| to_microseconds(&child(values, position)?, ty));
        return with_children(values, to, children.collect::<Result<_, _>>()?);
    }
    let Some(nanos) = values.as_primitive_opt::<TimestampNanosecondType>() else { return strict(values, to) };
    // Arrow's own cast rounds towards 1970.
    let micros = nanos.unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1000));
    Ok(Arc::new(micros.with_data_type(to.to_arrow())))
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
