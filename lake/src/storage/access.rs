//! Which properties hold for a location: the configured ones, under those that a catalog vends for a time.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::CredentialProvider;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{Properties, failure, storage_property};
use crate::LakeError;

/// For credentials that don't say when they expire. AWS issues none for under 15 minutes.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(15 * 60);
/// Keeps credentials that arrive expired from turning every read into a call to the catalog.
const SHORTEST_TERM: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// What a REST catalog says of a table's storage.
#[derive(Clone, Debug, Default)]
pub(crate) struct Grant {
    pub config: Properties,
    pub credentials: Vec<StorageCredential>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct StorageCredential {
    prefix: String,
    config: Properties,
}

impl Grant {
    pub fn is_empty(&self) -> bool {
        self.credentials.is_empty() && self.config.iter().all(|(key, _)| storage_property(key).is_none())
    }

    fn expires_at(&self) -> Option<SystemTime> {
        let configs = self.credentials.iter().map(|credential| &credential.config).chain([&self.config]);
        // s3.session-token-expires-at-ms, gcs.oauth2.token-expires-at and adls.sas-token-expires-at-ms.ACCOUNT
        let expiries = configs.flat_map(Properties::iter).filter(|(key, _)| key.contains("token-expires-at"));
        let earliest_ms = expiries.filter_map(|(_, value)| value.parse().ok()).min()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(earliest_ms))
    }
}

#[async_trait]
pub(crate) trait Grantor: Send + Sync + 'static {
    async fn grant(&self) -> Result<Grant, LakeError>;
}

pub(super) struct Access {
    pub configured: Properties,
    grantor: Option<Box<dyn Grantor>>,
    term: Mutex<Arc<Term>>,
    renewal: tokio::sync::Mutex<()>,
}

/// The time for which one grant is used.
#[derive(Clone)]
pub(super) struct Term {
    /// The longest prefix first.
    by_prefix: Vec<(String, Arc<Properties>)>,
    elsewhere: Arc<Properties>,
    renew_at: SystemTime,
    expires_at: Option<SystemTime>,
    /// Why there are no new credentials, now that these have expired.
    lapse: Option<LakeError>,
}

impl Access {
    pub fn new(configured: Properties) -> Self {
        Self::with_grant(configured, Grant::default(), None)
    }

    pub fn granted(&self, grant: Grant, grantor: impl Grantor) -> Self {
        Self::with_grant(self.configured.clone(), grant, Some(Box::new(grantor)))
    }

    fn with_grant(configured: Properties, grant: Grant, grantor: Option<Box<dyn Grantor>>) -> Self {
        let term = Mutex::new(Arc::new(Term::new(&configured, grant, SystemTime::now())));
        Self { configured, grantor, term, renewal: tokio::sync::Mutex::default() }
    }

    pub fn term(&self) -> Arc<Term> {
        self.term.lock().clone()
    }

    pub fn is_vended(&self) -> bool {
        self.grantor.is_some()
    }

    /// Replaces `old`, unless another caller already has.
    pub async fn renew(&self, old: &Arc<Term>) {
        let Some(grantor) = &self.grantor else { return };
        let _one_at_a_time = self.renewal.lock().await;
        if Arc::ptr_eq(old, &self.term()) {
            let (granted, now) = (grantor.grant().await, SystemTime::now());
            let term = match granted {
                Ok(grant) => Term::new(&self.configured, grant, now),
                // They work until they expire, whether or not the catalog does.
                Err(error) => {
                    let lapse = old.expires_at.is_some_and(|expiry| expiry <= now).then_some(error);
                    let later = now + RETRY_PAUSE;
                    let renew_at = old.expires_at.map_or(later, |expiry| expiry.clamp(now + SHORTEST_TERM, later));
                    Term { renew_at, lapse, ..Term::clone(old) }
                }
            };
            *self.term.lock() = Arc::new(term);
        }
    }
}

impl Term {
    fn new(configured: &Properties, grant: Grant, now: SystemTime) -> Self {
        let expires_at = grant.expires_at();
        let lifetime = expires_at.map_or(ASSUMED_LIFETIME, |expiry| expiry.duration_since(now).unwrap_or_default());
        let elsewhere = Arc::new(configured.with(&grant.config));
        let scope = |vended: StorageCredential| (canonical(&vended.prefix), Arc::new(elsewhere.with(&vended.config)));
        let mut by_prefix: Vec<_> = grant.credentials.into_iter().map(scope).collect();
        by_prefix.sort_by_key(|(prefix, _)| Reverse(prefix.len()));
        Self { by_prefix, elsewhere, renew_at: now + (lifetime * 2 / 3).max(SHORTEST_TERM), expires_at, lapse: None }
    }

    pub fn scope_of(&self, location: &str) -> (String, Arc<Properties>) {
        let location = canonical(location);
        let found = self.by_prefix.iter().find(|(prefix, _)| location.starts_with(prefix));
        found.cloned().unwrap_or_else(|| (String::new(), self.elsewhere.clone()))
    }
}

fn canonical(location: &str) -> String {
    match location.split_once("://") {
        Some(("s3a" | "s3n", rest)) => format!("s3://{rest}"),
        _ => location.into(),
    }
}

/// The access to one location, as time passes.
pub(super) struct Scope {
    access: Arc<Access>,
    pub location: String,
}

impl Scope {
    pub fn new(access: &Arc<Access>, location: &str) -> Self {
        Self { access: access.clone(), location: location.into() }
    }

    pub async fn properties(&self) -> Result<Arc<Properties>, LakeError> {
        let term = self.access.term();
        if term.renew_at <= SystemTime::now() {
            self.access.renew(&term).await;
        }
        let term = self.access.term();
        term.lapse.clone().map_or_else(|| Ok(term.scope_of(&self.location).1), Err)
    }

    pub fn denied(&self, cause: impl Into<String>) -> LakeError {
        LakeError::Denied { subject: self.location.clone(), cause: cause.into() }
    }

    /// Has a store ask before each request, so that a long upload outlives the credentials that it began with.
    pub fn provider<C: Send + Sync + 'static>(
        self,
        credential: impl Fn(&Properties) -> Option<C> + Send + Sync + 'static,
    ) -> Arc<dyn CredentialProvider<Credential = C>> {
        Arc::new(Provider { scope: self, credential: Box::new(credential) })
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}

type Extract<C> = dyn Fn(&Properties) -> Option<C> + Send + Sync;

struct Provider<C> {
    scope: Scope,
    credential: Box<Extract<C>>,
}

#[async_trait]
impl<C: Send + Sync> CredentialProvider for Provider<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let properties = self.scope.properties().await.map_err(failure::carry)?;
        let credential = (self.credential)(&properties).map(Arc::new);
        credential.ok_or_else(|| failure::carry(self.scope.denied("its credentials are missing or malformed")))
    }
}

impl<C> fmt::Debug for Provider<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scope.fmt(f)
    }
}
