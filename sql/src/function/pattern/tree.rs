//! A regular expression as a tree, and its spelling in the syntax that RE2 and the `regex` crate share.

use std::fmt::{self, Display};

pub(super) enum Node {
    Set(Set),
    /// Matches no character. It is spelled as in RE2.
    Anchor(&'static str),
    Capture(Box<Node>),
    Sequence(Vec<Node>),
    Either(Vec<Node>),
    Repeat {
        body: Box<Node>,
        min: usize,
        max: Option<usize>,
        is_lazy: bool,
    },
}

pub(super) const END: &str = "$";
pub(super) const WORD_BOUNDARY: &str = r"\b";

impl Node {
    pub fn children(&self) -> &[Node] {
        match self {
            Self::Set(_) | Self::Anchor(_) => &[],
            Self::Capture(body) | Self::Repeat { body, .. } => std::slice::from_ref(body),
            Self::Sequence(nodes) | Self::Either(nodes) => nodes,
        }
    }

    pub fn contains(&self, test: fn(&Node) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.contains(test))
    }

    /// The fewest and the most characters that it matches.
    pub fn width(&self) -> (usize, usize) {
        let widths = self.children().iter().map(Self::width);
        match self {
            Self::Set(_) => (1, 1),
            Self::Repeat { body, min, max, .. } => {
                let (least, most) = body.width();
                (least.saturating_mul(*min), most.saturating_mul(max.unwrap_or(usize::MAX)))
            }
            Self::Either(_) => widths.fold((usize::MAX, 0), |a, b| (a.0.min(b.0), a.1.max(b.1))),
            _ => widths.fold((0, 0), |a, b| (b.0.saturating_add(a.0), b.1.saturating_add(a.1))),
        }
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(set) => set.fmt(f),
            Self::Anchor(anchor) => f.write_str(anchor),
            Self::Capture(body) => write!(f, "({body})"),
            Self::Sequence(nodes) => nodes.iter().try_for_each(|node| node.fmt(f)),
            Self::Either(nodes) => write!(f, "(?:{})", nodes.iter().map(Self::to_string).collect::<Vec<_>>().join("|")),
            Self::Repeat { body, min, max, is_lazy } => {
                let max = max.map(|max| max.to_string()).unwrap_or_default();
                write!(f, "(?:{body}){{{min},{max}}}{}", if *is_lazy { "?" } else { "" })
            }
        }
    }
}

/// Characters, as inclusive ranges.
#[derive(Clone, Default)]
pub(super) struct Set(pub Vec<(char, char)>);

impl Set {
    pub fn of(character: char) -> Self {
        Self(vec![(character, character)])
    }

    /// The classes of the C collation hold only ASCII.
    pub fn class(name: &str) -> Option<Self> {
        let bounds = match name {
            "alnum" => "09AZaz",
            "alpha" => "AZaz",
            "ascii" => "\0\x7f",
            "blank" => "\t\t  ",
            "cntrl" => "\0\x1f\x7f\u{9f}",
            "digit" => "09",
            "graph" => "!~",
            "lower" => "az",
            "print" => " ~",
            "punct" => "!/:@[`{~",
            "space" => "\t\r  ",
            "upper" => "AZ",
            "word" => "09AZ__az",
            "xdigit" => "09AFaf",
            _ => return None,
        };
        Some(Self(bounds.chars().step_by(2).zip(bounds.chars().skip(1).step_by(2)).collect()))
    }

    pub fn in_either_case(mut self) -> Self {
        let letters =
            ('a'..='z').flat_map(|lower| [(lower, lower.to_ascii_uppercase()), (lower.to_ascii_uppercase(), lower)]);
        let others: Vec<_> =
            letters.filter(|(letter, _)| self.meets(&Self::of(*letter))).map(|(_, other)| (other, other)).collect();
        self.0.extend(others);
        self
    }

    pub fn complement(mut self) -> Self {
        self.0.sort_unstable();
        let (mut gaps, mut next) = (Vec::new(), Some('\0'));
        for (first, last) in self.0 {
            let Some(start) = next else { break };
            gaps.extend((start..first).next_back().map(|end| (start, end)));
            next = (last..=char::MAX).nth(1).map(|after| after.max(start));
        }
        gaps.extend(next.map(|start| (start, char::MAX)));
        Self(gaps)
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.0.iter().any(|a| other.0.iter().any(|b| a.0 <= b.1 && b.0 <= a.1))
    }
}

impl Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spelled = |character: char| match character {
            _ if character.is_ascii_alphanumeric() => character.to_string(),
            _ => format!(r"\x{{{:x}}}", u32::from(character)),
        };
        let range = |&(first, last): &(char, char)| {
            if first == last { spelled(first) } else { format!("{}-{}", spelled(first), spelled(last)) }
        };
        match self.0[..] {
            [] => f.write_str(r"[^\x{0}-\x{10ffff}]"),
            [(first, last)] if first == last => f.write_str(&spelled(first)),
            _ => write!(f, "[{}]", self.0.iter().map(range).collect::<String>()),
        }
    }
}
