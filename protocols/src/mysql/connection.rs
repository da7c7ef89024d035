//! One client's connection: its login, the order of its commands, and its end.

use std::sync::Arc;
use std::time::Duration;

use icepilot_access::Principal;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::commands::Commands;
use super::error::{Code, Failure};
use super::fields::Reader;
use super::login::{self, Claim};
use super::packets::{Wire, idle_too_long};
use super::password::Nonce;
use super::request::Request;
use super::{MysqlBackend, MysqlSession, Process, Server};
use crate::Session as _;
use crate::accept::Seat;
use crate::tls::Stream;

/// How long a client that isn't reading, or is still sending, may delay the end of its connection.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

type Login<B> = (<B as MysqlBackend>::Connection, Arc<Principal>);

pub async fn serve<B: MysqlBackend>(
    socket: TcpStream,
    seat: Seat,
    server: Arc<Server<B>>,
    shutdown: CancellationToken,
) {
    let (peer, ended) = (socket.peer_addr().ok(), shutdown.child_token());
    // It is empty only while TLS starts, when there is no way to tell the client anything.
    let mut wire = Some(Wire::new(Stream::Left(socket), server.limits.idle_timeout));
    let conversation = async {
        if seat.is_over_limit {
            let message = format!("too many connections. The server takes {} at once.", server.limits.connections);
            return Err(Code::TOO_MANY_CONNECTIONS.error(message).into());
        }
        let process = server.processes.register(peer, ended.clone());
        let mut login = Some(in_login_time(&server, log_in(&server, &mut wire, &process)).await?);
        let wire = wire.as_mut().ok_or(Failure::Disconnected)?;
        while let Some((session, principal)) = login {
            login = tokio::select! {
                biased;
                ending = principal.ended() => return Err(ending.into()),
                next = converse(&server, wire, &process, session) => next?,
            };
        }
        Ok(())
    };
    let error = match ended.run_until_cancelled(conversation).await {
        Some(Ok(()) | Err(Failure::Disconnected)) => None,
        Some(Err(Failure::Error(error))) => {
            // It names the user, and people type their password there.
            let reason = if error.code == Code::ACCESS_DENIED { "access was denied" } else { &error.message };
            tracing::info!(?peer, ?reason, "closed a MySQL connection");
            Some(error)
        }
        None if shutdown.is_cancelled() => Some(Code::SHUTDOWN.error("the server is shutting down")),
        None => Some(Code::KILLED.error("the connection was killed")),
    };
    let Some(Wire { mut input, mut output, .. }) = wire else { return };
    let farewell = async {
        let Some(error) = error else { return output.close().await };
        output.send_error(&error);
        let _ = output.flush().await;
        output.close().await;
        // Closing a socket with unread bytes resets it, and the client would lose the error.
        shutdown.run_until_cancelled(input.drain()).await;
    };
    let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
}

async fn log_in<B: MysqlBackend>(
    server: &Server<B>,
    slot: &mut Option<Wire>,
    process: &Process,
) -> Result<Login<B>, Failure> {
    let (nonce, wire) = (Nonce::random(), slot.as_mut().ok_or(Failure::Disconnected)?);
    let tls = server.backend.tls();
    let (wire, claim) = match (login::greet(wire, process.id, &nonce, tls.is_some()).await?, &tls) {
        (Some(_), Some(tls)) if tls.required => {
            let message = "this server requires TLS. Connect with ssl-mode VERIFY_IDENTITY or REQUIRED.";
            return Err(Code::TLS_REQUIRED.error(message).into());
        }
        (Some(claim), _) => (slot.as_mut().ok_or(Failure::Disconnected)?, claim),
        (None, tls) => {
            let (clear, tls) = slot.take().zip(tls.as_ref()).ok_or(Failure::Disconnected)?;
            let wire = slot.insert(clear.encrypt(tls).await.ok_or(Failure::Disconnected)?);
            let claim = login::hear(wire).await?;
            (wire, claim)
        }
    };
    login::admit(&*server.backend, wire, process, claim, Some(nonce)).await
}

async fn in_login_time<B, T>(
    server: &Server<B>,
    login: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    // Boxed, so that a connection doesn't keep the room that TLS needs to start.
    let login = timeout(server.limits.login_timeout, Box::pin(login));
    login.await.map_err(|_| Code::READ_TIMEOUT.error("login timed out"))?
}

/// Returns the next login, if the client changes its user. An error from here is fatal to the connection.
async fn converse<B: MysqlBackend>(
    server: &Server<B>,
    wire: &mut Wire,
    process: &Process,
    session: B::Connection,
) -> Result<Option<Login<B>>, Failure> {
    let mut commands = Commands::new(session, process.clone(), server.limits);
    loop {
        process.rest();
        wire.output.flush().await?;
        wire.output.shrink();
        wire.input.shrink();
        wire.output.restart();
        let next = wire.read(server.limits.message_bytes);
        let message = match commands.session.idle_timeout() {
            Some(allowed) => timeout(allowed, next).await.map_err(|_| idle_too_long())??,
            None => next.await?,
        };
        let outcome = match Request::decode(&message)? {
            Request::Quit => return Ok(None),
            Request::ChangeUser(body) => {
                let claim = Claim::of_change(Reader(body), wire.output.capabilities)?;
                return in_login_time(server, login::admit(&*server.backend, wire, process, claim, None))
                    .await
                    .map(Some);
            }
            // Boxed, so that an idle connection doesn't hold the room that a statement needs.
            Request::Command(command) => Box::pin(commands.answer(command, wire)).await,
        };
        match outcome {
            Ok(()) => {}
            Err(Failure::Disconnected) => return Ok(None),
            Err(Failure::Error(error)) => {
                commands.session.fail();
                wire.output.send_error(&error);
            }
        }
    }
}
