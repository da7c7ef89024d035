//! The steps of one query: bind, guard, choose, execute.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use icepilot_engines::Split;
use icepilot_lake::{AsOf, Table, TableName};
use icepilot_router::{Act, Admitted, BatchStream, Decision, Guarded, Meter, NamedEngine, Slot, Trials, Turn};
use icepilot_sql::catalog::Lookup;
use icepilot_sql::{Context, Named, Parameters, Query, SearchPath, Source};
use icepilot_types::{QueryError, SqlState};

use super::docket::Docket;
use super::mysql::Variables;
use super::plans::Planned;
use super::record::Recorder;
use super::resolve::Resolved;
use super::settings::Settings;
use super::stream::Output;
use super::view::View;
use super::{Identity, Shared};

static NO_TABLES: LazyLock<HashMap<TableName, Named>> = LazyLock::new(HashMap::new);

/// A session as it was when a statement began.
#[derive(Clone)]
pub(super) struct Request {
    pub shared: Arc<Shared>,
    pub identity: Arc<Identity>,
    pub settings: Arc<Settings>,
    pub view: View,
    /// Only a MySQL session has them.
    pub variables: Option<Arc<Variables>>,
    pub docket: Arc<Docket>,
}

impl Request {
    pub fn search_path(&self) -> SearchPath<'_> {
        SearchPath { catalog: &self.identity.catalog, namespaces: &self.settings.search_path }
    }

    pub async fn run(&self, query: &Query, output: &mut Output) -> Result<(), QueryError> {
        let planned = self.admit(("SELECT", &[]), query, &mut output.recorder).await?;
        self.tell_of_repairs(&planned.query);
        let (mut batches, slot) = match self.turn(&planned).await? {
            Turn::Reused(batches, reuse) => {
                output.recorder.cached(reuse.reason());
                (batches, Slot::default())
            }
            Turn::Run(slot, lead) => {
                if planned.query.constants().is_none() {
                    self.leave_connection().await;
                }
                (lead.keep(self.start(&planned.query, Trials::Allowed)).await?, slot)
            }
        };
        // A tool can't do without its listings.
        let sources = &planned.query.sources;
        if sources.is_empty() || !sources.values().all(|source| matches!(source, Source::System(_))) {
            batches = self.identity.group.guards.cap(batches, &self.docket.trace);
        }
        output.send(planned.query.columns.clone(), batches, slot).await
    }

    /// The rows that a write is made from. They never come from the result cache.
    pub async fn open(
        &self,
        write: (&str, &[Act]),
        query: &Query,
        recorder: &mut Recorder,
    ) -> Result<(Arc<Admitted>, BatchStream, Slot<'_>), QueryError> {
        let query = self.admit(write, query, recorder).await?.query.clone();
        self.tell_of_repairs(&query);
        let slot = self.slot(&query).await?;
        let batches = self.start(&query, Trials::Never)?;
        Ok((query, batches, slot))
    }

    /// Takes a query past all the guards that act before it runs. `acts` are what its statement does beside it.
    pub async fn admit(
        &self,
        (command, acts): (&str, &[Act]),
        query: &Query,
        recorder: &mut Recorder,
    ) -> Result<Arc<Planned>, QueryError> {
        let planned = self.planned(query, &self.docket.parameters, recorder).await?;
        planned.query.warnings().for_each(|warning| self.docket.trace.warn(warning.clone()));
        self.await_approval(command, acts, Some(&planned.query)).await?;
        Ok(planned)
    }

    /// Holds `work` to the session's `statement_timeout` and to its key, and its errors to the user's guards.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T, QueryError>>) -> Result<T, QueryError> {
        let timeout = async {
            tokio::time::sleep(self.settings.statement_timeout?).await;
            Some(SqlState::QueryCanceled.error("canceling statement due to statement timeout"))
        };
        tokio::select! {
            biased;
            ended = self.identity.principal().ended() => Err(ended),
            outcome = work => outcome.map_err(|error| self.warden().conceal(error)),
            Some(timed_out) = timeout => Err(timed_out),
        }
    }

    /// For a query that is only to be looked at.
    pub async fn guarded(&self, query: &Query, parameters: &[ArrayRef]) -> Result<Guarded, QueryError> {
        self.warden().apply(self.bind(query, Parameters::Values(parameters)).await?).await
    }

    pub fn choose(&self, query: &Guarded) -> Result<Decision, QueryError> {
        let group = &self.identity.group;
        let split = |remote: &NamedEngine| {
            let split = Split::plan(query, remote.engine.clone(), group.finisher.clone())?;
            let how = split.to_string();
            Some((Arc::new(split) as _, how))
        };
        match self.settings.engine.as_deref() {
            _ if is_own(query) => Ok(Decision::only(query, &self.shared.own_engine)),
            Some(pinned) if group.engines.iter().all(|engine| engine.name != pinned) => {
                let message = format!("engine \"{pinned}\" is not available to group \"{}\"", group.name);
                Err(SqlState::FeatureNotSupported.error(message).with_hint("SET icepilot.engine = 'auto' routes."))
            }
            pinned => Ok(Decision::new(query, group, pinned, split)),
        }
    }

    pub fn start(&self, query: &Arc<Admitted>, trials: Trials) -> Result<BatchStream, QueryError> {
        let (guards, mut decision) = (&self.identity.group.guards, self.choose(query)?);
        guards.afford(query, &mut decision)?;
        self.docket.standings.get_or_init(|| decision.standings());
        let account = (&self.shared.budgets, self.identity.user());
        let meter = Meter::start(guards, account, query, &decision, self.docket.trace.clone())?;
        decision.run(query.clone(), trials, meter)
    }

    pub fn context<'a>(
        &'a self,
        resolved: Option<&'a Resolved>,
        versions: &'a HashMap<(TableName, AsOf), Arc<Table>>,
        directory: &'a Lookup,
    ) -> Context<'a> {
        Context {
            tables: resolved.map_or(&NO_TABLES, |resolved| &resolved.tables),
            filter_tables: resolved.map_or(&NO_TABLES, |resolved| &resolved.filter_tables),
            versions,
            restrictions: Some(self),
            directory,
            settings: self,
            search_path: self.search_path(),
            user: self.identity.user(),
            zone: &self.settings.zone,
            now: chrono::Utc::now(),
        }
    }
}

/// Whether it reads system, metadata or temporary tables and nothing else.
pub(super) fn is_own(query: &Guarded) -> bool {
    !query.sources.is_empty() && query.sources.values().all(|source| !matches!(source, Source::Iceberg(_)))
}
