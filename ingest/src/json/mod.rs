//! JSON that borrows from its text, keeps its members in order, and its numbers as they were written.

mod body;
mod number;
mod parse;
mod path;
mod serde;

use std::borrow::Cow;
use std::fmt;

pub use body::{Body, MAX_RECORD_BYTES, decode_text};
pub use number::Exact;
pub use parse::MAX_DEPTH;
pub use path::{EACH, Path};

/// Two are equal if they mean the same: `1.0` is `1`, and members are in no order.
#[derive(Clone, Debug)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
    List(Vec<Json<'a>>),
    Object(Vec<Member<'a>>),
}

pub type Member<'a> = (Cow<'a, str>, Json<'a>);

impl<'a> Json<'a> {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into().into())
    }

    pub fn number(number: impl ToString) -> Self {
        Self::Number(number.to_string().into())
    }

    pub fn object(members: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        Self::Object(members.into_iter().map(|(name, value)| (name.into().into(), value)).collect())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_exact(&self) -> Option<Exact> {
        if let Self::Number(text) = self { Some(Exact::of(text)) } else { None }
    }

    pub fn as_double(&self) -> Option<f64> {
        if let Self::Number(text) = self { text.parse().ok().filter(|it: &f64| it.is_finite()) } else { None }
    }

    pub fn members(&self) -> &[Member<'a>] {
        if let Self::Object(members) = self { members } else { &[] }
    }

    pub fn elements(&self) -> &[Self] {
        if let Self::List(elements) = self { elements } else { &[] }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.get_from(name, &mut 0)
    }

    /// Looks from `place` on, and leaves it where it found the member. Wide records mostly keep one order.
    pub fn get_from(&self, name: &str, place: &mut usize) -> Option<&Self> {
        let (members, start) = (self.members(), (*place).min(self.members().len()));
        *place = (start..members.len()).chain(0..start).find(|at| members[*at].0 == name)?;
        Some(&members[*place].1)
    }

    /// How many values it holds that are neither null, lists nor objects.
    pub fn scalars(&self) -> usize {
        match self {
            Self::Null => 0,
            Self::Bool(_) | Self::Number(_) | Self::Text(_) => 1,
            Self::List(elements) => elements.iter().map(Self::scalars).sum(),
            Self::Object(members) => members.iter().map(|(_, value)| value.scalars()).sum(),
        }
    }

    /// Equal values have the same.
    pub fn canonical(&self) -> String {
        match self {
            Self::Number(text) => Exact::of(text).to_string(),
            Self::List(elements) => format!("[{}]", Vec::from_iter(elements.iter().map(Self::canonical)).join(",")),
            Self::Object(members) => {
                let mut all =
                    Vec::from_iter(members.iter().map(|(name, it)| format!("{}:{}", quoted(name), it.canonical())));
                all.sort_unstable();
                format!("{{{}}}", all.join(","))
            }
            Self::Null | Self::Bool(_) | Self::Text(_) => self.to_string(),
        }
    }

    pub fn into_owned(self) -> Json<'static> {
        match self {
            Self::Null => Json::Null,
            Self::Bool(flag) => Json::Bool(flag),
            Self::Number(text) => Json::number(text),
            Self::Text(text) => Json::text(text),
            Self::List(elements) => Json::List(elements.into_iter().map(Self::into_owned).collect()),
            Self::Object(members) => Json::object(members.into_iter().map(|(name, it)| (name, it.into_owned()))),
        }
    }
}

impl<'b> PartialEq<Json<'b>> for Json<'_> {
    fn eq(&self, other: &Json<'b>) -> bool {
        match (self, other) {
            (Self::Null, Json::Null) => true,
            (Self::Bool(a), Json::Bool(b)) => a == b,
            (Self::Number(a), Json::Number(b)) => a == b || Exact::of(a) == Exact::of(b),
            (Self::Text(a), Json::Text(b)) => a == b,
            (Self::List(a), Json::List(b)) => a == b,
            (Self::Object(a), Json::Object(b)) => {
                a.len() == b.len() && a.iter().all(|(name, own)| other.get(name).is_some_and(|it| own == it))
            }
            _ => false,
        }
    }
}

/// As JSON without spaces.
impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(text) => f.write_str(text),
            Self::Text(text) => f.write_str(&quoted(text)),
            Self::List(elements) => write!(f, "[{}]", Vec::from_iter(elements.iter().map(Self::to_string)).join(",")),
            Self::Object(members) => {
                let each = members.iter().map(|(name, value)| format!("{}:{value}", quoted(name)));
                write!(f, "{{{}}}", Vec::from_iter(each).join(","))
            }
        }
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
