//! One client's connection: the order of messages, errors, and whatever interrupts a query.

use std::sync::Arc;
use std::time::Duration;

use icepilot_access::Caller;
use icepilot_types::{QueryError, SqlState};
use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::cancel::Registration;
use super::codec::{self, Failure, Frame, Input, Output, Phase, Severity, c_string, violation};
use super::queries::Queries;
use super::request::{Request, unknown_tag};
use super::rows::FLUSH_BYTES;
use super::watch::Watch;
use super::{Server, encryption, startup};
use crate::accept::Seat;
use crate::tls::{self, Stream};
use crate::{Backend, PostgresSession, Transaction};

/// How long a client that isn't reading, or is still sending, may delay the end of its connection.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a client past the limit on connections has to say what it wants.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn serve<B>(socket: TcpStream, seat: Seat, server: Arc<Server<B>>, shutdown: CancellationToken)
where
    B: Backend<Session: PostgresSession>,
{
    let (peer, allowed) = (socket.peer_addr().ok(), server.limits.login_timeout);
    let deadline =
        tokio::time::sleep(if seat.is_over_limit { allowed.min(REFUSAL_TIMEOUT) } else { allowed }).deadline();
    let tls = server.backend.tls().map(|tls| tls.with_alpn(encryption::ALPN));
    let negotiation = Box::pin(timeout_at(deadline, encryption::negotiate(socket, tls.as_ref())));
    let (stream, read) = match shutdown.run_until_cancelled(negotiation).await {
        Some(Ok(Ok(negotiated))) => negotiated,
        Some(Ok(Err(error))) => return tracing::debug!(?peer, %error, "a Postgres connection did not start"),
        Some(Err(_)) | None => return,
    };
    let (refusal, caller) = (refusal(&server, &seat, &stream), tls::caller("postgres", &stream));
    let (mut input, mut output) = codec::split(stream, &read, &server.limits);
    let conversation = converse(&server, caller, refusal, deadline, &mut input, &mut output);
    let error = match shutdown.run_until_cancelled(conversation).await {
        Some(Ok(()) | Err(Failure::Disconnected)) => {
            let _ = timeout(FAREWELL_TIMEOUT, output.close()).await;
            return;
        }
        Some(Err(Failure::Error(error))) => {
            // It names the user, and people type their password there.
            let reason = if error.state == SqlState::InvalidPassword { "the login failed" } else { &error.message };
            tracing::info!(?peer, ?reason, "closed a Postgres connection");
            error
        }
        None => SqlState::AdminShutdown.error("terminating connection due to administrator command"),
    };
    output.send_error(Severity::Fatal, &error);
    let farewell = async {
        let _ = output.flush().await;
        // libpq reads while it sends, and forgets the error if it meets the end of the stream then.
        shutdown.run_until_cancelled(input.let_finish()).await;
        output.close().await;
        // Closing a socket with unread bytes resets it, and the client would lose the error.
        shutdown.run_until_cancelled(input.drain()).await;
    };
    let _ = timeout(FAREWELL_TIMEOUT, farewell).await;
}

/// Why the client may not log in, whoever it is. It may still cancel a query.
fn refusal<B: Backend>(server: &Server<B>, seat: &Seat, stream: &Stream) -> Option<QueryError> {
    if seat.is_over_limit {
        let hint = format!("The server takes {} connections at once.", server.limits.connections);
        return Some(SqlState::TooManyConnections.error("sorry, too many clients already").with_hint(hint));
    }
    (server.backend.tls().is_some_and(|tls| tls.required) && matches!(stream, Stream::Left(_))).then(|| {
        let error = SqlState::InvalidAuthorizationSpecification.error("this server requires TLS");
        error.with_hint("Connect with sslmode=verify-full or sslmode=require.")
    })
}

/// An error from here is fatal to the connection.
async fn converse<B: Backend<Session: PostgresSession>>(
    server: &Server<B>,
    caller: Caller,
    refusal: Option<QueryError>,
    deadline: Instant,
    input: &mut Input,
    output: &mut Output,
) -> Result<(), Failure> {
    let login = Box::pin(timeout_at(deadline, startup::log_in(server, caller, refusal, input, output))).await;
    let (mut session, principal) = login.map_err(|_| violation("login timed out"))??;
    let (cancel, notices) = (server.cancellations.register(session.process_id()), session.notices());
    let queries = Queries::new(session, server.limits);
    let connection = Connection { input, output, queries, cancel, notices, reported: Vec::new(), is_ready: false };
    tokio::select! {
        biased;
        ending = principal.ended() => Err(ending.into()),
        outcome = connection.run() => outcome,
    }
}

