//! Columns, as a listing shows them.

use datafusion::common::ScalarValue;
use icepilot_lake::Column;
use icepilot_sql::catalog::{Attribute, Structure};
use icepilot_types::{TextWriter, Type, Zone};

use crate::gateway::temporary::Temporary;

/// `None` for a column that can't be read. A tool would select it, and fail.
pub(super) fn attribute(column: &Column) -> Option<Attribute> {
    let ty = Type::from_arrow(column.data_type.as_ref().ok()?)?;
    let default = column.write_default.as_ref().and_then(|value| constant(value, &ty));
    let comment = column.comment().map(String::from);
    Some(Attribute { name: column.name.clone(), ty, required: column.required, default, comment })
}

pub(super) fn of_temporary(temporary: &Temporary) -> Structure {
    let columns = temporary.table.columns.iter().zip(&temporary.table.types).map(|(column, ty)| Attribute {
        name: column.name.clone(),
        ty: ty.clone(),
        required: column.required,
        default: column.default.as_ref().and_then(|value| constant(value, ty)),
        comment: column.comment.clone(),
    });
    let (rows, bytes) = (Some(temporary.row_count() as u64), Some(temporary.bytes() as u64));
    Structure { columns: columns.collect(), rows, bytes, ..Structure::default() }
}

/// For one of the system's own relations.
pub(super) fn of_columns<'n>(columns: impl Iterator<Item = (&'n str, Type)>) -> Structure {
    let attribute =
        |(name, ty): (&str, Type)| Attribute { name: name.into(), ty, required: false, default: None, comment: None };
    Structure { columns: columns.map(attribute).collect(), ..Structure::default() }
}

/// As SQL.
fn constant(value: &ScalarValue, ty: &Type) -> Option<String> {
    if let ScalarValue::Boolean(value) = value {
        return value.map(|value| value.to_string());
    }
    let (values, mut text) = (value.cast_to(&ty.to_arrow()).and_then(|value| value.to_array()).ok()?, Vec::new());
    TextWriter::new(&values, &Zone::default()).ok()?.write(0, &mut text);
    let text = String::from_utf8(text).ok()?;
    let is_bare = ty.is_number() && text.starts_with(|first: char| first.is_ascii_digit());
    Some(if is_bare { text } else { format!("'{}'::{ty}", text.replace('\'', "''")) })
}
