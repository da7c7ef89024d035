//! The file as it is written. Values keep their place in the text wherever a later check may have to name the line.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use icepilot_maintenance::Autonomy;
use icepilot_router::{Mask, Objective};
use serde::Deserialize;
use toml::Spanned;

use super::catalog;
use super::values::{Address, Period, Secret, Size};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub data_dir: Option<PathBuf>,
    pub contracts_dir: Option<PathBuf>,
    pub query_memory: Option<Size>,
    pub mask_key: Option<Secret>,
    pub listen: Listen,
    pub catalogs: BTreeMap<Spanned<String>, catalog::Section>,
    pub engines: BTreeMap<Spanned<String>, Engine>,
    pub groups: BTreeMap<String, Group>,
    pub users: BTreeMap<String, User>,
    pub maintenance: Maintenance,
    pub policies: Vec<Policy>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of addresses")]
pub struct Listen {
    pub postgres: Option<Spanned<Address>>,
    pub mysql: Option<Address>,
    pub flight: Option<Spanned<Address>>,
    pub http: Option<Spanned<Address>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of an engine's settings")]
pub struct Engine {
    #[serde(rename = "type")]
    pub kind: Spanned<EngineKind>,
    pub library: Option<Spanned<PathBuf>>,
    pub folders: Option<Spanned<Vec<PathBuf>>>,
    pub url: Option<Spanned<String>>,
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
    pub objective: Objective,
    pub max_concurrent: Option<NonZeroUsize>,
    pub result_cache: Option<bool>,
    pub guards: Guards,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table of guards")]
pub struct Guards {
    pub read_only: bool,
    pub max_scan: Option<Size>,
    pub mask: BTreeMap<Spanned<String>, Mask>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a password")]
pub struct User {
    pub password: Secret,
    pub group: Option<Spanned<String>>,
    #[serde(default)]
    pub admin: bool,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with memory or threads")]
pub struct Maintenance {
    pub memory: Option<Size>,
    pub threads: Option<NonZeroUsize>,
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
    pub orphan_age: Option<Period>,
    pub freshness: Option<Period>,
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
        let in_policy = |is_set: fn(&Policy) -> bool| self.policies.iter().any(is_set);
        let keys = [
            ("contracts_dir", self.contracts_dir.is_some()),
            ("listen.mysql", self.listen.mysql.is_some()),
            ("result_cache", self.groups.values().any(|group| group.result_cache.is_some())),
            ("autonomy.retention", in_policy(|policy| policy.autonomy.retention.is_some())),
            ("autonomy.quality", in_policy(|policy| policy.autonomy.quality.is_some())),
            ("autonomy.schema", in_policy(|policy| policy.autonomy.schema.is_some())),
            ("autonomy.ingest", in_policy(|policy| policy.autonomy.ingest.is_some())),
            ("keep_snapshots", in_policy(|policy| policy.keep_snapshots.is_some())),
            ("orphan_age", in_policy(|policy| policy.orphan_age.is_some())),
            ("freshness", in_policy(|policy| policy.freshness.is_some())),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect()
    }
}
