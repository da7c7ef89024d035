//! `icepilot engines` and `icepilot replicas`

use super::{Target, moment, table};
use crate::api::Nothing;
use crate::api::servers::{Engine, EngineList, ReplicaList};
use crate::replicas::Replica;
use crate::report;

pub async fn engines(target: Target) -> anyhow::Result<()> {
    let row = |it: &Engine| {
        [
            it.name.clone(),
            it.r#type.clone(),
            it.status.clone(),
            it.running.to_string(),
            it.last_error.clone().unwrap_or_default(),
        ]
    };
    let found: EngineList = target.server()?.get(&["engines"], &Nothing {}).await?;
    report::show(found, |found| {
        table(["ENGINE", "TYPE", "STATUS", "RUNNING", "LAST ERROR"], found.engines.iter().map(row))
    })
}

pub async fn replicas(target: Target) -> anyhow::Result<()> {
    let row = |Replica { about, leads, .. }: &Replica| {
        let note = about.config_problem.clone().or(leads.then(|| "leads".into())).unwrap_or_default();
        [
            about.name.clone(),
            about.version.clone(),
            moment(about.started_at),
            about.config_version.to_string(),
            about.running_queries.to_string(),
            note,
        ]
    };
    let found: ReplicaList = target.server()?.get(&["replicas"], &Nothing {}).await?;
    report::show(found, |ReplicaList { replicas, store, store_is_up }| {
        let replicas = table(["REPLICA", "VERSION", "STARTED", "CONFIG", "RUNNING", "NOTE"], replicas.iter().map(row));
        format!("{replicas}\nthe store, in {store}, is {}", if *store_is_up { "up" } else { "down" })
    })
}
