//! Writing a column's values as JSON, without white space.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;

use crate::QueryError;
use crate::text::writer::WriteRow;
use crate::text::{TextWriter, Zone};

/// Unlike a [`TextWriter`], it takes null rows too.
pub fn writer<'a>(values: &'a dyn Array, zone: &Zone) -> Result<WriteRow<'a>, QueryError> {
    let write: WriteRow = match values.data_type() {
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let element = writer(lists.values(), zone)?;
            Box::new(move |row, out| enclose(*b"[]", span(lists.value_offsets(), row), &element, out))
        }
        DataType::Struct(fields) => {
            let members = values.as_struct().columns().iter().map(|member| writer(member, zone));
            let members: Vec<_> = members.collect::<Result<_, _>>()?;
            Box::new(move |row, out| {
                let member = |position: usize, out: &mut Vec<u8>| {
                    write_string(fields[position].name().as_bytes(), out);
                    out.push(b':');
                    members[position](row, out);
                };
                enclose(*b"{}", 0..members.len(), member, out);
            })
        }
        DataType::Map(..) => {
            let maps = values.as_map();
            let (key, value) = (writer(maps.keys(), zone)?, writer(maps.values(), zone)?);
            let entry = move |index, out: &mut Vec<u8>| {
                let start = out.len();
                key(index, out);
                if out[start] != b'"' {
                    quote_from(start, out);
                }
                out.push(b':');
                value(index, out);
            };
            Box::new(move |row, out| enclose(*b"{}", span(maps.value_offsets(), row), &entry, out))
        }
        DataType::Boolean => {
            let values = values.as_boolean();
            Box::new(|row, out| out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }))
        }
        _ => scalar(values, zone)?,
    };
    let Some(nulls) = values.logical_nulls() else { return Ok(write) };
    Ok(Box::new(move |row, out| if nulls.is_null(row) { out.extend_from_slice(b"null") } else { write(row, out) }))
}

fn scalar<'a>(values: &'a dyn Array, zone: &Zone) -> Result<WriteRow<'a>, QueryError> {
    let (text, data_type) = (TextWriter::new(values, zone)?, values.data_type());
    Ok(Box::new(move |row, out| {
        let start = out.len();
        text.write(row, out);
        if let DataType::Timestamp(_, zone) = data_type {
            to_iso_8601(start, zone.is_some(), out);
        }
        // NaN and the infinities are no JSON numbers.
        if !(data_type.is_numeric() && out.last().is_some_and(u8::is_ascii_digit)) {
            quote_from(start, out);
        }
    }))
}

/// Puts a `T` before the time, and gives an offset in whole hours its minutes.
fn to_iso_8601(start: usize, has_offset: bool, out: &mut Vec<u8>) {
    if let Some(space) = out[start..].iter_mut().find(|byte| **byte == b' ') {
        *space = b'T';
    }
    let end = out.len() - if out.ends_with(b" BC") { 3 } else { 0 };
    if has_offset && matches!(out[end - 3], b'+' | b'-') {
        out.splice(end..end, *b":00");
    }
}

fn span(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn enclose([open, close]: [u8; 2], indexes: Range<usize>, write: impl Fn(usize, &mut Vec<u8>), out: &mut Vec<u8>) {
    out.push(open);
    for index in indexes.clone() {
        if index > indexes.start {
            out.push(b',');
        }
        write(index, out);
    }
    out.push(close);
}

fn quote_from(start: usize, out: &mut Vec<u8>) {
    let text = out.split_off(start);
    write_string(&text, out);
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    // Writing a string to memory can't fail.
    let _ = serde_json::to_writer(out, &String::from_utf8_lossy(text));
}
