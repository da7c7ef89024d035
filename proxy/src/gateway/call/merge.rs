//! `merge_branch`: the diff, the verifiers, the approval, and one commit.

use std::sync::Arc;

use icepilot_access::Operation;
use icepilot_lake::{Change, Commit, Conflict, Difference, LakeError, Merge, Table, back_off};
use icepilot_router::Act;
use icepilot_sql::{BoundCall, from_lake};
use icepilot_types::{QueryError, SqlState};

use super::Answer;
use crate::gateway::request::Request;
use crate::gateway::system::{integers, texts};
use crate::gateway::view::View;
use crate::gateway::write::{Staged, interruptible, outcome_unknown, rejected};

const MAX_ATTEMPTS: u32 = 5;
const ONE_AT_A_TIME: &str =
    "The argument tables => ARRAY['…'] merges a part of the branch, which readers then see alone.";

/// One table's.
struct Part {
    table: String,
    head: i64,
    difference: Difference,
}

impl Request {
    pub(super) async fn merge_branch(&self, call: &BoundCall) -> Answer {
        let (branch, tables) = interruptible(self, self.branch_of(call)).await?;
        if !tables.is_sorted_by(|a, b| a.name().catalog == b.name().catalog) {
            let message = format!("branch \"{branch}\" has tables in several catalogs, and no commit can span those");
            return Err(SqlState::FeatureNotSupported.error(message).with_hint(ONE_AT_A_TIME));
        }
        let (mut merges, mut parts, mut acts) = (plan(&tables, &branch).await?, Vec::new(), Vec::new());
        for merge in &merges {
            let difference = async { merge.difference().await.map_err(|error| from_lake(&error)) };
            let difference = interruptible(self, difference).await?;
            acts.extend(self.may_merge(&merge.table, difference)?);
            parts.push(Part { table: merge.table.name().to_string(), head: merge.head, difference });
        }
        let mut prepared = interruptible(self, self.prepare(&merges)).await;
        if call.is_true("dry_run") {
            return match prepared {
                Err(error) if error.state == SqlState::QueryCanceled => Err(error),
                prepared => Ok(answer(&parts, prepared.err().map(|error| self.warden().conceal(error).message))),
            };
        }
        // Nobody is asked about a merge that can't go ahead.
        prepared.as_ref().map_err(QueryError::clone)?;
        self.docket.meanings.lock().extend(merges.iter().map(|it| format!("{} {}", it.table.uuid(), it.head)));
        self.await_approval_of_merge(&acts, describe(&branch, &parts), self.why_approval(&tables)).await?;
        self.record_change(&describe(&branch, &parts), Vec::from_iter(parts.iter().map(|part| part.table.clone())))
            .await?;
        let mut is_stale = self.docket.approval_id().is_some();
        for attempt in 1.. {
            if is_stale {
                merges = self.plan_again(&tables, &branch, &parts).await?;
                prepared = interruptible(self, self.prepare(&merges)).await;
            }
            let changes = std::mem::replace(&mut prepared, Ok(Staged::default()))?.into_changes();
            let verified = |change: Change| {
                let has_verifiers = !self.shared.config.verifiers(change.base().name()).is_empty();
                change.verified(has_verifiers)
            };
            let changes: Vec<_> = changes.into_iter().map(verified).collect();
            let conflict = match self.shared.lake.commit(&changes).await {
                Commit::Applied(_) => break,
                Commit::Unknown(cause) => return Err(outcome_unknown(&cause)),
                Commit::Rejected(conflict) => conflict,
            };
            drop(Staged::of(changes));
            match conflict {
                Conflict::Failed(LakeError::Invalid(cause)) if tables.len() > 1 => {
                    let message = format!("the tables of branch \"{branch}\" can't be merged in one commit: {cause}");
                    return Err(SqlState::FeatureNotSupported.error(message).with_hint(ONE_AT_A_TIME));
                }
                race if race.is_race() && attempt < MAX_ATTEMPTS => back_off(attempt).await,
                other => return Err(rejected(&other)),
            }
            is_stale = true;
        }
        Ok(answer(&parts, None))
    }

