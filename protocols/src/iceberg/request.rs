//! From a method, a path and a body to a [`Request`].

use std::collections::{BTreeMap, HashMap};

use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use iceberg::TableCreation;
use icepilot_lake::{JsonCommit, TableName};
use percent_encoding::percent_decode_str;

use super::{RestError, ScanReport, ViewRequest, body, report};

/// What [`Call::decode`] knows.
pub const ENDPOINTS: [&str; 23] = [
    "GET /v1/{prefix}/namespaces",
    "POST /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "DELETE /v1/{prefix}/namespaces/{namespace}",
    "POST /v1/{prefix}/namespaces/{namespace}/properties",
    "POST /v1/{prefix}/namespaces/{namespace}/register",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "POST /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "DELETE /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}/metrics",
    "POST /v1/{prefix}/tables/rename",
    "POST /v1/{prefix}/transactions/commit",
    "GET /v1/{prefix}/namespaces/{namespace}/views",
    "POST /v1/{prefix}/namespaces/{namespace}/views",
    "GET /v1/{prefix}/namespaces/{namespace}/views/{view}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/views/{view}",
    "POST /v1/{prefix}/namespaces/{namespace}/views/{view}",
    "DELETE /v1/{prefix}/namespaces/{namespace}/views/{view}",
    "POST /v1/{prefix}/views/rename",
];

/// The levels of a namespace are joined by dots.
pub enum Request {
    /// Those directly in `parent`, or at the top.
    ListNamespaces {
        parent: Option<String>,
    },
    CreateNamespace {
        namespace: String,
        properties: HashMap<String, String>,
    },
    LoadNamespace(String),
    CheckNamespace(String),
    UpdateNamespace {
        namespace: String,
        updates: BTreeMap<String, String>,
        removals: Vec<String>,
    },
    DropNamespace(String),
    ListTables(String),
    View(ViewRequest),
    CreateTable {
        name: TableName,
        creation: Box<TableCreation>,
        staged: bool,
    },
    RegisterTable {
        name: TableName,
        metadata_location: String,
        overwrite: bool,
    },
    LoadTable(TableName),
    CheckTable(TableName),
    CommitTable(JsonCommit),
    CommitTransaction(Vec<JsonCommit>),
    RenameTable {
        from: TableName,
        to: TableName,
    },
    DropTable {
        name: TableName,
        purge: bool,
    },
    /// Without a scan, it is a report of a kind that nothing learns from.
    Report {
        name: TableName,
        scan: Option<ScanReport>,
    },
}

pub struct Call<'a> {
    head: &'a Parts,
    pub prefix: Option<String>,
    /// After the prefix, decoded.
    path: Vec<String>,
    parameters: HashMap<String, String>,
}

impl<'a> Call<'a> {
    pub fn of(head: &'a Parts) -> Result<Self, RestError> {
        let malformed = || RestError::bad_request("the URL is not valid UTF-8");
        // Many releases of Iceberg's Java client write a space in a path as a form would.
        let is_java = head.headers.get("x-client-version").is_some_and(|name| name.as_bytes().starts_with(b"Apache"));
        let path = head.uri.path().strip_prefix("/v1/").ok_or_else(no_such_route)?.trim_end_matches('/');
        let path: Option<Vec<_>> = path.split('/').map(|segment| decode_text(segment, is_java)).collect();
        let mut path = path.ok_or_else(malformed)?;
        let is_bare = matches!(
            path.iter().map(String::as_str).collect::<Vec<_>>()[..],
            [] | ["config"] | ["namespaces", ..] | ["tables" | "views", "rename"] | ["transactions", "commit"]
        );
        let prefix = (!is_bare).then(|| path.remove(0));
        let parameters = decode_form(head.uri.query().unwrap_or_default()).ok_or_else(malformed)?;
        Ok(Self { head, prefix, path, parameters })
    }

    pub fn is_config(&self) -> bool {
        self.head.method == "GET" && self.prefix.is_none() && self.path == ["config"]
    }

    /// An empty one counts as absent.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Only a client that sends a `pageToken`, be it empty, is known to ask for the next page.
    pub fn wants_pages(&self) -> bool {
        self.parameters.contains_key("pageToken")
    }

