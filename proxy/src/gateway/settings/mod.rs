//! A session's settings: those of `SET` and `SHOW`.

mod definitions;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use datafusion::common::ScalarValue;
use icepilot_lake::Branch;
use icepilot_sql::Variable;
use icepilot_types::{QueryError, SqlState, Zone};

use super::request::Request;
use definitions::{Accepts, DEFINITIONS, Definition, REPORTED};

/// These last for a transaction, however they are set. Until then each is what `default_` before its name is.
pub(super) const OF_TRANSACTION: [&str; 3] =
    ["transaction_isolation", "transaction_read_only", "transaction_deferrable"];
const MAX_VALUE_BYTES: usize = 4 << 10;
const MAX_SETTINGS: usize = 200;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    /// `None` routes.
    pub engine: Option<String>,
    /// `None` is `main`.
    pub branch: Option<Arc<str>>,
    pub zone: Zone,
    pub search_path: Vec<String>,
    pub statement_timeout: Option<Duration>,
    pub result_cache: bool,
    /// Each that was set, as `SHOW` gives it.
    shown: BTreeMap<Arc<str>, Arc<str>>,
}

/// A row of `SHOW ALL` and of `pg_settings`.
pub(super) struct Entry {
    pub name: String,
    pub value: String,
    pub default: &'static str,
    pub description: &'static str,
    pub is_fixed: bool,
}

impl Settings {
    pub fn new(user: &str) -> Self {
        Self {
            engine: None,
            branch: None,
            zone: Zone::default(),
            search_path: vec!["public".into()],
            statement_timeout: None,
            result_cache: true,
            shown: [("session_authorization".into(), user.into())].into(),
        }
    }

    /// `name` is in the setting's own spelling.
    pub fn get(&self, name: &str) -> Option<&str> {
        match self.shown.get(name) {
            Some(value) => Some(value),
            None if OF_TRANSACTION.contains(&name) => self.get(&format!("default_{name}")),
            None => definitions::find(name).map(|definition| definition.default),
        }
    }

    /// `None` while it is empty.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.get(name).filter(|value| !value.is_empty())
    }

    /// `None` is no limit.
    pub fn timeout(&self, name: &str) -> Option<Duration> {
        values::duration(self.get(name)?).filter(|timeout| !timeout.is_zero())
    }

    pub fn is_read_only(&self) -> bool {
        self.get("transaction_read_only") == Some("on")
    }

    pub fn reported(&self) -> Vec<(&'static str, String)> {
        REPORTED.into_iter().map(|name| (name, self.get(name).unwrap_or_default().into())).collect()
    }

    /// `engines` are the names that a session may pin.
    pub fn set(&mut self, name: &str, value: &str, engines: &[String]) -> Result<(), QueryError> {
        if name.len() + value.len() > MAX_VALUE_BYTES {
            return Err(
                SqlState::ProgramLimitExceeded.error(format!("a setting can take at most {MAX_VALUE_BYTES} bytes"))
            );
        }
        let name = spelling(name);
        let shown = match definitions::find(&name) {
            Some(definition) => self.adopt(definition.name, canonical(definition, value)?, engines)?,
            // As in PostgreSQL, a name with a dot is the client's own to keep a value under.
            None if !name.contains('.') || name.starts_with("icepilot.") => return Err(unrecognized(&name)),
            None if !name.split('.').all(is_identifier) => {
                return Err(SqlState::InvalidName.error(format!("invalid configuration parameter name \"{name}\"")));
            }
            None if self.shown.len() >= MAX_SETTINGS && !self.shown.contains_key(name.as_str()) => {
                let message = format!("a session can set at most {MAX_SETTINGS} settings");
                return Err(SqlState::ProgramLimitExceeded.error(message));
            }
            None => value.into(),
        };
        self.shown.insert(name.into(), shown.into());
        Ok(())
    }

    pub fn reset(&mut self, name: &str, initial: &Self, engines: &[String]) -> Result<(), QueryError> {
        self.set(name, initial.get(&spelling(name)).unwrap_or_default(), engines)
    }

    /// Leaves those of the transaction, so that it stays read-only.
    pub fn reset_all(&mut self, initial: &Self) {
        let mut before = std::mem::replace(self, initial.clone());
        self.shown.extend(OF_TRANSACTION.into_iter().filter_map(|name| before.shown.remove_entry(name)));
    }

    /// Gives a value its effect, and returns it as it is to be shown.
    fn adopt(&mut self, name: &str, value: String, engines: &[String]) -> Result<String, QueryError> {
        let user = self.get("session_authorization").unwrap_or_default();
        match name {
            "icepilot.engine" if value.eq_ignore_ascii_case("auto") => self.engine = None,
            "icepilot.engine" if engines.contains(&value) => self.engine = Some(value.clone()),
            "icepilot.engine" => {
                return Err(invalid(name, &value).with_hint(format!("Use auto, or one of: {}.", engines.join(", "))));
            }
            "icepilot.branch" if value == "main" || value.is_empty() => {
                self.branch = None;
                return Ok("main".into());
            }
            "icepilot.branch" => {
                Branch::check_name(&value).map_err(|cause| SqlState::InvalidParameterValue.error(cause.to_string()))?;
                self.branch = Some(value.as_str().into());
            }
            "icepilot.result_cache" => self.result_cache = value == "on",
            "statement_timeout" => self.statement_timeout = values::duration(&value).filter(|time| !time.is_zero()),
            "TimeZone" => {
                self.zone = Zone::parse(&value)?;
                return Ok(self.zone.name().into());
            }
            "search_path" => {
                let names = values::names(&value).ok_or_else(|| invalid(name, &value))?.into_iter();
                self.search_path = names.map(|name| if name == "$user" { user.into() } else { name }).collect();
            }
            "role" if value == "none" => {}
            "role" | "session_authorization" if value != user => {
                let message = format!("permission denied to set {} \"{value}\"", name.replace('_', " "));
                return Err(SqlState::InsufficientPrivilege.error(message));
            }
            _ => {}
        }
        Ok(value)
    }
}

