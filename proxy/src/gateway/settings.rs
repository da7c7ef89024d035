//! A session's settings: those of `SET` and `SHOW`.

use std::collections::BTreeMap;
use std::time::Duration;

use icepilot_sql::POSTGRES_VERSION;
use icepilot_types::{QueryError, SqlState, Zone};

/// It follows from the other settings, so the session answers for it.
pub(super) const GROUP: &str = "icepilot.group";

#[derive(Clone, Debug)]
pub(super) struct Settings {
    /// `None` routes.
    pub engine: Option<String>,
    pub zone: Zone,
    pub search_path: Vec<String>,
    pub statement_timeout: Option<Duration>,
    pub read_only: bool,
    pub result_cache: bool,
    /// Each as `SHOW` gives it, where that isn't the default.
    shown: BTreeMap<&'static str, String>,
}

struct Definition {
    name: &'static str,
    default: &'static str,
    accepts: Accepts,
    /// Whether Postgres clients are told of it unasked.
    reported: bool,
}

enum Accepts {
    Anything,
    /// Spellings of the default, in lowercase and without punctuation.
    Only(&'static [&'static str]),
    Nothing,
}

const fn setting(name: &'static str, default: &'static str, accepts: Accepts, reported: bool) -> Definition {
    Definition { name, default, accepts, reported }
}

const DEFINITIONS: &[Definition] = &[
    setting("icepilot.engine", "auto", Accepts::Anything, false),
    setting("icepilot.result_cache", "on", Accepts::Anything, false),
    setting("icepilot.tag", "", Accepts::Anything, false),
    setting(GROUP, "", Accepts::Nothing, false),
    setting("search_path", "public", Accepts::Anything, false),
    setting("statement_timeout", "0", Accepts::Anything, false),
    setting("default_transaction_read_only", "off", Accepts::Anything, false),
    setting("TimeZone", "UTC", Accepts::Anything, true),
    setting("application_name", "", Accepts::Anything, true),
    setting("client_encoding", "UTF8", Accepts::Only(&["utf8", "unicode", "sqlascii"]), true),
    setting("DateStyle", "ISO, MDY", Accepts::Only(&["iso", "isomdy"]), true),
    setting("IntervalStyle", "postgres", Accepts::Only(&["postgres"]), true),
    setting("standard_conforming_strings", "on", Accepts::Only(&["on", "true", "1"]), true),
    setting("bytea_output", "hex", Accepts::Only(&["hex"]), false),
    setting("server_version", POSTGRES_VERSION, Accepts::Nothing, true),
    setting("server_version_num", "150000", Accepts::Nothing, false),
    setting("server_encoding", "UTF8", Accepts::Nothing, true),
    setting("integer_datetimes", "on", Accepts::Nothing, true),
    setting("transaction_isolation", "read committed", Accepts::Nothing, false),
    // Clients send these, and no answer depends on them.
    setting("extra_float_digits", "1", Accepts::Anything, false),
    setting("client_min_messages", "notice", Accepts::Anything, false),
    setting("idle_in_transaction_session_timeout", "0", Accepts::Anything, false),
    setting("lock_timeout", "0", Accepts::Anything, false),
    setting("jit", "off", Accepts::Anything, false),
    setting("ssl_renegotiation_limit", "0", Accepts::Anything, false),
];

impl Default for Settings {
    fn default() -> Self {
        let search_path = vec!["public".into()];
        Self {
            engine: None,
            zone: Zone::default(),
            search_path,
            statement_timeout: None,
            read_only: false,
            result_cache: true,
            shown: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// Returns the setting's own spelling too.
    pub fn show(&self, name: &str) -> Result<(&'static str, String), QueryError> {
        definition(name).map(|definition| self.entry(definition))
    }

    /// `None` while it is empty.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.shown.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn reported(&self) -> Vec<(&'static str, String)> {
        DEFINITIONS.iter().filter(|definition| definition.reported).map(|definition| self.entry(definition)).collect()
    }

    /// `engines` are the names that a session may pin.
    pub fn set(&mut self, name: &str, value: &str, engines: &[String]) -> Result<(), QueryError> {
        let Definition { name, default, accepts, .. } = definition(name)?;
        let invalid =
            || SqlState::InvalidParameterValue.error(format!("invalid value for parameter \"{name}\": \"{value}\""));
        let bare = value.to_ascii_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "");
        match (*name, accepts) {
            (_, Accepts::Nothing) => {
                return Err(SqlState::CantChangeRuntimeParam.error(format!("parameter \"{name}\" cannot be changed")));
            }
            (_, Accepts::Only(spellings)) if spellings.contains(&bare.as_str()) => return Ok(()),
            (_, Accepts::Only(_)) => return Err(invalid().with_hint(format!("Only \"{default}\" is supported."))),
            ("icepilot.engine", _) if bare == "auto" => self.engine = None,
            ("icepilot.engine", _) if engines.iter().any(|engine| engine == value) => self.engine = Some(value.into()),
            ("icepilot.engine", _) => {
                return Err(invalid().with_hint(format!("Use auto, or one of: {}.", engines.join(", "))));
            }
            ("default_transaction_read_only", _) => self.read_only = boolean(&bare).ok_or_else(invalid)?,
            ("icepilot.result_cache", _) => self.result_cache = boolean(&bare).ok_or_else(invalid)?,
            ("TimeZone", _) => self.zone = Zone::parse(value)?,
            ("search_path", _) => {
                self.search_path = value.split(',').map(|name| name.trim().trim_matches('"').into()).collect()
            }
            ("statement_timeout", _) => {
                let in_milliseconds = value.parse().map(Duration::from_millis);
                let timeout = in_milliseconds.or_else(|_| humantime::parse_duration(value)).map_err(|_| invalid())?;
                self.statement_timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
            }
            _ => {}
        }
        self.shown.insert(name, if *name == "TimeZone" { self.zone.name().into() } else { value.into() });
        Ok(())
    }

    fn entry(&self, Definition { name, default, .. }: &Definition) -> (&'static str, String) {
        (name, self.shown.get(name).map_or(*default, String::as_str).into())
    }
}

fn boolean(bare: &str) -> Option<bool> {
    match bare {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

fn definition(name: &str) -> Result<&'static Definition, QueryError> {
    let unknown = || SqlState::UndefinedObject.error(format!("unrecognized configuration parameter \"{name}\""));
    DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name)).ok_or_else(unknown)
}
