//! Regular expressions, from RE2's syntax to Java's. Of the matches at one place, both prefer the same.

use icepilot_sql::{Pattern, PatternFunction};

use super::literal::{array, quoted};
use super::{Arguments, bind};
use crate::render::template::{self, Piece};

const WORD: &str = "[0-9A-Z_a-z]";

pub(super) fn render(function: PatternFunction, pattern: &Pattern, arguments: &Arguments) -> Option<String> {
    use PatternFunction as F;
    let ([text, ..], java) = (arguments.first(), translated(pattern.re2())?);
    let (regex, first_group) = (quoted(&java), pattern.groups().min(1));
    let group = |text: &str, group: usize| format!("regexp_extract({text}, {regex}, {group})");
    Some(match function {
        F::Matches => format!("regexp_like({text}, {regex})"),
        F::Substr => group(text, 0),
        F::Substring => group(text, first_group),
        F::Match => bind("searched", [text], |[text]| {
            let groups: Vec<_> = (first_group..=pattern.groups()).map(|number| group(text, number)).collect();
            format!("if(regexp_like({text}, {regex}), {})", array(&groups))
        }),
        F::Count => format!("regexp_count({text}, {regex})"),
        F::SplitToArray if pattern.can_be_empty() => return None,
        F::SplitToArray => format!("regexp_split({text}, {regex})"),
        F::Replace { all: true } => {
            format!("regexp_replace({text}, {regex}, {})", quoted(&replacement(arguments.text(1)?, pattern, 0)))
        }
        // Its own replaces them all, so the pattern is made to match only once.
        F::Replace { all: false } => {
            let (once, kept) = (format!(r"\A((?s:.*?))({java})"), replacement(arguments.text(1)?, pattern, 2));
            format!("regexp_replace({text}, {}, {})", quoted(&once), quoted(&format!("$1{kept}")))
        }
    })
}

/// The binder escapes every character but ASCII letters and digits, so each symbol here is an operator.
fn translated(re2: &str) -> Option<String> {
    let boundary = format!("(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))");
    let anchored = re2.replace('$', r"\z").replace('^', r"\A").replace(r"[\A", "[^").replace(r"\b", &boundary);
    let anchored = anchored.replace(r"(?m:\A)", r"(?<![^\n])").replace(r"(?m:\z)", r"(?![^\n])");
    let mut pieces = anchored.split(r"\x{");
    let mut java = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_once('}')?;
        match char::from_u32(u32::from_str_radix(digits, 16).ok()?)? {
            character if character.is_ascii() => java += &format!(r"\x{:02x}", u32::from(character)),
            character => java.push(character),
        }
        java += rest;
    }
    Some(java)
}

/// For `pattern` as group `whole` of a larger one. A digit is escaped, or it would lengthen the number before it.
fn replacement(text: &str, pattern: &Pattern, whole: usize) -> String {
    let spelled = |piece| match piece {
        Piece::Group(group) => format!("${}", whole + group),
        Piece::Character(special @ ('$' | '\\' | '0'..='9')) => format!(r"\{special}"),
        Piece::Character(character) => character.into(),
    };
    template::replacement(text, pattern.groups()).into_iter().map(spelled).collect()
}
