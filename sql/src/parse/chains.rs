//! Query builders join conditions two at a time, so a list of them arrives as `(((a OR b) OR c) OR d)`.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

/// Parentheses that are no deeper than this are left as they are.
const SHALLOW: usize = 8;

/// What an open parenthesis holds so far.
struct Group {
    start: usize,
    /// Whether it opens right after another.
    is_leading: bool,
    has_or: bool,
    has_and: bool,
    /// A row or a query, which needs its parentheses.
    is_other: bool,
}

/// Blanks the parentheses that only say what precedence does, so that a chain's length doesn't count as nesting.
pub(super) fn flatten(tokens: &mut [TokenWithSpan]) {
    use Keyword as K;
    let (mut open, mut closed, mut is_leading) = (Vec::<Group>::new(), None::<(Group, usize)>, false);
    for index in 0..tokens.len() {
        let keyword = match &tokens[index].token {
            Token::Whitespace(_) => continue,
            Token::Word(word) => word.keyword,
            _ => K::NoKeyword,
        };
        if let Some((group, end)) = closed.take().filter(|(group, _)| open.len() > SHALLOW && group.goes_on(keyword)) {
            for parenthesis in [group.start, end] {
                tokens[parenthesis].token = Token::Whitespace(Whitespace::Space);
            }
        }
        let token = &tokens[index].token;
        match (token, keyword, open.last_mut()) {
            (Token::LParen, ..) => {
                open.push(Group { start: index, is_leading, has_or: false, has_and: false, is_other: false });
            }
            (Token::RParen, ..) => closed = open.pop().map(|group| (group, index)),
            (_, K::OR, Some(group)) => group.has_or = true,
            (_, K::AND, Some(group)) => group.has_and = true,
            (Token::Comma, _, Some(group))
            | (_, K::SELECT | K::ORDER | K::LIMIT | K::OFFSET | K::FETCH | K::UPDATE | K::DELETE, Some(group)) => {
                group.is_other = true;
            }
            _ => {}
        }
        is_leading = *token == Token::LParen;
    }
}

impl Group {
    /// Whether it is the start of a chain that `next` continues.
    fn goes_on(&self, next: Keyword) -> bool {
        let loosest = if self.has_or { Some(Keyword::OR) } else { self.has_and.then_some(Keyword::AND) };
        self.is_leading && !self.is_other && loosest == Some(next)
    }
}
