//! The `icepilot` binary: the config, the commands, and the session that joins the other crates.

mod admin;
mod api;
mod catalogs;
mod check;
mod checkup;
mod cli;
mod config;
mod demo;
mod gateway;
mod import;
mod listing;
mod maintain;
mod mcp;
mod notify;
mod pii;
mod progress;
mod replicas;
mod report;
mod served;
mod server;
mod signals;
mod state;
mod telemetry;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::{Builder, Runtime};

use admin::Target;
use cli::{Cli, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Deeply nested SQL recurses. Only the pages that a thread touches cost memory.
const STACK_BYTES: usize = 64 << 20;

fn main() -> ExitCode {
    let cli = Cli::read();
    telemetry::start_logging();
    if cli.json {
        report::use_json();
    }
    let is_server = matches!(cli.command, Command::Serve(_));
    cli::conclude(run(cli), is_server)
}

fn run(cli: Cli) -> anyhow::Result<()> {
    let url = cli.url()?;
    // Queries get threads of their own, so that a busy server still accepts, cancels and answers probes.
    let (io, cpu) = (runtime("icepilot-io")?, runtime("icepilot-cpu")?);
    let outcome = io.block_on(async {
        let at = |setup| Target { setup, url: url.clone() };
        match cli.command {
            Command::Demo(options) => demo::run(options, cpu.handle()).await,
            Command::Serve(setup) => server::serve(setup.load()?, cpu.handle()).await,
            Command::Check { setup, probe } => check::run(&setup, probe).await,
            Command::Import { setup, request } => import::run(&setup.load()?, *request).await,
            Command::Maintain { setup, options } => maintain::run(&setup.load()?, options).await,
            Command::Pii { setup, table, sql } => pii::run(&setup.load()?, table.as_deref(), sql).await,
            Command::Mcp(setup) => mcp::run(&setup, url.clone()).await,
            Command::Health { setup, table } => admin::health::run(at(setup), table.as_deref()).await,
            Command::Keys { setup, action } => admin::keys::run(at(setup), action).await,
            Command::Approvals { setup, action } => admin::approvals::run(at(setup), action).await,
            Command::Incidents { setup, action } => admin::incidents::run(at(setup), action).await,
            Command::Contract { setup, action } => admin::contract::run(at(setup), action).await,
            Command::Audit { setup, action } => admin::audit::run(at(setup), action).await,
            Command::Queries { setup, action } => admin::queries::run(at(setup), action).await,
            Command::Config { setup, action } => admin::config::run(at(setup), action).await,
            Command::Engines(setup) => admin::servers::engines(at(setup)).await,
            Command::Replicas(setup) => admin::servers::replicas(at(setup)).await,
            Command::Password { setup, user } => admin::password::run(&setup.load()?, &user),
            Command::Store { setup, action } => admin::store::run(&setup.load()?, action).await,
            Command::Completions { shell } => report::print(Cli::completions(shell)),
        }
    });
    // Dropping a runtime would wait for every blocking task, however long it runs.
    cpu.shutdown_timeout(Duration::from_secs(2));
    io.shutdown_timeout(Duration::from_secs(2));
    outcome
}

fn runtime(name: &str) -> anyhow::Result<Runtime> {
    let runtime = Builder::new_multi_thread().thread_name(name).thread_stack_size(STACK_BYTES).enable_all().build();
    runtime.context("could not start threads")
}
