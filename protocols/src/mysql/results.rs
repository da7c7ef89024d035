//! The messages that begin and end an answer.

use arrow::datatypes::Schema;

use super::columns::Column;
use super::error::Error;
use super::fields::put_count;
use super::flags::{Capabilities, Status};
use super::packets::Output;

const OK: u8 = 0;
const END: u8 = 0xfe;
const ERROR: u8 = 0xff;
const NO_WARNINGS: [u8; 2] = [0; 2];
/// An error may quote a value of any length.
const MAX_ERROR_BYTES: usize = 4 << 10;

impl Output {
    pub fn send_ok(&mut self, affected_rows: u64, status: Status) {
        self.send(|out| put_ok(OK, affected_rows, status, out));
    }

    pub fn send_error(&mut self, Error { code, message }: &Error) {
        let has_state = self.capabilities.has(Capabilities::PROTOCOL_41);
        self.send(|out| {
            out.push(ERROR);
            out.extend(code.0.to_le_bytes());
            if has_state {
                out.push(b'#');
                out.extend(code.1.bytes());
            }
            out.extend(message[..message.floor_char_boundary(MAX_ERROR_BYTES)].replace('\0', "\\0").bytes());
        });
    }

    /// Starts a result. [`Self::end_columns`] or [`Self::send_end`] must follow.
    pub fn send_columns(&mut self, schema: &Schema) -> Result<(), Error> {
        let columns = Column::all_of(schema)?;
        self.send(|out| put_count(columns.len() as u64, out));
        columns.iter().for_each(|column| self.send(|out| column.write(out)));
        Ok(())
    }

    pub fn end_columns(&mut self, status: Status) {
        if !self.capabilities.has(Capabilities::DEPRECATE_EOF) {
            self.send_end(status);
        }
    }

    pub fn send_end(&mut self, status: Status) {
        if self.capabilities.has(Capabilities::DEPRECATE_EOF) {
            return self.send(|out| put_ok(END, 0, status, out));
        }
        self.send(|out| {
            out.push(END);
            out.extend(NO_WARNINGS);
            out.extend(status.0.to_le_bytes());
        });
    }

    /// Neither list is longer than two bytes can count.
    pub fn send_prepared(&mut self, id: u32, parameters: &[Column], columns: &[Column], status: Status) {
        self.send(|out| {
            out.push(OK);
            out.extend(id.to_le_bytes());
            out.extend((columns.len() as u16).to_le_bytes());
            out.extend((parameters.len() as u16).to_le_bytes());
            out.push(0);
            out.extend(NO_WARNINGS);
        });
        for list in [parameters, columns].into_iter().filter(|list| !list.is_empty()) {
            list.iter().for_each(|column| self.send(|out| column.write(out)));
            self.end_columns(status);
        }
    }
}

fn put_ok(header: u8, affected_rows: u64, status: Status, out: &mut Vec<u8>) {
    const NO_INSERT_ID: u8 = 0;
    out.push(header);
    put_count(affected_rows, out);
    out.push(NO_INSERT_ID);
    out.extend(status.0.to_le_bytes());
    out.extend(NO_WARNINGS);
}
