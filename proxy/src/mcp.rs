//! `icepilot mcp`. It relays to a server, whose queues, budgets and guards would not hold for a process of its own.

use anyhow::ensure;
use icepilot_access::is_private_url;
use url::Url;

use crate::cli::Setup;

pub async fn run(setup: &Setup, url: Option<Url>) -> anyhow::Result<()> {
    let mut url = url.map_or_else(|| configured(setup), Ok)?;
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    ensure!(is_private_url(&url), "--url must be an https URL, or an http one on loopback");
    icepilot_protocols::mcp::relay_stdio(url.into(), crate::admin::key()).await.map_err(anyhow::Error::msg)
}

fn configured(setup: &Setup) -> anyhow::Result<Url> {
    let config = setup.load()?;
    ensure!(config.tls.is_none_or(|tls| !tls.required), "the server requires TLS; give its https address as --url");
    let mut address = config.listen.http;
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    Ok(format!("http://{address}/mcp").parse()?)
}
