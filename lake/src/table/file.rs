//! A snapshot's files, as its manifests describe them.

use std::sync::Arc;

use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{DataContentType, DataFile, DataFileFormat, Datum, PrimitiveLiteral, Struct};

use crate::{Column, Feature};

/// A manifest entry that is not deleted: a data file or a delete file.
#[derive(Debug)]
pub struct LiveFile {
    pub data: DataFile,
    pub sequence_number: i64,
    /// Its own or inherited. `None` until a commit in format version 3 assigns one.
    pub first_row_id: Option<i64>,
    pub(crate) spec_id: i32,
    pub(crate) snapshot_id: i64,
    pub(crate) file_sequence_number: i64,
}

/// A partition value under the spec that gives it meaning.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    pub(crate) spec_id: i32,
    pub(crate) values: Struct,
}

impl LiveFile {
    pub fn location(&self) -> &str {
        self.data.file_path()
    }

    pub fn bytes(&self) -> u64 {
        self.data.file_size_in_bytes()
    }

    /// Deleted ones too.
    pub fn rows(&self) -> u64 {
        self.data.record_count()
    }

    pub fn partition(&self) -> Partition {
        Partition { spec_id: self.spec_id, values: self.data.partition().clone() }
    }

    /// Bounds leave NaN out, so a float's hold only where the writer counted none.
    pub fn may_hold_nan(&self, column: &Column) -> bool {
        let is_float = column.data_type.as_ref().is_ok_and(|data_type| data_type.is_floating());
        is_float && self.data.nan_value_counts().get(&column.field_id) != Some(&0)
    }

    /// The `_last_updated_sequence_number` of rows that store none. Rows without ids have no lineage at all.
    pub fn inherited_sequence_number(&self) -> Option<i64> {
        self.first_row_id.map(|_| self.sequence_number)
    }

    pub fn is_equality_delete(&self) -> bool {
        self.data.content_type() == DataContentType::EqualityDeletes
    }

    /// A file of positions, or a deletion vector.
    pub fn is_position_delete(&self) -> bool {
        self.data.content_type() == DataContentType::PositionDeletes
    }

    pub fn is_deletion_vector(&self) -> bool {
        self.is_position_delete() && self.data.file_format() == DataFileFormat::Puffin
    }

    /// The one data file that all of a delete file's positions lie in, if its entry shows that.
    pub fn referenced_data_file(&self) -> Option<String> {
        self.data.referenced_data_file().or_else(|| match self.path_bounds() {
            (Some(lower), Some(upper)) if lower == upper => Some(lower.into()),
            _ => None,
        })
    }

    /// The least and the greatest path that a position delete file may name.
    pub(crate) fn path_bounds(&self) -> (Option<&str>, Option<&str>) {
        let id = &RESERVED_FIELD_ID_DELETE_FILE_PATH;
        (self.data.lower_bounds().get(id).and_then(text), self.data.upper_bounds().get(id).and_then(text))
    }

    pub(crate) fn weight(&self) -> u32 {
        (512 + 256 * self.data.column_sizes().len()) as u32
    }

    pub(crate) fn unreadable(&self) -> Option<Feature> {
        let name = |format: DataFileFormat| format.to_string().to_uppercase();
        match (self.data.content_type(), self.data.file_format()) {
            _ if self.data.key_metadata().is_some() => Some(Feature::Encryption),
            (_, DataFileFormat::Parquet) | (DataContentType::PositionDeletes, DataFileFormat::Puffin) => None,
            (DataContentType::Data, format) => Some(Feature::FileFormat(name(format))),
            (_, format) => Some(Feature::DeleteFormat(name(format))),
        }
    }
}

impl Partition {
    /// A written file as the entry it would become, so that it can be read back before it is committed.
    /// It is newer than every delete.
    pub fn uncommitted(&self, data: DataFile) -> Arc<LiveFile> {
        Arc::new(LiveFile {
            data,
            sequence_number: i64::MAX,
            first_row_id: None,
            spec_id: self.spec_id,
            snapshot_id: 0,
            file_sequence_number: i64::MAX,
        })
    }
}

fn text(bound: &Datum) -> Option<&str> {
    if let PrimitiveLiteral::String(text) = bound.literal() { Some(text) } else { None }
}
