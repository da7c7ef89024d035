//! JSON Schema 2020-12, and the columns that a schema stands for.
//!
//! The validator is our own because the crates compare numbers as doubles, unless `serde_json` keeps digits for every
//! other crate too. A keyword that it doesn't know is refused, and never ignored.

mod arrays;
mod format;
mod read;
mod shape;
mod validate;

use std::fmt;

use regex::Regex;

use crate::json::{EACH, Exact, Json, Path};
pub use format::{Format, date_of, instant_of};
pub use shape::{Field, Shape};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    pub properties: Vec<(String, Schema)>,
    pub required: Vec<String>,
    pub items: Option<Box<Schema>>,
    pub prefix_items: Vec<Schema>,
    pub rules: Vec<Rule>,
    pub notes: Notes,
}

/// They say nothing of what is valid, so all are equal.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    pub description: Option<String>,
    pub tags: Vec<String>,
    /// Whether the size of its values is free to jump.
    pub is_unsteady: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Never,
    Types(Vec<Type>),
    Enum(Vec<Json<'static>>),
    Bound {
        end: End,
        limit: Exact,
        is_exclusive: bool,
    },
    MultipleOf(Exact),
    Count {
        end: End,
        limit: usize,
        of: Type,
    },
    Pattern(Pattern),
    Format(Format),
    UniqueItems,
    Contains {
        schema: Schema,
        least: usize,
        most: usize,
    },
    PropertyNames(Schema),
    /// `patternProperties`, and `additionalProperties`.
    OtherMembers(Vec<(Pattern, Schema)>, Schema),
    /// If an object has that member.
    Dependent(String, Schema),
    AllOf(Vec<Schema>),
    AnyOf(Vec<Schema>),
    OneOf(Vec<Schema>),
    Not(Schema),
    If {
        condition: Box<Schema>,
        then: Box<Schema>,
        otherwise: Box<Schema>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Type {
    Null,
    Boolean,
    Integer,
    Number,
    String,
    Array,
    Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Least,
    Most,
}

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

/// What is wrong at one place. It holds no value of the record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub path: Path,
    pub flaw: Flaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Missing,
    Undeclared,
    Mistyped(Type),
    /// With the keyword.
    Breaks(&'static str),
    /// Its column can't hold it exactly.
    Unfit,
}

impl Schema {
    /// Adds a member, and the objects on the way to it, wherever that object is described. One that is there stays.
    pub fn declare(&mut self, path: &[String], member: &Self) {
        let [name, rest @ ..] = path else { return };
        let mut is_described = false;
        for rule in &mut self.rules {
            if let Rule::AllOf(all) | Rule::AnyOf(all) | Rule::OneOf(all) = rule {
                for branch in all.iter_mut().filter(|it| !it.properties.is_empty() || it.items.is_some()) {
                    branch.declare(path, member);
                    is_described = true;
                }
            }
        }
        match (&mut self.items, self.properties.iter().position(|(own, _)| own == name)) {
            (Some(items), _) if name == EACH => items.declare(rest, member),
            (_, Some(at)) => self.properties[at].1.declare(rest, member),
            _ if is_described && self.properties.is_empty() => {}
            _ => {
                let object = || Self { rules: vec![Rule::Types(vec![Type::Null, Type::Object])], ..Self::default() };
                let mut added = if rest.is_empty() { member.clone() } else { object() };
                added.declare(rest, member);
                self.properties.push((name.clone(), added));
            }
        }
    }
}

impl Rule {
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Never => "a schema that allows nothing",
            Self::Types(_) => "type",
            Self::Enum(_) => "enum",
            Self::Bound { end, is_exclusive: false, .. } => end.pick("minimum", "maximum"),
            Self::Bound { end, .. } => end.pick("exclusiveMinimum", "exclusiveMaximum"),
            Self::MultipleOf(_) => "multipleOf",
            Self::Count { end, of: Type::String, .. } => end.pick("minLength", "maxLength"),
            Self::Count { end, of: Type::Array, .. } => end.pick("minItems", "maxItems"),
            Self::Count { end, .. } => end.pick("minProperties", "maxProperties"),
            Self::Pattern(_) => "pattern",
            Self::Format(_) => "format",
            Self::UniqueItems => "uniqueItems",
            Self::Contains { .. } => "contains",
            Self::PropertyNames(_) => "propertyNames",
            Self::OtherMembers(..) => "additionalProperties",
            Self::Dependent(..) => "dependentRequired",
            Self::AllOf(_) => "allOf",
            Self::AnyOf(_) => "anyOf",
            Self::OneOf(_) => "oneOf",
            Self::Not(_) => "not",
            Self::If { .. } => "if",
        }
    }
}

impl Type {
    /// The narrowest.
    pub fn of(value: &Json) -> Self {
        match value {
            Json::Null => Self::Null,
            Json::Bool(_) => Self::Boolean,
            Json::Number(text) if Exact::of(text).is_integer() => Self::Integer,
            Json::Number(_) => Self::Number,
            Json::Text(_) => Self::String,
            Json::List(_) => Self::Array,
            Json::Object(_) => Self::Object,
        }
    }
}

impl End {
    pub fn admits<T: Ord>(self, value: T, limit: T) -> bool {
        self.pick(value >= limit, value <= limit)
    }

    fn pick<T>(self, least: T, most: T) -> T {
        if self == Self::Least { least } else { most }
    }
}

impl PartialEq for Notes {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.0.is_empty() {
            f.write_str("the record")?
        } else {
            self.path.fmt(f)?
        }
        match self.flaw {
            Flaw::Missing => f.write_str(" is missing"),
            Flaw::Undeclared => f.write_str(" is not declared"),
            Flaw::Mistyped(found) => write!(f, " can't be of type {found}"),
            Flaw::Breaks(keyword) => write!(f, " breaks {keyword}"),
            Flaw::Unfit => f.write_str(" has more digits than its column holds"),
        }
    }
}
