//! Reads [PostgreSQL's regular expressions](https://www.postgresql.org/docs/15/functions-matching.html).

use icepilot_types::{QueryError, SqlState};

use super::tree::{END, Node, Set, WORD_BOUNDARY};
use crate::error::unsupported;

const MAX_PATTERN_BYTES: usize = 10_000;
const MAX_DEPTH: usize = 40;
const MAX_BOUND: usize = 255;

type Result<T> = std::result::Result<T, QueryError>;

#[derive(Default)]
struct Reader<'a> {
    rest: &'a str,
    depth: usize,
    ignores_case: bool,
    /// `.` and `[^…]` don't match a newline.
    stops_at_newline: bool,
    anchors_at_newline: bool,
    is_literal: bool,
}

pub(super) fn parse(pattern: &str, flags: &str) -> Result<Node> {
    if pattern.len() > MAX_PATTERN_BYTES {
        let message = format!("a regular expression can have at most {MAX_PATTERN_BYTES} bytes");
        return Err(SqlState::ProgramLimitExceeded.error(message));
    }
    let mut reader = Reader { rest: pattern, ..Reader::default() };
    reader.set_flags(flags)?;
    if !reader.is_literal
        && let Some((embedded, rest)) = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'))
        && embedded.starts_with(|first: char| first.is_ascii_alphabetic())
    {
        reader.rest = rest;
        reader.set_flags(embedded).map_err(|_| unsupported(format_args!("the embedded option (?{embedded})")))?;
    }
    if reader.is_literal {
        return Ok(Node::Sequence(reader.rest.chars().map(|character| reader.literal(character)).collect()));
    }
    if reader.rest.starts_with("***") {
        return Err(unsupported("*** in a regular expression"));
    }
    let node = reader.branches()?;
    if reader.rest.is_empty() { Ok(node) } else { Err(invalid("parentheses () not balanced")) }
}

