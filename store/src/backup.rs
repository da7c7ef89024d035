//! A backup is a store in one SQLite file, whichever kind it was made from.

use std::io;
use std::path::{Path, PathBuf};

use futures::TryStreamExt;

use crate::database::{Purpose, Row, Transaction, Value, insert_rows, sql};
use crate::{Location, Store, StoreError};

/// Each after those that it refers to.
const TABLES: [&str; 20] = [
    "approvals",
    "audit",
    "bookmarks",
    "config_sections",
    "config_versions",
    "incidents",
    "incident_steps",
    "incident_tables",
    "intents",
    "jobs",
    "keys",
    "lessons",
    "lineage",
    "notified",
    "operations",
    "patches",
    "policies",
    "queries",
    "filtered_reads",
    "spending",
];
const ROWS_AT_ONCE: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("could not use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{} holds no store", .0.display())]
    NoStore(PathBuf),
    #[error("the store is not empty: it has rows in {0}; restore into a new one")]
    NotEmpty(&'static str),
    #[error("the audit key is not the one that sealed the backup; put the old audit.key in data_dir, or set audit_key")]
    OtherKey,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Store {
    /// As of one moment, while servers go on. The file appears whole or not at all. Returns how many rows it has.
    pub async fn back_up(&self, path: &Path) -> Result<u64, BackupError> {
        let failed = |cause| BackupError::File { path: path.into(), cause };
        if path.symlink_metadata().is_ok() {
            return Err(failed(io::Error::other("it exists already")));
        }
        let folder = std::path::absolute(path).map_err(failed)?.with_file_name("");
        let draft = tempfile::NamedTempFile::new_in(folder).map_err(failed)?;
        let backup = Self::open_for(Purpose::Backup, &Location::File(draft.path().into()), self.key.clone()).await?;
        let rows = copy(self, &backup).await;
        backup.close().await;
        let rows = rows?;
        draft.as_file().sync_all().map_err(failed)?;
        draft.persist_noclobber(path).map_err(|failure| failed(failure.error))?;
        Ok(rows)
    }

    /// All of it or nothing. The backup stays as it is: a copy in `scratch` is what gets migrated.
    pub async fn restore(&self, path: &Path, scratch: &Path) -> Result<u64, BackupError> {
        let location = Location::File(path.into());
        path.metadata().map_err(|cause| BackupError::File { path: path.into(), cause })?;
        if Self::probe(&location).await? == 0 {
            return Err(BackupError::NoStore(path.into()));
        }
        let folder =
            tempfile::tempdir_in(scratch).map_err(|cause| BackupError::File { path: scratch.into(), cause })?;
        let own = folder.path().join("backup.db");
        let copied = async {
            let original = Self::connect(&location, self.key.clone(), Purpose::Reading).await?;
            sql!("VACUUM INTO $1", own.to_string_lossy().into_owned()).run(&original).await
        };
        copied.await.map_err(|cause| location.failure(cause))?;
        let backup = Self::open(&Location::File(own), self.key.clone()).await?;
        if backup.has_own_key().await? { copy(&backup, self).await } else { Err(BackupError::OtherKey) }
    }
}

/// What belongs to running processes stays behind: leases, statements, replicas, messages and the console's sessions.
async fn copy(from: &Store, to: &Store) -> Result<u64, BackupError> {
    let (mut source, mut target, mut rows) = (from.begin_read().await?, to.begin_write().await?, 0);
    if to.is_shared() {
        target.run_script("SET LOCAL idle_in_transaction_session_timeout = 0").await?;
    }
    for table in TABLES {
        if sql!(format!("SELECT EXISTS (SELECT 1 FROM {table})")).value(&mut target).await? {
            return Err(BackupError::NotEmpty(table));
        }
        rows += copy_table(table, &mut source, &mut target).await?;
    }
    target.commit().await?;
    Ok(rows)
}

async fn copy_table(table: &str, source: &mut Transaction, target: &mut Transaction) -> sqlx::Result<u64> {
    // Only PostgreSQL tells a flag from a number.
    let to_postgres = matches!(target, Transaction::Postgres(_));
    let columns = columns(table, if to_postgres { &mut *target } else { &mut *source }).await?;
    let names = Vec::from_iter(columns.iter().map(|(name, _)| name.as_str())).join(", ");
    let condition = if table == "intents" { "operation_id IS NULL" } else { "true" };
    let (select, into) = (format!("SELECT {names} FROM {table} WHERE {condition}"), format!("{table} ({names})"));
    let read = |row: Row| std::future::ready(columns.iter().map(|(name, kind)| value(&row, name, kind)).collect());
    let (mut pages, mut count) = (source.stream(&select).and_then(read).try_chunks(ROWS_AT_ONCE), 0);
    while let Some(page) = pages.try_next().await.map_err(|failure| failure.1)? {
        count += page.len() as u64;
        insert_rows(target, &into, page).await?;
    }
    if to_postgres && columns.iter().any(|(name, kind)| name == "id" && kind == "bigint") {
        target
            .run_script(&format!("SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"))
            .await?;
    }
    Ok(count)
}

/// With their types.
async fn columns(table: &str, transaction: &mut Transaction) -> sqlx::Result<Vec<(String, String)>> {
    let text = match transaction {
        Transaction::Sqlite(_) => "SELECT name, lower(type) AS kind FROM pragma_table_info($1)",
        Transaction::Postgres(_) => {
            "SELECT attname::text AS name, format_type(atttypid, NULL) AS kind FROM pg_attribute
             WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped"
        }
    };
    sql!(text, table).all(transaction, |row| Ok((row.get("name")?, row.get("kind")?))).await
}

fn value(row: &Row, column: &str, kind: &str) -> sqlx::Result<Value<'static>> {
    Ok(match kind {
        "boolean" => Value::Flag(row.get(column)?),
        "integer" | "bigint" => Value::Integer(row.get(column)?),
        "real" | "double precision" => Value::Real(row.get(column)?),
        _ => row.get::<Option<String>>(column)?.into(),
    })
}

impl From<sqlx::Error> for BackupError {
    fn from(cause: sqlx::Error) -> Self {
        Self::Store(cause.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_table_is_forgotten() {
        let (_folder, store) = Store::temporary().await;
        let all = sql!("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name").all(&store, Row::only);
        let left: Vec<String> = all.await.unwrap().into_iter().filter(|it: &String| !TABLES.contains(&&**it)).collect();
        assert_eq!(left, ["console_sessions", "leases", "messages", "replicas", "sqlite_sequence"]);
    }
}
