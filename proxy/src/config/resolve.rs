//! Fills in defaults, and checks what one setting says of another.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use toml::Spanned;

use super::file::{self, EngineKind, File};
use super::source::Problem;
use super::values::Address;
use super::{
    CatalogConfig, Config, DEFAULT_GROUP, EMBEDDED_CATALOG, EngineConfig, GroupConfig, GuardsConfig, Listen,
    MaintenanceConfig, MaskedColumn, PolicyRule, UserConfig, catalog, location,
};

const DEFAULT_DATA_DIR: &str = "icepilot-data";

pub fn config(file: File, folder: &Path, data_dir: Option<PathBuf>) -> Result<Config, Problem> {
    let inert_keys = file.inert_keys();
    let configured_dir = file.data_dir.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR));
    let data_dir = data_dir.unwrap_or_else(|| location::absolute(folder, configured_dir));
    let listen = listen(file.listen, !file.users.is_empty())?;

    let mut catalogs = each(file.catalogs, |name, settings| catalog::resolve(name, settings, folder))?;
    if catalogs.is_empty() {
        catalogs.insert(EMBEDDED_CATALOG.into(), CatalogConfig::embedded(&data_dir));
    }
    let engines = each(file.engines, |name, settings| engine(name, settings, folder))?;

    let catalog_names = Names::of("catalog", &catalogs);
    let engine_names = if engines.is_empty() {
        Names { kind: "engine", known: super::DEFAULT_ENGINES.map(|(name, _)| name).into() }
    } else {
        Names::of("engine", &engines)
    };
    let mut groups = BTreeMap::from([(DEFAULT_GROUP.to_owned(), GroupConfig::default())]);
    for (name, settings) in file.groups {
        groups.insert(name, group(settings, &engine_names, &catalog_names)?);
    }
    let group_names = Names::of("group", &groups);
    let users = file.users.into_iter().map(|(name, settings)| Ok((name, user(settings, &group_names)?)));
    let users = users.collect::<Result<_, Problem>>()?;
    let policies = file.policies.into_iter().map(|rule| policy(rule, &catalog_names)).collect::<Result<_, _>>()?;

    let cores = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    Ok(Config {
        data_dir,
        listen,
        catalogs,
        engines,
        groups,
        users,
        mask_key: file.mask_key,
        query_memory: file.query_memory.map_or(ByteSize::gib(4), |size| size.0),
        maintenance: MaintenanceConfig {
            memory: file.maintenance.memory.map_or(ByteSize::gib(1), |size| size.0),
            threads: file.maintenance.threads.unwrap_or_else(cores),
        },
        policies,
        inert_keys,
    })
}

