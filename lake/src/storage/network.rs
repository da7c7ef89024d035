//! The HTTP client of storage and REST catalogs.
//!
//! It runs on threads of its own. Its callers are on runtimes that queries and rewrites keep busy, where a connection
//! would time out while it waits for its turn.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, SpawnService,
};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use tokio::runtime::Runtime;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a store may stay silent. A large transfer takes as long as it needs.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

struct Network {
    runtime: Runtime,
    stores: reqwest::Client,
    /// Follows no redirect, which could carry a secret elsewhere or turn a commit into a `GET`.
    calls: reqwest::Client,
}

fn network() -> Result<&'static Network, String> {
    static NETWORK: LazyLock<Result<Network, String>> = LazyLock::new(|| {
        let client = || {
            let agent = concat!("icepilot/", env!("CARGO_PKG_VERSION"));
            let builder = reqwest::Client::builder().user_agent(agent).connect_timeout(CONNECT_TIMEOUT);
            // Parallel reads are quicker over a connection each. Retries are the callers' to decide.
            builder.http1_only().no_gzip().no_brotli().no_zstd().no_deflate().retry(reqwest::retry::never())
        };
        let stores = client().read_timeout(SILENCE_TIMEOUT).build().map_err(|error| root_cause(&error))?;
        let calls = client().redirect(reqwest::redirect::Policy::none()).build().map_err(|error| root_cause(&error))?;
        let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("icepilot-net").enable_all().build();
        Ok(Network { runtime: runtime.map_err(|error| error.to_string())?, stores, calls })
    });
    NETWORK.as_ref().map_err(|cause| format!("could not start the HTTP client: {cause}"))
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    /// The server has seen nothing of the request.
    #[error("could not connect: {0}")]
    NotSent(String),
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("the connection broke: {0}")]
    Broken(String),
}

/// Sends a request once, and reads the whole answer.
pub(crate) async fn call(request: http::Request<Bytes>, timeout: Duration) -> Result<http::Response<Bytes>, CallError> {
    let network = network().map_err(CallError::NotSent)?;
    let exchange = async move {
        let mut request = reqwest::Request::try_from(request)?;
        *request.timeout_mut() = Some(timeout);
        let answer = network.calls.execute(request).await?;
        let (status, headers) = (answer.status(), answer.headers().clone());
        let mut response = http::Response::new(answer.bytes().await?);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    };
    let outcome: reqwest::Result<_> =
        network.runtime.spawn(exchange).await.map_err(|error| CallError::Broken(error.to_string()))?;
    outcome.map_err(|error| match error {
        _ if error.is_connect() || error.is_builder() => CallError::NotSent(root_cause(&error.without_url())),
        _ if error.is_timeout() => CallError::TimedOut(timeout),
        _ => CallError::Broken(root_cause(&error.without_url())),
    })
}

pub(super) fn retries() -> RetryConfig {
    let backoff =
        BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(5), base: 3.0 };
    RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(20) }
}

/// Gives every store the one client, so that opening a store for a table's credentials costs nothing.
#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        let network =
            network().map_err(|cause| object_store::Error::Generic { store: "HTTP", source: cause.into() })?;
        Ok(HttpClient::new(Discreet(SpawnService::new(network.stores.clone(), network.runtime.handle().clone()))))
    }
}

/// Cuts a refusal down to its code and first sentence. S3 and Azure go on to quote the request, tokens and all.
#[derive(Debug)]
struct Discreet(SpawnService<reqwest::Client>);

#[async_trait]
impl HttpService for Discreet {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.0.call(request).await?;
        if response.status().as_u16() < 400 {
            return Ok(response);
        }
        let (mut parts, body) = response.into_parts();
        let body = body.bytes().await?;
        let body = String::from_utf8_lossy(&body);
        let element = |name: &str| body.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next();
        if matches!(element("Code"), Some("ExpiredToken" | "InvalidToken" | "InvalidTokenId" | "TokenRefreshRequired"))
        {
            // S3 answers these with 400.
            parts.status = StatusCode::FORBIDDEN;
        }
        let summary: Vec<_> = [element("Code"), element("Message")].into_iter().flatten().collect();
        Ok(HttpResponse::from_parts(parts, summary.join(": ").into()))
    }
}

pub(super) fn sources<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<std::io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => (*error).source(),
    })
}

/// The outer errors name URLs, which may be signed.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    sources(error).last().unwrap_or(error).to_string()
}
