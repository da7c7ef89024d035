//! Where a statement meets its guards, and where a change is put on record before it happens.

use std::collections::BTreeSet;
use std::sync::Arc;

use icepilot_access::Operation;
use icepilot_lake::{Outline, Table, TableName};
use icepilot_router::{Act, Warden};
use icepilot_sql::{HashKey, Restriction, Restrictions, from_lake};
use icepilot_store::{Event, EventKind};
use icepilot_types::{QueryError, SqlState};

use super::request::Request;
use super::{Identity, system};

impl Request {
    pub fn warden(&self) -> Warden<'_> {
        self.identity.warden()
    }

    /// Whether the user may learn if there is such a table.
    pub fn knows(&self, name: &TableName) -> bool {
        self.warden().rights.knows(&name.to_string())
    }

    /// Whose history the user may see. `None` is everyone's.
    pub fn only_user(&self) -> Option<String> {
        (!self.warden().rights.sees_everyone()).then(|| self.identity.user().into())
    }

    /// For a change to an existing table or view as a whole.
    pub async fn may_redefine(&self, operation: Operation, name: &TableName) -> Result<(), QueryError> {
        let warden = self.warden();
        warden.may(operation, name)?;
        match self.latest_outline(name).await {
            Ok(outline) => warden.check_unrestricted(name, outline.as_deref()),
            // A broken table can still be dropped, by whoever it has nothing to hide from.
            Err(_) if !warden.guards.set.masks_tags() => warden.check_unrestricted(name, None),
            Err(error) => Err(error),
        }
    }

    /// Before a commit of what `writer` was allowed to stage, perhaps under an earlier config.
    pub fn check_unchanged(&self, writer: &Identity) -> Result<(), QueryError> {
        let (principal, groups) = (self.identity.principal(), &self.shared.groups);
        principal.check()?;
        let guards = groups.get(&writer.group.name).map(|group| &group.guards.set);
        let is_own = Arc::ptr_eq(&writer.client.principal, &self.identity.client.principal)
            || writer.group.guards.set.is_as_strict_as(&self.identity.group.guards.set);
        if principal.standing == writer.principal().standing && guards == Some(&writer.group.guards.set) && is_own {
            return Ok(());
        }
        let error = SqlState::SerializationFailure.error("the user's rights or guards changed during the transaction");
        Err(error.with_hint("Nothing was committed. Run the transaction again."))
    }

    /// For tables that a transaction read earlier, and would go on reading with the tags that they had then.
    pub async fn check_tags(&self, pinned: &[Arc<Table>]) -> Result<(), QueryError> {
        for table in pinned {
            let now = self.shared.lake.outline(table.name()).await.map_err(|error| from_lake(&error))?;
            if now.is_some_and(|now| now.tags.iter().any(|tag| !table.outline().tags.contains(tag))) {
                let message = format!("a column of \"{}\" was tagged since the transaction read it", table.name());
                return Err(SqlState::SerializationFailure.error(message).with_hint("Run the transaction again."));
            }
        }
        Ok(())
    }

    pub async fn latest_outline(&self, name: &TableName) -> Result<Option<Arc<Outline>>, QueryError> {
        let catalog = self.shared.lake.catalog(&name.catalog).map_err(|error| from_lake(&error))?;
        catalog.outline(name, std::time::Duration::ZERO).await.map_err(|error| from_lake(&error))
    }

    /// The last steps before a change that no query makes: its approval, if it needs one, and its record.
    pub async fn clear(&self, command: &str, acts: &[Act]) -> Result<(), QueryError> {
        self.await_approval_of_tables(command, acts).await?;
        let names: BTreeSet<_> = acts.iter().map(|(_, name)| name.trim_end_matches('.')).collect();
        self.record_change(command, names).await
    }

    /// The change must not happen if this fails.
    pub async fn record_change(
        &self,
        what: &str,
        tables: impl IntoIterator<Item = impl ToString> + Send,
    ) -> Result<(), QueryError> {
        let (principal, docket) = (self.identity.principal(), &self.docket);
        principal.check()?;
        let approval = docket.approval_id().map(|id| format!(", with approval {id}")).unwrap_or_default();
        let detail = format!("{what}, by {} over {}{approval}", principal.method, self.identity.client.protocol.name());
        let tables: Vec<_> = tables.into_iter().map(|name| name.to_string()).collect();
        let event = Event::new(EventKind::Write, detail).by(&principal.user).on(&tables).with_sql(docket.stored_sql());
        self.shared.store.audit(&[event]).await.map_err(|error| {
            tracing::error!(%error, "could not write to the audit chain");
            let error = SqlState::IoError.error("nothing was changed, as the audit record could not be written");
            error.with_hint("The server's log has the cause.")
        })?;
        *docket.audited.lock() = Some(tables);
        Ok(())
    }

    /// Fails unless the user may learn of at least one of the tables that a name can mean.
    pub fn check_known(&self, meanings: &[TableName]) -> Result<(), QueryError> {
        let is_public = |name: &TableName| system::is_reserved(&name.namespace);
        let in_lake: Vec<_> = meanings.iter().filter(|name| !is_public(name)).collect();
        match in_lake.first() {
            Some(first) if !in_lake.iter().any(|name| self.knows(name)) => {
                let error = SqlState::InsufficientPrivilege.error(format!("permission denied for \"{first}\""));
                Err(error.with_hint("It may not exist. icepilot.tables lists those that can be read."))
            }
            _ => Ok(()),
        }
    }
}

impl Restrictions for Request {
    fn of(&self, table: &Table) -> Result<Restriction, QueryError> {
        self.warden().restriction(table.name(), table.outline())
    }

    fn check_readable(&self, table: &TableName) -> Result<(), QueryError> {
        self.warden().may(Operation::Select, table)
    }

    fn check_missing(&self, meanings: &[TableName]) -> Result<(), QueryError> {
        self.check_known(meanings)
    }

    fn hash_key(&self) -> &HashKey {
        &self.identity.group.guards.hash_key
    }
}
