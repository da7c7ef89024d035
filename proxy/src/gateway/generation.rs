//! What statements share. All that the config decides is made anew when it changes, and a statement keeps the
//! generation that it began with.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use icepilot_access::{Logins, Principal};
use icepilot_ingest::Gates;
use icepilot_lake::{Lake, TableName};
use icepilot_maintenance::{Examiner, Procedures, Setup};
use icepilot_router::{Budgets, Fingerprint, Group, GuardSet, NamedEngine, ResultCache};
use icepilot_store::{AuditLog, QueryLog, Store};
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};

use super::Running;
use super::groups::{Builder, Instance};
use super::plans::Plans;
use super::syntax::ParsedQueries;
use super::threads::Threads;
use crate::config::{Config, DEFAULT_GROUP, anyone};
use crate::replicas::Replicas;
use crate::telemetry::Traces;
use crate::{maintain, state};

/// What a gateway is given.
pub struct Services {
    pub lake: Arc<Lake>,
    pub store: Store,
    pub replicas: Arc<Replicas>,
    pub cpu: Handle,
    pub healing: Handle,
}

/// Through it, the [`Lasting`] parts are reached too.
pub(super) struct Shared {
    lasting: Arc<Lasting>,
    pub config: Arc<Config>,
    pub logins: Arc<Logins>,
    pub groups: BTreeMap<String, Arc<Group>>,
    /// Has no guards, and runs only the admin's verifiers.
    pub verifying: Arc<Group>,
    /// The guards of all the groups. What one of them masks is kept out of what anyone's statements leave behind.
    pub everyone: GuardSet,
    /// Every engine that was started, once.
    pub engines: Vec<NamedEngine>,
    /// Answers queries that read only system tables, whatever the group's engines and the session's pin.
    pub own_engine: NamedEngine,
    pub instances: Vec<Instance>,
    pub plans: Plans,
    pub results: ResultCache,
    pub is_replaced: AtomicBool,
}

/// What outlasts any change of the config.
pub(super) struct Lasting {
    pub lake: Arc<Lake>,
    pub store: Store,
    pub log: QueryLog,
    pub audit: AuditLog,
    pub traces: Traces,
    pub budgets: Arc<Budgets>,
    pub running: Arc<Running>,
    pub replicas: Arc<Replicas>,
    pub procedures: Procedures,
    pub gates: Arc<Gates>,
    pub examiner: Examiner,
    pub parsed: ParsedQueries,
    /// With the ids of their incidents.
    pub under_repair: RwLock<HashMap<TableName, i64>>,
    pub threads: Threads,
    /// These two are the latest generation's, for the work that belongs to no statement.
    pub configs: watch::Sender<Arc<Config>>,
    pub latest_engines: Arc<RwLock<Vec<NamedEngine>>>,
    /// Held while the config is changed.
    pub changing: Mutex<()>,
}

impl Shared {
    pub async fn first(
        config: Config,
        Services { lake, store, replicas, cpu, healing }: Services,
    ) -> anyhow::Result<Arc<Self>> {
        let config = Arc::new(config);
        let (configs, latest_engines) =
            (watch::Sender::new(config.clone()), Arc::<RwLock<Vec<NamedEngine>>>::default());
        let (engines, roster) = (latest_engines.clone(), replicas.clone());
        let setup = Setup {
            is_busy: Arc::new(move || engines.read().iter().any(|engine| engine.running() > 0)),
            is_ours: Arc::new(move |table| roster.maintains(table)),
            ..maintain::setup(configs.subscribe(), replicas.holder().clone(), healing)?
        };
        let (procedures, roster, leader) =
            (Procedures::open(lake.clone(), store.clone(), setup).await?, replicas.clone(), replicas.clone());
        let for_gates = icepilot_ingest::Services {
            lake: lake.clone(),
            store: store.clone(),
            procedures: procedures.clone(),
            runtime: cpu.clone(),
            is_ours: Box::new(move |table| roster.maintains(table)),
            leads: Box::new(move || leader.leads()),
        };
        let lasting = Lasting {
            gates: Gates::new(for_gates, config.ingest.limits).into(),
            procedures,
            log: QueryLog::start(store.clone(), config.telemetry.retention),
            audit: AuditLog::start(store.clone(), config.data_dir.join("audit.spool")),
            traces: Traces::start(configs.subscribe(), replicas.name().into()),
            budgets: Arc::default(),
            running: Arc::default(),
            examiner: Examiner::default(),
            parsed: ParsedQueries::new(),
            under_repair: RwLock::default(),
            threads: Threads::new(cpu),
            changing: Mutex::default(),
            lake,
            store,
            replicas,
            configs,
            latest_engines,
        };
        let first = Self::build(Arc::new(lasting), config, None).await?;
        *first.latest_engines.write() = first.engines.clone();
        Ok(first)
    }

    /// It has no effect on this one until it is installed, and so can be tried out.
    pub async fn next(&self, config: Config) -> anyhow::Result<Arc<Self>> {
        Self::build(self.lasting.clone(), Arc::new(config), Some(self)).await
    }

    /// What this config makes of someone, and their own group.
    pub fn place(&self, principal: &Principal) -> (Arc<Principal>, Arc<Group>) {
        let principal = self.logins.renew(principal);
        // Only one who has been turned out can lack a group, and they have no rights in any.
        let group = self.groups.get(self.config.membership(&principal)).unwrap_or(&self.groups[DEFAULT_GROUP]).clone();
        (principal, group)
    }

    async fn build(lasting: Arc<Lasting>, config: Arc<Config>, earlier: Option<&Self>) -> anyhow::Result<Arc<Self>> {
        // Loading DuckDB and hashing passwords take a while.
        let shared = tokio::task::block_in_place(|| Self::assemble(lasting, config, earlier))?;
        let is_known = |engine: &NamedEngine| {
            earlier.is_some_and(|it| it.engines.iter().any(|known| Arc::ptr_eq(&known.engine, &engine.engine)))
        };
        for engine in shared.engines.iter().filter(|engine| !is_known(engine)) {
            // What can't be read is learned again.
            for (fingerprint, lesson) in shared.store.lessons(&engine.name).await.unwrap_or_default() {
                engine.lessons().restore(Fingerprint(fingerprint), lesson);
            }
        }
        Ok(Arc::new(shared))
    }

    fn assemble(lasting: Arc<Lasting>, config: Arc<Config>, earlier: Option<&Self>) -> anyhow::Result<Self> {
        let mut builder = Builder { config: &config, lasting: &lasting, earlier, instances: Vec::new() };
        let (engines, own_engine) = (builder.engines()?, builder.own_engine()?);
        let (users, oidc) = (state::users(&config)?, config.oidc.clone());
        Ok(Self {
            groups: builder.groups(&engines)?,
            verifying: Arc::new(builder.unguarded("system:verifiers", &engines, &own_engine)?),
            instances: builder.instances,
            logins: Arc::new(match earlier {
                Some(earlier) => earlier.logins.reconfigured(users, oidc),
                None => Logins::new(users, oidc, anyone(), lasting.store.clone(), lasting.audit.clone()),
            }),
            everyone: config.all_guards(),
            plans: Plans::new(),
            results: ResultCache::new(config.result_cache.size.as_u64(), config.result_cache.max_result.as_u64()),
            is_replaced: AtomicBool::new(false),
            engines,
            own_engine,
            lasting,
            config,
        })
    }
}

impl Deref for Shared {
    type Target = Lasting;

    fn deref(&self) -> &Lasting {
        &self.lasting
    }
}
