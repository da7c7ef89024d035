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
use crate::{Limits, Listener, Tls};

/// Drivers choose their queries by it.
pub const MYSQL_VERSION: &str = "8.0.36-icepilot";

/// What all of a listener's connections share.
struct Server<B> {
    backend: Arc<B>,
    processes: Arc<Processes>,
    tls: Option<Tls>,
    limits: Limits,
}

/// Serves until `shutdown`, and returns once every client has been told.
pub async fn serve_mysql<B: MysqlBackend>(listener: Listener, backend: Arc<B>, shutdown: CancellationToken) {
    let (tls, limits) = (listener.tls.clone(), listener.limits);
    let server = Arc::new(Server { backend, processes: Arc::new(Processes::new()), tls, limits });
    let connections = TaskTracker::new();
    while let Some((socket, seat)) = shutdown.run_until_cancelled(listener.next_client()).await {
        connections.spawn(connection::serve(socket, seat, server.clone(), shutdown.child_token()));
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}
