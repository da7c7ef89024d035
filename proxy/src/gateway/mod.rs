//! What stands behind every listener: logins, sessions, and the steps from a statement to its rows.

mod describe;
mod groups;
mod mysql;
mod native;
mod record;
mod request;
mod resolve;
mod session;
mod settings;
mod stream;
mod system;
mod temporary;
mod threads;
mod transaction;
mod turn;
mod view;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

use icepilot_lake::{Lake, Turns};
use icepilot_maintenance::Procedures;
use icepilot_protocols::{Backend, Client, Login};
use icepilot_router::{Group, NamedEngine, ResultCache};
use icepilot_store::{QueryLog, Store};
use icepilot_types::{QueryError, SqlState};
use tokio::runtime::Handle;

use crate::config::Config;
use session::Session;
use threads::Threads;

pub struct Gateway(Arc<Shared>);

struct Shared {
    config: Config,
    lake: Arc<Lake>,
    store: Store,
    log: QueryLog,
    groups: BTreeMap<String, Arc<Group>>,
    /// Every engine that was started, once.
    engines: Vec<NamedEngine>,
    /// Answers queries that read only system tables, whatever the group's engines and the session's pin.
    own_engine: NamedEngine,
    procedures: Procedures,
    /// For statements that change rows. Side by side they would rewrite the same files.
    turns: Turns,
    results: ResultCache,
    _threads: Threads,
}

/// Who runs a statement. All but the group is fixed at login, and no other group has weaker guards than the first.
#[derive(Clone)]
struct Identity {
    client: Client,
    admin: bool,
    group: Arc<Group>,
    catalog: String,
    /// What Postgres clients know the session by.
    process_id: i32,
}

impl Gateway {
    pub fn new(
        config: &Config,
        lake: Arc<Lake>,
        store: Store,
        log: QueryLog,
        procedures: Procedures,
        cpu: Handle,
    ) -> anyhow::Result<Self> {
        let threads = Threads::start(config, cpu)?;
        let builder = groups::Builder { config, lake: &lake, threads: &threads };
        let (engines, own_engine) = (builder.engines()?, builder.own_engine()?);
        let groups = builder.groups(&engines)?;
        let results = ResultCache::new(config.result_cache.size.as_u64(), config.result_cache.max_result.as_u64());
        record::describe_metrics();
        let (config, turns) = (config.clone(), Turns::default());
        Ok(Self(Arc::new(Shared {
            config,
            lake,
            store,
            log,
            groups,
            engines,
            own_engine,
            procedures,
            turns,
            results,
            _threads: threads,
        })))
    }

    pub fn engines(&self) -> &[NamedEngine] {
        &self.0.engines
    }
}

impl Backend for Gateway {
    type Session = Session;

    fn login(&self, user: &str) -> Login {
        let users = &self.0.config.users;
        match users.get(user) {
            Some(known) => Login::Password(known.password.expose().into()),
            None if users.is_empty() => Login::Trusted,
            None => Login::UnknownUser,
        }
    }

    fn open(&self, client: Client) -> Result<Session, QueryError> {
        let Shared { config, groups, .. } = self.0.as_ref();
        let (group, admin) = config
            .membership(&client.user)
            .and_then(|(group, admin)| Some((groups.get(group)?.clone(), admin)))
            .ok_or_else(|| SqlState::InvalidAuthorizationSpecification.error("the user has no group"))?;
        let catalog = match client.database.as_deref() {
            Some(name) if config.catalogs.contains_key(name) => name,
            // Clients that aren't given a database ask for one of these.
            Some(name) if name != client.user && name != "postgres" => {
                let names: Vec<_> = config.catalogs.keys().map(String::as_str).collect();
                let error = SqlState::InvalidCatalogName.error(format!("database \"{name}\" does not exist"));
                return Err(error.with_hint(format!("A database is a catalog: {}.", names.join(", "))));
            }
            _ => config.default_catalog(),
        };
        let process_id = rand::random_range(1..=i32::MAX);
        Session::new(self.0.clone(), Identity { catalog: catalog.into(), process_id, client, admin, group })
    }
}
