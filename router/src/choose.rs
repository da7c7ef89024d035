//! Routing: drop the engines that can't run a query, and rank the rest by what it would take them.

use std::sync::Arc;

use icepilot_types::{QueryError, SqlState};

use crate::learn::Topic;
use crate::predict::Candidate;
use crate::{Engine, Group, Guarded, Ineligible, Money, NamedEngine, Objective};

pub struct Decision {
    /// The eligible engines, best first.
    pub(crate) ranked: Vec<Candidate>,
    pub(crate) ineligible: Vec<(String, Ineligible)>,
    pub(crate) objective: Objective,
    pub(crate) pinned: Option<String>,
    /// `None` if nothing is learned of this query.
    pub(crate) topic: Option<Topic>,
}

impl Decision {
    /// `split` offers a way for an engine to run part of a query that it declines, with a description.
    pub fn new(
        query: &Guarded,
        group: &Group,
        pinned: Option<&str>,
        split: impl Fn(&NamedEngine) -> Option<(Arc<dyn Engine>, String)>,
    ) -> Self {
        let topic = group.learning.then(|| Topic::of(query, &group.name)).flatten();
        let candidate = |engine| Candidate::new(engine, &query.estimate, group.objective, topic.as_ref());
        let (mut ranked, mut ineligible, mut declined) = (Vec::new(), Vec::new(), Vec::new());
        for engine in &group.engines {
            let allowed = match pinned {
                Some(pinned) if pinned != engine.name => Err(Ineligible(format!("the session is pinned to {pinned}"))),
                _ if query.must_be_counted && !engine.engine.counts_rows() => {
                    Err(Ineligible("the query's rows can't be estimated for max_rows, nor counted there".into()))
                }
                _ => group.permits(query, &engine.name),
            };
            match allowed.map(|()| engine.engine.supports(query)) {
                Ok(Ok(())) => ranked.push(candidate(engine.clone())),
                Ok(Err(why)) if pinned.is_none() => declined.push((engine, why)),
                Ok(Err(why)) | Err(why) => ineligible.push((engine.name.clone(), why)),
            }
        }
        for (engine, why) in declined {
            // Planning a split takes time, which a query that is better off elsewhere shouldn't pay.
            let whole = candidate(engine.clone());
            let could_win = ranked
                .iter()
                .all(|other| (whole.handicap, whole.uncorrected_ms) < (other.handicap, other.uncorrected_ms));
            match could_win.then(|| split(engine)).flatten() {
                Some((parts, how)) => {
                    ranked.push(Candidate { split: Some(how), ..candidate(engine.with_engine(parts)) });
                }
                None => ineligible.push((engine.name.clone(), why)),
            }
        }
        rank(&mut ranked);
        Self { ranked, ineligible, objective: group.objective, pinned: pinned.map(String::from), topic }
    }

    /// For a query that is `engine`'s to answer, whatever the group and the session say.
    pub fn only(query: &Guarded, engine: &NamedEngine) -> Self {
        let objective = Objective::default();
        let (ranked, ineligible) = match engine.engine.supports(query) {
            Ok(()) => (vec![Candidate::new(engine.clone(), &query.estimate, objective, None)], Vec::new()),
            Err(why) => (Vec::new(), vec![(engine.name.clone(), why)]),
        };
        Self { ranked, ineligible, objective, pinned: None, topic: None }
    }

    pub fn chosen(&self) -> Result<&NamedEngine, QueryError> {
        self.ranked.first().map(|best| &best.engine).ok_or_else(|| self.refusal())
    }

    /// On the chosen engine.
    pub fn predicted_cost(&self, query: &Guarded) -> Money {
        self.ranked.first().map(|best| best.predicted_cost(query)).unwrap_or_default()
    }

    /// How each engine fared, a line each.
    pub fn standings(&self) -> String {
        let ranked = self.ranked.iter().map(|Candidate { engine, predicted_ms, handicap, .. }| {
            let handicap = handicap.map(|handicap| format!("; it {handicap}")).unwrap_or_default();
            format!("{}: predicted {} {predicted_ms:.2} ms{handicap}", engine.name, self.measure())
        });
        let ineligible = self.ineligible.iter().map(|(name, Ineligible(why))| format!("{name}: ineligible, {why}"));
        ranked.chain(ineligible).collect::<Vec<_>>().join("\n")
    }

    /// Why the chosen engine won.
    pub(crate) fn reason(&self) -> String {
        match (&self.pinned, &self.ranked[..]) {
            (Some(_), _) => "pinned by the session".into(),
            (None, [best, next, ..]) => match next.handicap.filter(|_| next.handicap != best.handicap) {
                Some(handicap) => format!("{} {handicap}", next.engine.name),
                None => {
                    let (measure, best_ms, next_ms) = (self.measure(), best.predicted_ms, next.predicted_ms);
                    format!(
                        "lowest predicted {measure}: {best_ms:.2} ms, against {next_ms:.2} ms on {}",
                        next.engine.name
                    )
                }
            },
            (None, _) => "the only eligible engine".into(),
        }
    }

    pub(crate) fn measure(&self) -> &'static str {
        match self.objective {
            Objective::Latency => "latency",
            Objective::Cost => "processor time",
        }
    }

    fn refusal(&self) -> QueryError {
        let is_relevant = |name: &String| self.pinned.as_ref().is_none_or(|pinned| pinned == name);
        let reasons = self.ineligible.iter().filter(|(name, _)| is_relevant(name));
        let reasons: Vec<_> = reasons.map(|(name, Ineligible(why))| format!("on {name}, {why}")).collect();
        let error = |message: String| SqlState::FeatureNotSupported.error(message);
        match (&self.pinned, reasons.is_empty()) {
            (None, true) => error("no engine of this group is available".into()),
            (None, false) => error(format!("no engine can run this query: {}", reasons.join("; "))),
            (Some(_), _) => error(format!("the pinned engine cannot run this query: {}", reasons.join("; ")))
                .with_hint("SET icepilot.engine = 'auto' lets another engine run it."),
        }
    }
}

/// A query that is harder than it looks is taken to be so everywhere, until an engine's own runs say otherwise.
/// Without that, any engine would win for not having been tried.
pub(crate) fn rank(candidates: &mut [Candidate]) {
    let shared = candidates.iter().filter_map(|candidate| candidate.lesson.correction()).reduce(f64::max);
    for candidate in candidates.iter_mut() {
        candidate.predicted_ms = candidate.uncorrected_ms * candidate.lesson.correction().or(shared).unwrap_or(1.0);
    }
    candidates.sort_by(|a, b| a.handicap.cmp(&b.handicap).then(a.predicted_ms.total_cmp(&b.predicted_ms)));
}
