//! An operation's claim on parts of a table, renewed for as long as it lasts.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use icepilot_lake::{LiveFile, TableName};
use icepilot_store::{Holder, OperationKind, Store, StoreError};
use tokio_util::task::AbortOnDropHandle;

use crate::Control;

const LASTS: Duration = Duration::from_secs(30);
/// Often, because progress is stored with it.
const RENEW_EVERY: Duration = Duration::from_secs(1);

pub(crate) type Scopes = BTreeSet<String>;

pub(super) struct Lease {
    store: Store,
    table_name: String,
    operation_id: String,
    holder: Holder,
    scopes: Scopes,
    _renewal: AbortOnDropHandle<()>,
}

/// `None` where only a plan tells, as it does a rewrite's partitions.
pub(crate) fn scope_of(kind: OperationKind) -> Option<&'static str> {
    match kind {
        OperationKind::Rollback | OperationKind::Expire => Some("snapshots"),
        OperationKind::Orphans | OperationKind::Manifests | OperationKind::Statistics => Some(kind.into()),
        OperationKind::Compact | OperationKind::Sort | OperationKind::PositionDeletes => None,
    }
}

/// Hashed, since a partition's values may be masked ones.
pub(crate) fn partitions_of(files: &[Arc<LiveFile>]) -> Scopes {
    let scope = |file: &Arc<LiveFile>| {
        let mut hasher = DefaultHasher::new();
        file.partition().hash(&mut hasher);
        format!("partition {:x}", hasher.finish())
    };
    let scopes: Scopes = files.iter().map(scope).collect();
    if scopes.is_empty() { ["dangling deletes".into()].into() } else { scopes }
}

impl Lease {
    /// It covers nothing yet.
    pub fn new(store: &Store, table: &TableName, operation_id: &str, holder: &Holder, control: &Control) -> Self {
        let (renewing, id, control) = (store.clone(), operation_id.to_owned(), control.clone());
        let renewal = tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                if let Err(error) = renewing.renew_lease(&id, control.progress(), Utc::now() + LASTS).await {
                    tracing::warn!(%error, "could not renew a lease");
                }
            }
        });
        let (store, table_name, operation_id) = (store.clone(), table.to_string(), operation_id.into());
        Self {
            store,
            table_name,
            operation_id,
            holder: holder.clone(),
            scopes: Scopes::new(),
            _renewal: AbortOnDropHandle::new(renewal),
        }
    }

    pub fn covers(&self, scopes: &Scopes) -> bool {
        self.scopes.is_superset(scopes)
    }

    /// Says whether they were free.
    pub async fn extend(&mut self, scopes: Scopes) -> Result<bool, StoreError> {
        self.scopes.extend(scopes);
        let (all, now) = (Vec::from_iter(self.scopes.clone()), Utc::now());
        self.store.take_lease((&self.table_name, &all), (&self.operation_id, &self.holder), (now, now + LASTS)).await
    }

    pub async fn release(self) {
        if !self.scopes.is_empty()
            && let Err(error) = self.store.release_lease(&self.operation_id).await
        {
            tracing::warn!(%error, "could not release a lease, which will expire instead");
        }
    }
}
