//! The steps of one query: bind, guard, choose, execute.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::ArrayRef;
use bytesize::ByteSize;
use futures::TryStreamExt;
use icepilot_router::{BatchStream, Decision, Guarded, Slot};
use icepilot_sql::{BoundQuery, Context, ExplainOptions, Parameters, Query, Source, from_lake};
use icepilot_types::{QueryError, SqlState};

use super::record::Recorder;
use super::settings::Settings;
use super::stream::Output;
use super::{Identity, Shared, system};

/// A session as it was when a statement began.
pub(super) struct Request {
    pub shared: Arc<Shared>,
    pub identity: Arc<Identity>,
    pub settings: Arc<Settings>,
}

impl Request {
    pub async fn bind(&self, query: &Query, parameters: Parameters<'_>) -> Result<BoundQuery, QueryError> {
        let (catalog, search_path) = (&self.identity.catalog, &self.settings.search_path);
        let (system, iceberg): (Vec<_>, Vec<_>) =
            query.table_names(catalog, search_path).into_iter().partition(|name| name.namespace == system::NAMESPACE);
        let pinned = self.shared.lake.tables(&iceberg).await.map_err(|error| from_lake(&error))?;
        let mut tables: HashMap<_, _> =
            pinned.into_iter().map(|(name, table)| (name, Source::Iceberg(table))).collect();
        for name in system {
            tables.extend(system::table(&name.table, &self.shared, &self.identity).map(|table| (name, table)));
        }
        let (user, zone) = (&self.identity.client.user, &self.settings.zone);
        let context = Context { tables: &tables, catalog, search_path, user, zone, now: chrono::Utc::now() };
        icepilot_sql::bind(query, &context, parameters)
    }

    pub async fn run(&self, query: &Query, parameters: &[ArrayRef], output: &mut Output) -> Result<(), QueryError> {
        let (guarded, decision) = self.route(query, parameters).await?;
        let columns = guarded.columns.clone();
        output.recorder.planned(&guarded.estimate);
        let query = guarded.admit()?;
        let slot = if is_own(&query) { Slot::default() } else { self.identity.group.slot().await };
        let batches = self.start(&query, &decision, &mut output.recorder).await?;
        output.send(columns, batches, slot).await
    }

    pub async fn explain(
        &self,
        query: &Query,
        parameters: &[ArrayRef],
        options: ExplainOptions,
        recorder: &mut Recorder,
    ) -> Result<Vec<String>, QueryError> {
        let (guarded, decision) = self.route(query, parameters).await?;
        let mut lines = icepilot_router::explain(&guarded, &self.identity.group, &decision);
        if options.analyze {
            recorder.planned(&guarded.estimate);
        }
        let query = match guarded.admit() {
            Ok(query) => query,
            Err(refusal) => return if options.analyze { Err(refusal.into()) } else { Ok(lines) },
        };
        if let Ok(chosen) = decision.chosen()
            && options.verbose
        {
            lines.push(format!("plan on {}:", chosen.name));
            lines.extend(chosen.engine.describe(&query).await?.lines().map(|line| format!("  {line}")));
        }
        if options.analyze {
            let (_slot, started) = (self.identity.group.slot().await, Instant::now());
            let batches = self.start(&query, &decision, recorder).await?;
            let rows = batches.try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) }).await?;
            let (read, elapsed_ms) = (ByteSize(recorder.bytes_read.get()), started.elapsed().as_secs_f64() * 1e3);
            lines.push(format!("actual: {rows} rows, {read} read, {elapsed_ms:.2} ms"));
        }
        Ok(lines)
    }

    async fn route(&self, query: &Query, parameters: &[ArrayRef]) -> Result<(Guarded, Decision), QueryError> {
        let group = &self.identity.group;
        let guarded = group.guards.apply(self.bind(query, Parameters::Values(parameters)).await?).await?;
        let (engines, pinned) = match self.settings.engine.as_deref() {
            _ if is_own(&guarded) => (std::slice::from_ref(&self.shared.own_engine), None),
            Some(pinned) if group.engines.iter().all(|engine| engine.name != pinned) => {
                let message = format!("engine \"{pinned}\" is not available to group \"{}\"", group.name);
                return Err(SqlState::FeatureNotSupported
                    .error(message)
                    .with_hint("SET icepilot.engine = 'auto' routes."));
            }
            pinned => (&group.engines[..], pinned),
        };
        let decision = Decision::new(&guarded, engines, group.objective, pinned);
        Ok((guarded, decision))
    }

    async fn start(
        &self,
        query: &icepilot_router::Admitted,
        decision: &Decision,
        recorder: &mut Recorder,
    ) -> Result<BatchStream, QueryError> {
        let chosen = decision.chosen()?;
        recorder.routed(&chosen.name, decision.reason(), query.estimate.files());
        chosen.run(query, recorder.bytes_read.clone()).await
    }
}

/// Whether it reads system tables and nothing else.
fn is_own(query: &Guarded) -> bool {
    !query.sources.is_empty() && query.sources.values().all(|source| matches!(source, Source::System(_)))
}
