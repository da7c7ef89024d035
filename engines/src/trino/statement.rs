//! One statement on Trino. A page is asked for only when its rows are wanted, so a slow client holds Trino back.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::{StreamExt, stream};
use icepilot_lake::BytesRead;
use icepilot_router::BatchStream;
use icepilot_types::{QueryError, SqlState, Type};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use super::client::{Client, Link};
use super::columns::Column;
use super::errors::{Author, Failure};
use super::values;

/// Trino leaves their effects to its client, and each of our statements has a session of its own.
const SESSION_COMMANDS: &[&str] = &[
    "USE",
    "SET SESSION",
    "SET SESSION AUTHORIZATION",
    "SET PATH",
    "SET ROLE",
    "SET TIME ZONE",
    "PREPARE",
    "START TRANSACTION",
];

/// Dropping it before its last page cancels it.
pub(super) struct Statement {
    client: Client,
    runtime: Handle,
    author: Author,
    next: Option<Link>,
    columns: Vec<Column>,
    /// Received, and not yet passed on.
    rows: Option<Box<RawValue>>,
    bytes_read: Arc<BytesRead>,
    bytes_counted: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    id: String,
    next_uri: Option<String>,
    columns: Option<Vec<Column>>,
    data: Option<Box<RawValue>>,
    #[serde(default)]
    stats: Stats,
    error: Option<Failure>,
    update_type: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Stats {
    physical_input_bytes: u64,
}

impl Statement {
    pub async fn start(
        client: &Client,
        sql: String,
        author: Author,
        bytes_read: Arc<BytesRead>,
    ) -> Result<Self, QueryError> {
        let page = client.submit(&sql).await?;
        let mut statement = Self {
            client: client.clone(),
            runtime: Handle::current(),
            author,
            next: None,
            columns: Vec::new(),
            rows: None,
            bytes_read,
            bytes_counted: 0,
        };
        statement.take(page)?;
        Ok(statement)
    }

    /// Waits until they are known. If there are none, the statement has ended.
    pub async fn columns(&mut self) -> Result<Vec<Column>, QueryError> {
        while self.columns.is_empty() && self.advance().await? {}
        Ok(self.columns.clone())
    }

    pub fn batches(self, types: Vec<Type>, schema: SchemaRef) -> BatchStream {
        let batches = stream::try_unfold((self, types, schema), |(mut statement, types, schema)| async move {
            while statement.rows.is_none() && statement.advance().await? {}
            let Some(rows) = statement.rows.take() else { return Ok(None) };
            Ok(Some((values::batch(rows.get(), &types, &schema)?, (statement, types, schema))))
        });
        batches.boxed()
    }

    /// False after the last page.
    async fn advance(&mut self) -> Result<bool, QueryError> {
        let Some(link) = &self.next else { return Ok(false) };
        let page = self.client.follow(link).await?;
        self.take(page).map(|()| true)
    }

    fn take(&mut self, page: Page) -> Result<(), QueryError> {
        self.next = page.next_uri.map(|uri| self.client.link(&uri)).transpose()?;
        let new_bytes = page.stats.physical_input_bytes.saturating_sub(self.bytes_counted);
        self.bytes_read.add(new_bytes);
        self.bytes_counted += new_bytes;
        if let Some(failure) = page.error {
            return Err(failure.for_client(self.author, &page.id));
        }
        if let Some(command) = page.update_type.filter(|command| SESSION_COMMANDS.contains(&command.as_str())) {
            let error = SqlState::FeatureNotSupported.error(format!("{command} is not supported in Trino's dialect"));
            return Err(error.with_hint("Each statement runs in a Trino session of its own."));
        }
        self.columns = page.columns.unwrap_or_default();
        self.rows = page.data;
        Ok(())
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        if let Some(link) = self.next.take() {
            let client = self.client.clone();
            self.runtime.spawn(async move { client.cancel(&link).await });
        }
    }
}
