//! `COPY … FROM STDIN`, and the options of any `COPY` in either spelling: <https://www.postgresql.org/docs/15/sql-copy.html>.

use icepilot_types::{CopyFormat, CopyHeader, CopyKind, SqlState};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::{Write, rows};
use crate::error::unsupported;
use crate::parse::Name;
use crate::parse::reader::{Reader, Result};
use crate::parse::travel::is;

#[derive(Clone, Debug)]
pub struct CopyFrom {
    pub table: Name,
    /// Empty means all of them.
    pub(crate) columns: Vec<String>,
    pub format: CopyFormat,
}

type Options = Vec<(String, Vec<String>)>;

/// A `COPY` to or from a file or a program is left to sqlparser and then refused.
pub(super) fn is_next(reader: &Reader) -> bool {
    let tokens = (reader.parser.index()..).map(|index| &reader.parser.token_at(index).token);
    let mut tokens = tokens.take_while(|token| **token != Token::EOF);
    reader.sees("COPY")
        && !reader.sees("COPY (")
        && tokens.any(|token| matches!(token, Token::Word(word) if word.keyword == Keyword::STDIN))
}

pub(super) fn parse(reader: &mut Reader) -> Result<Write> {
    reader.expect("COPY")?;
    let (table, columns) = (reader.name()?, rows::column_list(reader)?);
    reader.expect("FROM STDIN")?;
    let options = options(reader)?;
    if reader.sees("WHERE") {
        return Ok(Write::Unsupported("COPY with WHERE".into()));
    }
    refuse(&options, &["force_quote", "force_quote_all"], "COPY FROM", SqlState::FeatureNotSupported)?;
    Ok(Write::Copy(CopyFrom { table, columns, format: format(&options)? }))
}

pub(in crate::parse) fn is_to_client(reader: &Reader) -> bool {
    let tokens = (reader.parser.index()..).map(|index| reader.parser.token_at(index));
    let words = tokens.take_while(|token| token.token != Token::EOF);
    let words = || words.filter(|token| !matches!(token.token, Token::Whitespace(_))).collect::<Vec<_>>();
    reader.sees("COPY") && words().windows(2).any(|pair| is(pair[0], "TO") && is(pair[1], "STDOUT"))
}

/// Reads from `TO STDOUT` on.
pub(in crate::parse) fn to_client(reader: &mut Reader) -> Result<CopyFormat> {
    reader.expect("TO STDOUT")?;
    let options = options(reader)?;
    refuse(&options, &["force_null", "force_not_null"], "COPY TO", SqlState::InvalidParameterValue)?;
    let format = format(&options)?;
    if format.header == CopyHeader::Match { Err(unsupported("HEADER match in COPY TO")) } else { Ok(format) }
}

fn refuse(options: &Options, names: &[&str], command: &str, state: SqlState) -> Result<()> {
    match options.iter().find(|(name, _)| names.contains(&name.as_str())) {
        Some((name, _)) => {
            let message = format!("option \"{}\" cannot be used with {command}", name.trim_end_matches("_all"));
            Err(state.error(message))
        }
        None => Ok(()),
    }
}

fn options(reader: &mut Reader) -> Result<Options> {
    reader.takes("WITH");
    if reader.sees("(") { reader.parenthesized(option) } else { older_options(reader) }
}

fn option(reader: &mut Reader) -> Result<(String, Vec<String>)> {
    if reader.takes("FORCE_QUOTE *") {
        return Ok(("force_quote_all".into(), Vec::new()));
    }
    let name = reader.identifier()?;
    let values = match reader.sees_any(&["(", ",", ")"]) {
        Some("(") => reader.parenthesized(Reader::identifier)?,
        Some(_) => Vec::new(),
        None => vec![reader.text()?],
    };
    Ok((name, values))
}

