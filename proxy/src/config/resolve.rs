//! Fills in defaults, and checks what one setting says of another.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use icepilot_access::{Pattern, is_private_url};
use icepilot_lake::Database;
use icepilot_store::Location;
use toml::Spanned;
use url::Url;

use super::file::{self, File};
use super::source::{Problem, Sections, Source};
use super::suggest::did_you_mean;
use super::values::{Period, Secret};
use super::{
    CatalogConfig, Config, DEFAULT_GROUP, EMBEDDED_CATALOG, EngineConfig, EngineKind, MaintenanceConfig,
    ResultCacheConfig, Selector, catalog, engine, group, guards, identity, incidents, ingest, listen, location, policy,
    telemetry,
};

const DEFAULT_DATA_DIR: &str = "icepilot-data";
/// Within the 30 seconds that Kubernetes allows by default.
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

pub fn config((file, sections): (File, Sections), origin: Arc<Source>) -> Result<Config, Problem> {
    let (folder, data_dir) = (&origin.folder, origin.data_dir.clone());
    let configured_dir = file.data_dir.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR));
    let data_dir = data_dir.unwrap_or_else(|| location::absolute(folder, configured_dir));
    let listen = listen::addresses(file.listen, !file.users.is_empty() || file.oidc.is_some())?;

    let mut catalogs = each(file.catalogs, |name, settings| catalog::resolve(name, settings, folder))?;
    if catalogs.is_empty() {
        catalogs.insert(EMBEDDED_CATALOG.into(), CatalogConfig::embedded(&data_dir));
    }
    let catalog_names = Names::of("catalog", &catalogs);
    let engines = engine::resolve_all(file.engines, &catalog_names, folder)?;
    let engine_names = if engines.is_empty() {
        Names { kind: "engine", known: super::DEFAULT_ENGINES.map(|(name, _)| name).into() }
    } else {
        Names::of("engine", &engines)
    };
    let has_prices = engines.values().any(|engine| engine.price.per_tib.0 > 0 || engine.price.per_hour.0 > 0);
    let known = guards::Known::new(file.guards, &catalog_names, has_prices)?;
    let (mut given_groups, mut groups) = (file.groups, BTreeMap::new());
    given_groups.entry(DEFAULT_GROUP.into()).or_default();
    for (name, settings) in given_groups {
        group::check_dialect(&settings, &engines)?;
        groups.insert(name, group::resolve(settings, &engine_names, &known)?);
    }
    group::add_rules(&mut groups, file.rules, &engine_names, &catalog_names)?;
    let group_names = Names::of("group", &groups);
    let selectors = file.selectors.iter().map(|selector| Selector::resolve(selector, &group_names));
    let selectors = selectors.collect::<Result<_, _>>()?;
    let roles = file.roles.into_iter().map(|(name, role)| Ok((name, identity::role(role, &catalog_names)?)));
    let roles = roles.collect::<Result<_, Problem>>()?;
    let directory = identity::Directory { groups: &group_names, roles: &roles };
    let users = each(file.users, |name, settings| directory.user(name, settings))?;
    let oidc = file.oidc.map(|section| directory.oidc(section)).transpose()?;
    let policies =
        file.policies.into_iter().map(|rule| policy::resolve(rule, &catalog_names)).collect::<Result<_, _>>()?;

    let incidents = incidents::resolve(file.incidents, file.notifications, &catalog_names)?;
    let ingest = ingest::resolve((file.contracts_dir, file.ingest, file.kafka), (folder, &data_dir), &catalog_names)?;
    let maintenance = maintenance(file.maintenance, &engines)?;
    let store = file.store.as_ref().map(|url| shared_store(url, file.audit_key.is_some())).transpose()?;
    let config = Config {
        store: store.unwrap_or_else(|| Location::File(data_dir.join("store.db"))),
        drain_timeout: file.drain_timeout.map_or(DEFAULT_DRAIN_TIMEOUT, |period| period.0),
        telemetry: telemetry::resolve(file.telemetry)?,
        login_key: file.login_key,
        data_dir,
        listen,
        tls: file.tls.map(|tls| listen::tls(tls, folder)).transpose()?,
        limits: listen::limits(file.limits)?,
        catalogs,
        engines,
        groups,
        selectors,
        result_cache: ResultCacheConfig {
            size: file.result_cache.size.map_or(ByteSize::mib(256), |size| size.0),
            max_result: file.result_cache.max_result.map_or(ByteSize::mib(8), |size| size.0),
        },
        users,
        roles,
        oidc,
        approvals: guards::approvals(file.approvals)?,
        mask_key: file.mask_key,
        audit_key: file.audit_key,
        query_memory: file.query_memory.map_or(ByteSize::gib(4), |size| size.0),
        column_cache: file.column_cache.map_or(Some(ByteSize::gib(2)), |size| size.0),
        maintenance,
        policies,
        set_policies: Default::default(),
        incidents,
        ingest,
        sections,
        version: Default::default(),
        origin,
    };
    config.check_selectors(&file.selectors).map(|()| config)
}

