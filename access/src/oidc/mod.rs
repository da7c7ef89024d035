//! Bearer tokens from an OpenID Connect provider, and the standing that their claims give.

mod key_set;
mod signatures;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use jsonwebtoken::Validation;
use ring::digest::{SHA256, digest};
use serde_json::Value;
use url::{Host, Url};

use crate::{Method, Pattern, Principal, Standing};
use key_set::KeySet;

#[derive(Clone, Debug)]
pub struct OidcSettings {
    pub issuer: String,
    pub audience: String,
    /// Without it, the issuer's discovery document names it.
    pub jwks_url: Option<Url>,
    pub user_claim: String,
    pub groups_claim: String,
    /// The claims that become the user's attributes.
    pub attributes: Vec<String>,
    /// The first that matches counts.
    pub members: Vec<Membership>,
}

#[derive(Clone, Debug)]
pub struct Membership {
    /// Met by any value of the groups claim. `*` is met by a token without that claim too.
    pub claim: Pattern,
    pub standing: Standing,
}

pub(crate) struct Oidc {
    settings: OidcSettings,
    keys: Arc<KeySet>,
}

impl Oidc {
    /// It keeps the `earlier` one's keys, if they are the same provider's.
    pub fn new(settings: OidcSettings, earlier: Option<&Self>) -> Self {
        signatures::install();
        let is_same =
            |it: &&Self| (&it.settings.issuer, &it.settings.jwks_url) == (&settings.issuer, &settings.jwks_url);
        let keys = earlier.filter(is_same).map_or_else(|| KeySet::new(&settings).into(), |it| it.keys.clone());
        Self { keys, settings }
    }

    /// What a token that was verified under other settings gives under these.
    pub fn renew(&self, earlier: &Principal) -> Option<Principal> {
        let claims = earlier.claims.clone().filter(|claims| claims["iss"] == self.settings.issuer)?;
        let audiences = claims["aud"].as_array().map_or(std::slice::from_ref(&claims["aud"]), Vec::as_slice);
        audiences.iter().find(|audience| **audience == self.settings.audience)?;
        self.principal(&claims, earlier.method.clone()).ok().filter(|principal| principal.user == earlier.user)
    }

    /// The error holds nothing of the token.
    pub async fn verify(&self, token: &str) -> Result<Principal, String> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| "a token is malformed")?;
        if header.crit.is_some() {
            return Err("a token has an extension that must be understood".into());
        }
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        let mut outcome = Err("no key of the provider fits a token".to_owned());
        for key in self.keys.fitting(&header).await {
            let decoded = jsonwebtoken::decode::<Value>(token, &key, &validation);
            outcome = outcome.or(decoded.map_err(|error| format!("a token failed its check: {}", fault(error.kind()))));
        }
        self.principal(&outcome?.claims, Method::Token(digest(&SHA256, token.as_bytes()).as_ref().into()))
    }

    fn principal(&self, claims: &Value, method: Method) -> Result<Principal, String> {
        let OidcSettings { user_claim, groups_claim, attributes, members, .. } = &self.settings;
        let user = claim(claims, user_claim).as_str().filter(|user| !user.is_empty() && !user.contains('\0'));
        let user = user.ok_or_else(|| format!("a token has no \"{user_claim}\""))?;
        // Some providers let people enter any address.
        if user_claim == "email" && [Value::from(false), Value::from("false")].contains(&claims["email_verified"]) {
            return Err("a token's email is not verified".into());
        }
        let groups: Vec<_> = match claim(claims, groups_claim) {
            Value::Array(values) => values.iter().filter_map(Value::as_str).chain([""]).collect(),
            value => vec![value.as_str().unwrap_or_default()],
        };
        let member = members.iter().find(|member| groups.iter().any(|group| member.claim.matches(group)));
        let mut standing = member.ok_or_else(|| format!("\"{user}\" is in none of oidc.members"))?.standing.clone();
        for name in attributes {
            let value = match claim(claims, name) {
                Value::Null => continue,
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            standing.attributes.entry(name.clone()).or_insert(value);
        }
        let expires_at = claims["exp"].as_f64().and_then(|seconds| DateTime::from_timestamp(seconds as i64, 0));
        let expires_at = expires_at.filter(|at| *at > Utc::now()).ok_or("a token has expired")?;
        Ok(Principal {
            expires_at: Some(expires_at),
            claims: Some(claims.clone()),
            ..Principal::new(user, method, standing)
        })
    }
}

/// A name with dots is a claim of that name, as URLs are, or else a path, as in Keycloak's `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, part| &value[part]))
}

fn fault(kind: &jsonwebtoken::errors::ErrorKind) -> &'static str {
    use jsonwebtoken::errors::ErrorKind::*;
    match kind {
        ExpiredSignature => "it has expired",
        ImmatureSignature => "it is not valid yet",
        InvalidIssuer => "its issuer is another",
        InvalidAudience => "its audience is another",
        MissingRequiredClaim(_) => "it lacks exp, iss or aud",
        _ => "its signature or its form is wrong",
    }
}

/// Whether nobody on the network can read or change what passes to it.
pub fn is_private_url(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback)
}
