//! The server's side of <https://www.postgresql.org/docs/15/protocol.html>, version 3.0.

mod binary;
mod cancel;
mod codec;
mod commands;
mod connection;
mod copy;
mod cursor;
mod encryption;
mod oids;
mod password;
mod portals;
mod queries;
mod request;
mod rows;
mod spool;
mod startup;
mod statements;
mod watch;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::cancel::{CancelKey, Cancellations};
use crate::{Backend, Cancel, Limits, Listener, PostgresSession, relay};

/// What all of a listener's connections share.
struct Server<B> {
    backend: Arc<B>,
    cancellations: Cancellations,
    limits: Limits,
}

/// Serves until `shutdown`, and returns once every client has been told.
pub async fn serve_postgres<B>(listener: Listener, backend: Arc<B>, shutdown: CancellationToken)
where
    B: Backend<Session: PostgresSession>,
{
    let server = Arc::new(Server { backend, cancellations: Cancellations::default(), limits: listener.limits });
    let connections = TaskTracker::new();
    let obey = |cancel| {
        if let Cancel::Postgres { process_id, secret } = cancel {
            server.cancellations.cancel(CancelKey { process_id, secret });
        }
    };
    let accept = async {
        while let Some((socket, seat)) = shutdown.run_until_cancelled(listener.next_client()).await {
            connections.spawn(connection::serve(socket, seat, server.clone(), shutdown.child_token()));
        }
    };
    relay::obeying(server.backend.relay(), obey, accept).await;
    drop(listener);
    connections.close();
    connections.wait().await;
}
