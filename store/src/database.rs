//! The database file, its schema's versions, and how values are kept in its columns.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteRow};
use sqlx::{Connection, Executor, Row, Sqlite, Transaction};

use crate::AuditKey;

/// The schema's version is the number of these that have run. Add to the end, and never edit one.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/1_queries_and_operations.sql"),
    include_str!("migrations/2_lessons.sql"),
    include_str!("migrations/3_guardrails.sql"),
    include_str!("migrations/4_maintenance.sql"),
    include_str!("migrations/5_statements.sql"),
    include_str!("migrations/6_incidents.sql"),
];

#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) pool: SqlitePool,
    pub(crate) key: AuditKey,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("could not open the store \"{}\": {cause}", path.display())]
    Open { path: PathBuf, cause: sqlx::Error },
    #[error(
        "the store \"{}\" has schema version {found}, and this icepilot knows only up to {known}: run a newer icepilot",
        path.display()
    )]
    NewerVersion { path: PathBuf, found: u32, known: u32 },
    #[error("the store failed: {0}")]
    Database(#[from] sqlx::Error),
}

impl Store {
    /// Creates the file if it is absent, and brings its schema up to date.
    pub async fn open(path: &Path, key: AuditKey) -> Result<Self, StoreError> {
        let failed = |cause| StoreError::Open { path: path.into(), cause };
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .busy_timeout(Duration::from_secs(10));
        // A `begin_write` that is dropped halfway has the write lock and nothing to roll it back. Closing does that.
        let pool = SqlitePoolOptions::new()
            .after_release(|connection, _| Box::pin(async move { Ok(!connection.is_in_transaction()) }));
        let pool = pool.max_connections(4).connect_with(options).await.map_err(failed)?;
        let store = Self { pool, key };
        let (found, known) = (store.migrate().await.map_err(failed)?, MIGRATIONS.len() as u32);
        if found > known {
            return Err(StoreError::NewerVersion { path: path.into(), found, known });
        }
        Ok(store)
    }

    /// Takes the write lock at once. SQLite fails, rather than waits, when a reader later turns into a writer.
    pub(crate) async fn begin_write(&self) -> sqlx::Result<Transaction<'static, Sqlite>> {
        self.pool.begin_with("BEGIN IMMEDIATE").await
    }

    /// Returns the version that it found.
    async fn migrate(&self) -> sqlx::Result<u32> {
        let mut transaction = self.begin_write().await?;
        let found: u32 = sqlx::query_scalar("PRAGMA user_version").fetch_one(&mut *transaction).await?;
        for (version, migration) in (1..).zip(MIGRATIONS).skip(found as usize) {
            transaction.execute(format!("{migration} PRAGMA user_version = {version};").as_str()).await?;
        }
        transaction.commit().await?;
        Ok(found)
    }
}

/// SQLite's integers are signed.
pub(crate) fn integer(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn to_json(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|cause| sqlx::Error::Encode(cause.into()))
}

/// NULL reads as JSON's `null`.
pub(crate) fn json<T: DeserializeOwned>(row: &SqliteRow, column: &str) -> sqlx::Result<T> {
    let text: Option<&str> = row.try_get(column)?;
    serde_json::from_str(text.unwrap_or("null")).map_err(|cause| sqlx::Error::Decode(cause.into()))
}

pub(crate) fn variant<T: FromStr<Err = strum::ParseError>>(row: &SqliteRow, column: &str) -> sqlx::Result<T> {
    row.try_get::<&str, _>(column)?.parse().map_err(|cause: strum::ParseError| sqlx::Error::Decode(cause.into()))
}

pub(crate) fn time(micros: i64) -> sqlx::Result<DateTime<Utc>> {
    DateTime::from_timestamp_micros(micros).ok_or_else(|| sqlx::Error::Decode("a time is out of range".into()))
}

pub(crate) fn optional_time(row: &SqliteRow, column: &str) -> sqlx::Result<Option<DateTime<Utc>>> {
    row.try_get::<Option<i64>, _>(column)?.map(time).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_newer_schema_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        Store::open(&path, AuditKey::new(b"key"))
            .await
            .unwrap()
            .pool
            .execute("PRAGMA user_version = 99")
            .await
            .unwrap();
        let error = Store::open(&path, AuditKey::new(b"key")).await.unwrap_err();
        assert!(matches!(error, StoreError::NewerVersion { found: 99, .. }), "{error}");
    }

    #[tokio::test]
    async fn a_store_of_an_earlier_version_keeps_its_queries() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let old = SqlitePool::connect_with(SqliteConnectOptions::new().filename(&path).create_if_missing(true));
        let query = "INSERT INTO queries VALUES (1, 0, 'ana', 'g', 'mysql', 'SELECT 1', NULL, NULL, 'ok', NULL, NULL, 1, 1, 0, 0, '[]');";
        let script = format!("{} {query} PRAGMA user_version = 2;", MIGRATIONS[..2].concat());
        old.await.unwrap().execute(script.as_str()).await.unwrap();
        let queries = Store::open(&path, AuditKey::new(b"key")).await.unwrap().queries(None, 0, 10).await.unwrap();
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
            .execute(format!("{} {row} PRAGMA user_version = 3;", MIGRATIONS[..3].concat()).as_str())
            .await
            .unwrap();
        let store = Store::open(&path, AuditKey::new(b"key")).await.unwrap();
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
        let script = format!("{} {row} PRAGMA user_version = 4;", MIGRATIONS[..4].concat());
        old.await.unwrap().execute(script.as_str()).await.unwrap();
        let store = Store::open(&path, AuditKey::new(b"key")).await.unwrap();
        let intent = store.intents().await.unwrap().remove(0);
        assert_eq!((intent.wish.priority, intent.attempts, intent.approval_id), (2, 3, Some(4)));
        assert_eq!(store.enqueue(&intent.wish, Utc::now()).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_write_that_is_dropped_at_any_point_leaves_the_store_unlocked() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store.db"), AuditKey::new(b"key")).await.unwrap();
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
        assert!(Store::open(&path, AuditKey::new(b"key")).await.unwrap_err().to_string().contains("notes.txt"));
    }
}
