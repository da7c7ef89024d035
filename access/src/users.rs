//! The users of the config.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use crate::credential::{Credential, Digests, ITERATIONS, sign};
use crate::{Method, Password, Principal, Standing, Verifier};

const SALT_BYTES: usize = 16;

#[derive(Clone, Debug)]
pub struct User {
    /// Without one, the user logs in only by key.
    pub password: Option<Password>,
    pub standing: Standing,
}

/// The configured users, and the server's secret, from which salts and tickets derive.
pub struct Users {
    pub(crate) by_name: BTreeMap<String, User>,
    pub(crate) secret: Vec<u8>,
}

/// A password or a key, and whom it makes of its holder.
pub(crate) struct Account {
    pub principal: Arc<Principal>,
    pub credential: Arc<Credential>,
}

impl Users {
    pub fn new(by_name: BTreeMap<String, User>, secret: &[u8]) -> Self {
        Self { by_name, secret: secret.into() }
    }

    pub fn get(&self, name: &str) -> Option<&User> {
        self.by_name.get(name)
    }

    /// With the salt that the user has now, so that their keys go on working under their name.
    pub fn verifier(&self, user: &str, password: &str) -> Verifier {
        let (salt, iterations) = self.salt(user);
        Verifier::new(password, &salt, iterations)
    }

    pub(crate) fn salt(&self, name: &str) -> (Vec<u8>, NonZeroU32) {
        match self.get(name).and_then(|user| user.password.as_ref()) {
            Some(Password::Hashed(verifier)) => (verifier.salt.clone(), verifier.iterations),
            _ => (sign(&self.secret, &format!("salt {name}"))[..SALT_BYTES].into(), ITERATIONS),
        }
    }

    /// Of those who have a password.
    pub(crate) fn accounts(&self) -> BTreeMap<String, Arc<Account>> {
        self.by_name.iter().filter_map(|(name, user)| Some((name.clone(), self.account(name, user)?))).collect()
    }

    fn account(&self, name: &str, user: &User) -> Option<Arc<Account>> {
        let credential = match user.password.as_ref()? {
            Password::Plain(password) => Credential::new(self.verifier(name, password), Some(Digests::of(password))),
            Password::Hashed(verifier) => Credential::new(verifier.clone(), None),
        };
        let principal = Principal::new(name, Method::Password, user.standing.clone()).into();
        Some(Arc::new(Account { principal, credential: credential.into() }))
    }
}
