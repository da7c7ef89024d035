//! Spark, over Spark Connect. It gets our rendering of the bound plan, and reads the snapshots through its own catalog.

mod address;
mod client;
mod errors;
mod proto;
mod render;
mod rewrite;
mod run;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use icepilot_lake::BytesRead;
use icepilot_router::{Admitted, BatchStream, Engine, Guarded, Ineligible, Profile};
use icepilot_sql::{Reach, decorrelate};
use icepilot_types::{QueryError, SqlState};
use tokio::sync::Mutex;

use crate::cluster::{BadEndpoint, Endpoint, relations};
use crate::render::{Dialect, Secrets, Sql, order};
use address::Address;
use client::{Client, Session};
use errors::Failure;
use render::{Renderer, SETTINGS};
use run::Run;

pub struct Spark {
    client: Arc<Client>,
    endpoint: Endpoint,
    /// The one that routed queries share, once it has [`SETTINGS`].
    session: Mutex<Option<Arc<Session>>>,
}

impl Spark {
    /// Touches no network.
    pub fn new(endpoint: Endpoint) -> Result<Self, BadEndpoint> {
        Ok(Self { client: Arc::new(Client::new(Address::of(&endpoint)?)), endpoint, session: Mutex::default() })
    }

    fn render(&self, query: &Guarded, secrets: Secrets) -> Sql {
        let plan = decorrelate(query.plan.clone(), Reach::Intricate).map_err(|error| Ineligible(error.message))?;
        let mut renderer = Renderer { query, relations: HashMap::new(), secrets };
        renderer.relations = relations(&renderer, &self.endpoint)?;
        let select = renderer.select(&plan)?;
        order::check_kept(&plan, &select).map(|()| select.to_string())
    }

    /// Spark forgets a session when it restarts, or after an idle hour. It then refuses the request before running any
    /// of it, so that can be made again in a new one.
    async fn in_session<T, F>(&self, request: impl Fn(Arc<Session>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let session = self.session(None).await?;
        match request(session.clone()).await {
            Err(failure) if failure.is_lost_session() => request(self.session(Some(&session)).await?).await,
            outcome => outcome,
        }
    }

    async fn session(&self, lost: Option<&Arc<Session>>) -> Result<Arc<Session>, Failure> {
        let is_usable = |known: &Arc<Session>| lost.is_none_or(|lost| !Arc::ptr_eq(known, lost));
        if let Some(known) = self.session.lock().await.clone().filter(is_usable) {
            return Ok(known);
        }
        // Without the lock, so that queries for a server that is down don't wait for it in turn.
        let opened = Arc::new(self.client.open(SETTINGS).await?);
        let mut current = self.session.lock().await;
        let first = current.take().filter(is_usable).unwrap_or(opened);
        Ok(current.insert(first).clone())
    }
}

fn refused(Ineligible(why): Ineligible) -> QueryError {
    SqlState::FeatureNotSupported.error(why)
}

#[async_trait]
impl Engine for Spark {
    fn supports(&self, query: &Guarded) -> Result<(), Ineligible> {
        self.render(query, Secrets::Hidden).map(drop)
    }

    fn profile(&self) -> Profile {
        Profile {
            startup_ms: 300.0,
            per_file_ms: 2.5,
            per_delete_file_ms: 5.0,
            per_mib_ms: 40.0,
            cached_share: 1.0,
            join_ms: 400.0,
            aggregate_ms: 200.0,
            sort_ms: 200.0,
            threads: self.endpoint.threads,
        }
    }

    async fn execute(&self, query: &Admitted, bytes_read: Arc<BytesRead>) -> Result<BatchStream, QueryError> {
        let sql = self.render(query, Secrets::Included).map_err(refused)?;
        let (_, run) = self.in_session(|session| Run::start(session, &sql)).await.map_err(Failure::of_rendered)?;
        bytes_read.add(query.estimate.read().bytes);
        let columns = query.columns.clone();
        let batches = run.batches().map_err(Failure::of_rendered);
        Ok(batches.map(move |batch| render::with_intervals(batch?, &columns)).boxed())
    }

    /// In a session of its own, so that what it sets or defines reaches no other statement.
    async fn native(&self, sql: &str) -> Result<(SchemaRef, BatchStream), QueryError> {
        let session = self.client.open(&[]).await.map_err(Failure::of_native)?;
        let (schema, run) = Run::start(Arc::new(session), sql).await.map_err(Failure::of_native)?;
        let batches = run.batches().map_err(Failure::of_native);
        if schema.fields().is_empty() {
            batches.try_for_each(|_| async { Ok(()) }).await?;
            return Ok((schema, stream::empty().boxed()));
        }
        Ok((schema, batches.boxed()))
    }

    async fn describe(&self, query: &Admitted) -> Result<String, QueryError> {
        self.render(query, Secrets::Hidden).map_err(refused)
    }

    /// It also keeps the session from expiring.
    async fn probe(&self) -> Result<(), QueryError> {
        self.in_session(|session| async move { session.touch().await }).await.map_err(Failure::of_rendered)
    }
}
