//! Paths, and the URIs that stand for them. Messages show only a URI's scheme, since the rest may hold a password.

use std::path::{Component, Path, PathBuf};

/// `path` as seen from `folder`, without `..`, which table locations can't hold.
pub fn absolute(folder: &Path, path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in folder.join(path).components() {
        if component == Component::ParentDir {
            // The parent of a symbolic link is its target's.
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    resolved
}

/// SQLAlchemy's spelling, which PyIceberg takes: three slashes before a relative path, and so four for an absolute one.
pub fn database(folder: &Path, uri: &str) -> Result<PathBuf, String> {
    const SPELLING: &str = "spell it \"sqlite:////absolute/catalog.db\" or \"sqlite:///relative/catalog.db\"";
    let (scheme, rest) = uri.split_once("://").ok_or_else(|| format!("uri has no scheme; {SPELLING}"))?;
    let dialect = scheme.split_once('+').map_or(scheme, |(dialect, _driver)| dialect);
    if dialect != "sqlite" {
        return Err(format!("{dialect}:// catalogs are not supported yet, only sqlite://"));
    }
    match rest.split_once('?').map_or(rest, |(path, _options)| path).strip_prefix('/') {
        None | Some("" | ":memory:") => Err(format!("uri names no file; {SPELLING}")),
        Some(path) => Ok(absolute(folder, Path::new(path))),
    }
}

pub fn warehouse(folder: &Path, location: &str) -> Result<PathBuf, String> {
    let path = match location.split_once("://") {
        Some(("file", path)) => path,
        Some((scheme, _)) => return Err(format!("{scheme}:// warehouses are not supported yet, only file://")),
        None => location.strip_prefix("file:").unwrap_or(location),
    };
    if path.is_empty() {
        return Err("warehouse names no folder".into());
    }
    Ok(absolute(folder, Path::new(path)))
}
