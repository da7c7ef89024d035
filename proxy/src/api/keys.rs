//! API keys, and the users that they can stand for.

use std::time::Duration;

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use icepilot_access::{NewKey, Scope};
use icepilot_protocols::Backend;
use icepilot_store::{StoredKey, cut};
use icepilot_types::SqlState;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::route::{Need, Routes, get, post};
use super::{Answer, Call, Failure, Nothing};
use crate::state;

pub const DEFAULT_LIFETIME: &str = "90d";

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyList {
    pub keys: Vec<Key>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Key {
    pub id: String,
    pub user_name: String,
    pub label: Option<String>,
    pub scopes: Vec<String>,
    pub status: KeyStatus,
    pub created_at: DateTime<Utc>,
    pub expires_at: Option<DateTime<Utc>>,
}

#[derive(Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum KeyStatus {
    Active,
    Revoked,
    Expired,
    Orphaned,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRequest {
    pub user_name: String,
    /// By default `tables:read`.
    pub scopes: Option<Vec<String>>,
    /// Such as `12h`, or `never`. By default `90d`.
    pub expires: Option<String>,
    pub label: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CreatedKey {
    #[serde(flatten)]
    pub key: Key,
    /// It is never shown again.
    pub secret: String,
}

#[derive(Serialize, JsonSchema)]
struct UserList {
    users: Vec<User>,
    /// All that a key can have.
    scopes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct User {
    name: String,
    group: String,
    is_admin: bool,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(get("/users", "The users of the config").needs(Need::Admin), users);
    routes.add(get("/keys", "API keys, oldest first").needs(Need::Admin), list);
    routes.add(post("/keys", "Make a key").needs(Need::AdminWhoWrites).answers(StatusCode::CREATED), create);
    routes.add(post("/keys/{id}/revoke", "End a key, and its open sessions").needs(Need::AdminWhoWrites), revoke);
}

async fn users(call: Call, _: Nothing) -> Answer<UserList> {
    let user = |(name, user): (&String, &icepilot_access::User)| User {
        name: name.clone(),
        group: user.standing.group.clone(),
        is_admin: user.standing.rights.sees_everyone(),
    };
    Ok(UserList { users: call.config().users.iter().map(user).collect(), scopes: all_scopes() })
}

async fn list(call: Call, _: Nothing) -> Answer<KeyList> {
    Ok(KeyList { keys: call.store().keys().await?.into_iter().map(|key| describe(&call, key)).collect() })
}

async fn create(call: Call, KeyRequest { user_name: user, scopes, expires, label }: KeyRequest) -> Answer<CreatedKey> {
    if !call.config().users.contains_key(&user) {
        return Err(Failure::invalid(format!("there is no user \"{user}\"; add [users.{user}] to the config")));
    }
    let scopes = scopes.map_or(Ok(vec![Scope::TablesRead]), |all| all.iter().map(|text| scope(text)).collect());
    let scopes = scopes.map_err(Failure::invalid)?;
    if scopes.is_empty() {
        return Err(Failure::invalid("a key needs a scope"));
    } else if let Some(lacking) = scopes.iter().find(|scope| !call.caller.rights().has_scope(**scope)) {
        return Err(SqlState::InsufficientPrivilege.error(format!("a key that lacks {lacking} can't give it")).into());
    }
    let lifetime = lifetime(expires.as_deref().unwrap_or(DEFAULT_LIFETIME))
        .map_err(|cause| Failure::invalid(format!("expires: {cause}")))?;
    let NewKey { secret, stored } = state::users(&call.config())?.new_key(&user, &scopes, super::now());
    let stored =
        StoredKey { label: label.map(cut), expires_at: lifetime.map(|time| stored.created_at + time), ..stored };
    call.store().add_key(&stored, &call.caller.user).await?;
    Ok(CreatedKey { key: describe(&call, stored), secret })
}

async fn revoke(call: Call, _: Nothing) -> Answer<Key> {
    let id = id_of(&call.subject);
    let revoked = call.store().revoke_key(&id, &call.caller.user, super::now()).await?;
    if let Ok(gateway) = call.gateway() {
        gateway.logins().refresh_keys().await;
    }
    Ok(describe(&call, revoked.ok_or_else(|| Failure::missing(format!("there is no key {id}")))?))
}

fn describe(
    call: &Call,
    StoredKey { id, user_name, label, scopes, created_at, expires_at, revoked_at, .. }: StoredKey,
) -> Key {
    let status = match expires_at {
        _ if revoked_at.is_some() => KeyStatus::Revoked,
        Some(at) if at <= Utc::now() => KeyStatus::Expired,
        _ if !call.config().users.contains_key(&user_name) => KeyStatus::Orphaned,
        _ => KeyStatus::Active,
    };
    Key { id, user_name, label, scopes, status, created_at, expires_at }
}

/// Whoever has found a key where it shouldn't be has the whole of it at hand.
pub fn id_of(key: &str) -> String {
    key.trim().splitn(3, '_').take(2).collect::<Vec<_>>().join("_")
}

pub fn scope(text: &str) -> Result<Scope, String> {
    text.trim().parse().map_err(|_| format!("the scopes are {}", all_scopes().join(", ")))
}

/// `None` is for ever.
pub fn lifetime(text: &str) -> Result<Option<Duration>, &'static str> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
    let lifetime = humantime::parse_duration(text).ok().filter(|time| !time.is_zero() && *time <= CENTURY);
    if lifetime.is_some() || text == "never" { Ok(lifetime) } else { Err("it is not a time such as 30d, or never") }
}

fn all_scopes() -> Vec<String> {
    Scope::VARIANTS.iter().map(Scope::to_string).collect()
}