impl Reader<'_> {
    fn set_flags(&mut self, flags: &str) -> Result<()> {
        for flag in flags.chars() {
            match flag {
                'i' | 'c' => self.ignores_case = flag == 'i',
                'm' | 'n' | 'p' | 's' | 'w' => {
                    self.stops_at_newline = matches!(flag, 'm' | 'n' | 'p');
                    self.anchors_at_newline = matches!(flag, 'm' | 'n' | 'w');
                }
                'q' => self.is_literal = true,
                't' => {}
                'b' | 'e' | 'x' => return Err(unsupported(format_args!("the regular expression option \"{flag}\""))),
                _ => {
                    return Err(
                        SqlState::InvalidParameterValue.error(format!("invalid regular expression option: \"{flag}\""))
                    );
                }
            }
        }
        Ok(())
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn branches(&mut self) -> Result<Node> {
        let mut branches = vec![self.sequence()?];
        while self.eat("|") {
            branches.push(self.sequence()?);
        }
        Ok(if branches.len() == 1 { branches.remove(0) } else { Node::Either(branches) })
    }

    fn sequence(&mut self) -> Result<Node> {
        let mut nodes = Vec::new();
        while !self.rest.is_empty() && !self.rest.starts_with(['|', ')']) {
            // RE2 has only the boundary of a word, which is its start or its end beside a character of a word.
            let (is_start, is_end) = (self.eat(r"\m"), self.eat(r"\M"));
            let next = if is_end { None } else { Some(self.piece()?) };
            if is_start || is_end {
                if is_start == is_end || !next.as_ref().or(nodes.last()).is_some_and(is_of_word) {
                    return Err(unsupported(r"\m or \M other than beside a letter or a digit"));
                }
                nodes.push(Node::Anchor(WORD_BOUNDARY));
            }
            nodes.extend(next);
        }
        Ok(Node::Sequence(nodes))
    }

    fn piece(&mut self) -> Result<Node> {
        if self.quantifier()?.is_some() {
            return Err(invalid("quantifier operand invalid"));
        }
        let atom = self.atom()?;
        match self.quantifier()? {
            None => Ok(atom),
            Some(_) if matches!(atom, Node::Anchor(_)) => Err(invalid("quantifier operand invalid")),
            Some((_, Some(0))) => Err(unsupported("{0} in a regular expression")),
            Some((min, max)) => Ok(Node::Repeat { body: Box::new(atom), min, max, is_lazy: self.eat("?") }),
        }
    }

    fn quantifier(&mut self) -> Result<Option<(usize, Option<usize>)>> {
        for (sign, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(sign) {
                return Ok(Some(bounds));
            }
        }
        let opened = self.rest.strip_prefix('{').filter(|rest| rest.starts_with(|next: char| next.is_ascii_digit()));
        let Some(opened) = opened else { return Ok(None) };
        let (bounds, rest) = opened.split_once('}').ok_or_else(|| invalid("braces {} not balanced"))?;
        self.rest = rest;
        let bound = |digits: &str| digits.parse().ok().filter(|bound| *bound <= MAX_BOUND && !digits.starts_with('+'));
        let (min, max) = bounds.split_once(',').unwrap_or((bounds, bounds));
        match (bound(min), bound(max)) {
            (Some(min), None) if max.is_empty() => Ok(Some((min, None))),
            (Some(min), Some(max)) if min <= max => Ok(Some((min, Some(max)))),
            _ => Err(invalid("invalid repetition count(s)")),
        }
    }

    fn atom(&mut self) -> Result<Node> {
        for (escape, anchor) in [(r"\A", "^"), (r"\Z", END), (r"\y", WORD_BOUNDARY)] {
            if self.eat(escape) {
                return Ok(Node::Anchor(anchor));
            }
        }
        if let Some(class) = self.class_escape() {
            return Ok(Node::Set(class));
        }
        Ok(match self.take() {
            Some('(') => self.group()?,
            Some('[') => Node::Set(self.bracket()?),
            Some('.') => Node::Set(self.all_but(Set::default())),
            Some('^') => Node::Anchor(if self.anchors_at_newline { "(?m:^)" } else { "^" }),
            Some('$') => Node::Anchor(if self.anchors_at_newline { "(?m:$)" } else { END }),
            Some('\\') | None => {
                let character = self.escaped()?;
                self.literal(character)
            }
            Some(character) => self.literal(character),
        })
    }

    fn group(&mut self) -> Result<Node> {
        if ["?=", "?!", "?<=", "?<!", "?#"].iter().any(|opening| self.rest.starts_with(opening)) {
            return Err(unsupported("a lookahead, a lookbehind or a comment in a regular expression"));
        }
        if self.depth == MAX_DEPTH {
            let message = format!("a regular expression is nested over {MAX_DEPTH} levels deep");
            return Err(SqlState::ProgramLimitExceeded.error(message));
        }
        let captures = !self.eat("?:");
        self.depth += 1;
        let body = self.branches()?;
        self.depth -= 1;
        if !self.eat(")") {
            return Err(invalid("parentheses () not balanced"));
        }
        Ok(if captures { Node::Capture(Box::new(body)) } else { body })
    }

    fn bracket(&mut self) -> Result<Set> {
        let (is_negated, mut set) = (self.eat("^"), Set::default());
        while set.0.is_empty() || !self.eat("]") {
            match self.class()? {
                Some(class) => set.0.extend(class.0),
                None => {
                    let first = self.member()?;
                    let last = if !self.rest.starts_with("-]") && self.eat("-") { self.member()? } else { first };
                    if last < first {
                        return Err(invalid("invalid character range"));
                    }
                    set.0.push((first, last));
                }
            }
            if self.rest.starts_with('-') && !self.rest.starts_with("-]") {
                return Err(invalid("invalid character range"));
            }
        }
        let set = self.cased(set);
        Ok(if is_negated { self.all_but(set) } else { set })
    }

    fn class(&mut self) -> Result<Option<Set>> {
        if !self.eat("[:") {
            return Ok(self.class_escape());
        }
        let (name, rest) = self.rest.split_once(":]").ok_or_else(|| invalid("brackets [] not balanced"))?;
        self.rest = rest;
        match name {
            "<" | ">" => Err(unsupported(format_args!("[[:{name}:]] in a regular expression"))),
            _ => Set::class(name).map(Some).ok_or_else(|| invalid("invalid character class")),
        }
    }

    fn class_escape(&mut self) -> Option<Set> {
        [(r"\d", r"\D", "digit"), (r"\s", r"\S", "space"), (r"\w", r"\W", "word")].into_iter().find_map(
            |(within, without, name)| match self.eat(within) {
                true => Set::class(name),
                false => self.eat(without).then(|| Set::class(name))?.map(Set::complement),
            },
        )
    }

    fn member(&mut self) -> Result<char> {
        if self.rest.starts_with("[.") || self.rest.starts_with("[=") {
            return Err(unsupported("a collating element in a regular expression"));
        }
        if self.class()?.is_some() {
            return Err(invalid("invalid character range"));
        }
        match self.take().ok_or_else(|| invalid("brackets [] not balanced"))? {
            '\\' => self.escaped(),
            character => Ok(character),
        }
    }

    /// The character that follows a backslash.
    fn escaped(&mut self) -> Result<char> {
        let bad = || invalid(r"invalid escape \ sequence");
        Ok(match self.take().ok_or_else(bad)? {
            'a' => '\x07',
            'b' => '\x08',
            'B' => '\\',
            'e' => '\x1b',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            kind @ ('u' | 'U' | 'x') => {
                let written = self.rest.bytes().take_while(u8::is_ascii_hexdigit).count();
                let length = if kind == 'x' { written } else { 4 << usize::from(kind == 'U') };
                let (digits, rest) =
                    self.rest.split_at_checked(length).filter(|_| length <= written).ok_or_else(bad)?;
                self.rest = rest;
                u32::from_str_radix(digits, 16).ok().and_then(char::from_u32).ok_or_else(bad)?
            }
            '1'..='9' => return Err(unsupported("a back reference in a regular expression")),
            letter @ ('0' | 'c' | 'Y') => return Err(unsupported(format_args!(r"\{letter} in a regular expression"))),
            letter if letter.is_ascii_alphabetic() => return Err(bad()),
            character => character,
        })
    }

    fn literal(&self, character: char) -> Node {
        Node::Set(self.cased(Set::of(character)))
    }

    fn cased(&self, set: Set) -> Set {
        if self.ignores_case { set.in_either_case() } else { set }
    }

    fn all_but(&self, mut set: Set) -> Set {
        set.0.extend(self.stops_at_newline.then_some(('\n', '\n')));
        set.complement()
    }
}

