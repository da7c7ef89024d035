//! From a [`Reply`] to a response.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use icepilot_lake::{MetadataFile, View};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::request::{Call, ENDPOINTS};
use super::{RestError, Warehouse};

const DEFAULT_PAGE_SIZE: usize = 1000;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// The levels of a namespace are joined by dots.
pub enum Reply {
    Done,
    Namespaces(Vec<String>),
    Namespace {
        namespace: String,
        properties: BTreeMap<String, String>,
    },
    NamespaceUpdated {
        updated: Vec<String>,
        removed: Vec<String>,
        missing: Vec<String>,
    },
    /// Of tables or of views.
    Names {
        namespace: String,
        names: Vec<String>,
    },
    Table(Arc<MetadataFile>),
    Committed(Arc<MetadataFile>),
    Staged(Box<RawValue>),
    View(Arc<View>),
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct TableBody<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata_location: Option<&'a str>,
    metadata: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<Value>,
}

pub fn config(Warehouse { catalog, is_default, defaults }: Warehouse) -> Result<Response, RestError> {
    let overrides = match catalog.as_str() {
        _ if is_default => json!({}),
        "namespaces" => {
            return Err(RestError::unsupported("a catalog named \"namespaces\" can't be told from the path"));
        }
        name => json!({ "prefix": utf8_percent_encode(name, IN_PATH).to_string() }),
    };
    Ok(Json(json!({ "defaults": defaults, "overrides": overrides, "endpoints": ENDPOINTS })).into_response())
}

impl Reply {
    pub(super) fn encode(self, call: &Call) -> Result<Response, RestError> {
        let body = match self {
            Self::Done => return Ok(StatusCode::NO_CONTENT.into_response()),
            Self::Namespaces(namespaces) => {
                let (namespaces, next) = page(namespaces, call)?;
                let namespaces: Vec<_> = namespaces.iter().map(|namespace| levels(namespace)).collect();
                json!({ "namespaces": namespaces, "next-page-token": next })
            }
            Self::Namespace { namespace, properties } => {
                json!({ "namespace": levels(&namespace), "properties": properties })
            }
            Self::NamespaceUpdated { updated, removed, missing } => {
                json!({ "updated": updated, "removed": removed, "missing": missing })
            }
            Self::Names { namespace, names } => {
                let (names, next) = page(names, call)?;
                let identifier = |name| json!({ "namespace": levels(&namespace), "name": name });
                json!({ "identifiers": names.iter().map(identifier).collect::<Vec<_>>(), "next-page-token": next })
            }
            Self::View(view) => {
                json!({ "metadata-location": view.metadata_location, "metadata": view.metadata, "config": {} })
            }
            Self::Table(file) => return table(&file, Some(json!({})), call),
            Self::Committed(file) => return table(&file, None, call),
            Self::Staged(metadata) => {
                let body = TableBody { metadata_location: None, metadata: &metadata, config: Some(json!({})) };
                return Ok(Json(body).into_response());
            }
        };
        Ok(Json(body).into_response())
    }
}

fn table(file: &MetadataFile, config: Option<Value>, call: &Call) -> Result<Response, RestError> {
    let snapshots = call.parameter("snapshots").unwrap_or("all").to_ascii_lowercase();
    let version = format!("{snapshots} {} {}", file.outline().uuid(), file.location());
    let etag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, version.as_bytes())));
    if call.has_cached(&etag) {
        return Ok((StatusCode::NOT_MODIFIED, [(header::ETAG, etag)]).into_response());
    }
    let of_refs = (snapshots == "refs").then(|| file.json_of_refs()).transpose()?;
    let metadata = of_refs.as_deref().unwrap_or(file.json());
    let body = TableBody { metadata_location: Some(file.location()), metadata, config };
    Ok(([(header::ETAG, etag)], Json(body)).into_response())
}

/// A token is the last name of the page before, so what is created or dropped meanwhile doesn't shift the rest.
fn page(mut names: Vec<String>, call: &Call) -> Result<(Vec<String>, Option<String>), RestError> {
    names.sort();
    if !call.wants_pages() {
        return Ok((names, None));
    }
    let size = call.parameter("pageSize").map_or(Some(DEFAULT_PAGE_SIZE), |size| size.parse().ok());
    let size = size.filter(|size| *size > 0).ok_or_else(|| RestError::bad_request("pageSize must be 1 or more"))?;
    if let Some(token) = call.parameter("pageToken") {
        let last =
            BASE64_URL_SAFE_NO_PAD.decode(token).map_err(|_| RestError::bad_request("pageToken is malformed"))?;
        names.retain(|name| name.as_bytes() > last.as_slice());
    }
    let next = (names.len() > size).then(|| BASE64_URL_SAFE_NO_PAD.encode(&names[size - 1]));
    names.truncate(size);
    Ok((names, next))
}

fn levels(namespace: &str) -> Vec<&str> {
    namespace.split('.').collect()
}
