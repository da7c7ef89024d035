//! A session's prepared statements, from `Parse` messages and from `PREPARE` alike.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use icepilot_types::{QueryError, SqlState, Type, Zone, parse_text};

use super::codec::{RESULT_TYPE_CHANGED, utf8, violation};
use super::request::{Bind, Format};
use super::{binary, oids};
use crate::{Description, Limits};

pub const UNNAMED: &str = "";
/// The text of a session's prepared statements may be as long as this many of the longest.
const LONGEST_STATEMENTS: usize = 4;

pub struct Statements<T> {
    by_name: HashMap<String, Arc<Prepared<T>>>,
    limits: Limits,
}

pub struct Prepared<T> {
    /// `None` is the empty query.
    pub statement: Option<T>,
    pub columns: Option<SchemaRef>,
    parameters: Vec<Parameter>,
    /// A client may declare, and must then bind, more parameters than the statement has.
    used_parameters: usize,
    text_bytes: usize,
}

struct Parameter {
    /// As declared, since pgjdbc refuses to hear that its `varchar` became `text`.
    oid: u32,
    ty: Type,
}

impl<T> Statements<T> {
    pub fn new(limits: Limits) -> Self {
        Self { by_name: HashMap::new(), limits }
    }

    pub fn insert(&mut self, name: &str, prepared: Prepared<T>) -> Result<(), QueryError> {
        let Limits { parameters, statements, statement_bytes, .. } = self.limits;
        let parameters = parameters.min(u16::MAX.into());
        if prepared.parameters.len() > parameters {
            let message = format!("a statement can have at most {parameters} parameters");
            return Err(SqlState::ProgramLimitExceeded.error(message));
        }
        if name != UNNAMED {
            if self.by_name.contains_key(name) {
                let message = format!("prepared statement \"{name}\" already exists");
                return Err(SqlState::DuplicatePreparedStatement.error(message));
            }
            if self.by_name.len() - usize::from(self.by_name.contains_key(UNNAMED)) >= statements {
                return Err(too_many(statements, "prepared statements"));
            }
            let held: usize = self.by_name.iter().map(|(name, other)| name.len() + other.text_bytes).sum();
            let room = statement_bytes.saturating_mul(LONGEST_STATEMENTS);
            if held + name.len() + prepared.text_bytes > room {
                return Err(too_many(room, "bytes of prepared statements"));
            }
        }
        self.by_name.insert(name.into(), Arc::new(prepared));
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<Arc<Prepared<T>>, QueryError> {
        self.by_name.get(name).cloned().ok_or_else(|| missing(name))
    }

    pub fn close(&mut self, name: &str) -> Result<(), QueryError> {
        self.by_name.remove(name).map(drop).ok_or_else(|| missing(name))
    }

    pub fn close_named(&mut self) {
        self.by_name.retain(|name, _| name == UNNAMED);
    }
}

impl<T> Prepared<T> {
    /// `declared` has the types that `oids` stand for.
    pub fn new(
        statement: Option<T>,
        text_bytes: usize,
        (oids, declared): (&[u32], &[Option<Type>]),
        Description { parameters: described, columns }: Description,
    ) -> Self {
        let parameters = (0..described.len().max(declared.len())).map(|index| match declared.get(index) {
            Some(Some(ty)) => Parameter { oid: oids[index], ty: ty.clone() },
            _ => {
                let ty = described.get(index).cloned().unwrap_or(Type::Text);
                let json = oids.get(index).copied().filter(|oid| matches!(*oid, oids::JSON | oids::JSONB));
                Parameter { oid: json.unwrap_or_else(|| oids::of(&ty)), ty }
            }
        });
        Self { statement, columns, parameters: parameters.collect(), used_parameters: described.len(), text_bytes }
    }

    pub fn parameter_oids(&self) -> Vec<u32> {
        self.parameters.iter().map(|parameter| parameter.oid).collect()
    }

    pub fn parameter_types(&self) -> Vec<Type> {
        self.parameters.iter().map(|parameter| parameter.ty.clone()).collect()
    }

    pub fn values(&self, bind: &Bind, zone: &Zone) -> Result<Vec<ArrayRef>, QueryError> {
        let (supplied, required) = (bind.parameters.len(), self.parameters.len());
        if supplied != required {
            let name = bind.statement;
            return Err(violation(format!(
                "bind message supplies {supplied} parameters, but prepared statement \"{name}\" requires {required}"
            )));
        }
        let formats = Format::for_each(&bind.parameter_formats, supplied, "parameters")?;
        (self.parameters.iter().zip(&bind.parameters).zip(formats))
            .take(self.used_parameters)
            .map(|((parameter, value), format)| parameter.read(*value, format, zone))
            .collect()
    }
}

impl Parameter {
    fn read(&self, value: Option<&[u8]>, format: Format, zone: &Zone) -> Result<ArrayRef, QueryError> {
        let Some(bytes) = value else { return Ok(new_null_array(&self.ty.to_arrow(), 1)) };
        let text = match (format, self.oid) {
            (Format::Text, _) | (Format::Binary, oids::JSON) => bytes,
            (Format::Binary, oids::JSONB) => bytes
                .strip_prefix(&[oids::JSONB_VERSION])
                .ok_or_else(|| SqlState::InvalidBinaryRepresentation.error("unsupported jsonb version number"))?,
            (Format::Binary, _) => return binary::decode(bytes, &self.ty, zone),
        };
        parse_text(utf8(text)?, &self.ty, zone)
    }
}

/// The client decodes by the types that it was told, and a table may have changed since.
pub fn check_columns(promised: Option<&Schema>, actual: &Schema) -> Result<(), QueryError> {
    let oids = |columns: &Schema| -> Vec<_> {
        columns.fields().iter().map(|field| Type::of_field(field).as_ref().map(oids::of)).collect()
    };
    if promised.map(oids) == Some(oids(actual)) {
        return Ok(());
    }
    Err(SqlState::FeatureNotSupported.error(RESULT_TYPE_CHANGED).with_hint("Prepare the statement again."))
}

fn missing(name: &str) -> QueryError {
    SqlState::InvalidSqlStatementName.error(format!("prepared statement \"{name}\" does not exist"))
}

pub fn too_many(limit: usize, things: &str) -> QueryError {
    SqlState::ProgramLimitExceeded
        .error(format!("a session can hold at most {limit} {things}"))
        .with_hint("Close those that are no longer needed.")
}
