//! sqlparser's parser, for the statements whose grammar is our own. Expressions and queries are still its work.

use icepilot_types::QueryError;
use sqlparser::ast;
use sqlparser::dialect::Dialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use super::depth::{self, Effort, MAX_NESTING};
use super::dialect::Postgres;
use super::mysql::shared_type;
use super::{Name, Offsets, folded, syntax_error};

pub(super) type Result<T> = std::result::Result<T, QueryError>;

pub(super) struct Reader<'a> {
    pub parser: Parser<'a>,
    effort: &'a Effort,
    /// What the tokens' places are in, up to the statement's end.
    source: &'a str,
    end: Location,
    is_mysql: bool,
}

/// Reads the whole of a string constant that holds SQL of its own, such as a procedure's `where`.
pub(super) fn within<T>(text: &str, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
    let dialect = Postgres::default();
    // Places in it are none in the client's text.
    let tokens = super::tokenize(&dialect, text).map_err(|error| QueryError { location: None, ..error })?;
    let mut tokens = super::prepare(&tokens, dialect.placeholders)?;
    tokens.iter_mut().for_each(|token| token.span = Span::empty());
    let mut reader = Reader::new(&dialect, tokens, "", Location::empty());
    let value = read(&mut reader)?;
    reader.end().map(|()| value)
}

impl<'a> Reader<'a> {
    pub fn new(dialect: &'a Postgres, tokens: Vec<TokenWithSpan>, source: &'a str, end: Location) -> Self {
        let parser = Parser::new(dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
        Self { parser, effort: &dialect.effort, source, end, is_mysql: false }
    }

    pub fn of_mysql(dialect: &'a dyn Dialect, effort: &'a Effort, tokens: Vec<TokenWithSpan>) -> Self {
        let parser = Parser::new(dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
        Self { parser, effort, source: "", end: Location::empty(), is_mysql: true }
    }

    /// The statement's text from the next token on, as the client wrote it.
    pub fn rest(&self) -> &'a str {
        let start = if self.is_at_end() { self.end } else { self.parser.peek_token_ref().span.start };
        self.source[Offsets::new(self.source).of(start)..].trim_end()
    }

    pub fn run<T: ast::VisitMut>(
        &mut self,
        parse: impl FnOnce(&mut Parser<'a>) -> std::result::Result<T, ParserError>,
    ) -> Result<T> {
        let outcome = parse(&mut self.parser);
        if self.effort.is_exhausted() {
            return Err(depth::too_nested());
        }
        let mut tree = outcome.map_err(|cause| syntax_error(cause, self.end))?;
        depth::settle(&mut tree).map(|()| tree)
    }

    /// Whether the next tokens are these keywords or signs, which spaces separate.
    pub fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, wanted)| match &self.parser.peek_nth_token_ref(ahead).token {
            Token::Word(word) => word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted),
            Token::LParen => wanted == "(",
            Token::RParen => wanted == ")",
            sign @ (Token::Comma | Token::Period | Token::Eq | Token::RArrow) => sign.to_string() == wanted,
            sign @ (Token::LBracket | Token::RBracket | Token::Mul | Token::Plus | Token::Minus) => {
                sign.to_string() == wanted
            }
            _ => false,
        })
    }

    pub fn sees_any<'w>(&self, choices: &[&'w str]) -> Option<&'w str> {
        choices.iter().copied().find(|words| self.sees(words))
    }

    pub fn takes(&mut self, words: &str) -> bool {
        let is_there = self.sees(words);
        if is_there {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        is_there
    }

    pub fn takes_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.takes(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.takes(words) { Ok(()) } else { self.expected(words) }
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        self.parser.expected(what, self.parser.peek_token()).map_err(|cause| syntax_error(cause, self.end))
    }

    pub fn is_at_end(&self) -> bool {
        self.parser.peek_token_ref().token == Token::EOF
    }

    pub fn end(&self) -> Result<()> {
        if self.is_at_end() { Ok(()) } else { self.expected("end of statement") }
    }

    /// What follows `words`, if they are there.
    pub fn after<T>(&mut self, words: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.takes(words).then(|| read(self)).transpose()
    }

    /// `None` if `words` stand in its place.
    pub fn unless<T>(&mut self, words: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        (!self.takes(words)).then(|| read(self)).transpose()
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.takes(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let items = self.list(item)?;
        self.expect(")").map(|()| items)
    }

    pub fn identifier(&mut self) -> Result<String> {
        match &self.parser.peek_token_ref().token {
            Token::Word(word) if !word.value.is_empty() => self.run(Parser::parse_identifier).map(|name| folded(&name)),
            _ => self.expected("a name"),
        }
    }

    pub fn name(&mut self) -> Result<Name> {
        let mut parts = vec![self.identifier()?];
        while self.takes(".") {
            parts.push(self.identifier()?);
        }
        Ok(parts)
    }

    /// A string constant, a number or a dotted name, as text.
    pub fn text(&mut self) -> Result<String> {
        match self.parser.peek_token_ref().token.clone() {
            Token::SingleQuotedString(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text)
            | Token::DollarQuotedString(ast::DollarQuotedString { value: text, .. })
            | Token::Number(text, _) => {
                self.parser.advance_token();
                Ok(text)
            }
            Token::Word(_) => Ok(self.name()?.join(".")),
            _ => self.expected("a string"),
        }
    }

    pub fn expr(&mut self) -> Result<ast::Expr> {
        self.run(Parser::parse_expr)
    }

    pub fn data_type(&mut self) -> Result<ast::DataType> {
        self.run(Parser::parse_data_type).map(|name| if self.is_mysql { shared_type(name) } else { name })
    }
}
