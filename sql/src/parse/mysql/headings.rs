//! MySQL names a column without an alias by the text that it was written with, which a syntax tree doesn't keep.

use std::collections::HashMap;

use sqlparser::ast::{self, Expr, SelectItem, Value};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::respell::HINTS;
use super::tokens::text_of;
use crate::parse::travel::is;

const MAX_CHARACTERS: usize = 256;
const AFTER_ITEMS: [&str; 12] =
    ["FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "UNION", "INTERSECT", "EXCEPT", "FOR", "INTO"];

/// The text of each item, by the place of its `SELECT`.
#[derive(Debug)]
pub(crate) struct Headings(HashMap<Location, Vec<String>>);

impl Headings {
    pub(super) fn of(tokens: &[TokenWithSpan], sql: &str) -> Self {
        let mut texts: HashMap<_, Vec<_>> = HashMap::new();
        // For each open parenthesis: the `SELECT` whose items are being read, and where the current one starts.
        let (mut list, mut outer) = (None::<(Location, usize)>, Vec::new());
        let end = TokenWithSpan::wrap(Token::RParen);
        for (index, token) in tokens.iter().chain([&end]).enumerate() {
            let is_any = |words: &[&str]| words.iter().any(|word| is(token, word));
            if let Some((select, start)) = list {
                let is_modifier = start == index && (is_any(&["ALL", "DISTINCT", "DISTINCTROW"]) || is_any(&HINTS));
                if matches!(token.token, Token::Comma | Token::RParen) || is_any(&AFTER_ITEMS) {
                    texts.entry(select).or_default().push(shortened(text_of(&tokens[start..index], sql)));
                    list = (token.token == Token::Comma).then_some((select, index + 1));
                } else if is_modifier {
                    list = Some((select, index + 1));
                }
            }
            match token.token {
                Token::LParen | Token::LBracket => outer.push(list.take()),
                Token::RParen | Token::RBracket => list = outer.pop().flatten(),
                _ if is(token, "SELECT") => list = Some((token.span.start, index + 1)),
                _ => {}
            }
        }
        Self(texts)
    }

    /// `None` for an item that isn't one expression.
    pub fn of_item<'s>(&self, select: &'s ast::Select, position: usize) -> Option<(String, &'s Expr)> {
        let expr = match select.projection.get(position)? {
            SelectItem::ExprWithAlias { expr, alias } => return Some((alias.value.clone(), expr)),
            SelectItem::UnnamedExpr(expr) => expr,
            _ => return None,
        };
        let mut bare = expr;
        while let Expr::Nested(inner) = bare {
            bare = inner;
        }
        let heading = match bare {
            Expr::Identifier(name) if name.quote_style.is_some() || !name.value.starts_with('@') => name.value.clone(),
            Expr::CompoundIdentifier(parts) => parts.last()?.value.clone(),
            Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => shortened(text),
            Expr::Value(ast::ValueWithSpan { value: Value::Null, .. }) => "NULL".into(),
            _ => self.0.get(&select.select_token.0.span.start)?.get(position)?.clone(),
        };
        Some((heading, expr))
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_CHARACTERS).collect()
}
