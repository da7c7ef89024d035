//! A statement's place in the queue, from before it writes a file until it has committed or given up.

use std::time::Duration;

use chrono::Utc;
use icepilot_lake::{TableName, Urgency};
use icepilot_store::{Statement, StatementKind, Store, StoreError};

use crate::{MaintenanceError, Procedures};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The places of a statement, or of all those of a transaction. Dropping it gives them up.
#[derive(Default)]
pub struct Places {
    store: Option<Store>,
    ids: Vec<i64>,
}

impl Procedures {
    /// The statement's files must have `operation_id` in their names, so that a recovery can find them.
    pub async fn enqueue(
        &self,
        (table, kind): (&TableName, StatementKind),
        user: &str,
        operation_id: &str,
    ) -> Result<Places, MaintenanceError> {
        let statement = Statement {
            table: table.parts(),
            kind,
            priority: urgency_of(kind) as u8,
            requested_by: user.into(),
            operation_id: operation_id.into(),
            queued_at: Utc::now(),
            is_committing: false,
        };
        // As a task, which gives the place up again if nobody waits for it any more.
        let (store, holder) = (self.runner.store.clone(), self.runner.setup.holder.clone());
        let enqueue = async move {
            Ok(Places { ids: vec![store.enqueue_statement(&statement, &holder).await?], store: Some(store) })
        };
        tokio::spawn(enqueue).await.map_err(|_| MaintenanceError::Interrupted)?
    }
}

pub fn urgency_of(kind: StatementKind) -> Urgency {
    match kind {
        StatementKind::Delete => Urgency::Erasure,
        StatementKind::Insert | StatementKind::Update | StatementKind::Merge => Urgency::Ingestion,
        StatementKind::Call => Urgency::Optimization,
    }
}

impl Places {
    pub fn append(&mut self, mut later: Self) {
        self.store = self.store.take().or(later.store.take());
        self.ids.append(&mut later.ids);
    }

    /// No commit may be sent unless this says yes.
    pub async fn begin_commit(&self) -> Result<bool, StoreError> {
        let Some(store) = &self.store else { return Ok(true) };
        store.mark_statements_committing(&self.ids).await
    }

    pub async fn leave(mut self) {
        if let Some(store) = &self.store
            && store.end_statements(&self.ids).await.is_ok()
        {
            self.store = None;
        }
    }
}

impl Drop for Places {
    fn drop(&mut self) {
        if let (Some(store), Ok(runtime)) = (self.store.take(), tokio::runtime::Handle::try_current()) {
            let ids = std::mem::take(&mut self.ids);
            runtime.spawn(async move {
                while store.end_statements(&ids).await.is_err() {
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            });
        }
    }
}
