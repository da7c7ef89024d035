//! Regular expressions, from the binder's spelling for RE2 to Java's.

use icepilot_sql::{Pattern, PatternFunction};

use super::{Arguments, quoted, with};
use crate::render::template::{Piece, replacement};

const WORD: &str = "[0-9A-Z_a-z]";

/// Java backtracks, so it takes exponential time or all of its stack over some patterns. Those are declined.
pub(super) fn render(function: PatternFunction, pattern: &Pattern, arguments: &Arguments) -> Option<String> {
    use PatternFunction as F;
    let (java, text) = (Java::of(pattern.re2())?, arguments.first()[0]);
    let (regex, first_group) = (quoted(&java.text), pattern.groups().min(1));
    // After an empty match it would go on in the middle of a surrogate pair.
    let finds_each_once = !pattern.can_be_empty();
    Some(match function {
        F::Matches => format!("regexp_like({text}, {regex})"),
        F::Count if finds_each_once => format!("regexp_count({text}, {regex})"),
        F::SplitToArray if finds_each_once => format!("split({text}, {regex})"),
        F::Substr => with("text", [text], |[text]| java.group(text, 0)),
        _ if java.repeats_a_group => return None,
        F::Substring => with("text", [text], |[text]| java.group(text, first_group)),
        F::Match => with("text", [text], |[text]| {
            let groups: Vec<_> = (first_group..=pattern.groups()).map(|group| java.group(text, group)).collect();
            format!("CASE WHEN regexp_like({text}, {regex}) THEN array({}) END", groups.join(", "))
        }),
        F::Replace { all: true } if finds_each_once => {
            format!("regexp_replace({text}, {regex}, {})", quoted(&rewrite(arguments.text(1)?, pattern.groups(), 0)))
        }
        F::Replace { all: false } => {
            let first = quoted(&format!(r"\A((?s:.*?))({})", java.text));
            let replacement = quoted(&format!("$1{}", rewrite(arguments.text(1)?, pattern.groups(), 2)));
            format!("regexp_replace({text}, {first}, {replacement})")
        }
        F::Count | F::SplitToArray | F::Replace { all: true } => return None,
    })
}

#[derive(Default)]
struct Java {
    text: String,
    /// Where the body of each capturing group begins.
    groups: Vec<usize>,
    /// Java then keeps what the group took in a round that it has given back.
    repeats_a_group: bool,
}

#[derive(Clone, Copy, Default)]
struct Contents {
    has_choice: bool,
    has_group: bool,
}

impl Java {
    /// In the binder's spelling a character that isn't syntax is a letter, a digit or `\x{…}`, and each quantifier is
    /// a `{min,max}` after a group.
    fn of(mut rest: &str) -> Option<Self> {
        let boundary = format!("(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))");
        let anchors = [("(?m:^)", r"(?<![^\n])"), ("(?m:$)", r"(?![^\n])"), ("$", r"\z"), (r"\b", &boundary)];
        let (mut java, mut open, mut closed) = (Self::default(), vec![Contents::default()], Contents::default());
        while let Some(first) = rest.chars().next() {
            if let Some((anchor, spelled)) = anchors.iter().find(|(anchor, _)| rest.starts_with(anchor)) {
                java.text += spelled;
                rest = &rest[anchor.len()..];
                continue;
            }
            let length = match first {
                '\\' | '{' => rest.find('}')? + 1,
                '[' => rest.find(']')? + 1,
                _ => first.len_utf8(),
            };
            let (token, after) = rest.split_at(length);
            match first {
                '(' => {
                    let has_group = !after.starts_with('?');
                    java.groups.extend(has_group.then_some(java.text.len() + 1));
                    open.push(Contents { has_choice: false, has_group });
                }
                ')' => {
                    closed = open.pop()?;
                    open.last_mut()?.has_choice |= closed.has_choice;
                    open.last_mut()?.has_group |= closed.has_group;
                }
                '|' => open.last_mut()?.has_choice = true,
                '{' => {
                    let (min, max) = token[1..length - 1].split_once(',')?;
                    if closed.has_choice && !max.parse().is_ok_and(|max: u8| max <= 4) {
                        return None;
                    }
                    java.repeats_a_group |= closed.has_group && token != "{0,1}";
                    open.last_mut()?.has_choice |= min != max;
                }
                _ => {}
            }
            java.text += if token == "{0,1}" { "?" } else { token };
            rest = after;
        }
        Some(java)
    }

    /// Spark gives a group that took no part as empty. A back reference to a mark within the group tells the two apart.
    fn group(&self, text: &str, group: usize) -> String {
        let test = match group.checked_sub(1).and_then(|index| self.groups.get(index)) {
            Some(&at) => format!(r"\A(?>(?s:.*?){}(?<mark>){})\k<mark>", &self.text[..at], &self.text[at..]),
            None => self.text.clone(),
        };
        let (test, regex) = (quoted(&test), quoted(&self.text));
        format!("CASE WHEN regexp_like({text}, {test}) THEN regexp_extract({text}, {regex}, {group}) END")
    }
}

/// In Java's syntax, where the match is the group `whole`. Each character is escaped, so no digit extends a number.
fn rewrite(text: &str, groups: usize, whole: usize) -> String {
    let spelled = |piece| match piece {
        Piece::Character(character) => format!("\\{character}"),
        Piece::Group(group) => format!("${}", whole + group),
    };
    replacement(text, groups).into_iter().map(spelled).collect()
}
