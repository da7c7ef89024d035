//! Just enough of Trino's and Spark's syntax to tell what kind of statement a text is. No guard rests on it.

/// The statement without what follows its last token, and its words outside all parentheses, in uppercase.
pub(super) fn outline(sql: &str, has_backslash_escapes: bool) -> (&str, Vec<String>) {
    let (mut rest, mut end, mut depth, mut words) = (sql, 0, 0_usize, Vec::new());
    while let Some(first) = rest.chars().next() {
        let after = |closing: &str| rest[2..].find(closing).map_or(rest.len(), |at| 2 + at + closing.len());
        let is_comment = rest.starts_with("--") || rest.starts_with("/*");
        let length = match first {
            '-' if is_comment => after("\n"),
            '/' if is_comment => after("*/"),
            '\'' | '"' | '`' => quoted_length(rest, first, has_backslash_escapes && first != '`'),
            _ if is_in_word(first) => rest.find(|next| !is_in_word(next)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        match first {
            // What starts with one is a query, and the word within says so.
            '(' if words.is_empty() => {}
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ if is_in_word(first) && depth == 0 => words.push(rest[..length].to_uppercase()),
            _ => {}
        }
        rest = &rest[length..];
        if !(is_comment || first.is_whitespace() || first == ';') {
            end = sql.len() - rest.len();
        }
    }
    (&sql[..end], words)
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// A doubled quote is taken for the end of one string and the start of the next.
fn quoted_length(text: &str, quote: char, has_escapes: bool) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return at + 1;
        }
        if character == '\\' && has_escapes {
            characters.next();
        }
    }
    text.len()
}
