//! The commands about keys.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::sql::CommandGetPrimaryKeys;
use icepilot_types::QueryError;

use super::{catalogs, view};
use crate::Session;
use crate::flight::sql::{self, literal};
use crate::flight::status::internal;

pub fn primary_schema() -> SchemaRef {
    let key = [Field::new("key_name", DataType::Utf8, true), Field::new("key_sequence", DataType::Int32, false)];
    Arc::new(Schema::new([column_fields("").as_slice(), &key].concat()))
}

pub fn foreign_schema() -> SchemaRef {
    let key = [
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ];
    Arc::new(Schema::new([column_fields("pk_").as_slice(), &column_fields("fk_"), &key].concat()))
}

pub async fn primary(session: &mut impl Session, command: &CommandGetPrimaryKeys) -> Result<RecordBatch, QueryError> {
    let in_schema = command.db_schema.as_deref().map(|name| format!("AND k.table_schema = {}", literal(name)));
    let mut rows = Vec::new();
    for catalog in catalogs(session, command.catalog.as_deref()).await? {
        let query = format!(
            "SELECT k.table_catalog, k.table_schema, k.table_name, k.column_name, k.constraint_name, k.ordinal_position \
             FROM {} k JOIN {} c ON c.constraint_name = k.constraint_name AND c.table_schema = k.table_schema \
             AND c.table_name = k.table_name \
             WHERE c.constraint_type = 'PRIMARY KEY' AND k.table_name = {} {} ORDER BY 2, 5, 6",
            view(&catalog, "key_column_usage"),
            view(&catalog, "table_constraints"),
            literal(&command.table),
            in_schema.as_deref().unwrap_or_default(),
        );
        rows.extend(sql::select::<6>(session, &query).await?);
    }
    let schema = primary_schema();
    let columns = schema.fields().iter().enumerate().map(|(position, field)| {
        cast(&StringArray::from_iter_values(rows.iter().map(|row| &row[position])), field.data_type())
    });
    RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>().map_err(internal)?).map_err(internal)
}

fn column_fields(prefix: &str) -> [Field; 4] {
    [("catalog_name", true), ("db_schema_name", true), ("table_name", false), ("column_name", false)]
        .map(|(name, is_nullable)| Field::new(format!("{prefix}{name}"), DataType::Utf8, is_nullable))
}
