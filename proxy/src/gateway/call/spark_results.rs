//! The procedures' results, in Spark's columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{Int32, Int64, Utf8};
use arrow::datatypes::{Field, Schema, SchemaRef};
use icepilot_lake::FileKind;
use icepilot_maintenance::{Report, RewriteResult};
use icepilot_sql::SparkRoutine;
use icepilot_types::{QueryError, SqlState};

pub fn columns(routine: SparkRoutine) -> SchemaRef {
    let columns: &[_] = match routine {
        SparkRoutine::RewriteDataFiles => &[
            ("rewritten_data_files_count", Int32),
            ("added_data_files_count", Int32),
            ("rewritten_bytes_count", Int64),
            ("failed_data_files_count", Int32),
            ("removed_delete_files_count", Int32),
        ],
        SparkRoutine::RewritePositionDeleteFiles => &[
            ("rewritten_delete_files_count", Int32),
            ("added_delete_files_count", Int32),
            ("rewritten_bytes_count", Int64),
            ("added_bytes_count", Int64),
        ],
        SparkRoutine::RewriteManifests => &[("rewritten_manifests_count", Int32), ("added_manifests_count", Int32)],
        SparkRoutine::ExpireSnapshots => &[
            ("deleted_data_files_count", Int64),
            ("deleted_position_delete_files_count", Int64),
            ("deleted_equality_delete_files_count", Int64),
            ("deleted_manifest_files_count", Int64),
            ("deleted_manifest_lists_count", Int64),
            ("deleted_statistics_files_count", Int64),
        ],
        SparkRoutine::RemoveOrphanFiles => &[("orphan_file_location", Utf8)],
        SparkRoutine::ComputeTableStats => &[("statistics_file", Utf8)],
        SparkRoutine::RollbackToSnapshot => &[("previous_snapshot_id", Int64), ("current_snapshot_id", Int64)],
    };
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|(name, ty)| Field::new(*name, ty.clone(), true)))))
}

/// With nothing to report, counts are zero and locations are none.
pub(super) fn rows(routine: SparkRoutine, report: Option<Report>) -> Result<RecordBatch, QueryError> {
    let schema = columns(routine);
    let counts =
        |counts: &[u64]| counts.iter().map(|count| Arc::new(Int64Array::from(vec![*count as i64])) as _).collect();
    let values: Vec<ArrayRef> = match report {
        None if *schema.field(0).data_type() == Utf8 => return Ok(RecordBatch::new_empty(schema)),
        None => counts(&vec![0; schema.fields().len()]),
        Some(Report::DataFiles(RewriteResult {
            rewritten_files,
            added_files,
            rewritten_bytes,
            failed_files,
            removed_delete_files,
        })) => counts(&[
            rewritten_files as u64,
            added_files as u64,
            rewritten_bytes,
            failed_files as u64,
            removed_delete_files as u64,
        ]),
        Some(Report::PositionDeletes { files, bytes }) => counts(&[files.0 as u64, files.1 as u64, bytes.0, bytes.1]),
        Some(Report::Manifests { rewritten, added }) => counts(&[rewritten as u64, added as u64]),
        Some(Report::Expired(deleted)) => {
            use FileKind::*;
            let kinds = [Data, PositionDeletes, EqualityDeletes, Manifest, ManifestList, Statistics];
            counts(&kinds.map(|kind| deleted.iter().filter(|each| **each == kind).count() as u64))
        }
        Some(Report::Orphans(locations)) => vec![Arc::new(StringArray::from(locations))],
        Some(Report::Statistics(location)) => vec![Arc::new(StringArray::from(vec![location]))],
        Some(Report::Rollback { previous, current }) => {
            [previous, Some(current)].map(|id| Arc::new(Int64Array::from(vec![id])) as _).into()
        }
    };
    let typed = values.iter().zip(schema.fields()).map(|(values, field)| cast(values, field.data_type()));
    let batch = typed.collect::<Result<_, _>>().and_then(|values| RecordBatch::try_new(schema.clone(), values));
    batch.map_err(|cause| SqlState::InternalError.error(cause.to_string()))
}
