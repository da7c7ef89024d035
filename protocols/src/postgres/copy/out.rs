//! `COPY TO STDOUT`. Each row is one message, which clients count on.

use arrow::datatypes::Schema;
use futures::TryStreamExt;
use icepilot_types::{CopyFormat, CopyHeader, CopyKind, QueryError, SqlState, Zone};
use pgwire::messages::copy::{CopyDone, CopyOutResponse};

use crate::Rows;
use crate::postgres::codec::{Failure, Output, Reader, write_message};
use crate::postgres::request::Format;
use crate::postgres::rows::{FLUSH_BYTES, HELD_BYTES, RowWriter};

/// The signature, no flags and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8] = b"\xff\xff";

/// Returns how many rows it sent.
pub async fn send(
    columns: &Schema,
    mut rows: Rows,
    format: &CopyFormat,
    zone: &Zone,
    output: &mut Output,
) -> Result<u64, Failure> {
    let (width, is_binary) = (columns.fields().len(), format.kind == CopyKind::Binary);
    let formats = vec![if is_binary { Format::Binary } else { Format::Text }; width];
    let forced = forced_quotes(columns, format)?;
    output.send(CopyOutResponse::new(is_binary.into(), width as i16, vec![is_binary.into(); width]));
    if format.header == CopyHeader::Present {
        let names = columns.fields().iter().map(|field| Ok((Some(field.name().as_bytes()), false)));
        write_message(b'd', output.buffer(), |out| write_line(names, format, out))?;
    }
    // It shares a message with what comes next: ADBC reads its first row from there.
    let mut header = if is_binary { BINARY_HEADER } else { &[] };
    let (mut count, mut values) = (0, Vec::new());
    while let Some(batch) = rows.try_next().await? {
        let writer = RowWriter::new(&batch, &formats, zone)?;
        for row in 0..batch.num_rows() {
            write_message(b'd', output.buffer(), |out| {
                if is_binary {
                    out.extend_from_slice(std::mem::take(&mut header));
                    writer.write(row, out);
                    return Ok(());
                }
                values.clear();
                writer.write(row, &mut values);
                let mut values = Reader(&values[size_of::<u16>()..]);
                write_line(forced.iter().map(|&is_forced| Ok((values.value()?, is_forced))), format, out)
            })?;
            output.flush_above(FLUSH_BYTES).await?;
        }
        count += batch.num_rows() as u64;
        output.flush_above(HELD_BYTES).await?;
        tokio::task::coop::consume_budget().await;
    }
    if is_binary {
        write_message(b'd', output.buffer(), |out| {
            out.extend(header.iter().chain(BINARY_TRAILER));
            Ok(())
        })?;
    }
    output.send(CopyDone::new());
    Ok(count)
}

fn forced_quotes(columns: &Schema, format: &CopyFormat) -> Result<Vec<bool>, QueryError> {
    let mut forced = vec![format.force_quote_all; columns.fields().len()];
    for name in &format.force_quote {
        let missing = || SqlState::UndefinedColumn.error(format!("column \"{name}\" does not exist"));
        forced[columns.column_with_name(name).ok_or_else(missing)?.0] = true;
    }
    Ok(forced)
}

/// Each value comes with whether it must be quoted.
fn write_line<'a>(
    values: impl ExactSizeIterator<Item = Result<(Option<&'a [u8]>, bool), QueryError>>,
    format: &CopyFormat,
    out: &mut Vec<u8>,
) -> Result<(), QueryError> {
    let is_alone = values.len() == 1;
    for (index, value) in values.enumerate() {
        if index > 0 {
            out.push(format.delimiter);
        }
        match value? {
            (None, _) => out.extend_from_slice(format.null.as_bytes()),
            (Some(text), _) if format.kind == CopyKind::Text => write_escaped(text, format.delimiter, out),
            // A line of only `\.` would end the data when it is read back.
            (Some(text), is_forced) => write_csv(text, is_forced || (is_alone && text == b"\\."), format, out),
        }
    }
    out.push(b'\n');
    Ok(())
}

fn write_escaped(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            8..=13 => out.extend([b'\\', b"btnvfr"[usize::from(byte - 8)]]),
            _ if byte == b'\\' || byte == delimiter => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
}

fn write_csv(text: &[u8], is_forced: bool, format: &CopyFormat, out: &mut Vec<u8>) {
    let CopyFormat { delimiter, quote, escape, .. } = *format;
    let is_special = |byte: &u8| [delimiter, quote, b'\n', b'\r'].contains(byte);
    if !is_forced && text != format.null.as_bytes() && !text.iter().any(is_special) {
        return out.extend_from_slice(text);
    }
    out.push(quote);
    for &byte in text {
        if byte == quote || byte == escape {
            out.push(escape);
        }
        out.push(byte);
    }
    out.push(quote);
}
