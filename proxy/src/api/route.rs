//! A route is declared once. Its handler's types give both how a request is read and what OpenAPI says of it.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{self, MethodFilter};
use axum::{Json, Router};
use icepilot_access::Principal;
use icepilot_types::SqlState;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Answer, Api, BASE, Call, Failure};

pub(super) const MAX_BODY_BYTES: usize = 16 << 10;
/// So that searches leave connections to the store for everything else.
const MAX_SEARCHES: usize = 2;

pub(super) struct Routes {
    api: Api,
    router: Router,
    paths: Value,
    schemas: SchemaGenerator,
    searches: Arc<Semaphore>,
}

#[derive(Clone)]
pub(super) struct Route {
    method: Method,
    path: &'static str,
    summary: &'static str,
    need: Need,
    status: StatusCode,
    max_body_bytes: usize,
    is_search: bool,
    ends_with_caller: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    Login,
    Admin,
    AdminWhoWrites,
}

/// Its input is the query string.
pub(super) fn get(path: &'static str, summary: &'static str) -> Route {
    Route {
        method: Method::GET,
        path,
        summary,
        need: Need::Login,
        status: StatusCode::OK,
        max_body_bytes: MAX_BODY_BYTES,
        is_search: false,
        ends_with_caller: true,
    }
}

/// Its input is the body. It is carried through if its caller hangs up.
pub(super) fn post(path: &'static str, summary: &'static str) -> Route {
    Route { method: Method::POST, ends_with_caller: false, ..get(path, summary) }
}

pub(super) fn delete(path: &'static str, summary: &'static str) -> Route {
    Route { method: Method::DELETE, status: StatusCode::NO_CONTENT, ..get(path, summary) }
}

impl Route {
    pub fn needs(self, need: Need) -> Self {
        Self { need, ..self }
    }

    pub fn answers(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn takes_bytes(self, max_body_bytes: usize) -> Self {
        Self { max_body_bytes, ..self }
    }

    /// It may read much of the store, which goes on with that whether or not anyone waits.
    pub fn searches(self) -> Self {
        Self { is_search: true, ends_with_caller: false, ..self }
    }

    pub fn ends_with_caller(self) -> Self {
        Self { ends_with_caller: true, ..self }
    }

    async fn read<Input: DeserializeOwned>(&self, api: Api, request: Request) -> Answer<(Call, Input)> {
        let (mut head, body) = request.into_parts();
        let caller = head.extensions.get::<Arc<Principal>>().cloned();
        let caller =
            caller.ok_or_else(|| SqlState::InvalidAuthorizationSpecification.error("the request has no login"))?;
        let subject = match self.path.contains('{') {
            true => Path::from_request_parts(&mut head, &()).await.map_err(|it| Failure::invalid(it.body_text()))?.0,
            false => String::new(),
        };
        let call = Call { api, caller, subject };
        self.need.check(&call)?;
        let input = match self.method {
            Method::GET => Query::try_from_uri(&head.uri).map_err(|it| Failure::invalid(it.body_text()))?.0,
            _ => read_json(body, self.max_body_bytes).await?,
        };
        Ok((call, input))
    }
}

impl Need {
    fn check(self, call: &Call) -> Answer<()> {
        let scope = match self {
            Self::Admin if !call.caller.rights().sees_everyone() => "policies:read",
            Self::AdminWhoWrites if !call.caller.rights().sets_policy() => "policies:write",
            _ => return Ok(()),
        };
        let error = SqlState::InsufficientPrivilege.error("permission denied, as this is for admins");
        call.gateway()?.note_refusal(&call.caller, "api", &error.message);
        Err(error.with_hint(format!("It takes an admin, and of a key {scope}.")).into())
    }
}

impl Routes {
    pub fn new(api: Api) -> Self {
        let settings = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
        let (schemas, searches) = (settings.for_serialize().into_generator(), Semaphore::new(MAX_SEARCHES).into());
        Self { api, router: Router::new(), paths: json!({}), schemas, searches }
    }

