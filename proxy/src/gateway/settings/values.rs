//! The text of settings' values, as PostgreSQL reads and shows it.

use std::time::Duration;

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];

/// In lowercase and without punctuation.
pub(super) fn bare(value: &str) -> String {
    value.to_ascii_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "")
}

pub(super) fn boolean(value: &str) -> Option<&'static str> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "true" | "t" | "yes" | "y" | "1" => Some("on"),
        "off" | "false" | "f" | "no" | "n" | "0" => Some("off"),
        _ => None,
    }
}

/// Without a unit it is in milliseconds.
pub(super) fn duration(value: &str) -> Option<Duration> {
    let in_milliseconds = value.trim().parse().map(Duration::from_millis);
    let duration = in_milliseconds.or_else(|_| humantime::parse_duration(value.trim())).ok()?;
    (duration.as_millis() <= i32::MAX as u128).then_some(duration)
}

/// In the largest unit that it is a whole number of.
pub(super) fn show_duration(duration: Duration) -> String {
    let milliseconds = duration.as_micros().div_ceil(1000) as u64;
    let unit = UNITS.into_iter().find(|(_, size)| milliseconds > 0 && milliseconds.is_multiple_of(*size));
    unit.map_or_else(|| "0".into(), |(unit, size)| format!("{}{unit}", milliseconds / size))
}

/// Names that commas separate, each folded unless it is in double quotes.
pub(super) fn names(list: &str) -> Option<Vec<String>> {
    let (mut names, mut rest) = (Vec::new(), list.trim());
    while !rest.is_empty() {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let (part, after) = quoted.split_once('"')?;
                name.extend([part, if after.starts_with('"') { "\"" } else { "" }]);
                rest = after;
            }
        } else {
            let end = rest.find(|character: char| character == ',' || character.is_whitespace());
            let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
            (name, rest) = (word.to_ascii_lowercase(), after);
        }
        names.extend((!name.is_empty()).then_some(name));
        rest = if rest.is_empty() { rest } else { rest.trim_start().strip_prefix(',')?.trim_start() };
    }
    Some(names)
}
