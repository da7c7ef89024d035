//! What sqlparser is to read of MySQL, with <https://dev.mysql.com/doc/refman/8.0/en/operator-precedence.html>.

use std::any::TypeId;

use sqlparser::ast::{Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, MySqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::parse::depth::Effort;

/// Two operators that are custom ones to sqlparser. Its own `DIV` takes all that follows as the divisor.
pub(super) const DIV: &str = "DIV";
pub(crate) const CONCATENATE: &str = "||";
const BASE: MySqlDialect = MySqlDialect {};
const UNARY: u8 = 47;

#[derive(Debug)]
pub(super) struct Mysql {
    /// Whether the statement has a time travel clause.
    pub travels: bool,
    pub effort: Effort,
}

impl Dialect for Mysql {
    fn dialect(&self) -> TypeId {
        TypeId::of::<MySqlDialect>()
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        // Text is compared byte by byte in any case.
        while parser.parse_keyword(Keyword::BINARY) {}
        let op = match parser.peek_token_ref().token {
            Token::Minus => UnaryOperator::Minus,
            Token::Tilde => UnaryOperator::BitwiseNot,
            Token::ExclamationMark => UnaryOperator::Not,
            _ => return self.effort.operand(parser),
        };
        parser.advance_token();
        Some(parser.parse_subexpr(UNARY).map(|operand| Expr::UnaryOp { op, expr: operand.into() }))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(match &parser.peek_token_ref().token {
            Token::Arrow | Token::LongArrow => UNARY + 1,
            Token::CustomBinaryOperator(name) if name == CONCATENATE => UNARY - 1,
            Token::Caret => UNARY - 2,
            Token::CustomBinaryOperator(_) => self.prec_value(Precedence::MulDivModOp),
            Token::Tilde | Token::ExclamationMark => self.prec_unknown(),
            _ => return None,
        }))
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Xor => BASE.prec_value(Precedence::Or) + 1,
            // That of the shifts.
            Precedence::Caret => BASE.prec_value(Precedence::PlusMinus) - 1,
            Precedence::Like | Precedence::Is => BASE.prec_value(Precedence::Eq),
            other => BASE.prec_value(other),
        }
    }

    fn is_identifier_start(&self, character: char) -> bool {
        BASE.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        BASE.is_identifier_part(character)
    }

    fn is_table_factor_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        BASE.is_table_factor_alias(explicit, keyword, parser)
    }

    fn supports_table_versioning(&self) -> bool {
        self.travels
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn require_interval_qualifier(&self) -> bool {
        true
    }

    fn supports_bitwise_shift_operators(&self) -> bool {
        true
    }

    fn supports_cross_join_constraint(&self) -> bool {
        true
    }

    fn supports_data_type_signed_suffix(&self) -> bool {
        true
    }

    fn supports_group_by_with_modifier(&self) -> bool {
        true
    }

    fn supports_limit_comma(&self) -> bool {
        true
    }

    fn supports_table_hints(&self) -> bool {
        true
    }
}
