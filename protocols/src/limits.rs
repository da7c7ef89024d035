//! What one client may ask of the server. Each default is above what real tools send.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The text of one statement, or of several that are sent together.
    pub statement_bytes: usize,
    /// One message of a protocol, such as a statement's parameters or a batch of rows.
    pub message_bytes: usize,
    /// Of one statement.
    pub parameters: usize,
    /// For each listener, those that have yet to log in included.
    pub connections: usize,
    /// Prepared statements of one session.
    pub statements: usize,
    /// Cursors, portals and unread results of one session.
    pub cursors: usize,
    /// From accepting a connection, through its TLS handshake, to the end of its login.
    pub login_timeout: Duration,
    /// How long a client may neither send nor read, while nothing runs for it.
    pub idle_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            statement_bytes: 16 << 20,
            message_bytes: 64 << 20,
            parameters: 65_535,
            connections: 2_000,
            statements: 10_000,
            cursors: 100,
            login_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(8 * 60 * 60),
        }
    }
}
