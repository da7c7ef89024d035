//! Settings under the names that Iceberg's other clients use.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use url::Url;

/// What a property's value must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Flag,
    Url,
}

pub const STORAGE_PROPERTIES: [(Kind, &[&str]); 3] = [
    (Kind::Url, &["s3.endpoint", "gcs.service.host", "adls.endpoint"]),
    (Kind::Flag, &["s3.path-style-access", "s3.force-virtual-addressing", "s3.anonymous", "gcs.no-auth"]),
    (
        Kind::Text,
        &[
            "s3.region",
            "s3.access-key-id",
            "s3.secret-access-key",
            "s3.session-token",
            "s3.profile-name",
            "s3.sse.type",
            "s3.sse.key",
            "client.region",
            "client.access-key-id",
            "client.secret-access-key",
            "client.session-token",
            "client.profile-name",
            "gcs.oauth2.token",
            "gcs.credentials-path",
            "adls.account-name",
            "adls.account-key",
            "adls.auth.shared-key.account.name",
            "adls.auth.shared-key.account.key",
            "adls.sas-token",
            "adls.token",
            "adls.tenant-id",
            "adls.client-id",
            "adls.client-secret",
        ],
    ),
];

/// `None` for a name that storage doesn't read.
pub fn storage_property(key: &str) -> Option<Kind> {
    let known = STORAGE_PROPERTIES.iter().find(|(_, names)| names.contains(&key));
    known.map(|(kind, _)| *kind).or(key.starts_with("adls.sas-token.").then_some(Kind::Text))
}

/// Any value may be a secret, so messages name only keys.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Option<BTreeMap<String, Option<String>>>")]
pub(crate) struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The first of several spellings that is set.
    pub fn any(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.get(key))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn url(&self, key: &str) -> Result<Option<Url>, String> {
        self.get(key).map(|text| http_url(key, text)).transpose()
    }

    pub fn as_map(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// `self` with `over` on top. Credentials are replaced as a whole, lest one's token be sent with another's key.
    pub fn with(&self, over: &Self) -> Self {
        let replaced: Vec<_> = over.0.keys().filter_map(|key| credential_of(key)).collect();
        let kept = self.0.iter().filter(|(key, _)| credential_of(key).is_none_or(|cloud| !replaced.contains(&cloud)));
        Self(kept.chain(&over.0).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

pub(super) fn http_url(key: &str, text: &str) -> Result<Url, String> {
    let is_usable = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.password().is_none()
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    let url = Url::parse(text).ok().filter(is_usable);
    url.ok_or_else(|| format!("{key} must be an http:// or https:// URL without a password"))
}

/// The cloud for which `key` is part of a credential.
fn credential_of(key: &str) -> Option<&str> {
    const PARTS: [&str; 6] = ["access-key", "token", "account-key", "account.key", "anonymous", "no-auth"];
    let (cloud, name) = key.split_once('.')?;
    (cloud != "client" && storage_property(key).is_some() && PARTS.iter().any(|part| name.contains(part)))
        .then_some(cloud)
}

impl From<BTreeMap<String, String>> for Properties {
    fn from(properties: BTreeMap<String, String>) -> Self {
        Self(properties)
    }
}

impl From<Option<BTreeMap<String, Option<String>>>> for Properties {
    fn from(sent: Option<BTreeMap<String, Option<String>>>) -> Self {
        Self(sent.into_iter().flatten().filter_map(|(key, value)| Some((key, value?))).collect())
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
