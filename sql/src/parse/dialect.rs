//! sqlparser's PostgreSQL dialect, with its faults of precedence mended and with optional `?` parameters.

use std::any::TypeId;

use sqlparser::ast::{Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::{Keyword, RESERVED_FOR_TABLE_ALIAS};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Placeholders;
use super::depth::{self, Effort};

#[derive(Debug, Default)]
pub(super) struct Postgres {
    pub placeholders: Placeholders,
    /// Whether the statement has a time travel clause. Reading those takes `at` and `before` away as aliases.
    pub travels: bool,
    pub effort: Effort,
}

const BASE: PostgreSqlDialect = PostgreSqlDialect {};
/// Stands before an operator that was written with `OPERATOR()`, to give it the precedence that all those have.
const OPERATOR_MARK: &str = "OPERATOR";

macro_rules! as_in_base {
    ($($method:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $method(&self, $($argument: $kind),*) -> $result {
            BASE.$method($($argument),*)
        })*
    };
}

impl Dialect for Postgres {
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    /// The base dialect reads `-2 ^ 2` as `-(2 ^ 2)`.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let negate = |operand| Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(operand) };
        parser
            .consume_token(&Token::Minus)
            .then(|| parser.parse_subexpr(BASE.prec_value(Precedence::Caret)).map(negate))
            .or_else(|| self.effort.operand(parser))
    }

    /// The base dialect takes all of `b AND c` as the right side of `a IS DISTINCT FROM b AND c`.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        if matches!(&parser.peek_token_ref().token, Token::CustomBinaryOperator(mark) if mark == OPERATOR_MARK) {
            parser.advance_token();
            return None;
        }
        let node = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        if !depth::is_shallow(left) {
            return Some(Err(self.effort.exhaust()));
        }
        let right = parser.parse_subexpr(precedence);
        // As in PostgreSQL it doesn't chain, which also bounds the copying of `left`.
        if parser.peek_keyword(Keyword::IS) {
            return Some(parser.expected("parentheses around IS DISTINCT FROM", parser.peek_token()));
        }
        Some(right.map(|right| node(Box::new(left.clone()), Box::new(right))))
    }

    fn is_custom_operator_part(&self, character: char) -> bool {
        BASE.is_custom_operator_part(character) && (character != '?' || self.placeholders == Placeholders::Numbered)
    }

    fn is_select_item_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        BASE.is_select_item_alias(explicit, keyword, parser) || is_plain_alias(keyword, parser)
    }

    fn is_table_factor_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        BASE.is_table_factor_alias(explicit, keyword, parser) || is_plain_alias(keyword, parser)
    }

    fn supports_table_versioning(&self) -> bool {
        self.travels
    }

    /// Its operators would take `?`, and its type names would take columns called `line` or `path`.
    fn supports_geometric_types(&self) -> bool {
        false
    }

    /// These two read `STRUCT<a int>` and `MAP<text, int>` as types.
    fn supports_struct_literal(&self) -> bool {
        true
    }

    fn supports_map_literal_with_angle_brackets(&self) -> bool {
        true
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        keyword != Keyword::STRUCT && BASE.is_reserved_for_identifier(keyword)
    }

    /// It would parse every argument twice, which for nested calls takes exponential time.
    fn supports_named_fn_args_with_expr_name(&self) -> bool {
        false
    }

    fn supports_long_type_as_bigint(&self) -> bool {
        true
    }

    as_in_base! {
        identifier_quote_style(identifier: &str) -> Option<char>;
        is_delimited_identifier_start(character: char) -> bool;
        is_identifier_start(character: char) -> bool;
        is_identifier_part(character: char) -> bool;

        get_next_precedence(parser: &Parser) -> Option<Result<u8, ParserError>>;
        prec_value(precedence: Precedence) -> u8;
        allow_extract_custom() -> bool;
        allow_extract_single_quotes() -> bool;
        supports_alter_column_type_using() -> bool;
        supports_array_typedef_with_brackets() -> bool;
        supports_bitwise_shift_operators() -> bool;
        supports_comma_separated_trim() -> bool;
        supports_comment_on() -> bool;
        supports_create_index_with_clause() -> bool;
        supports_create_table_like_parenthesized() -> bool;
        supports_empty_projections() -> bool;
        supports_explain_with_utility_options() -> bool;
        supports_filter_during_aggregation() -> bool;
        supports_group_by_expr() -> bool;
        supports_insert_table_alias() -> bool;
        supports_interval_options() -> bool;
        supports_listen_notify() -> bool;
        supports_load_extension() -> bool;

        supports_nested_comments() -> bool;
        supports_notnull_operator() -> bool;
        supports_set_names() -> bool;
        supports_string_escape_constant() -> bool;
        supports_unicode_string_literal() -> bool;
    }
}

