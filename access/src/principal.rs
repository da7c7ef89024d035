//! Someone who has logged in.

use std::collections::BTreeMap;
use std::fmt;
use std::future::pending;

use chrono::{DateTime, Utc};
use icepilot_types::{QueryError, SqlState};
use tokio_util::sync::CancellationToken;

use crate::Rights;

#[derive(Debug)]
pub struct Principal {
    pub user: String,
    /// With the user and the config, it determines all the rest.
    pub method: Method,
    pub standing: Standing,
    pub(crate) expires_at: Option<DateTime<Utc>>,
    pub(crate) revoked: CancellationToken,
    /// Of its token, from which another config gives another standing.
    pub(crate) claims: Option<serde_json::Value>,
}

/// What the config gives a user.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub group: String,
    pub rights: Rights,
    /// For row filters.
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// No users are configured.
    Trusted,
    Password,
    /// With its id.
    Key(String),
    /// With the SHA-256 of an OIDC token.
    Token(Vec<u8>),
}

impl Principal {
    pub(crate) fn new(user: &str, method: Method, standing: Standing) -> Self {
        Self { user: user.into(), method, standing, expires_at: None, revoked: CancellationToken::new(), claims: None }
    }

    /// For what icepilot runs by itself.
    pub fn system(name: &str, standing: Standing) -> Self {
        Self::new(&format!("system:{name}"), Method::Trusted, standing)
    }

    /// Whoever runs a command on the server's own files, where there is no login to ask for.
    pub fn local(name: &str, standing: Standing) -> Self {
        Self::new(name, Method::Trusted, standing)
    }

    /// What is left of it under a config that doesn't let it in.
    pub(crate) fn turned_out(&self) -> Self {
        let (group, rights) = (self.standing.group.clone(), Rights::new(Vec::new(), false, false));
        let principal =
            Self::new(&self.user, self.method.clone(), Standing { group, rights, attributes: BTreeMap::new() });
        principal.revoked.cancel();
        principal
    }

    pub fn rights(&self) -> &Rights {
        &self.standing.rights
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.user == other.user && self.method == other.method
    }

    /// Fails once its key or token is revoked or has expired, or its user is gone.
    pub fn check(&self) -> Result<(), QueryError> {
        if self.revoked.is_cancelled() {
            Err(self.ending("was revoked"))
        } else if self.expires_at.is_some_and(|at| at <= Utc::now()) {
            Err(self.ending("has expired"))
        } else {
            Ok(())
        }
    }

    /// Completes when [`Self::check`] would begin to fail.
    pub async fn ended(&self) -> QueryError {
        let expiry = async {
            match self.expires_at {
                Some(at) => tokio::time::sleep((at - Utc::now()).to_std().unwrap_or_default()).await,
                None => pending().await,
            }
        };
        match self.method {
            _ if self.revoked.is_cancelled() => self.ending("was revoked"),
            Method::Trusted | Method::Password => pending().await,
            Method::Key(_) | Method::Token(_) => match Box::pin(self.revoked.run_until_cancelled(expiry)).await {
                Some(()) => self.ending("has expired"),
                None => self.ending("was revoked"),
            },
        }
    }

    fn ending(&self, how: &str) -> QueryError {
        SqlState::InvalidAuthorizationSpecification.error(format!("the session's {} {how}", self.method))
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trusted => f.write_str("trust"),
            Self::Password => f.write_str("password"),
            Self::Key(id) => write!(f, "key {id}"),
            Self::Token(_) => f.write_str("token"),
        }
    }
}
