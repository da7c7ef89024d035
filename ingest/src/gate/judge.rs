//! From records' bytes to rows, and a verdict on each. Whether a key is taken is left to the commit.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use ring::digest::{SHA256, digest};

use super::rules::Case;
use super::{Gate, Kind, Refusal, Rules};
use crate::drift::{Drift, Shifted};
use crate::json::{Json, MAX_RECORD_BYTES, Path};

/// About so much is in memory as trees at once, and is judged together for a shift.
const PART_BYTES: usize = 2 << 20;
const SAMPLE_BYTES: usize = 128 << 10;
const LEAST_WEIGHT: usize = 128;

/// A record as it was sent.
#[derive(Clone)]
pub struct Entry {
    /// The start of the SHA-256 of `raw`, in hex.
    id: [u8; 32],
    pub raw: Bytes,
    pub source: Arc<str>,
    pub received_at: DateTime<Utc>,
    /// Of one that is replayed, why it is in quarantine.
    pub was: Option<Box<Refusal>>,
}

pub struct Judged {
    pub rules: Arc<Rules>,
    pub records: Vec<(Entry, Verdict)>,
    pub rows: RecordBatch,
}

pub enum Verdict {
    Fits {
        row: usize,
        repair: Option<Box<Repair>>,
    },
    /// It has only shifted, and so may be a duplicate all the same.
    Held {
        row: usize,
        refusal: Box<Refusal>,
    },
    Refused(Box<Refusal>),
}

pub struct Repair {
    pub patches: Vec<i64>,
    /// As JSON.
    pub key: String,
    /// The signature of those that it came with.
    pub shifts: Option<String>,
    /// Of its row, by which an undo knows that nobody has changed that since.
    pub digest: String,
}

impl Entry {
    pub fn new(raw: Bytes, source: Arc<str>, received_at: DateTime<Utc>) -> Self {
        let mut id = [0; 32];
        // It fails only for lengths that don't match.
        let _ = hex::encode_to_slice(&digest(&SHA256, &raw).as_ref()[..16], &mut id);
        Self { id, raw, source, received_at, was: None }
    }

    pub fn replayed(self, was: Refusal) -> Self {
        Self { was: Some(was.into()), ..self }
    }

    /// However short a record is, what is known of it takes some room.
    pub fn weight(&self) -> usize {
        self.raw.len().max(LEAST_WEIGHT)
    }

    pub fn id(&self) -> &str {
        str::from_utf8(&self.id).unwrap_or_default()
    }
}

impl Verdict {
    pub fn refusal(&self) -> Option<&Refusal> {
        if let Self::Held { refusal, .. } | Self::Refused(refusal) = self { Some(refusal) } else { None }
    }
}

impl Gate {
    /// It computes for a while.
    pub(crate) fn judge(&self, entries: Vec<Entry>) -> anyhow::Result<Vec<Judged>> {
        let bytes: usize = entries.iter().map(Entry::weight).sum();
        let (rules, share) = (self.rules(), bytes.div_ceil(bytes.div_ceil(PART_BYTES).max(1)));
        let calm = if share < bytes { self.calm_fields(&rules, &entries) } else { Vec::new() };
        let (mut entries, mut parts) = (entries.into_iter().peekable(), Vec::new());
        while entries.peek().is_some() {
            let mut taken = 0;
            let next = || entries.next_if(|_| taken < share).inspect(|entry| taken += entry.weight());
            parts.push(self.judge_part(&rules, std::iter::from_fn(next).collect(), &calm)?);
        }
        Ok(parts)
    }

    pub(super) fn learn(&self, rules: &Rules, records: &[&Json]) {
        for path in &rules.steady {
            self.levels.lock().entry(path.clone()).or_default().learn(&numbers(records.iter().copied(), path));
        }
    }

