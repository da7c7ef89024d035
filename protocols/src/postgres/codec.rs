//! Framing, and the two directions of a socket.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use icepilot_types::{QueryError, SqlState};
use pgwire::messages::Message;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::Limits;
use crate::tls::Stream;

/// PostgreSQL's own limit on what it sends, which clients rely on.
const MAX_SENT_BYTES: usize = 1 << 30;
/// PostgreSQL's own limit, so that a stranger can't make us hold much.
const MAX_STARTUP_BYTES: usize = 10_000;
/// And its limit on a password, which may be a token with many claims.
const MAX_LOGIN_MESSAGE_BYTES: usize = 65_535;
/// A longer `CopyData` is taken as several of this size, since where they end means nothing.
const COPY_PIECE_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 8 << 10;
/// How much is read past the message that is being answered.
const READ_AHEAD_BYTES: usize = 1 << 20;
/// How long a `Sync` may lag behind the `Execute` that it was sent with.
const SYNC_LAG: Duration = Duration::from_millis(10);
/// How long a client must be silent to count as having sent all that it meant to.
const SILENCE: Duration = Duration::from_millis(200);
pub const RESULT_TYPE_CHANGED: &str = "cached plan must not change result type";

/// Why a step did not finish.
#[derive(Debug)]
pub enum Failure {
    Error(QueryError),
    Disconnected,
}

impl From<QueryError> for Failure {
    fn from(error: QueryError) -> Self {
        Self::Error(error)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    /// 0 for a startup packet, which has none.
    pub tag: u8,
    pub body: Bytes,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Startup,
    Login,
    Queries,
}

/// `read` is what has been taken from `stream` already.
pub fn split(stream: Stream, read: &[u8], limits: &Limits) -> (Input, Output) {
    let ((reader, writer), patience) = (tokio::io::split(stream), limits.idle_timeout);
    let input = Input { socket: reader, buffer: read.into(), max_message_bytes: limits.message_bytes, patience };
    (input, Output { socket: writer, buffer: Vec::new(), written: 0, scratch: BytesMut::new(), patience })
}

/// Every method is safe to cancel.
pub struct Input {
    socket: ReadHalf<Stream>,
    buffer: BytesMut,
    max_message_bytes: usize,
    patience: Duration,
}

impl Input {
    /// The next frame, if all of it has arrived. After an error the stream can't be read further.
    pub fn buffered(&mut self, phase: Phase) -> Result<Option<Frame>, QueryError> {
        take_frame(&mut self.buffer, phase, self.max_message_bytes)
    }

    pub async fn next(&mut self, phase: Phase) -> Result<Frame, Failure> {
        loop {
            match self.buffered(phase)? {
                Some(frame) => return Ok(frame),
                None => timeout(self.patience, self.fill()).await.map_err(|_| idle_too_long())??,
            }
        }
    }

    /// Whether a `Sync` comes next, with at most a `Close` or a `Flush` before it. It takes no message.
    pub async fn sync_follows(&mut self) -> bool {
        if self.buffer.is_empty() {
            let _ = timeout(SYNC_LAG, self.fill()).await;
        }
        let mut rest = &self.buffer[..];
        while let [b'C' | b'H', a, b, c, d, ..] = *rest {
            rest = rest.get(1 + u32::from_be_bytes([a, b, c, d]) as usize..).unwrap_or_default();
        }
        rest.first() == Some(&b'S')
    }

