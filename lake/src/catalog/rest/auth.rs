//! Logins: a bearer token, OAuth2's client credentials, and AWS's SigV4 over either.
//!
//! They come from the config alone, so that no answer of a server decides where a client secret goes.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use object_store::aws::AwsAuthorizer;
use serde::Deserialize;
use url::Url;

use super::answer::Answer;
use super::cached::Cached;
use super::route::{form, under};
use crate::LakeError;
use crate::storage::{Properties, aws, network};

pub(super) enum Login {
    Anonymous,
    Token(String),
    OAuth(Box<OAuth>),
}

impl Login {
    pub fn new(catalog: &str, uri: &Url, properties: &Properties, headers: HeaderMap) -> Result<Self, String> {
        match (properties.get("token"), properties.get("credential")) {
            (None, None) => Ok(Self::Anonymous),
            (Some(token), None) => bearer(token).map(|_| Self::Token(token.into())),
            (None, Some(credential)) => {
                Ok(Self::OAuth(Box::new(OAuth::new(catalog, uri, credential, properties, headers)?)))
            }
            (Some(_), Some(_)) => Err("set either token or credential, not both".into()),
        }
    }

    /// The token to send, which is another than `rejected` if there can be another.
    pub async fn token(&self, rejected: Option<&str>, timeout: Duration) -> Result<Option<String>, LakeError> {
        match self {
            Self::Anonymous => Ok(None),
            Self::Token(token) => Ok(Some(token.clone())),
            Self::OAuth(oauth) => oauth.token(rejected, timeout).await.map(Some),
        }
    }
}

pub(super) fn bearer(token: &str) -> Result<HeaderValue, String> {
    secret_header(&format!("Bearer {token}")).ok_or_else(|| "a token can hold only printable ASCII".into())
}

pub(super) fn secret_header(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}

/// <https://www.rfc-editor.org/rfc/rfc6749#section-4.4>
pub(super) struct OAuth {
    catalog: String,
    url: String,
    headers: HeaderMap,
    form: String,
    secret: String,
    token: Cached<Token>,
}

#[derive(Clone, Deserialize)]
struct Token {
    access_token: String,
    /// Seconds. Some servers quote the number.
    expires_in: Option<serde_json::Value>,
}

impl Token {
    fn is_due(&self, asked_at: Instant) -> bool {
        let seconds = self
            .expires_in
            .as_ref()
            .and_then(|seconds| seconds.as_f64().or(seconds.as_str().and_then(|text| text.parse().ok())));
        seconds.is_some_and(|seconds| asked_at.elapsed().as_secs_f64() > (seconds * 0.75).max(seconds - 300.0))
    }
}

impl OAuth {
    fn new(
        catalog: &str,
        uri: &Url,
        credential: &str,
        properties: &Properties,
        mut headers: HeaderMap,
    ) -> Result<Self, String> {
        let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let fields = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", properties.get("scope").or(Some("catalog"))),
            ("audience", properties.get("audience")),
            ("resource", properties.get("resource")),
        ];
        let fields: Vec<_> = fields.into_iter().filter_map(|(name, value)| Some((name, value?.to_owned()))).collect();
        let url = properties.url("oauth2-server-uri")?.map_or_else(|| under(uri, "oauth/tokens"), String::from);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        Ok(Self {
            catalog: catalog.into(),
            url,
            headers,
            form: form(&fields),
            secret: secret.into(),
            token: Cached::default(),
        })
    }

    async fn token(&self, rejected: Option<&str>, timeout: Duration) -> Result<String, LakeError> {
        let is_usable = |token: &Token, asked_at| !token.is_due(asked_at) && rejected != Some(&token.access_token);
        match self.token.get(is_usable, |_| self.fetch(timeout)).await {
            Ok(token) => Ok(token.access_token),
            // One that is due may well work until the token endpoint is back.
            Err(error) => self.token.last().filter(|_| rejected.is_none()).map(|token| token.access_token).ok_or(error),
        }
    }

    async fn fetch(&self, timeout: Duration) -> Result<Token, LakeError> {
        let unavailable = |cause: String| LakeError::Catalog {
            catalog: self.catalog.clone(),
            cause: format!("could not get an OAuth2 token: {cause}"),
        };
        let request = http::Request::post(&self.url).body(Bytes::from(self.form.clone()));
        let mut request = request.map_err(|cause| unavailable(cause.to_string()))?;
        *request.headers_mut() = self.headers.clone();
        let response = network::call(request, timeout).await.map_err(|cause| unavailable(cause.to_string()))?;
        let answer = Answer::new(&self.catalog, response, &[&self.form, &self.secret]);
        match answer.status.as_u16() {
            200..300 => answer.json().map_err(|_| unavailable("the answer has no access_token".into())),
            400 | 401 | 403 => Err(LakeError::Denied {
                subject: self.catalog.clone(),
                cause: format!("the OAuth2 server refused its credential: {}", answer.cause()),
            }),
            _ => Err(unavailable(answer.cause())),
        }
    }
}

/// Signs `request` if the properties ask for it, and returns the session token that it then carries.
pub(super) async fn sign(
    request: &mut http::Request<Bytes>,
    properties: &Properties,
) -> Result<Option<String>, String> {
    if properties.flag("rest.sigv4-enabled") != Some(true) {
        return Ok(None);
    }
    let region = aws::region(properties, "rest.signing-region")?.ok_or("SigV4 needs rest.signing-region")?;
    let service = properties.get("rest.signing-name").unwrap_or("execute-api");
    secret_header(service).ok_or("rest.signing-name is not the name of a service")?;
    let credential = aws::credential(properties, "rest").await?;
    // As in Iceberg's Java client, a bearer token makes way for the signature.
    if let Some(bearer) = request.headers_mut().remove(AUTHORIZATION) {
        request.headers_mut().insert("original-authorization", bearer);
    }
    let mut signed = request.clone().map(Into::into);
    AwsAuthorizer::new(&credential, service, &region).authorize(&mut signed, None);
    *request.headers_mut() = signed.into_parts().0.headers;
    Ok(credential.token)
}
