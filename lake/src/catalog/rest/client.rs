//! Requests to one catalog: its config, the login, and which failures are worth another try.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, IF_NONE_MATCH};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use serde::Deserialize;
use url::Url;

use super::answer::Answer;
use super::auth::{self, Login};
use super::cached::Cached;
use super::route::{Route, Routes, under, with_query};
use crate::storage::Properties;
use crate::storage::network::{self, CallError};
use crate::{LakeError, Storage};

const RETRIES: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);

pub(super) struct Client {
    pub name: String,
    uri: Url,
    properties: Properties,
    headers: HeaderMap,
    login: Login,
    timeout: Duration,
    session: Cached<Arc<Session>>,
}

/// What follows from `/v1/config`.
pub(super) struct Session {
    pub routes: Routes,
    pub storage: Storage,
    pub properties: Properties,
    headers: HeaderMap,
}

pub(super) struct Request {
    method: Method,
    route: Route,
    query: Vec<(&'static str, String)>,
    body: Bytes,
    pub if_none_match: Option<HeaderValue>,
    /// Tried before the catalog's own login.
    pub token: Option<String>,
}

/// A request that got no answer.
pub(super) struct Failure {
    pub error: LakeError,
    pub may_have_arrived: bool,
}

impl Client {
    pub fn new(name: &str, properties: Properties, timeout: Duration) -> Result<Self, String> {
        let uri = properties.url("uri")?.ok_or("a rest catalog needs a uri")?;
        let headers = headers(&properties)?;
        let login = Login::new(name, &uri, &properties, headers.clone())?;
        Ok(Self { name: name.into(), uri, properties, headers, login, timeout, session: Cached::default() })
    }

    /// Fetched on first use, so that a catalog that is down stops nothing else.
    pub async fn session(&self) -> Result<Arc<Session>, LakeError> {
        self.session.get(|_, _| true, |_| Box::pin(self.configure())).await
    }

    pub async fn send(&self, request: Request) -> Result<Answer, Failure> {
        let session = self.session().await?;
        let url = with_query(session.routes.url(&request.method, &request.route)?, &request.query);
        let mut headers = session.headers.clone();
        headers.extend(request.if_none_match.map(|etag| (IF_NONE_MATCH, etag)));
        if !request.body.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        Box::pin(self.exchange(&self.http(request.method, &url, headers, request.body)?, request.token)).await
    }

    pub fn unavailable(&self, cause: impl ToString) -> LakeError {
        LakeError::Catalog { catalog: self.name.clone(), cause: cause.to_string() }
    }

