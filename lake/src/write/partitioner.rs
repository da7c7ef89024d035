//! Which partition of the table's current spec each row belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use iceberg::arrow::arrow_primitive_to_literal;
use iceberg::spec::{Literal, PartitionField, PrimitiveType, Schema, Transform, Type};

use super::conform::member;
use super::file_schema::path_to;
use super::transform;
use crate::{LakeError, Partition, Table};

pub(super) struct Partitioner {
    spec_id: i32,
    /// `None` for a void field, whose column may be gone.
    fields: Vec<Option<Term>>,
}

/// A transform of a column, or of a member of a struct.
pub(super) struct Term {
    path: Vec<usize>,
    transform: Transform,
    result: Type,
}

/// Rows of one partition.
pub(super) struct Share {
    /// Equal for equal partitions. Unlike `Partition`, it tells `-0.0` from `0.0` as the spec does.
    pub key: Vec<u8>,
    pub partition: Partition,
    pub rows: RecordBatch,
}

impl Partitioner {
    pub fn of(table: &Table) -> Result<Self, LakeError> {
        let spec = table.metadata.default_partition_spec();
        let term = |field: &PartitionField| match field.transform {
            Transform::Void => Ok(None),
            transform => Term::new(table.metadata.current_schema(), field.source_id, transform)
                .map(Some)
                .map_err(|cause| LakeError::write(table.name(), format!("partition field \"{}\" {cause}", field.name))),
        };
        Ok(Self { spec_id: spec.spec_id(), fields: spec.fields().iter().map(term).collect::<Result<_, _>>()? })
    }

    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(Option::is_none)
    }

    /// Rows keep their order within each share.
    pub fn split(&self, rows: &RecordBatch) -> Result<Vec<Share>, ArrowError> {
        let void = || Arc::new(NullArray::new(rows.num_rows())) as ArrayRef;
        let values = self.fields.iter().map(|field| field.as_ref().map_or_else(|| Ok(void()), |term| term.apply(rows)));
        let values: Vec<_> = values.collect::<Result<_, _>>()?;
        if self.is_unpartitioned() {
            return Ok(vec![Share { key: Vec::new(), partition: self.partition_at(&values, 0)?, rows: rows.clone() }]);
        }
        let converter =
            RowConverter::new(values.iter().map(|values| SortField::new(values.data_type().clone())).collect())?;
        let keys = converter.convert_columns(&values)?;

        let (mut groups, mut group_of, mut group) = (Vec::<Vec<u32>>::new(), HashMap::new(), 0);
        for (row, key) in keys.iter().enumerate() {
            if row == 0 || key != keys.row(row - 1) {
                group = *group_of.entry(key).or_insert_with(|| {
                    groups.push(Vec::new());
                    groups.len() - 1
                });
            }
            groups[group].push(row as u32);
        }
        let share = |members: Vec<u32>| {
            let first = members[0] as usize;
            let is_all = members.len() == rows.num_rows();
            Ok(Share {
                key: keys.row(first).as_ref().to_vec(),
                partition: self.partition_at(&values, first)?,
                rows: if is_all { rows.clone() } else { take_record_batch(rows, &UInt32Array::from(members))? },
            })
        };
        groups.into_iter().map(share).collect()
    }

    fn partition_at(&self, values: &[ArrayRef], row: usize) -> Result<Partition, ArrowError> {
        let literal = |(field, values): (&Option<Term>, &ArrayRef)| -> Result<Option<Literal>, ArrowError> {
            let Some(term) = field else { return Ok(None) };
            let literals = arrow_primitive_to_literal(&values.slice(row, 1), &term.result);
            Ok(literals.map_err(|cause| ArrowError::ExternalError(cause.into()))?.pop().flatten())
        };
        let values = self.fields.iter().zip(values).map(literal).collect::<Result<_, _>>()?;
        Ok(Partition { spec_id: self.spec_id, values })
    }
}

impl Term {
    /// The error completes a sentence about the field.
    pub fn new(schema: &Schema, source_id: i32, transform: Transform) -> Result<Self, &'static str> {
        if transform == Transform::Unknown {
            return Err("has a transform that icepilot does not know");
        }
        let source = schema.field_by_id(source_id).zip(path_to(schema.as_struct().fields(), source_id));
        let (source, path) = source.ok_or("has no source column")?;
        let result =
            transform.result_type(&source.field_type).map_err(|_| "has a transform that does not suit its type")?;
        // Manifests are read with UUIDs as their bytes, and equal partitions must compare equal.
        let result = if result == PrimitiveType::Uuid.into() { PrimitiveType::Fixed(16).into() } else { result };
        Ok(Self { path, transform, result })
    }

    pub fn apply(&self, rows: &RecordBatch) -> Result<ArrayRef, ArrowError> {
        transform(self.transform, member(rows, &self.path))
    }
}
