//! The one way in. Every attempt ends in [`Logins::conclude`], which slows guessing and keeps the record.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use icepilot_store::{AuditLog, Event, EventKind, Store};
use icepilot_types::{QueryError, SqlState};
use moka::sync::Cache;

use crate::credential::ITERATIONS;
use crate::keys::{Keys, is_key};
use crate::oidc::Oidc;
use crate::throttle::{Attempt, LEAST_DELAY, Throttle};
use crate::ticket::Ticket;
use crate::users::Account;
use crate::{Method, OidcSettings, Password, Principal, Proof, Standing, Users, Verifier, without_keys};

/// Under this name, the password is a bearer token.
pub const TOKEN_USER: &str = "token";
const MAX_NAME_CHARACTERS: usize = 128;
/// For clients that log in with every call.
const RECORD_CALLER_EVERY: Duration = Duration::from_secs(600);

/// Under one config.
pub struct Logins {
    users: Users,
    passwords: BTreeMap<String, Arc<Account>>,
    keys: Arc<Keys>,
    oidc: Option<Oidc>,
    /// What everyone has, if there are neither users nor OIDC.
    anyone: Standing,
    throttle: Arc<Throttle>,
    audit: AuditLog,
    recorded: Cache<(String, Method, Caller), ()>,
}

/// Where an attempt comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub protocol: &'static str,
    pub address: Option<IpAddr>,
    pub is_encrypted: bool,
    /// Whether it shows its credentials with every call, and not once for a connection.
    pub is_per_call: bool,
}

/// What a client must prove under a name. It looks the same whether or not anyone has that name.
pub struct Challenge {
    pub salt: Vec<u8>,
    pub iterations: NonZeroU32,
    accounts: Vec<Arc<Account>>,
}

impl Caller {
    /// Whether it may be asked to send a secret as it is.
    pub fn is_private(&self) -> bool {
        self.is_encrypted || self.address.is_some_and(|address| address.to_canonical().is_loopback())
    }
}

impl Challenge {
    pub fn check(&self, proof: Proof) -> Option<Arc<Principal>> {
        self.account(proof).map(|account| account.principal.clone())
    }

    /// Also gives the server's signature of the exchange.
    pub fn check_scram(&self, exchange: &str, proof: &[u8]) -> Option<(Arc<Principal>, [u8; 32])> {
        let Account { principal, credential } = self.account(Proof::Scram { exchange, proof })?;
        Some((principal.clone(), credential.verifier.server_signature(exchange)))
    }

    fn account(&self, proof: Proof) -> Option<&Account> {
        self.accounts.iter().find(|account| account.credential.accepts(proof)).map(Arc::as_ref)
    }
}

impl Logins {
    /// `anyone` is what everyone has if there are neither users nor OIDC.
    pub fn new(users: Users, oidc: Option<OidcSettings>, anyone: Standing, store: Store, audit: AuditLog) -> Self {
        metrics::describe_counter!("icepilot_logins_failed_total", "Logins that were refused, by protocol");
        Self {
            passwords: users.accounts(),
            users,
            keys: Keys::new(store).into(),
            oidc: oidc.map(|settings| Oidc::new(settings, None)),
            anyone,
            throttle: Throttle::new().into(),
            audit,
            recorded: Cache::builder().max_capacity(10_000).time_to_live(RECORD_CALLER_EVERY).build(),
        }
    }

    /// Those of another config. Keys, and what was learned of guessers, are common to both.
    pub fn reconfigured(&self, users: Users, oidc: Option<OidcSettings>) -> Self {
        Self {
            passwords: users.accounts(),
            users,
            keys: self.keys.clone(),
            oidc: oidc.map(|settings| Oidc::new(settings, self.oidc.as_ref())),
            anyone: self.anyone.clone(),
            throttle: self.throttle.clone(),
            audit: self.audit.clone(),
            recorded: self.recorded.clone(),
        }
    }

    /// What this config makes of one who logged in under another. If it would not let them in, the principal has ended.
    pub fn renew(&self, earlier: &Principal) -> Arc<Principal> {
        let renewed = match &earlier.method {
            _ if earlier.revoked.is_cancelled() => None,
            Method::Trusted => self.open().map(|it| Principal::new(&earlier.user, Method::Trusted, it.clone()).into()),
            Method::Password => self.passwords.get(&earlier.user).map(|account| account.principal.clone()),
            Method::Key(id) => self.keys.find(id, &self.users).map(|account| account.principal.clone()),
            Method::Token(_) => {
                let oidc = self.oidc.as_ref().filter(|_| self.users.get(&earlier.user).is_none());
                oidc.and_then(|oidc| oidc.renew(earlier)).map(Arc::new)
            }
        };
        renewed.unwrap_or_else(|| earlier.turned_out().into())
    }

