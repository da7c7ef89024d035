//! Constants and type names. Every constant carries its type, so DuckDB infers none.

use datafusion::common::ScalarValue;
use icepilot_types::{Numeric, TextWriter, Type, Zone};

use super::{Sql, no_rendering};

pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(super) fn cast(sql: &str, ty: &Type) -> String {
    format!("CAST({sql} AS {})", type_name(ty))
}

pub(super) fn type_name(ty: &Type) -> String {
    match ty {
        Type::Numeric(Numeric { precision, scale }) => format!("decimal({precision}, {scale})"),
        Type::Array(element) => format!("{}[]", type_name(element)),
        // As bytes it orders as in PostgreSQL, and comes back as bytes.
        Type::Uuid => "blob".into(),
        // DuckDB knows PostgreSQL's names for the rest.
        other => other.to_string(),
    }
}

pub(super) fn literal(value: &ScalarValue) -> Sql {
    let failed = || no_rendering(format_args!("a constant of type {}", value.data_type()));
    let ty = Type::from_arrow(&value.data_type()).ok_or_else(failed)?;
    let sql = match value {
        _ if value.is_null() => "NULL".into(),
        ScalarValue::UInt64(Some(count)) => count.to_string(),
        ScalarValue::Binary(Some(bytes)) | ScalarValue::FixedSizeBinary(_, Some(bytes)) => {
            format!("unhex('{}')", hex::encode(bytes))
        }
        ScalarValue::IntervalMonthDayNano(Some(interval)) => {
            let (months, days, micros) = (interval.months, interval.days, interval.nanoseconds / 1000);
            format!("to_months({months}) + to_days({days}) + to_microseconds({micros})")
        }
        ScalarValue::List(list) => {
            let elements = list.value(0);
            let element = |index| literal(&ScalarValue::try_from_array(&elements, index).map_err(|_| failed())?);
            format!("[{}]", (0..elements.len()).map(element).collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        _ => {
            let (array, mut text) = (value.to_array().map_err(|_| failed())?, Vec::new());
            TextWriter::new(&array, &Zone::default()).map_err(|_| failed())?.write(0, &mut text);
            // A NUL would end the statement early, and DuckDB spells eras differently.
            if text.contains(&0) || ty != Type::Text && text.ends_with(b"BC") {
                return Err(failed());
            }
            quoted(&String::from_utf8_lossy(&text))
        }
    };
    Ok(cast(&sql, &ty))
}
