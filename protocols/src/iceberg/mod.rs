//! The Iceberg REST catalog: <https://github.com/apache/iceberg/blob/main/open-api/rest-catalog-open-api.yaml>.
//!
//! Each call is authenticated and decoded into a [`Request`] here. What it may do is for [`Catalogs`] to say.

mod auth;
mod body;
mod error;
mod reply;
mod report;
mod request;
mod token;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use futures::TryStreamExt;

use crate::Login;
use auth::Logins;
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
    fn login(&self, user: &str) -> Login;

    /// The catalog of that name or location, or else the default one.
    fn find(&self, warehouse: Option<&str>) -> Result<Warehouse, RestError>;

    /// Runs to its end even if the client leaves.
    async fn answer(&self, user: &str, catalog: &str, request: Request) -> Result<Reply, RestError>;
}

pub struct Warehouse {
    pub catalog: String,
    pub is_default: bool,
    /// Settings for clients that have none of their own. Every user is told them.
    pub defaults: BTreeMap<String, String>,
}

struct Service {
    catalogs: Arc<dyn Catalogs>,
    logins: Logins,
}

/// The routes under the catalog's base URI. Bearer tokens stay valid for as long as `token_key` stays the same.
pub fn routes(catalogs: Arc<dyn Catalogs>, token_key: &[u8]) -> Router {
    let logins = Logins::new(catalogs.clone(), token_key);
    Router::new().fallback(handle).with_state(Arc::new(Service { catalogs, logins }))
}

async fn handle(State(service): State<Arc<Service>>, request: axum::extract::Request) -> Response {
    // In a task, because a commit is not safe to cancel.
    match tokio::spawn(async move { service.respond(request).await }).await {
        Ok(outcome) => outcome.into_response(),
        Err(_) => RestError::unknown_outcome("the call failed unexpectedly").into_response(),
    }
}

impl Service {
    async fn respond(&self, request: axum::extract::Request) -> Result<Response, RestError> {
        let (head, body) = request.into_parts();
        self.logins.check_origin(&head.headers)?;
        if head.method == Method::POST && head.uri.path() == "/v1/oauth/tokens" {
            return Ok(self.logins.grant(&head.headers, &read(body, MAX_FORM_BYTES).await?));
        }
        let user = self.logins.user(&head.headers)?;
        let call = Call::of(&head)?;
        if call.is_config() {
            return reply::config(self.catalogs.find(call.parameter("warehouse"))?);
        }
        let catalog = self.catalogs.find(call.prefix.as_deref())?.catalog;
        let request = call.decode(&catalog, &read(body, MAX_BODY_BYTES).await?)?;
        self.catalogs.answer(&user, &catalog, request).await?.encode(&call)
    }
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
