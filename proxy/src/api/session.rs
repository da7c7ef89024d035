//! Who a request is from: by its `Authorization` header, or by the console's cookie.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router, routing};
use chrono::Utc;
use icepilot_access::{Caller, Principal};
use icepilot_protocols::{Authorization, Backend, HttpCaller};
use icepilot_store::Cookie;
use icepilot_types::SqlState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::route::{MAX_BODY_BYTES, Need, Routes, delete, get, post, read_json};
use super::{Answer, BASE, Failure, Nothing};
use crate::gateway::Gateway;

pub(super) const COOKIE: &str = "icepilot_session";
const LIFETIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Login {
    user: String,
    /// Or an API key. For the user `token`, a bearer token.
    password: String,
}

#[derive(Serialize, JsonSchema)]
struct Session {
    user: String,
    group: String,
    is_admin: bool,
    may_configure: bool,
    may_approve: bool,
    /// Whether no users are configured, so that there is no login.
    is_open: bool,
    /// Of a login by cookie.
    csrf_token: Option<String>,
    version: &'static str,
}

pub(super) fn add(routes: &mut Routes, gateway: Gateway) -> Router {
    routes.describe::<Login, Session>(&post("/session", "Log in, and get a cookie for 12 hours").needs(Need::Nothing));
    routes.describe::<Nothing, Session>(&get("/session", "Who the caller is"));
    routes.describe::<Nothing, Nothing>(&delete("/session", "Log out, on all replicas"));
    let logged_in = routing::get(show).delete(close).route_layer(from_fn_with_state((gateway.clone(), true), log_in));
    Router::new().route("/session", logged_in.post(open)).with_state(gateway)
}

/// Gives each request its [`Principal`], or answers 401.
pub fn logged_in(routes: Router, gateway: Gateway) -> Router {
    routes.route_layer(from_fn_with_state((gateway, false), log_in))
}

pub(super) fn logged_in_or_with_cookie(routes: Router, gateway: Gateway) -> Router {
    routes.route_layer(from_fn_with_state((gateway, true), log_in))
}

async fn log_in(
    State((gateway, takes_cookie)): State<(Gateway, bool)>,
    ConnectInfo(HttpCaller(caller)): ConnectInfo<HttpCaller>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let (logins, mut given) = (gateway.logins(), Authorization::of(request.headers()));
    if takes_cookie
        && !logins.is_open()
        && matches!(given, Authorization::Absent)
        && let Some(cookie) = cookie(request.headers())
    {
        let ended =
            || SqlState::InvalidAuthorizationSpecification.error("the login has ended").with_hint("Log in again.");
        given = Authorization::Bearer(gateway.store().console_session(&cookie).await?.ok_or_else(ended)?);
        let shown = request.headers().get("x-csrf-token").map_or(&[][..], |token| token.as_bytes());
        if request.method() != Method::GET && !bool::from(shown.ct_eq(gateway.store().csrf_token(&cookie).as_bytes())) {
            return Err(forged("the request lacks its session's X-CSRF-Token"));
        }
        if request.headers().get(header::CONTENT_TYPE).is_some_and(|it| !it.as_bytes().starts_with(b"application/json"))
        {
            return Err(forged("with the cookie, a body must be application/json"));
        }
        request.extensions_mut().insert(cookie);
    }
    let principal = given.log_in(&logins, caller).await?;
    request.extensions_mut().insert(principal);
    Ok(next.run(request).await)
}

async fn open(
    State(gateway): State<Gateway>,
    ConnectInfo(HttpCaller(caller)): ConnectInfo<HttpCaller>,
    request: Request,
) -> Answer<Response> {
    let (head, body) = request.into_parts();
    // Another site's page can send neither, so it can't log a browser in as someone else.
    let text = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    if !text("content-type").is_some_and(|kind| kind.starts_with("application/json"))
        || text("sec-fetch-site").is_some_and(|site| site != "same-origin")
    {
        return Err(forged("a login must be application/json, and come from the console's own page"));
    }
    let (Login { user, password }, logins) = (read_json(body, MAX_BODY_BYTES).await?, gateway.logins());
    let principal = logins.by_password(Caller { is_per_call: false, ..caller }, &user, &password).await?;
    if logins.is_open() {
        return Ok(Json(describe(&gateway, &principal, None)).into_response());
    }
    // An OIDC token stands for itself.
    let (token, cookie) = (logins.ticket(&principal, LIFETIME).unwrap_or(password), rand::random());
    gateway.store().open_console_session(&cookie, &token, Utc::now() + LIFETIME).await?;
    let is_encrypted = caller.is_encrypted || text("origin").is_some_and(|origin| origin.starts_with("https://"));
    let set = set_cookie(&hex::encode(cookie), LIFETIME, is_encrypted);
    Ok((set, Json(describe(&gateway, &principal, Some(cookie)))).into_response())
}

async fn show(
    State(gateway): State<Gateway>,
    Extension(principal): Extension<Arc<Principal>>,
    cookie: Option<Extension<Cookie>>,
) -> Json<Session> {
    Json(describe(&gateway, &principal, cookie.map(|it| it.0)))
}

async fn close(State(gateway): State<Gateway>, cookie: Option<Extension<Cookie>>) -> Answer<Response> {
    if let Some(Extension(cookie)) = cookie {
        gateway.store().close_console_session(&cookie).await?;
    }
    Ok((StatusCode::NO_CONTENT, set_cookie("", Duration::ZERO, false)).into_response())
}

fn describe(gateway: &Gateway, principal: &Principal, cookie: Option<Cookie>) -> Session {
    Session {
        user: principal.user.clone(),
        group: gateway.config().membership(principal).into(),
        is_admin: principal.rights().sees_everyone(),
        may_configure: principal.rights().sets_policy(),
        may_approve: principal.rights().approves(),
        is_open: gateway.logins().is_open(),
        csrf_token: cookie.map(|cookie| gateway.store().csrf_token(&cookie)),
        version: env!("CARGO_PKG_VERSION"),
    }
}

fn cookie(headers: &HeaderMap) -> Option<Cookie> {
    let pairs =
        headers.get_all(header::COOKIE).iter().filter_map(|all| all.to_str().ok()).flat_map(|all| all.split(';'));
    let (_, value) = pairs.filter_map(|pair| pair.trim().split_once('=')).find(|(name, _)| *name == COOKIE)?;
    hex::decode(value).ok()?.try_into().ok()
}

fn set_cookie(value: &str, lifetime: Duration, is_encrypted: bool) -> [(header::HeaderName, String); 1] {
    let (seconds, secure) = (lifetime.as_secs(), if is_encrypted { "; Secure" } else { "" });
    [(
        header::SET_COOKIE,
        format!("{COOKIE}={value}; Path={BASE}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"),
    )]
}

fn forged(message: &str) -> Failure {
    SqlState::InsufficientPrivilege.error(message).into()
}
