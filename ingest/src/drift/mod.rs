//! Drift: the ways of failing a contract that say that the sender has changed, and not that one record is bad.

mod classify;
mod names;
mod profile;
mod shift;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::json::{Json, Path};
use crate::patch::{Money, Reading};
use crate::schema::{Fault, Flaw, Shape, Type};
pub use classify::{Diagnosis, classify};
pub use profile::Profile;
pub use shift::Level;

/// Records with the same one have drifted alike. As JSON, it is their signature in the quarantine.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Drift(pub BTreeSet<Sign>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    Missing(Path),
    Undeclared(Path),
    Retyped(Path, Reading),
    Money(Path),
    /// By about this power of ten.
    Shifted(Path, i8),
    /// It came among such values, and would be plausible in either unit.
    MayHaveShifted(Path, i8),
    /// It had shifted, and a patch sees to that. It is no drift, but a replay must know.
    Rescaled(Path, i8),
}

#[derive(Clone, Copy)]
pub struct Shifted<'a> {
    pub path: &'a Path,
    pub by: i8,
    pub is_sure: bool,
}

/// What a patch is drafted from, and tried on.
pub struct Sample {
    /// As they were sent.
    pub records: Vec<Json<'static>>,
    /// The table's latest rows.
    pub history: Vec<Json<'static>>,
}

impl Drift {
    /// Empty for a record that is only bad.
    pub fn of(record: &Json, shape: &Shape, faults: &[Fault]) -> Self {
        let mut signs = BTreeSet::new();
        for Fault { path, flaw } in faults.iter().filter(|fault| !fault.path.0.is_empty()) {
            match (flaw, shape.at(&path.0)) {
                (Flaw::Undeclared, _) => signs.extend([Sign::Undeclared(path.clone())]),
                (Flaw::Missing | Flaw::Mistyped(Type::Null), Some(_)) => signs.extend([Sign::Missing(path.clone())]),
                (Flaw::Mistyped(Type::Object), Some(own)) if own.is_scalar() => {
                    signs.extend([Sign::Missing(path.clone()), Sign::Undeclared(path.clone())])
                }
                (Flaw::Mistyped(_) | Flaw::Breaks("format"), Some(own)) => {
                    signs.extend(record.all_at(&path.0).into_iter().find_map(|value| Sign::of_type(value, path, own)))
                }
                _ => {}
            }
        }
        Self(signs)
    }

    pub fn parse(signature: &str) -> Option<Self> {
        serde_json::from_str(signature).ok()
    }

    pub fn signature(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn shifts(&self) -> impl Iterator<Item = Shifted<'_>> {
        self.0.iter().filter_map(|sign| match sign {
            Sign::Shifted(path, by) | Sign::Rescaled(path, by) => Some(Shifted { path, by: *by, is_sure: true }),
            Sign::MayHaveShifted(path, by) => Some(Shifted { path, by: *by, is_sure: false }),
            _ => None,
        })
    }

    /// All but those that are seen to.
    pub fn open_signs(&self) -> impl Iterator<Item = &Sign> {
        self.0.iter().filter(|sign| !matches!(sign, Sign::Rescaled(..)))
    }

    /// One such record is only a bad one.
    pub fn only_lacks(&self) -> bool {
        self.open_signs().all(|sign| matches!(sign, Sign::Missing(_)))
    }
}

impl Sign {
    pub fn path(&self) -> &Path {
        let (Self::Missing(path)
        | Self::Undeclared(path)
        | Self::Retyped(path, _)
        | Self::Money(path)
        | Self::Shifted(path, _)
        | Self::MayHaveShifted(path, _)
        | Self::Rescaled(path, _)) = self;
        path
    }

    /// For a value that stands for one of that shape.
    fn of_type(value: &Json, path: &Path, shape: &Shape) -> Option<Self> {
        let as_money = || Money::of(value).filter(|_| shape.is_numeric()).map(|_| Self::Money(path.clone()));
        Reading::of(value, shape).map(|reading| Self::Retyped(path.clone(), reading)).or_else(as_money)
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(path) => write!(f, "{path} is missing"),
            Self::Undeclared(path) => write!(f, "{path} is not declared"),
            Self::Retyped(path, reading) => write!(f, "{path} comes as {reading}"),
            Self::MayHaveShifted(path, by) => {
                write!(f, "{path} may be about {} times its usual size", 10_f64.powi((*by).into()))
            }
            Self::Rescaled(path, _) => write!(f, "{path} is rescaled"),
            Self::Money(path) => write!(f, "{path} comes as money in text"),
            Self::Shifted(path, by) => write!(f, "{path} is about {} times its usual size", 10_f64.powi((*by).into())),
        }
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.open_signs().map(Sign::to_string)).join("; "))
    }
}
