//! Templates for dates and times.

use icepilot_types::QueryError;

use super::{take_keyword, take_literal};
use crate::error::unsupported;

/// Each comes before those that it starts with.
const KEYWORDS: &str = "A.D. A.M. AD AM B.C. BC CC DAY DDD DD DY D FF1 FF2 FF3 FF4 FF5 FF6 FX HH24 HH12 HH IDDD ID IW \
    IYYY IYY IY I J MI MM MONTH MON MS OF P.M. PM Q RM SSSSS SSSS SS TZH TZM TZ US WW W Y,YYY YYYY YYY YY Y";
const CAPITALIZED: [(&str, &str); 4] = [("Day", "DAY"), ("Dy", "DY"), ("Month", "MONTH"), ("Mon", "MON")];

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

pub(super) enum Item {
    Field(Field),
    /// A space or a mark that isn't quoted.
    Separator(char),
    Literal(char),
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    /// In upper case.
    pub keyword: &'static str,
    pub case: Case,
    /// Not after `FM`.
    pub is_padded: bool,
    /// Of the `th` after it.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy)]
pub(super) enum Case {
    Upper,
    Lower,
    Capitalized,
}

impl Case {
    fn of(written: &str) -> Self {
        if written.starts_with(char::is_lowercase) { Self::Lower } else { Self::Upper }
    }

    pub fn apply(self, word: &str) -> String {
        match self {
            Self::Upper => word.to_ascii_uppercase(),
            Self::Lower => word.to_ascii_lowercase(),
            Self::Capitalized => word.to_owned(),
        }
    }
}

pub(super) fn parse(mut rest: &str) -> Result<Vec<Item>, QueryError> {
    let mut items = Vec::new();
    while !rest.is_empty() {
        let is_filled = take_keyword(&mut rest, "FM");
        let is_translated = !is_filled && take_keyword(&mut rest, "TM");
        let Some((keyword, case)) = keyword(&mut rest) else {
            let is_quoted = rest.starts_with('"');
            items.extend(take_literal(&mut rest).chars().map(|character| match character {
                _ if !is_quoted && is_separator(character) => Item::Separator(character),
                _ => Item::Literal(character),
            }));
            continue;
        };
        let suffix_case = Case::of(rest);
        let ordinal = take_keyword(&mut rest, "TH").then_some(suffix_case);
        if ordinal.is_none() && rest.starts_with("SP") {
            return Err(unsupported("the template suffix SP"));
        }
        let is_padded = !(is_filled || is_translated && matches!(keyword, "MONTH" | "DAY"));
        items.push(Item::Field(Field { keyword, case, is_padded, ordinal }));
    }
    Ok(items)
}

pub(super) fn is_separator(character: char) -> bool {
    character.is_ascii_punctuation() || character.is_ascii_whitespace()
}

fn keyword(rest: &mut &str) -> Option<(&'static str, Case)> {
    if let Some((written, keyword)) = CAPITALIZED.iter().find(|(written, _)| rest.starts_with(written)) {
        *rest = &rest[written.len()..];
        return Some((keyword, Case::Capitalized));
    }
    let case = Case::of(rest);
    KEYWORDS.split(' ').find(|keyword| take_keyword(rest, keyword)).map(|keyword| (keyword, case))
}
