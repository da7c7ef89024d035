//! `icepilot contract`

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Subcommand;
use icepilot_ingest::Body;
use serde::Serialize;

use super::{Target, abridged, labelled, moment, table};
use crate::api::contracts::{ContractDetail, ContractList, Paging, PatchDetail, Quarantined};
use crate::api::incidents::IncidentStory;
use crate::api::{Nothing, Remark};
use crate::gateway::ContractState;
use crate::report;

const MAX_SAMPLE_BYTES: usize = 64 << 20;
const HIDDEN: &str = "hidden";

#[derive(Subcommand)]
pub enum Action {
    /// List the contracts in force [default]
    List,
    /// Show one's quarantine, and its patches with their shadow tests
    Show { name: String },
    /// List its latest quarantined records
    Quarantine {
        name: String,
        /// At most 1,000 [default: 100]
        #[arg(long)]
        limit: Option<u32>,
    },
    /// Take back a patch, and return its rows to quarantine
    Undo {
        patch: i64,
        /// For its incident's timeline
        #[arg(long)]
        comment: Option<String>,
    },
    /// Draft a contract that some sample records pass
    Infer {
        /// JSON Lines or arrays, gzipped or not; or - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// [default: the table's, or the first file's]
        #[arg(long)]
        name: Option<String>,
        /// As catalog.namespace.table [default: lake.public.NAME]
        #[arg(long)]
        table: Option<String>,
        /// The fields that tell records apart [default: one whose values all differ]
        #[arg(long, value_name = "FIELD", value_delimiter = ',')]
        key: Vec<String>,
    },
}

#[derive(Serialize)]
struct Draft {
    text: String,
}

pub async fn run(target: Target, action: Option<Action>) -> anyhow::Result<()> {
    match action.unwrap_or(Action::List) {
        Action::List => report::show(target.server()?.get(&["contracts"], &Nothing {}).await?, list),
        Action::Show { name } => report::show(target.server()?.get(&["contracts", &name], &Nothing {}).await?, show),
        Action::Quarantine { name, limit } => {
            report::show(target.server()?.get(&["contracts", &name, "quarantine"], &Paging { limit }).await?, records)
        }
        Action::Undo { patch, comment } => {
            let story: IncidentStory =
                target.server()?.post(&["patches", &patch.to_string(), "undo"], &Remark { comment }).await?;
            report::show(story, |it| format!("patch {patch} is being taken back: see incident {}", it.incident.id))
        }
        Action::Infer { files, name, table, key } => {
            let name = name.unwrap_or_else(|| default_name(table.as_deref(), &files[0]));
            let (table, mut samples) =
                (table.unwrap_or_else(|| format!("lake.public.{}", name.replace('-', "_"))), Vec::new());
            for file in &files {
                samples.extend(read(file).with_context(|| format!("could not use {}", file.display()))?);
            }
            let text = icepilot_ingest::infer(&name, &table, &key, &samples).map_err(anyhow::Error::msg)?;
            report::show(Draft { text }, |draft| draft.text.trim_end().into())
        }
    }
}

fn default_name(table: Option<&str>, file: &Path) -> String {
    let stem = file.file_prefix().and_then(|stem| stem.to_str()).filter(|stem| *stem != "-");
    let name = table.and_then(|table| table.rsplit('.').next()).or(stem).unwrap_or("records");
    name.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_")
}

fn read(file: &Path) -> anyhow::Result<Vec<axum::body::Bytes>> {
    let input: Box<dyn Read> =
        if file == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut bytes = Vec::new();
    ensure!(
        input.take(MAX_SAMPLE_BYTES as u64 + 1).read_to_end(&mut bytes)? <= MAX_SAMPLE_BYTES,
        "it is over 64 MiB; a sample will do"
    );
    Ok(Body::open(bytes.into(), MAX_SAMPLE_BYTES)?.records()?)
}

fn list(ContractList { contracts }: &ContractList) -> String {
    let row = |it: &ContractState| {
        let (quarantined, problem) = (it.quarantined.map(|count| count.to_string()), it.problem.clone());
        [
            it.name.clone(),
            it.version.clone(),
            it.table.clone(),
            quarantined.unwrap_or_default(),
            it.patches.to_string(),
            problem.unwrap_or_default(),
        ]
    };
    table(["NAME", "VERSION", "TABLE", "QUARANTINED", "PATCHES", "PROBLEM"], contracts.iter().map(row))
}

fn show(ContractDetail { contract, quarantine, patches, .. }: &ContractDetail) -> String {
    let groups = quarantine
        .iter()
        .map(|it| format!("{} {}: {}", it.records, it.kind, report::printable(it.reason.as_deref().unwrap_or(HIDDEN))));
    let fields = [
        ("owner", contract.owner.clone()),
        ("table", Some(contract.table.clone())),
        ("key", Some(contract.key.join(", "))),
        ("problem", contract.problem.clone()),
        ("quarantine", Some(groups.reduce(|all, group| format!("{all}\n{group}")).unwrap_or("empty".into()))),
    ];
    patches
        .iter()
        .map(patch)
        .fold(format!("contract {} {}{}", contract.name, contract.version, labelled(fields)), |all, it| all + &it)
}

fn patch(it: &PatchDetail) -> String {
    let checks = it
        .shadow
        .checks
        .iter()
        .map(|it| format!("{} {}: {}", it.name, if it.passed { "passes" } else { "fails" }, it.detail));
    let fields = [
        ("does", Some(it.summary.clone())),
        ("incident", it.incident_id.map(|id| id.to_string())),
        ("doubts", Some(it.doubts.join("\n"))),
        ("shadow", Some(Vec::from_iter(checks).join("\n"))),
        ("undo until", it.undo_until.filter(|_| it.can_undo).map(moment)),
    ];
    format!("\npatch {} is {}{}", it.id, <&str>::from(it.status), labelled(fields))
}

fn records(Quarantined { records }: &Quarantined) -> String {
    let rows = records.iter().map(|it| {
        [
            moment(it.received_at),
            it.source.as_deref().unwrap_or(HIDDEN).into(),
            it.kind.clone(),
            it.reason.as_deref().unwrap_or(HIDDEN).into(),
            it.raw.as_deref().map_or(HIDDEN.into(), abridged),
        ]
    });
    table(["RECEIVED", "SOURCE", "KIND", "REASON", "RECORD"], rows)
}
