//! One rewrite of a table at a time. Two would race for the same files, and one's work would be thrown away.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use icepilot_lake::TableName;
use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub(crate) struct Turns {
    tables: Mutex<HashMap<TableName, Arc<tokio::sync::Mutex<()>>>>,
}

/// Ends when it is dropped.
pub(crate) type Turn = OwnedMutexGuard<()>;

impl Turns {
    pub async fn wait_for(&self, table: &TableName) -> Turn {
        self.lock_of(table).lock_owned().await
    }

    pub fn take_if_free(&self, table: &TableName) -> Option<Turn> {
        self.lock_of(table).try_lock_owned().ok()
    }

    fn lock_of(&self, table: &TableName) -> Arc<tokio::sync::Mutex<()>> {
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        tables.retain(|_, lock| Arc::strong_count(lock) > 1);
        tables.entry(table.clone()).or_default().clone()
    }
}
