//! The server's side of <https://arrow.apache.org/docs/format/FlightSql.html>.

mod actions;
mod activity;
mod auth;
mod handles;
mod incoming;
mod ingest;
mod ipc;
mod metadata;
mod options;
mod parameters;
mod redeem;
mod results;
mod service;
mod session;
mod socket;
mod sql;
mod status;
mod transaction;
mod update;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use futures::{StreamExt, future, stream};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Error, Server};

use self::auth::Sessions;
use self::service::Service;
use self::socket::Socket;
use crate::{Backend, Limits, Listener};

/// On one connection. A client's further calls wait their turn.
const MAX_CALLS: u32 = 256;
/// How long a client that isn't reading may delay a shutdown.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// What all of a listener's sessions share.
struct Host<B> {
    backend: Arc<B>,
    limits: Limits,
    shutdown: CancellationToken,
}

/// Serves until `shutdown`, which fails the calls in progress.
pub async fn serve_flight<B: Backend>(
    listener: Listener,
    backend: Arc<B>,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let (limits, host) = (listener.limits, backend.clone());
    let tls = move || host.tls().map(|tls| tls.with_alpn(b"h2"));
    let sessions = Arc::new(Sessions::new(Host { backend, limits, shutdown: shutdown.clone() }));
    let service = FlightServiceServer::new(Service::new(sessions.clone()));
    let service = Router::new().fallback_service(service.max_decoding_message_size(limits.message_bytes));
    let service = service.layer(from_fn_with_state(sessions.clone(), admit::<B>));
    let sockets = stream::unfold(listener, |listener| async { Some((listener.next_client().await, listener)) })
        .map(move |(socket, seat)| Socket::<B>::open(socket, seat, tls(), limits))
        .buffer_unordered(usize::MAX)
        .filter_map(|socket| future::ready(socket.map(Ok::<_, Infallible>)))
        .boxed();
    let server = Server::builder().max_concurrent_streams(MAX_CALLS);
    let serving = server.serve_with_incoming_shutdown(service, sockets, shutdown.cancelled());
    let deadline = async {
        shutdown.run_until_cancelled(sessions.expire_idle()).await;
        tokio::time::sleep(FAREWELL_TIMEOUT).await;
    };
    tokio::select! {
        outcome = serving => outcome,
        () = deadline => Ok(()),
    }
}

/// It sees a call's headers before its message is read, so a stranger can't make the server hold one.
async fn admit<B: Backend>(State(sessions): State<Arc<Sessions<B>>>, request: Request, next: Next) -> Response {
    let (mut head, body) = request.into_parts();
    match sessions.admit(&head.headers, &mut head.extensions).await {
        Ok(()) => next.run(Request::from_parts(head, body)).await,
        Err(refusal) => status::to_status(refusal).into_http(),
    }
}