/// Drops the collations that are the only one there is, and unwraps the operator in `OPERATOR(pg_catalog.~)`.
pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut respelled, mut rest) = (Vec::with_capacity(tokens.len()), &tokens[..]);
    while let Some((first, after)) = rest.split_first() {
        rest = match &first.token {
            Token::Word(word)
                if word.keyword == Keyword::COLLATE
                    && let Some(after) = after_collation(after) =>
            {
                after
            }
            Token::Word(word)
                if word.keyword == Keyword::OPERATOR
                    && let Some((operator, after)) = wrapped(after) =>
            {
                let mark = Token::CustomBinaryOperator(OPERATOR_MARK.into());
                respelled.extend([TokenWithSpan::new(mark, first.span), operator.clone()]);
                after
            }
            // sqlparser wants `trim(LEADING FROM s)` to say what is trimmed.
            Token::Word(word)
                if matches!(word.keyword, Keyword::LEADING | Keyword::TRAILING | Keyword::BOTH)
                    && next(after).is_some_and(|(next, _)| is_name(&next.token, "from"))
                    && is_in_trim(&respelled) =>
            {
                respelled
                    .extend([first.clone(), TokenWithSpan::new(Token::SingleQuotedString(" ".into()), first.span)]);
                after
            }
            _ => {
                respelled.push(first.clone());
                after
            }
        };
    }
    respelled
}

fn is_in_trim(before: &[TokenWithSpan]) -> bool {
    let mut before =
        before.iter().rev().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_)));
    before.next() == Some(&Token::LParen) && before.next().is_some_and(|name| is_name(name, "trim"))
}

fn after_collation(tokens: &[TokenWithSpan]) -> Option<&[TokenWithSpan]> {
    let (name, after) = next(after_schema(tokens))?;
    ["C", "POSIX", "default", "ucs_basic"].iter().any(|known| is_name(&name.token, known)).then_some(after)
}

/// The operator in `(pg_catalog.~)`, and what follows.
fn wrapped(tokens: &[TokenWithSpan]) -> Option<(&TokenWithSpan, &[TokenWithSpan])> {
    let (operator, after) = next(after_schema(after_token(tokens, &Token::LParen)?))?;
    let is_signs = operator.token.to_string().chars().all(|sign| BASE.is_custom_operator_part(sign));
    Some((operator, after_token(after, &Token::RParen).filter(|_| is_signs)?))
}

fn after_schema(tokens: &[TokenWithSpan]) -> &[TokenWithSpan] {
    let schema = next(tokens).filter(|(schema, _)| is_name(&schema.token, "pg_catalog"));
    schema.and_then(|(_, after)| after_token(after, &Token::Period)).unwrap_or(tokens)
}

fn after_token<'t>(tokens: &'t [TokenWithSpan], wanted: &Token) -> Option<&'t [TokenWithSpan]> {
    next(tokens).filter(|(first, _)| first.token == *wanted).map(|(_, after)| after)
}

fn next(tokens: &[TokenWithSpan]) -> Option<(&TokenWithSpan, &[TokenWithSpan])> {
    tokens[tokens.iter().position(|token| !matches!(token.token, Token::Whitespace(_)))?..].split_first()
}

fn is_name(token: &Token, name: &str) -> bool {
    match token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_ascii_lowercase() == name,
        Token::Word(word) => word.value == name,
        _ => false,
    }
}

/// Whether a word that other dialects reserve stands where only an alias can.
fn is_plain_alias(keyword: &Keyword, parser: &Parser) -> bool {
    use Keyword as K;
    let is_free = matches!(
        keyword,
        K::CLUSTER | K::EXCLUDE | K::EXPLAIN | K::FORMAT | K::GLOBAL | K::OUTPUT | K::PARTITION | K::SAMPLE
    ) || matches!(keyword, K::SETTINGS | K::SORT | K::START | K::TOP | K::VIEW);
    is_free
        && match &parser.peek_token_ref().token {
            Token::Word(word) => word.keyword == K::FROM || RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword),
            other => matches!(other, Token::Comma | Token::RParen | Token::EOF),
        }
}
