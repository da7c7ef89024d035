//! The command line.

use std::path::{Path, PathBuf};

use clap::{Args, Parser};

use crate::config::{Config, DEFAULT_FILE};
use crate::{demo, import};

/// One SQL endpoint for an Apache Iceberg lake.
#[derive(Parser)]
#[command(name = "icepilot", version)]
pub enum Command {
    /// Watch a fragmented table heal under a workload, then query it yourself
    Demo(demo::Options),
    /// Serve the lake over the Postgres protocol and Arrow Flight SQL
    Serve(Setup),
    /// Check a config file and print what it sets up
    Check(Setup),
    /// Load Parquet and CSV files into a table, in one commit
    Import {
        #[command(flatten)]
        setup: Setup,
        #[command(flatten)]
        request: Box<import::Request>,
    },
    /// Show the health of each table, from metadata alone
    Health {
        #[command(flatten)]
        setup: Setup,
        /// Only this table, as namespace.table or catalog.namespace.table
        table: Option<String>,
    },
}

#[derive(Args)]
pub struct Setup {
    /// The config file [default: ./icepilot.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where icepilot keeps its state and the embedded lake [default: the config's, else ./icepilot-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Setup {
    pub fn file(&self) -> Option<&Path> {
        // A link that leads nowhere counts as present: serving without its users and guards would be worse than failing.
        self.config.as_deref().or_else(|| Some(Path::new(DEFAULT_FILE)).filter(|file| file.symlink_metadata().is_ok()))
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        let config = Config::load(self.file(), self.data_dir.as_deref())?;
        if !config.inert_keys.is_empty() {
            tracing::warn!("these settings have no effect yet: {}", config.inert_keys.join(", "));
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn arguments_are_consistent() {
        super::Command::command().debug_assert();
    }
}
