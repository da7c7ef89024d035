//! Regular expressions. A pattern is a constant, translated and compiled once when its query is bound.

mod preference;
mod syntax;
mod tree;

use std::fmt;
use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use icepilot_types::QueryError;
use regex::{Match, Regex};

use super::rows::{Rows, Values, check_growth};
use crate::error::unsupported;

/// Each takes the text to search as its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PatternFunction {
    Matches,
    /// The first group, or the whole match of a pattern without groups.
    Substring,
    /// With a replacement, in which `\1` to `\9` are groups, `\&` is the match and `\\` a backslash.
    Replace {
        all: bool,
    },
    /// All groups, or the whole match of a pattern without groups, as an array.
    Match,
    Count,
    /// The whole match.
    Substr,
    SplitToArray,
}

#[derive(Clone)]
pub struct Pattern {
    re2: String,
    regex: Regex,
    can_be_empty: bool,
}

impl Pattern {
    /// Refuses a pattern with which `function` could differ from PostgreSQL's.
    pub(crate) fn new(function: PatternFunction, pattern: &str, flags: &str) -> Result<Self, QueryError> {
        let tree = syntax::parse(pattern, flags)?;
        if function != PatternFunction::Matches && !preference::agrees_with_posix(&tree) {
            return Err(unsupported(format_args!("choosing among the matches of \"{pattern}\"")).with_hint(
                "Put longer alternatives first, end the pattern with $, and don't mix greedy with lazy quantifiers.",
            ));
        }
        let re2 = tree.to_string();
        let regex = Regex::new(&re2.replace(tree::WORD_BOUNDARY, r"(?-u:\b)"))
            .map_err(|_| syntax::invalid("regular expression is too complex"))?;
        Ok(Self { re2, regex, can_be_empty: tree.width().0 == 0 })
    }

    pub(crate) fn similar(pattern: &str, escape: &str) -> Result<Self, QueryError> {
        Self::new(PatternFunction::Matches, &syntax::of_similar(pattern, escape)?, "")
    }

    /// In [RE2's syntax](https://github.com/google/re2/wiki/Syntax), needing no flags.
    pub fn re2(&self) -> &str {
        &self.re2
    }

    pub fn groups(&self) -> usize {
        self.regex.captures_len() - 1
    }

    /// Engines differ on an empty match right after another, which PostgreSQL counts.
    pub fn can_be_empty(&self) -> bool {
        self.can_be_empty
    }

    pub(super) fn evaluate(&self, function: PatternFunction, arguments: &[ArrayRef]) -> Values {
        // A clone has its own scratch space, so threads don't contend for it.
        let (rows, regex) = (Rows::strict(arguments), self.regex.clone());
        let first_group = self.groups().min(1);
        match function {
            PatternFunction::Matches => rows.booleans(|row| Ok(Some(regex.is_match(row.text(0))))),
            PatternFunction::Substr => rows.texts(|row| Ok(regex.find(row.text(0)).map(|found| found.as_str()))),
            PatternFunction::Substring => rows.texts(|row| {
                Ok(regex.captures(row.text(0)).and_then(|groups| Some(groups.get(first_group)?.as_str())))
            }),
            PatternFunction::Match => rows.text_arrays(|row| {
                let groups = regex.captures(row.text(0));
                Ok(groups.map(|groups| groups.iter().skip(first_group).map(|group| Some(group?.as_str())).collect()))
            }),
            PatternFunction::Count => rows.integers(|row| Ok(Some(matches(&regex, row.text(0)).count() as i32))),
            PatternFunction::SplitToArray => rows.text_arrays(|row| Ok(Some(split(&regex, row.text(0))))),
            PatternFunction::Replace { all } => {
                rows.texts(|row| replace(&regex, row.text(0), row.text(1), all).map(Some))
            }
        }
    }
}

fn matches<'t>(regex: &Regex, text: &'t str) -> impl Iterator<Item = Match<'t>> {
    std::iter::successors(regex.find(text), move |last| {
        let skipped = if last.is_empty() { text[last.end()..].chars().next()?.len_utf8() } else { 0 };
        regex.find_at(text, last.end() + skipped)
    })
}

/// An empty match splits nothing at either end of the text, or right after another match.
fn split<'t>(regex: &Regex, text: &'t str) -> Vec<Option<&'t str>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in matches(regex, text) {
        if found.start() < text.len() && found.end() > start {
            parts.push(Some(&text[start..found.start()]));
            start = found.end();
        }
    }
    parts.push(Some(&text[start..]));
    parts
}

fn replace(regex: &Regex, text: &str, replacement: &str, all: bool) -> Result<String, QueryError> {
    let (mut replaced, mut copied) = (String::new(), 0);
    for found in matches(regex, text).take(if all { usize::MAX } else { 1 }) {
        replaced.push_str(&text[copied..found.start()]);
        copied = found.end();
        let (mut rest, mut groups) = (replacement, None);
        while let Some((before, after)) = rest.split_once('\\') {
            let (meant, length) = match after.bytes().next() {
                Some(digit @ b'1'..=b'9') => {
                    let groups = groups.get_or_insert_with(|| regex.captures_at(text, found.start()));
                    let group = groups.as_ref().and_then(|groups| groups.get((digit - b'0').into()));
                    (group.map_or("", |group| group.as_str()), 1)
                }
                Some(b'&') => (found.as_str(), 1),
                other => ("\\", usize::from(other == Some(b'\\'))),
            };
            replaced.extend([before, meant]);
            rest = &after[length..];
            check_growth("regexp_replace", replaced.len().saturating_sub(text.len()))?;
        }
        replaced.push_str(rest);
        check_growth("regexp_replace", replaced.len().saturating_sub(text.len()))?;
    }
    Ok(replaced + &text[copied..])
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.re2.fmt(f)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.re2 == other.re2
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.re2.hash(state);
    }
}
