//! Commits: check the requirements, write the next metadata files, and swap their pointers in one transaction.

use std::sync::Arc;
use std::time::Duration;

use iceberg::TableRequirement;
use serde_json::Value;

use super::database::{Statement, Transacted};
use super::rows::Entries;
use super::{SqlCatalog, check_length, check_name, check_place};
use crate::catalog::metadata::{Rejection, next_document};
use crate::{LakeError, MetadataFile, Outcome, TableCommit, TableName};

const MAX_ATTEMPTS: u32 = 10;

/// A [`TableCommit`] whose updates are JSON, so that they keep whatever their writer put in them.
#[derive(Clone, Debug)]
pub struct JsonCommit {
    pub table: TableName,
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<Value>,
}

/// The failures among [`Outcome`]s.
#[derive(Debug)]
pub enum CommitFailure {
    Stale(String),
    Refused(LakeError),
    Unknown(LakeError),
}

/// A table's pointer, and the file that it is to point at.
pub(super) struct Swap<'a> {
    pub table: &'a TableName,
    /// `None` creates the table.
    pub from: Option<&'a str>,
    pub to: Arc<MetadataFile>,
}

impl SqlCatalog {
    /// Applies all of `commits` or none, and returns each table's metadata after that.
    pub async fn commit_json(&self, commits: &[JsonCommit]) -> Result<Vec<Arc<MetadataFile>>, CommitFailure> {
        let mut names: Vec<_> = commits.iter().map(|commit| &commit.table).collect();
        names.sort();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(LakeError::Invalid(format!("a commit names \"{}\" twice", pair[0])).into());
        }
        for attempt in 0..MAX_ATTEMPTS {
            let entries = self.rows.entries(Duration::ZERO).await?;
            let mut swaps = Vec::new();
            for commit in commits {
                swaps.push(self.prepare(commit, &entries).await?);
            }
            if self.write_and_swap(&swaps).await? {
                return Ok(swaps.into_iter().map(|swap| swap.to).collect());
            }
            // Another writer moved a pointer, and yet the requirements may hold.
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..5 << attempt.min(7)))).await;
        }
        Err(CommitFailure::Stale(format!("other writers won {MAX_ATTEMPTS} attempts in a row")))
    }

    async fn prepare<'a>(&self, commit: &'a JsonCommit, entries: &'a Entries) -> Result<Swap<'a>, CommitFailure> {
        let JsonCommit { table, requirements, updates } = commit;
        let from = entries.tables.get(table).map(String::as_str);
        let creates = requirements.contains(&TableRequirement::NotExist);
        let base = match from {
            Some(_) if creates => return Err(CommitFailure::Stale(format!("table \"{table}\" already exists"))),
            Some(location) => Some(self.file(location).await?),
            None if creates && entries.has(table) => return Err(LakeError::TableExists(table.clone()).into()),
            None if creates => self.check_new_name(table).await.map(|()| None)?,
            None => return Err(LakeError::NoSuchTable(table.clone()).into()),
        };
        if let Some(base) = &base {
            requirements.iter().try_for_each(|requirement| base.check(requirement)).map_err(CommitFailure::Stale)?;
        }
        if let Some(name) = base.as_ref().and_then(|base| base.ref_lost_unawares(requirements, updates)) {
            return Err(CommitFailure::Stale(format!("branch or tag \"{name}\" names a snapshot that is to expire")));
        }
        let refuse = |cause| LakeError::Invalid(format!("cannot commit to \"{table}\": {cause}"));
        let next = next_document(base.as_deref(), updates, chrono::Utc::now().timestamp_millis());
        let to = match (next, base) {
            (Ok(Some(next)), base) => Arc::new(MetadataFile::following(base.as_deref(), &next).map_err(refuse)?),
            (Ok(None), base) => base.ok_or_else(|| LakeError::NoSuchTable(table.clone()))?,
            (Err(Rejection::Stale(cause)), _) => return Err(CommitFailure::Stale(cause)),
            (Err(Rejection::Invalid(cause)), _) => return Err(refuse(cause).into()),
        };
        Ok(Swap { table, from, to })
    }

    /// Says whether every pointer was still where its swap expected it.
    pub(super) async fn write_and_swap(&self, swaps: &[Swap<'_>]) -> Result<bool, CommitFailure> {
        let new_files = || swaps.iter().filter(|swap| swap.from != Some(swap.to.location())).map(|swap| &swap.to);
        let attempt = async {
            for file in new_files() {
                check_length("a metadata file's location", file.location(), 1000)?;
                check_place(file.location())?;
                file.write(&self.storage).await?;
            }
            self.swap(swaps).await
        };
        let outcome = attempt.await;
        for file in new_files() {
            match outcome {
                Ok(true) => {
                    self.files.insert(file.location().into(), file.clone()).await;
                    self.forget_predecessor(file).await;
                }
                Err(CommitFailure::Unknown(_)) => {}
                Ok(false) | Err(_) => self.storage.discard(file.location()).await,
            }
        }
        outcome
    }

    pub(super) async fn swap(&self, swaps: &[Swap<'_>]) -> Result<bool, CommitFailure> {
        // Rows are locked in the order of their names, so that two commits can't wait for one another.
        let mut swaps: Vec<_> = swaps.iter().collect();
        swaps.sort_by_key(|swap| swap.table);
        match self.rows.change(swaps.into_iter().map(Swap::statement).collect()).await {
            Transacted::Committed => Ok(true),
            Transacted::Missed => Ok(false),
            Transacted::RolledBack(cause) => Err(CommitFailure::Refused(self.rows.failure(cause))),
            Transacted::Unknown(cause) => Err(CommitFailure::Unknown(self.rows.failure(cause))),
        }
    }

    pub(super) async fn check_new_name(&self, name: &TableName) -> Result<(), LakeError> {
        check_name(&name.table)?;
        self.require_namespace(&name.namespace).await
    }
}

impl Swap<'_> {
    fn statement(&self) -> Statement {
        let (TableName { catalog, namespace, table }, to) = (self.table, self.to.location());
        let statement = match self.from {
            // With no `iceberg_type` a row is a table in both layouts.
            None => Statement::new(
                "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
                 VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
                [catalog, namespace, table, to],
            ),
            Some(from) if from == to => Statement::new(
                "UPDATE iceberg_tables SET metadata_location = $4
                 WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location = $4",
                [catalog, namespace, table, to],
            ),
            Some(from) => Statement::new(
                "UPDATE iceberg_tables SET metadata_location = $4, previous_metadata_location = $5
                 WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location = $5",
                [catalog, namespace, table, to, from],
            ),
        };
        statement.or_miss()
    }
}

impl TryFrom<&TableCommit> for JsonCommit {
    type Error = LakeError;

    fn try_from(TableCommit { table, requirements, updates }: &TableCommit) -> Result<Self, LakeError> {
        let updates = updates.iter().map(serde_json::to_value).collect::<Result<_, _>>();
        let updates = updates.map_err(|cause| LakeError::write(table, cause))?;
        Ok(Self { table: table.clone(), requirements: requirements.clone(), updates })
    }
}

impl From<LakeError> for CommitFailure {
    fn from(error: LakeError) -> Self {
        Self::Refused(error)
    }
}

impl From<CommitFailure> for Outcome {
    fn from(failure: CommitFailure) -> Self {
        match failure {
            CommitFailure::Stale(_) => Self::Stale,
            CommitFailure::Refused(error) => Self::Refused(error),
            CommitFailure::Unknown(error) => Self::Unknown(error),
        }
    }
}
