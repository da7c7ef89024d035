//! The metadata commands. What they say of the lake comes from `information_schema`, as this user may see it.

mod info;
mod keys;
mod tables;
mod types;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    Command, CommandGetCatalogs, CommandGetDbSchemas, CommandGetPrimaryKeys, CommandGetSqlInfo, CommandGetTableTypes,
    CommandGetTables, CommandGetXdbcTypeInfo,
};
use icepilot_types::QueryError;
use prost::Message;

use super::sql::{self, identifier, literal};
use super::status::internal;
use crate::{Limits, Session};

pub enum Metadata {
    SqlInfo(CommandGetSqlInfo),
    Types(CommandGetXdbcTypeInfo),
    Catalogs,
    Schemas(CommandGetDbSchemas),
    Tables(CommandGetTables),
    TableTypes,
    PrimaryKeys(CommandGetPrimaryKeys),
    /// Imported keys, exported keys and cross references. Iceberg has none.
    ForeignKeys,
}

impl TryFrom<Command> for Metadata {
    /// The other command's type URL.
    type Error = String;

    fn try_from(command: Command) -> Result<Self, String> {
        Ok(match command {
            Command::CommandGetSqlInfo(command) => Self::SqlInfo(command),
            Command::CommandGetXdbcTypeInfo(command) => Self::Types(command),
            Command::CommandGetCatalogs(_) => Self::Catalogs,
            Command::CommandGetDbSchemas(command) => Self::Schemas(command),
            Command::CommandGetTables(command) => Self::Tables(command),
            Command::CommandGetTableTypes(_) => Self::TableTypes,
            Command::CommandGetPrimaryKeys(command) => Self::PrimaryKeys(command),
            Command::CommandGetImportedKeys(_)
            | Command::CommandGetExportedKeys(_)
            | Command::CommandGetCrossReference(_) => Self::ForeignKeys,
            other => return Err(other.type_url().into()),
        })
    }
}

impl Metadata {
    pub fn schema(&self) -> Result<SchemaRef, QueryError> {
        Ok(match self {
            Self::SqlInfo(_) => SqlInfoDataBuilder::schema().clone().into(),
            Self::Types(_) => types::all()?.schema(),
            Self::Catalogs => CommandGetCatalogs {}.into_builder().schema(),
            Self::Schemas(_) => CommandGetDbSchemas::default().into_builder().schema(),
            Self::Tables(command) => tables::builder(command).schema(),
            Self::TableTypes => CommandGetTableTypes {}.into_builder().schema(),
            Self::PrimaryKeys(_) => keys::primary_schema(),
            Self::ForeignKeys => keys::foreign_schema(),
        })
    }

    pub async fn answer(&self, session: &mut impl Session, limits: &Limits) -> Result<RecordBatch, QueryError> {
        match self {
            Self::SqlInfo(command) => info::answer(command, limits),
            Self::Types(command) => types::all()?.record_batch(command.data_type).map_err(internal),
            Self::Catalogs => {
                let mut builder = CommandGetCatalogs {}.into_builder();
                sql::catalogs(session).await?.into_iter().for_each(|catalog| builder.append(catalog));
                builder.build().map_err(internal)
            }
            Self::Schemas(command) => schemas(session, command).await,
            Self::Tables(command) => tables::answer(session, command).await,
            Self::TableTypes => {
                let mut builder = CommandGetTableTypes {}.into_builder();
                tables::TYPES.into_iter().for_each(|name| builder.append(name));
                builder.build().map_err(internal)
            }
            Self::PrimaryKeys(command) => keys::primary(session, command).await,
            Self::ForeignKeys => Ok(RecordBatch::new_empty(keys::foreign_schema())),
        }
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        match self {
            Self::SqlInfo(command) => size_of_val(command.info.as_slice()),
            Self::Schemas(command) => command.encoded_len(),
            Self::Tables(command) => command.encoded_len() + size_of_val(command.table_types.as_slice()),
            Self::PrimaryKeys(command) => command.encoded_len(),
            Self::Types(_) | Self::Catalogs | Self::TableTypes | Self::ForeignKeys => 0,
        }
    }
}

async fn schemas(session: &mut impl Session, command: &CommandGetDbSchemas) -> Result<RecordBatch, QueryError> {
    let mut builder = CommandGetDbSchemas::default().into_builder();
    let condition = like("schema_name", command.db_schema_filter_pattern.as_deref());
    for catalog in catalogs(session, command.catalog.as_deref()).await? {
        let query = format!("SELECT schema_name FROM {} WHERE {condition}", view(&catalog, "schemata"));
        sql::select(session, &query).await?.into_iter().for_each(|[schema]| builder.append(&catalog, schema));
    }
    builder.build().map_err(internal)
}

/// The one that is `named`, or else all, in order.
async fn catalogs(session: &mut impl Session, named: Option<&str>) -> Result<Vec<String>, QueryError> {
    let mut catalogs = sql::catalogs(session).await?;
    catalogs.retain(|catalog| named.is_none_or(|name| name == catalog));
    catalogs.sort();
    Ok(catalogs)
}

fn view(catalog: &str, name: &str) -> String {
    format!("{}.information_schema.{name}", identifier(catalog))
}

fn like(column: &str, pattern: Option<&str>) -> String {
    pattern.map_or_else(|| "true".into(), |pattern| format!("{column} LIKE {}", literal(pattern)))
}