    /// Whoever wrote the branch, the merger must be allowed to do the same to `main`.
    fn may_merge(&self, table: &Table, Difference { inserted, deleted }: Difference) -> Result<Vec<Act>, QueryError> {
        let needed = [
            (Operation::Insert, inserted > deleted || inserted + deleted == 0),
            (Operation::Update, inserted > 0 && deleted > 0),
            (Operation::Delete, deleted > inserted),
        ];
        let field_ids: Vec<_> = table.columns().iter().map(|column| column.field_id).collect();
        self.warden().check_unfiltered(table.name())?;
        let act = |(operation, _): (Operation, bool)| {
            self.warden().may_write(operation, table, &field_ids).map(|()| (operation, table.name().to_string()))
        };
        needed.into_iter().filter(|(_, is_needed)| *is_needed).map(act).collect()
    }

    fn why_approval(&self, tables: &[Arc<Table>]) -> Option<String> {
        let (group, config) = (&self.identity.group, &self.shared.config);
        let by_policy = tables.iter().find(|table| config.policy(table.name()).merge_needs_approval);
        let by_policy = by_policy.map(|table| format!("a merge into {}", table.name()));
        by_policy.or_else(|| group.guards.set.is_branch_only().then(|| format!("a merge by group \"{}\"", group.name)))
    }

    /// The verifiers see what `main` would be, with all that has happened to it since the branch began.
    async fn prepare(&self, merges: &[Merge]) -> Result<Staged, QueryError> {
        let staged = Staged::of(Merge::changes(merges, &self.writing()).await.map_err(|conflict| rejected(&conflict))?);
        let mut view = View::default();
        staged.changes().iter().for_each(|change| view.add(change.clone()));
        let mut failures = Vec::new();
        for merge in merges {
            let verdicts = self.shared.verify(merge.table.name(), &view).await.into_iter();
            failures.extend(verdicts.filter(|it| it.failure.is_some()).map(|verdict| verdict.to_string()));
        }
        if !failures.is_empty() {
            let error = SqlState::CheckViolation.error(format!("could not merge: {}", failures.join("; ")));
            return Err(error.with_hint("Nothing was changed. Correct the rows on the branch, and merge again."));
        }
        Ok(staged)
    }

    /// On `main` as it is now. The branch must be as it was shown.
    async fn plan_again(&self, tables: &[Arc<Table>], branch: &str, parts: &[Part]) -> Result<Vec<Merge>, QueryError> {
        let latest = self.shared.lake.branched_among(tables, branch).await.map_err(|error| from_lake(&error))?;
        let merges = plan(&latest, branch).await?;
        let is_same = merges.iter().map(|merge| merge.head).eq(parts.iter().map(|part| part.head));
        if is_same { Ok(merges) } else { Err(rejected(&Conflict::BranchMoved(branch.into()))) }
    }
}

async fn plan(tables: &[Arc<Table>], branch: &str) -> Result<Vec<Merge>, QueryError> {
    let plans = tables.iter().map(|table| Merge::plan(table.clone(), branch));
    futures::future::try_join_all(plans).await.map_err(|error| from_lake(&error))
}

fn describe(branch: &str, parts: &[Part]) -> String {
    let part = |Part { table, difference, .. }: &Part| {
        format!("{table} +{} -{} rows", difference.inserted, difference.deleted)
    };
    format!("merge branch {branch}: {}", parts.iter().map(part).collect::<Vec<_>>().join(", "))
}

fn answer(parts: &[Part], obstacle: Option<String>) -> Vec<arrow::array::ArrayRef> {
    vec![
        texts(parts, |part| Some(&part.table)),
        integers(parts, |part| Some(part.difference.inserted)),
        integers(parts, |part| Some(part.difference.deleted)),
        texts(parts, |_| obstacle.as_ref()),
    ]
}
