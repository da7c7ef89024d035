//! From the config to running engines, and to the groups that share them.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use anyhow::{Context, ensure};
use icepilot_engines::{DataFusion, DuckDb, Limits};
use icepilot_lake::Lake;
use icepilot_router::{Engine, Group, Guards, MaskRule, NamedEngine};
use icepilot_sql::HashKey;

use crate::config::{Config, EngineConfig, GroupConfig, MaskedColumn};

/// Also returns the engine for system tables.
pub(super) fn build(config: &Config, lake: &Lake) -> anyhow::Result<(BTreeMap<String, Arc<Group>>, NamedEngine)> {
    let limits = |name: &str| Limits {
        memory_bytes: config.query_memory.as_u64(),
        threads: std::thread::available_parallelism().map_or(1, usize::from),
        spill_dir: config.spill_dir().join(format!("engine-{}", hex::encode(name))),
    };

    let mut engines = Vec::new();
    for (name, engine) in config.engines_or_defaults() {
        let engine: Arc<dyn Engine> = match engine {
            EngineConfig::DataFusion => Arc::new(DataFusion::new(&limits(&name))?),
            EngineConfig::DuckDb { library, folders } => {
                let warehouses = lake.catalogs().filter_map(|catalog| catalog.warehouse());
                let readable: Vec<_> = warehouses.chain(folders.iter().filter_map(|folder| folder.to_str())).collect();
                match DuckDb::load(library.as_deref(), &readable, &limits(&name)) {
                    Ok(engine) => Arc::new(engine),
                    Err(error) => {
                        tracing::warn!(
                            "running without engine \"{name}\": {error}. To get DuckDB, run scripts/install-duckdb, \
                         or set ICEPILOT_DUCKDB_LIBRARY to the path of a libduckdb.so"
                        );
                        continue;
                    }
                }
            }
        };
        engines.push(NamedEngine { name, engine });
    }
    let key = hash_key(config)?;
    let groups = config.groups.iter().map(|(name, settings)| (name.clone(), group(name, settings, &engines, &key)));
    let own_engine = NamedEngine { name: "icepilot".into(), engine: Arc::new(DataFusion::new(&limits(""))?) };
    Ok((groups.collect(), own_engine))
}

fn group(name: &str, config: &GroupConfig, engines: &[NamedEngine], key: &HashKey) -> Arc<Group> {
    let is_member = |engine: &&NamedEngine| config.engines.as_ref().is_none_or(|names| names.contains(&engine.name));
    let masks = config.guards.mask.iter().map(|(MaskedColumn { table, column }, mask)| MaskRule {
        table: table.clone(),
        column: column.clone(),
        mask: *mask,
    });
    let guards = Guards {
        group: name.into(),
        read_only: config.guards.read_only,
        max_scan_bytes: config.guards.max_scan.map(|limit| limit.as_u64()),
        masks: masks.collect(),
        hash_key: key.clone(),
    };
    let engines = engines.iter().filter(is_member).cloned().collect();
    Arc::new(Group::new(name.into(), engines, config.objective, guards, config.max_concurrent))
}

/// The configured key, or else one made once and kept in `data_dir`, so that hashes outlive a restart.
fn hash_key(config: &Config) -> anyhow::Result<HashKey> {
    if let Some(secret) = &config.mask_key {
        return Ok(HashKey::derive(secret.expose().as_bytes()));
    }
    let path = config.data_dir.join("mask.key");
    let create = || {
        let (secret, draft) = (hex::encode(rand::random::<[u8; 32]>()), path.with_extension("new"));
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(secret.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, &path).map(|()| secret)
    };
    let secret = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => create(),
        read => read,
    };
    let secret = secret.with_context(|| format!("could not use the mask key in {}", path.display()))?;
    ensure!(
        !secret.trim().is_empty(),
        "the mask key in {} is empty; restore it, or delete it for a new one",
        path.display()
    );
    Ok(HashKey::derive(secret.trim().as_bytes()))
}
