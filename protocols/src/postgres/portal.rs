//! A prepared statement, and a portal: a statement with its parameters' values and its place in the rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{Schema, SchemaRef};
use icepilot_types::{QueryError, SqlState, Type, Zone, parse_text};

use super::codec::{utf8, violation};
use super::request::{Bind, Format};
use super::rows::Cursor;
use super::{binary, oids};
use crate::{Description, Session};

pub struct Prepared<T> {
    /// `None` is the empty query.
    pub statement: Option<T>,
    pub columns: Option<SchemaRef>,
    parameters: Vec<Parameter>,
    /// A client may declare, and must then bind, more parameters than the statement has.
    used_parameters: usize,
}

struct Parameter {
    /// As declared, since pgjdbc refuses to hear that its `varchar` became `text`.
    oid: u32,
    ty: Type,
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

impl<T> Prepared<T> {
    pub async fn new<S: Session<Statement = T>>(session: &mut S, sql: &str, oids: &[u32]) -> Result<Self, QueryError> {
        let mut statements = session.parse(sql)?;
        let statement = statements.pop();
        if !statements.is_empty() {
            return Err(SqlState::SyntaxError.error("cannot insert multiple commands into a prepared statement"));
        }
        let declared = oids.iter().map(|&oid| oids::declared_type(oid)).collect::<Result<Vec<_>, _>>()?;
        let Description { parameters: described, columns } = match &statement {
            Some(statement) => session.describe(statement, &declared).await?,
            None => Description { parameters: Vec::new(), columns: None },
        };
        if described.len() > u16::MAX.into() {
            return Err(SqlState::ProgramLimitExceeded.error("a statement can have at most 65535 parameters"));
        }
        let parameters = (0..described.len().max(declared.len())).map(|index| match declared.get(index) {
            Some(Some(ty)) => Parameter { oid: oids[index], ty: ty.clone() },
            _ => {
                let ty = described.get(index).cloned().unwrap_or(Type::Text);
                let json = oids.get(index).copied().filter(|oid| matches!(*oid, oids::JSON | oids::JSONB));
                Parameter { oid: json.unwrap_or_else(|| oids::of(&ty)), ty }
            }
        });
        Ok(Self { statement, columns, parameters: parameters.collect(), used_parameters: described.len() })
    }

    pub fn parameter_oids(&self) -> Vec<u32> {
        self.parameters.iter().map(|parameter| parameter.oid).collect()
    }

    pub fn column_count(&self) -> usize {
        self.columns.as_ref().map_or(0, |columns| columns.fields().len())
    }

    /// The client decodes by the types that it was told, and a table may have changed since.
    pub fn check_columns(&self, actual: &Schema) -> Result<(), QueryError> {
        let oids = |columns: &Schema| -> Vec<_> {
            columns.fields().iter().map(|field| Type::from_arrow(field.data_type()).as_ref().map(oids::of)).collect()
        };
        if self.columns.as_deref().map(oids) == Some(oids(actual)) {
            return Ok(());
        }
        Err(SqlState::FeatureNotSupported
            .error("cached plan must not change result type")
            .with_hint("Prepare the statement again."))
    }
}

pub struct Portal<T> {
    pub prepared: Arc<Prepared<T>>,
    /// One for each result column.
    pub formats: Vec<Format>,
    pub progress: Progress,
}

pub enum Progress {
    Bound(Vec<ArrayRef>),
    Started(Cursor),
    /// A write, which must not run again.
    Finished,
}

impl<T> Portal<T> {
    pub fn new(prepared: Arc<Prepared<T>>, bind: &Bind, zone: &Zone) -> Result<Self, QueryError> {
        let (supplied, required) = (bind.parameters.len(), prepared.parameters.len());
        if supplied != required {
            let name = bind.statement;
            return Err(violation(format!(
                "bind message supplies {supplied} parameters, but prepared statement \"{name}\" requires {required}"
            )));
        }
        let parameter_formats = Format::for_each(&bind.parameter_formats, supplied, "parameters")?;
        let values = (prepared.parameters.iter().zip(&bind.parameters).zip(parameter_formats))
            .take(prepared.used_parameters)
            .map(|((parameter, value), format)| parameter.read(*value, format, zone))
            .collect::<Result<_, _>>()?;
        let formats = match prepared.columns {
            Some(_) => Format::for_each(&bind.result_formats, prepared.column_count(), "columns")?,
            None => Vec::new(),
        };
        Ok(Self { prepared, formats, progress: Progress::Bound(values) })
    }
}
