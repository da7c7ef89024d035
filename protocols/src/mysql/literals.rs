//! Some drivers put bytes into a query as they are, between quotes. Those that aren't UTF-8 become `X'…'` here.

use std::borrow::Cow;

use super::error::Error;
use super::fields::utf8;

const HEX: &[u8; 16] = b"0123456789abcdef";
const INTRODUCER: &[u8] = b"_binary";

pub fn query_text(bytes: &[u8], has_escapes: bool) -> Result<Cow<'_, str>, Error> {
    let invalid = match utf8(bytes) {
        Ok(text) => return Ok(text.into()),
        Err(invalid) => invalid,
    };
    let (mut text, mut rest) = (Vec::new(), bytes);
    while !rest.is_empty() {
        let up_to = |end: &[u8]| {
            let found = rest[1..].windows(end.len()).position(|window| window == end);
            found.map_or(rest.len(), |index| 1 + index + end.len())
        };
        let (length, value) = match rest {
            [b'\'' | b'"', ..] => string(rest, has_escapes).ok_or_else(|| invalid.clone())?,
            [b'`', ..] => (up_to(b"`"), Vec::new()),
            [b'#', ..] | [b'-', b'-', ..=b' ', ..] => (up_to(b"\n"), Vec::new()),
            [b'/', b'*', inside @ ..] => {
                (inside.windows(2).position(|window| window == b"*/").map_or(rest.len(), |end| end + 4), Vec::new())
            }
            _ => (1, Vec::new()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        if str::from_utf8(&value).is_ok() {
            text.extend_from_slice(token);
        } else {
            text.truncate(text.trim_ascii_end().strip_suffix(INTRODUCER).map_or(text.len(), <[u8]>::len));
            text.extend(b" X'");
            text.extend(value.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|half| HEX[usize::from(half)]));
            text.push(b'\'');
        }
    }
    String::from_utf8(text).map(Into::into).map_err(|_| invalid)
}

/// The length and the value of the string that `quoted` starts with, or `None` if it has no end.
fn string(quoted: &[u8], has_escapes: bool) -> Option<(usize, Vec<u8>)> {
    let (&quote, mut rest) = quoted.split_first()?;
    let mut value = Vec::new();
    loop {
        rest = match rest {
            [b'\\', escaped, rest @ ..] if has_escapes => {
                value.extend(matches!(escaped, b'%' | b'_').then_some(b'\\'));
                value.push(match escaped {
                    b'0' => 0,
                    b'b' => 8,
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    b'Z' => 26,
                    other => *other,
                });
                rest
            }
            [first, second, rest @ ..] if *first == quote && *second == quote => {
                value.push(quote);
                rest
            }
            [first, rest @ ..] if *first == quote => return Some((quoted.len() - rest.len(), value)),
            [first, rest @ ..] => {
                value.push(*first);
                rest
            }
            [] => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_strings_may_hold_bytes() {
        for (bytes, expected) in [
            (&b"SELECT _binary'\xff\\0\\'''', 'it\\'s'"[..], Some("SELECT  X'ff002727', 'it\\'s'")),
            (b"/* ' */ `'` -- '\n#'\n\"\xfe\"", Some("/* ' */ `'` -- '\n#'\n X'fe'")),
            (b"SELECT \xff", None),
            (b"SELECT '\xff", None),
            (b"SELECT 1 -- '\xff'", None),
        ] {
            assert_eq!(query_text(bytes, true).ok().as_deref(), expected);
        }
        assert_eq!(query_text(b"'\xff\\'", false).unwrap(), " X'ff5c'");
    }
}
