//! What stands behind every listener: logins, sessions, and the steps from a statement to its rows.

mod approval;
mod call;
mod describe;
mod docket;
mod explain;
mod groups;
mod guards;
mod host;
mod lineage;
mod mysql;
mod native;
mod plans;
mod record;
mod request;
mod resolve;
mod session;
mod settings;
mod stream;
mod syntax;
mod system;
mod temporary;
mod threads;
mod transaction;
mod turn;
mod verifiers;
mod view;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use icepilot_access::{Logins, Principal, TOKEN_USER, without_keys};
use icepilot_lake::{Lake, TableName};
use icepilot_maintenance::{Examiner, Procedures, Setup};
use icepilot_protocols::{Backend, Client};
use icepilot_router::{Budgets, Group, GuardSet, NamedEngine, ResultCache, Warden};
use icepilot_store::{AuditLog, Event, EventKind, QueryLog, Store};
use icepilot_types::{QueryError, SqlState};
use parking_lot::RwLock;
use tokio::runtime::Handle;

use crate::config::{Config, anyone};
use crate::state;
use approval::Approvals;
use plans::Plans;
use session::Session;
use syntax::ParsedQueries;
use threads::Threads;

pub struct Gateway(Arc<Shared>);

struct Shared {
    config: Config,
    lake: Arc<Lake>,
    store: Store,
    log: QueryLog,
    audit: AuditLog,
    logins: Logins,
    groups: BTreeMap<String, Arc<Group>>,
    /// Has no guards, and runs only the admin's verifiers.
    verifying: Arc<Group>,
    /// The guards of all the groups. What one of them masks is kept out of what anyone's statements leave behind.
    everyone: GuardSet,
    budgets: Arc<Budgets>,
    /// Every engine that was started, once.
    engines: Vec<NamedEngine>,
    /// Answers queries that read only system tables, whatever the group's engines and the session's pin.
    own_engine: NamedEngine,
    procedures: Procedures,
    examiner: Examiner,
    parsed: ParsedQueries,
    plans: Plans,
    results: ResultCache,
    /// With the ids of their incidents.
    under_repair: RwLock<HashMap<TableName, i64>>,
    _threads: Threads,
}

/// Who runs a statement. All but the group is fixed at login, and no other group has weaker guards than the first.
#[derive(Clone)]
struct Identity {
    client: Client,
    group: Arc<Group>,
    catalog: String,
    /// What Postgres clients know the session by.
    process_id: i32,
}

impl Identity {
    fn principal(&self) -> &Principal {
        &self.client.principal
    }

    fn user(&self) -> &str {
        &self.principal().user
    }

    fn warden(&self) -> Warden<'_> {
        Warden { guards: &self.group.guards, rights: self.principal().rights() }
    }
}

impl Gateway {
    pub async fn new(
        config: &Config,
        lake: Arc<Lake>,
        store: Store,
        (log, audit): (QueryLog, AuditLog),
        maintenance: Setup,
        cpu: Handle,
    ) -> anyhow::Result<Self> {
        let threads = Threads::start(config, cpu)?;
        let builder = groups::Builder { config, lake: &lake, threads: &threads };
        let (engines, own_engine) = (builder.engines()?, builder.own_engine()?);
        let groups = builder.groups(&engines)?;
        let verifying = Arc::new(builder.unguarded("system:verifiers", &engines, &own_engine)?);
        let watched = engines.clone();
        let is_busy = Arc::new(move || watched.iter().any(|engine| engine.running() > 0));
        let procedures = Procedures::open(lake.clone(), store.clone(), Setup { is_busy, ..maintenance }).await?;
        let results = ResultCache::new(config.result_cache.size.as_u64(), config.result_cache.max_result.as_u64());
        record::describe_metrics();
        let logins = Logins::new(state::users(config)?, config.oidc.clone(), anyone(), store.clone(), audit.clone());
        Ok(Self(Arc::new(Shared {
            config: config.clone(),
            lake,
            store,
            log,
            audit,
            logins,
            groups,
            verifying,
            everyone: config.all_guards(),
            budgets: Arc::default(),
            engines,
            own_engine,
            procedures,
            examiner: Examiner::default(),
            parsed: ParsedQueries::new(),
            plans: Plans::new(),
            results,
            under_repair: RwLock::default(),
            _threads: threads,
        })))
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    pub fn engines(&self) -> &[NamedEngine] {
        &self.0.engines
    }

    pub fn procedures(&self) -> Procedures {
        self.0.procedures.clone()
    }

    pub fn budgets(&self) -> Arc<Budgets> {
        self.0.budgets.clone()
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn audit(&self) -> &AuditLog {
        &self.0.audit
    }

    pub fn approvals(&self) -> Approvals<'_> {
        Approvals(&self.0.store)
    }

    /// In their own group.
    pub fn warden<'a>(&'a self, principal: &'a Principal) -> Option<Warden<'a>> {
        Some(Warden { guards: &self.group_of(principal)?.guards, rights: principal.rights() })
    }

    /// For a request that is no statement.
    pub fn note_refusal(&self, principal: &Principal, protocol: &str, message: &str) {
        let detail = format!("{}, over {protocol}", without_keys(message.trim_end_matches('.')));
        self.0.audit.record(Event::new(EventKind::Refusal, detail).by(&principal.user));
    }

    fn group_of(&self, principal: &Principal) -> Option<&Arc<Group>> {
        self.0.groups.get(self.0.config.membership(principal))
    }
}

impl Backend for Gateway {
    type Session = Session;

    fn logins(&self) -> &Logins {
        &self.0.logins
    }

    fn open(&self, client: Client) -> Result<Session, QueryError> {
        let (config, principal) = (&self.0.config, &client.principal);
        let group = self.group_of(principal).cloned();
        let group = group.ok_or_else(|| SqlState::InvalidAuthorizationSpecification.error("the user has no group"))?;
        let known = config.catalogs.keys().map(String::as_str).filter(|name| principal.rights().knows_catalog(name));
        let (known, default) = (known.collect::<Vec<_>>(), config.default_catalog());
        let catalog = match client.database.as_deref() {
            Some(name) if known.contains(&name) => name,
            // Clients that aren't given a database ask for one of these.
            Some(name) if ![&principal.user, "postgres", TOKEN_USER, default].contains(&name) => {
                let error = SqlState::InvalidCatalogName.error(format!("database \"{name}\" does not exist"));
                return Err(error.with_hint(format!("A database is a catalog: {}.", known.join(", "))));
            }
            _ => known.first().filter(|_| !known.contains(&default)).unwrap_or(&default),
        };
        let process_id = rand::random_range(1..=i32::MAX);
        Session::new(self.0.clone(), Identity { catalog: catalog.into(), process_id, client, group })
    }
}
