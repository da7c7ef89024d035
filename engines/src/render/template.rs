//! The constant templates of `regexp_replace` and `to_char`, in pieces.

/// Of a replacement.
pub enum Piece {
    Character(char),
    /// 0 is the whole match.
    Group(usize),
}

/// A group that the pattern lacks stands for nothing.
pub fn replacement(text: &str, groups: usize) -> Vec<Piece> {
    let (mut pieces, mut characters) = (Vec::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        match characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
            None | Some('\\') => pieces.push(Piece::Character(character)),
            Some(escaped) => {
                let group = escaped.to_digit(10).unwrap_or(0) as usize;
                pieces.extend((group <= groups).then_some(Piece::Group(group)));
            }
        }
    }
    pieces
}

/// The SQL for each piece of a template for dates, or `None` if it has more than `patterns`, punctuation and quotes.
///
/// A pattern comes before those that it starts with, and one without SQL is declined.
pub fn date_pieces(mut rest: &str, patterns: &[(&str, &str)], quoted: fn(&str) -> String) -> Option<Vec<String>> {
    let mut pieces = Vec::new();
    while !rest.is_empty() {
        let (piece, length) = match patterns.iter().find(|(pattern, _)| rest.starts_with(pattern)) {
            Some((_, "")) => return None,
            Some((pattern, sql)) => ((*sql).to_owned(), pattern.len()),
            None if rest.starts_with([' ', '-', '/', ':', '.', ',', '_']) => (quoted(&rest[..1]), 1),
            None => {
                let (text, _) = rest.strip_prefix('"')?.split_once('"').filter(|(text, _)| !text.contains('\\'))?;
                (quoted(text), text.len() + 2)
            }
        };
        pieces.push(piece);
        rest = &rest[length..];
    }
    Some(pieces).filter(|pieces| !pieces.is_empty())
}