    pub(super) fn judge_part(&self, rules: &Arc<Rules>, entries: Vec<Entry>, calm: &[Path]) -> anyhow::Result<Judged> {
        let mut cases = Vec::from_iter(entries.iter().map(|entry| read(entry).map(|record| rules.open_case(record))));
        self.hold_shifts(rules, &entries, &mut cases, calm);
        let mut fitting = Vec::new();
        let mut verdicts = Vec::with_capacity(cases.len());
        for case in &cases {
            let row = fitting.len();
            verdicts.push(match case.as_ref().map(|case| (case, rules.refusal(case))) {
                Err(cause) => {
                    Verdict::Refused(Refusal::new(Kind::Malformed, format!("it can't be read: {cause}")).into())
                }
                Ok((case, Some(refusal))) if !case.faults.is_empty() => Verdict::Refused(refusal.into()),
                Ok((case, Some(refusal))) => {
                    fitting.push(&case.record);
                    Verdict::Held { row, refusal: refusal.into() }
                }
                Ok((case, None)) => {
                    fitting.push(&case.record);
                    Verdict::Fits { row, repair: None }
                }
            });
        }
        let rows = rules.shape.rows(fitting.into_iter())?;
        let (broken, stored, mut passing) = (rules.broken_invariants(&rows), OnceCell::new(), Vec::new());
        for (verdict, case) in verdicts.iter_mut().zip(&cases) {
            let (Verdict::Fits { row, repair }, Ok(case)) = (&mut *verdict, case) else { continue };
            if let Some(name) = broken[*row] {
                *verdict =
                    Verdict::Refused(case.refused(Kind::Invariant, format!("it breaks invariant {name}")).into());
                continue;
            }
            passing.push(&case.record);
            *repair = (!case.patches.is_empty()).then(|| {
                Box::new(Repair {
                    patches: case.patches.clone(),
                    key: rules.key_of(&case.record).to_string(),
                    shifts: case.shift_signature(),
                    digest: digest_of(&stored.get_or_init(|| rules.shape.records(rows.clone()))[*row]),
                })
            });
        }
        self.learn(rules, &passing);
        Ok(Judged { rules: rules.clone(), records: entries.into_iter().zip(verdicts).collect(), rows })
    }

    /// By a sample from all over a request of several parts.
    fn calm_fields(&self, rules: &Rules, entries: &[Entry]) -> Vec<Path> {
        let bytes: usize = entries.iter().map(Entry::weight).sum();
        let sample = entries.iter().step_by(bytes.div_ceil(SAMPLE_BYTES)).filter_map(|entry| read(entry).ok());
        let sample = Vec::from_iter(sample.map(|record| rules.open_case(record).record));
        let is_calm =
            |path: &&Path| self.levels.lock().get(*path).is_some_and(|it| it.is_calm(&numbers(sample.iter(), path)));
        rules.steady.iter().filter(is_calm).cloned().collect()
    }

    /// Records that fail count too: of amounts that have turned from cents to dollars, only the whole ones pass.
    fn hold_shifts(&self, rules: &Rules, entries: &[Entry], cases: &mut [Result<Case, &str>], calm: &[Path]) {
        if entries.iter().all(|entry| entry.was.is_none()) {
            for path in &rules.steady {
                let values = numbers(cases.iter().flatten().map(|case| &case.record), path);
                let shift = self.levels.lock().entry(path.clone()).or_default().judge(
                    &values,
                    rules.expected_shift(path),
                    calm.contains(path),
                );
                let Some(shift) = shift else { continue };
                for case in cases.iter_mut().flatten() {
                    if let Some(is_sure) = case.record.at(&path.0).and_then(Json::as_double).and_then(|it| shift.of(it))
                    {
                        rules.hold(case, Shifted { path, by: shift.by, is_sure });
                    }
                }
            }
        }
        // A record that is replayed has shifted if it had when it came.
        for (entry, case) in entries.iter().zip(cases) {
            if let (Some(drift), Ok(case)) =
                (entry.was.as_ref().and_then(|was| Drift::parse(was.drift.as_ref()?)), case)
            {
                drift.shifts().for_each(|shift| rules.hold(case, shift));
            }
        }
    }
}

pub fn digest_of(row: &Json) -> String {
    hex::encode(&digest(&SHA256, row.canonical().as_bytes()).as_ref()[..16])
}

fn read(entry: &Entry) -> Result<Json<'_>, &'static str> {
    if entry.raw.len() > MAX_RECORD_BYTES { Err("it is over 1 MiB") } else { Json::parse(&entry.raw) }
}

fn numbers<'a, 'b: 'a>(records: impl Iterator<Item = &'a Json<'b>>, path: &Path) -> Vec<f64> {
    records.filter_map(|record| record.at(&path.0)?.as_double()).collect()
}
