//! The config's reference, made from the comments on the fields that the file is read into.

use documented::DocumentedFields;

use super::file::{self, File};
use super::{guards, identity, incidents, ingest, telemetry};

const WIDTH: usize = 120;

/// Each key with its comment.
type Fields = Vec<(&'static str, String)>;

pub fn reference() -> String {
    let sections = [
        ("[listen]", fields::<file::Listen>()),
        ("[tls]", fields::<file::Tls>()),
        ("[limits]", fields::<file::Limits>()),
        ("[catalogs.NAME]", Vec::new()),
        ("[engines.NAME]", fields::<file::Engine>()),
        ("[groups.NAME]", fields::<file::Group>()),
        ("[guards.NAME]", fields::<guards::Section>()),
        ("[[selectors]]", fields::<file::Selector>()),
        ("[[rules]]", fields::<file::Rule>()),
        ("[result_cache]", fields::<file::ResultCache>()),
        ("[approvals]", fields::<guards::ApprovalsSection>()),
        ("[users.NAME]", fields::<identity::UserSection>()),
        ("[roles.NAME]", fields::<identity::RoleSection>()),
        ("[oidc]", fields::<identity::OidcSection>()),
        ("[maintenance]", fields::<file::Maintenance>()),
        ("[incidents]", fields::<incidents::Section>()),
        ("[[notifications]]", fields::<incidents::ReceiverSection>()),
        ("[ingest]", fields::<ingest::Section>()),
        ("[[kafka]]", fields::<ingest::KafkaSection>()),
        ("[telemetry]", fields::<telemetry::Section>()),
        ("[[policies]]", fields::<file::Policy>()),
    ];
    let (mut top_level, mut parts) = (fields::<File>(), String::new());
    for (heading, keys) in sections {
        let key = heading.trim_matches(['[', ']']).trim_end_matches(".NAME");
        let about: String = top_level.extract_if(.., |(name, _)| *name == key).map(|(_, about)| about).collect();
        parts += &format!("\n## `{heading}`\n\n{}\n{}", wrap(&about), table(&keys));
    }
    format!(
        "# Config reference\n\nEvery key of `icepilot.toml`, as `icepilot config reference` prints it from the code.\n\
         [Configuration](configuration.md) has the spelling, and how changes are applied.\n\n## Top level\n{}{parts}\n\
         ### `autonomy`\n\nEach is `observe`, `suggest`, `act_with_approval`, `act_and_report` or `autonomous`. \
         Only the last two act unasked.\n{}",
        table(&top_level),
        table(&fields::<file::Domains>()).trim_end()
    )
}

fn fields<Section: DocumentedFields>() -> Fields {
    Section::FIELD_NAMES.iter().zip(Section::FIELD_DOCS).map(|(name, text)| (*name, text.replace('\n', " "))).collect()
}

fn table(fields: &Fields) -> String {
    let row = |(name, text): &(&str, String)| match text.rsplit_once(" Default: ") {
        Some((meaning, default)) => format!("| `{name}` | {} | {meaning} |\n", default.trim_end_matches('.')),
        None => format!("| `{name}` | {text} |\n"),
    };
    let heading = match fields.first() {
        None => "",
        Some((_, text)) if text.contains(" Default: ") => "\n| Key | Default | Meaning |\n|---|---|---|\n",
        Some(_) => "\n| Key | Meaning |\n|---|---|\n",
    };
    fields.iter().map(row).fold(heading.into(), |table, row| table + &row)
}

fn wrap(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n")
}
