//! RFC 8259, and no more. `serde_json` would round numbers, and keep only the last of two members of one name.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{Json, Member};

pub const MAX_DEPTH: usize = 32;
/// Up to so many, comparing each name with each is quicker than hashing them.
const FEW_MEMBERS: usize = 16;

/// It never quotes the text.
type Result<T> = std::result::Result<T, &'static str>;

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut parser = Parser { rest: str::from_utf8(bytes).map_err(|_| "it is not UTF-8")? };
        let value = parser.value(1)?;
        if parser.peek().is_none() { Ok(value) } else { Err("more follows its value") }
    }
}

impl<'a> Parser<'a> {
    fn value(&mut self, depth: usize) -> Result<Json<'a>> {
        match self.peek().ok_or("it ends too soon")? {
            b'{' | b'[' if depth > MAX_DEPTH => Err("it nests over 32 deep"),
            b'{' => {
                let members = self.items(b'}', |parser| parser.member(depth))?;
                if has_repeats(&members) {
                    Err("an object has two members of one name")
                } else {
                    Ok(Json::Object(members))
                }
            }
            b'[' => self.items(b']', |parser| parser.value(depth + 1)).map(Json::List),
            b'"' => self.text().map(Json::Text),
            b'-' | b'0'..=b'9' => self.number(),
            _ => match self.take_while(|byte| byte.is_ascii_alphabetic()) {
                "true" => Ok(Json::Bool(true)),
                "false" => Ok(Json::Bool(false)),
                "null" => Ok(Json::Null),
                _ => Err("it is not JSON"),
            },
        }
    }

    fn items<T>(&mut self, closing: u8, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.take(1);
        let mut items = Vec::new();
        while !self.skip(closing) {
            if !items.is_empty() && !self.skip(b',') {
                return Err(if self.rest.is_empty() { "it ends too soon" } else { "a comma is missing" });
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn member(&mut self, depth: usize) -> Result<Member<'a>> {
        let name =
            if self.peek() == Some(b'"') { self.text()? } else { return Err("a name in double quotes is missing") };
        if self.skip(b':') { Ok((name, self.value(depth + 1)?)) } else { Err("a colon is missing") }
    }

    fn text(&mut self) -> Result<Cow<'a, str>> {
        let (mut end, mut has_escapes) = (1, false);
        loop {
            match self.rest.as_bytes().get(end) {
                Some(b'"') => break,
                Some(b'\\') => (end, has_escapes) = (end + 2, true),
                Some(0x20..) => end += 1,
                Some(_) => return Err("a text has a control character"),
                None => return Err("it ends too soon"),
            }
        }
        let quoted = self.take(end + 1);
        match has_escapes {
            true => serde_json::from_str(quoted).map(Cow::Owned).map_err(|_| "a text has an escape that is not valid"),
            false => Ok(quoted[1..end].into()),
        }
    }

    fn number(&mut self) -> Result<Json<'a>> {
        let text = self.take_while(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
        let are_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let (mantissa, power) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let (whole, power) =
            (whole.strip_prefix('-').unwrap_or(whole), power.strip_prefix(['+', '-']).unwrap_or(power));
        let is_valid =
            [whole, fraction, power].into_iter().all(are_digits) && (whole == "0" || !whole.starts_with('0'));
        if is_valid { Ok(Json::Number(text.into())) } else { Err("a number is not written as JSON's are") }
    }

    /// The next byte that is not space.
    fn peek(&mut self) -> Option<u8> {
        self.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n'));
        self.rest.bytes().next()
    }

    fn skip(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.take(is_next.into());
        is_next
    }

    /// `is_taken` takes only ASCII.
    fn take_while(&mut self, is_taken: impl Fn(u8) -> bool) -> &'a str {
        self.take(self.rest.bytes().take_while(|byte| is_taken(*byte)).count())
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }
}

fn has_repeats(members: &[Member]) -> bool {
    match members.len() {
        ..=FEW_MEMBERS => {
            members.iter().enumerate().any(|(at, (name, _))| members[..at].iter().any(|it| it.0 == *name))
        }
        count => HashSet::<_>::from_iter(members.iter().map(|(name, _)| name)).len() < count,
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn it_takes_what_serde_takes_and_means_the_same() {
        let parts = [
            "{",
            "}",
            "[",
            "]",
            ",",
            ":",
            "\"a\":",
            "\"é\\n\"",
            "\"",
            "\\",
            "é",
            "-",
            "0",
            "12",
            ".",
            "e-",
            "null",
            "true",
            " ",
        ];
        let (mut random, mut taken) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..100_000 {
            let text: String = (0..random.random_range(1..7)).map(|_| *parts.choose(&mut random).unwrap()).collect();
            let ours = Json::parse(text.as_bytes()).map(|it| serde_json::from_str(&it.to_string()).unwrap());
            assert_eq!(ours.clone().ok(), serde_json::from_str::<serde_json::Value>(&text).ok(), "{text}");
            taken += usize::from(ours.is_ok());
        }
        assert!(taken > 1000);
    }
}
