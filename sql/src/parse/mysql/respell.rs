//! Drops the words that change nothing here, and respells those that the shared grammar knows by another name.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::dialect::DIV;
use crate::catalog::INFORMATION_SCHEMA;
use crate::parse::travel::is;

/// Each with what stands for it.
const OPENINGS: [(&str, &str); 6] = [
    ("CREATE DATABASE", "CREATE SCHEMA"),
    ("DROP DATABASE", "DROP SCHEMA"),
    ("DROP TEMPORARY TABLE", "DROP TABLE"),
    ("START TRANSACTION WITH CONSISTENT SNAPSHOT", "START TRANSACTION"),
    ("DESCRIBE", "EXPLAIN"),
    ("DESC", "EXPLAIN"),
];
pub(super) const HINTS: [&str; 7] = [
    "HIGH_PRIORITY",
    "SQL_BIG_RESULT",
    "SQL_BUFFER_RESULT",
    "SQL_CACHE",
    "SQL_NO_CACHE",
    "SQL_SMALL_RESULT",
    "STRAIGHT_JOIN",
];
const IN_QUERIES: [&str; 7] = [
    "FROM DUAL",
    "CHARACTER SET utf8mb4",
    "CHARACTER SET utf8",
    "CHARSET utf8mb4",
    "COLLATE utf8mb4_bin",
    "COLLATE utf8mb4_0900_bin",
    "COLLATE utf8_bin",
];
const IN_DEFINITIONS: [&str; 4] =
    ["ENGINE = _", "DEFAULT CHARSET = utf8mb4", "DEFAULT CHARACTER SET utf8mb4", "COLLATE = utf8mb4_bin"];
/// An operand follows each.
const OPERATORS: [&str; 20] = [
    "AND", "BETWEEN", "BY", "CASE", "DISTINCT", "DIV", "ELSE", "HAVING", "INTERVAL", "LIKE", "MOD", "NOT", "ON", "OR",
    "SELECT", "THEN", "WHEN", "WHERE", "XOR", "FROM",
];

pub(super) fn respell(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let (mut respelled, mut rest) = (Vec::with_capacity(tokens.len()), tokens);
    if let Some((after, words)) = OPENINGS.iter().find_map(|(old, new)| Some((after(tokens, old)?, new))) {
        respelled.extend(words.split(' ').map(|word| TokenWithSpan::new(Token::make_keyword(word), tokens[0].span)));
        rest = after;
    }
    let opens_with = |words| after(tokens, words).is_some();
    let in_queries: &[_] = if opens_with("SET") { &[] } else { &IN_QUERIES };
    let in_definitions: &[_] = if opens_with("CREATE") { &IN_DEFINITIONS } else { &[] };
    while let Some((first, others)) = rest.split_first() {
        let is_word = matches!(first.token, Token::Word(_));
        let mut idle = in_definitions.iter().chain(in_queries).filter(|_| is_word);
        if let Some(after) = idle.find_map(|words| after(rest, words)) {
            rest = after;
            continue;
        }
        respelled.extend(spelling(first, others, &respelled).map(|token| TokenWithSpan::new(token, first.span)));
        rest = others;
    }
    respelled
}

fn spelling(token: &TokenWithSpan, after: &[TokenWithSpan], before: &[TokenWithSpan]) -> Option<Token> {
    let Token::Word(word) = &token.token else { return Some(token.token.clone()) };
    let follows = |words: &[&str]| before.last().is_some_and(|last| words.iter().any(|word| is(last, word)));
    let follows_operand = || match before.last().map(|last| &last.token) {
        Some(Token::Word(_)) => !follows(&OPERATORS),
        Some(Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::RParen) => true,
        _ => false,
    };
    // Only there can the name of a table be in any case.
    let is_information = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(INFORMATION_SCHEMA));
    let is_in_information = matches!(before, [.., schema, dot] if is_information(schema) && dot.token == Token::Period);
    Some(match word.keyword {
        _ if is_information(token) || is_in_information => Token::make_word(&word.value.to_lowercase(), Some('`')),
        _ if follows(&["SELECT", "DISTINCT"]) && HINTS.iter().any(|hint| is(token, hint)) => return None,
        _ if is(token, "_binary") && matches!(after.first()?.token, Token::HexStringLiteral(_)) => return None,
        Keyword::DIV => Token::CustomBinaryOperator(DIV.into()),
        Keyword::MOD if follows_operand() => Token::Mod,
        Keyword::DISTINCTROW => Token::make_keyword("DISTINCT"),
        Keyword::STRAIGHT_JOIN => Token::make_keyword("JOIN"),
        _ => token.token.clone(),
    })
}

/// What follows `words`, in which `_` is any one token.
fn after<'t>(tokens: &'t [TokenWithSpan], words: &str) -> Option<&'t [TokenWithSpan]> {
    words.split(' ').try_fold(tokens, |tokens, word| {
        let (first, rest) = tokens.split_first()?;
        (is(first, word) || word == "_" || word == "=" && first.token == Token::Eq).then_some(rest)
    })
}
