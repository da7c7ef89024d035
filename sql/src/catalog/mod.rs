//! What one user may see of a catalog, in PostgreSQL's terms. `pg_catalog` and the functions about it both read this.

mod builtin;
mod directory;

use std::sync::Arc;

use icepilot_types::{QueryError, SqlState};
use parking_lot::Mutex;

pub use builtin::{BuiltinFunction, BuiltinType, FUNCTIONS, TYPES, builtin_function, builtin_type};
pub use directory::{Attribute, Database, Directory, Namespace, Relation, RelationKind, Role, Structure};

pub type Oid = u32;

pub const PG_CATALOG: &str = "pg_catalog";
pub const INFORMATION_SCHEMA: &str = "information_schema";
/// Where a session's temporary tables are. Clients know such a schema by its prefix, and may call it `pg_temp`.
pub const PG_TEMP: &str = "pg_temp_1";
pub const PG_CATALOG_OID: Oid = 11;
/// The role that owns everything.
pub const OWNER_OID: Oid = 10;

/// How much of the lake a [`Directory`] was made from. Each costs more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// None: it has databases, roles, and the system's and the session's own schemas and relations.
    Session,
    /// The names of all schemas and relations.
    Names,
    /// And the [`Structure`] of each relation.
    Structures,
}

/// The binder's way to a [`Directory`]. Binding can't wait for the lake, so a request for more than is loaded fails
/// and is noted, and the caller binds again with that much.
#[derive(Default)]
pub struct Lookup {
    loaded: Option<(Detail, Arc<Directory>)>,
    wanted: Mutex<Option<Detail>>,
}

impl Lookup {
    pub fn of(detail: Detail, directory: Arc<Directory>) -> Self {
        Self { loaded: Some((detail, directory)), wanted: Mutex::default() }
    }

    pub fn get(&self, detail: Detail) -> Result<Arc<Directory>, QueryError> {
        let mut wanted = self.wanted.lock();
        *wanted = Some(detail).max(*wanted);
        match &self.loaded {
            Some((loaded, directory)) if *loaded >= detail => Ok(directory.clone()),
            _ => Err(SqlState::FeatureNotSupported.error("a look into the catalog is not supported here")),
        }
    }

    /// What was asked for and is not loaded.
    pub fn lacking(&self) -> Option<Detail> {
        self.wanted.lock().filter(|wanted| self.loaded.as_ref().is_none_or(|(loaded, _)| loaded < wanted))
    }

    pub fn was_asked(&self) -> bool {
        self.wanted.lock().is_some()
    }
}
