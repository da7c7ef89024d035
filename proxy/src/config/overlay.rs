//! The sections that the API may set. Each replaces the file's section of its name, whole.
//!
//! None of them holds a secret, a path or an address, and `${NAME}` means nothing in them.

use std::collections::BTreeMap;

use icepilot_store::ConfigVersion;
use serde_json::Value;

use super::file::File;
use super::{Config, Invalid, resolve, source};

const MAX_NAME_BYTES: usize = 128;
const LISTS: [&str; 2] = ["rules", "selectors"];

/// By their names, such as `groups.agents`.
pub type Overlay = BTreeMap<String, Value>;

impl Config {
    /// The file's settings with those of `version`, in place of any earlier version's.
    pub fn under(&self, version: ConfigVersion) -> Result<Self, Invalid> {
        let origin = &self.origin;
        // The overlay is read as if it followed the file, so that a problem's place tells whose it is.
        let (mut text, mut starts) = (" ".repeat(origin.text.len()) + "\n", BTreeMap::new());
        for (name, value) in &version.sections {
            starts.insert(text.len(), name);
            text += &assignment(name, value).map_err(|cause| Invalid(format!("{name}: {cause}")))?;
        }
        let resolved = || {
            let (mut file, given) = source::parse(&origin.text, &source::environment)?;
            let set: File = toml::from_str(&text).map_err(|error| source::describe(&error, &[]))?;
            file.groups.extend(set.groups);
            file.guards.extend(set.guards);
            file.rules = if version.sections.contains_key("rules") { set.rules } else { file.rules };
            file.selectors = if version.sections.contains_key("selectors") { set.selectors } else { file.selectors };
            // Only a reload reads certificates and contracts again.
            resolve::config((File { tls: None, contracts_dir: None, kafka: Vec::new(), ..file }, given), origin.clone())
        };
        let Self { groups, selectors, .. } =
            resolved().map_err(|problem| match starts.range(..=problem.offset).next_back() {
                Some((start, name)) => {
                    let key = key_before(&text[*start..problem.offset]).map(|key| format!(" (at {key})"));
                    Invalid(format!("{name}, as set through the API: {}{}", problem.cause, key.unwrap_or_default()))
                }
                None => origin.blame(problem),
            })?;
        Ok(Self { groups, selectors, version, ..self.clone() })
    }

    /// Those of `sections` whose place the API has taken.
    pub fn overridden(&self, sections: &[String]) -> Vec<String> {
        sections.iter().filter(|name| self.version.sections.contains_key(*name)).cloned().collect()
    }

    /// What the file has of the sections that the API may set.
    pub fn file_sections(&self) -> Overlay {
        let editable = self.sections.0.iter().filter(|(name, _)| is_editable(name));
        editable.filter_map(|(name, value)| Some((name.clone(), serde_json::to_value(value).ok()?))).collect()
    }
}

pub fn is_editable(name: &str) -> bool {
    match name.split_once('.') {
        Some(("groups" | "guards", own)) => {
            (1..=MAX_NAME_BYTES).contains(&own.len()) && !own.contains(char::is_control)
        }
        _ => LISTS.contains(&name),
    }
}

/// As TOML.
fn assignment(name: &str, value: &Value) -> Result<String, String> {
    if !is_editable(name) {
        return Err("the API sets only groups.NAME, guards.NAME, rules and selectors".into());
    }
    // A list would be read as a table without keys, and so as no guards.
    let is_table = |value: &Value| value.is_object() && value.get("guards").is_none_or(Value::is_object);
    if name.contains('.') && !is_table(value) {
        return Err("it must be a table, and so must its guards".into());
    }
    if !name.contains('.') && !value.as_array().is_some_and(|entries| entries.iter().all(is_table)) {
        return Err(format!("it must be a list of tables: in TOML, [[{name}]] entries"));
    }
    let value =
        toml::Value::try_from(value).map_err(|_| "a value can't be null, or so large a number; leave its key out")?;
    Ok(match name.split_once('.') {
        Some((kind, own)) => format!("{kind}.{} = {value}\n", Value::from(own)),
        None => format!("{name} = {value}\n"),
    })
}

/// Of the value that follows `text`, within a section.
fn key_before(text: &str) -> Option<&str> {
    let (_, key) = text.trim_end_matches('[').strip_suffix(" = ")?.rsplit_once(['{', ','])?;
    Some(key.trim())
}
