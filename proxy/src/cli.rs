//! The command line.

use std::path::{Path, PathBuf};

use clap::{Args, Parser};

use crate::config::{Config, DEFAULT_FILE};
use crate::{admin, demo, import, maintain};

/// One SQL endpoint for an Apache Iceberg lake.
#[derive(Parser)]
#[command(name = "icepilot", version)]
pub enum Command {
    /// Watch a fragmented table heal under a workload, then query it yourself
    Demo(demo::Options),
    /// Serve the lake over the Postgres and MySQL protocols, Arrow Flight SQL and HTTP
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
    /// Expire snapshots, remove orphans, compact, rewrite manifests and compute statistics, as far as tables need it
    Maintain {
        #[command(flatten)]
        setup: Setup,
        #[command(flatten)]
        options: maintain::Options,
    },
    /// Make, list and revoke API keys
    Keys {
        #[command(flatten)]
        setup: Setup,
        #[command(subcommand)]
        action: Option<admin::keys::Action>,
    },
    /// Turn a password into a SCRAM verifier for the config. It is asked for, or read from standard input
    Password {
        #[command(flatten)]
        setup: Setup,
        /// Whose it is
        user: String,
    },
    /// See and decide the statements that wait for approval
    Approvals {
        #[command(flatten)]
        setup: Setup,
        #[command(subcommand)]
        action: Option<admin::approvals::Action>,
    },
    /// See incidents, and apply, undo or dismiss their fixes
    Incidents {
        #[command(flatten)]
        setup: Setup,
        #[command(subcommand)]
        action: Option<admin::incidents::Action>,
    },
    /// Speak MCP on standard input and output, for a running server. ICEPILOT_KEY holds the API key
    Mcp {
        #[command(flatten)]
        setup: Setup,
        /// The server's /mcp [default: at the config's listen.http]
        #[arg(long)]
        url: Option<url::Url>,
    },
    /// Check the audit chain
    Audit {
        #[command(flatten)]
        setup: Setup,
        #[command(subcommand)]
        action: admin::audit::Action,
    },
    /// Suggest tags for the columns that seem to hold personal data
    Pii {
        #[command(flatten)]
        setup: Setup,
        /// Only this table, as namespace.table or catalog.namespace.table
        table: Option<String>,
        /// Print the statements that would set the tags
        #[arg(long)]
        sql: bool,
    },
}

#[derive(Args)]
pub struct Setup {
    /// The config file [default: ./icepilot.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where icepilot keeps its state and the embedded lake [default: the config's, else ./icepilot-data]
    #[arg(long, global = true, value_name = "DIR")]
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
