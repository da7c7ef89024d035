//! The boundary between the proxy and whatever runs SQL.
//!
//! A query arrives here already guarded and routed. Engines never fail over on their own: only the caller knows
//! whether the client has seen rows yet.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use icepilot_lake::BytesRead;
use icepilot_types::{QueryError, SqlState};

use crate::{Admitted, Guarded, Profile};

pub type BatchStream = BoxStream<'static, Result<RecordBatch, QueryError>>;

#[async_trait]
pub trait Engine: Send + Sync {
    /// Whether it would give PostgreSQL's answer. Asked while routing, so it must not touch the network.
    fn supports(&self, query: &Guarded) -> Result<(), Ineligible>;

    fn profile(&self) -> Profile;

    /// Starts `query`, and adds to `bytes_read` as it goes. Dropping the future or the stream cancels it.
    ///
    /// The batches have the result's columns in order, in any types that cast to the promised ones.
    async fn execute(&self, query: &Admitted, bytes_read: Arc<BytesRead>) -> Result<BatchStream, QueryError>;

    /// The engine's own plan, for `EXPLAIN VERBOSE`. It must hold no secret.
    async fn describe(&self, query: &Admitted) -> Result<String, QueryError>;
}

/// Why an engine can't run a query, as a lowercase fragment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ineligible(pub String);

#[derive(Clone)]
pub struct NamedEngine {
    pub name: String,
    pub engine: Arc<dyn Engine>,
}

impl NamedEngine {
    /// Runs `query`, with exactly the columns that were promised before an engine was chosen.
    pub async fn run(&self, query: &Admitted, bytes_read: Arc<BytesRead>) -> Result<BatchStream, QueryError> {
        let columns = query.columns.clone();
        let batches = self.engine.execute(query, bytes_read).await?;
        let conformed = batches.map(move |batch| {
            let misfit =
                |cause| SqlState::NumericValueOutOfRange.error(format!("a result doesn't fit its type: {cause}"));
            conform(&batch?, &columns).map_err(misfit)
        });
        Ok(conformed.boxed())
    }
}

fn conform(batch: &RecordBatch, columns: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let pairs = batch.columns().iter().zip(columns.fields());
    let arrays = pairs.map(|(values, column)| cast_with_options(values, column.data_type(), &strict));
    RecordBatch::try_new(columns.clone(), arrays.collect::<Result<_, _>>()?)
}
