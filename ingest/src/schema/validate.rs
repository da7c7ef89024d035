//! Holding a value to a schema.

use std::collections::HashSet;

use super::{Fault, Flaw, Rule, Schema, Type};
use crate::json::{EACH, Json, Path};

const MAX_FAULTS: usize = 100;

/// A path that costs nothing until something is wrong.
#[derive(Clone, Copy, Default)]
pub(super) struct Place<'a>(Option<(&'a Place<'a>, &'a str)>);

impl Place<'_> {
    pub fn within<'a>(&'a self, name: &'a str) -> Place<'a> {
        Place(Some((self, name)))
    }

    /// A place has one fault at most.
    pub fn note(self, flaw: Flaw, faults: &mut Vec<Fault>) {
        if faults.len() < MAX_FAULTS {
            let path = self.path();
            if faults.iter().all(|fault| fault.path != path) {
                faults.push(Fault { path, flaw });
            }
        }
    }

    fn path(self) -> Path {
        self.0.map_or_else(Path::default, |(outer, name)| outer.path().join(name))
    }
}

impl Schema {
    pub fn validate(&self, value: &Json, faults: &mut Vec<Fault>) {
        self.check(value, Place::default(), faults)
    }

    fn allows(&self, value: &Json) -> bool {
        let mut faults = Vec::new();
        self.validate(value, &mut faults);
        faults.is_empty()
    }

    fn check(&self, value: &Json, place: Place, faults: &mut Vec<Fault>) {
        for rule in &self.rules {
            if !self.follows(rule, value, place, faults) {
                let is_mistyped = self.mistypes(value)
                    || matches!(rule, Rule::AnyOf(all) | Rule::OneOf(all) if all.iter().all(|it| it.mistypes(value)));
                place.note(
                    if is_mistyped { Flaw::Mistyped(Type::of(value)) } else { Flaw::Breaks(rule.keyword()) },
                    faults,
                );
            }
        }
        if matches!(value, Json::Object(_)) {
            let mut cursor = 0;
            for name in self.required.iter().filter(|name| value.get_from(name, &mut cursor).is_none()) {
                place.within(name).note(Flaw::Missing, faults);
            }
            for (name, schema) in &self.properties {
                if let Some(member) = value.get_from(name, &mut cursor) {
                    schema.check(member, place.within(name), faults);
                }
            }
        }
        for (at, element) in value.elements().iter().enumerate() {
            if let Some(schema) = self.prefix_items.get(at).or(self.items.as_deref()) {
                schema.check(element, place.within(EACH), faults);
            }
        }
    }

    /// A rule that passes a value on to other schemas leaves it to them to say what is wrong.
    fn follows(&self, rule: &Rule, value: &Json, place: Place, faults: &mut Vec<Fault>) -> bool {
        let mut pass_on = |schema: &Self, value: &Json, place: Place| {
            schema.check(value, place, faults);
            true
        };
        match rule {
            Rule::Never => false,
            Rule::Types(types) => is_among(value, types),
            Rule::Enum(values) => values.iter().any(|allowed| allowed == value),
            Rule::Bound { end, limit, is_exclusive } => {
                value.as_exact().is_none_or(|it| end.admits(it, *limit) && !(*is_exclusive && it == *limit))
            }
            Rule::MultipleOf(step) => value.as_exact().is_none_or(|it| it.is_multiple_of(*step)),
            Rule::Count { end, limit, of } => match (of, value) {
                (Type::String, Json::Text(text)) => end.admits(text.chars().count(), *limit),
                (Type::Array, Json::List(elements)) => end.admits(elements.len(), *limit),
                (Type::Object, Json::Object(members)) => end.admits(members.len(), *limit),
                _ => true,
            },
            Rule::Pattern(pattern) => value.as_text().is_none_or(|text| pattern.0.is_match(text)),
            Rule::Format(format) => format.allows(value),
            Rule::UniqueItems => {
                HashSet::<_>::from_iter(value.elements().iter().map(Json::canonical)).len() == value.elements().len()
            }
            Rule::Contains { schema, least, most } => {
                let found = value.elements().iter().filter(|element| schema.allows(element)).count();
                !matches!(value, Json::List(_)) || (*least..=*most).contains(&found)
            }
            Rule::PropertyNames(schema) => {
                value.members().iter().all(|(name, _)| schema.allows(&Json::Text(name.clone())))
            }
            Rule::OtherMembers(patterns, others) => value.members().iter().all(|(name, member)| {
                let matching = patterns.iter().filter(|(pattern, _)| pattern.0.is_match(name));
                let matched =
                    matching.map(|(_, schema)| pass_on(schema, member, place.within(name))).filter(|it| *it).count();
                matched > 0
                    || self.properties.iter().any(|(own, _)| own == name)
                    || pass_on(others, member, place.within(name))
            }),
            Rule::Dependent(name, schema) => value.get(name).is_none() || schema.allows(value),
            Rule::AllOf(all) => all.iter().all(|schema| pass_on(schema, value, place)),
            Rule::AnyOf(all) => all.iter().any(|schema| schema.allows(value)),
            Rule::OneOf(all) => all.iter().filter(|schema| schema.allows(value)).count() == 1,
            Rule::Not(schema) => !schema.allows(value),
            Rule::If { condition, then, otherwise } => {
                if condition.allows(value) { then } else { otherwise }.allows(value)
            }
        }
    }

    fn mistypes(&self, value: &Json) -> bool {
        self.rules.iter().any(|rule| matches!(rule, Rule::Types(types) if !is_among(value, types)))
    }
}

fn is_among(value: &Json, types: &[Type]) -> bool {
    (matches!(value, Json::Number(_)) && types.contains(&Type::Number)) || types.contains(&Type::of(value))
}
