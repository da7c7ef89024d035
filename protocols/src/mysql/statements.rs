//! A session's prepared statements, with the parameters that were sent ahead and the cursors that are open.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use icepilot_types::{Type, Zone};

use super::error::{Code, Error};
use super::fields::Reader;
use super::packets::too_large;
use super::parameters::{self, Sent};
use super::rows::Cursor;
use crate::Limits;

/// The text of a session's prepared statements may be as long as this many of the longest.
const LONGEST_STATEMENTS: usize = 4;

pub struct Statements<T> {
    by_id: HashMap<u32, Prepared<T>>,
    last_id: u32,
    /// Of all statements, so that together they take no more than one message may.
    long_data_bytes: usize,
    limits: Limits,
}

pub struct Prepared<T> {
    pub statement: T,
    pub text: Arc<str>,
    pub cursor: Option<Cursor>,
    inferred: Vec<Type>,
    /// A client needn't repeat them for each execution.
    sent: Vec<Sent>,
    /// By parameter. Sending it has no answer, so an error waits for the execution.
    long_data: Result<HashMap<usize, Vec<u8>>, Error>,
}

impl<T> Statements<T> {
    pub fn new(limits: Limits) -> Self {
        Self { by_id: HashMap::new(), last_id: 0, long_data_bytes: 0, limits }
    }

    pub fn insert(&mut self, statement: T, text: &str, inferred: Vec<Type>) -> Result<u32, Error> {
        let parameters = self.limits.parameters.min(u16::MAX.into());
        if inferred.len() > parameters {
            return Err(
                Code::TOO_MANY_PARAMETERS.error(format!("a statement can have at most {parameters} parameters"))
            );
        }
        if self.by_id.len() >= self.limits.statements {
            return Err(too_many(Code::TOO_MANY_STATEMENTS, self.limits.statements, "prepared statements"));
        }
        let room = self.limits.statement_bytes.saturating_mul(LONGEST_STATEMENTS);
        if self.by_id.values().map(|other| other.text.len()).sum::<usize>() + text.len() > room {
            return Err(too_many(Code::TOO_MANY_STATEMENTS, room, "bytes of prepared statements"));
        }
        loop {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            if !self.by_id.contains_key(&self.last_id) {
                break;
            }
        }
        let (text, long_data) = (text.into(), Ok(HashMap::new()));
        self.by_id
            .insert(self.last_id, Prepared { statement, text, cursor: None, inferred, sent: Vec::new(), long_data });
        Ok(self.last_id)
    }

    pub fn get(&mut self, id: u32) -> Result<&mut Prepared<T>, Error> {
        let unknown = || Code::UNKNOWN_STATEMENT.error(format!("prepared statement {id} does not exist"));
        self.by_id.get_mut(&id).ok_or_else(unknown)
    }

    pub fn add_long_data(&mut self, id: u32, parameter: usize, data: &[u8]) {
        let Some(prepared) = self.by_id.get_mut(&id) else { return };
        let Ok(held) = &mut prepared.long_data else { return };
        let (total, limit) = (self.long_data_bytes + data.len(), self.limits.message_bytes);
        if parameter < prepared.inferred.len() && total <= limit {
            held.entry(parameter).or_default().extend_from_slice(data);
            self.long_data_bytes = total;
            return;
        }
        self.long_data_bytes -= bytes_in(held);
        prepared.long_data = Err(if total > limit {
            too_large("parameter data", total, limit)
        } else {
            Code::WRONG_ARGUMENTS.error(format!("data was sent for parameter {parameter}, which does not exist"))
        });
    }

    /// Closes the statement's cursor, and returns the data that was sent ahead for it.
    pub fn reset(&mut self, id: u32) -> Result<Result<HashMap<usize, Vec<u8>>, Error>, Error> {
        let prepared = self.get(id)?;
        prepared.cursor = None;
        let long_data = std::mem::replace(&mut prepared.long_data, Ok(HashMap::new()));
        self.long_data_bytes -= long_data.as_ref().map_or(0, bytes_in);
        Ok(long_data)
    }

    /// Resets the statement, and reads its parameters from the end of a `COM_STMT_EXECUTE`.
    pub fn bind(&mut self, id: u32, mut body: Reader, zone: &Zone) -> Result<Vec<ArrayRef>, Error> {
        let long_data = self.reset(id)?;
        let Prepared { inferred, sent, .. } = self.get(id)?;
        if inferred.is_empty() {
            return long_data.map(|_| Vec::new());
        }
        let nulls = body.bytes(inferred.len().div_ceil(8))?;
        if body.u8()? != 0 {
            *sent = inferred.iter().map(|_| Sent::read(&mut body)).collect::<Result<_, _>>()?;
        } else if sent.is_empty() {
            return Err(Code::WRONG_ARGUMENTS.error("the first execution must give the types of its parameters"));
        }
        let long_data = long_data?;
        let value = |(index, (sent, inferred)): (usize, (&Sent, &Type))| match long_data.get(&index) {
            Some(data) => parameters::string(data, inferred, zone),
            None if nulls[index / 8] & (1 << (index % 8)) != 0 => Ok(parameters::null()),
            None => sent.value(&mut body, inferred, zone),
        };
        sent.iter().zip(inferred.iter()).enumerate().map(value).collect()
    }

    pub fn check_room_for_cursor(&self) -> Result<(), Error> {
        if self.by_id.values().filter(|prepared| prepared.cursor.is_some()).count() >= self.limits.cursors {
            return Err(too_many(Code::LIMIT_REACHED, self.limits.cursors, "cursors"));
        }
        Ok(())
    }

    pub fn close(&mut self, id: u32) {
        if self.reset(id).is_ok() {
            self.by_id.remove(&id);
        }
    }

    /// Ids go on from where they were, so that a stale one can't name another statement.
    pub fn close_all(&mut self) {
        *self = Self { last_id: self.last_id, ..Self::new(self.limits) };
    }
}

fn bytes_in(long_data: &HashMap<usize, Vec<u8>>) -> usize {
    long_data.values().map(Vec::len).sum()
}

fn too_many(code: Code, limit: usize, things: &str) -> Error {
    code.error(format!("a session can hold at most {limit} {things}. Close those that are no longer needed."))
}
