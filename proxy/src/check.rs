//! `icepilot check`: what a config sets up, and with `--probe` whether that answers. It creates nothing.

use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::FutureExt;
use futures::future::join_all;
use icepilot_engines::Limits;
use icepilot_store::{Location, Store};
use serde::Serialize;

use crate::admin::Unreachable;
use crate::cli::Setup;
use crate::config::{CatalogKind, Config, DEFAULT_FILE, EngineKind};
use crate::{catalogs, report};

const PROBE_WITHIN: Duration = Duration::from_secs(15);
const ABSENT: &str = "is not there yet, and will be made";

#[derive(Serialize)]
struct Checked {
    file: Option<String>,
    settings: Vec<Setting>,
    probes: Vec<Probe>,
}

#[derive(Serialize)]
struct Setting {
    name: &'static str,
    value: String,
}

#[derive(Serialize)]
struct Probe {
    subject: String,
    failed: bool,
    outcome: String,
}

pub async fn run(setup: &Setup, probes: bool) -> anyhow::Result<()> {
    let config = setup.load()?;
    let probes = if probes { probe_all(&config).await } else { Vec::new() };
    let failed = Vec::from_iter(probes.iter().filter(|probe| probe.failed).map(|probe| probe.subject.clone()));
    let checked =
        Checked { file: setup.file().map(|file| file.display().to_string()), settings: settings(&config), probes };
    report::show(checked, |Checked { file, settings, probes }| {
        let heading = match file {
            Some(file) => format!("{file} is valid"),
            None => format!("there is no {DEFAULT_FILE} here, so the defaults apply"),
        };
        let settings = settings.iter().map(|Setting { name, value }| format!("\n  {name:<9} {value}"));
        let probes = probes.iter().map(|Probe { subject, outcome, .. }| format!("\n{subject} {outcome}"));
        heading + &settings.chain(probes).collect::<String>()
    })?;
    if failed.is_empty() { Ok(()) } else { bail!(Unreachable(format!("the probe of {} failed", failed.join(", ")))) }
}

fn settings(config: &Config) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut show = |name, value: String| settings.push(Setting { name, value });
    show("data_dir", config.data_dir.display().to_string());
    show("store", config.store.to_string());
    for (protocol, address) in config.listen.named() {
        show(protocol, address.to_string());
    }
    show("tls", config.tls.as_ref().map_or("off", |tls| if tls.required { "required" } else { "offered" }).into());
    for (name, catalog) in &config.catalogs {
        let remark = if catalog.missing_file().is_some() { ", which doesn't exist yet" } else { "" };
        show("catalog", format!("{name} in {}{remark}", catalog.address()));
    }
    show("engines", list(config.engines.keys(), "datafusion, and duckdb where its library is found"));
    show("groups", list(config.groups.keys(), "none"));
    let nobody = if config.oidc.is_some() { "none" } else { "none: everyone on this machine is an admin" };
    show("users", list(config.users.keys(), nobody));
    show("roles", list(config.roles.keys(), "none"));
    show("oidc", list(config.oidc.iter().map(|oidc| &oidc.issuer), "off"));
    show("policies", list(config.policies.iter().map(|rule| &rule.tables), "none"));
    for contract in &config.ingest.contracts {
        show("contract", format!("{} {} for {}", contract.name, contract.version, contract.table));
    }
    config.ingest.breaking_changes.iter().for_each(|change| show("breaking", change.clone()));
    for subscription in &config.ingest.subscriptions {
        show("kafka", format!("{} for {}", subscription.topic, subscription.contract));
    }
    settings
}

fn list<'a>(names: impl Iterator<Item = &'a String>, if_empty: &str) -> String {
    let names: Vec<_> = names.map(String::as_str).collect();
    if names.is_empty() { if_empty.into() } else { names.join(", ") }
}

async fn probe_all(config: &Config) -> Vec<Probe> {
    let mut probes = vec![("store".to_owned(), probe_store(config).boxed())];
    probes.extend(config.catalogs.keys().map(|name| (format!("catalog {name}"), probe_catalog(config, name).boxed())));
    for (name, engine) in config.engines_or_defaults() {
        probes.push((format!("engine {name}"), probe_engine(engine.kind, config.engines.is_empty()).boxed()));
    }
    let run = async |(subject, probe)| {
        let outcome =
            tokio::time::timeout(PROBE_WITHIN, probe).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")));
        let failed = outcome.is_err();
        Probe {
            subject,
            failed,
            outcome: outcome.unwrap_or_else(|error| format!("failed: {}", report::one_line(&error))),
        }
    };
    join_all(probes.into_iter().map(run)).await
}

async fn probe_store(config: &Config) -> anyhow::Result<String> {
    let is_absent = matches!(&config.store, Location::File(path) if !path.exists());
    Ok(match if is_absent { 0 } else { Store::probe(&config.store).await? } {
        0 => ABSENT.into(),
        version => {
            config.under(Store::probe_config(&config.store).await?)?;
            format!("answers, at schema version {version}")
        }
    })
}

async fn probe_catalog(config: &Config, name: &str) -> anyhow::Result<String> {
    match &config.catalogs[name] {
        catalog if catalog.missing_file().is_none() => {}
        catalog if catalog.embedded => return Ok(ABSENT.into()),
        catalog => bail!("{} does not exist", catalog.address()),
    }
    if let CatalogKind::Sql { database, .. } = &config.catalogs[name].kind
        && database.is_blank().await.map_err(|cause| anyhow!(cause))?
    {
        return Ok("answers, and its own tables will be made".into());
    }
    let mut alone = config.clone();
    alone.catalogs.retain(|other, _| other == name);
    let tables = catalogs::open(&alone).await?.table_names(name).await?;
    Ok(format!("answers, with {}", report::count(tables.len() as u64, "table")))
}

/// One that the config doesn't name is left out where it is not found.
async fn probe_engine(kind: EngineKind, is_optional: bool) -> anyhow::Result<String> {
    let folder = tempfile::tempdir()?;
    match kind.start(&[], &Limits { memory_bytes: 256 << 20, threads: 1, spill_dir: folder.path().into() }) {
        Err(error) if is_optional => Ok(format!("is left out: {error}")),
        started => Ok(started?.probe().await.map(|()| "answers".into())?),
    }
}
