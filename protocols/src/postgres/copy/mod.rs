//! `COPY FROM STDIN`, and in [`out`] the other way: <https://www.postgresql.org/docs/15/protocol-flow.html#PROTOCOL-COPY>.
//!
//! The connection only passes bytes on. They are decoded by whoever pulls the rows, and no faster than that.

mod batches;
mod fields;
mod lines;
mod out;
mod tuples;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::FutureExt;
use icepilot_types::{CopyFormat, CopyKind, QueryError, SqlState};
use pgwire::messages::copy::CopyInResponse;
use tokio::sync::mpsc;

use self::batches::Batches;
pub use self::out::send;
use super::codec::{Failure, Input, Output, Phase, Reader, violation};
use super::watch::{Watch, cancelled};
use crate::{Reply, Session};

/// How many messages may wait for the writer, before the client has to.
const WAITING_MESSAGES: usize = 16;

/// `None` is the end of the data, which must be told from a connection that was lost.
type Piece = Result<Option<Bytes>, QueryError>;

/// An error ends the exchange at once, and the connection then ignores what is left of it.
pub async fn receive<S: Session>(
    session: &mut S,
    statement: &S::Statement,
    (columns, format): (SchemaRef, CopyFormat),
    watch: &mut Watch<'_>,
    output: &mut Output,
) -> Result<Reply, Failure> {
    let (count, is_binary) = (columns.fields().len(), format.kind == CopyKind::Binary);
    let (sender, pieces) = mpsc::channel(WAITING_MESSAGES);
    let rows = Batches::new(columns, format, session.time_zone(), pieces)?.into_rows();
    output.send(CopyInResponse::new(is_binary.into(), count as i16, vec![is_binary.into(); count]));
    watch.run(output.flush()).await??;

    let mut loading = session.copy_in(statement, rows);
    let loaded = tokio::select! {
        // The `Sync` that libpq sends with `Execute` has to be taken here, however soon the statement fails.
        biased;
        () = pass_on(watch.input, sender) => {
            // A statement is recorded once it is polled, and the client may have gone before that.
            let _ = loading.now_or_never();
            return Err(Failure::Disconnected);
        }
        loaded = &mut loading => Some(loaded),
        () = watch.cancel.cancelled() => None,
    };
    drop(loading);
    Ok(match loaded {
        Some(rows) => Reply::Changed { command: "COPY", rows: rows? },
        None => session.settle().await.ok_or_else(cancelled)??,
    })
}

/// Completes only when the client has gone.
async fn pass_on(input: &mut Input, sender: mpsc::Sender<Piece>) {
    loop {
        let piece = match next_piece(input).await {
            Ok(piece) => Ok(piece),
            Err(Failure::Error(error)) => Err(error),
            Err(Failure::Disconnected) => return,
        };
        let is_last = !matches!(piece, Ok(Some(_)));
        if sender.send(piece).await.is_err() || is_last {
            return input.disconnected().await;
        }
    }
}

async fn next_piece(input: &mut Input) -> Result<Option<Bytes>, Failure> {
    loop {
        let frame = input.next(Phase::Queries).await?;
        let error = match frame.tag {
            b'd' => return Ok(Some(frame.body)),
            b'c' => return Ok(None),
            b'H' | b'S' => continue,
            b'X' => return Err(Failure::Disconnected),
            b'f' => SqlState::QueryCanceled.error(format!("COPY from stdin failed: {}", Reader(&frame.body).string()?)),
            other => violation(format!("unexpected message type 0x{other:02X} during COPY from stdin")),
        };
        return Err(error.into());
    }
}

fn bad_format(message: impl Into<String>) -> QueryError {
    SqlState::BadCopyFileFormat.error(message)
}