    /// Completes when the client has gone. What it sends meanwhile is kept for later, up to a limit.
    pub async fn disconnected(&mut self) {
        while self.buffer.len() <= READ_AHEAD_BYTES {
            if self.fill().await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }

    /// If the client was interrupted in sending, throws away the rest, until it falls silent.
    pub async fn let_finish(&mut self) {
        while !self.buffer.is_empty() {
            self.buffer.clear();
            let _ = timeout(SILENCE, self.fill()).await;
        }
    }

    /// Throws away what the client sends, until it has gone.
    pub async fn drain(&mut self) {
        while self.fill().await.is_ok() {
            self.buffer.clear();
        }
    }

    /// Gives back what large messages took.
    pub fn shrink(&mut self) {
        if self.buffer.is_empty() {
            self.buffer = BytesMut::new();
        }
    }

    async fn fill(&mut self) -> Result<(), Failure> {
        self.buffer.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.buffer).await {
            Ok(1..) => Ok(()),
            Ok(0) | Err(_) => Err(Failure::Disconnected),
        }
    }
}

fn take_frame(buffer: &mut BytesMut, phase: Phase, max_message_bytes: usize) -> Result<Option<Frame>, QueryError> {
    let tag_bytes = usize::from(phase != Phase::Startup);
    let Some(length) = buffer.get(tag_bytes..).and_then(<[u8]>::first_chunk) else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    let is_copy_data = phase == Phase::Queries && buffer[0] == b'd';
    let limit = match phase {
        Phase::Startup => MAX_STARTUP_BYTES,
        Phase::Login => MAX_LOGIN_MESSAGE_BYTES,
        Phase::Queries => max_message_bytes,
    };
    if length < 4 {
        return Err(violation(format!("invalid message length {length}")));
    }
    if is_copy_data && length > 4 + COPY_PIECE_BYTES {
        return Ok(take_copy_piece(buffer, length));
    }
    if length > limit && !is_copy_data {
        return Err(violation(format!("message of {length} bytes is over the limit of {limit} bytes")));
    }
    if buffer.len() < tag_bytes + length {
        return Ok(None);
    }
    let tag = if phase == Phase::Startup { 0 } else { buffer.get_u8() };
    Ok(Some(Frame { tag, body: buffer.split_to(length).freeze().slice(4..) }))
}

/// Leaves the rest of the message in `buffer`, under a header of its own.
fn take_copy_piece(buffer: &mut BytesMut, length: usize) -> Option<Frame> {
    let body = Bytes::copy_from_slice(buffer.get(5..5 + COPY_PIECE_BYTES)?);
    buffer.advance(COPY_PIECE_BYTES);
    buffer[0] = b'd';
    buffer[1..5].copy_from_slice(&((length - COPY_PIECE_BYTES) as u32).to_be_bytes());
    Some(Frame { tag: b'd', body })
}

/// Holds only whole messages between awaits, so that an error can follow wherever a query is dropped.
pub struct Output {
    socket: WriteHalf<Stream>,
    buffer: Vec<u8>,
    written: usize,
    scratch: BytesMut,
    patience: Duration,
}

#[derive(Clone, Copy)]
pub enum Severity {
    Error,
    /// The connection ends.
    Fatal,
}

impl Output {
    pub fn send<M: Message>(&mut self, message: M) {
        // `Message::encode` refuses long messages that clients accept, such as an error that quotes a long value.
        self.scratch.clear();
        if let Err(error) = message.encode_body(&mut self.scratch) {
            return tracing::error!(%error, "could not encode a Postgres message");
        }
        self.buffer.extend(M::message_type());
        self.buffer.extend((self.scratch.len() as u32 + 4).to_be_bytes());
        self.buffer.extend_from_slice(&self.scratch);
    }

    pub fn send_error(&mut self, severity: Severity, error: &QueryError) {
        let severity = match severity {
            Severity::Error => "ERROR",
            Severity::Fatal => "FATAL",
        };
        self.send(ErrorResponse::new(fields(severity, error)));
    }

    pub fn send_warning(&mut self, warning: &QueryError) {
        self.send(NoticeResponse::new(fields("WARNING", warning)));
    }

    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Waits while the client doesn't read, which is what holds back a query. Safe to cancel.
    pub async fn flush(&mut self) -> Result<(), Failure> {
        while self.written < self.buffer.len() {
            match timeout(self.patience, self.socket.write(&self.buffer[self.written..])).await {
                Ok(Ok(count @ 1..)) => self.written += count,
                _ => return Err(Failure::Disconnected),
            }
        }
        self.written = 0;
        self.buffer.clear();
        timeout(self.patience, self.socket.flush()).await.ok().and_then(Result::ok).ok_or(Failure::Disconnected)
    }

    /// Gives back what large messages took.
    pub fn shrink(&mut self) {
        self.buffer.shrink_to(READ_BYTES);
        self.scratch = BytesMut::new();
    }

    pub async fn close(&mut self) {
        let _ = self.socket.shutdown().await;
    }

