//! From a new socket to an open session:
//! <https://dev.mysql.com/doc/dev/mysql-server/latest/page_protocol_connection_phase.html>.

use std::sync::Arc;

use icepilot_access::Principal;

use super::columns::UTF8;
use super::error::{Code, Error, Failure};
use super::fields::{Reader, put_terminated, utf8};
use super::flags::{Capabilities, Status};
use super::packets::Wire;
use super::password::{Nonce, Plugin, Scramble};
use super::{MYSQL_VERSION, MysqlBackend, MysqlSession, Process};
use crate::{Client, Protocol};

/// So that a stranger can't make us hold much. MySQL takes 64 KiB of connection attributes.
pub const MAX_LOGIN_MESSAGE_BYTES: usize = 68 << 10;
const PROTOCOL_VERSION: u8 = 10;
const DEFAULT_PLUGIN: Plugin = Plugin::CachingSha2;
/// The largest packet that the client takes, its character set, and a filler.
const IGNORED_BYTES: usize = 4 + 1 + 23;

/// Who a client says that it is.
pub struct Claim {
    user: String,
    proof: Vec<u8>,
    database: Option<String>,
    /// `None` if it isn't one of ours.
    plugin: Option<Plugin>,
    program: Option<String>,
}

/// Returns the client's answer, or `None` if it asks for TLS first.
pub async fn greet(wire: &mut Wire, id: u32, nonce: &Nonce, has_tls: bool) -> Result<Option<Claim>, Failure> {
    let offered = Capabilities::offered(has_tls);
    let ([flags_a, flags_b, flags_c, flags_d], (start, end)) = (offered.0.to_le_bytes(), nonce.0.split_at(8));
    wire.output.capabilities = offered;
    wire.output.send(|out| {
        out.push(PROTOCOL_VERSION);
        put_terminated(MYSQL_VERSION.as_bytes(), out);
        out.extend(id.to_le_bytes());
        put_terminated(start, out);
        out.extend([flags_a, flags_b, UTF8]);
        out.extend(Status::AUTOCOMMIT.0.to_le_bytes());
        out.extend([flags_c, flags_d, nonce.0.len() as u8 + 1]);
        out.extend([0; 10]);
        put_terminated(end, out);
        put_terminated(DEFAULT_PLUGIN.name(), out);
    });
    let message = wire.read(MAX_LOGIN_MESSAGE_BYTES).await?;
    match Capabilities(Reader(&message).u32().map_err(bad_handshake)?).has(Capabilities::SSL) {
        true if has_tls => Ok(None),
        true => Err(Code::BAD_HANDSHAKE.error("this server has no TLS certificate").into()),
        false => Ok(Some(accept_response(wire, &message)?)),
    }
}

/// The answer to the greeting, once TLS has started.
pub async fn hear(wire: &mut Wire) -> Result<Claim, Failure> {
    let message = wire.read(MAX_LOGIN_MESSAGE_BYTES).await?;
    Ok(accept_response(wire, &message)?)
}

fn accept_response(wire: &mut Wire, message: &[u8]) -> Result<Claim, Error> {
    let mut body = Reader(message);
    let shared = Capabilities(body.u32().map_err(bad_handshake)? & wire.output.capabilities.0);
    if !shared.has(Capabilities::PROTOCOL_41 | Capabilities::SECURE_CONNECTION) {
        return Err(Code::OLD_CLIENT.error("the client speaks a protocol from before MySQL 4.1"));
    }
    wire.output.capabilities = shared;
    Claim::of_response(body, shared).map_err(bad_handshake)
}

/// Checks the password, and answers if all is well.
///
/// Without the greeting's `nonce` the client is given a new one.
pub async fn admit<B: MysqlBackend>(
    backend: &B,
    wire: &mut Wire,
    process: &Process,
    claim: Claim,
    nonce: Option<Nonce>,
) -> Result<(B::Connection, Arc<Principal>), Failure> {
    let Claim { user, proof, database, plugin, program } = claim;
    let can_switch = wire.output.capabilities.has(Capabilities::PLUGIN_AUTH);
    let scramble = match nonce {
        Some(nonce) if !can_switch => Scramble { plugin: Plugin::Native, nonce, proof },
        Some(nonce) if plugin == Some(DEFAULT_PLUGIN) => Scramble { plugin: DEFAULT_PLUGIN, nonce, proof },
        None if !can_switch => return Err(Code::OLD_CLIENT.error("this client must reconnect to change user").into()),
        // A client that prefers another plugin than the greeting's may have sent no proof.
        _ => plugin.unwrap_or(DEFAULT_PLUGIN).ask(wire).await?,
    };
    let principal = scramble.check(&backend.logins(), &user, wire).await?;
    process.log_in(&principal.user);
    let settings = program.into_iter().map(|name| ("application_name".into(), name)).collect();
    let client = Client { principal: principal.clone(), protocol: Protocol::Mysql, database: None, settings };
    let mut session = backend.connect(client, process.clone())?;
    if let Some(database) = database {
        session.use_database(&database).await?;
    }
    wire.output.send_ok(0, Status::of(&session));
    Ok((session, principal))
}

impl Claim {
    /// From the body of a `COM_CHANGE_USER`.
    pub fn of_change(mut body: Reader, shared: Capabilities) -> Result<Self, Error> {
        let (user, length) = (body.terminated(), body.u8()?);
        let (proof, database) = (body.bytes(length.into())?, body.terminated());
        let _character_set = body.bytes(body.0.len().min(2))?;
        Self::new(user, proof, database, body, shared)
    }

    fn of_response(mut body: Reader, shared: Capabilities) -> Result<Self, Error> {
        body.bytes(IGNORED_BYTES)?;
        let user = body.terminated();
        let proof = if shared.has(Capabilities::PLUGIN_AUTH_LENENC_CLIENT_DATA) {
            body.counted()?
        } else {
            let length = body.u8()?;
            body.bytes(length.into())?
        };
        let database = if shared.has(Capabilities::CONNECT_WITH_DB) { body.terminated() } else { &[] };
        Self::new(user, proof, database, body, shared)
    }

    fn new(user: &[u8], proof: &[u8], database: &[u8], mut rest: Reader, shared: Capabilities) -> Result<Self, Error> {
        let plugin = if shared.has(Capabilities::PLUGIN_AUTH) { Plugin::named(rest.terminated()) } else { None };
        let program = if shared.has(Capabilities::CONNECT_ATTRS) { program_name(rest) } else { None };
        let database = Some(utf8(database)?.to_owned()).filter(|name| !name.is_empty());
        Ok(Self { user: utf8(user)?.into(), proof: proof.into(), database, plugin, program })
    }
}

/// Attributes are optional, so those that can't be read count as none.
fn program_name(mut rest: Reader) -> Option<String> {
    let mut attributes = Reader(rest.counted().ok()?);
    loop {
        if let (b"program_name", value) = (attributes.counted().ok()?, attributes.counted().ok()?) {
            return utf8(value).ok().map(Into::into);
        }
    }
}

fn bad_handshake(cause: Error) -> Error {
    Code::BAD_HANDSHAKE.error(format!("bad handshake: {}", cause.message))
}
