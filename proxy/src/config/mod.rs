//! `icepilot.toml`, checked and resolved: names refer to something, and paths are absolute.

mod catalog;
mod engine;
mod file;
mod group;
mod guards;
mod identity;
mod incidents;
mod ingest;
mod listen;
mod location;
mod overlay;
mod policy;
mod reference;
mod resolve;
mod selector;
mod source;
mod suggest;
mod telemetry;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use icepilot_access::{OidcSettings, User};
use icepilot_protocols::{Limits, Tls};
use icepilot_router::Price;
use icepilot_store::{ConfigVersion, Location};
use parking_lot::RwLock;

pub use catalog::{CatalogConfig, CatalogKind};
pub use engine::{Cluster, EngineConfig, EngineKind};
pub use group::{GroupConfig, Priority};
pub use guards::ApprovalsConfig;
pub use identity::{Role, anyone};
pub use incidents::{Format, IncidentsConfig, Receiver};
pub use ingest::{IngestConfig, kept_copy};
pub use listen::Listen;
pub use overlay::{Overlay, is_editable};
pub use policy::PolicyRule;
pub use reference::reference;
pub use selector::{Origin, Selector};
pub use source::Invalid;
pub use telemetry::{Collector, LogFormat, TelemetryConfig};
pub use values::Secret;

pub const DEFAULT_FILE: &str = "icepilot.toml";
const EMBEDDED_CATALOG: &str = "lake";
pub const DEFAULT_GROUP: &str = "default";
/// Beside `data_dir` and the format of the log, these are fixed while a server runs.
const FIXED: [&str; 9] =
    ["store", "listen", "limits", "catalogs", "column_cache", "maintenance", "ingest", "audit_key", "login_key"];
const DEFAULT_ENGINES: [(&str, EngineKind); 2] =
    [("datafusion", EngineKind::DataFusion), ("duckdb", EngineKind::DuckDb { library: None, folders: Vec::new() })];

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub store: Location,
    pub drain_timeout: Duration,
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
    pub login_key: Option<Secret>,
    /// For each engine, shared by its queries.
    pub query_memory: ByteSize,
    /// `None` if it is off.
    pub column_cache: Option<ByteSize>,
    pub maintenance: MaintenanceConfig,
    pub policies: Vec<PolicyRule>,
    /// Those of `CALL system.set_policy`, once the store is open. Clones share them.
    set_policies: Arc<RwLock<Vec<PolicyRule>>>,
    pub incidents: IncidentsConfig,
    pub telemetry: TelemetryConfig,
    pub ingest: IngestConfig,
    /// The file's.
    pub sections: source::Sections,
    /// What the API has set over them.
    pub version: ConfigVersion,
    pub origin: Arc<source::Source>,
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
        let folder = location::absolute(&here, file.and_then(Path::parent).unwrap_or(&here));
        let data_dir = data_dir.map(|path| location::absolute(&here, path));
        Ok(Self::read(source::Source { file: file.map(Into::into), text: String::new(), folder, data_dir })?)
    }

    /// The file and its certificates as they are now, without what the API has set.
    pub fn reread(&self) -> Result<Self, Invalid> {
        let new = Self::read(source::Source::clone(&self.origin))?;
        let mut fixed = new.sections.changed_since(&self.sections);
        fixed.retain(|name| name.split('.').next().is_some_and(|key| FIXED.contains(&key)));
        let others = [
            ("data_dir", new.data_dir != self.data_dir),
            ("telemetry.log_format", new.telemetry.log_format != self.telemetry.log_format),
            ("the engine of maintenance.remote", new.maintenance.remote != self.maintenance.remote),
        ];
        fixed.extend(others.into_iter().filter(|(_, has_changed)| *has_changed).map(|(name, _)| name.into()));
        if !fixed.is_empty() {
            return Err(Invalid(format!("a change of {} takes a restart", fixed.join(" or "))));
        }
        // A file that is read while it is being saved must not turn logins off.
        if self.has_logins() && !new.has_logins() {
            return Err(Invalid("removing the last user takes a restart, as it turns logins off".into()));
        }
        Ok(Self { set_policies: self.set_policies.clone(), ..new })
    }

    fn has_logins(&self) -> bool {
        !self.users.is_empty() || self.oidc.is_some()
    }

    fn read(mut origin: source::Source) -> Result<Self, Invalid> {
        origin.text = origin.file.as_deref().map(source::read).transpose()?.unwrap_or_default();
        let origin = Arc::new(origin);
        Self::parse(origin.clone(), &source::environment).map_err(|problem| origin.blame(problem))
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

    fn parse(origin: Arc<source::Source>, environment: source::Environment) -> Result<Self, source::Problem> {
        resolve::config(source::parse(&origin.text, environment)?, origin)
    }
}
