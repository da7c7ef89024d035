//! Keeps a statement from exhausting the stack, or the parser's time.
//!
//! sqlparser limits only some of its own recursion, builds chains of any length, and tries readings in turn. So tokens
//! are measured before it sees them, and trees before anything walks or copies them.

use std::cell::Cell;
use std::ops::ControlFlow;

use icepilot_types::{QueryError, SqlState};
use sqlparser::ast::{self, BinaryOperator, VisitMut, VisitorMut};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Offsets;

pub(super) const MAX_NESTING: usize = 100;
pub(crate) const MAX_DEPTH: usize = 400;
/// Each space is one too.
pub(super) const MAX_TOKENS: usize = 2_000_000;
const PIECE_BYTES: usize = 256 << 10;
/// A tree that is too deep must still be dropped, which recurses.
const MAX_CHAIN_TOKENS: usize = 100_000;
const MAX_SET_OPERATIONS: usize = 2_000;
const MAX_SUBSCRIPTS: usize = 32;
/// A subquery in `FROM` is read once for each parenthesis that opens right before it.
const MAX_READINGS: usize = 1024;
const SPARE_ATTEMPTS: usize = 10_000;
const ATTEMPTS_PER_TOKEN: usize = 8;
/// More than the height of any balanced tree, which is thus left as it is.
const LONGEST_UNBALANCED: usize = 20;

/// What a pair of brackets holds so far.
#[derive(Clone, Copy, Default)]
struct Level {
    /// Those of a type, as in `MAP<text, int>`, or else a comparison that looks like them.
    is_angled: bool,
    readings: usize,
    /// How many pairs of square brackets end right before it.
    subscripts: usize,
    item_tokens: usize,
    longest_item_tokens: usize,
}

/// A token takes some 90 bytes, and sqlparser can't be told to stop. So those of a long text are first counted in pieces.
pub(super) fn check_text(dialect: &dyn Dialect, mut text: &str) -> Result<(), QueryError> {
    let (mut counted, mut length, mut tokens) = (0, PIECE_BYTES, Vec::new());
    while counted + text.len() > MAX_TOKENS {
        let piece = &text[..text.floor_char_boundary(length)];
        tokens.clear();
        // An error is either from the cut, or found again when the whole text is read.
        let _ = Tokenizer::new(dialect, piece).tokenize_with_location_into_buf(&mut tokens);
        within(counted + tokens.len(), MAX_TOKENS, "tokens and spaces")?;
        if piece.len() == text.len() {
            break;
        }
        // The last one may have been cut short.
        tokens.pop();
        let read = tokens.last().map_or(0, |last| Offsets::new(piece).of(last.span.end));
        length = if read == 0 { length + length.min(MAX_TOKENS) } else { PIECE_BYTES };
        (counted, text) = (counted + tokens.len(), &text[read..]);
    }
    Ok(())
}

pub(super) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<(), QueryError> {
    let tokens = || tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_)));
    let combines = |token: &&Token| is(token, &[Keyword::UNION, Keyword::INTERSECT, Keyword::EXCEPT, Keyword::MINUS]);
    within(tokens().filter(combines).count(), MAX_SET_OPERATIONS, "set operations")?;

    let (mut level, mut outer) = (Level { readings: 1, ..Level::default() }, Vec::<Level>::new());
    let (mut previous, mut parentheses, mut subscripts) = (&Token::EOF, 0_usize, 0);
    for token in tokens() {
        let is_angled = *token == Token::Lt && is(previous, &[Keyword::ARRAY, Keyword::MAP, Keyword::STRUCT]);
        let closed = match token {
            Token::RParen | Token::RBracket | Token::RBrace => 1 + angled(&level, &outer),
            Token::Gt => angled(&level, &outer).min(1),
            Token::ShiftRight => angled(&level, &outer).min(2),
            _ => 0,
        };
        if is_angled || matches!(token, Token::LParen | Token::LBracket | Token::LBrace) {
            outer.push(level);
            level = Level { is_angled, readings: level.readings, subscripts, ..Level::default() };
        } else if *token == Token::Comma {
            level.longest_item_tokens = level.longest_item_tokens.max(std::mem::take(&mut level.item_tokens));
        } else if is(token, &[Keyword::SELECT, Keyword::WITH, Keyword::VALUES]) {
            level.readings *= parentheses.max(1);
        }
        subscripts = if *token == Token::RBracket { level.subscripts + 1 } else { 0 };
        for around in outer.split_off(outer.len().saturating_sub(closed)).into_iter().rev() {
            level =
                Level { item_tokens: around.item_tokens + level.item_tokens.max(level.longest_item_tokens), ..around };
        }
        level.item_tokens += 1;
        (previous, parentheses) = (token, if *token == Token::LParen { parentheses + 1 } else { 0 });
        within(level.item_tokens, MAX_CHAIN_TOKENS, "tokens outside of lists")?;
        within(subscripts, MAX_SUBSCRIPTS, "subscripts in a row")?;
        if outer.len() > MAX_NESTING || level.readings > MAX_READINGS {
            return Err(too_nested());
        }
    }
    Ok(())
}

