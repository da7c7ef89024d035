//! SQLite or PostgreSQL, behind one dialect of SQL that both take.
//!
//! Both are written under one lock, so a transaction sees no other's changes halfway, and ids are in the order of commits.

mod query;
mod row;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sqlx::postgres::{PgConnectOptions, PgPool, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions};
use sqlx::{ConnectOptions, Connection, Executor};
use tokio::sync::watch;

use crate::AuditKey;
use crate::migrations::{self, VERSION};
pub(crate) use query::{Query, Value, insert_rows, sql, to_json, values, without_nul};
pub(crate) use row::Row;

/// For a connection, or the lock.
const PATIENCE: Duration = Duration::from_secs(10);

/// It is shown without the parts of a URL that may hold a password.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    File(PathBuf),
    /// By its `postgresql://` URL. Replicas share it.
    Postgres(String),
}

#[derive(Clone, Debug)]
pub struct Store {
    pool: Pool,
    pub(crate) key: AuditKey,
    is_down: watch::Sender<bool>,
}

#[derive(Clone, Debug)]
enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// Dropping it rolls it back.
pub(crate) enum Transaction {
    Sqlite(sqlx::Transaction<'static, sqlx::Sqlite>),
    Postgres(sqlx::Transaction<'static, sqlx::Postgres>),
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Serving,
    /// A SQLite file that needs no log beside it, not even to be read.
    Backup,
    Reading,
}

/// In SQLite they are the same one.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    State,
    /// Of the query log, which would otherwise keep changes waiting.
    Telemetry,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("could not open the store \"{location}\": {cause}")]
    Open { location: String, cause: sqlx::Error },
    #[error(
        "the store \"{location}\" has schema version {found}, and this icepilot knows only up to {VERSION}: \
         run a newer icepilot"
    )]
    NewerVersion { location: String, found: u32 },
    #[error("the store failed: {0}")]
    Database(#[from] sqlx::Error),
}

impl Store {
    /// Creates what is absent, and brings the schema up to date.
    pub async fn open(location: &Location, key: AuditKey) -> Result<Self, StoreError> {
        Self::open_for(Purpose::Serving, location, key).await
    }

    pub(crate) async fn open_for(purpose: Purpose, location: &Location, key: AuditKey) -> Result<Self, StoreError> {
        let opened = async {
            let store = Self::connect(location, key, purpose).await?;
            store.migrate().await.map(|found| (store, found))
        };
        let (store, found) = opened.await.map_err(|cause| location.failure(cause))?;
        location.check_version(found).map(|_| store)
    }

    /// The version of its schema, or zero if it has none. Changes nothing.
    pub async fn probe(location: &Location) -> Result<u32, StoreError> {
        let found = async {
            let store = Self::connect(location, AuditKey::new(&[]), Purpose::Reading).await?;
            migrations::version(&mut store.begin_read().await?).await
        };
        location.check_version(found.await.map_err(|cause| location.failure(cause))?)
    }

