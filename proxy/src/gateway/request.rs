//! The steps of one query: bind, guard, choose, execute.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::ArrayRef;
use bytesize::ByteSize;
use futures::TryStreamExt;
use icepilot_engines::Split;
use icepilot_lake::{AsOf, Table, TableName};
use icepilot_router::{Admitted, BatchStream, Decision, Guarded, NamedEngine, Slot, Trials, Turn};
use icepilot_sql::catalog::Lookup;
use icepilot_sql::{Context, ExplainOptions, Named, Parameters, Query, SearchPath, Source};
use icepilot_types::{QueryError, SqlState};

use super::mysql::Variables;
use super::record::Recorder;
use super::settings::Settings;
use super::stream::Output;
use super::view::View;

use super::{Identity, Shared};

/// A session as it was when a statement began.
#[derive(Clone)]
pub(super) struct Request {
    pub shared: Arc<Shared>,
    pub identity: Arc<Identity>,
    pub settings: Arc<Settings>,
    pub view: View,
    /// Only a MySQL session has them.
    pub variables: Option<Arc<Variables>>,
}

impl Request {
    pub fn search_path(&self) -> SearchPath<'_> {
        SearchPath { catalog: &self.identity.catalog, namespaces: &self.settings.search_path }
    }

    pub async fn run(&self, query: &Query, parameters: &[ArrayRef], output: &mut Output) -> Result<(), QueryError> {
        let (query, decision) = self.admit(query, parameters, &mut output.recorder).await?;
        let (batches, slot) = match self.turn(&query).await? {
            Turn::Reused(batches, reuse) => {
                output.recorder.cached(reuse.reason());
                (batches, Slot::default())
            }
            Turn::Run(slot, lead) => {
                let started = decision.run(query.clone(), Trials::Allowed, output.recorder.trace());
                (lead.keep(started).await?, slot)
            }
        };
        output.send(query.columns.clone(), batches, slot).await
    }

    /// The rows that a write is made from. They never come from the result cache.
    pub async fn open(
        &self,
        query: &Query,
        parameters: &[ArrayRef],
        recorder: &mut Recorder,
    ) -> Result<(Arc<Admitted>, BatchStream, Slot<'_>), QueryError> {
        let (query, decision) = self.admit(query, parameters, recorder).await?;
        let slot = self.slot(&query).await?;
        let batches = decision.run(query.clone(), Trials::Never, recorder.trace())?;
        Ok((query, batches, slot))
    }

    /// Holds `work` to the session's `statement_timeout`, and its errors to the group's masks.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, QueryError>>) -> Result<T, QueryError> {
        let timed_out = |_| Err(SqlState::QueryCanceled.error("canceling statement due to statement timeout"));
        let outcome = match self.settings.statement_timeout {
            Some(timeout) => tokio::time::timeout(timeout, work).await.unwrap_or_else(timed_out),
            None => work.await,
        };
        outcome.map_err(|error| QueryError { message: self.identity.group.guards.conceal(error.message), ..error })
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
            Ok(query) => Arc::new(query),
            Err(refusal) => return if options.analyze { Err(refusal.into()) } else { Ok(lines) },
        };
        lines.push(self.explain_cache(&query));
        if let Ok(chosen) = decision.chosen()
            && options.verbose
        {
            lines.push(format!("plan on {}:", chosen.name));
            lines.extend(chosen.engine.describe(&query).await?.lines().map(|line| format!("  {line}")));
        }
        if options.analyze {
            let (_slot, started) = (self.slot(&query).await?, Instant::now());
            let batches = decision.run(query, Trials::Never, recorder.trace())?;
            let rows = batches.try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows()) }).await?;
            let (read, elapsed_ms) =
                (ByteSize(recorder.trace().bytes_read.get()), started.elapsed().as_secs_f64() * 1e3);
            lines.push(format!("actual: {rows} rows, {read} read, {elapsed_ms:.2} ms"));
        }
        Ok(lines)
    }

    pub async fn route(&self, query: &Query, parameters: &[ArrayRef]) -> Result<(Guarded, Decision), QueryError> {
        let group = &self.identity.group;
        let guarded = group.guards.apply(self.bind(query, Parameters::Values(parameters)).await?).await?;
        let split = |remote: &NamedEngine| {
            let split = Split::plan(&guarded, remote.engine.clone(), group.finisher.clone())?;
            let how = split.to_string();
            Some((Arc::new(split) as _, how))
        };
        let decision = match self.settings.engine.as_deref() {
            _ if is_own(&guarded) => Decision::only(&guarded, &self.shared.own_engine),
            Some(pinned) if group.engines.iter().all(|engine| engine.name != pinned) => {
                let message = format!("engine \"{pinned}\" is not available to group \"{}\"", group.name);
                return Err(SqlState::FeatureNotSupported
                    .error(message)
                    .with_hint("SET icepilot.engine = 'auto' routes."));
            }
            pinned => Decision::new(&guarded, group, pinned, split),
        };
        Ok((guarded, decision))
    }

    pub fn context<'a>(
        &'a self,
        tables: &'a HashMap<TableName, Named>,
        versions: &'a HashMap<(TableName, AsOf), Arc<Table>>,
        directory: &'a Lookup,
    ) -> Context<'a> {
        let (user, zone) = (&self.identity.client.user, &self.settings.zone);
        Context {
            tables,
            versions,
            directory,
            settings: self,
            search_path: self.search_path(),
            user,
            zone,
            now: chrono::Utc::now(),
        }
    }

    async fn admit(
        &self,
        query: &Query,
        parameters: &[ArrayRef],
        recorder: &mut Recorder,
    ) -> Result<(Arc<Admitted>, Decision), QueryError> {
        let (guarded, decision) = self.route(query, parameters).await?;
        recorder.planned(&guarded.estimate);
        // Planning can't be interrupted, so a cancel or a timeout that came meanwhile has its turn before the query runs.
        tokio::task::yield_now().await;
        Ok((Arc::new(guarded.admit()?), decision))
    }
}

/// Whether it reads system, metadata or temporary tables and nothing else.
pub(super) fn is_own(query: &Guarded) -> bool {
    !query.sources.is_empty() && query.sources.values().all(|source| !matches!(source, Source::Iceberg(_)))
}