    /// Called twice a second, it is how a revocation reaches open sessions.
    pub async fn refresh_keys(&self) {
        if !self.users.by_name.is_empty() {
            self.keys.refresh().await;
        }
    }

    pub fn is_open(&self) -> bool {
        self.open().is_some()
    }

    fn open(&self) -> Option<&Standing> {
        (self.users.by_name.is_empty() && self.oidc.is_none()).then_some(&self.anyone)
    }

    /// Whether some password can't be checked by MySQL's exchanges until it has been sent as it is.
    pub fn has_verifiers(&self) -> bool {
        self.users.by_name.values().any(|user| matches!(user.password, Some(Password::Hashed(_))))
    }

    /// Lets anyone in under any name, if no users are configured.
    pub fn trust(&self, caller: Caller, name: &str) -> Option<Arc<Principal>> {
        Some(self.admit(caller, Principal::new(name, Method::Trusted, self.open()?.clone()).into()))
    }

    /// `name` is a user's, or the id of a key.
    pub async fn challenge(&self, name: &str) -> Challenge {
        self.keys.refresh().await;
        self.known_challenge(name)
    }

    pub async fn by_password(&self, caller: Caller, name: &str, password: &str) -> Result<Arc<Principal>, QueryError> {
        if let Some(trusted) = self.trust(caller, name) {
            return Ok(trusted);
        } else if name == TOKEN_USER {
            return self.by_token(caller, password).await;
        }
        let challenge = if is_key(password) { self.challenge(name).await } else { self.known_challenge(name) };
        let mut found = challenge.check(Proof::Plain(password));
        if found.is_none() {
            let (account, password) = (self.passwords.get(name).cloned(), password.to_owned());
            let slowly = move || match account {
                Some(account) => account.credential.learn(&password).then(|| account.principal.clone()),
                // The same work, so that the time says nothing of the name.
                None => std::hint::black_box(Some(Verifier::new(&password, &challenge.salt, ITERATIONS))).and(None),
            };
            found = tokio::task::spawn_blocking(slowly).await.ok().flatten();
        }
        self.conclude(caller, name, found).await
    }

    /// An API key, an OIDC token, or a ticket. None can be guessed, so a failure holds up no other attempt.
    pub async fn by_token(&self, caller: Caller, token: &str) -> Result<Arc<Principal>, QueryError> {
        match self.holder(token).await {
            Ok(principal) => Ok(self.admit(caller, principal)),
            Err(cause) => {
                self.note_failure(caller, None, &cause);
                tokio::time::sleep(LEAST_DELAY).await;
                Err(SqlState::InvalidPassword.error("the bearer token is unknown or has expired"))
            }
        }
    }

    /// `found` is whom the client proved to be, if anyone.
    pub async fn conclude(
        &self,
        caller: Caller,
        name: &str,
        found: Option<Arc<Principal>>,
    ) -> Result<Arc<Principal>, QueryError> {
        let name = shown(name);
        let outcome = match found {
            Some(key) if key.method != Method::Password => match key.check() {
                Ok(()) => return Ok(self.admit(caller, key)),
                Err(_) => Err(format!("{} has expired", key.method)),
            },
            found => found.ok_or_else(|| "wrong name or password".into()),
        };
        if let Err(cause) = &outcome {
            self.note_failure(caller, Some(&name), cause);
        }
        self.take_turn(caller, &name, if outcome.is_ok() { Attempt::Right } else { Attempt::Wrong }).await?;
        let wrong = |_| SqlState::InvalidPassword.error(format!("password authentication failed for user \"{name}\""));
        outcome.map(|principal| self.admit(caller, principal)).map_err(wrong)
    }

    /// Before a client whose proof fitted nothing is asked for the password itself.
    pub async fn hesitate(&self, caller: Caller, name: &str) -> Result<(), QueryError> {
        self.take_turn(caller, &shown(name), Attempt::Unclear).await
    }

