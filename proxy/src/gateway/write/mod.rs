//! A statement that writes runs as a task: it stages its changes, and outside a transaction block commits them.
//!
//! Staging can be cancelled, and then leaves no files. A commit can't, and its outcome is always the client's answer.

mod create;
mod define;
mod queue;
mod rows;
mod staged;
mod temporary;
mod views;

use std::future::pending;

use icepilot_lake::{Change, Command, back_off};
use icepilot_maintenance::urgency_of;
use icepilot_protocols::{Reply, Rows};
use icepilot_router::Mode;
use icepilot_sql::{CreateTable, Ddl, Decide, OwnRoutine, Procedure, Routine, Write};
use icepilot_types::{QueryError, SqlState};

use super::record::Recorder;
use super::request::Request;
use super::view::View;
pub(super) use define::not_reserved;
pub(super) use staged::{Staged, outcome_unknown, rejected};

/// How often a statement is run in all, when other writers keep changing the rows that it read.
const MAX_RUNS: u32 = 10;

pub(super) struct Job {
    pub request: Request,
    pub recorder: Recorder,
    pub in_block: bool,
}

/// In a transaction block, the changes are left for its `COMMIT`.
pub(super) type Written = (Reply, Staged);

impl Job {
    /// `copied` has the rows of a `COPY`.
    pub async fn run(mut self, write: &Write, copied: Option<Rows>) -> Result<Written, QueryError> {
        use Write::{Call, Define, Rows, Unsupported};
        if !matches!(
            write,
            Rows { .. }
                | Write::CreateTable(CreateTable { query: Some(_), .. })
                | Define(Ddl::CreateView(_))
                | Call(_)
                | Unsupported(_)
        ) {
            self.request.docket.disclose_definition();
        }
        let outcome = match write {
            _ if self.request.is_temporary(write) => {
                interruptible(&self.request, self.request.write_temporary(write, copied, &mut self.recorder)).await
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
                    self.request.docket.cancel.cancel();
                    pending().await
                };
                tokio::select! {
                    outcome = self.request.call(procedure) => outcome.map(|reply| (reply, Staged::default())),
                    never = stop_in_time => never,
                }
            }
            _ => self.change(write, copied).await,
        };
        let outcome = outcome.map_err(|error| self.request.warden().conceal(error));
        if let Ok((Reply::Changed { rows, .. }, _)) = &outcome {
            self.recorder.sent(*rows as usize);
        }
        self.recorder.finish(outcome.as_ref().err());
        outcome
    }

    /// The end of a transaction block.
    pub async fn commit(self, mut staged: Staged, merged: Vec<Change>) -> Result<Written, QueryError> {
        let (temporaries, places) = (staged.take_temporaries(), staged.take_places());
        let commit = async {
            self.request.record_change("COMMIT", names(&merged)).await?;
            staged.commit_as(&merged, &places, &self.request.shared.lake).await
        };
        let outcome = commit.await.map_err(|error| self.request.warden().conceal(error));
        places.leave().await;
        self.recorder.finish(outcome.as_ref().err());
        outcome.map(|()| {
            (Reply::Done("COMMIT"), temporaries.into_iter().fold(Staged::default(), Staged::with_temporaries))
        })
    }

    pub async fn decide(self, decide: Decide) -> Result<Written, QueryError> {
        let outcome = self.request.decide(&decide).await;
        self.recorder.finish(outcome.as_ref().err());
        outcome.map(|reply| (reply, Staged::default()))
    }

    async fn change(&mut self, write: &Write, mut copied: Option<Rows>) -> Result<Written, QueryError> {
        let Self { request, recorder, in_block } = self;
        let waits = request.identity.group.guards.set.has_approval_rules();
        let places = interruptible(request, request.enqueue_write(write)).await?;
        let _turn = match write {
            Write::Rows { command, table, query } if *command != Command::Insert && !*in_block => {
                let wait = async {
                    // Nobody may have to wait behind one who waits for an approval.
                    if waits {
                        request.admit((write.command(), &[]), query, recorder).await?;
                    }
                    let urgency = urgency_of(queue::kind_of(*command));
                    Ok(request.shared.procedures.editing().wait_for(request.target(table).await?.name(), urgency).await)
                };
                Some(interruptible(request, wait).await?)
            }
            // It is to empty the tables as they are after its wait.
            Write::Truncate(names) if waits => interruptible(request, request.truncate(names)).await.map(|_| None)?,
            _ => None,
        };
        let mut runs = 0;
        let outcome = loop {
            if !*in_block {
                request.view = View::of(request.view.temporaries.clone()).on(request.settings.branch.clone());
            }
            let (reply, staged) = interruptible(request, request.stage(write, copied.take(), recorder)).await?;
            let changes = staged.changes().to_vec();
            if runs == 0 && !changes.is_empty() {
                let pending = if *in_block { " within a transaction" } else { "" };
                let branch = request.settings.branch.as_ref().map(|it| format!(" on branch {it}")).unwrap_or_default();
                request.record_change(&format!("{}{branch}{pending}", write.command()), names(&changes)).await?;
            }
            if *in_block {
                return Ok((reply, staged.with_places(places)));
            }
            runs += 1;
            // The client won't send a COPY's rows twice.
            let may_rerun = runs < MAX_RUNS && !matches!(write, Write::Copy(_));
            match staged.commit_as(&changes, &places, &request.shared.lake).await {
                Err(error) if error.state == SqlState::SerializationFailure && may_rerun => back_off(runs).await,
                outcome => break outcome.map(|()| (reply, Staged::default())),
            }
        };
        places.leave().await;
        outcome
    }
}

