//! A contract: what the records of one table must be like, and how far their drift may repair itself.

mod compare;
mod infer;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use icepilot_lake::TableName;
use icepilot_maintenance::Autonomy;
use icepilot_sql::Condition;
use icepilot_store::Cause;
use serde::Deserialize;

use crate::json::{Json, Path};
use crate::schema::{Schema, Shape};
pub use infer::infer;

const DEFAULT_UNDO_WINDOW: Duration = Duration::from_secs(24 * 3600);
const LONGEST_PERIOD: Duration = Duration::from_secs(3650 * 24 * 3600);
const MAX_NAME_BYTES: usize = 64;

#[derive(Debug)]
pub struct Contract {
    pub name: String,
    pub version: Version,
    pub owner: Option<String>,
    pub table: TableName,
    pub key: Vec<String>,
    pub freshness: Option<Duration>,
    /// As it was written.
    pub text: String,
    pub(crate) max_quarantined: Option<f64>,
    pub(crate) undo_window: Duration,
    pub(crate) schema: Schema,
    pub(crate) shape: Shape,
    /// By name, each with its text.
    pub(crate) invariants: BTreeMap<String, (String, Condition)>,
    description: Option<String>,
    healing: Healing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u64,
    minor: u64,
    patch: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: String,
    version: String,
    owner: Option<String>,
    description: Option<String>,
    table: String,
    key: Vec<String>,
    #[serde(default)]
    service_levels: ServiceLevels,
    schema: Json<'static>,
    #[serde(default)]
    invariants: BTreeMap<String, String>,
    #[serde(default)]
    healing: Healing,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ServiceLevels {
    freshness: Option<String>,
    max_quarantined: Option<f64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Healing {
    additive: Option<Autonomy>,
    rename: Option<Autonomy>,
    r#type: Option<Autonomy>,
    hierarchy: Option<Autonomy>,
    semantic: Option<Autonomy>,
    destructive: Option<Autonomy>,
    undo_window: Option<String>,
}

impl Contract {
    /// From YAML, or JSON.
    pub fn read(text: String) -> Result<Self, String> {
        // Or the country NO would be false.
        let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
        let mut file: File = serde_saphyr::from_str_with_options(&text, options).map_err(|error| error.to_string())?;
        let schema = file.schema.restore_digits(&text).and_then(|()| Schema::read(&file.schema));
        let schema = schema.map_err(|cause| format!("schema: {cause}"))?;
        let invariant = |(name, sql): (String, String)| match Condition::parse(&sql) {
            Ok(condition) => Ok((name, (sql, condition))),
            Err(error) => Err(format!("invariant {name}: {}", error.message)),
        };
        let contract = Self {
            version: Version::parse(&file.version).ok_or("version must be three numbers, such as 1.0.0")?,
            table: TableName::parse(&file.table).ok_or("table must be a full name: catalog.namespace.table")?,
            freshness: period("freshness", &file.service_levels.freshness)?,
            max_quarantined: file.service_levels.max_quarantined,
            undo_window: period("undo_window", &file.healing.undo_window)?.unwrap_or(DEFAULT_UNDO_WINDOW),
            invariants: file.invariants.into_iter().map(invariant).collect::<Result<_, _>>()?,
            shape: Shape::of(&schema),
            name: file.name,
            owner: file.owner,
            description: file.description,
            key: file.key,
            healing: file.healing,
            schema,
            text,
        };
        contract.check().map(|()| contract)
    }

    pub fn quarantine(&self) -> TableName {
        TableName { table: format!("{}_quarantine", self.table.table), ..self.table.clone() }
    }

    /// Holds what it takes to undo a patch.
    pub fn repaired(&self) -> TableName {
        TableName { table: format!("{}_repaired", self.table.table), ..self.table.clone() }
    }

    pub(crate) fn description(&self) -> Option<&str> {
        self.description.as_deref().or(self.schema.notes.description.as_deref())
    }

    /// The lowest of its levels for these kinds of drift.
    pub(crate) fn allowance(&self, causes: &[Cause]) -> Autonomy {
        let level = |cause: &Cause| match cause {
            Cause::FieldAdded => self.healing.additive,
            Cause::FieldRenamed => self.healing.rename,
            Cause::FieldRetyped => self.healing.r#type,
            Cause::FieldMoved => self.healing.hierarchy,
            Cause::UnitChanged => self.healing.semantic,
            Cause::FieldGone => self.healing.destructive,
            _ => None,
        };
        causes.iter().map(level).min().flatten().unwrap_or(Autonomy::Suggest)
    }

    fn check(&self) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_-".contains(&byte);
        let (fields, mut names) = (self.shape.fields(), HashSet::new());
        let can_be_key =
            |name: &&String| fields.iter().any(|it| it.name == **name && it.is_required && it.shape.is_scalar());
        let mut paths = self.shape.all_fields(&Path::default()).into_iter().map(|(path, _)| path.to_string());
        if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) || !self.name.bytes().all(is_plain) {
            return Err(format!("name must be up to {MAX_NAME_BYTES} of a-z, 0-9, _ and -"));
        } else if fields.is_empty() {
            return Err("schema must be of an object, with properties".into());
        } else if let Some(name) = self.schema.required.iter().find(|name| fields.iter().all(|it| it.name != **name)) {
            return Err(format!("schema: \"{name}\" is required, but is not among the properties"));
        } else if let Some(path) = paths.find(|path| !names.insert(path.to_lowercase())) {
            return Err(format!("schema: \"{path}\" differs from another field only in case"));
        } else if self.key.is_empty() {
            return Err("key must name at least one field".into());
        } else if let Some(name) = self.key.iter().find(|name| !can_be_key(name)) {
            return Err(format!("key: \"{name}\" must be a required field that is never null, a list or an object"));
        } else if self.max_quarantined.is_some_and(|share| !(0.0..=1.0).contains(&share)) {
            return Err("max_quarantined must be a share, from 0 to 1".into());
        }
        let no_rows = self.shape.rows(std::iter::empty()).map_err(|cause| cause.to_string())?;
        self.invariants.iter().try_for_each(|(name, (_, condition))| {
            condition.evaluate(&no_rows).map(drop).map_err(|error| format!("invariant {name}: {}", error.message))
        })
    }
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let numbers: Vec<u64> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        <[u64; 3]>::try_from(numbers).ok().map(|[major, minor, patch]| Self { major, minor, patch })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

fn period(key: &str, text: &Option<String>) -> Result<Option<Duration>, String> {
    let read = |text: &String| humantime::parse_duration(text).ok().filter(|it| !it.is_zero() && *it <= LONGEST_PERIOD);
    text.as_ref().map(|text| read(text).ok_or_else(|| format!("{key} must be a time such as 15m or 4h"))).transpose()
}
