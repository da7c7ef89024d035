//! `[catalogs.NAME]`: icepilot's few keys, and beside them properties under Iceberg's own names.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use icepilot_lake::{
    Database, PropertyKind, REST_PROPERTIES, RestCatalog, STORAGE_PROPERTIES, rest_property, storage_property,
};
use serde::de::{Error, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use url::Url;

use super::location;
use super::source::Problem;
use super::suggest::did_you_mean;
use super::values::Period;

const OWN_KEYS: [&str; 5] = ["type", "uri", "warehouse", "refresh", "timeout"];
const DEFAULT_REFRESH: Duration = Duration::from_secs(1);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct CatalogConfig {
    pub kind: CatalogKind,
    /// Those of its storage, and of a REST catalog's client. Any of them may be a secret.
    pub properties: BTreeMap<String, String>,
    pub refresh: Duration,
    /// Whether it is icepilot's own, under `data_dir`.
    pub embedded: bool,
}

#[derive(Clone)]
pub enum CatalogKind {
    Sql { database: Database, warehouse: String },
    Rest { timeout: Duration },
}

impl CatalogConfig {
    pub(super) fn embedded(data_dir: &Path) -> Self {
        let database = Database::Sqlite(data_dir.join("catalog.db"));
        let kind = CatalogKind::Sql { database, warehouse: format!("file://{}", data_dir.join("warehouse").display()) };
        Self { kind, properties: BTreeMap::new(), refresh: DEFAULT_REFRESH, embedded: true }
    }

    /// Its SQLite file, if opening the catalog would create that.
    pub fn missing_file(&self) -> Option<&Path> {
        match &self.kind {
            CatalogKind::Sql { database: Database::Sqlite(file), .. } if !file.exists() => Some(file),
            _ => None,
        }
    }

    /// Where it is, without the parts of a URL that may hold a password.
    pub fn address(&self) -> String {
        let url = match &self.kind {
            CatalogKind::Sql { database: Database::Sqlite(file), .. } => return file.display().to_string(),
            CatalogKind::Sql { database: Database::Postgres(url), .. } => Some(url),
            CatalogKind::Rest { .. } => self.properties.get("uri"),
        };
        let bare =
            |url: Url| format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath]);
        url.and_then(|url| url.parse().ok()).map(bare).unwrap_or_default()
    }
}

impl fmt::Debug for CatalogConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CatalogConfig").field("address", &self.address()).finish_non_exhaustive()
    }
}

pub(super) fn resolve(name: &Spanned<String>, section: Section, folder: &Path) -> Result<CatalogConfig, Problem> {
    if name.get_ref().is_empty() || name.get_ref().contains('.') {
        return Err(Problem::at(name, "a catalog's name can't be empty or hold a dot"));
    }
    let mut settings = Settings::default();
    settings.add("", section)?;
    let mut required =
        |key: &str| settings.0.remove(key).ok_or_else(|| Problem::at(name, format!("missing key `{key}`")));
    let kind = required("type")?;
    let kind = match kind.get_ref().as_str() {
        "sql" => {
            let uri = required("uri")?;
            let database = location::database(folder, uri.get_ref()).map_err(|cause| Problem::at(&uri, cause))?;
            let place = required("warehouse")?;
            let warehouse = location::warehouse(folder, place.get_ref()).map_err(|cause| Problem::at(&place, cause))?;
            CatalogKind::Sql { database, warehouse }
        }
        "rest" => CatalogKind::Rest { timeout: settings.period("timeout")?.unwrap_or(DEFAULT_TIMEOUT) },
        other => {
            let suggestion = did_you_mean(other, ["sql", "rest"]);
            return Err(Problem::at(&kind, format!("a catalog's `type` must be \"sql\" or \"rest\"{suggestion}")));
        }
    };
    let refresh = settings.period("refresh")?.unwrap_or(DEFAULT_REFRESH);
    let properties = settings.properties(&kind)?;
    if let CatalogKind::Rest { timeout } = kind {
        RestCatalog::new(name.get_ref(), properties.clone(), timeout)
            .map_err(|cause| Problem::at(name, cause.to_string()))?;
    }
    Ok(CatalogConfig { kind, properties, refresh, embedded: false })
}