    /// A bearer token that stands for a password or a key, and ends with it.
    pub fn ticket(&self, principal: &Principal, lifetime: Duration) -> Option<String> {
        let until = Utc::now() + lifetime;
        let name = match &principal.method {
            Method::Trusted => return Some(Ticket::issue(&self.users.secret, &principal.user, &nobodys(), until)),
            Method::Password => &principal.user,
            Method::Key(id) => id,
            Method::Token(_) => return None,
        };
        Some(Ticket::issue(&self.users.secret, name, &self.account(name)?.credential.verifier, until))
    }

    /// The error is for the audit chain.
    async fn holder(&self, token: &str) -> Result<Arc<Principal>, String> {
        if let Some(oidc) = self.oidc.as_ref().filter(|_| token.contains('.')) {
            let principal = oidc.verify(token).await?;
            // It would get that user's queries, budget and rows.
            let is_taken = self.users.get(&principal.user).is_some();
            return if is_taken {
                Err("a token has the name of a configured user".into())
            } else {
                Ok(principal.into())
            };
        }
        let ticket = Ticket::read(token).filter(|_| !is_key(token));
        if let Some(standing) = self.open() {
            let name = ticket.map_or("anonymous".into(), |ticket| ticket.account);
            return Ok(Principal::new(&name, Method::Trusted, standing.clone()).into());
        }
        let name = ticket.as_ref().map_or(token, |ticket| &ticket.account);
        if is_key(name) {
            self.keys.refresh().await;
        }
        let is_shown = |account: &Arc<Account>| match &ticket {
            Some(ticket) => ticket.is_valid(&self.users.secret, &account.credential.verifier, Utc::now()),
            None => is_key(token) && account.credential.accepts(Proof::Plain(token)),
        };
        let principal = self.account(name).filter(is_shown).ok_or("unknown token")?.principal.clone();
        principal.check().map_err(|_| format!("{} has expired", principal.method)).map(|()| principal)
    }

    fn account(&self, name: &str) -> Option<Arc<Account>> {
        self.keys.find(name, &self.users).or_else(|| self.passwords.get(name).cloned())
    }

    fn known_challenge(&self, name: &str) -> Challenge {
        if let Some(key) = self.keys.find(name, &self.users) {
            let Verifier { salt, iterations, .. } = key.credential.verifier.clone();
            return Challenge { salt, iterations, accounts: vec![key] };
        }
        let (salt, iterations) = self.users.salt(name);
        let accounts =
            self.passwords.get(name).cloned().into_iter().chain(self.keys.of_user(name, &self.users)).collect();
        Challenge { salt, iterations, accounts }
    }

    async fn take_turn(&self, caller: Caller, name: &str, attempt: Attempt) -> Result<(), QueryError> {
        let crowded = || {
            let error = SqlState::InvalidAuthorizationSpecification.error("too many failed logins from this address");
            error.with_hint("Wait some seconds.")
        };
        let now = Instant::now();
        let turn = self.throttle.turn(caller.address, name, attempt, now).ok_or_else(crowded)?;
        if turn > now {
            tokio::time::sleep_until(turn.into()).await;
        }
        Ok(())
    }

    fn admit(&self, caller: Caller, principal: Arc<Principal>) -> Arc<Principal> {
        let key = || (principal.user.clone(), principal.method.clone(), caller);
        if !caller.is_per_call || self.recorded.entry(key()).or_insert(()).is_fresh() {
            let detail = format!("by {}, {}", principal.method, origin(caller));
            self.audit.record(Event::new(EventKind::Login, detail).by(&shown(&principal.user)));
        }
        principal
    }

    /// A name that nobody has may be a password in the wrong box.
    fn note_failure(&self, caller: Caller, name: Option<&str>, cause: &str) {
        metrics::counter!("icepilot_logins_failed_total", "protocol" => caller.protocol).increment(1);
        let event = Event::new(EventKind::LoginFailed, format!("{cause}, {}", origin(caller)));
        let user_name = name.filter(|name| self.users.get(name).is_some()).map(String::from);
        self.audit.record(Event { user_name, ..event });
    }
}

fn origin(Caller { protocol, address, .. }: Caller) -> String {
    format!("over {protocol}{}", address.map(|address| format!(" from {address}")).unwrap_or_default())
}

fn shown(name: &str) -> String {
    without_keys(name).chars().take(MAX_NAME_CHARACTERS).collect()
}

/// No account has it, so a ticket from a time without users is none later.
fn nobodys() -> Verifier {
    Verifier::new("", b"-", NonZeroU32::MIN)
}
