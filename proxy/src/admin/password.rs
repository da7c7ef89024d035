//! `icepilot password`: a password as a SCRAM verifier, for the config.

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, anyhow, ensure};
use console::Term;

use crate::config::Config;
use crate::{report, state};

const MAX_PASSWORD_BYTES: u64 = 4096;

pub fn run(config: &Config, user: &str) -> anyhow::Result<()> {
    let password = if io::stdin().is_terminal() { ask()? } else { read()? };
    ensure!(!password.is_empty(), "the password is empty");
    let verifier = String::from(state::users(config)?.verifier(user, &password));
    report::show(serde_json::json!({ "verifier": verifier }), |_| verifier.clone())
}

fn ask() -> anyhow::Result<String> {
    let terminal = Term::stderr();
    let [first, second] =
        ["Password: ", "Again: "].map(|prompt| terminal.write_str(prompt).and_then(|()| terminal.read_secure_line()));
    let password = first?;
    ensure!(password == second?, "the two differ");
    Ok(password)
}

fn read() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_PASSWORD_BYTES + 1).read_to_end(&mut bytes).context("could not read the password")?;
    ensure!(bytes.len() as u64 <= MAX_PASSWORD_BYTES, "a password can have at most {MAX_PASSWORD_BYTES} bytes");
    let text = report::decode(&bytes).ok_or_else(|| anyhow!("the password is not valid UTF-8"))?;
    let password = text.trim_end_matches(['\r', '\n']);
    ensure!(!password.contains(['\r', '\n', '\0']), "the password must be one line of text");
    Ok(password.into())
}
