//! What stands behind every listener: logins, sessions, and the steps from a statement to its rows.

mod approval;
mod call;
mod describe;
mod docket;
mod explain;
mod generation;
mod groups;
mod guards;
mod host;
mod lineage;
mod mysql;
mod native;
mod plans;
mod reconfigure;
mod record;
mod replay;
mod request;
mod resolve;
mod running;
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
mod viewer;
mod write;

use std::sync::Arc;

use icepilot_access::{Logins, Principal, TOKEN_USER, without_keys};
use icepilot_ingest::Gates;
use icepilot_lake::Lake;
use icepilot_maintenance::Procedures;
use icepilot_protocols::{Backend, Client, Protocol, Relay, Tls};
use icepilot_router::{Budgets, Group, NamedEngine, Warden};
use icepilot_store::{AuditLog, Event, EventKind, QueryLog, Store};
use icepilot_types::{QueryError, SqlState};
use tokio::sync::watch;

use crate::config::Config;
use crate::replicas::Replicas;
pub use approval::Approvals;
pub use generation::Services;
use generation::Shared;
pub use replay::Replayed;
pub use running::{Running, RunningQuery};
use session::Session;
pub use system::{ContractState, engine_status, store_failure};
pub use viewer::Viewer;

/// Clones are the same gateway.
#[derive(Clone)]
pub struct Gateway {
    current: watch::Sender<Arc<Shared>>,
}

/// Who runs a statement. The session's settings may choose another group, but none with weaker guards than the user's.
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
    pub async fn new(config: Config, services: Services) -> anyhow::Result<Self> {
        record::describe_metrics();
        let gateway = Self { current: watch::Sender::new(Shared::first(config, services).await?) };
        reconfigure::publish(&gateway.shared());
        Ok(gateway)
    }

    /// As it is now.
    pub fn config(&self) -> Arc<Config> {
        self.shared().config.clone()
    }

    /// It is told of each later config.
    pub fn configs(&self) -> watch::Receiver<Arc<Config>> {
        self.shared().configs.subscribe()
    }

    pub fn engines(&self) -> Vec<NamedEngine> {
        self.shared().engines.clone()
    }

    pub fn procedures(&self) -> Procedures {
        self.shared().procedures.clone()
    }

    pub fn gates(&self) -> Arc<Gates> {
        self.shared().gates.clone()
    }

    pub fn budgets(&self) -> Arc<Budgets> {
        self.shared().budgets.clone()
    }

    pub fn lake(&self) -> Arc<Lake> {
        self.shared().lake.clone()
    }

    pub fn store(&self) -> Store {
        self.shared().store.clone()
    }

    pub fn log(&self) -> QueryLog {
        self.shared().log.clone()
    }

    pub fn audit(&self) -> AuditLog {
        self.shared().audit.clone()
    }

    pub fn running(&self) -> Arc<Running> {
        self.shared().running.clone()
    }

    pub fn replicas(&self) -> Arc<Replicas> {
        self.shared().replicas.clone()
    }

    /// Before the server ends: all that is on its way to the store or to a collector.
    pub async fn flush(&self) {
        let shared = self.shared();
        tokio::join!(shared.log.flush(), shared.audit.flush(), shared.traces.finish());
    }

    /// For a request that is no statement.
    pub fn note_refusal(&self, principal: &Principal, protocol: &str, message: &str) {
        let detail = format!("{}, over {protocol}", without_keys(message.trim_end_matches('.')));
        self.audit().record(Event::new(EventKind::Refusal, detail).by(&principal.user));
    }

    fn shared(&self) -> Arc<Shared> {
        self.current.borrow().clone()
    }
}

impl Backend for Gateway {
    type Session = Session;

    fn logins(&self) -> Arc<Logins> {
        self.shared().logins.clone()
    }

    fn tls(&self) -> Option<Tls> {
        self.shared().config.tls.clone()
    }

    fn relay(&self) -> Option<Relay> {
        self.shared().replicas.relay()
    }

    fn open(&self, client: Client) -> Result<Session, QueryError> {
        let shared = self.shared();
        if shared.running.is_draining() {
            let state =
                if client.protocol == Protocol::Mysql { SqlState::AdminShutdown } else { SqlState::CannotConnectNow };
            return Err(state.error("the server is shutting down"));
        }
        // The config may have changed during the login.
        let (config, (principal, group)) = (&shared.config, shared.place(&client.principal));
        principal.check()?;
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
        let identity = Identity { catalog: catalog.into(), process_id, client: Client { principal, ..client }, group };
        Session::new(self.clone(), shared, identity)
    }
}
