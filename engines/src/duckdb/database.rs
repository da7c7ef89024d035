//! Finding the library, and opening a database that can read the warehouses and do nothing else.

use std::path::{Path, PathBuf};

use adbc_core::options::{AdbcVersion, OptionDatabase};
use adbc_core::{Connection, Database as _, Driver, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedDatabase, ManagedDriver};
use parking_lot::Mutex;

use super::access::{Access, S3_SCHEMES};
use super::render::quoted;
use crate::Limits;

const LIBRARY_NAME: &str = if cfg!(target_os = "macos") { "libduckdb.dylib" } else { "libduckdb.so" };
const MAX_IDLE_CONNECTIONS: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("could not load DuckDB's library {}: {cause}", library.display())]
    Library { library: PathBuf, cause: String },
    #[error("could not set up DuckDB: {}", .0.message)]
    Setup(#[from] adbc_core::error::Error),
}

pub(super) struct Database {
    idle: Mutex<Vec<ManagedConnection>>,
    database: ManagedDatabase,
}

impl Database {
    pub fn open(library: Option<&Path>, folders: Vec<String>, limits: &Limits) -> Result<(Self, Access), LoadError> {
        let library = library.map_or_else(find_library, Path::to_owned);
        // conda-forge can't sign its extensions, and puts them beside the library, whose trust they share.
        let has_own_extensions =
            library.ancestors().nth(2).is_some_and(|prefix| prefix.join("duckdb/extensions").is_dir());
        let unsigned =
            (OptionDatabase::Other("allow_unsigned_extensions".into()), has_own_extensions.to_string().into());
        let mut driver =
            ManagedDriver::load_dynamic_from_filename(&library, Some(b"duckdb_adbc_init"), AdbcVersion::V110)
                .map_err(|cause| LoadError::Library { library, cause: cause.message })?;
        let database = Self { database: driver.new_database_with_opts([unsigned])?, idle: Mutex::default() };

        let mut connection = database.connection()?;
        set(&mut connection, "autoinstall_known_extensions = false")?;
        set(&mut connection, "autoload_known_extensions = false")?;
        set(&mut connection, "allow_persistent_secrets = false")?;
        let httpfs = run(&mut connection, "LOAD httpfs");
        match &httpfs {
            // Otherwise it would fill in a table's credentials from the environment.
            Ok(()) => set(&mut connection, "enable_global_s3_configuration = false")?,
            Err(error) => tracing::debug!(cause = error.message, "DuckDB runs without httpfs"),
        }

        let schemes = S3_SCHEMES.into_iter().filter(|_| httpfs.is_ok());
        let allowed: Vec<_> = folders.iter().map(String::as_str).chain(schemes).map(quoted).collect();
        let settings = [
            "allow_unsigned_extensions = false".into(),
            "TimeZone = 'UTC'".into(),
            "parquet_metadata_cache = true".into(),
            format!("threads = {}", limits.threads),
            format!("memory_limit = '{} bytes'", limits.memory_bytes),
            format!("temp_directory = {}", quoted(&limits.spill_dir.to_string_lossy())),
            format!("allowed_directories = [{}]", allowed.join(", ")),
            "enable_external_access = false".into(),
            "lock_configuration = true".into(),
        ];
        settings.iter().try_for_each(|setting: &String| set(&mut connection, setting))?;
        Ok((database, Access { folders, has_httpfs: httpfs.is_ok() }))
    }

    pub fn connection(&self) -> adbc_core::error::Result<ManagedConnection> {
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| self.database.new_connection(), Ok)
    }

    /// Only for a connection whose query ended by itself. A cancel could still be on its way to any other.
    pub fn reuse(&self, connection: ManagedConnection) {
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(connection);
        }
    }
}

/// Runs a statement that gives no rows.
pub(super) fn run(connection: &mut ManagedConnection, sql: &str) -> adbc_core::error::Result<()> {
    let mut statement = connection.new_statement()?;
    statement.set_sql_query(sql)?;
    statement.execute_update().map(drop)
}

fn set(connection: &mut ManagedConnection, setting: &str) -> adbc_core::error::Result<()> {
    run(connection, &format!("SET GLOBAL {setting}"))
}

/// The variable, then the cache that `scripts/install-duckdb` fills, then wherever the system's loader looks.
fn find_library() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let cache = variable("ICEPILOT_CACHE").or_else(|| Some(user_cache()?.join("icepilot")));
    let installed = cache.map(|cache| cache.join("duckdb/lib").join(LIBRARY_NAME)).filter(|path| path.exists());
    variable("ICEPILOT_DUCKDB_LIBRARY").or(installed).unwrap_or_else(|| LIBRARY_NAME.into())
}
