//! Constants and type names. Every constant carries its type, so Trino infers none.

use arrow::array::ArrayRef;
use chrono::{DateTime, Datelike};
use datafusion::common::ScalarValue;
use icepilot_types::{Numeric, TextWriter, Type, Zone};

use super::time::{EPOCH_DATE, MICROS_PER_DAY, from_micros};
use super::{Sql, each, interval, no_rendering};

/// Trino calls no function with more than 254 arguments.
const MAX_ELEMENTS: usize = 200;

pub(super) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(super) fn cast(sql: &str, ty: &Type) -> String {
    format!("CAST({sql} AS {})", type_name(ty))
}

/// Members are known by position, so that their names never matter.
pub(super) fn type_name(ty: &Type) -> String {
    let children = || ty.children().into_iter().map(type_name).collect::<Vec<_>>().join(", ");
    match ty {
        Type::Bool | Type::Int2 | Type::Int4 | Type::Int8 | Type::Float4 | Type::Uuid | Type::Date => ty.to_string(),
        Type::Numeric(Numeric { precision, scale }) => format!("decimal({precision}, {scale})"),
        Type::Float8 => "double".into(),
        Type::Text | Type::Json | Type::Jsonb => "varchar".into(),
        Type::Bytea => "varbinary".into(),
        Type::Time => "bigint".into(),
        Type::Timestamp => "timestamp(6)".into(),
        Type::Timestamptz => "timestamp(6) with time zone".into(),
        Type::Interval => "row(bigint, bigint, bigint)".into(),
        Type::Array(_) => format!("array({})", children()),
        Type::Struct(_) => format!("row({})", children()),
        Type::Map(..) => format!("map({})", children()),
        Type::Catalog(ty) => type_name(&ty.stored()),
    }
}

pub(super) fn array(elements: &[String]) -> String {
    let chunks: Vec<_> = elements.chunks(MAX_ELEMENTS).map(|chunk| format!("ARRAY[{}]", chunk.join(", "))).collect();
    match &chunks[..] {
        [] => "ARRAY[]".into(),
        [only] => only.clone(),
        _ => format!("flatten({})", array(&chunks)),
    }
}

pub(super) fn literal(value: &ScalarValue) -> Sql {
    let failed = || no_rendering(format_args!("a constant of type {}", value.data_type()));
    let ty = Type::from_arrow(&value.data_type()).ok_or_else(failed)?;
    let clock = |micros| DateTime::from_timestamp_micros(micros).filter(|clock| (1..=9999).contains(&clock.year()));
    let sql = match value {
        _ if value.is_null() => "NULL".into(),
        ScalarValue::Boolean(Some(truth)) => return Ok(truth.to_string()),
        ScalarValue::UInt64(Some(count)) => return Ok(format!("bigint '{count}'")),
        ScalarValue::Time64Microsecond(Some(micros)) => return Ok(format!("bigint '{micros}'")),
        ScalarValue::Binary(Some(bytes)) => return Ok(format!("X'{}'", hex::encode(bytes))),
        ScalarValue::Date32(Some(days)) if i64::from(*days).checked_mul(MICROS_PER_DAY).and_then(clock).is_none() => {
            format!("date_add('day', {days}, {EPOCH_DATE})")
        }
        ScalarValue::TimestampMicrosecond(Some(micros), _) => match clock(*micros) {
            Some(clock) => format!("timestamp '{}'", clock.format("%F %T%.6f")),
            None => from_micros(&format!("bigint '{micros}'")),
        },
        ScalarValue::IntervalMonthDayNano(Some(span)) => interval::row(span.months, span.days, span.nanoseconds / 1000),
        ScalarValue::List(list) => literals(&list.value(0))?,
        ScalarValue::Struct(row) => format!("ROW({})", each(row.columns(), |member| element(member, 0))?.join(", ")),
        ScalarValue::Map(map) => format!("map({})", each(map.value(0).columns(), literals)?.join(", ")),
        _ => {
            let (array, mut text) = (value.to_array().map_err(|_| failed())?, Vec::new());
            TextWriter::new(&array, &Zone::default()).map_err(|_| failed())?.write(0, &mut text);
            let text = quoted(&String::from_utf8_lossy(&text));
            if !matches!(ty, Type::Numeric(_)) {
                return Ok(format!("{} {text}", type_name(&ty)));
            }
            format!("decimal {text}")
        }
    };
    Ok(cast(&sql, &ty))
}

fn literals(values: &ArrayRef) -> Sql {
    Ok(array(&(0..values.len()).map(|index| element(values, index)).collect::<Result<Vec<_>, _>>()?))
}

fn element(values: &ArrayRef, index: usize) -> Sql {
    literal(&ScalarValue::try_from_array(values, index).map_err(|_| no_rendering("this constant"))?)
}
