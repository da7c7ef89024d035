//! `icepilot config`

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Subcommand;
use icepilot_store::ConfigVersion;
use serde_json::Value;

use super::{Target, abridged, moment, table};
use crate::api::config::{Edit, MAX_CHANGES_BYTES, Reloaded, Replay, Settings, Trial, Versions};
use crate::api::{Nothing, Remark};
use crate::config::{self, Invalid, Overlay};
use crate::gateway::Replayed;
use crate::report;

#[derive(Subcommand)]
pub enum Action {
    /// List the sections that can be set, and where each comes from [default]
    Show,
    /// Set a section, in place of the file's
    Set {
        /// groups.NAME, guards.NAME, rules or selectors
        name: String,
        /// Its keys in TOML, or its [[rules]] or [[selectors]]. - is standard input
        file: PathBuf,
        #[arg(long)]
        comment: Option<String>,
        /// Show which recent statements it would move or refuse, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Put the file's sections back in force
    Reset {
        #[arg(required = true)]
        names: Vec<String>,
        #[arg(long)]
        comment: Option<String>,
    },
    /// List the versions of what has been set
    History,
    /// Go back to a version. 0 is the file alone
    Restore {
        version: u32,
        #[arg(long)]
        comment: Option<String>,
    },
    /// Have every replica read its file and its certificates again
    Reload,
    /// Print every key of the file, with its default and its meaning
    Reference,
}

pub async fn run(target: Target, action: Option<Action>) -> anyhow::Result<()> {
    let edit = async |changes, comment| {
        let edit = Edit { base_version: None, comment, changes };
        report::show(target.new_store().await?.post(&["config", "versions"], &edit).await?, in_force)
    };
    match action.unwrap_or(Action::Show) {
        Action::Show => report::show(target.new_store().await?.get(&["config"], &Nothing {}).await?, sections),
        Action::Set { name, file, dry_run: true, .. } => {
            let trial = Trial { changes: read(name, &file)?, limit: None };
            report::show(target.server()?.post(&["config", "replay"], &trial).await?, replayed)
        }
        Action::Set { name, file, comment, .. } => edit(read(name, &file)?, comment).await,
        Action::Reset { names, comment } => {
            edit(names.into_iter().map(|name| (name, Value::Null)).collect(), comment).await
        }
        Action::History => {
            report::show(target.store().await?.get(&["config", "versions"], &Nothing {}).await?, history)
        }
        Action::Restore { version, comment } => {
            let path = ["config", "versions", &version.to_string(), "restore"];
            report::show(target.store().await?.post(&path, &Remark { comment }).await?, in_force)
        }
        Action::Reload => {
            let reloaded: Reloaded = target.server()?.post(&["config", "reload"], &Nothing {}).await?;
            report::show(reloaded, reloading)
        }
        Action::Reference => report::print(config::reference()),
    }
}

/// The file may have the section's own heading, too.
fn read(name: String, file: &Path) -> anyhow::Result<Overlay> {
    let (mut bytes, shown) = (Vec::new(), file.display());
    let input: std::io::Result<Box<dyn Read>> = if file == "-" {
        Ok(Box::new(std::io::stdin()))
    } else {
        std::fs::File::open(file).map(|it| Box::new(it) as _)
    };
    let read = input.and_then(|input| input.take(MAX_CHANGES_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.with_context(|| format!("could not read {shown}"))? > MAX_CHANGES_BYTES {
        return Err(Invalid(format!("{shown} is over {MAX_CHANGES_BYTES} bytes")).into());
    }
    let text = report::decode(&bytes).ok_or_else(|| Invalid(format!("{shown} is not text in UTF-8 or UTF-16")))?;
    let mut value: Value = toml::from_str(&text).map_err(|error: toml::de::Error| {
        let line =
            1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|byte| *byte == b'\n').count();
        Invalid(format!("{shown}:{line}: {}", error.message().trim()))
    })?;
    if value.as_object().is_some_and(|keys| keys.is_empty()) {
        // A file that was cut to nothing would take every guard away.
        let how = if name.contains('.') { format!("[{name}]") } else { format!("{name} = []") };
        return Err(Invalid(format!("{shown} sets nothing; for an empty section, write {how}")).into());
    }
    let headed = name
        .splitn(2, '.')
        .try_fold(&value, |within, key| within.get(key).filter(|_| within.as_object().is_some_and(|it| it.len() == 1)));
    if let Some(inner) = headed {
        value = inner.clone();
    }
    Ok([(name, value)].into())
}

fn sections(Settings { version, sections, .. }: &Settings) -> String {
    let rows = sections.iter().map(|it| [it.name.clone(), it.source.to_string(), it.value.to_string()]);
    format!("version {version}\n{}", table(["SECTION", "SOURCE", "VALUE"], rows))
}

fn reloading(Reloaded { changed, overridden, others_told }: &Reloaded) -> String {
    let mut lines = vec![match changed.is_empty() {
        true => "the config was reloaded, and no section has changed".into(),
        false => format!("the config was reloaded, with changes to {}", changed.join(", ")),
    }];
    lines.extend(overridden.iter().map(|name| format!("the file's {name} is not in force, as the API has set it")));
    lines.extend((!others_told).then(|| "the store is down, so the other replicas were not told".into()));
    Vec::from_iter(lines.iter().map(|line| report::printable(line))).join("\n")
}

fn in_force(version: &ConfigVersion) -> String {
    format!("the config is at version {}", version.version)
}

fn history(Versions { versions }: &Versions) -> String {
    let row = |it: &ConfigVersion| {
        [
            it.version.to_string(),
            moment(it.created_at),
            it.created_by.clone(),
            it.changed.join(", "),
            it.comment.clone().unwrap_or_default(),
        ]
    };
    table(["VERSION", "CREATED", "BY", "CHANGED", "COMMENT"], versions.iter().map(row))
}

fn replayed(Replay { queries }: &Replay) -> String {
    let row = |it: &Replayed| {
        let after = it.after.as_ref().and_then(|after| after.refusal.clone().or(after.engine.clone()));
        [
            it.change.to_string(),
            it.runs.to_string(),
            it.user_name.clone(),
            abridged(&it.sql),
            after.or(it.note.clone()).unwrap_or_default(),
        ]
    };
    table(["CHANGE", "RUNS", "USER", "STATEMENT", "AFTERWARDS"], queries.iter().map(row))
}
