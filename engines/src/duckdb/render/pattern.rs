//! Regular expressions, which the binder has translated for RE2.

use icepilot_sql::{Pattern, PatternFunction};

use super::literal::quoted;
use super::{Arguments, strict};

pub(super) fn render(function: PatternFunction, pattern: &Pattern, arguments: &Arguments) -> Option<String> {
    use PatternFunction as F;
    let ([text, replacement, ..], regex) = (arguments.first(), quoted(pattern.re2()));
    // Unlike `regexp_extract`, this tells an empty match from none.
    let group = |group: usize| format!("regexp_extract_all({text}, {regex}, {group})[1]");
    let finds_each_once = !pattern.can_be_empty();
    Some(match function {
        _ if pattern.re2().contains('\0') => return None,
        F::Matches => format!("regexp_matches({text}, {regex})"),
        F::Substr => group(0),
        F::Substring => group(pattern.groups().min(1)),
        F::Match => {
            let groups: Vec<_> = (pattern.groups().min(1)..=pattern.groups()).map(group).collect();
            format!("CASE WHEN regexp_matches({text}, {regex}) THEN [{}] END", groups.join(", "))
        }
        F::Count if finds_each_once => format!("len(regexp_extract_all({text}, {regex}))"),
        F::Replace { all } if finds_each_once || !all => {
            let rewrite = match arguments.text(1) {
                Some(constant) => quoted(&rewrite(constant, pattern.groups())),
                None if arguments.exprs[1].as_literal().is_some() => replacement.into(),
                None => return None,
            };
            let options = if all { ", 'g'" } else { "" };
            strict(&arguments.sql[1..], &format!("regexp_replace({text}, {regex}, {rewrite}{options})"))
        }
        // It would anchor the pattern anew after each match.
        F::SplitToArray if finds_each_once && !looks_behind(pattern) => {
            format!("regexp_split_to_array({text}, {regex})")
        }
        F::Count | F::Replace { .. } | F::SplitToArray => return None,
    })
}

fn looks_behind(pattern: &Pattern) -> bool {
    let re2 = pattern.re2().replace("[^", "[");
    ["^", r"\A", r"\b", r"\B"].iter().any(|anchor| re2.contains(anchor))
}

/// RE2 calls the whole match `\0`, and takes neither a stray backslash nor a group that the pattern lacks.
fn rewrite(mut replacement: &str, groups: usize) -> String {
    let mut rewritten = String::new();
    while let Some((before, after)) = replacement.split_once('\\') {
        let (meant, length) = match after.bytes().next() {
            Some(digit @ b'1'..=b'9') if usize::from(digit - b'0') > groups => (String::new(), 1),
            Some(digit @ b'1'..=b'9') => (format!("\\{}", char::from(digit)), 1),
            Some(b'&') => (r"\0".into(), 1),
            other => (r"\\".into(), usize::from(other == Some(b'\\'))),
        };
        rewritten.extend([before, &meant]);
        replacement = &after[length..];
    }
    rewritten + replacement
}
