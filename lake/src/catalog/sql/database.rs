//! The catalog's database. Every call ends within [`DEADLINE`], and one that finds the server down says so at once,
//! which is why this isn't `sqlx`'s pool: that retries a refused connection until it times out, and drops the cause.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::any::{AnyArguments, AnyConnectOptions, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, ConnectOptions, Connection, Executor};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 8;
/// It gives up on a lock before we give up on it. The journal mode is left alone: other programs share the file.
const SQLITE_SETUP: &str = "PRAGMA busy_timeout = 9000";
/// A backend that waits for a lock doesn't notice that we have left, and they would pile up.
const POSTGRES_SETUP: &str = "SET statement_timeout = '11s'";
const SQLITE_BUSY: &str = "5";

/// The layout of PyIceberg and of Iceberg's JDBC catalog. Their older one, without `iceberg_type`, is left as it is.
const CREATE_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name)
    );
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key)
    );";
const FIND_TABLES: &str = "SELECT 1 FROM iceberg_tables, iceberg_namespace_properties LIMIT 0";

/// It has no `Debug`, because a URL may hold a password.
#[derive(Clone)]
pub enum Database {
    Sqlite(PathBuf),
    /// By its `postgresql://` URL.
    Postgres(String),
}

pub(super) struct Connections {
    options: AnyConnectOptions,
    /// A SQLite file's path, which SQLite's own errors leave out.
    file: Option<PathBuf>,
    idle: Mutex<Vec<AnyConnection>>,
    turns: Semaphore,
}

pub(super) struct Statement {
    sql: &'static str,
    arguments: Vec<String>,
    must_change_a_row: bool,
}

pub(super) enum Transacted {
    Committed,
    /// Rolled back, because a statement that had to change a row found none.
    Missed,
    RolledBack(String),
    Unknown(String),
}

impl Database {
    /// Whether it lacks the catalog's own tables, which any other use of it makes.
    pub async fn is_blank(&self) -> Result<bool, String> {
        let all = Connections::new(self)?;
        all.in_time(async { Ok(all.options.connect().await?.execute(FIND_TABLES).await.is_err()) }).await
    }
}

impl Statement {
    pub fn new<const N: usize>(sql: &'static str, arguments: [&str; N]) -> Self {
        Self { sql, arguments: arguments.map(String::from).into(), must_change_a_row: false }
    }

    pub fn or_miss(self) -> Self {
        Self { must_change_a_row: true, ..self }
    }

    /// Not kept prepared: another program may add a column meanwhile, or a pooler may stand in between.
    fn query(&self) -> Query<'_, Any, AnyArguments<'_>> {
        self.arguments.iter().fold(sqlx::query(self.sql).persistent(false), |query, text| query.bind(text.as_str()))
    }
}

impl Connections {
    pub fn new(database: &Database) -> Result<Self, String> {
        sqlx::any::install_default_drivers();
        let (url, file) = match database {
            Database::Postgres(url) => (url.clone(), None),
            Database::Sqlite(path) => {
                let path = std::path::absolute(path).map_err(|cause| cause.to_string())?;
                let url = url::Url::from_file_path(&path).map_err(|()| "the path of its database is malformed")?;
                (format!("sqlite://{}?mode=rwc", url.path()), Some(path))
            }
        };
        let options: AnyConnectOptions = url.parse().map_err(|_| "the URL of its database is malformed")?;
        let (idle, turns) = (Mutex::default(), Semaphore::new(MAX_CONNECTIONS));
        Ok(Self { options: options.disable_statement_logging(), file, idle, turns })
    }

    pub async fn rows(&self, statement: Statement) -> Result<Vec<AnyRow>, String> {
        let read = async {
            let _turn = self.turns.acquire().await;
            let mut connection = self.connection().await?;
            let rows = connection.fetch_all(statement.query()).await?;
            self.idle.lock().push(connection);
            Ok(rows)
        };
        self.in_time(read).await
    }

    /// Runs all of `statements` or none. A connection that fails is closed, which rolls its transaction back.
    pub async fn transact(&self, statements: &[Statement]) -> Transacted {
        let prepare = async {
            let turn = self.turns.acquire().await;
            let mut connection = self.connection().await?;
            // SQLite fails, rather than waits, when a reader later turns into a writer.
            connection.execute(if self.file.is_some() { "BEGIN IMMEDIATE" } else { "BEGIN" }).await?;
            for statement in statements {
                if connection.execute(statement.query()).await?.rows_affected() == 0 && statement.must_change_a_row {
                    connection.execute("ROLLBACK").await?;
                    self.idle.lock().push(connection);
                    return Ok(None);
                }
            }
            Ok(Some((connection, turn)))
        };
        let (mut connection, _turn) = match self.in_time(prepare).await {
            Ok(Some(open)) => open,
            Ok(None) => return Transacted::Missed,
            Err(cause) => return Transacted::RolledBack(cause),
        };
        let commit = async {
            match connection.execute("COMMIT").await {
                Err(sqlx::Error::Database(cause)) if cause.code().as_deref() == Some(SQLITE_BUSY) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        match self.in_time(commit).await {
            Ok(false) => Transacted::RolledBack("another program keeps its database locked".into()),
            Ok(true) => {
                self.idle.lock().push(connection);
                Transacted::Committed
            }
            Err(cause) => Transacted::Unknown(cause),
        }
    }

    async fn connection(&self) -> sqlx::Result<AnyConnection> {
        loop {
            let Some(mut connection) = self.idle.lock().pop() else { break };
            if connection.ping().await.is_ok() {
                return Ok(connection);
            }
        }
        let mut connection = self.options.connect().await?;
        let setup = if self.file.is_some() { SQLITE_SETUP } else { POSTGRES_SETUP };
        connection.execute(setup).await?;
        // A role that may only read can't even ask to create what exists, and two that create at once may collide.
        if connection.execute(FIND_TABLES).await.is_err()
            && let Err(cause) = connection.execute(CREATE_TABLES).await
            && connection.execute(FIND_TABLES).await.is_err()
        {
            return Err(cause);
        }
        Ok(connection)
    }

    async fn in_time<T>(&self, work: impl Future<Output = sqlx::Result<T>>) -> Result<T, String> {
        let cause = match timeout(DEADLINE, work).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(sqlx::Error::Database(cause))) => cause.message().to_owned(),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => format!("its database did not answer within {} seconds", DEADLINE.as_secs()),
        };
        Err(self.file.as_ref().map_or_else(|| cause.clone(), |file| format!("{}: {cause}", file.display())))
    }
}
