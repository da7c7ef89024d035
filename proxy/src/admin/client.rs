//! How a command reaches the API: over HTTP, or by the same handlers in its own process.

use std::time::Duration;

use anyhow::{Context, anyhow};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{Request, StatusCode};
use icepilot_access::is_private_url;
use reqwest::{Certificate, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_service::Service;
use url::Url;

use crate::api::{self, Failure};
use crate::cli::{Setup, Usage};
use crate::config::Config;
use crate::{report, state};

const KEY_VARIABLE: &str = "ICEPILOT_KEY";
const CA_VARIABLE: &str = "ICEPILOT_CA_FILE";
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// Checking a long audit chain takes minutes.
const ANSWER_WITHIN: Duration = Duration::from_secs(3600);

/// Where the command line says that the server is.
pub struct Target {
    pub setup: Setup,
    pub url: Option<Url>,
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    /// If it is there, nothing is sent.
    own: Option<Router>,
}

/// The server, the store, a catalog or an engine did not answer.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

impl Target {
    /// For what the store alone can answer.
    pub async fn store(&self) -> anyhow::Result<Client> {
        self.store_or(async |config| state::existing_store(config).await).await
    }

    /// The same, for what may come before a server's first start.
    pub async fn new_store(&self) -> anyhow::Result<Client> {
        self.store_or(async |config| state::open_store(config).await).await
    }

    pub fn server(&self) -> anyhow::Result<Client> {
        let base = match self.url.clone() {
            Some(url) => url,
            None => address_of(&self.setup.load()?)?,
        };
        if !is_private_url(&base) {
            return Err(Usage("--url must be an https URL, or an http one on loopback".into()).into());
        }
        let mut http = reqwest::Client::builder().connect_timeout(CONNECT_WITHIN).timeout(ANSWER_WITHIN);
        if base.scheme() == "http" {
            http = http.no_proxy();
        }
        if let Some(path) = std::env::var_os(CA_VARIABLE) {
            let pem =
                std::fs::read(&path).with_context(|| format!("could not read {CA_VARIABLE}, {}", path.display()))?;
            http = Certificate::from_pem_bundle(&pem)?
                .into_iter()
                .fold(http, |http, root| http.add_root_certificate(root));
        }
        Ok(Client { http: http.redirect(reqwest::redirect::Policy::none()).build()?, base, own: None })
    }

    async fn store_or(
        &self,
        open: impl AsyncFn(&Config) -> anyhow::Result<icepilot_store::Store>,
    ) -> anyhow::Result<Client> {
        if self.url.is_some() {
            return self.server();
        }
        let config = self.setup.load()?;
        let (store, http) = (open(&config).await?, reqwest::Client::builder().tls_built_in_root_certs(false).build()?);
        Ok(Client {
            http,
            base: "http://localhost".parse()?,
            own: Some(Router::new().nest(api::BASE, api::on_files(config, store))),
        })
    }
}

/// Of the server that runs in `data_dir`.
fn address_of(config: &Config) -> anyhow::Result<Url> {
    let absent = || Unreachable(format!("no server runs in {}; start one, or give --url", config.data_dir.display()));
    let mut address = state::server_address(config).ok_or_else(absent)?;
    let is_local = is_private_url(&address);
    if !is_local || config.tls.as_ref().is_some_and(|tls| tls.required) {
        // A certificate is more likely to have the name than the address.
        address = format!(
            "https://{}:{}",
            if is_local { "localhost" } else { address.host_str().unwrap_or_default() },
            address.port().unwrap_or(80)
        )
        .parse()?;
    }
    Ok(address)
}

pub fn key() -> Option<String> {
    std::env::var(KEY_VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
}

impl Client {
    /// `path` has the route's parts, each as plain text.
    pub async fn get<Output: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> anyhow::Result<Output> {
        self.send(self.http.get(self.url(path)?).query(query)).await
    }

    pub async fn post<Output: DeserializeOwned>(&self, path: &[&str], body: &impl Serialize) -> anyhow::Result<Output> {
        self.send(self.http.post(self.url(path)?).json(body)).await
    }

    fn url(&self, path: &[&str]) -> anyhow::Result<Url> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{}", self.base.path().trim_end_matches('/').trim_end_matches(api::BASE), api::BASE));
        url.path_segments_mut().map_err(|()| anyhow!("--url has no path"))?.extend(path);
        Ok(url)
    }

    async fn send<Output: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<Output> {
        let (status, body) = match self.own.clone() {
            Some(own) => answer_here(own, request.build()?).await?,
            None => self.ask_server(request).await?,
        };
        let foreign = || {
            format!("{} answered {status}, and not as icepilot's API does", self.base.origin().ascii_serialization())
        };
        if status.is_success() {
            return serde_json::from_slice(&body).with_context(foreign);
        }
        let mut failure = Failure { status, ..serde_json::from_slice(&body).ok().with_context(foreign)? };
        if status == StatusCode::UNAUTHORIZED {
            failure.error.hint = Some(format!("Set {KEY_VARIABLE} to an API key, from `icepilot keys create`."));
        }
        Err(failure.into())
    }

    async fn ask_server(&self, request: RequestBuilder) -> Result<(StatusCode, Bytes), Unreachable> {
        let answer = async {
            let answer = key().into_iter().fold(request, RequestBuilder::bearer_auth).send().await?;
            Ok::<_, reqwest::Error>((answer.status(), answer.bytes().await?))
        };
        answer.await.map_err(|error| {
            let cause = report::one_line(&error.without_url().into());
            Unreachable(format!("could not reach {}: {cause}", self.base.origin().ascii_serialization()))
        })
    }
}

async fn answer_here(mut routes: Router, request: reqwest::Request) -> anyhow::Result<(StatusCode, Bytes)> {
    let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default().to_vec();
    let request = Request::builder().method(request.method()).uri(request.url().as_str()).body(Body::from(body))?;
    let answer = routes.call(request).await?;
    Ok((answer.status(), axum::body::to_bytes(answer.into_body(), usize::MAX).await?))
}
