//! The messages that a client sends once it is logged in.

use icepilot_types::{QueryError, SqlState};

use super::codec::{Reader, violation};

#[derive(Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Query(&'a str),
    Parse { name: &'a str, sql: &'a str, oids: Vec<u32> },
    Bind(Bind<'a>),
    Describe(Target<'a>),
    Execute { portal: &'a str, max_rows: Option<usize> },
    Close(Target<'a>),
    Flush,
    Sync,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub parameter_formats: Vec<Format>,
    pub parameters: Vec<Option<&'a [u8]>>,
    pub result_formats: Vec<Format>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Target<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text = 0,
    Binary = 1,
}

impl<'a> Request<'a> {
    pub fn decode(tag: u8, body: &'a [u8]) -> Result<Self, QueryError> {
        let mut body = Reader(body);
        let request = match tag {
            b'Q' => Self::Query(body.string()?),
            b'P' => Self::Parse { name: body.string()?, sql: body.string()?, oids: body.list(Reader::u32)? },
            b'B' => Self::Bind(Bind {
                portal: body.string()?,
                statement: body.string()?,
                parameter_formats: body.list(Format::decode)?,
                parameters: body.list(Reader::value)?,
                result_formats: body.list(Format::decode)?,
            }),
            b'D' => Self::Describe(Target::decode(&mut body)?),
            b'E' => {
                Self::Execute { portal: body.string()?, max_rows: body.i32()?.try_into().ok().filter(|&rows| rows > 0) }
            }
            b'C' => Self::Close(Target::decode(&mut body)?),
            b'H' => Self::Flush,
            b'S' => Self::Sync,
            b'F' => return Err(SqlState::FeatureNotSupported.error("fast-path function calls are not supported")),
            _ => return Err(unknown_tag(tag)),
        };
        body.finish()?;
        Ok(request)
    }
}

pub fn unknown_tag(tag: u8) -> QueryError {
    violation(format!("invalid frontend message type {tag}"))
}

impl<'a> Target<'a> {
    fn decode(body: &mut Reader<'a>) -> Result<Self, QueryError> {
        match body.array()? {
            [b'S'] => body.string().map(Self::Statement),
            [b'P'] => body.string().map(Self::Portal),
            [other] => Err(violation(format!("invalid message subtype {other}"))),
        }
    }
}

impl Format {
    fn decode(body: &mut Reader) -> Result<Self, QueryError> {
        match body.u16()? {
            0 => Ok(Self::Text),
            1 => Ok(Self::Binary),
            other => Err(SqlState::InvalidParameterValue.error(format!("unsupported format code: {other}"))),
        }
    }

    /// A client may give no format, one for all the values, or one for each.
    pub fn for_each(given: &[Self], count: usize, values: &str) -> Result<Vec<Self>, QueryError> {
        match *given {
            [] => Ok(vec![Self::Text; count]),
            [format] => Ok(vec![format; count]),
            _ if given.len() == count => Ok(given.to_vec()),
            _ => Err(violation(format!("bind message has {} formats for {count} {values}", given.len()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_of_any_other_length_is_an_error() {
        for (tag, body) in [
            (b'Q', &b"SELECT 1\0"[..]),
            (b'P', b"s\0SELECT $1\0\0\x01\0\0\0\x17"),
            (b'B', b"p\0s\0\0\x01\0\x01\0\x02\0\0\0\x01x\xff\xff\xff\xff\0\0"),
            (b'D', b"Pp\0"),
            (b'E', b"p\0\0\0\0\x05"),
            (b'S', b""),
        ] {
            assert!(Request::decode(tag, body).is_ok());
            assert!(Request::decode(tag, &[body, b"\0"].concat()).is_err());
            assert!((0..body.len()).all(|end| Request::decode(tag, &body[..end]).is_err()));
        }
    }

    #[test]
    fn invalid_utf8_is_refused() {
        assert_eq!(Request::decode(b'Q', b"SELECT '\xe9'\0").unwrap_err().state, SqlState::CharacterNotInRepertoire);
    }
}
