//! From names to URLs, in which they stay text.

use std::collections::HashSet;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use url::Url;

use crate::storage::Properties;
use crate::{LakeError, TableName};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Servers send a prefix ready for the URL, such as `catalogs/123` or `main%7Cwarehouse`.
const RESERVED_IN_PREFIX: &AsciiSet = &RESERVED.remove(b'/').remove(b'%').remove(b':').remove(b'@');
const UNIT_SEPARATOR: &str = "\u{1f}";

pub(super) type Levels = Vec<String>;

pub(super) enum Route {
    Namespaces,
    Namespace(Levels),
    Tables(Levels),
    Table(Levels, String),
    Views(Levels),
    View(Levels, String),
    Rename,
    Transaction,
}

impl Route {
    pub fn view(name: &TableName) -> Self {
        Self::View(levels(&name.namespace), name.table.clone())
    }
    pub fn table(name: &TableName) -> Self {
        Self::Table(levels(&name.namespace), name.table.clone())
    }
}

pub(super) struct Routes {
    catalog: String,
    /// Up to and including the prefix.
    base: String,
    pub separator: String,
    pub has_views: bool,
    /// `None` is the spec's default set, which has all that is used here but views.
    endpoints: Option<HashSet<String>>,
}

impl Routes {
    pub fn new(catalog: &str, uri: &Url, properties: &Properties, endpoints: Option<HashSet<String>>) -> Self {
        let prefix = properties.get("prefix").unwrap_or_default().trim_matches('/');
        let base = under(uri, &utf8_percent_encode(prefix, RESERVED_IN_PREFIX).to_string());
        let separator = properties.get("namespace-separator").unwrap_or(UNIT_SEPARATOR);
        let endpoints = endpoints.filter(|endpoints| !endpoints.is_empty());
        let has_views = match &endpoints {
            Some(offered) => offered.contains("GET /v1/{prefix}/namespaces/{namespace}/views/{view}"),
            None => properties.get("view-endpoints-supported").is_some_and(|flag| flag.eq_ignore_ascii_case("true")),
        };
        Self {
            catalog: catalog.into(),
            base: base.trim_end_matches('/').into(),
            separator: percent_decode_str(separator).decode_utf8_lossy().into(),
            has_views,
            endpoints,
        }
    }

    pub fn url(&self, method: &Method, route: &Route) -> Result<String, LakeError> {
        let (template, namespace, table) = match route {
            Route::Namespaces => ("namespaces", None, None),
            Route::Namespace(levels) => ("namespaces/{namespace}", Some(levels), None),
            Route::Tables(levels) => ("namespaces/{namespace}/tables", Some(levels), None),
            Route::Table(levels, table) => {
                ("namespaces/{namespace}/tables/{table}", Some(levels), Some(table.as_str()))
            }
            Route::Views(levels) => ("namespaces/{namespace}/views", Some(levels), None),
            Route::View(levels, view) => ("namespaces/{namespace}/views/{view}", Some(levels), Some(view.as_str())),
            Route::Rename => ("tables/rename", None, None),
            Route::Transaction => ("transactions/commit", None, None),
        };
        let endpoint = format!("{method} /v1/{{prefix}}/{template}");
        if self.endpoints.as_ref().is_some_and(|offered| !offered.contains(&endpoint)) {
            return Err(LakeError::Invalid(format!("catalog \"{}\" does not offer {endpoint}", self.catalog)));
        }
        let namespace = namespace.map_or(&[][..], Vec::as_slice);
        self.check(namespace, table)?;
        let path = template.replace("{namespace}", &encode(&namespace.join(&self.separator)));
        let name = encode(table.unwrap_or_default());
        Ok(format!("{}/{}", self.base, path.replace("{table}", &name).replace("{view}", &name)))
    }

    /// Refuses names that a URL would turn into other names, however they were encoded.
    pub fn check(&self, namespace: &[String], table: Option<&str>) -> Result<(), LakeError> {
        let splits = |level: &&str| level.contains(&self.separator) || level.contains(UNIT_SEPARATOR);
        let levels = || namespace.iter().map(String::as_str);
        match levels().chain(table).find(|name| matches!(*name, "" | "." | "..")).or_else(|| levels().find(splits)) {
            Some(name) => Err(LakeError::Invalid(format!("{name:?} can't be a name in catalog \"{}\"", self.catalog))),
            None => Ok(()),
        }
    }
}

/// `uri/v1/path`.
pub(super) fn under(uri: &Url, path: &str) -> String {
    // Nessie's URIs hold a bar, which `Url` leaves as it is.
    format!("{}/v1/{path}", uri[..url::Position::AfterPath].trim_end_matches('/').replace('|', "%7C"))
}

pub(super) fn with_query(url: String, query: &[(&str, String)]) -> String {
    if query.is_empty() { url } else { format!("{url}?{}", form(query)) }
}

pub(super) fn form(pairs: &[(&str, String)]) -> String {
    pairs.iter().map(|(name, value)| format!("{name}={}", encode(value))).collect::<Vec<_>>().join("&")
}

pub(super) fn levels(namespace: &str) -> Levels {
    namespace.split('.').map(String::from).collect()
}

pub(super) fn identifier(name: &TableName) -> Value {
    json!({ "namespace": levels(&name.namespace), "name": name.table })
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
