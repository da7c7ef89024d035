//! What icepilot keeps in `data_dir`: the store, and the secrets that the config doesn't give.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use icepilot_access::Users;
use icepilot_sql::HashKey;
use icepilot_store::{AuditKey, Store};
use tempfile::NamedTempFile;

use crate::config::{Config, Secret};

const STORE: &str = "store.db";
const LOCK: &str = "server.lock";
const AUDIT_KEY: &str = "audit.key";

/// Makes it if there is none. Commands open it beside a running server. `config` gets the policies that it holds.
pub async fn open_store(config: &Config) -> anyhow::Result<Store> {
    let key = AuditKey::new(secret(config, config.audit_key.as_ref(), AUDIT_KEY)?.as_bytes());
    fs::create_dir_all(&config.data_dir).with_context(|| format!("could not use {}", config.data_dir.display()))?;
    let store = Store::open(&config.data_dir.join(STORE), key).await?;
    config.adopt_policies(store.policies().await?);
    Ok(store)
}

/// For commands that would find nothing in a new store, where a wrong `data_dir` must not pass for an empty one.
pub async fn existing_store(config: &Config) -> anyhow::Result<Store> {
    let [store, key] = [STORE, AUDIT_KEY].map(|name| config.data_dir.join(name));
    ensure!(store.exists(), "there is no store at {}; give the server's --config or --data-dir", store.display());
    ensure!(config.audit_key.is_some() || key.exists(), "{} is missing, and audit_key is not set", key.display());
    open_store(config).await
}

/// The system lets go of the lock when the process ends, however it ends.
pub fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let failure = || format!("could not use data directory {}", data_dir.display());
    fs::create_dir_all(data_dir).with_context(failure)?;
    let file = File::create(data_dir.join(LOCK)).with_context(failure)?;
    // A command that looks whether there is a server has the lock for a moment.
    for _ in 0..10 {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(error).with_context(failure),
        }
    }
    bail!("another icepilot server is using {}; stop it, or pass another --data-dir", data_dir.display())
}

pub fn has_server(config: &Config) -> bool {
    File::open(config.data_dir.join(LOCK))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

pub fn hash_key(config: &Config) -> anyhow::Result<HashKey> {
    Ok(HashKey::derive(secret(config, config.mask_key.as_ref(), "mask.key")?.as_bytes()))
}

pub fn users(config: &Config) -> anyhow::Result<Users> {
    Ok(Users::new(config.users.clone(), secret(config, None, "login.key")?.as_bytes()))
}

/// Who the audit chain says ran a command. Whoever can run one can read `data_dir`, so there is no login to ask for.
pub fn operator() -> String {
    let name = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|variable| std::env::var(variable).ok());
    format!("local:{}", name.as_deref().unwrap_or("unknown"))
}

/// The configured one, or else one that is made once and kept in a file of that `name`.
fn secret(config: &Config, configured: Option<&Secret>, name: &str) -> anyhow::Result<String> {
    if let Some(secret) = configured {
        return Ok(secret.expose().into());
    }
    let path = config.data_dir.join(name);
    let secret = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            create(&config.data_dir, &path).and_then(|()| fs::read_to_string(&path))
        }
        read => read,
    };
    let secret = secret.with_context(|| format!("could not use the key in {}", path.display()))?;
    ensure!(
        !secret.trim().is_empty(),
        "the key in {} is empty; restore it, or delete it for a new one",
        path.display()
    );
    Ok(secret.trim().into())
}

/// Only its owner can read it. Of two processes that race, the first one's stays.
fn create(folder: &Path, path: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(hex::encode(rand::random::<[u8; 32]>()).as_bytes())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
