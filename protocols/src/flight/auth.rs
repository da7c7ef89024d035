//! Finding the session that a call belongs to.
//!
//! A token from a handshake names a session. Other clients, who send a password, a key or an OIDC token with each call
//! or need none, have one session for each connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::http::{Extensions, HeaderMap};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use icepilot_access::Principal;
use icepilot_types::{QueryError, SqlState};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tonic::Request;

use super::Host;
use super::activity::Busy;
use super::session::FlightSession;
use super::socket::Connection;
use crate::{Authorization, Backend};

const MAX_TOKENS: usize = 10_000;
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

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

/// Among the extensions of a call that was admitted.
#[derive(Clone)]
enum Pass {
    Session { token_digest: Vec<u8> },
    Login(Arc<Principal>),
}

impl<B: Backend> Sessions<B> {
    pub(super) fn new(host: Host<B>) -> Self {
        Self { host: Arc::new(host), by_token: Mutex::default() }
    }

    /// Whether a call may be read at all.
    pub async fn admit(&self, headers: &HeaderMap, extensions: &mut Extensions) -> Result<(), QueryError> {
        let (connection, logins) = (Self::connection(extensions)?.clone(), self.host.backend.logins());
        if let Some(refusal) = &connection.refusal {
            return Err(refusal.clone());
        }
        extensions.insert(match Authorization::of(headers) {
            Authorization::Bearer(token) if logins.is_open() || self.by_token.lock().contains_key(&sha256(&token)) => {
                self.holder(&sha256(&token))?;
                Pass::Session { token_digest: sha256(&token) }
            }
            other => Pass::Login(other.log_in(&logins, connection.caller).await?),
        });
        connection.logged_in.store(true, Ordering::Relaxed);
        drop(connection.activity.begin());
        Ok(())
    }

    /// Opens a session, and returns its token.
    pub fn handshake<T>(&self, request: &Request<T>) -> Result<String, QueryError> {
        let Pass::Login(principal) = Self::pass(request)? else {
            return Err(unauthenticated("a user name and password are required"));
        };
        let session = FlightSession::open(self.host.clone(), principal.clone())?;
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
        let connection = Self::connection(request.extensions())?;
        let session = match Self::pass(request)? {
            Pass::Session { token_digest } => self.holder(token_digest)?,
            Pass::Login(principal) => match &mut *connection.session.lock() {
                Some(session) if session.principal.is_same_as(principal) => session.clone(),
                current => current.insert(FlightSession::open(self.host.clone(), principal.clone())?).clone(),
            },
        };
        Ok(Call { _busy: [connection.activity.begin(), session.activity.begin()], session })
    }

    pub fn close<T>(&self, request: &Request<T>) -> Result<(), QueryError> {
        let closed = match Self::pass(request)? {
            Pass::Session { token_digest } => self.by_token.lock().remove(token_digest),
            Pass::Login(_) => Self::connection(request.extensions())?.session.lock().take(),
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
            self.by_token.lock().retain(|_, session| self.is_live(session) && session.principal.check().is_ok());
        }
    }

    fn holder(&self, token_digest: &[u8]) -> Result<Arc<FlightSession<B>>, QueryError> {
        let session = self.by_token.lock().get(token_digest).filter(|session| self.is_live(session)).cloned();
        let session = session.ok_or_else(|| unauthenticated("the bearer token is unknown or has expired"))?;
        session.principal.check().map(|()| session)
    }

    fn is_live(&self, session: &FlightSession<B>) -> bool {
        session.activity.idle_time() < self.host.limits.idle_timeout
    }

    fn connection(extensions: &Extensions) -> Result<&Arc<Connection<B>>, QueryError> {
        extensions.get().ok_or_else(|| SqlState::InternalError.error("the call has no connection"))
    }

    fn pass<T>(request: &Request<T>) -> Result<&Pass, QueryError> {
        request.extensions().get().ok_or_else(|| SqlState::InternalError.error("the call was not admitted"))
    }
}

fn sha256(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().to_vec()
}

fn unauthenticated(message: &str) -> QueryError {
    SqlState::InvalidAuthorizationSpecification.error(message).with_hint("Connect with a user name and password.")
}
