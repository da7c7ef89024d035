//! How a table's columns and partitioning differ from what they were.

use std::collections::BTreeSet;
use std::fmt;

use iceberg::spec::{PartitionField, Schema, Transform};

use crate::Table;

/// The ids of a schema and of a partition spec.
pub type Form = (i32, i32);

/// Each has a column's dotted name, as it was before if it had one then.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Evolution {
    Added(String),
    Dropped(String),
    Renamed { from: String, to: String },
    Retyped { column: String, from: String, to: String },
    MadeRequired(String),
    PartitionAdded(String),
    PartitionDropped(String),
}

impl Table {
    pub fn form(&self) -> Form {
        (self.metadata.current_schema_id(), self.metadata.default_partition_spec_id())
    }

    /// A schema or a spec that the table has forgotten counts as unchanged.
    pub fn evolution_since(&self, (schema_id, spec_id): Form) -> Vec<Evolution> {
        let (metadata, now) = (&self.metadata, self.metadata.current_schema());
        let mut steps = metadata.schema_by_id(schema_id).map(|then| of_columns(then, now)).unwrap_or_default();
        if let Some(then) = metadata.partition_spec_by_id(spec_id) {
            let only_in = |fields: &[PartitionField], others: &[PartitionField]| {
                let is_shared = |it: &PartitionField| {
                    others.iter().any(|other| (other.source_id, other.transform) == (it.source_id, it.transform))
                };
                let own = fields.iter().filter(|field| field.transform != Transform::Void && !is_shared(field));
                own.map(|field| field.name.clone()).collect::<Vec<_>>()
            };
            let (then, now) = (then.fields(), metadata.default_partition_spec().fields());
            steps.extend(only_in(then, now).into_iter().map(Evolution::PartitionDropped));
            steps.extend(only_in(now, then).into_iter().map(Evolution::PartitionAdded));
        }
        steps
    }
}

fn of_columns(then: &Schema, now: &Schema) -> Vec<Evolution> {
    let mut steps = Vec::new();
    let ids: BTreeSet<_> =
        [then, now].iter().flat_map(|schema| schema.field_id_to_name_map().keys().copied()).collect();
    for id in ids {
        let [before, after] = [then, now].map(|schema| schema.name_by_field_id(id).zip(schema.field_by_id(id)));
        match (before, after) {
            (None, None) => {}
            (None, Some((name, _))) => steps.push(Evolution::Added(name.into())),
            (Some((name, _)), None) => steps.push(Evolution::Dropped(name.into())),
            (Some((name, old)), Some((new_name, new))) => {
                if old.name != new.name {
                    steps.push(Evolution::Renamed { from: name.into(), to: new_name.into() });
                }
                if old.field_type.is_primitive() && old.field_type != new.field_type {
                    let (from, to) = (old.field_type.to_string(), new.field_type.to_string());
                    steps.push(Evolution::Retyped { column: name.into(), from, to });
                }
                steps.extend((new.required && !old.required).then(|| Evolution::MadeRequired(name.into())));
            }
        }
    }
    steps
}

impl fmt::Display for Evolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(column) => write!(f, "column \"{column}\" was added"),
            Self::Dropped(column) => write!(f, "column \"{column}\" was dropped"),
            Self::Renamed { from, to } => write!(f, "column \"{from}\" was renamed to \"{to}\""),
            Self::Retyped { column, from, to } => write!(f, "column \"{column}\" changed from {from} to {to}"),
            Self::MadeRequired(column) => write!(f, "column \"{column}\" was made required"),
            Self::PartitionAdded(field) => write!(f, "partition field \"{field}\" was added"),
            Self::PartitionDropped(field) => write!(f, "partition field \"{field}\" was dropped"),
        }
    }
}
