//! Finding the library, and opening a database that can read the warehouses and do nothing else.

use std::path::{Path, PathBuf};

use adbc_core::options::AdbcVersion;
use adbc_core::{Connection, Database as _, Driver, Statement};
use adbc_driver_manager::{ManagedConnection, ManagedDatabase, ManagedDriver};
use parking_lot::Mutex;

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
    pub fn open(library: Option<&Path>, folders: &[String], limits: &Limits) -> Result<Self, LoadError> {
        let library = library.map_or_else(find_library, Path::to_owned);
        let mut driver =
            ManagedDriver::load_dynamic_from_filename(&library, Some(b"duckdb_adbc_init"), AdbcVersion::V110)
                .map_err(|cause| LoadError::Library { library, cause: cause.message })?;
        let database = Self { database: driver.new_database()?, idle: Mutex::default() };

        let folders: Vec<_> = folders.iter().map(|folder| quoted(folder)).collect();
        let settings = [
            "autoinstall_known_extensions = false".into(),
            "autoload_known_extensions = false".into(),
            "TimeZone = 'UTC'".into(),
            "parquet_metadata_cache = true".into(),
            format!("threads = {}", limits.threads),
            format!("memory_limit = '{} bytes'", limits.memory_bytes),
            format!("temp_directory = {}", quoted(&limits.spill_dir.to_string_lossy())),
            format!("allowed_directories = [{}]", folders.join(", ")),
            "enable_external_access = false".into(),
            "lock_configuration = true".into(),
        ];
        let mut connection = database.connection()?;
        for setting in settings {
            let mut statement = connection.new_statement()?;
            statement.set_sql_query(format!("SET GLOBAL {setting}"))?;
            statement.execute_update()?;
        }
        Ok(database)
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

/// The variable, then the cache that `scripts/install-duckdb` fills, then wherever the system's loader looks.
fn find_library() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let cache = variable("ICEPILOT_CACHE").or_else(|| Some(user_cache()?.join("icepilot")));
    let installed = cache.map(|cache| cache.join("duckdb/lib").join(LIBRARY_NAME)).filter(|path| path.exists());
    variable("ICEPILOT_DUCKDB_LIBRARY").or(installed).unwrap_or_else(|| LIBRARY_NAME.into())
}
