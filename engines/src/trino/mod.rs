//! Trino, over its [client protocol](https://trino.io/docs/current/develop/client-protocol.html).

mod client;
mod columns;
mod errors;
mod render;
mod statement;
mod values;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use icepilot_lake::{BytesRead, TableName};
use icepilot_router::{Admitted, BatchStream, Engine, Guarded, Ineligible, Profile};
use icepilot_types::{QueryError, SqlState, Type};

use crate::cluster::{BadEndpoint, Endpoint};
use client::Client;
use errors::Author;
use statement::Statement;

pub struct Trino {
    client: Client,
    endpoint: Endpoint,
}

impl Trino {
    pub fn new(endpoint: Endpoint) -> Result<Self, BadEndpoint> {
        Ok(Self { client: Client::new(&endpoint)?, endpoint })
    }

    /// For [`Engine::native`]: [`optimize`](https://trino.io/docs/current/connector/iceberg.html#optimize) merges
    /// the files that are small beside the target size.
    pub fn optimize_statement(&self, table: &TableName, target_bytes: u64) -> String {
        let TableName { catalog, namespace, table } = &self.endpoint.remote_name(table);
        let name = [catalog, namespace, table].map(|part| render::identifier(part)).join(".");
        format!("ALTER TABLE {name} EXECUTE optimize(file_size_threshold => '{}B')", target_bytes / 4 * 3)
    }

    fn sql(&self, query: &Guarded) -> Result<String, QueryError> {
        render::render(query, &self.endpoint).map_err(|Ineligible(why)| SqlState::FeatureNotSupported.error(why))
    }
}

#[async_trait]
impl Engine for Trino {
    fn supports(&self, query: &Guarded) -> Result<(), Ineligible> {
        render::render(query, &self.endpoint).map(drop)
    }

    fn profile(&self) -> Profile {
        Profile {
            startup_ms: 120.0,
            per_file_ms: 3.5,
            per_delete_file_ms: 8.0,
            per_mib_ms: 30.0,
            cached_share: 1.0,
            join_ms: 200.0,
            aggregate_ms: 60.0,
            sort_ms: 40.0,
            threads: self.endpoint.threads,
        }
    }

    async fn execute(&self, query: &Admitted, bytes_read: Arc<BytesRead>) -> Result<BatchStream, QueryError> {
        let types = query.columns.fields().iter().map(|field| Type::from_arrow(field.data_type()));
        let types =
            types.collect::<Option<_>>().ok_or_else(|| SqlState::InternalError.error("a column has no type"))?;
        let statement = Statement::start(&self.client, self.sql(query)?, Author::Renderer, bytes_read).await?;
        Ok(statement.batches(types, query.columns.clone()))
    }

    async fn native(&self, sql: &str) -> Result<(SchemaRef, BatchStream), QueryError> {
        let mut statement = Statement::start(&self.client, sql.into(), Author::User, Arc::default()).await?;
        let columns = statement.columns().await?;
        let types: Vec<_> = columns.iter().map(columns::Column::ty).collect();
        let fields: Vec<_> = columns.iter().zip(&types).map(|(column, ty)| ty.field(&column.name)).collect();
        let schema = Arc::new(Schema::new(fields));
        Ok((schema.clone(), statement.batches(types, schema)))
    }

    async fn describe(&self, query: &Admitted) -> Result<String, QueryError> {
        self.sql(query)
    }

    async fn probe(&self) -> Result<(), QueryError> {
        self.client.probe().await
    }
}
