//! `contracts_dir`, `[ingest]` and `[[kafka]]`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use documented::DocumentedFields;
use icepilot_ingest::{Contract, Limits, Login, Mechanism, Subscription, decode_text};
use serde::Deserialize;
use toml::Spanned;

use super::location;
use super::resolve::Names;
use super::source::Problem;
use super::values::{Secret, Size};

const MAX_CONTRACT_BYTES: u64 = 1 << 20;
/// Arrow's offsets have 31 bits.
const MAX_BUFFER_BYTES: usize = 1 << 30;

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of the gate's settings")]
pub struct Section {
    /// One request's body, also once it is unzipped. Default: `64MiB`.
    max_request: Option<Spanned<Size>>,
    /// The bodies of all requests that await their answer, up to `1GiB`. Past it they get 429. Default: `128MiB`, or
    /// `max_request`.
    buffer: Option<Spanned<Size>>,
    /// How many records a second leave each quarantine. Default: `10000`.
    replay_rate: Option<NonZeroUsize>,
}

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table with a contract, brokers and a topic")]
pub struct KafkaSection {
    /// The one that its messages are held to. Default: required.
    contract: Spanned<String>,
    /// A list of `host:port`, of which one must answer. Default: required.
    brokers: Vec<String>,
    /// It is read from its earliest offset. Default: required.
    topic: String,
    /// Whether the brokers are reached by TLS. Default: `false`.
    #[serde(default)]
    tls: bool,
    /// A PEM file with the authorities to trust. Default: the system's.
    ca_file: Option<PathBuf>,
    /// For SASL. Default: none.
    user: Option<String>,
    /// Best from the environment. Default: none.
    password: Option<Secret>,
    /// `plain`, `scram-sha-256` or `scram-sha-512`. Beyond loopback, `plain` needs `tls`. Default: `plain`.
    mechanism: Option<Mechanism>,
}

#[derive(Clone, Debug)]
pub struct IngestConfig {
    pub contracts: Vec<Arc<Contract>>,
    /// Those that a higher major version announces.
    pub breaking_changes: Vec<String>,
    pub subscriptions: Vec<Subscription>,
    pub limits: Limits,
}

pub(super) fn resolve(
    (contracts_dir, section, kafka): (Option<Spanned<PathBuf>>, Section, Vec<Spanned<KafkaSection>>),
    (folder, data_dir): (&Path, &Path),
    catalogs: &Names,
) -> Result<IngestConfig, Problem> {
    let (mut contracts, mut breaking_changes) = (BTreeMap::new(), Vec::new());
    if let Some(place) = &contracts_dir {
        let read = read_all(&location::absolute(folder, place.get_ref()), data_dir, &mut breaking_changes);
        contracts = read.map_err(|cause| Problem::at(place, cause))?;
        let mut owners = BTreeMap::new();
        for (name, contract) in &contracts {
            let of_contract = |problem: Problem| Problem::at(place, format!("contract {name}: {}", problem.cause));
            catalogs.find(&contract.table.catalog, place).map_err(of_contract)?;
            for table in [contract.table.clone(), contract.quarantine(), contract.repaired()] {
                if let Some(other) = owners.insert(table.clone(), name) {
                    return Err(Problem::at(place, format!("contracts {other} and {name} would share table {table}")));
                }
            }
        }
    }
    let mut subscriptions: Vec<Subscription> = Vec::new();
    for place in &kafka {
        let new = subscription(place, folder, &Names::of("contract", &contracts))?;
        if subscriptions.iter().any(|old| (&old.contract, &old.topic) == (&new.contract, &new.topic)) {
            return Err(Problem::at(place, format!("a contract can read only one topic named \"{}\"", new.topic)));
        }
        subscriptions.push(new);
    }
    let contracts = contracts.into_values().collect();
    Ok(IngestConfig { contracts, breaking_changes, subscriptions, limits: limits(section)? })
}

/// Where a server keeps the version that it has in force.
pub fn kept_copy(data_dir: &Path, contract: &str) -> PathBuf {
    data_dir.join("contracts").join(format!("{contract}.yaml"))
}

/// The highest version of each.
fn read_all(
    folder: &Path,
    data_dir: &Path,
    breaking: &mut Vec<String>,
) -> Result<BTreeMap<String, Arc<Contract>>, String> {
    let unreadable = |cause| format!("could not read {}: {cause}", folder.display());
    let mut versions = BTreeMap::new();
    for entry in std::fs::read_dir(folder).map_err(unreadable)? {
        let (path, name) =
            entry.map(|it| (it.path(), it.file_name().to_string_lossy().to_lowercase())).map_err(unreadable)?;
        // Editors and macOS leave files of their own beside ours.
        if [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end)) && !name.starts_with(['.', '~']) {
            let contract = read(&path)?;
            if let Some(twin) = versions.insert((contract.name.clone(), contract.version), contract) {
                return Err(format!(
                    "{}: another file has version {} of contract {} too",
                    path.display(),
                    twin.version,
                    twin.name
                ));
            }
        }
    }
    let mut highest: BTreeMap<String, Arc<Contract>> = BTreeMap::new();
    for ((name, _), contract) in versions {
        highest.get(&name).map(|earlier| compare(earlier, &contract, breaking)).transpose()?;
        highest.insert(name, contract.into());
    }
    for (name, contract) in &highest {
        let copy = kept_copy(data_dir, name);
        let with_place = |cause| format!("{cause}; the version in force is {}", copy.display());
        read(&copy).ok().map(|kept| compare(&kept, contract, breaking)).transpose().map_err(with_place)?;
    }
    Ok(highest)
}

