//! The server's side of <https://arrow.apache.org/docs/format/FlightSql.html>.

mod auth;
mod parameters;
mod results;
mod service;
mod session;
mod socket;
mod status;
mod update;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use futures::stream;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Error, Server};

use self::service::Service;
use self::socket::Socket;
use crate::{Backend, accept};

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// How long a client that isn't reading may delay a shutdown.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until `shutdown`, which fails the calls in progress.
pub async fn serve_flight<B: Backend>(
    listener: TcpListener,
    backend: Arc<B>,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let service = FlightServiceServer::new(Service::new(backend, shutdown.clone()));
    let sockets = stream::unfold(listener, |listener| async {
        let socket = Socket::<B::Session>::new(accept::next_client(&listener).await);
        Some((Ok::<_, Infallible>(socket), listener))
    });
    let serving = Server::builder().serve_with_incoming_shutdown(
        service.max_decoding_message_size(MAX_MESSAGE_BYTES),
        sockets,
        shutdown.cancelled(),
    );
    let deadline = async {
        shutdown.cancelled().await;
        tokio::time::sleep(FAREWELL_TIMEOUT).await;
    };
    tokio::select! {
        outcome = serving => outcome,
        () = deadline => Ok(()),
    }
}
