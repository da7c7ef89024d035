//! A contract with the patches that are in force, as one value that never changes. Promoting a patch swaps it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::{DateTime, Utc};
use icepilot_sql::Condition;

use super::{Kind, Refusal};
use crate::drift::{Drift, Shifted, Sign};
use crate::json::{EACH, Json, Path};
use crate::patch::{release, reshape};
use crate::schema::{Fault, Flaw, Schema, Shape, Type};
use crate::{Contract, Operation, Patch};

/// A record with more than this to say of it is no drift that a patch could repair.
const MAX_SIGNATURE_BYTES: usize = 8 << 10;

pub struct Rules {
    pub contract: Arc<Contract>,
    /// In the order of their promotion.
    pub patches: Vec<InForce>,
    /// These two have the fields that patches add.
    pub schema: Schema,
    pub shape: Shape,
    /// The numbers whose size is watched.
    pub steady: Vec<Path>,
}

#[derive(Clone)]
pub struct InForce {
    pub id: i64,
    pub operations: Vec<Operation>,
    pub undo_until: Option<DateTime<Utc>>,
}

/// One record on its way through.
pub struct Case<'a> {
    pub record: Json<'a>,
    pub faults: Vec<Fault>,
    /// The ids of those that bore on it.
    pub patches: Vec<i64>,
    shifts: Vec<Sign>,
}

impl Rules {
    pub fn new(contract: Arc<Contract>, patches: Vec<InForce>) -> Self {
        let mut schema = contract.schema.clone();
        for operation in patches.iter().flat_map(|patch| &patch.operations) {
            if let Operation::AddField { path, r#type } = operation {
                schema.declare(&path.0, &r#type.schema());
            }
        }
        let shape = Shape::of(&schema);
        let numbers = shape
            .all_fields(&Path::default())
            .into_iter()
            .filter(|(_, it)| it.shape.is_numeric() && !it.notes.is_unsteady);
        let is_watched = |path: &Path| !contract.key.contains(&path.0[0]) && !path.0.iter().any(|name| name == EACH);
        let steady = numbers.map(|(path, _)| path).filter(is_watched).collect();
        Self { contract, patches, schema, shape, steady }
    }

    /// As they would be with one more patch.
    pub fn trying(&self, operations: &[Operation]) -> Self {
        let trial = InForce { id: 0, operations: operations.into(), undo_until: None };
        Self::new(self.contract.clone(), self.patches.iter().cloned().chain([trial]).collect())
    }

    /// No patch touches a record that passes the contract as it is.
    pub fn open_case<'a>(&self, mut record: Json<'a>) -> Case<'a> {
        let (mut faults, mut patches) = (faults(&record, &self.contract.schema, &self.contract.shape), Vec::new());
        if !faults.is_empty() && !self.patches.is_empty() {
            patches.extend(self.patches.iter().filter(|it| reshape(&it.operations, &mut record)).map(|it| it.id));
            faults = self.faults(&record);
        }
        Case { record, faults, patches, shifts: Vec::new() }
    }

    /// For a record that came among others whose values at `path` had shifted.
    pub fn hold(&self, case: &mut Case, shift @ Shifted { path, by, is_sure }: Shifted) {
        if case.record.at(&path.0).and_then(Json::as_double).is_none() {
            return;
        }
        // A shift that was accepted has long become usual by then, and another like it is news.
        let may_accept = |patch: &InForce| patch.undo_until.is_none_or(|until| Utc::now() < until);
        match self.patches.iter().rfind(|it| release(&it.operations, &mut case.record, shift, || may_accept(it))) {
            Some(patch) => {
                case.patches.push(patch.id);
                case.shifts.push(Sign::Rescaled(path.clone(), by));
                case.faults = self.faults(&case.record);
            }
            None if is_sure => case.shifts.push(Sign::Shifted(path.clone(), by)),
            None => case.shifts.push(Sign::MayHaveShifted(path.clone(), by)),
        }
    }

    /// The shift that a patch in force undoes.
    pub fn expected_shift(&self, field: &Path) -> Option<i8> {
        self.patches.iter().rev().find_map(|patch| match patch.operations.iter().find(|it| it.path() == field)? {
            Operation::Scale { exponent, .. } => Some(-exponent),
            _ => None,
        })
    }

    pub fn faults(&self, record: &Json) -> Vec<Fault> {
        faults(record, &self.schema, &self.shape)
    }

    pub fn refusal(&self, case: &Case) -> Option<Refusal> {
        if case.faults.is_empty() && case.shifts.iter().all(|sign| matches!(sign, Sign::Rescaled(..))) {
            return None;
        }
        let mut drift = Drift::of(&case.record, &self.shape, &case.faults);
        drift.0.extend(case.shifts.iter().cloned());
        let others = case.faults.iter().filter(|fault| drift.open_signs().all(|sign| *sign.path() != fault.path));
        let reason =
            Vec::from_iter(drift.open_signs().map(Sign::to_string).chain(others.map(Fault::to_string))).join("; ");
        Some(
            match Some(drift.signature()).filter(|it| drift.open_signs().count() > 0 && it.len() <= MAX_SIGNATURE_BYTES)
            {
                None => case.refused(Kind::Invalid, reason),
                signature => Refusal { drift: signature, ..Refusal::new(Kind::Drift, reason) },
            },
        )
    }

    /// For each row, the first that it breaks.
    pub fn broken_invariants(&self, rows: &RecordBatch) -> Vec<Option<&str>> {
        let mut broken = vec![None; rows.num_rows()];
        for (name, (_, condition)) in self.contract.invariants.iter().rev() {
            mark_broken(condition, rows, (name, &mut broken));
        }
        broken
    }

    /// A record of just its key.
    pub fn key_of<'a>(&self, record: &Json<'a>) -> Json<'a> {
        Json::object(self.contract.key.iter().map(|name| (name, record.get(name).cloned().unwrap_or(Json::Null))))
    }

    pub fn can_be_undone(&self, patches: &[i64], now: DateTime<Utc>) -> bool {
        self.patches.iter().any(|patch| patches.contains(&patch.id) && patch.undo_until > Some(now))
    }
}