    async fn configure(&self) -> Result<Arc<Session>, LakeError> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(default)]
            defaults: Properties,
            #[serde(default)]
            overrides: Properties,
            endpoints: Option<HashSet<String>>,
        }
        let warehouse = self.properties.get("warehouse").map(|warehouse| ("warehouse", warehouse.to_owned()));
        let url = with_query(under(&self.uri, "config"), warehouse.as_slice());
        let answer = self.exchange(&self.http(Method::GET, &url, self.headers.clone(), Bytes::new())?, None).await?;
        if matches!(answer.status.as_u16(), 300..=400 | 404) {
            return Err(self.unavailable(format!("check its uri and warehouse: /v1/config gave {}", answer.cause())));
        }
        let config: Config = answer.json()?;
        let properties = config.defaults.with(&self.properties).with(&config.overrides);
        let unusable = |cause| self.unavailable(format!("in its /v1/config, {cause}"));
        let uri = properties.url("uri").map_err(unusable)?.unwrap_or_else(|| self.uri.clone());
        // A server behind a proxy may not know of the TLS that keeps the login secret.
        let uri = if self.uri.scheme() == "https" && uri.scheme() == "http" { &self.uri } else { &uri };
        Ok(Arc::new(Session {
            routes: Routes::new(&self.name, uri, &properties, config.endpoints),
            storage: Storage::new(properties.as_map().clone()),
            headers: headers(&properties).map_err(unusable)?,
            properties,
        }))
    }

    /// A request that changes something is sent again only after its login was refused, or if it never left.
    async fn exchange(&self, request: &http::Request<Bytes>, token: Option<String>) -> Result<Answer, Failure> {
        let mut token = match token {
            Some(token) => Some(token),
            None => self.login.token(None, self.timeout).await?,
        };
        let (is_read, started_at) = (request.method() == Method::GET, Instant::now());
        let (mut retries, mut may_log_in) = (0, true);
        loop {
            let outcome = self.attempt(request.clone(), token.as_deref()).await?;
            let is_passing = match &outcome {
                Ok(answer) if answer.is_unauthenticated() && may_log_in => {
                    let renewed = self.login.token(token.as_deref(), self.timeout).await?;
                    if renewed != token || matches!(self.login, Login::OAuth(_)) {
                        (token, may_log_in) = (renewed, false);
                        continue;
                    }
                    false
                }
                Ok(answer) => is_read && matches!(answer.status.as_u16(), 408 | 429 | 500 | 502..=504),
                Err(CallError::NotSent(_)) => true,
                Err(CallError::Broken(_)) => is_read,
                Err(CallError::TimedOut(_)) => false,
            };
            if !is_passing || retries == RETRIES || started_at.elapsed() > self.timeout / 4 {
                return outcome.map_err(|cause| Failure {
                    may_have_arrived: !matches!(cause, CallError::NotSent(_)),
                    error: self.unavailable(cause),
                });
            }
            tokio::time::sleep((FIRST_BACKOFF * 2_u32.pow(retries)).mul_f64(rand::random_range(0.5..1.0))).await;
            retries += 1;
        }
    }

    /// The outer error is one of credentials, before anything is sent.
    async fn attempt(
        &self,
        mut request: http::Request<Bytes>,
        token: Option<&str>,
    ) -> Result<Result<Answer, CallError>, LakeError> {
        let denied = |cause| LakeError::Denied { subject: self.name.clone(), cause };
        if let Some(token) = token {
            request.headers_mut().insert(AUTHORIZATION, auth::bearer(token).map_err(denied)?);
        }
        let session_token = auth::sign(&mut request, &self.properties).await.map_err(denied)?;
        // Short ones are names, such as a realm's, and would blot out ordinary words.
        let headers = self.properties.iter().filter(|(key, value)| key.starts_with("header.") && value.len() >= 8);
        let secrets: Vec<_> = headers.map(|(_, value)| value).chain(token).chain(session_token.as_deref()).collect();
        Ok(network::call(request, self.timeout).await.map(|response| Answer::new(&self.name, response, &secrets)))
    }

    fn http(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<http::Request<Bytes>, LakeError> {
        let request = http::Request::builder().method(method).uri(url).body(body);
        let mut request =
            request.map_err(|cause| LakeError::Invalid(format!("a name doesn't fit in a URL: {cause}")))?;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

/// Those of `header.NAME`, over the usual ones. An empty value leaves a header out.
fn headers(properties: &Properties) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    headers.insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
    for (key, text) in properties.iter() {
        let Some(name) = key.strip_prefix("header.") else { continue };
        let header = HeaderName::try_from(name).ok().zip(auth::secret_header(text));
        let (name, value) = header.ok_or_else(|| format!("{key:?} is not a valid HTTP header"))?;
        if text.is_empty() {
            headers.remove(name)
        } else {
            headers.insert(name, value)
        };
    }
    Ok(headers)
}

impl Request {
    pub fn get(route: Route) -> Self {
        Self { method: Method::GET, route, query: Vec::new(), body: Bytes::new(), if_none_match: None, token: None }
    }

    pub fn post(route: Route, body: &serde_json::Value) -> Self {
        Self { method: Method::POST, body: body.to_string().into(), ..Self::get(route) }
    }

    pub fn delete(route: Route) -> Self {
        Self { method: Method::DELETE, ..Self::get(route) }
    }

    pub fn query(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.query.push((name, value.into()));
        self
    }
}

impl From<LakeError> for Failure {
    fn from(error: LakeError) -> Self {
        Self { error, may_have_arrived: false }
    }
}

impl From<Failure> for LakeError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}
