//! `[engines.NAME]`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use icepilot_engines::{DataFusion, DuckDb, Endpoint, Limits, Spark, Trino};
use icepilot_router::{Engine, Price};
use toml::Spanned;
use url::Url;

use super::resolve::Names;
use super::source::Problem;
use super::{Secret, file, location};

/// For an engine in process, where there is a cluster to take larger ones.
const DEFAULT_LARGEST_SCAN: ByteSize = ByteSize::gib(16);
const DEFAULT_CLUSTER_USER: &str = "icepilot";

#[derive(Clone, Debug)]
pub struct EngineConfig {
    pub kind: EngineKind,
    /// In place of `query_memory`.
    pub memory: Option<ByteSize>,
    pub largest_scan: Option<ByteSize>,
    pub price: Price,
}

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum EngineKind {
    DataFusion,
    /// It may read `folders` beside the local warehouses.
    DuckDb {
        library: Option<PathBuf>,
        folders: Vec<PathBuf>,
    },
    Trino(Cluster),
    Spark(Cluster),
}

#[derive(Clone, PartialEq)]
pub struct Cluster(pub Endpoint);

impl EngineKind {
    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Trino(_) | Self::Spark(_))
    }

    pub fn start(&self, warehouses: &[&str], limits: &Limits) -> anyhow::Result<Arc<dyn Engine>> {
        Ok(match self {
            Self::DataFusion => Arc::new(DataFusion::new(limits)?),
            Self::Trino(Cluster(endpoint)) => Arc::new(Trino::new(endpoint.clone())?),
            Self::Spark(Cluster(endpoint)) => Arc::new(Spark::new(endpoint.clone())?),
            Self::DuckDb { library, folders } => {
                let readable = warehouses.iter().copied().chain(folders.iter().filter_map(|folder| folder.to_str()));
                Arc::new(DuckDb::load(library.as_deref(), &Vec::from_iter(readable), limits)?)
            }
        })
    }
}

/// Its URL may hold a token.
impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("host", &self.0.url.host_str()).finish_non_exhaustive()
    }
}

pub(super) fn resolve_all(
    sections: BTreeMap<Spanned<String>, file::Engine>,
    catalogs: &Names,
    folder: &Path,
) -> Result<BTreeMap<String, EngineConfig>, Problem> {
    let mut engines = BTreeMap::new();
    for (name, section) in sections {
        check_name(&name)?;
        check_keys(&section)?;
        let memory = section.memory.as_ref().map(|size| size.get_ref().0);
        let largest_scan = section.largest_scan.map(|size| size.0);
        let price = Price { per_tib: section.price.per_tib.0, per_hour: section.price.per_hour.0 };
        engines.insert(
            name.into_inner(),
            EngineConfig { kind: kind(&section, catalogs, folder)?, memory, largest_scan, price },
        );
    }
    if engines.values().any(|engine| engine.kind.is_cluster()) {
        for engine in engines.values_mut().filter(|engine| !engine.kind.is_cluster()) {
            engine.largest_scan.get_or_insert(DEFAULT_LARGEST_SCAN);
        }
    }
    Ok(engines)
}

fn check_name(name: &Spanned<String>) -> Result<(), Problem> {
    let meaning = match name.get_ref().as_str() {
        "auto" => "asks for routing",
        "cache" => "stands for the result cache",
        _ => return Ok(()),
    };
    Err(Problem::at(name, format!("an engine can't be named \"{}\", which {meaning}", name.get_ref())))
}

/// Refuses the keys that belong to another type.
fn check_keys(engine: &file::Engine) -> Result<(), Problem> {
    use file::EngineKind as Kind;
    fn place<T>(value: &Option<Spanned<T>>) -> Option<Range<usize>> {
        value.as_ref().map(Spanned::span)
    }
    let kind = engine.kind.get_ref();
    let duckdb = (matches!(kind, Kind::DuckDb), "only duckdb takes");
    let cluster = (matches!(kind, Kind::Trino | Kind::Spark), "an engine that runs in process takes no");
    let in_process = (!cluster.0, "a cluster has its own memory, and takes no");
    let keys = [
        ("library", place(&engine.library), duckdb),
        ("folders", place(&engine.folders), duckdb),
        ("memory", place(&engine.memory), in_process),
        ("url", place(&engine.url), cluster),
        ("user", place(&engine.user), cluster),
        ("password", place(&engine.password), cluster),
        ("token", place(&engine.token), cluster),
        ("ca_file", place(&engine.ca_file), cluster),
        ("catalogs", place(&engine.catalogs), cluster),
        ("threads", place(&engine.threads), cluster),
    ];
    for (key, place, (is_taken, refusal)) in keys {
        if let Some(place) = place.filter(|_| !is_taken) {
            return Err(Problem::at(&Spanned::new(place, ()), format!("{refusal} `{key}`")));
        }
    }
    Ok(())
}

fn kind(engine: &file::Engine, catalogs: &Names, folder: &Path) -> Result<EngineKind, Problem> {
    let absolute = |path: &PathBuf| location::absolute(folder, path);
    let unusable = |cause: icepilot_engines::BadEndpoint| Problem::at(&engine.kind, cause.to_string());
    Ok(match engine.kind.get_ref() {
        file::EngineKind::DataFusion => EngineKind::DataFusion,
        file::EngineKind::DuckDb => EngineKind::DuckDb {
            library: engine.library.as_ref().map(|path| absolute(path.get_ref())),
            folders: engine.folders.iter().flat_map(Spanned::get_ref).map(absolute).collect(),
        },
        file::EngineKind::Trino => {
            let endpoint = endpoint(engine, catalogs, folder)?;
            Trino::new(endpoint.clone()).map_err(unusable)?;
            EngineKind::Trino(Cluster(endpoint))
        }
        file::EngineKind::Spark => {
            let endpoint = endpoint(engine, catalogs, folder)?;
            Spark::new(endpoint.clone()).map_err(unusable)?;
            EngineKind::Spark(Cluster(endpoint))
        }
    })
}

fn endpoint(engine: &file::Engine, catalogs: &Names, folder: &Path) -> Result<Endpoint, Problem> {
    let url = engine.url.as_ref().ok_or_else(|| Problem::at(&engine.kind, "a cluster needs a `url`"))?;
    let secret = |secret: &Option<Spanned<Secret>>| secret.as_ref().map(|secret| secret.get_ref().expose().to_owned());
    let renamed = engine.catalogs.iter().flat_map(Spanned::get_ref);
    let renamed = renamed.map(|(ours, theirs)| Ok((catalogs.find(ours.get_ref(), ours)?, theirs.clone())));
    let cores = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    Ok(Endpoint {
        url: Url::parse(url.get_ref().trim())
            .map_err(|cause| Problem::at(url, format!("`url` is not a URL: {cause}")))?,
        user: engine.user.as_ref().map_or(DEFAULT_CLUSTER_USER, |user| user.get_ref()).into(),
        password: secret(&engine.password),
        token: secret(&engine.token),
        ca_pem: engine.ca_file.as_ref().map(|path| location::read(folder, path)).transpose()?,
        catalogs: renamed.collect::<Result<_, Problem>>()?,
        threads: engine.threads.as_ref().map_or_else(cores, |threads| *threads.get_ref()).get(),
    })
}