struct Connection<'a, S: PostgresSession> {
    input: &'a mut Input,
    output: &'a mut Output,
    queries: Queries<S>,
    cancel: Registration<'a>,
    notices: mpsc::Receiver<QueryError>,
    /// The settings as the client last heard of them.
    reported: Vec<(&'static str, String)>,
    /// Whether the client has sent nothing since `ReadyForQuery`.
    is_ready: bool,
}

impl<S: PostgresSession> Connection<'_, S> {
    async fn run(mut self) -> Result<(), Failure> {
        self.report_settings();
        self.output.send(BackendKeyData::new(self.cancel.key.process_id, SecretKey::I32(self.cancel.key.secret)));
        self.send_ready().await?;

        let mut skips_until_sync = false;
        loop {
            let frame = self.next_frame().await?;
            let ends_with_ready = match frame.tag {
                b'X' => return Ok(()),
                b'S' => true,
                b'Q' | b'F' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' if skips_until_sync => continue,
                b'Q' | b'F' => true,
                b'P' | b'B' | b'D' | b'E' | b'C' | b'H' => false,
                // What is left of a failed COPY, which the protocol says to ignore.
                b'd' | b'c' | b'f' => continue,
                other => return Err(unknown_tag(other).into()),
            };
            match self.answer(&frame).await {
                Ok(()) => self.output.flush_above(FLUSH_BYTES).await?,
                Err(Failure::Disconnected) => return Ok(()),
                Err(Failure::Error(error)) => {
                    self.queries.fail();
                    self.output.send_error(Severity::Error, &error);
                    skips_until_sync = true;
                }
            }
            if ends_with_ready {
                skips_until_sync = false;
                self.report_settings();
                self.send_ready().await?;
            }
        }
    }

    async fn next_frame(&mut self) -> Result<Frame, Failure> {
        let was_ready = std::mem::take(&mut self.is_ready);
        if let Some(frame) = self.input.buffered(Phase::Queries)? {
            return Ok(frame);
        }
        self.output.flush().await?;
        let next = self.input.next(Phase::Queries);
        let frame = match self.queries.session.idle_timeout().filter(|_| was_ready) {
            Some(allowed) => timeout(allowed, next).await.map_err(|_| timed_out(self.queries.session.transaction()))?,
            None => next.await,
        };
        self.cancel.forget_requests();
        frame
    }

    async fn answer(&mut self, frame: &Frame) -> Result<(), Failure> {
        let request = Request::decode(frame.tag, &frame.body)?;
        let mut watch = Watch { input: self.input, cancel: self.cancel.token(), notices: &mut self.notices };
        // Boxed, so that an idle connection doesn't hold the room that a statement needs.
        let outcome = Box::pin(self.queries.answer(request, &mut watch, self.output)).await;
        watch.pass_notices(self.output);
        outcome
    }

    fn report_settings(&mut self) {
        let settings = self.queries.session.reported_settings();
        for (name, value) in settings.iter().filter(|setting| !self.reported.contains(setting)) {
            self.output.send(ParameterStatus::new((*name).to_owned(), c_string(value)));
        }
        self.reported = settings;
    }

    async fn send_ready(&mut self) -> Result<(), Failure> {
        self.output.send(ReadyForQuery::new(match self.queries.session.transaction() {
            Transaction::Idle => TransactionStatus::Idle,
            Transaction::Open => TransactionStatus::Transaction,
            Transaction::Failed => TransactionStatus::Error,
        }));
        self.output.flush().await?;
        self.cancel.forget_requests();
        self.input.shrink();
        self.output.shrink();
        self.is_ready = true;
        Ok(())
    }
}

fn timed_out(transaction: Transaction) -> QueryError {
    match transaction {
        Transaction::Idle => codec::idle_too_long(),
        Transaction::Open | Transaction::Failed => {
            SqlState::IdleInTransactionSessionTimeout.error("terminating connection due to idle-in-transaction timeout")
        }
    }
}
