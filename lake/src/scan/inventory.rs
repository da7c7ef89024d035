//! Manifest entries turned into columns, once per version, so that planning a query touches no entry.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array, new_null_array};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column as ColumnName, ScalarValue};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use iceberg::spec::Transform;
use iceberg::transform::create_transform_function;
use parking_lot::Mutex;

use super::bounds;
use crate::deletes::Run;
use crate::{Column, Feature, LiveFile, Table, schema};

/// Data files of one version. Every list here has a row per file.
#[derive(Debug)]
pub(crate) struct Inventory {
    pub files: Vec<Arc<LiveFile>>,
    pub unreadable: Option<Feature>,
    pub plain_folder: Option<String>,
    pub(super) rows: UInt64Array,
    pub(super) bytes: Vec<u64>,
    /// The bytes that no column's recorded size accounts for.
    pub(super) unaccounted_bytes: Vec<u64>,
    pub(super) has_one_row_group: Vec<bool>,
    deletes: OnceLock<Vec<Vec<Run>>>,
    /// By field id, built when a query first needs them.
    figures: Mutex<HashMap<i32, Arc<Figures>>>,
}

/// What the entries say of one column. NULL and `None` mean unknown.
#[derive(Debug)]
pub(super) struct Figures {
    lower: ArrayRef,
    upper: ArrayRef,
    pub null_counts: UInt64Array,
    pub bytes: Vec<Option<u64>>,
    buckets: Vec<Option<(u32, i32)>>,
    /// Over all the files.
    pub least: Option<ScalarValue>,
    pub greatest: Option<ScalarValue>,
}

impl Inventory {
    pub fn new(files: Vec<Arc<LiveFile>>) -> Self {
        let recorded = |file: &LiveFile| file.data.column_sizes().values().copied().fold(0, u64::saturating_add);
        let has_one_row_group = |file: &LiveFile| file.data.split_offsets().is_some_and(|at| at.len() == 1);
        Self {
            unreadable: files.iter().find_map(|file| file.unreadable()),
            plain_folder: plain_folder(&files).map(Into::into),
            rows: UInt64Array::from_iter_values(files.iter().map(|file| file.rows())),
            bytes: files.iter().map(|file| file.bytes()).collect(),
            unaccounted_bytes: files.iter().map(|file| file.bytes().saturating_sub(recorded(file))).collect(),
            has_one_row_group: files.iter().map(|file| has_one_row_group(file)).collect(),
            deletes: OnceLock::new(),
            figures: Mutex::default(),
            files,
        }
    }

    pub(super) fn deletes(&self, table: &Table) -> &[Vec<Run>] {
        self.deletes.get_or_init(|| self.files.iter().map(|file| table.deletes.runs(file)).collect())
    }

    /// Manifests say nothing of metadata columns.
    pub(super) fn figures(&self, table: &Table, column: &Column) -> Option<Arc<Figures>> {
        let data_type = column.data_type.as_ref().ok().filter(|_| !column.is_metadata())?;
        let build = || Arc::new(Figures::new(table, &self.files, column, data_type));
        Some(self.figures.lock().entry(column.field_id).or_insert_with(build).clone())
    }
}

impl Figures {
    fn new(table: &Table, files: &[Arc<LiveFile>], column: &Column, data_type: &DataType) -> Self {
        let (lower, upper): (Vec<_>, Vec<_>) = files.iter().map(|file| bounds::range(table, file, column)).unzip();
        let data_type = if data_type.is_nested() { &DataType::Null } else { data_type };
        let (lower, upper) = (array(lower, data_type), array(upper, data_type));
        let leaves = schema::leaves(&column.field);
        let bytes = |file: &LiveFile| {
            leaves.iter().filter_map(|leaf| file.data.column_sizes().get(&leaf.id).copied()).reduce(u64::saturating_add)
        };
        Self {
            least: MinAccumulator::try_new(data_type).ok().and_then(|least| extreme(least, &lower)),
            greatest: MaxAccumulator::try_new(data_type).ok().and_then(|greatest| extreme(greatest, &upper)),
            lower,
            upper,
            null_counts: files.iter().map(|file| bounds::null_count(table, file, column)).collect(),
            bytes: files.iter().map(|file| bytes(file)).collect(),
            buckets: files.iter().map(|file| bounds::bucket(table, file, column)).collect(),
        }
    }
}

/// An inventory in the form that DataFusion prunes by.
pub(super) struct FileStatistics<'a> {
    pub table: &'a Table,
    pub inventory: &'a Inventory,
}

impl FileStatistics<'_> {
    fn of(&self, name: &ColumnName) -> Option<Arc<Figures>> {
        let column = self.table.column(&name.name).filter(|column| column.field.field_type.is_primitive())?;
        self.inventory.figures(self.table, column)
    }
}

impl PruningStatistics for FileStatistics<'_> {
    fn min_values(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(self.of(column)?.lower.clone())
    }

    fn max_values(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(self.of(column)?.upper.clone())
    }

    fn null_counts(&self, column: &ColumnName) -> Option<ArrayRef> {
        Some(Arc::new(self.of(column)?.null_counts.clone()))
    }

    fn num_containers(&self) -> usize {
        self.inventory.files.len()
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.inventory.rows.clone()))
    }

    /// Buckets have no order, but a file in another bucket than every wanted value holds none of them.
    fn contained(&self, name: &ColumnName, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let figures = self.of(name)?;
        if values.iter().any(|value| value.data_type() != *figures.lower.data_type()) {
            return None;
        }
        let transforms = self.table.metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let field_id = self.table.column(&name.name)?.field_id;
        let mut wanted = Vec::new();
        for field in transforms.filter(|field| field.source_id == field_id) {
            let Transform::Bucket(count @ 1..) = field.transform else { continue };
            let values = ScalarValue::iter_to_array(values.iter().cloned()).ok()?;
            let buckets = create_transform_function(&field.transform).ok()?.transform(values).ok()?;
            wanted.extend(buckets.as_primitive_opt::<Int32Type>()?.iter().flatten().map(|bucket| (count, bucket)));
        }
        wanted.sort_unstable();
        let is_elsewhere = |own: &Option<_>| own.is_some_and(|own| wanted.binary_search(&own).is_err());
        (!wanted.is_empty()).then(|| figures.buckets.iter().map(|own| is_elsewhere(own).then_some(false)).collect())
    }
}

fn plain_folder(files: &[Arc<LiveFile>]) -> Option<&str> {
    let mut folder = files.first()?.location();
    for file in files {
        if file.location().contains(['*', '?', '[']) || file.location().contains("/../") {
            return None;
        }
        while !(folder.ends_with('/') && file.location().starts_with(folder)) {
            folder = &folder[..=folder.strip_suffix('/').unwrap_or(folder).rfind('/')?];
        }
    }
    Some(folder)
}

fn array(values: Vec<Option<ScalarValue>>, data_type: &DataType) -> ArrayRef {
    let count = values.len();
    let convert = || {
        let null = ScalarValue::try_from(data_type)?;
        ScalarValue::iter_to_array(values.into_iter().map(|value| value.unwrap_or_else(|| null.clone())))
    };
    convert().unwrap_or_else(|_| new_null_array(data_type, count))
}

fn extreme(mut accumulator: impl Accumulator, bounds: &ArrayRef) -> Option<ScalarValue> {
    if bounds.logical_null_count() > 0 {
        return None;
    }
    accumulator.update_batch(std::slice::from_ref(bounds)).ok()?;
    accumulator.evaluate().ok().filter(|value| !value.is_null())
}