impl Case<'_> {
    /// For what is no drift. A shift is on record all the same, or a replay would let the value in as it is.
    pub fn refused(&self, kind: Kind, reason: String) -> Refusal {
        Refusal { drift: self.shift_signature(), ..Refusal::new(kind, reason) }
    }

    pub fn shift_signature(&self) -> Option<String> {
        (!self.shifts.is_empty()).then(|| Drift(self.shifts.iter().cloned().collect()).signature())
    }
}

fn faults(record: &Json, schema: &Schema, shape: &Shape) -> Vec<Fault> {
    if !matches!(record, Json::Object(_)) {
        return vec![Fault { path: Path::default(), flaw: Flaw::Mistyped(Type::of(record)) }];
    }
    // First, so that a field which the schema forbids is drift like any other that it doesn't declare.
    let mut faults = Vec::new();
    shape.validate(record, &mut faults);
    schema.validate(record, &mut faults);
    faults
}

/// As with `CHECK`, NULL passes. An error is narrowed down to the rows that cause it.
fn mark_broken<'a>(condition: &Condition, rows: &RecordBatch, (name, broken): (&'a str, &mut [Option<&'a str>])) {
    match condition.evaluate(rows) {
        Ok(holds) => {
            holds.iter().zip(broken).filter(|(holds, _)| *holds == Some(false)).for_each(|(_, it)| *it = Some(name))
        }
        Err(_) if broken.len() <= 1 => broken.fill(Some(name)),
        Err(_) => {
            let (first, second) = broken.split_at_mut(broken.len() / 2);
            mark_broken(condition, &rows.slice(first.len(), second.len()), (name, second));
            mark_broken(condition, &rows.slice(0, first.len()), (name, first));
        }
    }
}

impl From<&Patch> for InForce {
    fn from(patch: &Patch) -> Self {
        Self { id: patch.id, operations: patch.body.operations.clone(), undo_until: patch.undo_until }
    }
}
