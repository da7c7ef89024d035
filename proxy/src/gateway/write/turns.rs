//! Statements that change a table's rows take turns. Side by side they would rewrite the same files, and all but one
//! would have to start again.

use std::collections::HashMap;
use std::sync::Arc;

use icepilot_lake::TableName;
use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct Turns(parking_lot::Mutex<HashMap<TableName, Arc<Mutex<()>>>>);

impl Turns {
    /// The turn lasts until the guard is dropped.
    pub async fn wait(&self, table: &TableName) -> OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            queues.entry(table.clone()).or_default().clone()
        };
        queue.lock_owned().await
    }
}
