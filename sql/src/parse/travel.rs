//! Time travel clauses. sqlparser knows few of their spellings, so each is turned into one that it can read.

use sqlparser::ast;
use sqlparser::tokenizer::{Token, TokenWithSpan};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Travel<'a> {
    /// A snapshot's id, or the name of a branch or a tag.
    Version(&'a ast::Expr),
    Time(&'a ast::Expr),
}

impl<'a> Travel<'a> {
    pub fn of(clause: &'a ast::TableVersion) -> Option<Self> {
        match clause {
            // Its own `VERSION AS OF` takes only numbers.
            ast::TableVersion::ForSystemTimeAsOf(version) => Some(Self::Version(version)),
            ast::TableVersion::TimestampAsOf(time) => Some(Self::Time(time)),
            _ => None,
        }
    }
}

pub(super) fn is(token: &TokenWithSpan, wanted: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
}

/// Respells `[FOR] {VERSION | SYSTEM_VERSION | TIMESTAMP | SYSTEM_TIME} AS OF`, and says whether there was any.
pub(super) fn respell(tokens: &mut Vec<TokenWithSpan>) -> bool {
    if !tokens.iter().any(|token| is(token, "OF")) {
        return false;
    }
    let mut words = std::mem::take(tokens);
    words.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut has_any = false;
    for (at, word) in words.iter().enumerate() {
        let stand_in: &[&str] = match &words[at + 1..] {
            [first, second, _, ..] if is(first, "AS") && is(second, "OF") => match word {
                _ if is(word, "VERSION") || is(word, "SYSTEM_VERSION") => &["FOR", "SYSTEM_TIME"],
                _ if is(word, "TIMESTAMP") || is(word, "SYSTEM_TIME") => &["TIMESTAMP"],
                _ => &[],
            },
            _ => &[],
        };
        if stand_in.is_empty() {
            tokens.push(word.clone());
            continue;
        }
        tokens.pop_if(|last| is(last, "FOR"));
        tokens.extend(stand_in.iter().map(|keyword| TokenWithSpan::new(Token::make_keyword(keyword), word.span)));
        has_any = true;
    }
    has_any
}