fn is_of_word(node: &Node) -> bool {
    let is_other = |node: &Node| match node {
        Node::Set(set) => Set::class("word").is_none_or(|word| set.meets(&word.complement())),
        _ => false,
    };
    node.width().0 > 0 && !node.contains(is_other)
}

pub(super) fn invalid(why: &str) -> QueryError {
    SqlState::InvalidRegularExpression.error(format!("invalid regular expression: {why}"))
}

/// The regular expression that a pattern of `SIMILAR TO` stands for.
pub(super) fn of_similar(pattern: &str, escape: &str) -> Result<String> {
    if escape.chars().count() > 1 {
        return Err(SqlState::InvalidEscapeSequence.error("the escape string must be empty or one character"));
    }
    let (mut regex, mut characters, mut in_bracket) = (String::new(), pattern.chars(), false);
    while let Some(character) = characters.next() {
        match character {
            _ if escape.starts_with(character) => match characters.next() {
                Some('"') | None => return Err(unsupported("this use of the escape character in SIMILAR TO")),
                Some(escaped) => regex.extend(['\\', escaped]),
            },
            '\\' => regex.push_str(r"\\"),
            // Releases differ on where a bracket ends if another stands within it.
            '%' | '_' | '(' | '.' | '^' | '$'
                if !in_bracket && regex.matches('[').count() > regex.matches(']').count() && regex.contains("[:")
                    || !in_bracket && (regex.ends_with("[]") || regex.ends_with("[^]")) =>
            {
                return Err(unsupported("a wildcard after a class within brackets of SIMILAR TO"));
            }
            '%' if !in_bracket => regex.push_str(".*"),
            '_' if !in_bracket => regex.push('.'),
            '(' if !in_bracket => regex.push_str("(?:"),
            '.' | '^' | '$' if !in_bracket => regex.extend(['\\', character]),
            _ => {
                in_bracket = character == '[' || in_bracket && character != ']';
                regex.push(character);
            }
        }
        if regex.len() > MAX_PATTERN_BYTES {
            break;
        }
    }
    Ok(format!("^(?:{regex})$"))
}
