//! What an incident says. It is stored as JSON, so a field may be added with a default, and none may change its meaning.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// A table's catalog, namespace and name.
pub type TableParts = [String; 3];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Story {
    /// Never empty. The first is what opened it.
    pub findings: Vec<Finding>,
    /// `None` if it fits no known one.
    pub cause: Option<Cause>,
    pub evidence: Vec<String>,
    /// A failed job's own word on why. It may quote any value.
    pub job_error: Option<String>,
    /// The snapshots that came while the failed run was under way.
    pub unfinished: Vec<i64>,
    /// The tables and views that are made from its tables.
    pub blast_radius: Vec<String>,
    pub fix: Option<Fix>,
    /// Who proposed the fix, unless the diagnosis did.
    pub proposed_by: Option<String>,
    /// Who said that it should be applied or undone, unless the policy did.
    pub ordered_by: Option<String>,
    pub approval_id: Option<i64>,
    /// When the fix was applied, unless it has been undone.
    pub fixed_at: Option<DateTime<Utc>>,
    /// Of a patch.
    pub undo_until: Option<DateTime<Utc>>,
    /// Whether its commits have been given their tags.
    pub is_tagged: bool,
    /// The verifiers that passed before the fix.
    pub passed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// With its UUID.
    pub table: Option<(TableParts, String)>,
    pub symptom: Symptom,
    /// The commit that shows it.
    pub commit: Option<Suspect>,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Symptom {
    Freshness {
        limit_ms: u64,
    },
    NullSpike,
    VolumeDrop,
    VolumeSurge,
    RowsLost {
        rows_before: u64,
    },
    /// With the columns that were dropped, renamed or retyped.
    SchemaChange {
        columns: Vec<String>,
    },
    PartitionChange,
    /// The table's health is critical.
    Degraded,
    /// `query` is a hash of its text.
    Latency {
        query: u64,
        limit_ms: f64,
    },
    EngineFailing {
        engine: String,
    },
    JobFailed {
        job: String,
    },
    /// Records wait in the quarantine, which has `signature` for each.
    Drift {
        contract: String,
        signature: String,
    },
    /// More records are quarantined than the contract's service level allows.
    Quarantine {
        contract: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspect {
    pub before: Option<i64>,
    pub after: i64,
    pub writer: String,
    /// Whether somebody may well have meant it: it is a merge, or unlike any of the table's usual commits.
    pub may_be_meant: bool,
}

/// The known patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    NullBatch,
    SchemaDrift,
    PartialLoad,
    DuplicatedRows,
    PartialOverwrite,
    MassDelete,
    CompatibleChange,
    BreakingChange,
    NarrowColumn,
    Repartitioned,
    StalledWriter,
    StaleUpstream,
    FailedJob,
    PoorLayout,
    EngineDown,
    FieldAdded,
    FieldRenamed,
    FieldRetyped,
    FieldMoved,
    UnitChanged,
    FieldGone,
    BadRecords,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fix {
    Maintain,
    /// Takes the suspect commits out.
    Rollback,
    /// Gives each column the type of the one that it is copied from.
    Widen(Vec<Widening>),
    RouteAround,
    Rerun,
    Patch(Patching),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patching {
    pub id: i64,
    pub summary: String,
    /// The kinds of drift that it repairs.
    pub causes: Vec<Cause>,
    /// Why a person must look at it.
    pub doubts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Widening {
    pub table: TableParts,
    pub column: String,
    /// As Arrow spells it.
    pub to: String,
    /// As people do.
    pub to_name: String,
}

impl Finding {
    pub fn table_name(&self) -> Option<String> {
        self.table.as_ref().map(|(parts, _)| parts.join("."))
    }

    /// The tag that keeps its commit once that is rolled back.
    pub fn tag(&self, incident_id: i64) -> Option<String> {
        self.commit.as_ref().map(|commit| format!("incident_{incident_id}_{}", commit.after))
    }
}

impl Story {
    /// Those that it has found something on, or would change.
    pub fn tables(&self) -> Vec<TableParts> {
        let mut tables = Vec::new();
        let widened = if let Some(Fix::Widen(all)) = &self.fix { &all[..] } else { &[] };
        let found = self.findings.iter().filter_map(|finding| finding.table.as_ref().map(|(parts, _)| parts));
        for table in found.chain(widened.iter().map(|widening| &widening.table)) {
            if !tables.contains(table) {
                tables.push(table.clone());
            }
        }
        tables
    }

    pub fn kind(&self) -> &'static str {
        self.findings.first().map_or("unknown", |finding| (&finding.symptom).into())
    }

    pub fn summary(&self) -> &str {
        self.findings.first().map_or("", |finding| &finding.detail)
    }

    pub fn cause_name(&self) -> &'static str {
        self.cause.map_or("unknown", Into::into)
    }

    pub fn has_failed_job(&self) -> bool {
        self.findings.iter().any(|finding| matches!(finding.symptom, Symptom::JobFailed { .. }))
    }

    /// The contract that it is about.
    pub fn contract(&self) -> Option<&str> {
        match &self.findings.first()?.symptom {
            Symptom::Drift { contract, .. } | Symptom::Quarantine { contract } => Some(contract),
            _ => None,
        }
    }

    pub fn patch_id(&self) -> Option<i64> {
        if let Some(Fix::Patch(patch)) = &self.fix { Some(patch.id) } else { None }
    }

    pub fn first_suspect(&self) -> Option<&Suspect> {
        self.findings.iter().find_map(|finding| finding.commit.as_ref())
    }

    /// The tables that its fix changes, or has others change.
    pub fn targets(&self) -> Vec<TableParts> {
        let mut tables = self.tables();
        let is_found = |table: &TableParts, test: fn(&Finding) -> bool| {
            self.findings.iter().any(|it| test(it) && it.table.as_ref().is_some_and(|(own, _)| own == table))
        };
        match &self.fix {
            Some(Fix::Rollback) => tables.retain(|table| is_found(table, |finding| finding.commit.is_some())),
            Some(Fix::Widen(all)) => tables.retain(|table| all.iter().any(|widening| widening.table == *table)),
            Some(Fix::Maintain | Fix::Rerun | Fix::Patch(_)) => tables.truncate(1),
            Some(Fix::RouteAround) | None => tables.clear(),
        }
        tables
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Maintain => f.write_str("run maintenance"),
            Self::Rollback => f.write_str("tag the bad commits and roll them back"),
            Self::RouteAround => f.write_str("route around the engine"),
            Self::Rerun => f.write_str("ask for the job to be run again"),
            Self::Patch(Patching { id, summary, .. }) => write!(f, "promote patch {id} ({summary})"),
            Self::Widen(all) => {
                let each = all.iter().map(|it| format!("{}.{} to {}", it.table.join("."), it.column, it.to_name));
                write!(f, "widen {}", each.collect::<Vec<_>>().join(", "))
            }
        }
    }
}
