//! Finding the session that a call belongs to.
//!
//! A bearer token names a session. Other clients, who send a password with each call or need none, have one session
//! for each connection.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use icepilot_types::{QueryError, SqlState};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use tonic::Request;

use super::session::FlightSession;
use super::socket::ConnectionSession;
use crate::{Backend, Client, Login, Protocol};

const MAX_TOKENS: u64 = 10_000;
const TOKEN_IDLE_TIME: Duration = Duration::from_secs(12 * 60 * 60);
/// The name of a client that gives none, where no users are configured.
const ANONYMOUS: &str = "anonymous";

pub struct Sessions<B: Backend> {
    backend: Arc<B>,
    shutdown: CancellationToken,
    /// By the token's digest, so that the time a lookup takes says nothing about any token.
    by_token: Cache<Vec<u8>, Arc<FlightSession<B::Session>>>,
}

enum Credentials {
    None,
    Basic { user: String, password: String },
    Bearer { token_digest: Vec<u8> },
}

impl<B: Backend> Sessions<B> {
    pub fn new(backend: Arc<B>, shutdown: CancellationToken) -> Self {
        let by_token = Cache::builder()
            .max_capacity(MAX_TOKENS)
            .eviction_policy(EvictionPolicy::lru())
            .time_to_idle(TOKEN_IDLE_TIME)
            .build();
        Self { backend, shutdown, by_token }
    }

    /// Opens a session, and returns its token.
    pub fn handshake<T>(&self, request: &Request<T>) -> Result<String, QueryError> {
        let session = self.open(self.authenticate(Credentials::of(request)?)?)?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
        self.by_token.insert(sha256(&token), session);
        Ok(token)
    }

    pub fn find<T>(&self, request: &Request<T>) -> Result<Arc<FlightSession<B::Session>>, QueryError> {
        let user = match Credentials::of(request)? {
            Credentials::Bearer { token_digest } => return self.by_token.get(&token_digest).ok_or_else(unknown_token),
            credentials => self.authenticate(credentials)?,
        };
        let mut current = Self::connection_session(request)?.lock();
        match &*current {
            Some(session) if session.user == user => Ok(session.clone()),
            _ => Ok(current.insert(self.open(user)?).clone()),
        }
    }

    pub fn close<T>(&self, request: &Request<T>) -> Result<(), QueryError> {
        self.find(request)?;
        match Credentials::of(request)? {
            Credentials::Bearer { token_digest } => self.by_token.invalidate(&token_digest),
            Credentials::None | Credentials::Basic { .. } => *Self::connection_session(request)?.lock() = None,
        }
        Ok(())
    }

    /// Returns the user's name.
    fn authenticate(&self, credentials: Credentials) -> Result<String, QueryError> {
        match credentials {
            Credentials::Basic { user, password } => {
                let matches = |expected: &str| bool::from(sha256(expected).ct_eq(&sha256(&password)));
                match self.backend.login(&user) {
                    Login::Trusted => Ok(user),
                    Login::Password(expected) if matches(&expected) => Ok(user),
                    Login::Password(_) | Login::UnknownUser => {
                        Err(SqlState::InvalidPassword
                            .error(format!("password authentication failed for user \"{user}\"")))
                    }
                }
            }
            Credentials::None if matches!(self.backend.login(ANONYMOUS), Login::Trusted) => Ok(ANONYMOUS.to_owned()),
            Credentials::None | Credentials::Bearer { .. } => {
                Err(unauthenticated("a user name and password are required"))
            }
        }
    }

    fn open(&self, user: String) -> Result<Arc<FlightSession<B::Session>>, QueryError> {
        let client = Client { user: user.clone(), protocol: Protocol::Flight, database: None, settings: Vec::new() };
        Ok(Arc::new(FlightSession::new(user, self.backend.open(client)?, self.shutdown.clone())))
    }

    fn connection_session<T>(request: &Request<T>) -> Result<&ConnectionSession<B::Session>, QueryError> {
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
