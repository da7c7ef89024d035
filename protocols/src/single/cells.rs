//! Values as JSON. Whatever a JSON number would round is text, as PostgreSQL writes it.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::DataType;
use icepilot_types::{QueryError, TextWriter, Zone};
use serde_json::Value;

const MAX_CELL_BYTES: usize = 16 << 10;
const MAX_EXACT_INTEGER: u64 = 1 << 53;

pub struct Row {
    pub cells: Vec<Value>,
    /// Roughly, as JSON.
    pub bytes: usize,
    /// Whether a value was too long to be given whole.
    pub is_cut: bool,
}

pub(super) fn rows<'b>(batch: &'b RecordBatch, zone: &Zone) -> Result<impl Iterator<Item = Row> + 'b, QueryError> {
    let writers: Vec<_> =
        batch.columns().iter().map(|values| TextWriter::new(values, zone)).collect::<Result<_, _>>()?;
    let nulls: Vec<_> = batch.columns().iter().map(|values| values.logical_nulls()).collect();
    Ok((0..batch.num_rows()).map(move |index| {
        let mut row = Row { cells: Vec::new(), bytes: 0, is_cut: false };
        for ((values, writer), nulls) in batch.columns().iter().zip(&writers).zip(&nulls) {
            let (mut bytes, is_null) = (Vec::new(), nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)));
            if !is_null {
                writer.write(index, &mut bytes);
            }
            let mut text = String::from_utf8_lossy(&bytes).into_owned();
            if text.len() > MAX_CELL_BYTES {
                (text, row.is_cut) = (format!("{}…", &text[..text.floor_char_boundary(MAX_CELL_BYTES)]), true);
            }
            row.bytes += text.len() + 8;
            row.cells.push(if is_null { Value::Null } else { cell(values.data_type(), text) });
        }
        row
    }))
}

fn cell(data_type: &DataType, text: String) -> Value {
    let typed = match data_type {
        DataType::Boolean => Some((text == "t").into()),
        it if it.is_integer() => {
            text.parse().ok().filter(|it: &i64| it.unsigned_abs() < MAX_EXACT_INTEGER).map(Value::from)
        }
        it if it.is_floating() => text.parse().ok().filter(|it: &f64| it.is_finite()).map(Value::from),
        _ => None,
    };
    typed.unwrap_or(text.into())
}
