//! The key that signs bearer tokens. It is kept in `data_dir`, so that they outlive a restart.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;

const KEY_BYTES: usize = 32;

/// One that is missing or damaged is replaced, which only makes clients log in again.
pub fn load(data_dir: &Path) -> anyhow::Result<[u8; KEY_BYTES]> {
    let path = data_dir.join("token.key");
    if let Some(key) = fs::read(&path).ok().and_then(|contents| contents.try_into().ok()) {
        return Ok(key);
    }
    let key: [u8; KEY_BYTES] = rand::random();
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
    file.and_then(|mut file| file.write_all(&key)).with_context(|| format!("could not write {}", path.display()))?;
    Ok(key)
}
