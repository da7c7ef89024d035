//! The command line.

mod examples;
mod exit;

use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use url::Url;

use crate::config::{Config, DEFAULT_FILE, LogFormat};
use crate::{admin, demo, import, maintain, telemetry};
pub use exit::{Usage, conclude};

const URL_VARIABLE: &str = "ICEPILOT_URL";

/// One SQL endpoint for an Apache Iceberg lake.
#[derive(Parser)]
#[command(name = "icepilot", version)]
pub struct Cli {
    /// Print results and errors as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// The server that admin commands and mcp talk to, with the API key in ICEPILOT_KEY [default: ICEPILOT_URL]
    #[arg(long, global = true)]
    url: Option<Url>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch a fragmented table heal under a workload, then query it yourself
    Demo(demo::Options),
    /// Serve the lake over the Postgres and MySQL protocols, Arrow Flight SQL and HTTP
    Serve(Setup),
    /// Check a config file and print what it sets up
    Check {
        #[command(flatten)]
        setup: Setup,
        /// Also try the store, each catalog and each engine
        #[arg(long)]
        probe: bool,
    },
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
    /// See contracts with their quarantines and patches, undo a patch, or draft a contract
    #[command(alias = "contracts")]
    Contract {
        #[command(flatten)]
        setup: Setup,
        #[command(subcommand)]
        action: Option<admin::contract::Action>,
    },
    /// Speak MCP on standard input and output, for a running server. ICEPILOT_KEY holds the API key
    Mcp(Setup),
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
    /// See the queries that have run and that are running, and cancel one
    Queries {
        #[command(flatten)]
        setup: Setup,
        #[command(subcommand)]
        action: Option<admin::queries::Action>,
    },
    /// Change groups, guards and rules while servers run, undo that, or reload the file
    Config {
        #[command(flatten)]
        setup: Setup,
        #[command(subcommand)]
        action: Option<admin::config::Action>,
    },
    /// Show how each engine is
    Engines(Setup),
    /// Show the servers that share the store
    Replicas(Setup),
    /// Back up the store, or restore it
    Store {
        #[command(flatten)]
        setup: Setup,
        #[command(subcommand)]
        action: admin::store::Action,
    },
    /// Print a script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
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

impl Cli {
    /// Ends the process if the arguments are wrong, or ask for help.
    pub fn read() -> Self {
        Self::from_arg_matches(&Self::described().get_matches()).unwrap_or_else(|error| error.exit())
    }

    /// `None` for a command that works on the files.
    pub fn url(&self) -> Result<Option<Url>, Usage> {
        use Command::*;
        let is_local = matches!(
            self.command,
            Demo(_)
                | Serve(_)
                | Check { .. }
                | Import { .. }
                | Maintain { .. }
                | Password { .. }
                | Pii { .. }
                | Store { .. }
                | Completions { .. }
        );
        match (&self.url, std::env::var(URL_VARIABLE)) {
            (Some(_), _) if is_local => {
                Err(Usage("this command works on the server's own files, and takes no --url".into()))
            }
            (None, Ok(text)) if !is_local && !text.trim().is_empty() => {
                text.trim().parse().map(Some).map_err(|cause| Usage(format!("{URL_VARIABLE} is not a URL: {cause}")))
            }
            (url, _) => Ok(url.clone()),
        }
    }

    pub fn completions(shell: clap_complete::Shell) -> String {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Self::command(), "icepilot", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }

    fn described() -> clap::Command {
        examples::add(Self::command(), "icepilot")
    }
}

impl Setup {
    pub fn file(&self) -> Option<&Path> {
        // A link that leads nowhere counts as present: serving without its users and guards would be worse than failing.
        self.config.as_deref().or_else(|| Some(Path::new(DEFAULT_FILE)).filter(|file| file.symlink_metadata().is_ok()))
    }

    pub fn load(&self) -> anyhow::Result<Config> {
        let config = Config::load(self.file(), self.data_dir.as_deref())?;
        if config.telemetry.log_format == LogFormat::Json {
            telemetry::log_as_json();
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn arguments_are_consistent() {
        super::Cli::described().debug_assert();
    }
}
