//! Iceberg's locations. They look like URLs, but are never percent-decoded, and `?` and `#` are part of a name.

use object_store::path::Path;

use crate::LakeError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cloud {
    S3,
    Gcs,
    Azure,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Bucket {
    pub cloud: Cloud,
    /// Azure calls it a container.
    pub name: String,
    /// On Azure, what follows `container@`, such as `account.dfs.core.windows.net`.
    pub host: Option<String>,
}

impl Bucket {
    /// `None` for the local disk.
    pub fn of(location: &str) -> Result<Option<Self>, LakeError> {
        if local_path(location).is_some() {
            return Ok(None);
        }
        let (cloud, authority, _) = split(location)?;
        let (name, host) = match authority.split_once('@') {
            Some((name, host)) if cloud == Cloud::Azure => (name, Some(host)),
            _ => (authority, None),
        };
        if !is_host_name(name) || !host.is_none_or(is_host_name) {
            return Err(invalid(location, "its bucket's name is not valid"));
        }
        Ok(Some(Self { cloud, name: name.into(), host: host.map(Into::into) }))
    }
}

/// The path behind `file:///a`, `file:/a` or `/a`.
pub fn local_path(location: &str) -> Option<&str> {
    let path = location.strip_prefix("file://").or_else(|| location.strip_prefix("file:")).unwrap_or(location);
    path.starts_with('/').then_some(path)
}

pub fn is_s3(location: &str) -> bool {
    location.split_once("://").is_some_and(|(scheme, _)| cloud_of(scheme) == Some(Cloud::S3))
}

/// Whether files could be kept under `location`. It asks no store.
pub fn check_location(location: &str) -> Result<(), LakeError> {
    Bucket::of(location).and(object_path(location)).map(drop)
}

/// The path on the local disk, or the key within the bucket.
pub(crate) fn object_path(location: &str) -> Result<Path, LakeError> {
    let Some(path) = local_path(location) else {
        // To a store, `a//b` and `a/b` are different objects.
        let key = Some(split(location)?.2).filter(|key| !key.starts_with('/'));
        let path = key.and_then(|key| Path::parse(key).ok());
        return path.ok_or_else(|| invalid(location, "its key holds \"//\", \".\", \"..\" or a control character"));
    };
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    Path::parse(parts.join("/")).map_err(|_| invalid(location, "its path holds \"..\" or a control character"))
}

/// Whether `text` stays within one label or path segment of a URL.
pub(super) fn is_host_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
}

fn split(location: &str) -> Result<(Cloud, &str, &str), LakeError> {
    let parts = location.split_once("://").and_then(|(scheme, rest)| Some((cloud_of(scheme)?, rest)));
    let (cloud, rest) = parts.ok_or_else(|| {
        invalid(location, "icepilot reads absolute paths, file://, s3://, gs://, abfss:// and wasbs:// only")
    })?;
    let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
    Ok((cloud, authority, key))
}

fn cloud_of(scheme: &str) -> Option<Cloud> {
    match scheme {
        "s3" | "s3a" | "s3n" => Some(Cloud::S3),
        "gs" | "gcs" => Some(Cloud::Gcs),
        "abfs" | "abfss" | "wasb" | "wasbs" => Some(Cloud::Azure),
        _ => None,
    }
}

fn invalid(location: &str, cause: &str) -> LakeError {
    LakeError::Storage { location: location.into(), cause: cause.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_taken_as_written() {
        for (location, expected) in [
            ("file:/w//t/./a%20b", Some("w/t/a%20b")),
            ("s3a://lake/t/ts=10%3A00/a?b#c", Some("t/ts=10%3A00/a?b#c")),
            ("abfss://lake@account.dfs.core.windows.net/t/a", Some("t/a")),
            ("gs://lake", Some("")),
            ("s3://lake/t//a", None),
            ("s3://lake//a", None),
            ("s3://lake/t/../a", None),
            ("s3://la?ke/a", None),
            ("s3://key@lake/a", None),
            ("hdfs://node/a", None),
            ("relative/a", None),
        ] {
            let path = check_location(location).and(object_path(location)).ok();
            assert_eq!(path.as_ref().map(Path::as_ref), expected, "{location}");
        }
    }
}
