//! The engines, and the replicas.

use icepilot_router::{Breaker, NamedEngine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::route::{Need, Routes, get};
use super::{Answer, Call, Nothing};
use crate::gateway::engine_status;
use crate::replicas::Replica;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EngineList {
    pub engines: Vec<Engine>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Engine {
    pub name: String,
    pub r#type: String,
    /// `up`, `down` or `recovering`.
    pub status: String,
    pub running: usize,
    pub failures_in_a_row: u32,
    pub last_error: Option<String>,
    /// Those that may use it. Only admins are told.
    pub groups: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReplicaList {
    pub replicas: Vec<Replica>,
    /// `sqlite` or `postgresql`.
    pub store: String,
    pub store_is_up: bool,
}

pub(super) fn add(routes: &mut Routes) {
    routes.add(get("/engines", "The engines, as this replica finds them"), engines);
    routes.add(get("/replicas", "The servers that share the store, oldest first").needs(Need::Admin), replicas);
}

async fn engines(call: Call, _: Nothing) -> Answer<EngineList> {
    let viewer = call.viewer()?;
    let (configured, groups) = (viewer.config().engines_or_defaults(), &viewer.config().groups);
    let describe = |(engine, breaker): (NamedEngine, Breaker)| {
        let users =
            groups.iter().filter(|(_, group)| group.engines.as_ref().is_none_or(|names| names.contains(&engine.name)));
        Engine {
            r#type: configured.get(&engine.name).map_or("", |settings| (&settings.kind).into()).into(),
            status: engine_status(breaker.circuit).into(),
            running: engine.running(),
            failures_in_a_row: breaker.failures_in_a_row,
            last_error: breaker.last_error,
            groups: users.filter(|_| call.only_user().is_none()).map(|(name, _)| name.clone()).collect(),
            name: engine.name,
        }
    };
    Ok(EngineList { engines: viewer.engines().into_iter().map(describe).collect() })
}

async fn replicas(call: Call, _: Nothing) -> Answer<ReplicaList> {
    let (gateway, store) = (call.gateway()?, call.store());
    Ok(ReplicaList {
        replicas: gateway.replicas().all(gateway).into_iter().map(|(replica, _)| replica).collect(),
        store: if store.is_shared() { "postgresql" } else { "sqlite" }.into(),
        store_is_up: !store.is_down(),
    })
}
