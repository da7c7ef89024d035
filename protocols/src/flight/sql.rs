//! The statements that Flight's own commands turn into. They pass the same guards as the client's.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use futures::TryStreamExt;
use icepilot_types::QueryError;

use super::status::internal;
use super::update::outcome;
use crate::{Reply, Session};

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

pub fn parse<S: Session>(session: &mut S, sql: &str) -> Result<S::Statement, QueryError> {
    let [statement] = session.parse(sql)?.try_into().map_err(|_| internal("a command is not one statement"))?;
    Ok(statement)
}

pub async fn execute<S: Session>(session: &mut S, sql: &str) -> Result<Reply, QueryError> {
    let statement = parse(session, sql)?;
    session.execute(&statement, &[]).await
}

pub async fn columns<S: Session>(session: &mut S, sql: &str) -> Result<SchemaRef, QueryError> {
    let statement = parse(session, sql)?;
    session.describe(&statement, &[]).await?.columns.ok_or_else(|| internal("a query has no columns"))
}

/// The first `N` columns as text, in which NULL is empty.
pub async fn select<const N: usize>(session: &mut impl Session, sql: &str) -> Result<Vec<[String; N]>, QueryError> {
    let (_, mut batches) = outcome(execute(session, sql).await?)?;
    let mut rows = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let columns = batch.columns().get(..N).ok_or_else(|| internal("a query has too few columns"))?;
        let texts = columns.iter().map(|values| cast(values, &DataType::Utf8));
        let texts = texts.collect::<Result<Vec<_>, _>>().map_err(internal)?;
        let text = |column: usize, row| {
            let values = texts[column].as_string::<i32>();
            if values.is_valid(row) { values.value(row).to_owned() } else { String::new() }
        };
        rows.extend((0..batch.num_rows()).map(|row| std::array::from_fn(|column| text(column, row))));
    }
    Ok(rows)
}

pub async fn catalogs(session: &mut impl Session) -> Result<Vec<String>, QueryError> {
    Ok(select::<1>(session, "SELECT datname FROM pg_catalog.pg_database").await?.into_flattened())
}

/// The catalog and the schema that names default to.
pub async fn current(session: &mut impl Session) -> Result<[String; 2], QueryError> {
    let sql = "SELECT current_database(), coalesce(current_schema(), 'public')";
    select(session, sql).await?.pop().ok_or_else(|| internal("a query has no row"))
}