fn listen(listen: file::Listen, has_users: bool) -> Result<Listen, Problem> {
    let address = |key: &str, given: Option<Spanned<Address>>, port: u16| match given {
        None => Ok(SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        Some(given) if has_users || given.get_ref().0.ip().is_loopback() => Ok(given.get_ref().0),
        Some(given) => {
            let cause = format!("listen.{key} must be a loopback address while there are no [users]");
            Err(Problem::at(&given, cause + ", because everyone who connects is an admin"))
        }
    };
    Ok(Listen {
        postgres: address("postgres", listen.postgres, 5433)?,
        flight: address("flight", listen.flight, 50051)?,
        http: address("http", listen.http, 8181)?,
    })
}

fn engine(name: &Spanned<String>, engine: file::Engine, folder: &Path) -> Result<EngineConfig, Problem> {
    if name.get_ref() == "auto" {
        return Err(Problem::at(name, "an engine can't be named \"auto\", which asks for routing"));
    }
    let refuse = |kind| Problem::at(&engine.kind, format!("{kind} engines are not supported yet"));
    match (engine.kind.get_ref(), engine.library, engine.url) {
        (EngineKind::Trino, ..) => Err(refuse("trino")),
        (EngineKind::Spark, ..) => Err(refuse("spark")),
        (_, _, Some(url)) => Err(Problem::at(&url, "an engine that runs in process takes no `url`")),
        (EngineKind::DataFusion, Some(library), _) => Err(Problem::at(&library, "only duckdb takes a `library`")),
        (EngineKind::DataFusion, None, _) => match engine.folders {
            Some(folders) => Err(Problem::at(&folders, "only duckdb takes `folders`")),
            None => Ok(EngineConfig::DataFusion),
        },
        (EngineKind::DuckDb, library, _) => Ok(EngineConfig::DuckDb {
            library: library.map(|path| location::absolute(folder, path.get_ref())),
            folders: engine
                .folders
                .iter()
                .flat_map(Spanned::get_ref)
                .map(|path| location::absolute(folder, path))
                .collect(),
        }),
    }
}

fn group(group: file::Group, engines: &Names, catalogs: &Names) -> Result<GroupConfig, Problem> {
    let listed = group.engines.map(|listed| {
        if listed.get_ref().is_empty() {
            return Err(Problem::at(&listed, "a group needs an engine; leave `engines` out for all of them"));
        }
        listed.get_ref().iter().map(|name| engines.find(name.get_ref(), name)).collect()
    });
    let mut mask = BTreeMap::new();
    for (name, kind) in group.guards.mask {
        let column: MaskedColumn = name.get_ref().parse().map_err(|cause: String| Problem::at(&name, cause))?;
        catalogs.find(&column.table.catalog, &name)?;
        mask.insert(column, kind);
    }
    let max_scan = group.guards.max_scan.map(|size| size.0);
    Ok(GroupConfig {
        engines: listed.transpose()?,
        objective: group.objective,
        max_concurrent: group.max_concurrent,
        guards: GuardsConfig { read_only: group.guards.read_only, max_scan, mask },
    })
}

fn user(user: file::User, groups: &Names) -> Result<UserConfig, Problem> {
    let group = user.group.map(|name| groups.find(name.get_ref(), &name)).transpose()?;
    Ok(UserConfig { password: user.password, group: group.unwrap_or_else(|| DEFAULT_GROUP.into()), admin: user.admin })
}

fn policy(policy: file::Policy, catalogs: &Names) -> Result<PolicyRule, Problem> {
    let parts: Vec<_> = policy.tables.get_ref().split('.').collect();
    if parts.contains(&"") || (parts.len() < 3 && !policy.tables.get_ref().contains('*')) {
        return Err(Problem::at(&policy.tables, "`tables` must be a full name or a pattern, such as \"lake.shop.*\""));
    }
    if let Some(catalog) = parts.first().filter(|catalog| !catalog.contains('*')) {
        catalogs.find(catalog, &policy.tables)?;
    }
    if let Some(period) = policy.check_every.as_ref().filter(|period| period.get_ref().0.is_zero()) {
        return Err(Problem::at(period, "`check_every` must be more than zero"));
    }
    Ok(PolicyRule {
        tables: policy.tables.into_inner(),
        layout: policy.autonomy.layout,
        check_every: policy.check_every.map(|period| period.into_inner().0),
        target_file_bytes: policy.target_file_size.map(|size| size.0.as_u64()),
    })
}

fn each<T, U>(
    sections: BTreeMap<Spanned<String>, T>,
    resolve: impl Fn(&Spanned<String>, T) -> Result<U, Problem>,
) -> Result<BTreeMap<String, U>, Problem> {
    sections.into_iter().map(|(name, settings)| Ok((name.get_ref().clone(), resolve(&name, settings)?))).collect()
}

/// What a setting may refer to.
struct Names<'a> {
    kind: &'static str,
    known: Vec<&'a str>,
}

impl<'a> Names<'a> {
    fn of<T>(kind: &'static str, sections: &'a BTreeMap<String, T>) -> Self {
        Self { kind, known: sections.keys().map(String::as_str).collect() }
    }

    fn find(&self, name: &str, place: &Spanned<String>) -> Result<String, Problem> {
        let Self { kind, known } = self;
        if !known.contains(&name) {
            return Err(Problem::at(place, format!("{kind} \"{name}\" is not defined (known: {})", known.join(", "))));
        }
        Ok(name.into())
    }
}