    pub fn add<Input, Output, Work>(&mut self, route: Route, handler: fn(Call, Input) -> Work)
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Output: Serialize + JsonSchema + 'static,
        Work: Future<Output = Answer<Output>> + Send + 'static,
    {
        self.describe::<Input, Output>(&route);
        let (api, searches, path) = (self.api.clone(), self.searches.clone(), route.path);
        let filter = if route.method == Method::GET { MethodFilter::GET } else { MethodFilter::POST };
        let serve = move |request: Request| async move {
            let (call, input) = route.read(api, request).await?;
            let turn = if route.is_search { searches.acquire_owned().await.ok() } else { None };
            let work = async move {
                let _turn = turn;
                Ok::<Response, Failure>((route.status, Json(handler(call, input).await?)).into_response())
            };
            match route.ends_with_caller {
                true => work.await,
                false => tokio::spawn(work).await.map_err(|_| SqlState::InternalError.error("the request crashed"))?,
            }
        };
        self.router = std::mem::take(&mut self.router).route(path, routing::on(filter, serve));
    }

    /// By itself, for a route that has to see the whole request.
    pub fn describe<Input: JsonSchema, Output: JsonSchema>(&mut self, route: &Route) {
        let inline = SchemaSettings::draft2020_12().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
        let input = inline.into_generator().into_root_schema_for::<Input>().to_value();
        let content = |schema: Value| json!({ "application/json": { "schema": schema } });
        let (output, failure) =
            (self.schemas.subschema_for::<Output>().to_value(), self.schemas.subschema_for::<Failure>().to_value());
        let mut operation = json!({
            "summary": route.summary,
            "description": match route.need {
                Need::Nothing => "It needs no login.",
                Need::Login => "It needs a login.",
                Need::Admin => "It needs an admin, and of a key policies:read.",
                Need::AdminWhoWrites => "It needs an admin, and of a key policies:write.",
            },
            "parameters": parameters(route, &input),
            "responses": {
                route.status.as_str(): { "description": "Done" },
                "default": { "description": "Refused, or failed", "content": content(failure) },
            },
        });
        if route.status != StatusCode::NO_CONTENT {
            operation["responses"][route.status.as_str()]["content"] = content(output);
        }
        if route.method == Method::POST {
            operation["requestBody"] =
                json!({ "required": input.get("required").is_some(), "content": content(input) });
        }
        if route.need == Need::Nothing {
            operation["security"] = json!([]);
        }
        self.paths[route.path][route.method.as_str().to_lowercase()] = operation;
    }

    /// The routes that were added, and one for the description of all.
    pub fn finish(mut self) -> (Router, Router) {
        self.describe::<super::Nothing, Value>(&get("/openapi.json", "This description").needs(Need::Nothing));
        let cookie = "From POST /session. Any request but GET also needs the session's csrf_token, as X-CSRF-Token.";
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "icepilot admin API", "version": env!("CARGO_PKG_VERSION") },
            "servers": [{ "url": BASE }],
            "security": [{ "basic": [] }, { "bearer": [] }, { "cookie": [] }],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {
                    "basic": { "type": "http", "scheme": "basic" },
                    "bearer": { "type": "http", "scheme": "bearer", "description": "An API key or an OIDC token." },
                    "cookie": { "type": "apiKey", "in": "cookie", "name": super::session::COOKIE, "description": cookie },
                },
            },
        });
        let (kind, text) =
            ([(axum::http::header::CONTENT_TYPE, "application/json")], Bytes::from(document.to_string()));
        (self.router, Router::new().route("/openapi.json", routing::get(move || std::future::ready((kind, text)))))
    }
}

fn parameters(route: &Route, input: &Value) -> Vec<Value> {
    let in_path = route.path.split(['{', '}']).nth(1);
    let in_path =
        in_path.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }));
    let fields = input["properties"].as_object().filter(|_| route.method == Method::GET).into_iter().flatten();
    in_path
        .into_iter()
        .chain(fields.map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema })))
        .collect()
}

pub(super) async fn read_body(body: Body, limit: usize) -> Answer<Bytes> {
    let too_long =
        |_| SqlState::ProgramLimitExceeded.error(format!("the body is over {limit} bytes, or was cut short"));
    Ok(axum::body::to_bytes(body, limit).await.map_err(too_long)?)
}

/// An empty body is an empty object.
pub(super) async fn read_json<Input: DeserializeOwned>(body: Body, limit: usize) -> Answer<Input> {
    let bytes = read_body(body, limit).await?;
    let text = match bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).trim_ascii() {
        [] => b"{}",
        text @ [b'{', ..] => text,
        _ => return Err(Failure::invalid("the body must be a JSON object")),
    };
    serde_json::from_slice(text).map_err(|cause| Failure::invalid(format!("the body can't be used: {cause}")))
}
