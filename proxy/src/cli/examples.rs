//! The examples in `--help`. Each command shows those that begin with its name.

use clap::Command;

const EXAMPLES: &str = "\
icepilot demo
icepilot demo --scale 5 --exit
icepilot serve --config /etc/icepilot/icepilot.toml
icepilot check --config icepilot.toml --probe
icepilot import shop.orders orders.csv
icepilot import shop.events events/ more.parquet
icepilot health
icepilot health shop.orders --json
icepilot maintain shop.orders --dry-run
icepilot maintain --only compact,manifests
icepilot keys create agent --scope tables:read,tables:write --expires 30d
icepilot keys list --json
icepilot keys revoke ipk_0123456789abcdef
icepilot password ana
icepilot approvals list --all
icepilot approvals show 12
icepilot approvals approve 12
icepilot approvals deny 12 --comment untested
icepilot incidents list --all
icepilot incidents show 3
icepilot incidents apply 3
icepilot incidents undo 3
icepilot incidents dismiss 3 --comment planned
icepilot contract list
icepilot contract show invoices
icepilot contract quarantine invoices --limit 20
icepilot contract undo 4
icepilot contract infer samples.jsonl --name invoices --table lake.billing.invoices
icepilot mcp --url https://lake.example.com:8181/mcp
icepilot audit verify --checkpoint checkpoints.txt
icepilot audit checkpoint
icepilot pii shop.customers --sql
icepilot queries list --status failed --limit 20
icepilot queries running
icepilot queries cancel 3f2a9c0d41be4e7f9a60c1d2e3f4a5b6
icepilot config show
icepilot config set groups.agents agents.toml --dry-run
icepilot config reset groups.agents
icepilot config history
icepilot config restore 4
icepilot config reload
icepilot config reference
icepilot engines --url https://lake.example.com:8181
icepilot replicas --json
icepilot store backup store.backup
icepilot store restore store.backup
icepilot completions bash";

const OVERALL: &str = "\
Examples:
  icepilot demo
  icepilot import shop.orders orders.csv
  icepilot serve

Exit status: 0 done, 1 failed, 2 bad usage, 3 invalid config, 4 unreachable, 5 not permitted, 6 not found, 7 conflict";

/// `path` is how the command is called.
pub(super) fn add(command: Command, path: &str) -> Command {
    let own = EXAMPLES.lines().filter(|line| format!("{line} ").starts_with(&format!("{path} ")));
    let text = if path.contains(' ') {
        own.fold("Examples:".into(), |text, line| format!("{text}\n  {line}"))
    } else {
        OVERALL.to_owned()
    };
    command.after_help(text).mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        add(inner, &path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_example_parses_and_every_command_has_one() {
        for line in EXAMPLES.lines() {
            Cli::described().try_get_matches_from(line.split(' ')).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
        let all = Cli::described();
        for command in all.get_subcommands().flat_map(|command| command.get_subcommands().chain([command])) {
            assert!(command.get_after_help().unwrap().to_string().contains("icepilot"), "{command}");
        }
    }
}