fn shared_store(url: &Spanned<Secret>, has_audit_key: bool) -> Result<Location, Problem> {
    let cause = match location::database(Path::new("/"), url.get_ref().expose()) {
        Ok(Database::Postgres(url)) if has_audit_key => return Ok(Location::Postgres(url)),
        Ok(Database::Postgres(_)) => "`store` needs `audit_key`, since all replicas must seal the audit chain alike",
        _ => "`store` must be a URL such as \"postgresql://user:password@host/database\"; leave it out for SQLite",
    };
    Err(Problem::at(url, cause))
}

fn maintenance(
    section: file::Maintenance,
    engines: &BTreeMap<String, EngineConfig>,
) -> Result<MaintenanceConfig, Problem> {
    let cluster = |name: Spanned<String>| {
        let found = engines.get(name.get_ref()).map(|engine| engine.kind.clone()).filter(EngineKind::is_cluster);
        found.ok_or_else(|| {
            Problem::at(&name, format!("`remote` must name a Trino or Spark engine, and \"{name}\" is none"))
        })
    };
    Ok(MaintenanceConfig {
        memory: section.memory.map_or(ByteSize::gib(1), |size| size.0),
        threads: section.threads.unwrap_or_else(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)),
        remote: section.remote.map(cluster).transpose()?,
        remote_over: section.remote_over.map_or(ByteSize::gib(50), |size| size.0),
    })
}

pub(super) fn table_pattern(tables: &Spanned<String>, catalogs: &Names) -> Result<Pattern, Problem> {
    let parts: Vec<_> = tables.get_ref().split('.').collect();
    if parts.contains(&"") || (parts.len() < 3 && !tables.get_ref().contains('*')) {
        return Err(Problem::at(tables, "`tables` must be a full name or a pattern, such as \"lake.shop.*\""));
    }
    if let Some(catalog) = parts.first().filter(|catalog| !catalog.contains('*')) {
        catalogs.find(catalog, tables)?;
    }
    Ok(Pattern(tables.get_ref().clone()))
}

pub(super) fn webhook(key: &str, url: Spanned<Secret>) -> Result<Secret, Problem> {
    if !Url::parse(url.get_ref().expose()).is_ok_and(|url| is_private_url(&url)) {
        return Err(Problem::at(&url, format!("`{key}` must be an https URL, or an http one on loopback")));
    }
    Ok(url.into_inner())
}

pub(super) fn positive(key: &str, period: Option<Spanned<Period>>) -> Result<Option<Duration>, Problem> {
    match period {
        Some(period) if period.get_ref().0.is_zero() => {
            Err(Problem::at(&period, format!("`{key}` must be more than zero")))
        }
        period => Ok(period.map(|period| period.into_inner().0)),
    }
}

fn each<T, U>(
    sections: BTreeMap<Spanned<String>, T>,
    resolve: impl Fn(&Spanned<String>, T) -> Result<U, Problem>,
) -> Result<BTreeMap<String, U>, Problem> {
    sections.into_iter().map(|(name, settings)| Ok((name.get_ref().clone(), resolve(&name, settings)?))).collect()
}

/// What a setting may refer to.
pub(super) struct Names<'a> {
    kind: &'static str,
    known: Vec<&'a str>,
}

impl<'a> Names<'a> {
    pub fn of<T>(kind: &'static str, sections: &'a BTreeMap<String, T>) -> Self {
        Self { kind, known: sections.keys().map(String::as_str).collect() }
    }

    pub fn find_all(&self, names: &Spanned<Vec<Spanned<String>>>) -> Result<Vec<String>, Problem> {
        if names.get_ref().is_empty() {
            return Err(Problem::at(names, format!("the list must name at least one {}", self.kind)));
        }
        names.get_ref().iter().map(|name| self.find(name.get_ref(), name)).collect()
    }

    pub fn find<T>(&self, name: &str, place: &Spanned<T>) -> Result<String, Problem> {
        let Self { kind, known } = self;
        if !known.contains(&name) {
            let (all, suggestion) = (known.join(", "), did_you_mean(name, known.iter().copied()));
            return Err(Problem::at(place, format!("{kind} \"{name}\" is not defined (known: {all}){suggestion}")));
        }
        Ok(name.into())
    }
}
