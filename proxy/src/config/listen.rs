//! `[listen]`, `[tls]` and `[limits]`.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::Path;

use icepilot_protocols::{Limits, Tls, TlsError};
use toml::Spanned;

use super::resolve::positive;
use super::source::Problem;
use super::values::{Address, Size};
use super::{file, location};

#[derive(Clone, Copy, Debug)]
pub struct Listen {
    pub postgres: SocketAddr,
    pub mysql: SocketAddr,
    pub flight: SocketAddr,
    pub http: SocketAddr,
}

impl Listen {
    pub fn named(&self) -> [(&'static str, SocketAddr); 4] {
        [("postgres", self.postgres), ("mysql", self.mysql), ("flight", self.flight), ("http", self.http)]
    }
}

pub(super) fn addresses(listen: file::Listen, has_users: bool) -> Result<Listen, Problem> {
    let address = |key: &str, given: Option<Spanned<Address>>, port: u16| match given {
        None => Ok(SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        Some(given) if has_users || given.get_ref().0.ip().is_loopback() => Ok(given.get_ref().0),
        Some(given) => {
            let cause = format!("listen.{key} must be a loopback address while there are no [users]");
            Err(Problem::at(&given, cause + ", because everyone who connects is an admin"))
        }
    };
    Ok(Listen {
        postgres: address("postgres", listen.postgres, 5433)?,
        mysql: address("mysql", listen.mysql, 3307)?,
        flight: address("flight", listen.flight, 50051)?,
        http: address("http", listen.http, 8181)?,
    })
}

pub(super) fn tls(tls: file::Tls, folder: &Path) -> Result<Tls, Problem> {
    let (chain, key) = (location::read(folder, &tls.certificate)?, location::read(folder, &tls.key)?);
    Tls::from_pem(&chain, &key, tls.required).map_err(|cause| {
        let place = if matches!(cause, TlsError::NoCertificate) { &tls.certificate } else { &tls.key };
        Problem::at(place, cause.to_string())
    })
}

pub(super) fn limits(given: file::Limits) -> Result<Limits, Problem> {
    let default = Limits::default();
    let bytes = |size: Size| size.0.as_u64().try_into().unwrap_or(usize::MAX);
    Ok(Limits {
        statement_bytes: given.statement_size.map_or(default.statement_bytes, bytes),
        message_bytes: given.message_size.map_or(default.message_bytes, bytes),
        parameters: given.parameters.map_or(default.parameters, NonZeroUsize::get),
        connections: given.connections.map_or(default.connections, NonZeroUsize::get),
        statements: given.statements.map_or(default.statements, NonZeroUsize::get),
        cursors: given.cursors.map_or(default.cursors, NonZeroUsize::get),
        login_timeout: positive("login_timeout", given.login_timeout)?.unwrap_or(default.login_timeout),
        idle_timeout: positive("idle_timeout", given.idle_timeout)?.unwrap_or(default.idle_timeout),
    })
}
