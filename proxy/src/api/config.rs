//! The sections of the config that the API may set, their versions, and reloading the file.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use icepilot_store::{ConfigVersion, Event, EventKind, cut};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::route::{Need, Routes, get, post};
use super::{Answer, Call, Failure, Nothing, Remark, now, within};
use crate::config::{Invalid, Overlay, is_editable};
use crate::gateway::Replayed;
use crate::replicas::Message;

pub const MAX_CHANGES_BYTES: usize = 1 << 20;
const MAX_SECTIONS: usize = 1000;
const LISTED_VERSIONS: u32 = 200;
const DEFAULT_REPLAYED: u32 = 100;
const MAX_REPLAYED: u32 = 500;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    /// 0 is the file alone.
    pub version: i64,
    pub file: Option<String>,
    pub engines: Vec<String>,
    pub catalogs: Vec<String>,
    pub sections: Vec<Section>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Section {
    pub name: String,
    pub source: Source,
    /// What is in force, with the keys of the file.
    pub value: Value,
    pub file_value: Option<Value>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Api,
    File,
    Default,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// The version that it was made from. If there is a later one, it is refused.
    pub base_version: Option<i64>,
    pub comment: Option<String>,
    /// `groups.NAME`, `guards.NAME`, `rules` or `selectors`, each with its whole value, or null for the file's.
    pub changes: Overlay,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    pub changes: Overlay,
    /// Of distinct statements: 100 by default, and at most 500.
    pub limit: Option<u32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Replay {
    pub queries: Vec<Replayed>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Versions {
    pub versions: Vec<ConfigVersion>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    /// The file's sections that differ.
    pub changed: Vec<String>,
    /// Those of them that are not in force, as the API has set them.
    pub overridden: Vec<String>,
    /// False if the store is down, so that only this replica has reloaded.
    pub others_told: bool,
}

pub(super) fn add(routes: &mut Routes) {
    let change = |path, summary| post(path, summary).needs(Need::AdminWhoWrites).takes_bytes(MAX_CHANGES_BYTES);
    routes.add(get("/config", "The sections that can be set, and where each comes from").needs(Need::Admin), show);
    routes.add(get("/config/versions", "What the API has set, newest first").needs(Need::Admin), versions);
    routes.add(change("/config/versions", "Set or reset sections").answers(StatusCode::CREATED), edit);
    routes.add(
        change("/config/versions/{version}/restore", "Go back to a version").answers(StatusCode::CREATED),
        restore,
    );
    routes.add(
        change("/config/replay", "Which recent statements a change would move or refuse").searches().ends_with_caller(),
        replay,
    );
    routes.add(change("/config/reload", "Have every replica read its file again"), reload);
}

async fn show(call: Call, _: Nothing) -> Answer<Settings> {
    let (config, ConfigVersion { version, sections: set, .. }) =
        (call.config(), call.store().latest_config_version().await?);
    let defaults = Overlay::from(
        [("groups.default", json!({})), ("rules", json!([])), ("selectors", json!([]))]
            .map(|(name, value)| (name.into(), value)),
    );
    let given = config.file_sections();
    let sources = [(Source::Api, &set), (Source::File, &given), (Source::Default, &defaults)];
    let section = |name: &String| {
        let (source, value) = sources.iter().find_map(|(source, all)| Some((*source, all.get(name)?.clone())))?;
        Some(Section { name: name.clone(), source, value, file_value: given.get(name).cloned() })
    };
    Ok(Settings {
        version,
        file: config.origin.file.as_ref().map(|file| file.display().to_string()),
        engines: config.engines_or_defaults().into_keys().collect(),
        catalogs: config.catalogs.keys().cloned().collect(),
        sections: BTreeSet::from_iter(sources.iter().flat_map(|(_, all)| all.keys()))
            .into_iter()
            .filter_map(section)
            .collect(),
    })
}

async fn versions(call: Call, _: Nothing) -> Answer<Versions> {
    Ok(Versions { versions: call.store().config_versions(i64::MAX, LISTED_VERSIONS).await? })
}

async fn edit(call: Call, Edit { base_version, comment, changes }: Edit) -> Answer<ConfigVersion> {
    loop {
        let latest = call.store().latest_config_version().await?;
        if base_version.is_some_and(|base| base != latest.version) {
            return Err(overtaken());
        }
        let sections = changed(latest.sections.clone(), changes.clone())?;
        if let Some(version) = commit(&call, latest, sections, comment.clone()).await? {
            return Ok(version);
        }
    }
}

async fn restore(call: Call, Remark { comment }: Remark) -> Answer<ConfigVersion> {
    let (wanted, store) = (call.id()?, call.store());
    let earlier = store.config_versions(wanted, 1).await?.pop().unwrap_or_default();
    if earlier.version != wanted {
        return Err(Failure::missing(format!("there is no version {wanted}")));
    }
    let comment = comment.unwrap_or_else(|| format!("back to version {wanted}"));
    commit(&call, store.latest_config_version().await?, earlier.sections, Some(comment)).await?.ok_or_else(overtaken)
}

async fn replay(call: Call, Trial { changes, limit }: Trial) -> Answer<Replay> {
    let limit = within("limit", limit.unwrap_or(DEFAULT_REPLAYED), MAX_REPLAYED)?;
    let latest = call.store().latest_config_version().await?;
    let version = ConfigVersion { sections: changed(latest.sections.clone(), changes)?, ..latest };
    Ok(Replay { queries: call.gateway()?.replay(version, call.only_user(), limit as usize).await? })
}

async fn reload(call: Call, _: Nothing) -> Answer<Reloaded> {
    let gateway = call.gateway()?.clone();
    gateway.audit().record(Event::new(EventKind::Config, "asked for a reload").by(&call.caller.user));
    let changed = gateway.reload().await?;
    let others_told = gateway.replicas().tell_others(Message::Reload).await.is_ok();
    Ok(Reloaded { overridden: gateway.config().overridden(&changed), changed, others_told })
}

fn changed(mut sections: Overlay, changes: Overlay) -> Answer<Overlay> {
    if changes.is_empty() {
        return Err(Failure::invalid("changes names no section"));
    }
    for (name, value) in changes {
        match value {
            // One that can't be set says so, further on.
            Value::Null if is_editable(&name) => sections.remove(&name),
            value => sections.insert(name, value),
        };
    }
    if sections.len() > MAX_SECTIONS {
        return Err(Invalid(format!("the API can set at most {MAX_SECTIONS} sections")).into());
    }
    Ok(sections)
}

/// What changes nothing makes no version. `None` if another change came first.
async fn commit(
    call: &Call,
    latest: ConfigVersion,
    sections: Overlay,
    comment: Option<String>,
) -> Answer<Option<ConfigVersion>> {
    let names = BTreeSet::from_iter(sections.keys().chain(latest.sections.keys())).into_iter();
    let changed: Vec<_> = names.filter(|name| sections.get(*name) != latest.sections.get(*name)).cloned().collect();
    if changed.is_empty() {
        return Ok(Some(latest));
    }
    let (created_at, created_by, comment) = (now(), call.caller.user.clone(), comment.map(cut));
    let next = ConfigVersion { version: latest.version + 1, created_at, created_by, comment, changed, sections };
    match call.gateway() {
        Ok(gateway) => gateway.try_out(next.clone()).await?,
        Err(_) => drop(call.config().under(next.clone())?),
    }
    if !call.store().add_config_version(&next).await? {
        return Ok(None);
    }
    if let Ok(gateway) = call.gateway() {
        gateway.adopt(next.clone()).await?;
    }
    Ok(Some(next))
}

fn overtaken() -> Failure {
    Failure::conflict("the config has changed meanwhile; look at it again")
}