fn angled(level: &Level, outer: &[Level]) -> usize {
    std::iter::once(level).chain(outer.iter().rev()).take_while(|level| level.is_angled).count()
}

fn is(token: &Token, keywords: &[Keyword]) -> bool {
    matches!(token, Token::Word(word) if keywords.contains(&word.keyword))
}

pub(super) fn within(count: usize, limit: usize, things: &str) -> Result<(), QueryError> {
    if count > limit {
        return Err(SqlState::StatementTooComplex.error(format!("statement has over {limit} {things}")));
    }
    Ok(())
}

pub(super) fn too_nested() -> QueryError {
    SqlState::StatementTooComplex.error("statement is nested too deeply to be parsed").with_hint(format!(
        "The limit is {MAX_NESTING} levels, and less around a syntax error or in doubled parentheses."
    ))
}

pub(crate) fn too_deep() -> QueryError {
    SqlState::StatementTooComplex.error(format!("statement is nested over {MAX_DEPTH} levels deep"))
}

/// The parser's work on the operands of one statement. Each level of `CAST(CAST(…` doubles it, if it fails inside.
#[derive(Debug, Default)]
pub(super) struct Effort {
    attempts: Cell<usize>,
    furthest_token: Cell<usize>,
    nesting: Cell<usize>,
    is_delegating: Cell<bool>,
    /// The parser ignores some errors, and would go on to another reading.
    is_exhausted: Cell<bool>,
}

impl Effort {
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted.get()
    }

    pub fn exhaust(&self) -> ParserError {
        self.is_exhausted.set(true);
        ParserError::RecursionLimitExceeded
    }

    /// For a dialect's `parse_prefix`. The parser asks the dialect again from here, and must then get `None`.
    pub fn operand(&self, parser: &mut Parser) -> Option<Result<ast::Expr, ParserError>> {
        if self.is_delegating.replace(false) {
            return None;
        }
        self.attempts.update(|attempts| attempts + 1);
        self.furthest_token.update(|furthest| furthest.max(parser.index()));
        let allowed = SPARE_ATTEMPTS + ATTEMPTS_PER_TOKEN * self.furthest_token.get();
        if self.is_exhausted() || self.attempts.get() > allowed || self.nesting.get() > MAX_NESTING {
            return Some(Err(self.exhaust()));
        }
        self.nesting.update(|nesting| nesting + 1);
        self.is_delegating.set(true);
        let operand = parser.parse_prefix();
        self.nesting.update(|nesting| nesting - 1);
        Some(operand)
    }
}

/// Turns long chains of `AND` or `OR` into balanced trees with the same text, and refuses what is still too deep.
pub(super) fn settle(tree: &mut impl VisitMut) -> Result<(), QueryError> {
    tree.visit(&mut Depth(0)).continue_value().ok_or_else(too_deep)
}

/// Whether a tree that has not been settled can be copied.
pub(super) fn is_shallow(expr: &ast::Expr) -> bool {
    ast::Visit::visit(expr, &mut Depth(0)).is_continue()
}

struct Depth(usize);

impl Depth {
    fn enter(&mut self) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn leave(&mut self) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        balance(expr);
        self.enter()
    }

    fn post_visit_expr(&mut self, _: &mut ast::Expr) -> ControlFlow<()> {
        self.leave()
    }

    fn pre_visit_table_factor(&mut self, _: &mut ast::TableFactor) -> ControlFlow<()> {
        self.enter()
    }

    fn post_visit_table_factor(&mut self, _: &mut ast::TableFactor) -> ControlFlow<()> {
        self.leave()
    }
}

impl ast::Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<()> {
        self.enter()
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<()> {
        self.leave()
    }

    fn pre_visit_table_factor(&mut self, _: &ast::TableFactor) -> ControlFlow<()> {
        self.enter()
    }

    fn post_visit_table_factor(&mut self, _: &ast::TableFactor) -> ControlFlow<()> {
        self.leave()
    }
}

fn balance(expr: &mut ast::Expr) {
    let ast::Expr::BinaryOp { op: operator @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr else { return };
    let operator = operator.clone();
    let links = std::iter::successors(Some(&*expr), |link| match link {
        ast::Expr::BinaryOp { left, op, .. } if *op == operator => Some(&**left),
        _ => None,
    });
    if links.take(LONGEST_UNBALANCED + 1).count() <= LONGEST_UNBALANCED {
        return;
    }
    let (mut rest, mut operands) = (std::mem::replace(expr, ast::Expr::value(ast::Value::Null)), Vec::new());
    loop {
        match rest {
            ast::Expr::BinaryOp { left, op, right } if op == operator => {
                operands.push(*right);
                rest = *left;
            }
            first => break operands.push(first),
        }
    }
    operands.reverse();
    *expr = joined(operands, &operator);
}

fn joined(mut operands: Vec<ast::Expr>, operator: &BinaryOperator) -> ast::Expr {
    if operands.len() == 1 {
        return operands.remove(0);
    }
    let right = Box::new(joined(operands.split_off(operands.len() / 2), operator));
    ast::Expr::BinaryOp { left: Box::new(joined(operands, operator)), op: operator.clone(), right }
}
