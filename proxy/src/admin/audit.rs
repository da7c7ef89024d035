//! `icepilot audit`

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::Subcommand;
use icepilot_store::Checkpoint;

use super::Target;
use crate::api::audit::{Checkpoints, MAX_CHECKPOINTS_BYTES, WholeChain};
use crate::report;

#[derive(Subcommand)]
pub enum Action {
    /// Check the chain, and name the first record that was altered, removed or reordered
    Verify {
        /// A file of checkpoints, one to a line, against which a cut tail shows
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Check the chain, and print a line that stands for its end. Keep that out of the server's reach
    Checkpoint,
}

pub async fn run(target: Target, action: Action) -> anyhow::Result<()> {
    let checkpoints = match &action {
        Action::Verify { checkpoint: Some(path) } => {
            read(path).with_context(|| format!("could not use {}", path.display()))?
        }
        _ => Vec::new(),
    };
    let lines = Checkpoints { checkpoints: checkpoints.iter().map(Checkpoint::to_string).collect() };
    let chain: WholeChain = target.store().await?.post(&["audit", "verify"], &lines).await?;
    report::show(chain, |WholeChain { records, checkpoint }| match (action, checkpoints.iter().map(|it| it.id).max()) {
        (Action::Checkpoint, _) => checkpoint.clone(),
        (_, Some(id)) => format!("the audit chain is whole: {records} records, with the checkpoint at {id}"),
        (_, None) => format!("the audit chain is whole: {records} records; a cut tail shows only with --checkpoint"),
    })
}

fn read(path: &Path) -> anyhow::Result<Vec<Checkpoint>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_CHECKPOINTS_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_CHECKPOINTS_BYTES, "it is over {MAX_CHECKPOINTS_BYTES} bytes");
    let text = report::decode(&bytes).context("it is not text")?.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty());
    let checkpoints = lines.map(|(number, line)| line.parse().map_err(|cause| anyhow!("line {number}: {cause}")));
    let checkpoints = checkpoints.collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!checkpoints.is_empty(), "it holds no checkpoint");
    Ok(checkpoints)
}