    pub fn has_cached(&self, etag: &str) -> bool {
        let values = self.head.headers.get_all(header::IF_NONE_MATCH).into_iter();
        let mut tags = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
        self.head.method == "GET" && tags.any(|tag| tag.trim().trim_start_matches("W/") == etag)
    }

    pub fn decode(&self, catalog: &str, body: &[u8]) -> Result<Request, RestError> {
        let path: Vec<_> = self.path.iter().map(String::as_str).collect();
        match (self.head.method.as_str(), &path[..]) {
            ("GET", ["namespaces"]) => Ok(Request::ListNamespaces { parent: self.parameter("parent").map(dotted) }),
            ("POST", ["namespaces"]) => body::create_namespace(body),
            (_, ["namespaces", namespace, rest @ ..]) => self.decode_in(catalog, dotted(namespace), rest, body),
            ("POST", ["tables", "rename"]) => {
                body::rename(catalog, body).map(|(from, to)| Request::RenameTable { from, to })
            }
            ("POST", ["transactions", "commit"]) => body::transaction(catalog, body),
            ("POST", ["views", "rename"]) => {
                body::rename(catalog, body).map(|(from, to)| Request::View(ViewRequest::Rename { from, to }))
            }
            _ => Err(no_such_route()),
        }
    }

    fn decode_in(&self, catalog: &str, namespace: String, path: &[&str], body: &[u8]) -> Result<Request, RestError> {
        let name = |table: &str| TableName::new(catalog, &namespace, table);
        Ok(match (self.head.method.as_str(), path) {
            ("GET", []) => Request::LoadNamespace(namespace),
            ("HEAD", []) => Request::CheckNamespace(namespace),
            ("DELETE", []) => Request::DropNamespace(namespace),
            ("POST", ["properties"]) => body::update_namespace(namespace, body)?,
            ("POST", ["register"]) => body::register(name, body)?,
            ("GET", ["tables"]) => Request::ListTables(namespace),
            ("POST", ["tables"]) => body::create_table(name, body)?,
            ("GET", ["tables", table]) => Request::LoadTable(name(table)),
            ("HEAD", ["tables", table]) => Request::CheckTable(name(table)),
            ("POST", ["tables", table]) => body::commit(name(table), body)?,
            ("DELETE", ["tables", table]) => {
                let purge = self.parameter("purgeRequested").is_some_and(|purge| purge.eq_ignore_ascii_case("true"));
                Request::DropTable { name: name(table), purge }
            }
            ("POST", ["tables", table, "metrics"]) => Request::Report { name: name(table), scan: report::scan(body)? },
            ("GET", ["views"]) => Request::View(ViewRequest::List(namespace)),
            ("POST", ["views"]) => Request::View(ViewRequest::create(name, body)?),
            ("GET", ["views", view]) => Request::View(ViewRequest::Load(name(view))),
            ("HEAD", ["views", view]) => Request::View(ViewRequest::Check(name(view))),
            ("POST", ["views", view]) => Request::View(ViewRequest::commit(name(view), body)?),
            ("DELETE", ["views", view]) => Request::View(ViewRequest::Drop(name(view))),
            ("POST", ["register-view"]) => return Err(RestError::unsupported("icepilot does not register views")),
            _ => return Err(no_such_route()),
        })
    }
}

/// `None` if it isn't UTF-8.
pub fn decode_form(form: &str) -> Option<HashMap<String, String>> {
    let pairs = form.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(key, value)| decode_text(key, true).zip(decode_text(value, true))).collect()
}

pub fn decode_text(text: &str, plus_is_space: bool) -> Option<String> {
    let text = if plus_is_space { text.replace('+', " ") } else { text.into() };
    Some(percent_decode_str(&text).decode_utf8().ok()?.into_owned())
}

/// Some clients encode the separator twice in a query.
fn dotted(namespace: &str) -> String {
    namespace.replace('\x1f', ".").replace("%1F", ".")
}

fn no_such_route() -> RestError {
    RestError::new(StatusCode::NOT_FOUND, "NotFoundException", "no such endpoint; /v1/config lists those that exist")
}
