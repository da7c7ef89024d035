//! What someone may see and do outside any session. It is what the system tables would show them.

use std::sync::Arc;

use icepilot_access::Principal;
use icepilot_lake::{Table, TableName};
use icepilot_protocols::{Client, Protocol};
use icepilot_router::{Breaker, Group, Mode, NamedEngine, Warden};
use icepilot_sql::from_lake;
use icepilot_store::{Incident, Operation};
use icepilot_types::{QueryError, SqlState};

use super::docket::Docket;
use super::request::Request;
use super::settings::Settings;
use super::view::View;
use super::{ContractState, Gateway, Identity, Shared, system};
use crate::checkup::TableHealth;
use crate::config::{Config, Origin};

pub struct Viewer(Request);

impl Gateway {
    /// In their own group, or the one that the selectors give them over `protocol`.
    pub fn viewer(&self, principal: &Principal, protocol: Option<Protocol>) -> Viewer {
        let shared = self.shared();
        let (principal, own) = shared.place(principal);
        let origin = Origin { user: &principal.user, protocol, ..Origin::default() };
        let group = shared.groups.get(shared.config.group_for(&own.name, origin)).unwrap_or(&own).clone();
        Viewer(shared.request_of(principal, group, ""))
    }
}

impl Shared {
    /// For a statement that no client has sent.
    pub(super) fn request_of(self: &Arc<Self>, principal: Arc<Principal>, group: Arc<Group>, sql: &str) -> Request {
        let (settings, catalog) = (Settings::new(&principal.user).into(), self.config.default_catalog().into());
        let client = Client { principal, protocol: Protocol::Internal, database: None, settings: Vec::new() };
        Request {
            shared: self.clone(),
            identity: Arc::new(Identity { client, group, catalog, process_id: 0 }),
            settings,
            view: View::default(),
            variables: None,
            docket: Arc::new(Docket { text: sql.into(), has_masks: self.everyone.has_masks(), ..Docket::default() }),
        }
    }
}

impl Viewer {
    pub fn warden(&self) -> Warden<'_> {
        self.0.warden()
    }

    pub fn config(&self) -> &Config {
        &self.0.shared.config
    }

    pub async fn tables(&self) -> Result<Vec<TableHealth>, QueryError> {
        system::tables::read(self.0.clone()).await
    }

    /// Only of one that they may read whole.
    pub async fn table(&self, name: &str) -> Result<(Arc<Table>, TableHealth), QueryError> {
        let missing = || SqlState::UndefinedTable.error(format!("table \"{name}\" does not exist"));
        let parsed = TableName::parse(name).ok_or_else(|| missing().with_hint("Give catalog.namespace.table."))?;
        if !self.warden().may_read(&parsed) || !self.warden().sees_whole(name) {
            let error = SqlState::InsufficientPrivilege.error(format!("permission denied for \"{name}\""));
            return Err(error.with_hint("Its layout is shown to those who may read all its rows and columns."));
        }
        let table =
            self.0.shared.lake.table(&parsed).await.map_err(|error| self.warden().conceal(from_lake(&error)))?;
        Ok((table, system::tables::of(&self.0, vec![parsed]).await.pop().ok_or_else(missing)?))
    }

    /// The gate runs no statement that a guard could shape or hold, and its answer tells whether a row is as guessed.
    pub async fn may_ingest(&self, table: &TableName) -> Result<(), QueryError> {
        let (warden, acts) = (self.warden(), [(icepilot_access::Operation::Insert, table.to_string())]);
        let (guards, insert) = (warden.guards, acts[0].0);
        if let Some(refusal) =
            guards.read_only(Mode::Enforce, "ingest").or_else(|| guards.branch_only(Mode::Enforce, "ingest"))
        {
            return Err(refusal);
        } else if let Some(rule) = guards.set.approval_rule(Mode::Enforce, &acts, 0) {
            return Err(
                SqlState::InsufficientPrivilege.error(format!("the gate can't wait for the approval of {rule}"))
            );
        }
        self.0.may_redefine(insert, table).await?;
        match warden.rights.columns(insert, &acts[0].1).are_all() {
            true => Ok(()),
            false => Err(SqlState::InsufficientPrivilege.error(format!("some columns of \"{table}\" are denied"))),
        }
    }

    /// Those of the tables that they may read whole.
    pub async fn contracts(&self) -> Vec<ContractState> {
        system::contracts::states(&self.0).await
    }

    pub fn operation(&self, operation: Operation) -> Option<Operation> {
        system::operations::shown(&self.0, operation)
    }

    /// With the size of its whole blast radius.
    pub fn incident(&self, incident: Incident) -> Option<(Incident, usize)> {
        system::incidents::shown(&self.0, incident)
    }

    pub fn engines(&self) -> Vec<(NamedEngine, Breaker)> {
        system::engines::read(&self.0)
    }
}
