//! From drifted records to the patch that would repair them: which new field is which old one, and in what form.

use std::collections::BTreeSet;

use super::{Drift, Profile, Sample, Sign, names};
use crate::gate::Rules;
use crate::json::{Json, Path};
use crate::patch::{FieldType, Money, Operation, reshape};
use crate::schema::{Field, Shape};

/// Each pair of a new and an old field is tried on so many records.
const TRIED_RECORDS: usize = 200;
const MAX_CANDIDATES: usize = 200;
const MANY_NEW_FIELDS: usize = 10;

#[derive(Default)]
pub struct Diagnosis {
    pub operations: Vec<Operation>,
    pub doubts: Vec<String>,
    pub evidence: Vec<String>,
    /// The required fields that nothing stands for. With any, there is no patch.
    pub gone: Vec<Path>,
}

/// A new field whose values would do for an old one.
struct Match {
    from: Path,
    to: Path,
    is_same_name: bool,
    is_required: bool,
    overlap: f64,
    clues: Vec<&'static str>,
    repair: Diagnosis,
}

struct Classifier<'a> {
    rules: &'a Rules,
    history: &'a [Json<'static>],
    /// As the patches in force leave them, and then each operation that is decided on.
    records: Vec<Json<'static>>,
}

pub fn classify(rules: &Rules, drift: &Drift, sample: &Sample) -> Diagnosis {
    let records = sample.records.iter().map(|record| rules.open_case(record.clone()).record).collect();
    let (mut classifier, mut diagnosis) =
        (Classifier { rules, history: &sample.history, records }, Diagnosis::default());
    let undeclared =
        Vec::from_iter(drift.0.iter().filter_map(|it| if let Sign::Undeclared(path) = it { Some(path) } else { None }));
    let matches = classifier.matches(&undeclared);
    diagnosis.extend(choose(matches));
    classifier.records.iter_mut().for_each(|record| _ = reshape(&diagnosis.operations, record));
    for sign in &drift.0 {
        match sign {
            Sign::Missing(path) if !diagnosis.operations.iter().any(|it| it.path().overlaps(path)) => {
                diagnosis.gone.push(path.clone())
            }
            Sign::Retyped(path, _) | Sign::Money(path) => diagnosis.extend(classifier.refit(&classifier.records, path)),
            Sign::Shifted(path, by) => {
                diagnosis.operations.push(Operation::Scale { path: path.clone(), exponent: -by, if_unsure: false })
            }
            Sign::MayHaveShifted(path, by) => {
                diagnosis.doubts.push(format!("these values of {path} would be plausible in either unit"));
                diagnosis.operations.push(Operation::Scale { path: path.clone(), exponent: -by, if_unsure: true });
            }
            Sign::Missing(_) | Sign::Undeclared(_) | Sign::Rescaled(..) => {}
        }
    }
    let added = Vec::from_iter(undeclared.iter().flat_map(|path| classifier.additions(path)));
    diagnosis.doubts.extend((added.len() > MANY_NEW_FIELDS).then(|| format!("it adds {} fields", added.len())));
    diagnosis.operations.extend(added);
    diagnosis
}

/// The best first, and each field once. Where another fits too, only a name or the values themselves settle it.
fn choose(mut matches: Vec<Match>) -> Diagnosis {
    let mut diagnosis = Diagnosis::default();
    matches.sort_by_key(|it| {
        (it.is_same_name, it.is_required, it.overlap >= 0.5, it.clues.len(), usize::MAX - it.to.0.len())
    });
    while let Some(best) = matches.pop() {
        let rivals = matches.extract_if(.., |it| it.to.overlaps(&best.to) || it.from.overlaps(&best.from));
        let is_rival = |it: &Match| match (it.to == best.to, it.from == best.from) {
            _ if best.is_same_name && !it.is_same_name => false,
            (true, _) => best.overlap < 0.5 || it.overlap > 0.0,
            (_, is_same_source) => is_same_source && (it.is_required || !best.is_required),
        };
        for rival in rivals.filter(is_rival) {
            diagnosis
                .doubts
                .push(format!("{} as {} fits, and so does {} as {}", best.from, best.to, rival.from, rival.to));
        }
        let clues = if best.clues.is_empty() { "its type alone".into() } else { best.clues.join(" and ") };
        diagnosis.evidence.push(format!("{} fits {} by {clues}", best.from, best.to));
        diagnosis.operations.push(Operation::Move { from: best.from, to: best.to });
        diagnosis.extend(best.repair);
    }
    diagnosis
}