    pub(crate) async fn connect(location: &Location, key: AuditKey, purpose: Purpose) -> sqlx::Result<Self> {
        let pool = match location {
            Location::File(path) => {
                let options = SqliteConnectOptions::new().filename(path).busy_timeout(PATIENCE);
                let options = match purpose {
                    Purpose::Serving => options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal),
                    Purpose::Backup => options.journal_mode(SqliteJournalMode::Delete),
                    Purpose::Reading => options.read_only(true),
                };
                Pool::Sqlite(SqlitePoolOptions::new().max_connections(4).connect_with(options).await?)
            }
            Location::Postgres(url) => {
                let options = url.parse::<PgConnectOptions>()?.application_name("icepilot").disable_statement_logging();
                // A pool would try again until its time is up, and then say only that.
                query::within(PATIENCE, options.connect()).await?.close().await?;
                let pool = PgPoolOptions::new().max_connections(16).acquire_timeout(PATIENCE);
                Pool::Postgres(pool.connect_lazy_with(options))
            }
        };
        Ok(Self { pool, key, is_down: watch::Sender::new(false) })
    }

    /// Whether other servers may be using it.
    pub fn is_shared(&self) -> bool {
        matches!(self.pool, Pool::Postgres(_))
    }

    pub fn is_down(&self) -> bool {
        *self.is_down.borrow()
    }

    /// While it is, every call fails at once. Whoever says so must go on trying, through [`Self::apart`].
    pub fn set_down(&self, is_down: bool) {
        self.is_down.send_replace(is_down);
    }

    /// The same store, by a connection that no other work can take.
    pub fn apart(&self) -> Self {
        let pool = match &self.pool {
            Pool::Sqlite(_) => self.pool.clone(),
            Pool::Postgres(pool) => {
                let address = PgConnectOptions::clone(&pool.connect_options());
                Pool::Postgres(pool.options().clone().max_connections(1).connect_lazy_with(address))
            }
        };
        Self { pool, key: self.key.clone(), is_down: watch::Sender::new(false) }
    }

    pub(crate) async fn close(self) {
        match self.pool {
            Pool::Sqlite(pool) => pool.close().await,
            Pool::Postgres(pool) => pool.close().await,
        }
    }

    pub(crate) async fn begin_write(&self) -> sqlx::Result<Transaction> {
        self.begin_under(Lock::State).await
    }

    pub(crate) async fn begin_under(&self, lock: Lock) -> sqlx::Result<Transaction> {
        // SQLite fails, rather than waits, when a reader later turns into a writer.
        let mut transaction = self.begin("BEGIN IMMEDIATE", "BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        if self.is_shared() {
            // A replica that freezes with the lock loses it before the others give up.
            let script = format!(
                "SET LOCAL lock_timeout = '10s'; SET LOCAL idle_in_transaction_session_timeout = '8s';
                 SELECT pg_advisory_xact_lock(hashtext('icepilot ' || current_schema()), {})",
                lock as u8
            );
            query::within(2 * PATIENCE, transaction.run_script(&script)).await?;
        }
        Ok(transaction)
    }

    /// It sees the store as of one moment, and keeps nobody waiting.
    pub(crate) async fn begin_read(&self) -> sqlx::Result<Transaction> {
        self.begin("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    async fn begin(&self, in_sqlite: &'static str, in_postgres: &'static str) -> sqlx::Result<Transaction> {
        let pool = self.pool.clone();
        // As a task: dropped halfway, it would leave a connection in a transaction that nothing ends.
        let begin = async move {
            match pool {
                Pool::Sqlite(pool) => pool.begin_with(in_sqlite).await.map(Transaction::Sqlite),
                Pool::Postgres(pool) => pool.begin_with(in_postgres).await.map(Transaction::Postgres),
            }
        };
        let begun = async { tokio::spawn(begin).await.map_err(|_| sqlx::Error::WorkerCrashed)? };
        query::within(3 * PATIENCE, self.unless_down(begun)).await
    }

    /// A pool tries to connect until its time is up, long after the store is known to be down.
    async fn unless_down<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        let mut state = self.is_down.subscribe();
        let down = async { drop(state.wait_for(|is_down| *is_down).await) };
        tokio::select! {
            biased;
            () = down => Err(std::io::Error::other("it is down").into()),
            outcome = work => outcome,
        }
    }
}

impl Transaction {
    pub async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(transaction) => transaction.commit().await,
            Self::Postgres(transaction) => query::within(3 * PATIENCE, transaction.commit()).await,
        }
    }

    /// Several statements, for as long as they take.
    pub async fn run_script(&mut self, script: &str) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(transaction) => transaction.execute(script).await.map(drop),
            Self::Postgres(transaction) => transaction.execute(script).await.map(drop),
        }
    }

    /// For more rows than memory should hold.
    pub fn stream<'a>(&'a mut self, query: &'a str) -> BoxStream<'a, sqlx::Result<Row>> {
        match self {
            Self::Sqlite(transaction) => transaction.fetch(sqlx::query(query)).map_ok(Row::Sqlite).boxed(),
            Self::Postgres(transaction) => transaction.fetch(sqlx::query(query)).map_ok(Row::Postgres).boxed(),
        }
    }
}

impl StoreError {
    /// Whether the database could not be reached at all.
    pub fn is_outage(&self) -> bool {
        let (Self::Open { cause, .. } | Self::Database(cause)) = self else { return false };
        matches!(cause, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut)
    }
}

impl Location {
    pub(crate) fn failure(&self, cause: sqlx::Error) -> StoreError {
        StoreError::Open { location: self.to_string(), cause }
    }

    fn check_version(&self, found: u32) -> Result<u32, StoreError> {
        if found > VERSION { Err(StoreError::NewerVersion { location: self.to_string(), found }) } else { Ok(found) }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Postgres(url) => match url.parse::<PgConnectOptions>() {
                Ok(it) => {
                    write!(f, "postgresql://{}:{}/{}", it.get_host(), it.get_port(), it.get_database().unwrap_or(""))
                }
                Err(_) => f.write_str("postgresql://…"),
            },
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
impl Store {
    pub(crate) async fn temporary() -> (tempfile::TempDir, Self) {
        let folder = tempfile::tempdir().unwrap();
        let store = Self::open(&Location::File(folder.path().join("store.db")), AuditKey::new(b"key")).await;
        (folder, store.unwrap())
    }
}
