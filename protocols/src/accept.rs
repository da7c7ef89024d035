//! Accepting TCP connections.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Outlasts failures, such as running out of file descriptors, since they pass as clients leave.
pub async fn next_client(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                if let Err(error) = socket.set_nodelay(true) {
                    tracing::debug!(%error, "could not set TCP_NODELAY");
                }
                return socket;
            }
            Err(error) => {
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }
    }
}
