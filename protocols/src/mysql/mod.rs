//! The server's side of <https://dev.mysql.com/doc/dev/mysql-server/latest/PAGE_PROTOCOL.html>, as of MySQL 8.0.

mod columns;
mod commands;
mod connection;
mod error;
mod fields;
mod flags;
mod literals;
mod login;
mod packets;
mod parameters;
mod password;
mod processes;
mod request;
mod results;
mod rows;
mod session;
mod statements;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::processes::Processes;
pub use self::processes::{Kill, Process};
pub use self::session::{MysqlBackend, MysqlModes, MysqlSession};
use crate::{Cancel, Limits, Listener, relay};

/// Drivers choose their queries by it.
pub const MYSQL_VERSION: &str = "8.0.36-icepilot";

/// What all of a listener's connections share.
struct Server<B> {
    backend: Arc<B>,
    processes: Arc<Processes>,
    limits: Limits,
}

/// Serves until `shutdown`, and returns once every client has been told.
pub async fn serve_mysql<B: MysqlBackend>(listener: Listener, backend: Arc<B>, shutdown: CancellationToken) {
    let processes = Arc::new(Processes::new(backend.relay()));
    let (server, connections) = (Arc::new(Server { backend, processes, limits: listener.limits }), TaskTracker::new());
    let obey = |cancel| {
        if let Cancel::Mysql { id, user, kill } = cancel {
            server.processes.kill(id, &user, kill);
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
