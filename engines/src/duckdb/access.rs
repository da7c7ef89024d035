//! Which files DuckDB may read, and the credentials that it reads them with.

use std::collections::{BTreeMap, BTreeSet};

use icepilot_lake::{LakeError, S3Settings, Storage, local_path};
use icepilot_router::Ineligible;

use super::render::quoted;

pub(super) const S3_SCHEMES: [&str; 3] = ["s3://", "s3a://", "s3n://"];

pub(super) struct Access {
    /// The only local folders, each with a final slash.
    pub folders: Vec<String>,
    pub has_httpfs: bool,
}

/// What follows the name in a `CREATE SECRET`. It must reach no log or message.
pub(super) struct Secret(pub String);

impl Access {
    pub fn check(&self, location: &str) -> Result<(), Ineligible> {
        let is_allowed =
            |path: &str| self.folders.iter().any(|folder| path.starts_with(folder)) && !path.contains("/../");
        let why = match local_path(location) {
            _ if location.contains(['*', '?', '[']) => "a data file's path would be read as a pattern",
            Some(path) if is_allowed(path) => return Ok(()),
            Some(_) => "a data file lies outside the warehouses and the engine's folders",
            None if bucket_of(location).is_none() => "it reads only local files and S3",
            None if self.has_httpfs => return Ok(()),
            None => "it has no httpfs extension to read S3 with",
        };
        Err(Ineligible(why.into()))
    }
}

/// One secret for each bucket, good only for the folders of `locations`: each table may have credentials of its own.
pub(super) async fn secrets(storage: &Storage, locations: Vec<&str>) -> Result<Vec<Secret>, LakeError> {
    let mut buckets: BTreeMap<_, (_, BTreeSet<_>)> = BTreeMap::new();
    for location in locations {
        if let (Some(bucket), Some(last_slash)) = (bucket_of(location), location.rfind('/')) {
            buckets.entry(bucket).or_insert((location, BTreeSet::new())).1.insert(&location[..=last_slash]);
        }
    }
    let mut secrets = Vec::new();
    for (location, folders) in buckets.into_values() {
        secrets.push(secret(&storage.s3_settings(location).await?, &folders));
    }
    Ok(secrets)
}

/// <https://duckdb.org/docs/stable/core_extensions/httpfs/s3api>
fn secret(settings: &S3Settings, folders: &BTreeSet<&str>) -> Secret {
    let regional = || format!("https://s3.{}.amazonaws.com", settings.region);
    let url = settings.endpoint.as_ref().map_or_else(regional, ToString::to_string);
    let (scheme, endpoint) = url.split_once("://").unwrap_or(("https", &url));
    let credential = settings.credential.as_ref();
    let options = [
        ("endpoint", Some(endpoint.trim_end_matches('/'))),
        ("region", Some(&settings.region)),
        ("url_style", Some(if settings.path_style { "path" } else { "vhost" })),
        ("key_id", credential.map(|credential| credential.key_id.as_str())),
        ("secret", credential.map(|credential| credential.secret_key.as_str())),
        ("session_token", credential.and_then(|credential| credential.token.as_deref())),
    ];
    let options: Vec<_> =
        options.iter().filter_map(|(name, value)| Some(format!("{name} {}", quoted((*value)?)))).collect();
    let scope: Vec<_> = folders.iter().map(|folder| quoted(folder)).collect();
    let (options, scope, is_secure) = (options.join(", "), scope.join(", "), scheme == "https");
    Secret(format!("(TYPE s3, {options}, use_ssl {is_secure}, url_compatibility_mode true, scope [{scope}])"))
}

fn bucket_of(location: &str) -> Option<&str> {
    S3_SCHEMES.iter().find_map(|scheme| location.strip_prefix(scheme))?.split('/').next()
}
