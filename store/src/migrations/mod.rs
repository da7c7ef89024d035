//! The schema's versions. Add one to the end of both lists, and never edit one.

use crate::Store;
use crate::database::{Transaction, sql};

pub const VERSION: u32 = SQLITE.len() as u32;

const SQLITE: &[&str] = &[
    include_str!("sqlite/1_queries_and_operations.sql"),
    include_str!("sqlite/2_lessons.sql"),
    include_str!("sqlite/3_guardrails.sql"),
    include_str!("sqlite/4_maintenance.sql"),
    include_str!("sqlite/5_statements.sql"),
    include_str!("sqlite/6_incidents.sql"),
    include_str!("sqlite/7_replicas.sql"),
    include_str!("sqlite/8_patches.sql"),
];

const FIRST_IN_POSTGRES: u32 = 7;
const POSTGRES: [&str; (VERSION + 1 - FIRST_IN_POSTGRES) as usize] =
    [include_str!("postgres/7_schema.sql"), include_str!("postgres/8_patches.sql")];

impl Store {
    /// All of the steps or none. Returns the version that it found.
    pub(crate) async fn migrate(&self) -> sqlx::Result<u32> {
        let mut transaction = self.begin_write().await?;
        let found = version(&mut transaction).await?;
        let (steps, first, note) = match transaction {
            Transaction::Sqlite(_) => (SQLITE, 1, "PRAGMA user_version ="),
            Transaction::Postgres(_) => (&POSTGRES[..], FIRST_IN_POSTGRES, "UPDATE schema_version SET version ="),
        };
        for (version, step) in (first..).zip(steps).filter(|(version, _)| *version > found) {
            transaction.run_script(&format!("{step} {note} {version};")).await?;
        }
        transaction.commit().await?;
        Ok(found)
    }
}

/// Zero for a database that holds no store.
pub(crate) async fn version(transaction: &mut Transaction) -> sqlx::Result<u32> {
    let found: i64 = match transaction {
        Transaction::Sqlite(_) => sql!("PRAGMA user_version").value(transaction).await?,
        Transaction::Postgres(_) => {
            let exists = sql!(
                "SELECT count(*) > 0 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'schema_version'"
            );
            match exists.value(&mut *transaction).await? {
                true => sql!("SELECT version FROM schema_version").value(transaction).await?,
                false => 0,
            }
        }
    };
    Ok(found.try_into().unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use chrono::Utc;
    use sqlx::Executor;
    use sqlx::sqlite::{SqliteConnectOptions, SqlitePool};

    use super::*;
    use crate::{AuditKey, Location, StoreError};

    async fn open(path: &Path) -> Result<Store, StoreError> {
        Store::open(&Location::File(path.into()), AuditKey::new(b"key")).await
    }

    #[tokio::test]
    async fn a_newer_schema_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        sql!("PRAGMA user_version = 99").run(&open(&path).await.unwrap()).await.unwrap();
        let error = open(&path).await.unwrap_err();
        assert!(matches!(error, StoreError::NewerVersion { found: 99, .. }), "{error}");
    }

    #[tokio::test]
    async fn a_store_of_an_earlier_version_keeps_its_queries() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let old = SqlitePool::connect_with(SqliteConnectOptions::new().filename(&path).create_if_missing(true));
        let query = "INSERT INTO queries VALUES (1, 0, 'ana', 'g', 'mysql', 'SELECT 1', NULL, NULL, 'ok', NULL, NULL, 1, 1, 0, 0, '[]');";
        let script = format!("{} {query} PRAGMA user_version = 2;", SQLITE[..2].concat());
        old.await.unwrap().execute(script.as_str()).await.unwrap();
        let queries = open(&path).await.unwrap().queries(None, 0, 10).await.unwrap();
        assert_eq!((queries[0].1.sql.as_str(), queries[0].1.cost), ("SELECT 1", 0));
    }

    #[tokio::test]
    async fn operations_of_an_earlier_version_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let old = SqlitePool::connect_with(SqliteConnectOptions::new().filename(&path).create_if_missing(true));
        let layout = r#"{"snapshot_id": 1, "files": 2, "bytes": 3, "rows": 4}"#;
        let row = format!(
            "INSERT INTO operations VALUES (1, 'lake.a.b.t', 'sort', 'running', '', '[]', 0, NULL, '{layout}', NULL, NULL);"
        );
        old.await
            .unwrap()
            .execute(format!("{} {row} PRAGMA user_version = 3;", SQLITE[..3].concat()).as_str())
            .await
            .unwrap();
        let store = open(&path).await.unwrap();
        let proposal = store.abandoned_operations(Utc::now()).await.unwrap().remove(0).proposal;
        assert_eq!((proposal.table, proposal.before.rows), (["lake", "a.b", "t"].map(String::from), 4));
    }

    #[tokio::test]
    async fn intents_of_an_earlier_version_are_kept_and_still_merge() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let old = SqlitePool::connect_with(SqliteConnectOptions::new().filename(&path).create_if_missing(true));
        let row =
            r#"INSERT INTO intents VALUES (7, 'a.b.c', '["a","b","c"]', 'compact', 2, 1.5, NULL, 1, 2, 3, 4, 0);"#;
        let script = format!("{} {row} PRAGMA user_version = 4;", SQLITE[..4].concat());
        old.await.unwrap().execute(script.as_str()).await.unwrap();
        let store = open(&path).await.unwrap();
        let intent = store.intents().await.unwrap().remove(0);
        assert_eq!((intent.wish.priority, intent.attempts, intent.approval_id), (2, 3, Some(4)));
        assert_eq!(store.enqueue(&intent.wish, Utc::now()).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_write_that_is_dropped_at_any_point_leaves_the_store_unlocked() {
        let folder = tempfile::tempdir().unwrap();
        let store = open(&folder.path().join("store.db")).await.unwrap();
        for polls in 1..12 {
            let mut write = Box::pin(async { store.begin_write().await?.commit().await });
            for _ in 0..polls {
                if std::future::poll_fn(|context| write.as_mut().poll(context).is_ready().into()).await {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            drop(write);
            store.begin_write().await.unwrap().commit().await.unwrap();
        }
    }

    #[tokio::test]
    async fn a_file_that_is_no_database_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notes.txt");
        std::fs::write(&path, "some text ".repeat(100)).unwrap();
        assert!(open(&path).await.unwrap_err().to_string().contains("notes.txt"));
    }
}