/// By their full names, since `s3.region` and `"s3.region"` are different keys to TOML.
#[derive(Default)]
struct Settings(BTreeMap<String, Spanned<String>>);

impl Settings {
    fn add(&mut self, prefix: &str, section: Section) -> Result<(), Problem> {
        for (key, setting) in section {
            let name = format!("{prefix}{}", key.get_ref());
            match setting {
                Setting::Table(inner) => self.add(&format!("{name}."), inner)?,
                Setting::Text(_) if self.0.contains_key(&name) => {
                    return Err(Problem::at(&key, format!("`{name}` is set twice")));
                }
                Setting::Text(text) => drop(self.0.insert(name, Spanned::new(key.span(), text))),
            }
        }
        Ok(())
    }

    fn period(&mut self, key: &str) -> Result<Option<Duration>, Problem> {
        let parse = |text: Spanned<String>| match Period::deserialize(text.get_ref().as_str().into_deserializer()) {
            Ok(Period(period)) if key == "timeout" && period.is_zero() => {
                Err(Problem::at(&text, "`timeout` must be more than zero"))
            }
            Ok(Period(period)) => Ok(period),
            Err(serde::de::value::Error { .. }) => {
                Err(Problem::at(&text, format!("`{key}` must be a duration such as \"30s\"")))
            }
        };
        self.0.remove(key).map(parse).transpose()
    }

    fn properties(self, catalog: &CatalogKind) -> Result<BTreeMap<String, String>, Problem> {
        let is_rest = matches!(catalog, CatalogKind::Rest { .. });
        let is_url = |text: &str| {
            Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none())
        };
        for (key, value) in &self.0 {
            let text = value.get_ref().as_str();
            let cause = match storage_property(key).or(rest_property(key).filter(|_| is_rest)) {
                None if rest_property(key).is_some() || key == "timeout" => {
                    format!("only a rest catalog takes `{key}`")
                }
                None => match did_you_mean(key, known_keys()) {
                    none if none.is_empty() => format!("unknown key `{key}`; docs/catalogs.md lists a catalog's keys"),
                    suggestion => format!("unknown key `{key}`{suggestion}"),
                },
                Some(PropertyKind::Flag) if !matches!(text, "true" | "false") => {
                    format!("`{key}` must be true or false")
                }
                Some(PropertyKind::Url) if !is_url(text) => {
                    format!("`{key}` must be an http:// or https:// URL without a password")
                }
                Some(_) if text.is_empty() && !key.starts_with("header.") => format!("`{key}` can't be empty"),
                Some(_) => continue,
            };
            return Err(Problem::at(value, cause));
        }
        for family in ["s3", "rest", "client"] {
            let (id, secret) = (format!("{family}.access-key-id"), format!("{family}.secret-access-key"));
            if let Some(alone) = self.0.get(&id).xor(self.0.get(&secret)) {
                return Err(Problem::at(alone, format!("`{id}` and `{secret}` must be set together")));
            }
        }
        Ok(self.0.into_iter().map(|(key, value)| (key, value.into_inner())).collect())
    }
}

fn known_keys() -> impl Iterator<Item = &'static str> {
    OWN_KEYS.iter().chain(STORAGE_PROPERTIES.iter().chain(&REST_PROPERTIES).flat_map(|(_, names)| *names)).copied()
}

pub type Section = BTreeMap<Spanned<String>, Setting>;

pub enum Setting {
    Text(String),
    Table(Section),
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SettingVisitor)
    }
}

struct SettingVisitor;

impl<'de> Visitor<'de> for SettingVisitor {
    type Value = Setting;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a whole number, true or false")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Setting, E> {
        Ok(Setting::Text(text.into()))
    }

    fn visit_bool<E: Error>(self, flag: bool) -> Result<Setting, E> {
        Ok(Setting::Text(flag.to_string()))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Setting, E> {
        Ok(Setting::Text(number.to_string()))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Setting, A::Error> {
        Section::deserialize(serde::de::value::MapAccessDeserializer::new(table)).map(Setting::Table)
    }
}
