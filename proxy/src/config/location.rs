//! Paths, and the URIs that stand for them. Messages show only a URI's scheme, since the rest may hold a password.

use std::path::{Component, Path, PathBuf};

use icepilot_lake::{Database, LakeError, check_location};
use toml::Spanned;
use url::Url;

use super::source::Problem;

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
pub fn database(folder: &Path, uri: &str) -> Result<Database, String> {
    const SPELLING: &str = "spell it \"sqlite:////absolute/catalog.db\", \"sqlite:///relative/catalog.db\" \
                            or \"postgresql://user:password@host/database\"";
    let (scheme, rest) = uri.split_once("://").ok_or_else(|| format!("uri has no scheme; {SPELLING}"))?;
    match scheme.split_once('+').map_or(scheme, |(dialect, _driver)| dialect) {
        "sqlite" => match rest.split_once('?').map_or(rest, |(path, _options)| path).strip_prefix('/') {
            None | Some("" | ":memory:") => Err(format!("uri names no file; {SPELLING}")),
            Some(path) => Ok(Database::Sqlite(absolute(folder, Path::new(path)))),
        },
        "postgresql" | "postgres" => postgres(rest).map(Database::Postgres).ok_or_else(|| {
            "uri is not a valid PostgreSQL URL; in a password, write / as %2F, ? as %3F and # as %23".into()
        }),
        _ => Err(format!("a sql catalog is kept in SQLite or PostgreSQL; {SPELLING}")),
    }
}

fn postgres(after_scheme: &str) -> Option<String> {
    // With `?host=/socket/folder` the host is left out, which a URL with a user doesn't allow.
    let url = Url::parse(&format!("postgresql://{}", after_scheme.replacen("@/", "@localhost/", 1))).ok()?;
    // Otherwise part of the password has been taken for something that messages show.
    let is_whole =
        url.fragment().is_none() && !url.path().contains('@') && !url.query_pairs().any(|(key, _)| key.contains('@'));
    is_whole.then(|| url.into())
}

/// A location as Iceberg spells it.
pub fn warehouse(folder: &Path, location: &str) -> Result<String, String> {
    let path = match location.split_once("://") {
        Some(("file", path)) => path,
        Some(_) => {
            let location = location.trim_end_matches('/');
            return check_location(location).map(|()| location.into()).map_err(|error| match error {
                LakeError::Storage { cause, .. } => format!("warehouse can't be used: {cause}"),
                other => other.to_string(),
            });
        }
        None => location.strip_prefix("file:").unwrap_or(location),
    };
    if path.is_empty() {
        return Err("warehouse names no folder".into());
    }
    Ok(format!("file://{}", absolute(folder, Path::new(path)).display()))
}

/// A file that a setting names.
pub(super) fn read(folder: &Path, path: &Spanned<PathBuf>) -> Result<Vec<u8>, Problem> {
    let file = absolute(folder, path.get_ref());
    std::fs::read(&file).map_err(|cause| Problem::at(path, format!("could not read {}: {cause}", file.display())))
}
