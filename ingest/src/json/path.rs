//! Places within a record.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Json;

/// In a path, every element of a list.
pub const EACH: &str = "[]";

/// It is written with dots between its names. A dot or a backslash within a name has a backslash before it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Path(pub Vec<String>);

impl Path {
    pub fn join(&self, name: &str) -> Self {
        Self(self.0.iter().map(String::as_str).chain([name]).map(String::from).collect())
    }

    pub fn name(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    pub fn parent(&self) -> &[String] {
        self.0.split_last().map_or(&[], |(_, parent)| parent)
    }

    /// Whether one is the other, or lies within it.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0) || other.0.starts_with(&self.0)
    }

    /// The way to the elements of the innermost list that it is in, and the way on from each.
    pub fn split_at_list(&self) -> (&[String], &[String]) {
        self.0.split_at(self.0.iter().rposition(|name| name == EACH).map_or(0, |at| at + 1))
    }
}

impl<'a> Json<'a> {
    /// Along members alone.
    pub fn at(&self, path: &[String]) -> Option<&Self> {
        path.iter().try_fold(self, |value, name| value.get(name))
    }

    pub fn all_at(&self, path: &[String]) -> Vec<&Self> {
        match (path, self) {
            ([], _) => vec![self],
            ([name, rest @ ..], Self::List(all)) if name == EACH => all.iter().flat_map(|it| it.all_at(rest)).collect(),
            ([name, rest @ ..], _) => self.get(name).map(|value| value.all_at(rest)).unwrap_or_default(),
        }
    }

    /// Says whether `change` changed any.
    pub fn change_at(&mut self, path: &[String], change: &impl Fn(&mut Self) -> bool) -> bool {
        match (path, self) {
            ([], value) => change(value),
            ([name, rest @ ..], Self::List(all)) if name == EACH => {
                all.iter_mut().fold(false, |changed, it| it.change_at(rest, change) | changed)
            }
            ([name, rest @ ..], Self::Object(all)) => {
                all.iter_mut().find(|(own, _)| own == name).is_some_and(|(_, it)| it.change_at(rest, change))
            }
            _ => false,
        }
    }

    /// An object that it leaves empty goes too.
    pub fn take(&mut self, path: &[String]) -> Option<Self> {
        let ([name, rest @ ..], Self::Object(members)) = (path, self) else { return None };
        let at = members.iter().position(|(own, _)| own == name)?;
        if rest.is_empty() {
            return Some(members.remove(at).1);
        }
        let taken = members[at].1.take(rest)?;
        if members[at].1.members().is_empty() {
            members.remove(at);
        }
        Some(taken)
    }

    /// Makes the objects on the way. Says whether the place was free, as one that holds null is.
    pub fn put(&mut self, path: &[String], value: Self) -> bool {
        if self.is_null() {
            *self = path.iter().rfold(value, |value, name| Self::object([(name, value)]));
            return true;
        }
        let ([name, rest @ ..], Self::Object(members)) = (path, self) else { return false };
        let at = members.iter().position(|(own, _)| own == name).unwrap_or(members.len());
        if at == members.len() {
            members.push((name.clone().into(), Self::Null));
        }
        members[at].1.put(rest, value)
    }
}

impl From<String> for Path {
    fn from(text: String) -> Self {
        let (mut names, mut name, mut characters) = (Vec::new(), String::new(), text.chars());
        while let Some(character) = characters.next() {
            match character {
                '.' => names.push(std::mem::take(&mut name)),
                '\\' => name.extend(characters.next()),
                other => name.push(other),
            }
        }
        names.push(name);
        Self(names)
    }
}

impl From<Path> for String {
    fn from(path: Path) -> Self {
        path.to_string()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|name| name.replace('\\', "\\\\").replace('.', "\\."))).join("."))
    }
}
