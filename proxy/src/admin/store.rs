//! `icepilot store`

use std::path::PathBuf;

use clap::Subcommand;
use serde::Serialize;

use crate::config::Config;
use crate::{report, state};

#[derive(Subcommand)]
pub enum Action {
    /// Write the whole store to a new file, while servers go on. The keys in data_dir are not in it
    Backup { file: PathBuf },
    /// Load a backup into an empty store, of either kind
    Restore { file: PathBuf },
}

#[derive(Serialize)]
struct Copied {
    file: String,
    rows: u64,
}

pub async fn run(config: &Config, action: Action) -> anyhow::Result<()> {
    let (file, rows, verb) = match &action {
        Action::Backup { file } => (file, state::existing_store(config).await?.back_up(file).await?, "saved"),
        Action::Restore { file } => {
            (file, state::open_store(config).await?.restore(file, &config.data_dir).await?, "restored")
        }
    };
    report::show(Copied { file: file.display().to_string(), rows }, |it| {
        format!("{verb} {}", report::count(it.rows, "row"))
    })
}
