//! From the config to running engines, and to the groups that share them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use icepilot_engines::{DataFusion, DuckDb, Limits, Spark, Trino};
use icepilot_lake::Lake;
use icepilot_router::{Dialect, Engine, Group, GuardSet, Guards, NamedEngine, Objective, Queue, QueueLimits};

use super::threads::Threads;
use crate::config::{Cluster, Config, EngineKind, GroupConfig, Priority};
use crate::state;

pub(super) struct Builder<'a> {
    pub config: &'a Config,
    pub lake: &'a Lake,
    pub threads: &'a Threads,
}

impl Builder<'_> {
    /// The configured engines that could be started.
    pub fn engines(&self) -> anyhow::Result<Vec<NamedEngine>> {
        let mut engines = Vec::new();
        for (name, settings) in self.config.engines_or_defaults() {
            match self.start(&settings.kind, &[&name], settings.memory) {
                Ok(engine) => {
                    let engine = NamedEngine::new(name, engine, settings.largest_scan.map(|size| size.as_u64()));
                    engines.push(engine.in_cluster(settings.kind.is_cluster()).priced(settings.price));
                }
                Err(error) if matches!(settings.kind, EngineKind::DuckDb { .. }) => tracing::warn!(
                    "running without engine \"{name}\": {error}. To get DuckDB, run scripts/install-duckdb, \
                     or set ICEPILOT_DUCKDB_LIBRARY to the path of a libduckdb.so"
                ),
                Err(error) => return Err(error),
            }
        }
        Ok(engines)
    }

    /// The engine for system tables.
    pub fn own_engine(&self) -> anyhow::Result<NamedEngine> {
        Ok(NamedEngine::new("icepilot".into(), self.start(&EngineKind::DataFusion, &[], None)?, None))
    }

    pub fn groups(&self, engines: &[NamedEngine]) -> anyhow::Result<BTreeMap<String, Arc<Group>>> {
        let (key, mut groups) = (state::hash_key(self.config)?, BTreeMap::new());
        for (name, settings) in &self.config.groups {
            let pool = self.pool(name, settings, engines);
            let pool = pool.with_context(|| format!("could not start the engines of group \"{name}\""))?;
            let group = Group {
                name: name.clone(),
                finisher: self.finisher(name, settings, &pool)?,
                engines: pool,
                dialect: settings.dialect.as_ref().map(|name| self.dialect(name, engines)).transpose()?,
                objective: settings.objective,
                learning: settings.learning,
                guards: Guards { group: name.clone(), set: settings.guards.clone(), hash_key: key.clone() },
                rules: settings.rules.clone(),
                queue: Queue::new(name, settings.queue),
                statement_timeout: settings.statement_timeout,
                result_cache: settings.result_cache,
                cpu: self.threads.of(settings.priority),
            };
            groups.insert(name.clone(), Arc::new(group));
        }
        Ok(groups)
    }

    pub fn unguarded(&self, name: &str, engines: &[NamedEngine], own_engine: &NamedEngine) -> anyhow::Result<Group> {
        Ok(Group {
            name: name.into(),
            engines: engines.iter().chain([own_engine]).cloned().collect(),
            finisher: own_engine.engine.clone(),
            dialect: None,
            objective: Objective::default(),
            learning: false,
            guards: Guards { group: name.into(), set: GuardSet::default(), hash_key: state::hash_key(self.config)? },
            rules: Vec::new(),
            queue: Queue::new(name, QueueLimits { max_concurrent: None, max_queued: 0, timeout: Duration::ZERO }),
            statement_timeout: None,
            result_cache: false,
            cpu: self.threads.of(Priority::Normal),
        })
    }

    /// The group's DataFusion, or else one of its own within its memory.
    fn finisher(&self, name: &str, group: &GroupConfig, pool: &[NamedEngine]) -> anyhow::Result<Arc<dyn Engine>> {
        let configured = self.config.engines_or_defaults();
        let is_datafusion = |engine: &&NamedEngine| {
            configured.get(&engine.name).is_some_and(|settings| matches!(settings.kind, EngineKind::DataFusion))
        };
        match pool.iter().find(is_datafusion) {
            Some(engine) => Ok(engine.engine.clone()),
            None => self.start(&EngineKind::DataFusion, &["", name], group.memory),
        }
    }

    fn dialect(&self, name: &str, engines: &[NamedEngine]) -> anyhow::Result<Dialect> {
        let engine = engines.iter().find(|engine| engine.name == name).context("a dialect's engine is missing")?;
        let kind = self.config.engines.get(name).map(|settings| &settings.kind);
        Ok(Dialect { engine: engine.clone(), has_backslash_escapes: matches!(kind, Some(EngineKind::Spark(_))) })
    }

    /// An engine in process has one memory limit and one set of threads, so a group that differs gets its own.
    fn pool(&self, name: &str, group: &GroupConfig, engines: &[NamedEngine]) -> anyhow::Result<Vec<NamedEngine>> {
        let is_apart = group.memory.is_some() || self.threads.are_lowered(group.priority);
        let configured = self.config.engines_or_defaults();
        let is_member = |engine: &&NamedEngine| group.engines.as_ref().is_none_or(|names| names.contains(&engine.name));
        let instance = |engine: &NamedEngine| {
            let Some(settings) =
                configured.get(&engine.name).filter(|settings| is_apart && !settings.kind.is_cluster())
            else {
                return Ok(engine.clone());
            };
            let start = || self.start(&settings.kind, &[&engine.name, name], group.memory.or(settings.memory));
            Ok(engine.with_engine(self.threads.inherit(group.priority, start)??))
        };
        engines.iter().filter(is_member).map(instance).collect()
    }

    /// `names` set its folder for spills apart from the others'.
    fn start(&self, kind: &EngineKind, names: &[&str], memory: Option<ByteSize>) -> anyhow::Result<Arc<dyn Engine>> {
        let names: Vec<_> = names.iter().map(hex::encode).collect();
        let limits = Limits {
            memory_bytes: memory.unwrap_or(self.config.query_memory).as_u64(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            spill_dir: self.config.spill_dir().join(format!("engine-{}", names.join("-"))),
        };
        Ok(match kind {
            EngineKind::DataFusion => Arc::new(DataFusion::new(&limits)?),
            EngineKind::Trino(Cluster(endpoint)) => Arc::new(Trino::new(endpoint.clone())?),
            EngineKind::Spark(Cluster(endpoint)) => Arc::new(Spark::new(endpoint.clone())?),
            EngineKind::DuckDb { library, folders } => {
                let warehouses = self.lake.catalogs().filter_map(|catalog| catalog.warehouse());
                let readable: Vec<_> = warehouses.chain(folders.iter().filter_map(|folder| folder.to_str())).collect();
                Arc::new(DuckDb::load(library.as_deref(), &readable, &limits)?)
            }
        })
    }
}
