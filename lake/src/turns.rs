//! Taking turns at a table. Of several writers that race for it only one can win, and the others' work is wasted.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::TableName;

#[derive(Default)]
pub struct Turns(parking_lot::Mutex<HashMap<TableName, Arc<Mutex<()>>>>);

/// Ends when it is dropped.
pub type Turn = OwnedMutexGuard<()>;

impl Turns {
    pub async fn wait_for(&self, table: &TableName) -> Turn {
        self.line(table).lock_owned().await
    }

    pub fn take_if_free(&self, table: &TableName) -> Option<Turn> {
        self.line(table).try_lock_owned().ok()
    }

    fn line(&self, table: &TableName) -> Arc<Mutex<()>> {
        let mut lines = self.0.lock();
        lines.retain(|_, line| Arc::strong_count(line) > 1);
        lines.entry(table.clone()).or_default().clone()
    }
}
