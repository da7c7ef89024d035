//! The server's side of <https://www.postgresql.org/docs/15/protocol.html>, version 3.0.

mod binary;
mod cancel;
mod codec;
mod connection;
mod copy;
mod oids;
mod portal;
mod queries;
mod request;
mod rows;
mod scram;
mod startup;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::cancel::Cancellations;
use self::scram::Scram;
use crate::{Backend, accept};

/// What all of a listener's connections share.
struct Server<B> {
    backend: Arc<B>,
    cancellations: Cancellations,
    scram: Scram,
}

/// How long a client that isn't reading may delay the end of its connection.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until `shutdown`, and returns once every client has been told.
pub async fn serve_postgres<B: Backend>(listener: TcpListener, backend: Arc<B>, shutdown: CancellationToken) {
    let server = Arc::new(Server { backend, cancellations: Cancellations::default(), scram: Scram::new() });
    let connections = TaskTracker::new();
    while let Some(socket) = shutdown.run_until_cancelled(accept::next_client(&listener)).await {
        connections.spawn(connection::serve(socket, server.clone(), shutdown.child_token()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}
