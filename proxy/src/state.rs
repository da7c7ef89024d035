//! What icepilot keeps in `data_dir`: the store, the lock of a server, and the secrets that the config doesn't give.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use icepilot_access::Users;
use icepilot_ingest::Contract;
use icepilot_sql::HashKey;
use icepilot_store::{AuditKey, Holder, Location, Store};
use ring::hmac;
use tempfile::NamedTempFile;
use url::Url;

use crate::config::{Config, Secret, kept_copy};

const LOCK: &str = "server.lock";
const ADDRESS: &str = "server.url";
const LOGIN_KEY: &str = "login.key";
const AUDIT_KEY: &str = "audit.key";

/// Makes it if there is none. Commands open it beside a running server. `config` gets the policies that it holds.
pub async fn open_store(config: &Config) -> anyhow::Result<Store> {
    let key = AuditKey::new(secret(config, config.audit_key.as_ref(), AUDIT_KEY)?.as_bytes());
    fs::create_dir_all(&config.data_dir).with_context(|| format!("could not use {}", config.data_dir.display()))?;
    let store = Store::open(&config.store, key).await?;
    ensure!(
        !store.is_shared() || store.has_own_key().await?,
        "audit_key is not the one that sealed the audit chain in {}; all replicas need the same",
        config.store
    );
    config.adopt_policies(store.policies().await?);
    Ok(store)
}

/// For commands that would find nothing in a new store, where a wrong `data_dir` must not pass for an empty one.
pub async fn existing_store(config: &Config) -> anyhow::Result<Store> {
    let exists = match &config.store {
        Location::File(path) => path.exists(),
        Location::Postgres(_) => Store::probe(&config.store).await? > 0,
    };
    ensure!(exists, "there is no store at {}; give the server's --config or --data-dir", config.store);
    let key = config.data_dir.join(AUDIT_KEY);
    ensure!(config.audit_key.is_some() || key.exists(), "{} is missing, and audit_key is not set", key.display());
    open_store(config).await
}

/// It belongs to `data_dir`, so that a restart frees what the server held.
pub fn holder(config: &Config) -> anyhow::Result<Holder> {
    match config.store {
        Location::File(_) => Ok(Holder::only_server()),
        // With the host's name, since a copy of the folder may have gone to another.
        Location::Postgres(_) => Ok(Holder(format!("{} {}", kept(config, "replica.id")?, host_name()))),
    }
}

pub fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").map_or("localhost".into(), |name| name.trim().into())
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

/// For the commands that need the server.
pub fn note_address(config: &Config, mut http: SocketAddr) -> anyhow::Result<()> {
    if http.ip().is_unspecified() {
        http.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    fs::write(config.data_dir.join(ADDRESS), format!("http://{http}\n")).context("could not note the server's address")
}

/// `None` if no server runs in `data_dir`.
pub fn server_address(config: &Config) -> Option<Url> {
    fs::read_to_string(config.data_dir.join(ADDRESS)).ok().filter(|_| has_server(config))?.trim().parse().ok()
}

pub fn keep_contract(config: &Config, contract: &Contract) -> std::io::Result<()> {
    let path = kept_copy(&config.data_dir, &contract.name);
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(path, &contract.text)
}

pub fn check_keys(config: &Config) -> anyhow::Result<()> {
    hash_key(config)?;
    secret(config, config.login_key.as_ref(), LOGIN_KEY).map(drop)
}

pub fn hash_key(config: &Config) -> anyhow::Result<HashKey> {
    Ok(HashKey::derive(secret(config, config.mask_key.as_ref(), "mask.key")?.as_bytes()))
}

pub fn users(config: &Config) -> anyhow::Result<Users> {
    Ok(Users::new(config.users.clone(), secret(config, config.login_key.as_ref(), LOGIN_KEY)?.as_bytes()))
}

/// Who the audit chain says ran a command. Whoever can run one can read `data_dir`, so there is no login to ask for.
pub fn operator() -> String {
    let name = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|variable| std::env::var(variable).ok());
    format!("local:{}", name.as_deref().unwrap_or("unknown"))
}

/// The configured one. Or else one that all replicas derive alike, or that a lone server keeps in a file of that `name`.
fn secret(config: &Config, configured: Option<&Secret>, name: &str) -> anyhow::Result<String> {
    match (configured, &config.store, &config.audit_key) {
        (Some(secret), ..) => Ok(secret.expose().into()),
        (None, Location::Postgres(_), Some(root)) => {
            let path = config.data_dir.join(name);
            ensure!(
                !path.exists(),
                "{} is of a server without `store`; set {} to what it holds, or delete it for a new key",
                path.display(),
                name.replace('.', "_")
            );
            Ok(hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, root.expose().as_bytes()), name.as_bytes())))
        }
        (None, ..) => kept(config, name),
    }
}

/// Random text, which is made once.
fn kept(config: &Config, name: &str) -> anyhow::Result<String> {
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
