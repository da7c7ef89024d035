//! API keys: `ipk_ID_SECRET`. One stands for its user, within its scopes, wherever a password or a bearer token goes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use icepilot_store::{Store, StoreError, StoredKey};
use parking_lot::RwLock;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::credential::{Credential, Digests};
use crate::users::Account;
use crate::{Method, Principal, Scope, Standing, Users, Verifier};

const PREFIX: &str = "ipk_";
const ID_BYTES: usize = 8;
/// How long a login waits for the store, before it goes by the keys that are known.
const READ_DEADLINE: Duration = Duration::from_millis(500);
/// After so long without the store, any key may have been revoked.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

pub struct NewKey {
    /// To be shown once.
    pub secret: String,
    pub stored: StoredKey,
}

/// The keys that have not been revoked, as the store had them a moment ago.
pub(crate) struct Keys {
    store: Store,
    by_id: RwLock<BTreeMap<String, Key>>,
    /// The store's count of changes, and when it was read.
    seen: Mutex<Option<(i64, Instant)>>,
}

#[derive(Clone)]
struct Key {
    user: String,
    scopes: Vec<Scope>,
    credential: Arc<Credential>,
    expires_at: Option<DateTime<Utc>>,
    /// Its sessions share it.
    revoked: CancellationToken,
}

impl Users {
    /// A key has its user's salt, since SCRAM names the salt before the client says which secret it has.
    pub fn new_key(&self, user: &str, scopes: &[Scope], now: DateTime<Utc>) -> NewKey {
        let id = format!("{PREFIX}{}", hex::encode(rand::random::<[u8; ID_BYTES]>()));
        let secret = format!("{id}_{}", hex::encode(rand::random::<[u8; 24]>()));
        let credential = serde_json::json!([self.verifier(user, &secret), Digests::of(&secret)]).to_string();
        let (user_name, scopes) = (user.into(), scopes.iter().map(Scope::to_string).collect());
        let stored = StoredKey {
            id,
            user_name,
            label: None,
            scopes,
            credential,
            created_at: now,
            expires_at: None,
            revoked_at: None,
        };
        NewKey { secret, stored }
    }
}

impl Keys {
    pub fn new(store: Store) -> Self {
        Self { store, by_id: RwLock::default(), seen: Mutex::default() }
    }

    /// `key` may be a whole one, or just its id.
    pub fn find(&self, key: &str, users: &Users) -> Option<Arc<Account>> {
        let id = key.get(..PREFIX.len() + 2 * ID_BYTES)?;
        self.by_id.read().get(id)?.account(id, users)
    }

    pub fn of_user(&self, user: &str, users: &Users) -> Vec<Arc<Account>> {
        self.by_id
            .read()
            .iter()
            .filter(|(_, key)| key.user == user)
            .filter_map(|(id, key)| key.account(id, users))
            .collect()
    }

    /// Takes up new keys, and ends the sessions of those that were revoked.
    pub async fn refresh(&self) {
        let Ok(mut seen) = tokio::time::timeout(READ_DEADLINE, self.seen.lock()).await else { return };
        match tokio::time::timeout(READ_DEADLINE, self.read(seen.map(|(changes, _)| changes))).await {
            Ok(Ok(changes)) => *seen = Some((changes, Instant::now())),
            _ if seen.take_if(|(_, at)| at.elapsed() > TRUSTED_FOR).is_some() => {
                tracing::error!("no API key is accepted until the store can be read again");
                self.replace(BTreeMap::new());
            }
            _ => {}
        }
    }

    async fn read(&self, known_changes: Option<i64>) -> Result<i64, StoreError> {
        let changes = self.store.key_changes().await?;
        if Some(changes) != known_changes {
            let live = self.store.keys().await?.into_iter().filter(|key| key.revoked_at.is_none());
            let kept = |stored: StoredKey| {
                let key = self.by_id.read().get(&stored.id).cloned().or_else(|| Key::of(&stored))?;
                Some((stored.id, key))
            };
            self.replace(live.filter_map(kept).collect());
        }
        Ok(changes)
    }

    fn replace(&self, live: BTreeMap<String, Key>) {
        let mut by_id = self.by_id.write();
        by_id.iter().filter(|(id, _)| !live.contains_key(*id)).for_each(|(_, gone)| gone.revoked.cancel());
        *by_id = live;
    }
}

impl Key {
    fn of(stored: &StoredKey) -> Option<Self> {
        let (verifier, digests): (Verifier, Digests) = serde_json::from_str(&stored.credential).ok()?;
        Some(Self {
            user: stored.user_name.clone(),
            scopes: stored.scopes.iter().filter_map(|scope| scope.parse().ok()).collect(),
            credential: Credential::new(verifier, Some(digests)).into(),
            expires_at: stored.expires_at,
            revoked: CancellationToken::new(),
        })
    }

    /// `None` if its user is gone.
    fn account(&self, id: &str, users: &Users) -> Option<Arc<Account>> {
        let owner = &users.get(&self.user)?.standing;
        let standing = Standing { rights: owner.rights.clone().within(self.scopes.clone()), ..owner.clone() };
        let principal = Principal {
            expires_at: self.expires_at,
            revoked: self.revoked.clone(),
            ..Principal::new(&self.user, Method::Key(id.into()), standing)
        };
        Some(Arc::new(Account { principal: principal.into(), credential: self.credential.clone() }))
    }
}

pub(crate) fn is_key(text: &str) -> bool {
    text.starts_with(PREFIX)
}

/// For text that is to be logged or stored, into which someone may have pasted a key. Its id stays.
pub fn without_keys(text: &str) -> String {
    let mut parts = text.split(PREFIX);
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        kept += PREFIX;
        match part.split_at_checked(2 * ID_BYTES).and_then(|(id, rest)| Some((id, rest.strip_prefix('_')?))) {
            Some((id, secret)) if id.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                kept += &format!("{id}_…{}", secret.trim_start_matches(|digit: char| digit.is_ascii_hexdigit()));
            }
            _ => kept += part,
        }
    }
    kept
}
