//! New schemas, partition specs and sort orders.
//!
//! Each gets the id that its writer gave it, which manifests may already name, unless that is too low to be new. Each
//! also inherits, from the one in force, the fields that its writer can't have known of.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{FormatVersion, Transform};
use serde_json::Value;

use super::document::{Document, NO_PARTITION_ID, Object, Order, Schema, Spec, Term};

const FIELD_KEYS: &[&str] = &["id", "name", "required", "type", "doc", "initial-default", "write-default"];
const TERM_KEYS: &[&str] = &["source-ids", "name", "direction", "null-order"];

impl Document {
    /// Returns its id.
    pub(super) fn add_schema(&mut self, mut schema: Schema) -> Result<i32, String> {
        if let Some(current) = self.current_schema() {
            inherit(&mut schema.other, &current.other, &[]);
            let mut earlier = HashMap::new();
            current.clone().visit(&mut |object| earlier.extend(identity(object).map(|id| (id, object.clone()))));
            schema.visit(&mut |object| {
                if let Some(earlier) = identity(object).and_then(|id| earlier.get(&id)) {
                    inherit(object, earlier, FIELD_KEYS);
                }
            });
        }
        let identifiers = |of: &Schema| of.identifier_field_ids.iter().flatten().copied().collect::<HashSet<_>>();
        let is_same = |known: &&Schema| known.fields == schema.fields && identifiers(known) == identifiers(&schema);
        if let Some(known) = self.schemas.iter().find(is_same) {
            return Ok(known.schema_id);
        }
        let id = new_id(schema.schema_id, self.schemas.iter().map(|known| known.schema_id))?;
        self.last_column_id = schema.field_ids().into_iter().fold(self.last_column_id, i32::max);
        self.schemas.push(Schema { schema_id: id, ..schema });
        Ok(id)
    }

    /// Returns its id.
    pub(super) fn add_spec(&mut self, mut spec: Spec) -> Result<i32, String> {
        let given = spec.fields.iter().filter_map(|field| field.field_id);
        let mut last_id = given.fold(self.last_partition_id, i32::max);
        for field in spec.fields.iter_mut().filter(|field| field.field_id.is_none()) {
            let mut known = self.partition_specs.iter().flat_map(|spec| &spec.fields);
            field.field_id = known.find(|known| is_same_term(known, field)).and_then(|known| known.field_id);
            if field.field_id.is_none() {
                last_id = new_id(0, [last_id].into_iter())?;
                field.field_id = Some(last_id);
            }
        }
        if let Some(current) = self.default_spec() {
            inherit(&mut spec.other, &current.other, &[]);
            inherit_terms(&mut spec.fields, &current.fields);
        }
        if let Some(known) = self.partition_specs.iter().find(|known| known.fields == spec.fields) {
            return Ok(known.spec_id);
        }
        let is_sequential = spec.fields.iter().zip(NO_PARTITION_ID + 1..).all(|(field, id)| field.field_id == Some(id));
        if self.format_version == FormatVersion::V1 && !is_sequential {
            return Err("in format version 1, partition fields must be numbered from 1000 without gaps".into());
        }
        let id = new_id(spec.spec_id, self.partition_specs.iter().map(|known| known.spec_id))?;
        self.last_partition_id = last_id;
        self.partition_specs.push(Spec { spec_id: id, ..spec });
        Ok(id)
    }

    /// Returns its id, which is 0 for no order at all.
    pub(super) fn add_order(&mut self, mut order: Order) -> Result<i32, String> {
        if let Some(current) = self.default_order() {
            inherit(&mut order.other, &current.other, &[]);
            inherit_terms(&mut order.fields, &current.fields);
        }
        if let Some(known) = self.sort_orders.iter().find(|known| known.fields == order.fields) {
            return Ok(known.order_id);
        }
        let taken = self.sort_orders.iter().map(|known| known.order_id).chain([0]);
        let id = if order.fields.is_empty() { 0 } else { new_id(order.order_id, taken)? };
        self.sort_orders.push(Order { order_id: id, ..order });
        Ok(id)
    }

    /// The spec and the order in force must name only columns of the current schema.
    pub(super) fn check_sources(&self) -> Result<(), String> {
        let ids = self.current_schema().ok_or("the table has no current schema")?.field_ids();
        let spec = self.default_spec().ok_or("the table has no default partition spec")?;
        let order = self.default_order().ok_or("the table has no default sort order")?;
        for (what, terms) in [("partition spec", &spec.fields), ("sort order", &order.fields)] {
            let mut sources = terms.iter().filter(|term| term.transform != "void").filter_map(|term| term.source_id);
            if let Some(id) = sources.find(|id| !ids.contains(id)) {
                return Err(format!("the {what} names field {id}, which is not in the current schema"));
            }
        }
        Ok(())
    }
}

fn new_id(given: i32, taken: impl Iterator<Item = i32>) -> Result<i32, String> {
    let least = taken.max().map_or(Some(0), |highest| highest.checked_add(1));
    Ok(least.ok_or("the table has run out of ids")?.max(given))
}

/// Copies what `new` lacks, but for the `known` keys, whose absence is meant.
pub(super) fn inherit(new: &mut Object, old: &Object, known: &[&str]) {
    for (key, value) in old.iter().filter(|(key, _)| !known.contains(&key.as_str())) {
        new.entry(key).or_insert_with(|| value.clone());
    }
}

fn inherit_terms(new: &mut [Term], old: &[Term]) {
    for term in new {
        // This is how a transform that the writer didn't know comes back.
        let is_unknown = term.transform == Transform::Unknown.to_string() && term.field_id.is_some();
        match old.iter().find(|old| old.field_id == term.field_id && (is_unknown || is_same_term(old, term))) {
            Some(old) if is_unknown => *term = old.clone(),
            Some(old) => inherit(&mut term.other, &old.other, TERM_KEYS),
            None => {}
        }
    }
}

fn is_same_term(a: &Term, b: &Term) -> bool {
    a.source_id == b.source_id && a.transform == b.transform && a.other.get("source-ids") == b.other.get("source-ids")
}

/// What tells a field, a list or a map in every schema that has it.
fn identity(object: &Object) -> Option<i64> {
    ["id", "element-id", "key-id"].iter().find_map(|key| object.get(*key).and_then(Value::as_i64))
}
