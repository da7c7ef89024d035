//! Finding the session that a call belongs to.
//!
//! A bearer token names a session. Other clients, who send a password with each call or need none, have one session
//! for each connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use icepilot_types::{QueryError, SqlState};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tonic::Request;

use super::Host;
use super::activity::Busy;
use super::session::FlightSession;
use super::socket::Connection;
use crate::{Backend, Login};

const MAX_TOKENS: usize = 10_000;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);
/// The name of a client that gives none, where no users are configured.
const ANONYMOUS: &str = "anonymous";

pub struct Sessions<B: Backend> {
    host: Arc<Host<B>>,
    /// By the token's digest, so that the time a lookup takes says nothing about any token.
    by_token: Mutex<HashMap<Vec<u8>, Arc<FlightSession<B>>>>,
}

/// Neither the call's session nor its connection is idle while this lasts.
pub struct Call<B: Backend> {
    pub session: Arc<FlightSession<B>>,
    _busy: [Busy; 2],
}

enum Credentials {
    None,
    Basic { user: String, password: String },
    Bearer { token_digest: Vec<u8> },
}

impl<B: Backend> Sessions<B> {
    pub(super) fn new(host: Host<B>) -> Self {
        Self { host: Arc::new(host), by_token: Mutex::default() }
    }

    /// Whether a call may be read at all.
    pub fn admit<T>(&self, request: &Request<T>) -> Result<(), QueryError> {
        let connection = Self::connection(request)?;
        if let Some(refusal) = &connection.refusal {
            return Err(refusal.clone());
        }
        match Credentials::of(request)? {
            Credentials::Bearer { token_digest } => self.holder(&token_digest).map(drop)?,
            credentials => self.authenticate(credentials).map(drop)?,
        }
        connection.logged_in.store(true, Ordering::Relaxed);
        drop(connection.activity.begin());
        Ok(())
    }

    /// Opens a session, and returns its token.
    pub fn handshake<T>(&self, request: &Request<T>) -> Result<String, QueryError> {
        let session = FlightSession::open(self.host.clone(), self.authenticate(Credentials::of(request)?)?)?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        let mut by_token = self.by_token.lock();
        // Many clients never close their sessions, so a refusal here would in time keep everyone out.
        if by_token.len() >= MAX_TOKENS
            && let Some((idlest, _)) = by_token.iter().max_by_key(|(_, session)| session.activity.idle_time())
        {
            let idlest = idlest.clone();
            by_token.remove(&idlest);
        }
        by_token.insert(sha256(&token), session);
        Ok(token)
    }

    pub fn call<T>(&self, request: &Request<T>) -> Result<Call<B>, QueryError> {
        let connection = Self::connection(request)?;
        let session = match Credentials::of(request)? {
            Credentials::Bearer { token_digest } => self.holder(&token_digest)?,
            credentials => {
                let (user, mut current) = (self.authenticate(credentials)?, connection.session.lock());
                match &*current {
                    Some(session) if session.user == user => session.clone(),
                    _ => current.insert(FlightSession::open(self.host.clone(), user)?).clone(),
                }
            }
        };
        Ok(Call { _busy: [connection.activity.begin(), session.activity.begin()], session })
    }

    pub fn close<T>(&self, request: &Request<T>) -> Result<(), QueryError> {
        let closed = match Credentials::of(request)? {
            Credentials::Bearer { token_digest } => self.by_token.lock().remove(&token_digest),
            Credentials::None | Credentials::Basic { .. } => Self::connection(request)?.session.lock().take(),
        };
        if let Some(session) = closed {
            session.handles.cancel_all();
        }
        Ok(())
    }

    /// Never ends. Dropping a session rolls its transaction back.
    pub async fn expire_idle(&self) {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            self.by_token.lock().retain(|_, session| self.is_live(session));
        }
    }

    fn holder(&self, token_digest: &[u8]) -> Result<Arc<FlightSession<B>>, QueryError> {
        self.by_token
            .lock()
            .get(token_digest)
            .filter(|session| self.is_live(session))
            .cloned()
            .ok_or_else(unknown_token)
    }

    fn is_live(&self, session: &FlightSession<B>) -> bool {
        session.activity.idle_time() < self.host.limits.idle_timeout
    }

    /// Returns the user's name.
    fn authenticate(&self, credentials: Credentials) -> Result<String, QueryError> {
        match credentials {
            Credentials::Basic { user, password } => {
                let matches = |expected: &str| bool::from(sha256(expected).ct_eq(&sha256(&password)));
                match self.host.backend.login(&user) {
                    Login::Trusted => Ok(user),
                    Login::Password(expected) if matches(&expected) => Ok(user),
                    Login::Password(_) | Login::UnknownUser => {
                        Err(SqlState::InvalidPassword
                            .error(format!("password authentication failed for user \"{user}\"")))
                    }
                }
            }
            Credentials::None if matches!(self.host.backend.login(ANONYMOUS), Login::Trusted) => {
                Ok(ANONYMOUS.to_owned())
            }
            Credentials::None | Credentials::Bearer { .. } => {
                Err(unauthenticated("a user name and password are required"))
            }
        }
    }

    fn connection<T>(request: &Request<T>) -> Result<&Arc<Connection<B>>, QueryError> {
        request.extensions().get().ok_or_else(|| SqlState::InternalError.error("the call has no connection"))
    }
}

impl Credentials {
    fn of<T>(request: &Request<T>) -> Result<Self, QueryError> {
        let Some(header) = request.metadata().get("authorization") else { return Ok(Self::None) };
        header.to_str().ok().and_then(Self::read).ok_or_else(|| unauthenticated("malformed authorization header"))
    }

    fn read(header: &str) -> Option<Self> {
        let (scheme, value) = header.split_once(' ')?;
        match scheme.to_ascii_lowercase().as_str() {
            "bearer" => Some(Self::Bearer { token_digest: sha256(value.trim()) }),
            "basic" => {
                // Go's client leaves out the padding.
                let decoded = BASE64_STANDARD_NO_PAD.decode(value.trim().trim_end_matches('=')).ok()?;
                let (user, password) = str::from_utf8(&decoded).ok()?.split_once(':')?;
                Some(Self::Basic { user: user.to_owned(), password: password.to_owned() })
            }
            _ => None,
        }
    }
}

fn sha256(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}

fn unknown_token() -> QueryError {
    unauthenticated("the bearer token is unknown or has expired")
}

fn unauthenticated(message: &str) -> QueryError {
    SqlState::InvalidAuthorizationSpecification.error(message).with_hint("Connect with a user name and password.")
}
