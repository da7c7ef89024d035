//! From the file's bytes to its settings, with `${NAME}` filled in and a place for every problem.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::DEFAULT_FILE;
use super::file::File;
use super::suggest::did_you_mean;

const MAX_PROBLEMS: usize = 20;

/// What each part of the file sets, such as `users.ana`. It holds secrets.
#[derive(Clone)]
pub struct Sections(pub(super) BTreeMap<String, toml::Value>);

/// What a config was read from.
#[derive(Clone, Default)]
pub struct Source {
    pub file: Option<PathBuf>,
    pub(super) text: String,
    /// Where its relative paths start.
    pub(super) folder: PathBuf,
    /// From the command line.
    pub(super) data_dir: Option<PathBuf>,
}

/// A config that can't be used, with a line for each problem.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug)]
pub struct Problem {
    pub offset: usize,
    pub cause: String,
    /// Others that were found with it.
    more: Vec<Problem>,
}

impl Problem {
    pub fn at<T>(value: &Spanned<T>, cause: impl Into<String>) -> Self {
        Self { offset: value.span().start, cause: cause.into(), more: Vec::new() }
    }

    pub fn line(&self, text: &str) -> usize {
        1 + text.bytes().take(self.offset).filter(|byte| *byte == b'\n').count()
    }
}

impl Source {
    pub(super) fn blame(&self, mut problem: Problem) -> Invalid {
        let (file, mut all) =
            (self.file.as_deref().unwrap_or(Path::new(DEFAULT_FILE)), std::mem::take(&mut problem.more));
        all.push(problem);
        all.sort_by_key(|problem| problem.offset);
        let lines = all.iter().map(|it| format!("{}:{}: {}", file.display(), it.line(&self.text), it.cause));
        Invalid(lines.collect::<Vec<_>>().join("\n"))
    }
}

impl Sections {
    /// In a form that no comment or layout changes.
    pub fn texts(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|(name, value)| (name.clone(), format!("{value:?}"))).collect()
    }

    /// The names of those that differ, or that only one of the two has.
    pub fn changed_since(&self, earlier: &Self) -> Vec<String> {
        let names: BTreeSet<_> = self.0.keys().chain(earlier.0.keys()).collect();
        names.into_iter().filter(|name| self.0.get(*name) != earlier.0.get(*name)).cloned().collect()
    }
}

impl fmt::Debug for Sections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.fmt(f)
    }
}

pub fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub fn read(path: &Path) -> Result<String, Invalid> {
    let bytes = std::fs::read(path).map_err(|cause| Invalid(format!("could not read {}: {cause}", path.display())))?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let line = 1 + text.chars().take_while(|c| *c != char::REPLACEMENT_CHARACTER).filter(|c| *c == '\n').count();
        return Err(Invalid(format!("{}:{line}: the text is not valid {}", path.display(), encoding.name())));
    }
    Ok(text.into_owned())
}

pub fn parse(text: &str, environment: Environment) -> Result<(File, Sections), Problem> {
    let mut root = DeTable::parse(text).map_err(|error| describe(&error, &[]))?;
    let mut expansions = Vec::new();
    for (_, value) in root.get_mut().iter_mut() {
        expand_all(value, environment, &mut expansions)?;
    }
    // Each unknown key is taken out, to find the next.
    let mut found: Vec<Problem> = Vec::new();
    let file = loop {
        match File::deserialize(Deserializer::from(root.clone())).map_err(|error| describe(&error, &expansions)) {
            Ok(file) => break file,
            Err(it)
                if it.cause.starts_with("unknown key")
                    && found.len() < MAX_PROBLEMS
                    && remove(root.get_mut(), it.offset) =>
            {
                found.push(it)
            }
            // It is most likely one that was misspelled.
            Err(it) if it.cause.starts_with("missing key") && !found.is_empty() => break File::default(),
            Err(last) => return Err(Problem { more: found, ..last }),
        }
    };
    if let Some(last) = found.pop() {
        return Err(Problem { more: found, ..last });
    }
    Ok((
        file,
        sections(toml::Table::deserialize(Deserializer::from(root)).map_err(|error| describe(&error, &expansions))?),
    ))
}

