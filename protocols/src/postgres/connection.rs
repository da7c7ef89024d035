//! One client's connection: the order of messages, errors, and whatever interrupts a query.

use std::sync::Arc;
use std::time::Duration;

use icepilot_types::SqlState;
use pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::cancel::Registration;
use super::codec::{self, Failure, Frame, Input, Output, Phase, Severity, c_string, violation};
use super::queries::Queries;
use super::request::{Request, unknown_tag};
use super::rows::FLUSH_BYTES;
use super::watch::Watch;
use super::{FAREWELL_TIMEOUT, Server, startup};
use crate::{Backend, Session, Transaction};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn serve<B: Backend>(socket: TcpStream, server: Arc<Server<B>>, shutdown: CancellationToken) {
    let peer = socket.peer_addr().ok();
    let (mut input, mut output) = codec::split(socket);
    let error = match shutdown.run_until_cancelled(converse(&server, &mut input, &mut output)).await {
        Some(Ok(()) | Err(Failure::Disconnected)) => return,
        Some(Err(Failure::Error(error))) => {
            tracing::info!(?peer, reason = ?error.message, "closed a Postgres connection");
            error
        }
        None => SqlState::AdminShutdown.error("terminating connection due to administrator command"),
    };
    output.send_error(Severity::Fatal, &error);
    // The connection ends whether or not the client hears why.
    let _ = timeout(FAREWELL_TIMEOUT, output.flush()).await;
}

/// An error from here is fatal to the connection.
async fn converse<B: Backend>(server: &Server<B>, input: &mut Input, output: &mut Output) -> Result<(), Failure> {
    let login = timeout(LOGIN_TIMEOUT, startup::log_in(server, input, output)).await;
    let session = login.map_err(|_| violation("login timed out"))??;
    let cancel = server.cancellations.register();
    Connection { input, output, queries: Queries::new(session), cancel, reported: Vec::new() }.run().await
}

struct Connection<'a, S: Session> {
    input: &'a mut Input,
    output: &'a mut Output,
    queries: Queries<S>,
    cancel: Registration<'a>,
    /// The settings as the client last heard of them.
    reported: Vec<(&'static str, String)>,
}

impl<S: Session> Connection<'_, S> {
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
                    self.queries.session.fail();
                    self.output.send_error(Severity::Error, &error);
                    skips_until_sync = true;
                }
            }
            if ends_with_ready {
                skips_until_sync = false;
                self.queries.end_implicit_transaction();
                self.report_settings();
                self.send_ready().await?;
            }
        }
    }

    async fn next_frame(&mut self) -> Result<Frame, Failure> {
        if let Some(frame) = self.input.buffered(Phase::Queries)? {
            return Ok(frame);
        }
        self.output.flush().await?;
        let frame = self.input.next(Phase::Queries).await?;
        self.cancel.forget_requests();
        Ok(frame)
    }

    async fn answer(&mut self, frame: &Frame) -> Result<(), Failure> {
        let request = Request::decode(frame.tag, &frame.body)?;
        let mut watch = Watch { input: self.input, cancel: self.cancel.token() };
        self.queries.answer(request, &mut watch, self.output).await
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
        Ok(())
    }
}
