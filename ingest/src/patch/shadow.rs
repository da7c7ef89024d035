//! The shadow test: a patch is tried on quarantined records and on the table's own, in memory and to no effect.

use std::collections::HashSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Operation, reshape};
use crate::drift::{Drift, Profile, Sample};
use crate::gate::Rules;
use crate::json::{Json, Path};

/// With fewer records on either side, a column that is empty may be so by chance.
const LEAST_FOR_NULLS: usize = 10;
const NO_HISTORY: &str = "the table has no earlier rows to compare";

/// It holds no value of any record.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Shadow {
    /// How many it was tried on, of the quarantine and of the table.
    pub records: usize,
    pub history: usize,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub passed: bool,
    pub detail: String,
}

struct Trial<'a> {
    rules: Rules,
    operations: &'a [Operation],
    history: &'a [Json<'static>],
    /// Each record that passes the schema, as it came and as it is patched.
    repaired: Vec<(&'a Json<'static>, Json<'static>)>,
    /// Why each of the others doesn't, where the patch was to see to that.
    failures: Vec<String>,
    /// Those that are bad in another way as well, and would stay in quarantine.
    set_aside: usize,
    /// How many may fail, by the contract's service level.
    allowed: usize,
}

/// What it found, and as an error what fails it.
type Finding = Result<String, String>;

impl Shadow {
    pub(crate) fn run(rules: &Rules, operations: &[Operation], drift: &Drift, sample: &Sample) -> Self {
        let trial = Trial::run(rules.trying(operations), operations, drift, sample);
        let findings = [
            ("contract", trial.contract()),
            ("invariants", trial.invariants()),
            ("rows", trial.rows()),
            ("nulls", trial.nulls()),
            ("distributions", trial.distributions()),
            ("old_records", trial.old_records()),
        ];
        let check = |(name, finding): (&str, Finding)| Check {
            name: name.into(),
            passed: finding.is_ok(),
            detail: finding.unwrap_or_else(|cause| cause),
        };
        Self { records: sample.records.len(), history: sample.history.len(), checks: findings.map(check).into() }
    }

    pub fn passed(&self) -> bool {
        self.checks.iter().all(|check| check.passed)
    }
}

impl<'a> Trial<'a> {
    fn run(rules: Rules, operations: &'a [Operation], drift: &Drift, sample: &'a Sample) -> Self {
        let (mut repaired, mut failures, mut set_aside) = (Vec::new(), Vec::new(), 0);
        for record in &sample.records {
            let mut case = rules.open_case(record.clone());
            drift.shifts().for_each(|shift| rules.hold(&mut case, shift));
            let is_its_doing =
                case.faults.iter().any(|fault| operations.iter().any(|it| it.path().overlaps(&fault.path)));
            match rules.refusal(&case) {
                None => repaired.push((record, case.record)),
                Some(refusal) if is_its_doing || refusal.drift.is_some() => failures.push(refusal.reason),
                Some(_) => set_aside += 1,
            }
        }
        let allowed = (rules.contract.max_quarantined.unwrap_or(0.0) * sample.records.len() as f64) as usize;
        Self { rules, operations, history: &sample.history, repaired, failures, set_aside, allowed }
    }

    fn records(&self) -> impl Iterator<Item = &Json<'static>> + Clone {
        self.repaired.iter().map(|(_, record)| record)
    }

    fn contract(&self) -> Finding {
        match self.failures.first().filter(|_| self.failures.len() > self.allowed) {
            Some(reason) => Err(format!("{} records still fail, the first as {reason}", self.failures.len())),
            None => Ok(format!("{} records pass", self.repaired.len())),
        }
    }

    fn invariants(&self) -> Finding {
        let rows = self.rules.shape.rows(self.records()).map_err(|cause| cause.to_string())?;
        let broken = Vec::from_iter(self.rules.broken_invariants(&rows).into_iter().flatten());
        match broken.first().filter(|_| broken.len() > self.allowed) {
            Some(name) => Err(format!("{} records break one, the first {name}", broken.len())),
            None => Ok(format!("they hold on {} rows", self.repaired.len() - broken.len())),
        }
    }

    fn rows(&self) -> Finding {
        let (key, rows) = (&self.rules.contract.key, self.repaired.len());
        let records = rows + self.failures.len() + self.set_aside;
        let keys = HashSet::<_>::from_iter(self.records().map(|record| self.rules.key_of(record).canonical())).len();
        let distinct = HashSet::<_>::from_iter(self.records().map(Json::canonical)).len();
        let changes_key = self.operations.iter().any(|operation| key.contains(&operation.path().0[0]));
        match self.set_aside {
            _ if rows == 0 || self.failures.len() > self.allowed => Err(format!("{records} records give {rows} rows")),
            _ if changes_key && distinct > keys + self.allowed => {
                Err(format!("of {distinct} different records, {} repeat a key", distinct - keys))
            }
            0 => Ok(format!("{records} records give {rows} rows")),
            others => Ok(format!("{records} records give {rows} rows, and {others} are bad in other ways")),
        }
    }

    fn nulls(&self) -> Finding {
        if self.repaired.iter().any(|(before, after)| after.scalars() < before.scalars()) {
            return Err("a value is lost".into());
        }
        let has = |record: &Json, path: &Path| record.all_at(&path.0).iter().any(|value| !value.is_null());
        let is_emptied = |path: &Path| {
            self.repaired.len().min(self.history.len()) >= LEAST_FOR_NULLS
                && 10 * self.history.iter().filter(|record| has(record, path)).count() >= 9 * self.history.len()
                && !self.records().any(|record| has(record, path))
        };
        match self.rules.contract.shape.all_fields(&Path::default()).into_iter().find(|(path, _)| is_emptied(path)) {
            Some((path, _)) => Err(format!("{path} would be NULL in every row, and has nearly always had a value")),
            None => Ok("no value is lost, and no column is left empty".into()),
        }
    }

    fn distributions(&self) -> Finding {
        let is_accepted =
            |path| self.operations.iter().any(|it| matches!(it, Operation::Accept { path: own, .. } if own == path));
        for path in self.operations.iter().map(Operation::path).filter(|path| !is_accepted(*path)) {
            let Some(shape) = self.rules.shape.at(&path.0) else { continue };
            if let Some(misfit) =
                Profile::of(self.records(), path, shape).misfit(&Profile::of(self.history, path, shape))
            {
                return Err(format!("{path} {misfit}"));
            }
        }
        Ok(match (self.repaired.len(), self.history.len()) {
            (0, _) => "there are no rows to compare".into(),
            (_, 0) => NO_HISTORY.into(),
            (rows, earlier) => format!("{rows} rows are in range of {earlier} earlier ones"),
        })
    }

    fn old_records(&self) -> Finding {
        let is_changed = |old: &&Json| {
            let mut new = (*old).clone();
            reshape(self.operations, &mut new) && new != **old
        };
        match self.history.iter().filter(is_changed).count() {
            0 if self.history.is_empty() => Ok(NO_HISTORY.into()),
            0 => Ok(format!("{} are unchanged", self.history.len())),
            changed => Err(format!("it would change {changed} records of the old shape")),
        }
    }
}

impl fmt::Display for Shadow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failed = self.checks.iter().filter(|check| !check.passed).map(|it| format!("{}: {}", it.name, it.detail));
        match self.passed() {
            true => write!(f, "the shadow test passes on {} records and {} earlier rows", self.records, self.history),
            false => write!(f, "the shadow test fails on {}", Vec::from_iter(failed).join("; and on ")),
        }
    }
}