    pub async fn flush_above(&mut self, bytes: usize) -> Result<(), Failure> {
        if self.buffer.len() > bytes { self.flush().await } else { Ok(()) }
    }
}

fn fields(severity: &str, error: &QueryError) -> Vec<(u8, String)> {
    let position = error.position.map(|position| position.to_string());
    let always = [(b'S', severity), (b'V', severity), (b'C', error.state.code()), (b'M', &error.message)];
    // asyncpg and pgjdbc know this error by the routine that raises it in PostgreSQL, and then prepare again.
    let routine = (error.message == RESULT_TYPE_CHANGED).then_some("RevalidateCachedQuery");
    let others = [(b'H', error.hint.as_deref()), (b'P', position.as_deref()), (b'R', routine)];
    let others = others.map(|(code, text)| Some((code, text?)));
    always.into_iter().chain(others.into_iter().flatten()).map(|(code, text)| (code, c_string(text))).collect()
}

/// A zero byte would end the string early, and the client would misread the rest.
pub fn c_string(text: &str) -> String {
    text.replace('\0', "\\0")
}

/// Reads a message's body. pgwire's decoders panic on a short one, and replace invalid UTF-8 silently.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], QueryError> {
        self.0.split_off(..count).ok_or_else(too_short)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], QueryError> {
        self.bytes(N)?.first_chunk().copied().ok_or_else(too_short)
    }

    pub fn u16(&mut self) -> Result<u16, QueryError> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, QueryError> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, QueryError> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn string(&mut self) -> Result<&'a str, QueryError> {
        let end = self.0.iter().position(|&byte| byte == 0).ok_or_else(|| violation("invalid string in message"))?;
        utf8(&self.bytes(end + 1)?[..end])
    }

    /// A value after its length, which is -1 for NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>, QueryError> {
        match self.i32()? {
            -1 => Ok(None),
            length => self.bytes(length.try_into().map_err(|_| too_short())?).map(Some),
        }
    }

    /// Items after their count.
    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T, QueryError>) -> Result<Vec<T>, QueryError> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    pub fn finish(self) -> Result<(), QueryError> {
        if self.0.is_empty() { Ok(()) } else { Err(violation("invalid message format")) }
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str, QueryError> {
    str::from_utf8(bytes).map_err(|error| {
        let byte = bytes[error.valid_up_to()];
        SqlState::CharacterNotInRepertoire.error(format!("invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}"))
    })
}

/// Appends what `write` does, after its length.
pub fn write_value(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// Appends a message whose body `write` makes, or nothing if that fails.
pub fn write_message(
    tag: u8,
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), QueryError>,
) -> Result<(), QueryError> {
    let start = out.len();
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    let length = write(out).and_then(|()| match out.len() - start - 1 {
        length @ ..=MAX_SENT_BYTES => Ok(length as u32),
        length => Err(SqlState::ProgramLimitExceeded.error(format!("row of {length} bytes is too large to send"))),
    });
    let length = length.inspect_err(|_| out.truncate(start))?;
    out[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

pub fn write_null(out: &mut Vec<u8>) {
    out.extend_from_slice(&(-1_i32).to_be_bytes());
}

pub fn violation(message: impl Into<String>) -> QueryError {
    SqlState::ProtocolViolation.error(message)
}

pub fn idle_too_long() -> QueryError {
    SqlState::IdleSessionTimeout.error("terminating connection due to idle-session timeout")
}

fn too_short() -> QueryError {
    violation("insufficient data left in message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_taken_only_when_whole() {
        let message = b"Q\0\0\0\x06a\0";
        for end in 0..message.len() {
            assert_eq!(take_frame(&mut BytesMut::from(&message[..end]), Phase::Queries, 1 << 24), Ok(None));
        }
        let mut buffer = BytesMut::from(&b"Q\0\0\0\x06a\0S"[..]);
        let frame = Frame { tag: b'Q', body: Bytes::from_static(b"a\0") };
        assert_eq!(take_frame(&mut buffer, Phase::Queries, 1 << 24), Ok(Some(frame)));
        assert_eq!(buffer, "S");
    }

    #[test]
    fn a_bad_length_is_refused_before_the_body_arrives() {
        for (header, phase) in [
            (&b"Q\0\0\0\x03"[..], Phase::Queries),
            (b"Q\x01\0\0\x01", Phase::Queries),
            (b"Q\xff\xff\xff\xff", Phase::Queries),
            (b"p\0\x01\0\0", Phase::Login),
            (b"GET / HTTP/1.1", Phase::Startup),
        ] {
            let error = take_frame(&mut BytesMut::from(header), phase, 1 << 24).unwrap_err();
            assert_eq!(error.state, SqlState::ProtocolViolation, "{header:?}");
        }
    }
}
