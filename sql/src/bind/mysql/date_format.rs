//! The formats of `DATE_FORMAT` and `STR_TO_DATE`, as PostgreSQL's templates.

use icepilot_types::Type;

use crate::bind::Result;
use crate::error::unsupported;

const OF_TIME: &str = "fHhIiklprSsT";

pub(super) fn template(format: &str) -> Result<String> {
    let (mut template, mut characters) = (String::new(), format.chars());
    let mut follows_field = false;
    while let Some(character) = characters.next() {
        let specifier = if character == '%' { characters.next() } else { None };
        let field = specifier.map(field).transpose()?.flatten();
        match (field, specifier.unwrap_or(character)) {
            // Two fields side by side could be read as a third.
            (Some(field), _) => template.extend([if follows_field { "\"\"" } else { "" }, field]),
            (None, plain @ (' ' | '-' | '/' | ':')) => template.push(plain),
            (None, other) => template.extend(['"', '\\', other, '"']),
        }
        follows_field = field.is_some();
    }
    Ok(template)
}

/// What `STR_TO_DATE` gives.
pub(super) fn read_type(format: &str) -> Type {
    let specifiers = || format.split('%').skip(1).filter_map(|rest| rest.chars().next());
    match (specifiers().any(|next| !OF_TIME.contains(next)), specifiers().any(|next| OF_TIME.contains(next))) {
        (true, true) => Type::Timestamp,
        (false, true) => Type::Time,
        (_, false) => Type::Date,
    }
}

/// `None` for a character that stands for itself.
fn field(specifier: char) -> Result<Option<&'static str>> {
    Ok(Some(match specifier {
        'a' => "Dy",
        'b' => "Mon",
        'c' => "FMMM",
        'D' => "FMDDth",
        'd' => "DD",
        'e' => "FMDD",
        'f' => "US",
        'H' => "HH24",
        'h' | 'I' => "HH12",
        'i' => "MI",
        'j' => "DDD",
        'k' => "FMHH24",
        'l' => "FMHH12",
        'M' => "FMMonth",
        'm' => "MM",
        'p' => "AM",
        'r' => "HH12:MI:SS AM",
        'S' | 's' => "SS",
        'T' => "HH24:MI:SS",
        'v' => "IW",
        'W' => "FMDay",
        'x' => "IYYY",
        'Y' => "YYYY",
        'y' => "YY",
        'U' | 'u' | 'V' | 'w' | 'X' => return Err(unsupported(format_args!("the format specifier %{specifier}"))),
        _ => return Ok(None),
    }))
}
