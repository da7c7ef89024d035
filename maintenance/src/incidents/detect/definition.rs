//! Changes of schema and of partitioning.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::DataType;
use icepilot_lake::{Evolution, Form, Table};
use icepilot_store::{Cause, Direction, Fix, Story, Symptom, Widening};

use crate::incidents::correlate::Kin;
use crate::incidents::{Result, Sentinel, finding};

impl Sentinel {
    pub(super) async fn check_definition(&self, table: &Arc<Table>, before: Form) -> Result<()> {
        let steps = if before == table.form() { Vec::new() } else { table.evolution_since(before) };
        let Some(detail) = steps.iter().map(Evolution::to_string).reduce(|all, next| format!("{all}; {next}")) else {
            return Ok(());
        };
        let (mut broken, mut widenings, mut columns) = (false, Vec::new(), Vec::new());
        for step in &steps {
            match step {
                Evolution::Dropped(column)
                | Evolution::Renamed { from: column, .. }
                | Evolution::MadeRequired(column) => {
                    broken = true;
                    columns.push(column.clone());
                }
                Evolution::Retyped { column, to, .. } => {
                    widenings.extend(self.narrow_copies(table, column, to).await?);
                    columns.push(column.clone());
                }
                Evolution::Added(_) | Evolution::PartitionAdded(_) | Evolution::PartitionDropped(_) => {}
            }
        }
        let is_repartitioned = steps.iter().any(|step| matches!(step, Evolution::PartitionDropped(_)));
        let is_of_columns =
            steps.iter().any(|it| !matches!(it, Evolution::PartitionAdded(_) | Evolution::PartitionDropped(_)));
        let symptom = if is_of_columns { Symptom::SchemaChange { columns } } else { Symptom::PartitionChange };
        let mut story = Story { findings: vec![finding(table, symptom, detail)], ..Story::default() };
        story.cause = Some(if broken {
            Cause::BreakingChange
        } else if is_repartitioned {
            story.evidence.push("new files can't be skipped by the old partition field".into());
            Cause::Repartitioned
        } else if widenings.is_empty() {
            Cause::CompatibleChange
        } else {
            story.evidence.push("columns that are copied from it can't hold its new values".into());
            story.fix = Some(Fix::Widen(widenings));
            Cause::NarrowColumn
        });
        self.raise(story, Kin::default()).await.map(drop)
    }

    /// The columns that are copies of this one, or of its copies, and can be promoted to its type.
    async fn narrow_copies(&self, table: &Table, column: &str, type_name: &str) -> Result<Vec<Widening>> {
        let type_of = |table: &Table, column: &str| table.column(column)?.data_type.clone().ok();
        let Some(wide) = type_of(table, column) else { return Ok(Vec::new()) };
        let (mut found, mut pending) = (Vec::new(), VecDeque::from([(table.name().to_string(), column.to_owned())]));
        while let Some((source, column)) = pending.pop_front() {
            for edge in self.store().edges(&source, Direction::Downstream).await? {
                let Some((_, copy)) = edge.columns.filter(|(from, _)| edge.is_copy && *from == column) else {
                    continue;
                };
                let Some(target) = self.table_named(&edge.target).await else { continue };
                let (to, to_name) = (wide.to_string(), type_name.to_owned());
                let widening = Widening { table: target.name().parts(), column: copy.clone(), to, to_name };
                if type_of(&target, &copy).is_some_and(|own| widens(&own, &wide)) && !found.contains(&widening) {
                    found.push(widening);
                    pending.push_back((edge.target, copy));
                }
            }
        }
        Ok(found)
    }
}

fn widens(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Int32, DataType::Int64) | (DataType::Float32, DataType::Float64) => true,
        (DataType::Decimal128(digits, scale), DataType::Decimal128(more, same)) => digits < more && scale == same,
        _ => false,
    }
}
