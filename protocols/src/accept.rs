//! Accepting TCP connections.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Limits;

const RETRY_DELAY: Duration = Duration::from_millis(100);
/// How many clients past the limit are heard at once, to be told so in their own protocol or to cancel a query.
const WAITING_ROOM: usize = 64;

pub struct Listener {
    socket: TcpListener,
    pub limits: Limits,
    seats: Arc<Semaphore>,
    waiting_room: Arc<Semaphore>,
}

/// A connection's share of the limit. Hold it for as long as the connection is open.
pub struct Seat {
    /// If so, the client must be refused, and soon.
    pub is_over_limit: bool,
    _permit: OwnedSemaphorePermit,
}

impl Listener {
    pub fn new(socket: TcpListener, limits: Limits) -> Self {
        let room = |size: usize| Arc::new(Semaphore::new(size.min(Semaphore::MAX_PERMITS)));
        Self { socket, limits, seats: room(limits.connections), waiting_room: room(WAITING_ROOM) }
    }

    /// A client that finds the waiting room full too is closed without a word.
    pub(crate) async fn next_client(&self) -> (TcpStream, Seat) {
        loop {
            let socket = accept(&self.socket).await;
            for (room, is_over_limit) in [(&self.seats, false), (&self.waiting_room, true)] {
                if let Ok(permit) = room.clone().try_acquire_owned() {
                    return (socket, Seat { is_over_limit, _permit: permit });
                }
            }
        }
    }
}

/// Outlasts failures, such as running out of file descriptors, since they pass as clients leave.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                // Otherwise two parts of an answer can wait 40 ms for each other.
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
