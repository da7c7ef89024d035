//! What a new version would break: for a sender, whose records passed, or for a reader of the table.

use super::Contract;
use crate::json::{EACH, Path};
use crate::schema::{Rule, Schema};

impl Contract {
    pub fn breaking_changes(&self, earlier: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        changes.extend((self.table != earlier.table).then(|| "the table has changed".into()));
        changes.extend((self.key != earlier.key).then(|| "the key has changed".into()));
        compare(&earlier.schema, &self.schema, &Path::default(), &mut changes);
        for (name, (sql, _)) in &self.invariants {
            if earlier.invariants.values().all(|(old, _)| !old.split_whitespace().eq(sql.split_whitespace())) {
                changes.push(format!("invariant {name} is new or has changed"));
            }
        }
        for (path, field) in earlier.shape.all_fields(&Path::default()) {
            let is_other = self.shape.at(&path.0).is_some_and(|new| new.is_scalar() && *new != field.shape);
            let change = format!("{path}: type has changed");
            changes.extend((is_other && !changes.contains(&change)).then_some(change));
        }
        changes
    }
}

fn compare(old: &Schema, new: &Schema, path: &Path, changes: &mut Vec<String>) {
    let subject = if path.0.is_empty() { "the record".into() } else { path.to_string() };
    let is_type = |rule: &&Rule| matches!(rule, Rule::Types(_));
    if old.rules.iter().find(is_type) != new.rules.iter().find(is_type) || old.prefix_items != new.prefix_items {
        changes.push(format!("{subject}: type has changed"));
    }
    for rule in new.rules.iter().filter(|rule| !is_type(rule) && !old.rules.iter().any(|own| implies(own, rule))) {
        changes.push(format!("{subject}: {} is new or stricter", rule.keyword()));
    }
    let only_in = |one: &Schema, other: &Schema| {
        Vec::from_iter(one.required.iter().filter(|name| !other.required.contains(name)).map(|name| path.join(name)))
    };
    changes.extend(only_in(new, old).iter().map(|field| format!("{field} is newly required")));
    for (name, schema) in &old.properties {
        let field = path.join(name);
        match new.properties.iter().find(|(own, _)| own == name) {
            None => changes.push(format!("{field} is removed")),
            Some((_, later)) => {
                changes.extend(only_in(old, new).contains(&field).then(|| format!("{field} is no longer required")));
                compare(schema, later, &field, changes);
            }
        }
    }
    if old.items.is_some() || new.items.is_some() {
        let [old, new] = [old, new].map(|schema| schema.items.clone().unwrap_or_default());
        compare(&old, &new, &path.join(EACH), changes);
    }
}

/// Whether all that passes `old` passes `new`.
fn implies(old: &Rule, new: &Rule) -> bool {
    match (old, new) {
        (Rule::Enum(old), Rule::Enum(new)) => old.iter().all(|value| new.contains(value)),
        (Rule::Bound { end, limit, is_exclusive }, Rule::Bound { end: same, limit: later, is_exclusive: excludes }) => {
            end == same && end.admits(limit, later) && (limit != later || is_exclusive >= excludes)
        }
        (Rule::Count { end, limit, of }, Rule::Count { end: same, limit: later, of: alike }) => {
            (end, of) == (same, alike) && end.admits(limit, later)
        }
        _ => old == new,
    }
}