fn read(path: &Path) -> Result<Contract, String> {
    let bytes = match path.metadata() {
        Ok(file) if file.len() > MAX_CONTRACT_BYTES => Err("it is over 1 MiB".into()),
        _ => std::fs::read(path).map_err(|cause| cause.to_string()),
    };
    bytes.and_then(|bytes| Contract::read(decode_text(&bytes)?)).map_err(|cause| format!("{}: {cause}", path.display()))
}

fn compare(earlier: &Contract, later: &Contract, announced: &mut Vec<String>) -> Result<(), String> {
    let (changes, step) =
        (later.breaking_changes(earlier), format!("{} {} to {}", later.name, earlier.version, later.version));
    if !changes.is_empty() && later.version.major <= earlier.version.major {
        return Err(format!(
            "contract {step} is a breaking change, which takes a higher major version: {}",
            changes.join("; ")
        ));
    }
    let lines =
        Vec::from_iter(changes.iter().map(|change| format!("{step}: {change}")).filter(|it| !announced.contains(it)));
    announced.extend(lines);
    Ok(())
}

fn limits(Section { max_request, buffer, replay_rate }: Section) -> Result<Limits, Problem> {
    let bytes = |size: &Option<Spanned<Size>>| size.as_ref().map(|size| size.get_ref().0.as_u64() as usize);
    let request_bytes = bytes(&max_request).unwrap_or(bytes(&buffer).unwrap_or(usize::MAX).min(64 << 20));
    let buffer_bytes = bytes(&buffer).unwrap_or(request_bytes.max(128 << 20));
    match buffer.or(max_request).filter(|_| !(request_bytes..=MAX_BUFFER_BYTES).contains(&buffer_bytes)) {
        Some(place) => Err(Problem::at(&place, "`buffer` must be at least `max_request`, and both at most 1GiB")),
        None => Ok(Limits { request_bytes, buffer_bytes, replay_rate: replay_rate.map_or(10_000, usize::from) }),
    }
}

fn subscription(place: &Spanned<KafkaSection>, folder: &Path, contracts: &Names) -> Result<Subscription, Problem> {
    let KafkaSection { contract, brokers, topic, tls, ca_file, user, password, mechanism } = place.get_ref();
    let hosts: Option<Vec<_>> =
        brokers.iter().map(|it| it.rsplit_once(':').filter(|it| it.1.parse::<u16>().is_ok()).map(|it| it.0)).collect();
    let is_loopback = |host: &&str| {
        *host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
    };
    let is_plain = user.is_some() && mechanism.unwrap_or_default() == Mechanism::Plain;
    let is_topic =
        (1..=249).contains(&topic.len()) && topic.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it));
    let problem = match hosts
        .filter(|hosts| !hosts.is_empty() && hosts.iter().all(|it| !it.is_empty() && !it.contains(['/', ','])))
    {
        None => return Err(Problem::at(place, format!("`brokers` must be a list of \"host:port\", not {brokers:?}"))),
        _ if !is_topic => Some("`topic` must be up to 249 letters, digits, dots, underscores and hyphens"),
        _ if user.is_some() != password.is_some() || (mechanism.is_some() && user.is_none()) => {
            Some("a login needs both `user` and `password`")
        }
        _ if ca_file.is_some() && !tls => Some("`ca_file` needs `tls = true`"),
        Some(hosts) if is_plain && !tls && !hosts.iter().all(is_loopback) => {
            Some("mechanism \"plain\" needs `tls`, as it sends the password as it is")
        }
        Some(_) => None,
    };
    problem.map_or(Ok(()), |problem| Err(Problem::at(place, problem)))?;
    let read = |path: PathBuf| {
        std::fs::read(&path).map_err(|cause| Problem::at(place, format!("could not read {}: {cause}", path.display())))
    };
    let login = |(user, password): (&String, &Secret)| Login {
        mechanism: mechanism.unwrap_or_default(),
        user: user.clone(),
        password: password.expose().into(),
    };
    Ok(Subscription {
        contract: contracts.find(contract.get_ref(), contract)?,
        brokers: brokers.clone(),
        topic: topic.clone(),
        uses_tls: *tls,
        authorities: ca_file.as_ref().map(|path| read(location::absolute(folder, path))).transpose()?,
        login: user.as_ref().zip(password.as_ref()).map(login),
    })
}