impl Classifier<'_> {
    fn matches(&self, undeclared: &[&Path]) -> Vec<Match> {
        let candidates = Vec::from_iter(undeclared.iter().flat_map(|path| self.within(path)).take(MAX_CANDIDATES));
        let is_vacant = |path: &Path| undeclared.contains(&path) || values(&self.records, path).is_empty();
        let vacant = self.rules.shape.all_fields(&Path::default()).into_iter().filter(|(path, _)| is_vacant(path));
        let of_field = |(to, field): (Path, &Field)| {
            let others =
                candidates.iter().filter(|from| **from != to && from.split_at_list().0 == to.split_at_list().0);
            Vec::from_iter(others.filter_map(|from| self.try_match(from, &to, field)))
        };
        vacant.flat_map(of_field).collect()
    }

    fn try_match(&self, from: &Path, to: &Path, field: &Field) -> Option<Match> {
        let moved = |then: &[Operation]| {
            let all = [&[Operation::Move { from: from.clone(), to: to.clone() }], then].concat();
            let mut records = Vec::from_iter(self.records.iter().take(TRIED_RECORDS).cloned());
            records.retain_mut(|record| reshape(&all, record));
            records
        };
        let mut repair = self.refit(&moved(&[]), to);
        let records = moved(&repair.operations);
        let fails = |record: &&Json| self.rules.faults(record).iter().any(|fault| fault.path.0.starts_with(&to.0));
        let (own, usual) = (Profile::of(&records, to, &field.shape), Profile::of(self.history, to, &field.shape));
        let (is_same_name, overlap) = (names::are_same(from, to), own.overlap(&usual));
        if records.is_empty()
            || 10 * records.iter().filter(fails).count() > records.len()
            || (own.misfit(&usual).is_some() && !is_same_name)
        {
            return None;
        }
        let is_similar = is_same_name || names::are_similar(from, to);
        let is_required =
            field.is_required && self.rules.faults(&self.records[0]).iter().any(|it| it.path.overlaps(to));
        let clues = [
            (is_similar, "its name"),
            (
                field.notes.description.as_ref().is_some_and(|text| names::is_described_by(from, text)),
                "the description",
            ),
            (overlap >= 0.5, "values that the table has"),
            (is_required && field.is_distinctive, "the form of its values"),
            (is_required && own.can_tell_size(&usual), "the size of its values"),
        ];
        // Any amount has some size, and any time the form of one.
        let is_telling = clues[..3].iter().any(|(holds, _)| *holds) || (clues[3].0 && field.shape == Shape::Text);
        let clues = Vec::from_iter(clues.into_iter().filter_map(|(holds, clue)| holds.then_some(clue)));
        let is_missed = is_required || 2 * values(self.history, to).len() > self.history.len();
        if !is_missed && !is_similar {
            return None;
        } else if !is_same_name && (!is_telling || !is_missed) {
            repair.doubts.push(format!("little says that {from} is {to}, and not a new field"));
        } else if !is_same_name && field.shape.is_numeric() && !own.can_tell_size(&usual) {
            repair.doubts.push(format!("there are too few values to tell whether {from} is in the unit of {to}"));
        }
        Some(Match { from: from.clone(), to: to.clone(), is_same_name, is_required, overlap, clues, repair })
    }

    /// What brings the values at `path` to the field's type, and then to its unit.
    fn refit(&self, records: &[Json<'static>], path: &Path) -> Diagnosis {
        let (mut repair, found) = (Diagnosis::default(), values(records, path));
        let Some(shape) = self.rules.shape.at(&path.0) else { return repair };
        let says_cents = |(own, field): (Path, &Field)| {
            own == *path && field.notes.description.iter().chain([&field.name]).any(|text| names::says_cents(text))
        };
        let to_cents = self.rules.shape.all_fields(&Path::default()).into_iter().any(says_cents);
        for sign in BTreeSet::from_iter(found.iter().filter_map(|value| Sign::of_type(value, path, shape))) {
            repair.operations.push(match sign {
                Sign::Retyped(path, from) => Operation::Convert { path, from },
                _ => {
                    let symbols = BTreeSet::from_iter(found.iter().filter_map(|value| Money::of(value)?.symbol));
                    let is_plain = symbols.len() == 1 && symbols.iter().all(|symbol| "$€£₹".contains(*symbol));
                    let is_unclear = symbols.len() > 1 || (to_cents && !is_plain);
                    repair
                        .doubts
                        .extend(is_unclear.then(|| format!("the currency signs of {path} don't tell its unit")));
                    let to_cents = to_cents && !symbols.is_empty();
                    Operation::ConvertMoney { path: path.clone(), symbols: symbols.into_iter().collect(), to_cents }
                }
            });
        }
        let mut converted = records.to_vec();
        converted.iter_mut().for_each(|record| _ = reshape(&repair.operations, record));
        if let Some(by) = Profile::of(&converted, path, shape).shift(&Profile::of(self.history, path, shape)) {
            repair.evidence.push(Sign::Shifted(path.clone(), by).to_string());
            repair.operations.push(Operation::Scale { path: path.clone(), exponent: -by, if_unsure: false });
        }
        repair
    }

    /// A field, and those of the objects in it.
    fn within(&self, path: &Path) -> Vec<Path> {
        let members = self.members(path).into_iter().flat_map(|member| self.within(&member));
        [path.clone()].into_iter().chain(members).collect()
    }

    /// An object is added member by member, and so becomes a struct.
    fn additions(&self, path: &Path) -> Vec<Operation> {
        let (found, members) = (values(&self.records, path), self.members(path));
        let is_there = self.records.iter().any(|record| !record.all_at(&path.0).is_empty());
        if !is_there || self.rules.shape.at(&path.0).is_some_and(Shape::is_scalar) {
            Vec::new()
        } else if !members.is_empty() && found.iter().all(|value| matches!(value, Json::Object(_))) {
            members.iter().flat_map(|member| self.additions(member)).collect()
        } else {
            vec![Operation::AddField { path: path.clone(), r#type: FieldType::of(&found) }]
        }
    }

    fn members(&self, path: &Path) -> Vec<Path> {
        let mut seen = BTreeSet::new();
        let all = values(&self.records, path).into_iter().flat_map(Json::members);
        all.filter(|(name, _)| seen.insert(name)).take(MAX_CANDIDATES).map(|(name, _)| path.join(name)).collect()
    }
}

impl Diagnosis {
    fn extend(&mut self, more: Self) {
        self.operations.extend(more.operations);
        self.doubts.extend(more.doubts);
        self.evidence.extend(more.evidence);
    }
}

/// Without nulls.
fn values<'a>(records: &'a [Json<'static>], path: &Path) -> Vec<&'a Json<'static>> {
    records.iter().flat_map(|record| record.all_at(&path.0)).filter(|value| !value.is_null()).collect()
}
