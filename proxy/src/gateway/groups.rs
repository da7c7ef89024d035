//! From the config to running engines, and to the groups that share them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use icepilot_engines::Limits;
use icepilot_router::{Dialect, Engine, Group, GuardSet, Guards, NamedEngine, Objective, Queue, QueueLimits};

use super::generation::{Lasting, Shared};
use super::threads;
use crate::config::{Config, EngineKind, GroupConfig, Priority};
use crate::state;

pub(super) struct Builder<'a> {
    pub config: &'a Config,
    pub lasting: &'a Lasting,
    /// Its engines and queues are kept wherever they still fit.
    pub earlier: Option<&'a Shared>,
    pub instances: Vec<Instance>,
}

#[derive(Clone)]
pub(super) struct Instance(Recipe, Arc<dyn Engine>);

/// All that an engine is started from.
#[derive(Clone, PartialEq)]
struct Recipe {
    kind: EngineKind,
    /// They set it apart from others that are alike.
    names: Vec<String>,
    memory: ByteSize,
    lowered: Option<Priority>,
}

impl Builder<'_> {
    /// The configured engines that could be started.
    pub fn engines(&mut self) -> anyhow::Result<Vec<NamedEngine>> {
        let mut engines = Vec::new();
        for (name, settings) in self.config.engines_or_defaults() {
            match self.start(&settings.kind, &[&name], settings.memory, None) {
                Ok(engine) => {
                    let mut earlier = self.earlier.iter().flat_map(|earlier| &earlier.engines);
                    let known = earlier.find(|known| Arc::ptr_eq(&known.engine, &engine)).cloned();
                    let mut engine = known.unwrap_or_else(|| NamedEngine::new(name, engine, None));
                    engine.largest_scan_bytes = settings.largest_scan.map(|size| size.as_u64());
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
    pub fn own_engine(&mut self) -> anyhow::Result<NamedEngine> {
        Ok(NamedEngine::new("icepilot".into(), self.start(&EngineKind::DataFusion, &[], None, None)?, None))
    }

    pub fn groups(&mut self, engines: &[NamedEngine]) -> anyhow::Result<BTreeMap<String, Arc<Group>>> {
        let (key, mut groups) = (state::hash_key(self.config)?, BTreeMap::new());
        for (name, settings) in &self.config.groups {
            let pool = self.pool(name, settings, engines);
            let pool = pool.with_context(|| format!("could not start the engines of group \"{name}\""))?;
            let queue = self.earlier.and_then(|earlier| earlier.groups.get(name)).map(|group| group.queue.clone());
            let group = Group {
                name: name.clone(),
                finisher: self.finisher(name, settings, &pool)?,
                engines: pool,
                dialect: settings.dialect.as_ref().map(|name| self.dialect(name, engines)).transpose()?,
                objective: settings.objective,
                learning: settings.learning,
                guards: Guards { group: name.clone(), set: settings.guards.clone(), hash_key: key.clone() },
                rules: settings.rules.clone(),
                queue: queue.unwrap_or_else(|| Queue::new(name, settings.queue).into()),
                statement_timeout: settings.statement_timeout,
                result_cache: settings.result_cache,
                cpu: self.lasting.threads.of(self.lowered(settings.priority))?,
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
            queue: Queue::new(name, QueueLimits { max_concurrent: None, max_queued: 0, timeout: Duration::ZERO })
                .into(),
            statement_timeout: None,
            result_cache: false,
            cpu: self.lasting.threads.of(self.lowered(Priority::Normal))?,
        })
    }

    /// The group's DataFusion, or else one of its own within its memory.
    fn finisher(&mut self, name: &str, group: &GroupConfig, pool: &[NamedEngine]) -> anyhow::Result<Arc<dyn Engine>> {
        let configured = self.config.engines_or_defaults();
        let is_datafusion = |engine: &&NamedEngine| {
            configured.get(&engine.name).is_some_and(|settings| matches!(settings.kind, EngineKind::DataFusion))
        };
        match pool.iter().find(is_datafusion) {
            Some(engine) => Ok(engine.engine.clone()),
            None => self.start(&EngineKind::DataFusion, &["", name], group.memory, None),
        }
    }

    fn dialect(&self, name: &str, engines: &[NamedEngine]) -> anyhow::Result<Dialect> {
        let engine = engines.iter().find(|engine| engine.name == name).context("a dialect's engine is missing")?;
        let kind = self.config.engines.get(name).map(|settings| &settings.kind);
        Ok(Dialect { engine: engine.clone(), has_backslash_escapes: matches!(kind, Some(EngineKind::Spark(_))) })
    }

    /// An engine in process has one memory limit and one set of threads, so a group that differs gets its own.
    fn pool(&mut self, name: &str, group: &GroupConfig, engines: &[NamedEngine]) -> anyhow::Result<Vec<NamedEngine>> {
        let (lowered, configured) = (self.lowered(group.priority), self.config.engines_or_defaults());
        let is_apart = group.memory.is_some() || lowered.is_some();
        let is_member = |engine: &&NamedEngine| group.engines.as_ref().is_none_or(|names| names.contains(&engine.name));
        let instance = |engine: &NamedEngine| match configured.get(&engine.name) {
            Some(settings) if is_apart && !settings.kind.is_cluster() => {
                let own =
                    self.start(&settings.kind, &[&engine.name, name], group.memory.or(settings.memory), lowered)?;
                Ok(engine.with_engine(own))
            }
            _ => Ok(engine.clone()),
        };
        engines.iter().filter(is_member).map(instance).collect()
    }

    /// `None` if no group has a higher one.
    fn lowered(&self, priority: Priority) -> Option<Priority> {
        self.config.groups.values().any(|group| group.priority > priority).then_some(priority)
    }

    fn start(
        &mut self,
        kind: &EngineKind,
        names: &[&str],
        memory: Option<ByteSize>,
        lowered: Option<Priority>,
    ) -> anyhow::Result<Arc<dyn Engine>> {
        let (names, memory) =
            (names.iter().map(|name| name.to_string()).collect(), memory.unwrap_or(self.config.query_memory));
        let recipe = Recipe { kind: kind.clone(), names, memory, lowered };
        let engine = match self.earlier.iter().flat_map(|earlier| &earlier.instances).find(|it| it.0 == recipe) {
            Some(Instance(_, engine)) => engine.clone(),
            None => threads::inherit(lowered, || self.launch(&recipe))??,
        };
        self.instances.push(Instance(recipe, engine.clone()));
        Ok(engine)
    }

    fn launch(&self, recipe: &Recipe) -> anyhow::Result<Arc<dyn Engine>> {
        static LAUNCHED: AtomicU64 = AtomicU64::new(0);
        let limits = Limits {
            memory_bytes: recipe.memory.as_u64(),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            spill_dir: self.config.spill_dir().join(format!("engine-{}", LAUNCHED.fetch_add(1, Ordering::Relaxed))),
        };
        let warehouses = self.lasting.lake.catalogs().filter_map(|catalog| catalog.warehouse());
        recipe.kind.start(&Vec::from_iter(warehouses), &limits)
    }
}
