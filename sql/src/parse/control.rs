//! Statements about the session itself: its settings and its transaction.

use sqlparser::tokenizer::Token;

use super::reader::{Reader, Result};
use crate::error::unsupported;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control {
    /// Without a value it is to `DEFAULT`.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    /// `None` is `ALL`, here and below.
    Reset(Option<String>),
    Show(Option<String>),
    Deallocate(Option<String>),
    SetTransaction {
        modes: Modes,
        for_session: bool,
    },
    Begin(Modes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    DiscardAll,
    DiscardTemporary,
    /// It drops what no session has, such as the channels that it listens on. With the command tag.
    Nothing(&'static str),
}

/// Each is `None` where the statement doesn't say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modes {
    pub read_only: Option<bool>,
    pub isolation: Option<&'static str>,
}

const SPELLED_OUT: [(&str, &str); 3] = [
    ("TIME ZONE", "timezone"),
    ("SESSION AUTHORIZATION", "session_authorization"),
    ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
];

/// Reads nothing, and returns `None`, if the statement is not one of these.
pub(super) fn parse(reader: &mut Reader) -> Result<Option<Control>> {
    let control = if reader.takes("SET") {
        set(reader)?
    } else if reader.takes("RESET") {
        Control::Reset(reader.unless("ALL", setting)?)
    } else if reader.takes("SHOW") {
        Control::Show(reader.unless("ALL", setting)?)
    } else if reader.takes_any(&["BEGIN WORK", "BEGIN TRANSACTION", "BEGIN", "START TRANSACTION"]) {
        Control::Begin(modes(reader)?)
    } else if reader.takes_any(&["COMMIT", "END"]) {
        ending(reader, Control::Commit)?
    } else if reader.takes_any(&["ROLLBACK", "ABORT"]) {
        ending(reader, Control::Rollback)?
    } else if reader.takes("SAVEPOINT") {
        Control::Savepoint(reader.identifier()?)
    } else if reader.takes_any(&["RELEASE SAVEPOINT", "RELEASE"]) {
        Control::Release(reader.identifier()?)
    } else if reader.takes_any(&["DEALLOCATE PREPARE", "DEALLOCATE"]) {
        Control::Deallocate(reader.unless("ALL", Reader::identifier)?)
    } else if reader.takes("DISCARD ALL") {
        Control::DiscardAll
    } else if reader.takes_any(&["DISCARD TEMP", "DISCARD TEMPORARY"]) {
        Control::DiscardTemporary
    } else if let Some(tag) = ["DISCARD PLANS", "DISCARD SEQUENCES"].into_iter().find(|words| reader.takes(words)) {
        Control::Nothing(tag)
    } else if reader.takes("UNLISTEN") {
        reader.unless("*", Reader::identifier).map(|_| Control::Nothing("UNLISTEN"))?
    } else {
        return Ok(None);
    };
    reader.end().map(|()| Some(control))
}

fn ending(reader: &mut Reader, control: Control) -> Result<Control> {
    reader.takes_any(&["WORK", "TRANSACTION"]);
    if control == Control::Rollback && reader.takes_any(&["TO SAVEPOINT", "TO"]) {
        return reader.identifier().map(Control::RollbackTo);
    }
    if let Some(words) = reader.sees_any(&["AND CHAIN", "PREPARED"]) {
        return Err(unsupported(format_args!("ending a transaction with {words}")));
    }
    reader.takes("AND NO CHAIN");
    Ok(control)
}

pub(super) fn modes(reader: &mut Reader) -> Result<Modes> {
    let mut modes = Modes::default();
    while !reader.is_at_end() {
        if reader.takes("ISOLATION LEVEL") {
            let mut levels = ["read uncommitted", "read committed", "repeatable read", "serializable"].into_iter();
            modes.isolation =
                Some(levels.find(|level| reader.takes(level)).map_or_else(|| reader.expected("a level"), Ok)?);
        } else if reader.takes("READ ONLY") {
            modes.read_only = Some(true);
        } else if reader.takes("READ WRITE") {
            modes.read_only = Some(false);
        } else if !reader.takes_any(&["DEFERRABLE", "NOT DEFERRABLE"]) {
            return reader.expected("a transaction mode");
        }
        reader.takes(",");
    }
    Ok(modes)
}

fn setting(reader: &mut Reader) -> Result<String> {
    match SPELLED_OUT.into_iter().find(|(words, _)| reader.takes(words)) {
        Some((_, name)) => Ok(name.into()),
        None => Ok(reader.name()?.join(".").to_ascii_lowercase()),
    }
}

fn set(reader: &mut Reader) -> Result<Control> {
    let local = reader.takes("LOCAL");
    if !local && reader.sees_any(&["SESSION AUTHORIZATION", "SESSION CHARACTERISTICS"]).is_none() {
        reader.takes("SESSION");
    }
    if let Some(words) = reader.sees_any(&["TRANSACTION SNAPSHOT", "CONSTRAINTS"]) {
        return Err(unsupported(format_args!("SET {words}")));
    }
    let for_session = reader.takes("SESSION CHARACTERISTICS AS TRANSACTION");
    if for_session || reader.takes("TRANSACTION") {
        return Ok(Control::SetTransaction { modes: modes(reader)?, for_session });
    }
    let needs_no_sign = reader.sees_any(&["TIME ZONE", "SESSION AUTHORIZATION", "ROLE", "SCHEMA", "NAMES"]).is_some();
    let name = match setting(reader)? {
        name if name == "schema" => "search_path".into(),
        name if name == "names" => "client_encoding".into(),
        name => name,
    };
    if !reader.takes_any(&["TO", "="]) && !needs_no_sign {
        return reader.expected("TO or =");
    }
    let value = if reader.takes("DEFAULT") || (name == "timezone" && reader.takes("LOCAL")) {
        None
    } else if name == "timezone" && reader.takes("INTERVAL") {
        Some(hours(reader)?)
    } else {
        Some(reader.list(|reader| value(reader, &name))?.join(", "))
    };
    Ok(Control::Set { name, value, local })
}

fn value(reader: &mut Reader, setting: &str) -> Result<String> {
    let sign = ["-", "+"].into_iter().find(|sign| reader.takes(sign)).filter(|sign| *sign == "-");
    let text = match &reader.parser.peek_token_ref().token {
        Token::Number(..) => return Ok(format!("{}{}", sign.unwrap_or_default(), reader.text()?)),
        _ if sign.is_some() => return reader.expected("a number"),
        // Zones are looked up by their own case.
        Token::Word(_) if setting == "timezone" => reader.run(|parser| parser.parse_identifier())?.value,
        _ => reader.text()?,
    };
    let is_plain = text.starts_with(|first: char| !first.is_ascii_digit())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    Ok(if setting == "search_path" && !is_plain { quoted(&text) } else { text })
}

/// The `'+05:30' HOUR TO MINUTE` of a time zone, as a number.
fn hours(reader: &mut Reader) -> Result<String> {
    let offset = reader.text()?;
    reader.takes("HOUR TO MINUTE");
    let parts = offset.split_once(':').and_then(|(hours, minutes)| hours.parse().ok().zip(minutes.parse().ok()));
    let (hours, minutes): (f64, u8) = parts.ok_or_else(|| unsupported("a time zone's interval that is not HH:MM"))?;
    Ok((hours + (f64::from(minutes) / 60.0).copysign(hours)).to_string())
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
