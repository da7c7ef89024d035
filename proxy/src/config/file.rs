//! The file as it is written. Values keep their place in the text wherever a later check may have to name the line.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use icepilot_maintenance::Autonomy;
use icepilot_router::{Feature, Objective};
use serde::Deserialize;
use toml::Spanned;

use super::values::{Address, Amount, Hours, Period, Secret, Size, SizeOrOff};
use super::{Priority, catalog, guards, identity, incidents};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub data_dir: Option<PathBuf>,
    pub contracts_dir: Option<PathBuf>,
    pub query_memory: Option<Size>,
    pub column_cache: Option<SizeOrOff>,
    pub mask_key: Option<Secret>,
    pub audit_key: Option<Secret>,
    pub listen: Listen,
    pub tls: Option<Tls>,
    pub limits: Limits,
    pub catalogs: BTreeMap<Spanned<String>, catalog::Section>,
    pub engines: BTreeMap<Spanned<String>, Engine>,
    pub groups: BTreeMap<String, Group>,
    pub selectors: Vec<Spanned<Selector>>,
    pub rules: Vec<Spanned<Rule>>,
    pub result_cache: ResultCache,
    pub guards: BTreeMap<String, guards::Section>,
    pub approvals: guards::ApprovalsSection,
    pub users: BTreeMap<Spanned<String>, identity::UserSection>,
    pub roles: BTreeMap<String, identity::RoleSection>,
    pub oidc: Option<identity::OidcSection>,
    pub maintenance: Maintenance,
    pub policies: Vec<Policy>,
    pub incidents: incidents::Section,
    pub notifications: Vec<Spanned<incidents::ReceiverSection>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of addresses")]
pub struct Listen {
    pub postgres: Option<Spanned<Address>>,
    pub mysql: Option<Spanned<Address>>,
    pub flight: Option<Spanned<Address>>,
    pub http: Option<Spanned<Address>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a certificate and a key")]
pub struct Tls {
    pub certificate: Spanned<PathBuf>,
    pub key: Spanned<PathBuf>,
    #[serde(default)]
    pub required: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of limits")]
pub struct Limits {
    pub statement_size: Option<Size>,
    pub message_size: Option<Size>,
    pub parameters: Option<NonZeroUsize>,
    pub connections: Option<NonZeroUsize>,
    pub statements: Option<NonZeroUsize>,
    pub cursors: Option<NonZeroUsize>,
    pub login_timeout: Option<Spanned<Period>>,
    pub idle_timeout: Option<Spanned<Period>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of an engine's settings")]
pub struct Engine {
    #[serde(rename = "type")]
    pub kind: Spanned<EngineKind>,
    pub library: Option<Spanned<PathBuf>>,
    pub folders: Option<Spanned<Vec<PathBuf>>>,
    pub url: Option<Spanned<String>>,
    pub user: Option<Spanned<String>>,
    pub password: Option<Spanned<Secret>>,
    pub token: Option<Spanned<Secret>>,
    pub ca_file: Option<Spanned<PathBuf>>,
    pub catalogs: Option<Spanned<BTreeMap<Spanned<String>, String>>>,
    pub threads: Option<Spanned<NonZeroUsize>>,
    pub memory: Option<Spanned<Size>>,
    pub largest_scan: Option<Size>,
    #[serde(default)]
    pub price: Price,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with per_tib or per_hour")]
pub struct Price {
    pub per_tib: Amount,
    pub per_hour: Amount,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    DataFusion,
    DuckDb,
    Trino,
    Spark,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of a group's settings")]
pub struct Group {
    pub engines: Option<Spanned<Vec<Spanned<String>>>>,
    pub dialect: Option<Spanned<String>>,
    pub objective: Objective,
    pub learning: Option<bool>,
    pub priority: Priority,
    pub max_concurrent: Option<NonZeroUsize>,
    pub max_queued: Option<usize>,
    pub queue_timeout: Option<Spanned<Period>>,
    pub statement_timeout: Option<Spanned<Period>>,
    pub memory: Option<Size>,
    pub result_cache: Option<bool>,
    pub guards: guards::Section,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a group and its conditions")]
pub struct Selector {
    pub user: Option<String>,
    pub protocol: Option<Protocol>,
    pub application_name: Option<String>,
    pub tag: Option<String>,
    pub group: Spanned<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Postgres,
    Mysql,
    Flight,
    Mcp,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a rule's settings")]
pub struct Rule {
    pub groups: Option<Spanned<Vec<Spanned<String>>>>,
    pub tables: Option<Spanned<String>>,
    pub shape: Option<Feature>,
    pub scan_over: Option<Size>,
    pub scan_under: Option<Size>,
    pub pin: Option<Spanned<String>>,
    pub exclude: Option<Spanned<Vec<Spanned<String>>>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with size or max_result")]
pub struct ResultCache {
    pub size: Option<Size>,
    pub max_result: Option<Size>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of maintenance settings")]
pub struct Maintenance {
    pub memory: Option<Size>,
    pub threads: Option<NonZeroUsize>,
    pub remote: Option<Spanned<String>>,
    pub remote_over: Option<Size>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of a policy's settings")]
pub struct Policy {
    pub tables: Spanned<String>,
    #[serde(default)]
    pub autonomy: Domains,
    pub check_every: Option<Spanned<Period>>,
    pub target_file_size: Option<Size>,
    pub keep_snapshots: Option<Period>,
    pub orphan_age: Option<Spanned<Period>>,
    pub orphan_every: Option<Spanned<Period>>,
    pub window: Option<Hours>,
    pub daily_rewrite: Option<Size>,
    pub replace_sort_order: Option<bool>,
    pub erase_deletes: Option<bool>,
    pub freshness: Option<Spanned<Period>>,
    pub max_blast_radius: Option<usize>,
    pub verify_within: Option<Spanned<Period>>,
    pub rerun: Option<Spanned<Secret>>,
    pub keep_branches: Option<Spanned<Period>>,
    pub merge_approval: Option<bool>,
    #[serde(default)]
    pub verifiers: BTreeMap<String, Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { layout = \"suggest\" }")]
pub struct Domains {
    pub layout: Option<Autonomy>,
    pub retention: Option<Autonomy>,
    pub quality: Option<Autonomy>,
    pub schema: Option<Autonomy>,
    pub ingest: Option<Autonomy>,
}

impl File {
    /// The keys set here that belong to parts of icepilot that don't exist yet.
    pub fn inert_keys(&self) -> Vec<&'static str> {
        let keys = [
            ("contracts_dir", self.contracts_dir.is_some()),
            ("autonomy.ingest", self.policies.iter().any(|policy| policy.autonomy.ingest.is_some())),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect()
    }
}