impl Request {
    /// Returns the setting's own spelling too.
    pub fn show(&self, name: &str) -> Result<(String, String), QueryError> {
        let name = spelling(name);
        let value = if name == "icepilot.group" { Some(&*self.identity.group.name) } else { self.settings.get(&name) };
        value.ok_or_else(|| unrecognized(&name)).map(|value| (name, value.into()))
    }

    /// In the order of their names.
    pub fn all_settings(&self) -> Vec<Entry> {
        let entry = |&Definition { name, default, ref accepts, description }: &Definition| {
            let (name, value) = self.show(name).ok()?;
            Some(Entry { name, value, default, description, is_fixed: matches!(accepts, Accepts::Nothing) })
        };
        let mut entries: Vec<_> = DEFINITIONS.iter().filter_map(entry).collect();
        entries.sort_by_cached_key(|entry| entry.name.to_ascii_lowercase());
        entries
    }
}

impl icepilot_sql::Settings for Request {
    fn get(&self, name: &str) -> Option<String> {
        self.docket.reads_session.store(true, Ordering::Relaxed);
        self.show(name).ok().map(|(_, value)| value)
    }

    fn process_id(&self) -> i32 {
        self.identity.process_id
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.identity.principal().standing.attributes.get(name).map(String::as_str)
    }

    fn variable(&self, variable: &Variable) -> Result<ScalarValue, QueryError> {
        self.docket.reads_session.store(true, Ordering::Relaxed);
        self.mysql_variable(variable)
    }
}

fn spelling(name: &str) -> String {
    definitions::find(name).map_or_else(|| name.to_ascii_lowercase(), |definition| definition.name.into())
}

fn canonical(Definition { name, default, accepts, .. }: &Definition, value: &str) -> Result<String, QueryError> {
    let (bare, invalid) = (values::bare(value), || invalid(name, value));
    match accepts {
        Accepts::Text => Ok(value.into()),
        Accepts::Boolean => values::boolean(value).map(String::from).ok_or_else(invalid),
        Accepts::Milliseconds => values::duration(value).map(values::show_duration).ok_or_else(invalid),
        Accepts::OneOf(choices) if choices.iter().any(|choice| choice.eq_ignore_ascii_case(value)) => {
            Ok(value.to_ascii_lowercase())
        }
        Accepts::OneOf(_) if bare == "serializable" && name.ends_with("isolation") => {
            Err(SqlState::FeatureNotSupported
                .error("isolation level SERIALIZABLE is not supported")
                .with_hint("Every transaction reads each table at one snapshot. Ask for REPEATABLE READ."))
        }
        Accepts::OneOf(choices) => Err(invalid().with_hint(format!("Use one of: {}.", choices.join(", ")))),
        Accepts::Only(spellings) if bare == values::bare(default) || spellings.contains(&bare.as_str()) => {
            Ok((*default).into())
        }
        Accepts::Only(_) => Err(invalid().with_hint(format!("Only \"{default}\" is supported."))),
        Accepts::Nothing => {
            Err(SqlState::CantChangeRuntimeParam.error(format!("parameter \"{name}\" cannot be changed")))
        }
    }
}

fn invalid(name: &str, value: &str) -> QueryError {
    SqlState::InvalidParameterValue.error(format!("invalid value for parameter \"{name}\": \"{value}\""))
}

fn is_identifier(part: &str) -> bool {
    let is_letter = |character: char| character.is_ascii_alphabetic() || character == '_' || !character.is_ascii();
    part.starts_with(is_letter) && part.chars().all(|next| is_letter(next) || next.is_ascii_digit() || next == '$')
}

fn unrecognized(name: &str) -> QueryError {
    SqlState::UndefinedObject.error(format!("unrecognized configuration parameter \"{name}\""))
}
