//! What `SET` takes for each variable, and what comes of it.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use icepilot_sql::Variable;
use icepilot_sql::mysql::{SqlMode, time_zone};
use icepilot_types::{QueryError, SqlState};

use super::definitions::{self, Kind};
use super::{OWN, unknown};
use crate::gateway::mysql::Connection;

const MAX_USER_VARIABLES: usize = 1000;
const MAX_USER_BYTES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 4 << 10;
const CHARACTER_SETS: [&str; 4] = ["utf8mb4", "utf8mb3", "utf8", "binary"];
/// They ask for a strictness that there always is, or are about what a lake doesn't have.
const IDLE_MODES: [&str; 13] = [
    "ALLOW_INVALID_DATES",
    "ERROR_FOR_DIVISION_BY_ZERO",
    "IGNORE_SPACE",
    "NO_AUTO_CREATE_USER",
    "NO_AUTO_VALUE_ON_ZERO",
    "NO_ENGINE_SUBSTITUTION",
    "NO_UNSIGNED_SUBTRACTION",
    "NO_ZERO_DATE",
    "NO_ZERO_IN_DATE",
    "ONLY_FULL_GROUP_BY",
    "STRICT_ALL_TABLES",
    "STRICT_TRANS_TABLES",
    "TRADITIONAL",
];

impl Connection {
    /// `None` is `DEFAULT`.
    pub(in crate::gateway::mysql) async fn assign(
        &mut self,
        variable: &Variable,
        value: Option<ScalarValue>,
    ) -> Result<(), QueryError> {
        let name = match variable {
            Variable::User(name) => return self.keep(name, value.unwrap_or(ScalarValue::Null)),
            Variable::System(name) => name,
            _ => return Err(SqlState::InsufficientPrivilege.error("only the session's variables can be set")),
        };
        let as_text = |value: ScalarValue| value.cast_to(&DataType::Utf8).unwrap_or(value).to_string();
        let text = value.map(|value| (!value.is_null()).then(|| as_text(value)));
        if name.starts_with(OWN) {
            return self.session.set(name, text.flatten().as_deref(), false);
        }
        let (name, kind, default) = definitions::find(name).ok_or_else(|| unknown(name))?;
        let value = match &text {
            _ if kind == Kind::Fixed => {
                return Err(
                    SqlState::CantChangeRuntimeParam.error(format!("variable '{name}' is a read only variable"))
                );
            }
            None => None,
            Some(None) if name == "character_set_results" => Some(None),
            Some(None) => return Err(invalid(name, "NULL")),
            Some(Some(text)) => Some(Some(canonical(name, kind, text)?)),
        };
        self.apply(name, value.as_ref().and_then(Option::as_deref), default).await?;
        match value {
            Some(value) => self.variables_mut().system.insert(name, value),
            None => self.variables_mut().system.remove(name),
        };
        Ok(())
    }

    /// Gives a value its effect.
    async fn apply(&mut self, name: &str, value: Option<&str>, default: &str) -> Result<(), QueryError> {
        let or_default = value.unwrap_or(default);
        let (setting, value) = match name {
            "autocommit" => return self.set_autocommit(or_default == "1").await,
            "sql_mode" => return sql_mode(or_default).map(|mode| self.variables_mut().mode = mode),
            "max_execution_time" => ("statement_timeout", value.map(String::from)),
            "time_zone" => ("TimeZone", Some(time_zone(or_default)?.name().into())),
            "transaction_isolation" => ("default_transaction_isolation", value.map(|level| level.replace('-', " "))),
            "transaction_read_only" => ("default_transaction_read_only", value.map(String::from)),
            "wait_timeout" => {
                let seconds = value.and_then(|seconds| seconds.parse::<u64>().ok());
                (
                    "idle_session_timeout",
                    seconds.map(|seconds| seconds.saturating_mul(1000).min(i32::MAX as u64).to_string()),
                )
            }
            _ => return Ok(()),
        };
        self.session.set(setting, value.as_deref(), false)
    }

    fn keep(&mut self, name: &str, value: ScalarValue) -> Result<(), QueryError> {
        let user = &mut self.variables_mut().user;
        let others = user.iter().filter(|(other, _)| *other != name);
        let bytes =
            others.clone().map(|(name, value)| name.len() + value.size()).sum::<usize>() + name.len() + value.size();
        if others.count() >= MAX_USER_VARIABLES || bytes > MAX_USER_BYTES {
            let message =
                format!("a session can hold {MAX_USER_VARIABLES} variables, of {MAX_USER_BYTES} bytes together");
            return Err(SqlState::ProgramLimitExceeded.error(message));
        }
        user.insert(name.into(), value);
        Ok(())
    }
}

fn canonical(name: &str, kind: Kind, text: &str) -> Result<String, QueryError> {
    let lowercase = text.to_ascii_lowercase();
    let is_utf8 = || CHARACTER_SETS.iter().any(|set| lowercase.split('_').next() == Some(set));
    Ok(match (kind, lowercase.as_str()) {
        _ if text.len() > MAX_VALUE_BYTES => return Err(invalid(name, "…")),
        (Kind::Flag, "1" | "on" | "true") => "1".into(),
        (Kind::Flag, "0" | "off" | "false") => "0".into(),
        (Kind::Number, _) if let Ok(number) = text.parse::<u64>() => number.min(i64::MAX as u64).to_string(),
        (Kind::CharacterSet, _) if is_utf8() => lowercase,
        (Kind::CharacterSet, _) => return Err(invalid(name, text).with_hint("Text is always sent in utf8mb4.")),
        (Kind::Text, _) if name == "sql_mode" => {
            let mut modes: Vec<_> = Vec::new();
            for mode in text.to_uppercase().split(',').map(str::trim).filter(|mode| !mode.is_empty()) {
                let implied: &[_] = if mode == "ANSI" { &["PIPES_AS_CONCAT", "ANSI_QUOTES"] } else { &[mode] };
                let new: Vec<_> =
                    implied.iter().map(|mode| mode.to_string()).filter(|mode| !modes.contains(mode)).collect();
                modes.extend(new);
            }
            modes.join(",")
        }
        (Kind::Text, _) => text.into(),
        _ => return Err(invalid(name, text)),
    })
}

fn sql_mode(modes: &str) -> Result<SqlMode, QueryError> {
    let mut parsed = SqlMode::default();
    for mode in modes.split_terminator(',') {
        match mode {
            "ANSI_QUOTES" => parsed.ansi_quotes = true,
            "NO_BACKSLASH_ESCAPES" => parsed.no_backslash_escapes = true,
            "PIPES_AS_CONCAT" => parsed.pipes_as_concat = true,
            _ if IDLE_MODES.contains(&mode) => {}
            _ => return Err(invalid("sql_mode", mode)),
        }
    }
    Ok(parsed)
}

fn invalid(name: &str, value: &str) -> QueryError {
    SqlState::InvalidParameterValue.error(format!("variable '{name}' can't be set to the value of '{value}'"))
}
