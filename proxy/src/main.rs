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
mod health;
mod http;
mod idle_rules;
mod import;
mod listing;
mod maintain;
mod mcp;
mod notify;
mod pii;
mod progress;
mod report;
mod served;
mod server;
mod signals;
mod state;
mod upkeep;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use tokio::runtime::{Builder, Runtime};
use tracing_subscriber::EnvFilter;

use cli::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Deeply nested SQL recurses. Only the pages that a thread touches cost memory.
const STACK_BYTES: usize = 64 << 20;

fn main() -> ExitCode {
    let command = Command::parse();
    start_logging();
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output has seen enough, as with `| head`.
        Err(error) if error.is::<report::OutputClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            report::tell(format_args!("error: {}", report::one_line(&error)));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // Queries get threads of their own, so that a busy server still accepts, cancels and answers probes.
    let (io, cpu) = (runtime("icepilot-io")?, runtime("icepilot-cpu")?);
    let outcome = io.block_on(async {
        match command {
            Command::Serve(setup) => server::serve(setup.load()?, cpu.handle()).await,
            Command::Check(setup) => check::run(&setup),
            Command::Health { setup, table } => health::run(&setup.load()?, table.as_deref()).await,
            Command::Maintain { setup, options } => maintain::run(&setup.load()?, options).await,
            Command::Import { setup, request } => import::run(&setup.load()?, *request).await,
            Command::Keys { setup, action } => admin::keys::run(&setup.load()?, action).await,
            Command::Password { setup, user } => admin::password::run(&setup.load()?, &user),
            Command::Approvals { setup, action } => admin::approvals::run(&setup.load()?, action).await,
            Command::Incidents { setup, action } => admin::incidents::run(&setup.load()?, action).await,
            Command::Mcp { setup, url } => mcp::run(&setup, url).await,
            Command::Audit { setup, action } => admin::audit::run(&setup.load()?, action).await,
            Command::Pii { setup, table, sql } => pii::run(&setup.load()?, table.as_deref(), sql).await,
            Command::Demo(options) => demo::run(options, cpu.handle()).await,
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

fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,icepilot=info"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .log_internal_errors(false)
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("internal error: {}", panic.to_string().replace('\n', " "))));
}