/// Says whether it found a key at `offset`.
fn remove(table: &mut DeTable, offset: usize) -> bool {
    fn within(value: &mut Spanned<DeValue>, offset: usize) -> bool {
        match value.get_mut() {
            DeValue::Table(table) => remove(table, offset),
            DeValue::Array(items) => items.iter_mut().any(|item| within(item, offset)),
            _ => false,
        }
    }
    match table.keys().find(|key| key.span().start == offset).cloned() {
        Some(key) => table.remove(&key).is_some(),
        None => table.iter_mut().any(|(_, value)| within(value, offset)),
    }
}

fn sections(root: toml::Table) -> Sections {
    let parts = root.into_iter().flat_map(|(key, value)| match value {
        toml::Value::Table(named) if named.values().all(toml::Value::is_table) => {
            named.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        value => vec![(key, value)],
    });
    Sections(parts.collect())
}

pub struct Expansion {
    written: String,
    expanded: String,
}

fn expand_all(
    value: &mut Spanned<DeValue>,
    environment: Environment,
    expansions: &mut Vec<Expansion>,
) -> Result<(), Problem> {
    let offset = value.span().start;
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            let expanded = expand(text, environment).map_err(|cause| Problem { offset, cause, more: Vec::new() })?;
            expansions.push(Expansion { written: text.to_string(), expanded: expanded.clone() });
            *text = expanded.into();
            Ok(())
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| expand_all(item, environment, expansions)),
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| expand_all(item, environment, expansions)),
        _ => Ok(()),
    }
}

/// What a variable holds is never expanded again, and `$${` stands for a literal `${`.
fn expand(mut text: &str, environment: Environment) -> Result<String, String> {
    let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded += before;
        text = if before.ends_with('$') {
            expanded.push('{');
            after
        } else {
            let (name, rest) = after
                .split_once('}')
                .filter(|(name, _)| is_name(name))
                .ok_or("\"${\" must start a variable such as ${NAME}; write \"$${\" for the characters themselves")?;
            expanded += &environment(name).ok_or_else(|| format!("environment variable {name} is not set"))?;
            rest
        };
    }
    Ok(expanded + text)
}

/// Leaves out whatever may be a secret in the wrong place: a string of the wrong type, or a variable's value.
pub fn describe(error: &toml::de::Error, expansions: &[Expansion]) -> Problem {
    let message = error.message().trim();
    let mut cause = match message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((found, expected)) => {
            format!("invalid type: {}, expected {expected}", found.split(['"', '`']).next().unwrap_or(found).trim())
        }
        None => message.replacen("unknown field", "unknown key", 1).replacen("unknown variant", "unknown value", 1),
    };
    for Expansion { written, expanded } in expansions {
        for quote in ['"', '`'] {
            cause = cause.replace(&format!("{quote}{expanded}{quote}"), &format!("{quote}{written}{quote}"));
        }
    }
    if cause.starts_with("unknown ") {
        let mut quoted = cause.split('`').skip(1).step_by(2);
        let suggestion = did_you_mean(quoted.next().unwrap_or_default(), quoted);
        // A suggestion stands in for the whole list.
        if let Some((start, _)) = cause.split_once(", expected ").filter(|_| !suggestion.is_empty()) {
            cause = format!("{start}{suggestion}");
        }
    }
    if cause.contains("escape") || cause.contains("unicode") {
        cause += "; a Windows path goes in single quotes";
    }
    let cause = cause.replacen("missing field", "missing key", 1);
    let cause = ["usize", "u64", "u32"]
        .iter()
        .fold(cause, |it, ty| it.replace(&format!("a nonzero {ty}"), "a number above zero"));
    Problem { offset: error.span().map_or(0, |span| span.start), cause: cause.replace('\n', "; "), more: Vec::new() }
}
