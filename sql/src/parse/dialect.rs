//! sqlparser's PostgreSQL dialect, with its faults of precedence mended and with optional `?` parameters.

use std::any::TypeId;

use sqlparser::ast::{Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::Placeholders;

#[derive(Debug, Default)]
pub(super) struct Postgres {
    pub placeholders: Placeholders,
    /// Whether the statement has a time travel clause. Reading those takes `at` and `before` away as aliases.
    pub travels: bool,
}

const BASE: PostgreSqlDialect = PostgreSqlDialect {};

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
    }

    /// The base dialect takes all of `b AND c` as the right side of `a IS DISTINCT FROM b AND c`.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        let node = if parser.parse_keywords(&[Keyword::IS, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[Keyword::IS, Keyword::NOT, Keyword::DISTINCT, Keyword::FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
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
