//! Requests to one coordinator. They carry credentials, so none goes to another origin, through a proxy, or in clear.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use icepilot_types::{QueryError, SqlState};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, RequestBuilder, StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::cluster::{BadEndpoint, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A coordinator answers each poll within a second or so, however long the query takes.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Short, since another engine can still take the query.
const PATIENCE_TO_START: Duration = Duration::from_secs(2);
const PATIENCE_TO_CONTINUE: Duration = Duration::from_secs(15);
const RETRY_STEP: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Client {
    http: reqwest::Client,
    url: Url,
}

/// Why an attempt failed, and how soon at the earliest another may succeed.
struct Setback {
    error: QueryError,
    retry_after: Option<Duration>,
}

impl Client {
    pub fn new(endpoint: &Endpoint) -> Result<Self, BadEndpoint> {
        check_url(endpoint)?;
        let mut builder = reqwest::Client::builder()
            .default_headers(headers(endpoint)?)
            .user_agent(concat!("icepilot/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        if let Some(pem) = &endpoint.ca_pem {
            let authorities = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
            let authorities = authorities.ok_or_else(|| bad("its ca_file holds no PEM certificate"))?;
            builder = authorities.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate);
        }
        let http = builder.build().map_err(|_| bad("its certificate authorities can't be loaded"))?;
        Ok(Self { http, url: endpoint.url.clone() })
    }

    /// Safe to repeat, for a write too: a statement starts only when its first link is followed.
    pub async fn submit<T: DeserializeOwned>(&self, sql: &str) -> Result<T, QueryError> {
        retry(|| self.http.post(self.at("v1/statement")).body(sql.to_owned()), PATIENCE_TO_START).await
    }

    /// Safe to repeat: a link gives the same page until the next is followed.
    pub async fn follow<T: DeserializeOwned>(&self, link: &Link) -> Result<T, QueryError> {
        retry(|| self.http.get(link.0.clone()), PATIENCE_TO_CONTINUE).await
    }

    pub async fn cancel(&self, link: &Link) {
        if let Err(error) = retry_bytes(|| self.http.delete(link.0.clone()), PATIENCE_TO_START).await {
            tracing::warn!("could not cancel a query on Trino: {error}");
        }
    }

    pub async fn probe(&self) -> Result<(), QueryError> {
        #[derive(Deserialize)]
        struct Info {
            starting: bool,
        }
        let info: Info = retry(|| self.http.get(self.at("v1/info")), RETRY_STEP * 2).await?;
        if info.starting { Err(SqlState::CannotConnectNow.error("Trino is starting up")) } else { Ok(()) }
    }

    pub fn link(&self, uri: &str) -> Result<Link, QueryError> {
        let url = Url::parse(uri).ok().filter(|url| url.origin() == self.url.origin());
        url.map(Link).ok_or_else(|| {
            let error = SqlState::ConnectionException.error("Trino sent a link to another address than its own");
            error.with_hint("Behind a load balancer, Trino needs http-server.process-forwarded=true.")
        })
    }

    fn at(&self, path: &str) -> String {
        format!("{}/{path}", self.url.as_str().trim_end_matches('/'))
    }
}

/// An address at the coordinator's own origin.
pub(super) struct Link(Url);

fn check_url(Endpoint { url, password, token, .. }: &Endpoint) -> Result<(), BadEndpoint> {
    let is_loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    if !matches!(url.scheme(), "http" | "https") {
        Err(bad("its url must start with http:// or https://"))
    } else if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some() {
        Err(bad("its url must have neither credentials nor parameters"))
    } else if url.scheme() == "http" && !is_loopback && (password.is_some() || token.is_some()) {
        Err(bad("its credentials would be sent in clear, so its url must start with https://"))
    } else {
        Ok(())
    }
}

fn headers(Endpoint { user, password, token, .. }: &Endpoint) -> Result<HeaderMap, BadEndpoint> {
    let value = |text: &str| HeaderValue::from_str(text).map_err(|_| bad("its user or token has a control character"));
    let mut headers = HeaderMap::new();
    headers.insert("x-trino-user", value(user)?);
    headers.insert("x-trino-source", value("icepilot")?);
    // The rendered SQL relies on these two, and timestamps would be rounded to milliseconds without the third.
    headers.insert("x-trino-time-zone", value("UTC")?);
    headers.insert("x-trino-language", value("en-US")?);
    headers.insert("x-trino-client-capabilities", value("PARAMETRIC_DATETIME")?);
    let mut credentials = match (password, token) {
        (None, None) => return Ok(headers),
        (Some(_), Some(_)) => return Err(bad("it takes a password or a token, but not both")),
        (Some(_), None) if user.contains(':') => return Err(bad("a user with a password can't have a colon")),
        (Some(password), None) => value(&format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))?,
        (None, Some(token)) => value(&format!("Bearer {token}"))?,
    };
    credentials.set_sensitive(true);
    headers.insert(AUTHORIZATION, credentials);
    Ok(headers)
}

fn bad(why: &str) -> BadEndpoint {
    BadEndpoint(why.into())
}

async fn retry<T: DeserializeOwned>(request: impl Fn() -> RequestBuilder, patience: Duration) -> Result<T, QueryError> {
    let body = retry_bytes(request, patience).await?;
    serde_json::from_slice(&body).map_err(|_| SqlState::ConnectionException.error("the answer was not one of Trino's"))
}

async fn retry_bytes(request: impl Fn() -> RequestBuilder, patience: Duration) -> Result<bytes::Bytes, QueryError> {
    let (started, mut backoff) = (Instant::now(), Duration::ZERO);
    loop {
        let Setback { error, retry_after } = match attempt(request()).await {
            Ok(body) => return Ok(body),
            Err(setback) => setback,
        };
        backoff += RETRY_STEP;
        let left = patience.saturating_sub(started.elapsed());
        let pause = retry_after.map(|least| least.max(backoff)).filter(|pause| *pause < left);
        tokio::time::sleep(pause.ok_or(error)?).await;
    }
}

async fn attempt(request: RequestBuilder) -> Result<bytes::Bytes, Setback> {
    let response = request.send().await.map_err(broken)?;
    let status = response.status();
    let asked_seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let later = Some(Duration::from_secs(asked_seconds.unwrap_or(0)));
    let (state, what, retry_after) = match status {
        _ if status.is_success() => return response.bytes().await.map_err(broken),
        StatusCode::TOO_MANY_REQUESTS => (SqlState::InsufficientResources, "is overloaded", later),
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => {
            (SqlState::ConnectionFailure, "is unavailable", later)
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            (SqlState::ConnectionException, "refused the server's credentials", None)
        }
        _ => (SqlState::ConnectionException, "refused a request", None),
    };
    Err(Setback { error: state.error(format!("Trino {what} (HTTP {})", status.as_u16())), retry_after })
}

/// A coordinator that takes no connection has lost its queries, so there is nothing to wait for.
fn broken(cause: reqwest::Error) -> Setback {
    let causes = std::iter::successors(std::error::Error::source(&cause), |cause| cause.source());
    let root = causes.last().map(ToString::to_string).unwrap_or_default();
    tracing::debug!(cause = root, "a request to Trino failed");
    let what = match cause.is_connect() {
        true if root.contains("certificate") => "Trino's certificate is not trusted",
        true => "could not connect to Trino",
        false => "the connection to Trino was lost",
    };
    Setback {
        error: SqlState::ConnectionFailure.error(what),
        retry_after: (!cause.is_connect()).then_some(Duration::ZERO),
    }
}
