//! `icepilot.toml`, checked and resolved: names refer to something, and paths are absolute.

mod catalog;
mod engine;
mod file;
mod group;
mod guards;
mod identity;
mod incidents;
mod listen;
mod location;
mod policy;
mod resolve;
mod selector;
mod source;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use bytesize::ByteSize;
use icepilot_access::{OidcSettings, User};
use icepilot_protocols::{Limits, Tls};
use icepilot_router::Price;
use parking_lot::RwLock;

pub use catalog::{CatalogConfig, CatalogKind};
pub use engine::{Cluster, EngineConfig, EngineKind};
pub use group::{GroupConfig, Priority};
pub use guards::ApprovalsConfig;
pub use identity::{Role, anyone};
pub use incidents::{Format, IncidentsConfig, Receiver};
pub use listen::Listen;
pub use policy::PolicyRule;
pub use selector::{Origin, Selector};
pub use values::Secret;

pub const DEFAULT_FILE: &str = "icepilot.toml";
const EMBEDDED_CATALOG: &str = "lake";
const DEFAULT_GROUP: &str = "default";
const DEFAULT_ENGINES: [(&str, EngineKind); 2] =
    [("datafusion", EngineKind::DataFusion), ("duckdb", EngineKind::DuckDb { library: None, folders: Vec::new() })];

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub listen: Listen,
    pub tls: Option<Tls>,
    pub limits: Limits,
    /// Never empty.
    pub catalogs: BTreeMap<String, CatalogConfig>,
    /// When empty, the engines are `datafusion`, and `duckdb` where its library is found.
    pub engines: BTreeMap<String, EngineConfig>,
    /// Always has `default`.
    pub groups: BTreeMap<String, GroupConfig>,
    pub selectors: Vec<Selector>,
    pub result_cache: ResultCacheConfig,
    pub users: BTreeMap<String, User>,
    pub roles: BTreeMap<String, Role>,
    pub oidc: Option<OidcSettings>,
    pub approvals: ApprovalsConfig,
    pub mask_key: Option<Secret>,
    pub audit_key: Option<Secret>,
    /// For each engine, shared by its queries.
    pub query_memory: ByteSize,
    /// `None` if it is off.
    pub column_cache: Option<ByteSize>,
    pub maintenance: MaintenanceConfig,
    pub policies: Vec<PolicyRule>,
    /// Those of `CALL system.set_policy`, once the store is open. Clones share them.
    set_policies: Arc<RwLock<Vec<PolicyRule>>>,
    pub incidents: IncidentsConfig,
    /// Keys that the file sets and that nothing reads yet.
    pub inert_keys: Vec<&'static str>,
    /// For the audit chain, which says which of them have changed.
    pub sections: source::Sections,
}

#[derive(Clone, Copy, Debug)]
pub struct ResultCacheConfig {
    pub size: ByteSize,
    pub max_result: ByteSize,
}

#[derive(Clone, Debug)]
pub struct MaintenanceConfig {
    pub memory: ByteSize,
    pub threads: NonZeroUsize,
    /// Trino or Spark.
    pub remote: Option<EngineKind>,
    pub remote_over: ByteSize,
}

impl Config {
    /// Reads `file`, or gives the defaults without one. `data_dir` wins over the file's.
    pub fn load(file: Option<&Path>, data_dir: Option<&Path>) -> anyhow::Result<Self> {
        let here = std::env::current_dir().context("could not find the working directory")?;
        let data_dir = data_dir.map(|path| location::absolute(&here, path));
        let (file, text) = match file {
            Some(file) => (file, source::read(file)?),
            None => (Path::new(DEFAULT_FILE), String::new()),
        };
        let folder = location::absolute(&here, file.parent().unwrap_or(&here));
        Self::parse(&text, &folder, data_dir, &|name| std::env::var(name).ok())
            .map_err(|problem| anyhow!("{}:{}: {}", file.display(), problem.line(&text), problem.cause))
    }

    /// The catalog of names that don't give one.
    pub fn default_catalog(&self) -> &str {
        match self.catalogs.keys().next() {
            Some(first) if !self.catalogs.contains_key(EMBEDDED_CATALOG) => first,
            _ => EMBEDDED_CATALOG,
        }
    }

    pub fn engines_or_defaults(&self) -> BTreeMap<String, EngineConfig> {
        if !self.engines.is_empty() {
            return self.engines.clone();
        }
        DEFAULT_ENGINES
            .map(|(name, kind)| {
                (name.into(), EngineConfig { kind, memory: None, largest_scan: None, price: Price::default() })
            })
            .into()
    }

    pub fn spill_dir(&self) -> PathBuf {
        self.data_dir.join("spill")
    }

    fn parse(
        text: &str,
        folder: &Path,
        data_dir: Option<PathBuf>,
        environment: source::Environment,
    ) -> Result<Self, source::Problem> {
        resolve::config(source::parse(text, environment)?, folder, data_dir)
    }
}
