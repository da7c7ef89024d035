//! What a client asks for: <https://dev.mysql.com/doc/dev/mysql-server/latest/page_protocol_command_phase.html>.

use super::error::{Code, Error};
use super::fields::Reader;

const CURSOR_TYPE_READ_ONLY: u8 = 1;

pub enum Request<'a> {
    Quit,
    ChangeUser(&'a [u8]),
    Command(Command<'a>),
}

/// Text is left as bytes, since a connection outlives text that is invalid.
pub enum Command<'a> {
    InitDb(&'a [u8]),
    Query(&'a [u8]),
    FieldList { table: &'a [u8], pattern: &'a [u8] },
    Statistics,
    ProcessInfo,
    ProcessKill(u32),
    Ping,
    Prepare(&'a [u8]),
    Execute { id: u32, wants_cursor: bool, parameters: &'a [u8] },
    SendLongData { id: u32, parameter: u16, data: &'a [u8] },
    Close(u32),
    ResetStatement(u32),
    SetOption(u16),
    Fetch { id: u32, rows: u32 },
    ResetConnection,
    Unknown(u8),
}

impl<'a> Request<'a> {
    /// An error is fatal: some commands have no answer, so the client might take it for that of its next one.
    pub fn decode(message: &'a [u8]) -> Result<Self, Error> {
        let mut body = Reader(message);
        Ok(Self::Command(match body.u8().map_err(|_| Code::MALFORMED.error("message is empty"))? {
            0x01 => return Ok(Self::Quit),
            0x02 => Command::InitDb(body.rest()),
            0x03 => Command::Query(body.rest()),
            0x04 => Command::FieldList { table: body.terminated(), pattern: body.terminated() },
            0x09 => Command::Statistics,
            0x0a => Command::ProcessInfo,
            0x0c => Command::ProcessKill(body.u32()?),
            0x0e => Command::Ping,
            0x11 => return Ok(Self::ChangeUser(body.rest())),
            0x16 => Command::Prepare(body.rest()),
            0x17 => {
                let (id, flags, _iterations) = (body.u32()?, body.u8()?, body.u32()?);
                Command::Execute { id, wants_cursor: flags & CURSOR_TYPE_READ_ONLY != 0, parameters: body.rest() }
            }
            0x18 => Command::SendLongData { id: body.u32()?, parameter: body.u16()?, data: body.rest() },
            0x19 => Command::Close(body.u32()?),
            0x1a => Command::ResetStatement(body.u32()?),
            0x1b => Command::SetOption(body.u16()?),
            0x1c => Command::Fetch { id: body.u32()?, rows: body.u32()? },
            0x1f => Command::ResetConnection,
            other => Command::Unknown(other),
        }))
    }
}
