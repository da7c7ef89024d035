//! A statement that writes runs as a task: it stages its changes, and outside a transaction block commits them.
//!
//! Staging can be cancelled, and then leaves no files. A commit can't, and its outcome is always the client's answer.

mod call;
mod define;
mod rows;
mod staged;
mod temporary;
mod views;

use std::future::pending;

use arrow::array::ArrayRef;
use icepilot_lake::{Change, Command, back_off};
use icepilot_protocols::{Reply, Rows};
use icepilot_sql::Write;
use icepilot_types::{QueryError, SqlState};
use tokio_util::sync::CancellationToken;

use super::record::Recorder;
use super::request::Request;
use super::view::View;
pub(super) use call::result_columns as call_columns;
pub(super) use define::not_reserved;
pub(super) use staged::Staged;

/// How often a statement is run in all, when other writers keep changing the rows that it read.
const MAX_RUNS: u32 = 10;

pub(super) struct Job {
    pub request: Request,
    pub recorder: Recorder,
    pub in_block: bool,
    pub cancel: CancellationToken,
}

/// In a transaction block, the changes are left for its `COMMIT`.
pub(super) type Written = (Reply, Staged);

impl Job {
    /// `copied` has the rows of a `COPY`.
    pub async fn run(
        mut self,
        write: &Write,
        parameters: &[ArrayRef],
        copied: Option<Rows>,
    ) -> Result<Written, QueryError> {
        let outcome = match write {
            _ if self.request.is_temporary(write) => {
                let work = self.request.write_temporary(write, parameters, copied, &mut self.recorder);
                interruptible(&self.request, &self.cancel, work).await
            }
            Write::Define(_) | Write::Call(_) if self.in_block => {
                let message = format!("{} cannot run inside a transaction block", write.command());
                Err(SqlState::ActiveSqlTransaction
                    .error(message)
                    .with_hint("ROLLBACK could not undo it. Turn the client's autocommit on."))
            }
            Write::Define(ddl) => {
                self.request.define(ddl).await.map(|()| (Reply::Done(ddl.command()), Staged::default()))
            }
            Write::Call(procedure) => {
                // It is told to stop, and not dropped, so that one that commits all the same says so.
                let stop_in_time = async {
                    let _ = self.request.in_time(pending::<Result<(), _>>()).await;
                    self.cancel.cancel();
                    pending().await
                };
                tokio::select! {
                    outcome = self.request.call(procedure, parameters, &self.cancel) => outcome.map(|reply| (reply, Staged::default())),
                    never = stop_in_time => never,
                }
            }
            _ => self.change(write, parameters, copied).await,
        };
        if let Ok((Reply::Changed { rows, .. }, _)) = &outcome {
            self.recorder.sent(*rows as usize);
        }
        self.recorder.finish(outcome.as_ref().err());
        outcome
    }

    /// The end of a transaction block.
    pub async fn commit(self, mut staged: Staged, merged: Vec<Change>) -> Result<Written, QueryError> {
        let temporaries = staged.take_temporaries();
        let outcome = staged.commit_as(&merged, &self.request.shared.lake).await;
        self.recorder.finish(outcome.as_ref().err());
        outcome.map(|()| {
            (Reply::Done("COMMIT"), temporaries.into_iter().fold(Staged::default(), Staged::with_temporaries))
        })
    }

    async fn change(
        &mut self,
        write: &Write,
        parameters: &[ArrayRef],
        mut copied: Option<Rows>,
    ) -> Result<Written, QueryError> {
        let Self { request, recorder, in_block, cancel } = self;
        let _turn = match write {
            Write::Rows { command, table, .. } if *command != Command::Insert && !*in_block => {
                let wait = async { Ok(request.shared.turns.wait_for(request.target(table).await?.name()).await) };
                Some(interruptible(request, cancel, wait).await?)
            }
            _ => None,
        };
        let mut runs = 0;
        loop {
            if !*in_block {
                request.view = View::of(request.view.temporaries.clone());
            }
            let stage = request.stage(write, parameters, copied.take(), recorder);
            let (reply, staged) = interruptible(request, cancel, stage).await?;
            if *in_block {
                return Ok((reply, staged));
            }
            let changes = staged.changes().to_vec();
            runs += 1;
            // The client won't send a COPY's rows twice.
            let may_rerun = runs < MAX_RUNS && !matches!(write, Write::Copy(_));
            match staged.commit_as(&changes, &request.shared.lake).await {
                Err(error) if error.state == SqlState::SerializationFailure && may_rerun => back_off(runs).await,
                outcome => return outcome.map(|()| (reply, Staged::default())),
            }
        }
    }
}

async fn interruptible<T>(
    request: &Request,
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T, QueryError>>,
) -> Result<T, QueryError> {
    let cancelled = || Err(SqlState::QueryCanceled.error("canceling statement due to user request"));
    cancel.run_until_cancelled(request.in_time(work)).await.unwrap_or_else(cancelled)
}
