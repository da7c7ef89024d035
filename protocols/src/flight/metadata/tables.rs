//! `CommandGetTables`.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use arrow_flight::sql::CommandGetTables;
use arrow_flight::sql::metadata::GetTablesBuilder;
use icepilot_types::{Numeric, QueryError, SqlState, Type};

use super::{catalogs, like, view};
use crate::Session;
use crate::flight::results::annotate;
use crate::flight::sql::{self, identifier};
use crate::flight::status::internal;

/// As JDBC names them.
pub const TYPES: [&str; 4] = ["LOCAL TEMPORARY", "SYSTEM TABLE", "TABLE", "VIEW"];
const SYSTEM_SCHEMAS: [&str; 3] = ["icepilot", "information_schema", "pg_catalog"];

struct Column {
    name: String,
    /// `None` where PostgreSQL's name for it doesn't settle the Arrow type.
    ty: Option<Type>,
    is_nullable: bool,
}

/// It has no filters, as SQL applies them.
pub fn builder(command: &CommandGetTables) -> GetTablesBuilder {
    CommandGetTables { include_schema: command.include_schema, ..CommandGetTables::default() }.into_builder()
}

pub async fn answer(session: &mut impl Session, command: &CommandGetTables) -> Result<RecordBatch, QueryError> {
    let mut builder = builder(command);
    let condition = format!(
        "{} AND {}",
        like("table_schema", command.db_schema_filter_pattern.as_deref()),
        like("table_name", command.table_name_filter_pattern.as_deref())
    );
    for catalog in catalogs(session, command.catalog.as_deref()).await? {
        let from = view(&catalog, "tables");
        let query = format!("SELECT table_schema, table_name, table_type FROM {from} WHERE {condition}");
        let tables = sql::select(session, &query).await?;
        let mut columns =
            if command.include_schema { columns(session, &catalog, &condition).await? } else { HashMap::new() };
        for [schema, table, kind] in tables {
            let kind = match kind.as_str() {
                _ if SYSTEM_SCHEMAS.contains(&schema.as_str()) => "SYSTEM TABLE",
                "BASE TABLE" => "TABLE",
                other => other,
            };
            if !command.table_types.is_empty() && !command.table_types.iter().any(|wanted| wanted == kind) {
                continue;
            }
            let columns = columns.remove(&[schema.clone(), table.clone()]).unwrap_or_default();
            match arrow_schema(session, [&catalog, &schema, &table], &columns).await {
                // It was dropped meanwhile.
                Err(error) if error.state == SqlState::UndefinedTable => {}
                found => builder.append(&catalog, &schema, &table, kind, &found?).map_err(internal)?,
            }
        }
    }
    builder.build().map_err(internal)
}

/// By schema and table.
async fn columns(
    session: &mut impl Session,
    catalog: &str,
    condition: &str,
) -> Result<HashMap<[String; 2], Vec<Column>>, QueryError> {
    let query = format!(
        "SELECT table_schema, table_name, column_name, udt_name, numeric_precision, numeric_scale, is_nullable \
         FROM {} WHERE {condition} ORDER BY ordinal_position",
        view(catalog, "columns")
    );
    let mut by_table = HashMap::<_, Vec<_>>::new();
    for [schema, table, name, type_name, precision, scale, nullable] in sql::select(session, &query).await? {
        let column = Column { name, ty: scalar(&type_name, &precision, &scale), is_nullable: nullable != "NO" };
        by_table.entry([schema, table]).or_default().push(column);
    }
    Ok(by_table)
}

fn scalar(name: &str, precision: &str, scale: &str) -> Option<Type> {
    Some(match name {
        "bool" => Type::Bool,
        "int2" => Type::Int2,
        "int4" => Type::Int4,
        "int8" => Type::Int8,
        "numeric" => Type::Numeric(Numeric { precision: precision.parse().ok()?, scale: scale.parse().ok()? }),
        "float4" => Type::Float4,
        "float8" => Type::Float8,
        "text" => Type::Text,
        "bytea" => Type::Bytea,
        "uuid" => Type::Uuid,
        "date" => Type::Date,
        "time" => Type::Time,
        "timestamp" => Type::Timestamp,
        "timestamptz" => Type::Timestamptz,
        _ => return None,
    })
}

/// The types are those that a query gives. Only a table that has others than [`scalar`]s is looked up for them.
async fn arrow_schema(session: &mut impl Session, name: [&str; 3], columns: &[Column]) -> Result<Schema, QueryError> {
    let known = columns.iter().map(|column| Some(column.ty.as_ref()?.field(&column.name))).collect();
    let fields: Vec<Field> = match known {
        Some(fields) => fields,
        None => {
            let names = sql::list(columns.iter().map(|column| identifier(&column.name)));
            let query = format!("SELECT {names} FROM {}", name.map(identifier).join("."));
            sql::columns(session, &query).await?.fields().iter().map(|field| Field::clone(field)).collect()
        }
    };
    let described = fields.into_iter().zip(columns).map(|(field, column)| describe(field, name, column.is_nullable));
    Ok(Schema::new(described.collect::<Vec<_>>()))
}

fn describe(field: Field, [catalog, schema, table]: [&str; 3], is_nullable: bool) -> Field {
    let mut facts =
        vec![("CATALOG_NAME", catalog.into()), ("DB_SCHEMA_NAME", schema.into()), ("TABLE_NAME", table.into())];
    facts.extend(Type::from_arrow(field.data_type()).map(|ty| ("TYPE_NAME", ty.to_string())));
    facts.push(("IS_AUTO_INCREMENT", "0".into()));
    annotate(&field, facts).with_nullable(is_nullable)
}
