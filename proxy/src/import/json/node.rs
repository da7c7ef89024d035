//! A JSON value, with its numbers as they were written.

use std::fmt::{self, Display};

pub enum Node {
    Null,
    /// A number, `true` or `false`.
    Literal(String),
    String(String),
    Array(Vec<Node>),
    Object(Vec<Member>),
}

pub struct Member {
    pub key: String,
    pub line: u64,
    pub value: Node,
}

/// As JSON without spaces.
impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| serde_json::to_string(text).map_err(|_| fmt::Error);
        let comma = |index| if index == 0 { "" } else { "," };
        match self {
            Self::Null => f.write_str("null"),
            Self::Literal(text) => f.write_str(text),
            Self::String(text) => f.write_str(&quoted(text)?),
            Self::Array(elements) => {
                f.write_str("[")?;
                for (index, element) in elements.iter().enumerate() {
                    write!(f, "{}{element}", comma(index))?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (index, Member { key, value, .. }) in members.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(index), quoted(key)?)?;
                }
                f.write_str("}")
            }
        }
    }
}
