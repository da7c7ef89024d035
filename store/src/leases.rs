//! Who may work on which part of a table. A lease ends by itself, so a process that has died holds nothing for long.

use std::collections::HashSet;

use chrono::{DateTime, Utc};

use crate::database::{Row, insert_rows, sql, values};
use crate::{Store, StoreError};

/// The process that has a lease, or a statement in the queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder(pub String);

impl Holder {
    /// Of a store that is not shared.
    pub fn only_server() -> Self {
        Self("server".into())
    }

    pub fn command() -> Self {
        Self("command".into())
    }
}

impl Store {
    /// Takes all of `scopes` or, if another operation has one of them, none.
    pub async fn take_lease(
        &self,
        (table_name, scopes): (&str, &[String]),
        (operation_id, Holder(holder)): (&str, &Holder),
        (now, expires_at): (DateTime<Utc>, DateTime<Utc>),
    ) -> Result<bool, StoreError> {
        let mut transaction = self.begin_write().await?;
        let free = sql!("DELETE FROM leases WHERE expires_at <= $1 OR operation_id = $2", now, operation_id);
        free.run(&mut transaction).await?;
        let taken = sql!("SELECT scope FROM leases WHERE table_name = $1", table_name);
        let taken: HashSet<String> = taken.all(&mut transaction, Row::only).await?.into_iter().collect();
        if scopes.iter().any(|scope| taken.contains(scope)) {
            return Ok(false);
        }
        let lease = |scope: &String| values![table_name, scope.clone(), operation_id, holder, expires_at];
        insert_rows(&mut transaction, "leases", scopes.iter().map(lease).collect()).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Also notes how far the operation has come.
    pub async fn renew_lease(&self, operation_id: &str, progress: f64, until: DateTime<Utc>) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        let lease = sql!("UPDATE leases SET expires_at = $1 WHERE operation_id = $2", until, operation_id);
        lease.run(&mut transaction).await?;
        let text = "UPDATE operations SET progress = $1 WHERE status = 'running' AND operation_id = $2";
        sql!(text, progress, operation_id).run(&mut transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn release_lease(&self, operation_id: &str) -> Result<(), StoreError> {
        sql!("DELETE FROM leases WHERE operation_id = $1", operation_id).run(self).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    #[tokio::test]
    async fn a_lease_is_narrow_taken_whole_and_ends_by_itself() {
        let (_folder, store) = Store::temporary().await;
        for (operation, table, scopes, second, expected) in [
            ("first", "t", "ab", 0, true),
            ("second", "t", "cb", 1, false),
            ("third", "t", "c", 2, true),
            ("second", "u", "ab", 3, true),
            ("first", "t", "abd", 4, true),
            ("second", "t", "a", 33, false),
            ("second", "t", "a", 34, true),
        ] {
            let scopes: Vec<_> = scopes.chars().map(String::from).collect();
            let now = DateTime::UNIX_EPOCH + TimeDelta::seconds(second);
            let holder = Holder::only_server();
            let taken = store.take_lease((table, &scopes), (operation, &holder), (now, now + TimeDelta::seconds(30)));
            assert_eq!(taken.await.unwrap(), expected, "{operation} at {second}");
        }
    }
}
