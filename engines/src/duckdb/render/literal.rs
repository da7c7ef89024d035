//! Constants and type names. Every constant carries its type, so DuckDB infers none.

use std::collections::HashSet;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use icepilot_router::Ineligible;
use icepilot_types::{Numeric, TextWriter, Type, Zone};

use super::{Sql, each, no_rendering};

pub(crate) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(super) fn cast(sql: &str, ty: &Type) -> String {
    format!("CAST({sql} AS {})", type_name(ty))
}

pub(crate) fn type_name(ty: &Type) -> String {
    match ty {
        Type::Numeric(Numeric { precision, scale }) => format!("decimal({precision}, {scale})"),
        Type::Array(element) => format!("{}[]", type_name(element)),
        Type::Struct(members) => {
            let member = |(name, ty): &(String, Type)| format!("\"{}\" {}", name.replace('"', "\"\""), type_name(ty));
            format!("STRUCT({})", members.iter().map(member).collect::<Vec<_>>().join(", "))
        }
        Type::Map(key, value) => format!("MAP({}, {})", type_name(key), type_name(value)),
        // As bytes it orders as in PostgreSQL, and comes back as bytes.
        Type::Uuid => "blob".into(),
        // DuckDB knows PostgreSQL's names for the rest.
        other => other.to_string(),
    }
}

/// DuckDB ignores case in the names of members, and takes a struct with an empty one for a tuple.
pub(crate) fn check_type(ty: &Type) -> Result<(), Ineligible> {
    let confuses_names = |ty: &Type| {
        let (Type::Struct(members), mut seen) = (ty, HashSet::new()) else { return false };
        members.iter().any(|(name, _)| name.is_empty() || name.contains('\0') || !seen.insert(name.to_lowercase()))
    };
    if ty.contains(&|ty| matches!(ty, Type::Json | Type::Jsonb)) {
        return Err(no_rendering("JSON"));
    }
    if ty.contains(&confuses_names) {
        return Err(Ineligible("it can't tell the names of a struct's members apart".into()));
    }
    Ok(())
}

pub(super) fn literal(value: &ScalarValue) -> Sql {
    let failed = || no_rendering(format_args!("a constant of type {}", value.data_type()));
    let ty = Type::from_arrow(&value.data_type()).ok_or_else(failed)?;
    check_type(&ty)?;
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
        ScalarValue::List(list) => format!("[{}]", literals(&list.value(0))?),
        ScalarValue::Struct(row) => format!("row({})", each(row.columns(), literals)?.join(", ")),
        ScalarValue::Map(map) => {
            let sides = each(map.value(0).columns(), |side| {
                let ty = Type::from_arrow(side.data_type()).ok_or_else(failed)?;
                Ok(cast(&format!("[{}]", literals(side)?), &Type::array_of(ty)))
            });
            format!("map({})", sides?.join(", "))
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

fn literals(values: &ArrayRef) -> Sql {
    let one = |index| literal(&ScalarValue::try_from_array(values, index).map_err(|_| no_rendering("this constant"))?);
    Ok((0..values.len()).map(one).collect::<Result<Vec<_>, _>>()?.join(", "))
}
