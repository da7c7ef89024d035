//! Tokens for OAuth2's client credentials: <https://www.rfc-editor.org/rfc/rfc6749#section-4.4>.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use icepilot_access::{Caller, Logins, TICKET_LIFETIME, TOKEN_USER};
use serde_json::json;

use super::request::{decode_form, decode_text};
use crate::Authorization;

/// How Iceberg's Java client renews a token: <https://www.rfc-editor.org/rfc/rfc8693>.
const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";

/// Answers a request for a token, in OAuth2's own format.
pub async fn grant(logins: &Logins, caller: Caller, headers: &HeaderMap, form: &[u8]) -> Response {
    let Some(mut form) = str::from_utf8(form).ok().and_then(decode_form) else {
        return refusal(StatusCode::BAD_REQUEST, "invalid_request", "the body is not a URL-encoded form");
    };
    let attempts = match (form.remove("grant_type").as_deref(), Authorization::of(headers)) {
        (Some("client_credentials"), _) if let Some(password) = form.remove("client_secret") => {
            let nobody = if logins.is_open() { crate::authorization::ANONYMOUS } else { TOKEN_USER };
            vec![Authorization::Basic { user: form.remove("client_id").unwrap_or_else(|| nobody.into()), password }]
        }
        (Some("client_credentials" | TOKEN_EXCHANGE), Authorization::Basic { user, password }) => {
            // The RFC has both URL-encoded first, which only some clients do.
            let (decoded, given) = (decode_text(&user, true).zip(decode_text(&password, true)), (user, password));
            let both = [Some(given.clone()), decoded.filter(|decoded| *decoded != given)].into_iter().flatten();
            both.map(|(user, password)| Authorization::Basic { user, password }).collect()
        }
        (Some("client_credentials"), _) => vec![Authorization::Absent],
        (Some(TOKEN_EXCHANGE), _) => {
            vec![form.remove("subject_token").map_or(Authorization::Absent, Authorization::Bearer)]
        }
        _ => return refusal(StatusCode::BAD_REQUEST, "unsupported_grant_type", "use client_credentials"),
    };
    for attempt in attempts {
        let Ok(principal) = attempt.log_in(logins, caller).await else { continue };
        let Some(token) = logins.ticket(&principal, TICKET_LIFETIME) else {
            return refusal(StatusCode::BAD_REQUEST, "invalid_grant", "only its own provider can renew an OIDC token");
        };
        let body = json!({
            "access_token": token,
            "token_type": "bearer",
            "expires_in": TICKET_LIFETIME.as_secs(),
            "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
        });
        return ([(header::CACHE_CONTROL, "no-store")], Json(body)).into_response();
    }
    refusal(StatusCode::UNAUTHORIZED, "invalid_client", "the user name, password or token is wrong")
}

fn refusal(status: StatusCode, error: &str, description: &str) -> Response {
    (status, Json(json!({ "error": error, "error_description": description }))).into_response()
}