fn older_options(reader: &mut Reader) -> Result<Options> {
    let mut options = Vec::new();
    while !reader.is_at_end() && !reader.sees("WHERE") {
        options.push(if reader.takes("FORCE NOT NULL") {
            ("force_not_null".into(), reader.list(Reader::identifier)?)
        } else if reader.takes("FORCE QUOTE *") {
            ("force_quote_all".into(), Vec::new())
        } else if reader.takes("FORCE QUOTE") {
            ("force_quote".into(), reader.list(Reader::identifier)?)
        } else if reader.takes("FORCE NULL") {
            ("force_null".into(), reader.list(Reader::identifier)?)
        } else {
            match reader.identifier()? {
                kind if matches!(&*kind, "binary" | "csv") => ("format".into(), vec![kind]),
                flag if matches!(&*flag, "header" | "freeze") => (flag, Vec::new()),
                name => {
                    reader.takes("AS");
                    (name, vec![reader.text()?])
                }
            }
        });
    }
    Ok(options)
}

fn format(options: &Options) -> Result<CopyFormat> {
    let invalid = |message: String| SqlState::InvalidParameterValue.error(message);
    let named = options.iter().find(|(name, _)| name == "format").map(|(_, values)| values.concat().to_lowercase());
    let kind = match named.as_deref() {
        None | Some("text") => CopyKind::Text,
        Some("csv") => CopyKind::Csv,
        Some("binary") => CopyKind::Binary,
        Some(other) => return Err(invalid(format!("COPY format \"{other}\" not recognized"))),
    };
    let (mut format, mut escape) = (CopyFormat::new(kind), None);
    for (position, (name, values)) in options.iter().enumerate() {
        if options[..position].iter().any(|(earlier, _)| earlier == name) {
            return Err(SqlState::SyntaxError.error("conflicting or redundant options"));
        }
        let value = values.concat();
        let character = || match value.as_bytes() {
            [byte] if !b"\r\n".contains(byte) => Ok(*byte),
            _ => Err(unsupported(format_args!("a COPY {name} that is not one byte, or is a line break,"))),
        };
        match (name.as_str(), kind) {
            ("format" | "freeze", _) => {}
            ("encoding", _) if matches!(&*value.to_lowercase(), "utf8" | "utf-8" | "unicode") => {}
            ("encoding", _) => return Err(unsupported(format_args!("COPY encoding \"{value}\""))),
            ("delimiter", CopyKind::Text | CopyKind::Csv) => format.delimiter = character()?,
            ("null", CopyKind::Text | CopyKind::Csv) => format.null = value,
            ("header", CopyKind::Text | CopyKind::Csv) => {
                format.header = match &*value.to_lowercase() {
                    "" | "true" | "on" | "1" => CopyHeader::Present,
                    "false" | "off" | "0" => CopyHeader::Absent,
                    "match" => CopyHeader::Match,
                    _ => return Err(SqlState::SyntaxError.error("header requires a Boolean value or \"match\"")),
                }
            }
            ("quote", CopyKind::Csv) => format.quote = character()?,
            ("escape", CopyKind::Csv) => escape = Some(character()?),
            ("force_null", CopyKind::Csv) => format.force_null = values.clone(),
            ("force_not_null", CopyKind::Csv) => format.force_not_null = values.clone(),
            ("force_quote", CopyKind::Csv) => format.force_quote = values.clone(),
            ("force_quote_all", CopyKind::Csv) => format.force_quote_all = true,
            ("quote" | "escape" | "force_quote" | "force_quote_all", _) | ("header", CopyKind::Binary) => {
                return Err(unsupported(format_args!(
                    "COPY option \"{}\" in this format",
                    name.trim_end_matches("_all")
                )));
            }
            _ => return Err(SqlState::SyntaxError.error(format!("COPY option \"{name}\" is not one of this format"))),
        }
    }
    format.escape = escape.unwrap_or(format.quote);
    let is_reserved = match kind {
        CopyKind::Text => matches!(format.delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9'),
        CopyKind::Csv => format.delimiter == format.quote,
        CopyKind::Binary => return Ok(format),
    };
    if is_reserved || format.null.as_bytes().contains(&format.delimiter) {
        return Err(invalid(format!("COPY delimiter cannot be \"{}\"", char::from(format.delimiter))));
    }
    if format.null.contains(['\r', '\n']) || (kind == CopyKind::Csv && format.null.as_bytes().contains(&format.quote)) {
        return Err(invalid("COPY null representation cannot hold a line break or the quote".into()));
    }
    Ok(format)
}