impl Request {
    /// `is_read_only` is about the transaction. The group may have changed since the statement was parsed.
    pub fn check_may_write(&self, write: &Write, is_read_only: bool) -> Result<(), QueryError> {
        if self.is_temporary(write) {
            return Ok(());
        }
        let refusal = |mode| self.identity.group.guards.read_only(mode, write.command());
        refusal(Mode::Enforce).map_or(Ok(()), Err)?;
        if is_read_only {
            let message = format!("cannot execute {} in a read-only transaction", write.command());
            return Err(SqlState::ReadOnlySqlTransaction.error(message));
        }
        refusal(Mode::Warn).into_iter().for_each(|warning| self.docket.trace.warn(warning));
        self.check_branch(write)
    }

    fn check_branch(&self, write: &Write) -> Result<(), QueryError> {
        use OwnRoutine::{DropBranch, MergeBranch, ProposeFix};
        let (command, branch) = (write.command(), &self.settings.branch);
        let changes_rows = match write {
            // None of these changes `main` without a word from someone who may.
            Write::Call(Procedure { routine: Routine::Own(MergeBranch | DropBranch | ProposeFix), .. }) => {
                return Ok(());
            }
            Write::Rows { .. } | Write::Copy(_) | Write::Truncate(_) => true,
            Write::CreateTable(_) | Write::Define(_) | Write::Call(_) | Write::Unsupported(_) => false,
        };
        if !changes_rows || branch.is_none() {
            let refusal = |mode| self.identity.group.guards.branch_only(mode, command);
            refusal(Mode::Enforce).map_or(Ok(()), Err)?;
            refusal(Mode::Warn).into_iter().for_each(|warning| self.docket.trace.warn(warning));
        }
        match branch {
            Some(branch) if !changes_rows => Err(SqlState::FeatureNotSupported
                .error(format!("cannot execute {command} on branch \"{branch}\""))
                .with_hint(
                    "Branches share their tables' definitions and upkeep with main. RESET icepilot.branch first.",
                )),
            _ => Ok(()),
        }
    }
}

pub(super) async fn interruptible<T>(
    request: &Request,
    work: impl Future<Output = Result<T, QueryError>>,
) -> Result<T, QueryError> {
    let cancelled = || Err(SqlState::QueryCanceled.error("canceling statement due to user request"));
    request.docket.cancel.run_until_cancelled(request.in_time(work)).await.unwrap_or_else(cancelled)
}

fn names(changes: &[Change]) -> Vec<String> {
    changes.iter().map(|change| change.base().name().to_string()).collect()
}
