//! Spark Connect's connection string: `sc://host:port/;name=value;name=value`.
//!
//! <https://github.com/apache/spark/blob/master/sql/connect/docs/client-connection-string.md>

use std::net::IpAddr;
use std::time::Duration;

use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap};
use tonic::transport::{self, Certificate, ClientTlsConfig};
use url::{Url, form_urlencoded};

use crate::cluster::{BadEndpoint, Endpoint};

const DEFAULT_PORT: u16 = 15002;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// TCP's own, since a gRPC server hangs up on a client that pings it often.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Has no `Debug`, since it holds secrets.
pub(super) struct Address {
    pub server: transport::Endpoint,
    pub headers: MetadataMap,
    pub user: String,
    pub agent: String,
}

impl Address {
    pub fn of(endpoint: &Endpoint) -> Result<Self, BadEndpoint> {
        let url = &endpoint.url;
        let host = url.host_str().filter(|_| url.scheme() == "sc");
        let host = host.ok_or_else(|| bad("its url must look like sc://host:port/;use_ssl=true"))?;
        if endpoint.password.is_some() || url.password().is_some() || !url.username().is_empty() {
            return Err(bad("Spark Connect takes a token, and no password"));
        }
        let (mut user, mut agent, mut token) = (endpoint.user.clone(), "icepilot".to_owned(), endpoint.token.clone());
        let (mut uses_tls, mut headers) = (false, MetadataMap::new());
        for (name, value) in parameters(url)? {
            match name.as_str() {
                "use_ssl" => {
                    uses_tls = value.to_ascii_lowercase().parse().map_err(|_| bad("use_ssl must be true or false"))?;
                }
                "token" if token.is_some() => return Err(bad("its token is given twice")),
                "token" => token = Some(value),
                "user_id" => user = value,
                "user_agent" => agent = value,
                "session_id" => return Err(bad("it can't share a session, so its url can have no session_id")),
                _ => add_header(&mut headers, &name, &value)?,
            }
        }
        if let Some(token) = token {
            add_header(&mut headers, "authorization", &format!("Bearer {token}"))?;
        }
        if !uses_tls && !headers.is_empty() && !is_loopback(host) {
            return Err(bad("a token or a header leaves this machine only over TLS, so its url needs use_ssl=true"));
        }
        if !uses_tls && endpoint.ca_pem.is_some() {
            return Err(bad("ca_file has no effect unless its url has use_ssl=true"));
        }
        let uri =
            format!("{}://{host}:{}", if uses_tls { "https" } else { "http" }, url.port().unwrap_or(DEFAULT_PORT));
        let server = transport::Endpoint::from_shared(uri).map_err(|_| bad("the host in its url is not valid"))?;
        let server = server
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(KEEPALIVE))
            .tcp_keepalive_interval(Some(KEEPALIVE))
            .tcp_keepalive_retries(Some(3));
        let server = if uses_tls { with_tls(server, host, endpoint.ca_pem.as_deref())? } else { server };
        Ok(Self { server, headers, user, agent })
    }
}

fn parameters(url: &Url) -> Result<Vec<(String, String)>, BadEndpoint> {
    let misplaced = || bad("the parameters in its url must follow it as /;name=value;name=value");
    let mut parts = url.path().split(';');
    if !matches!(parts.next(), Some("" | "/")) || url.query().is_some() || url.fragment().is_some() {
        return Err(misplaced());
    }
    let decode = |part: &str| {
        // In a path, these two stand for themselves.
        let part = part.replace('+', "%2B").replace('&', "%26");
        form_urlencoded::parse(part.as_bytes()).into_owned().next().filter(|_| part.contains('=')).ok_or_else(misplaced)
    };
    parts.filter(|part| !part.is_empty()).map(decode).collect()
}

fn add_header(headers: &mut MetadataMap, name: &str, value: &str) -> Result<(), BadEndpoint> {
    let (Ok(name), Ok(mut value)) = (name.parse::<AsciiMetadataKey>(), value.parse::<AsciiMetadataValue>()) else {
        return Err(bad("its token or a parameter in its url has characters that a header can't"));
    };
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(())
}

fn with_tls(
    server: transport::Endpoint,
    host: &str,
    ca_pem: Option<&[u8]>,
) -> Result<transport::Endpoint, BadEndpoint> {
    let mut tls = ClientTlsConfig::new().domain_name(host.trim_matches(['[', ']'])).timeout(CONNECT_TIMEOUT);
    if let Some(pem) = ca_pem {
        if !String::from_utf8_lossy(pem).contains("-----BEGIN CERTIFICATE-----") {
            return Err(bad("its ca_file holds no certificate in PEM"));
        }
        tls = tls.ca_certificate(Certificate::from_pem(pem));
    }
    match server.clone().tls_config(tls.clone().with_native_roots()) {
        // The system may have no authorities of its own.
        Err(_) if ca_pem.is_some() => server.tls_config(tls),
        outcome => outcome,
    }
    .map_err(|_| bad("it has no valid certificate authority to trust: give one as ca_file"))
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn bad(why: &str) -> BadEndpoint {
    BadEndpoint(why.into())
}
