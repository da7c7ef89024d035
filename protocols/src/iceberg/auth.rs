//! Who is calling: by HTTP Basic, or by a token from OAuth2's client credentials (<https://www.rfc-editor.org/rfc/rfc6749#section-4.4>).

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use ring::digest::{SHA256, digest};
use serde_json::json;
use subtle::ConstantTimeEq;

use super::request::{decode_form, decode_text};
use super::token::{LIFETIME, Tokens};
use super::{Catalogs, RestError};
use crate::Login;

/// The name of a client that gives none, where no users are configured.
const ANONYMOUS: &str = "anonymous";
/// How Iceberg's Java client renews a token: <https://www.rfc-editor.org/rfc/rfc8693>.
const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";

pub struct Logins {
    catalogs: Arc<dyn Catalogs>,
    tokens: Tokens,
}

enum Credentials {
    Basic { user: String, password: String },
    Bearer(String),
}

impl Logins {
    pub fn new(catalogs: Arc<dyn Catalogs>, token_key: &[u8]) -> Self {
        Self { catalogs, tokens: Tokens::new(token_key) }
    }

    /// With no users, all that keeps others out is that the port is on loopback, and a web page can reach that too.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), RestError> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        let is_own_origin = text(header::ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
        if self.is_open() && !(is_loopback(host) && is_own_origin) {
            return Err(RestError::forbidden(
                "with no users configured, the catalog answers only at localhost or a loopback address, and to no web \
                 page; add [users] to the config to reach it by another name",
            ));
        }
        Ok(())
    }

    pub fn user(&self, headers: &HeaderMap) -> Result<String, RestError> {
        let credentials = Credentials::of(headers);
        let failure = match &credentials {
            Some(Credentials::Basic { user, .. }) => format!("password authentication failed for user \"{user}\""),
            Some(Credentials::Bearer(_)) => "the bearer token is unknown or has expired".into(),
            None => "a user name and password are required: set the client's `credential` to USER:PASSWORD".into(),
        };
        self.admit(credentials).ok_or_else(|| RestError::unauthorized(failure))
    }

    /// Answers a request for a token, in OAuth2's own format.
    pub fn grant(&self, headers: &HeaderMap, form: &[u8]) -> Response {
        let Some(mut form) = str::from_utf8(form).ok().and_then(decode_form) else {
            return refusal(StatusCode::BAD_REQUEST, "invalid_request", "the body is not a URL-encoded form");
        };
        let user = match (form.remove("grant_type").as_deref(), Credentials::of(headers)) {
            (Some("client_credentials"), _) if let Some(password) = form.remove("client_secret") => {
                let user = form.remove("client_id").unwrap_or_else(|| ANONYMOUS.into());
                self.admit(Some(Credentials::Basic { user, password }))
            }
            (Some("client_credentials" | TOKEN_EXCHANGE), Some(Credentials::Basic { user, password })) => {
                // The RFC has both URL-encoded first, which only some clients do.
                let decoded = decode_text(&user, true).zip(decode_text(&password, true));
                let decoded = decoded.map(|(user, password)| Credentials::Basic { user, password });
                self.admit(Some(Credentials::Basic { user, password })).or_else(|| self.admit(decoded))
            }
            (Some("client_credentials"), _) => self.admit(None),
            (Some(TOKEN_EXCHANGE), _) => self.admit(form.remove("subject_token").map(Credentials::Bearer)),
            _ => return refusal(StatusCode::BAD_REQUEST, "unsupported_grant_type", "use client_credentials"),
        };
        let Some(user) = user else {
            return refusal(StatusCode::UNAUTHORIZED, "invalid_client", "the user name, password or token is wrong");
        };
        let body = json!({
            "access_token": self.tokens.issue(&user, &self.password(&user).unwrap_or_default(), SystemTime::now()),
            "token_type": "bearer",
            "expires_in": LIFETIME.as_secs(),
            "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
        });
        ([(header::CACHE_CONTROL, "no-store")], Json(body)).into_response()
    }

    /// Returns the user's name.
    fn admit(&self, credentials: Option<Credentials>) -> Option<String> {
        let user = match credentials {
            Some(Credentials::Basic { user, password }) => {
                let sha256 = |secret: &str| digest(&SHA256, secret.as_bytes());
                let matches = |expected: String| sha256(&expected).as_ref().ct_eq(sha256(&password).as_ref()).into();
                (self.is_open() || self.password(&user).is_some_and(matches)).then_some(user)
            }
            Some(Credentials::Bearer(token)) => self.tokens.user(&token, |user| self.password(user), SystemTime::now()),
            None => None,
        };
        user.or_else(|| self.is_open().then(|| ANONYMOUS.into()))
    }

    fn password(&self, user: &str) -> Option<String> {
        match self.catalogs.login(user) {
            Login::Trusted => Some(String::new()),
            Login::Password(password) => Some(password),
            Login::UnknownUser => None,
        }
    }

    fn is_open(&self) -> bool {
        matches!(self.catalogs.login(ANONYMOUS), Login::Trusted)
    }
}

impl Credentials {
    fn of(headers: &HeaderMap) -> Option<Self> {
        let (scheme, value) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(Self::Bearer(value.trim().into())),
            "basic" => {
                let decoded = BASE64_STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?;
                let (user, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
                Some(Self::Basic { user: user.into(), password: password.into() })
            }
            _ => None,
        }
    }
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn refusal(status: StatusCode, error: &str, description: &str) -> Response {
    (status, Json(json!({ "error": error, "error_description": description }))).into_response()
}
