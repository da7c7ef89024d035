//! The Iceberg REST catalog: <https://github.com/apache/iceberg/blob/main/open-api/rest-catalog-open-api.yaml>.
//!
//! Each call is authenticated and decoded into a [`Request`] here. What it may do is for [`Catalogs`] to say.

mod auth;
mod body;
mod error;
mod reply;
mod report;
mod request;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use futures::TryStreamExt;
use icepilot_access::{Caller, Logins, Principal};

use crate::{Authorization, HttpCaller};
pub use error::RestError;
pub use reply::Reply;
pub use report::{Comparison, Reference, ScanReport};
use request::Call;
pub use request::Request;
pub use views::ViewRequest;

const MAX_BODY_BYTES: usize = 16 << 20;
/// Read before anyone has logged in.
const MAX_FORM_BYTES: usize = 16 << 10;
const BODY_DEADLINE: Duration = Duration::from_secs(60);

#[async_trait]
pub trait Catalogs: Send + Sync + 'static {
    fn logins(&self) -> Arc<Logins>;

    /// The catalog of that name or location, or else the default one.
    fn find(&self, principal: &Principal, warehouse: Option<&str>) -> Result<Warehouse, RestError>;

    /// Runs to its end even if the client leaves.
    async fn answer(&self, principal: &Principal, catalog: &str, request: Request) -> Result<Reply, RestError>;
}

pub struct Warehouse {
    pub catalog: String,
    pub is_default: bool,
    /// Settings for clients that have none of their own. Every user is told them.
    pub defaults: BTreeMap<String, String>,
}

/// The routes under the catalog's base URI.
pub fn routes(catalogs: Arc<dyn Catalogs>) -> Router {
    Router::new().fallback(handle).with_state(catalogs)
}

async fn handle(
    State(catalogs): State<Arc<dyn Catalogs>>,
    ConnectInfo(HttpCaller(caller)): ConnectInfo<HttpCaller>,
    request: axum::extract::Request,
) -> Response {
    // In a task, because a commit is not safe to cancel.
    match tokio::spawn(async move { respond(&*catalogs, caller, request).await }).await {
        Ok(outcome) => outcome.into_response(),
        Err(_) => RestError::unknown_outcome("the call failed unexpectedly").into_response(),
    }
}

async fn respond(
    catalogs: &dyn Catalogs,
    caller: Caller,
    request: axum::extract::Request,
) -> Result<Response, RestError> {
    let ((head, body), logins) = (request.into_parts(), &catalogs.logins());
    if head.method == Method::POST && head.uri.path() == "/v1/oauth/tokens" {
        return Ok(auth::grant(logins, caller, &head.headers, &read(body, MAX_FORM_BYTES).await?).await);
    }
    let principal = match Authorization::of(&head.headers) {
        Authorization::Absent if !logins.is_open() => {
            let message = "a user name and password are required: set the client's `credential` to USER:PASSWORD";
            return Err(RestError::unauthorized(message));
        }
        given => given.log_in(logins, caller).await.map_err(|error| RestError::unauthorized(error.message))?,
    };
    let call = Call::of(&head)?;
    if call.is_config() {
        return reply::config(catalogs.find(&principal, call.parameter("warehouse"))?);
    }
    let catalog = catalogs.find(&principal, call.prefix.as_deref())?.catalog;
    let request = call.decode(&catalog, &read(body, MAX_BODY_BYTES).await?)?;
    catalogs.answer(&principal, &catalog, request).await?.encode(&call)
}

async fn read(body: Body, max_bytes: usize) -> Result<Bytes, RestError> {
    let collect = async {
        let (mut chunks, mut contents) = (body.into_data_stream(), BytesMut::new());
        while let Some(chunk) = chunks.try_next().await.map_err(|_| RestError::bad_request("the body was cut off"))? {
            if contents.len() + chunk.len() > max_bytes {
                let message = format!("the body is over the limit of {max_bytes} bytes");
                return Err(RestError::bad_request(message).with_status(StatusCode::PAYLOAD_TOO_LARGE));
            }
            contents.extend_from_slice(&chunk);
        }
        Ok(contents.freeze())
    };
    let late = |_| RestError::bad_request("the body came too slowly").with_status(StatusCode::REQUEST_TIMEOUT);
    tokio::time::timeout(BODY_DEADLINE, collect).await.map_err(late)?
}
