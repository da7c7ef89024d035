//! An Iceberg table as a relation in DuckDB's SQL.
//!
//! DuckDB knows nothing of Iceberg here. Its own reading by field id gives NULL for a renamed member of a struct and
//! for a file without ids, so files that store their columns alike are read together, by position. What the lake
//! decodes, such as deletes and partition values, is joined in from temporary tables.

mod deletes;
mod group;
mod row;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::datatypes::{DataType, TimeUnit};
use futures::{StreamExt, TryStreamExt, stream};
use icepilot_lake::{Column, LakeError, LiveFile, Scan, Table, local_path};
use icepilot_router::{Guarded, Ineligible};
use icepilot_sql::Source;
use icepilot_types::Type;

use super::access::{self, Access, Secret};
use super::render::{check_type, quoted, type_name};
use crate::render::column_name;
use deletes::Keys;
use row::children;

const CONCURRENT_READS: usize = 16;

/// All that a query reads of one table in its `FROM`.
pub(super) struct TableScan<'a> {
    pub alias: &'a str,
    table: &'a Table,
    /// None where the result can't depend on the table, and several where the optimizer copied the scan.
    scans: Vec<&'a Scan>,
    files: Vec<&'a Arc<LiveFile>>,
    outputs: Vec<Output<'a>>,
}

struct Output<'a> {
    column: &'a Column,
    data_type: &'a DataType,
    /// The bound plan names every column, so those that the result can't depend on stand there as NULL.
    is_read: bool,
}

pub(super) struct Relation {
    /// An item for a `FROM`.
    pub sql: String,
    pub tables: Vec<TemporaryTable>,
}

pub(super) struct TemporaryTable {
    pub name: String,
    pub rows: Box<dyn RecordBatchReader + Send>,
}

impl<'a> TableScan<'a> {
    pub fn all_of(query: &'a Guarded) -> Vec<Self> {
        let scan = |(alias, source): (&'a String, &'a Source)| match source {
            Source::Iceberg(table) => Some(Self::new(query, alias, table)),
            _ => None,
        };
        query.sources.iter().filter_map(scan).collect()
    }

    fn new(query: &'a Guarded, alias: &'a str, table: &'a Table) -> Self {
        let estimates = query.estimate.scans.iter().filter(|estimate| estimate.alias == alias);
        let scans: Vec<_> = estimates.map(|estimate| &estimate.scan).collect();
        let mut seen = HashSet::new();
        let is_new = |file: &&Arc<LiveFile>| scans.len() == 1 || seen.insert(Arc::as_ptr(file));
        let files = scans.iter().flat_map(|scan| &scan.files).filter(is_new).collect();
        let output = |column: &'a Column| {
            let is_read = scans.iter().flat_map(|scan| &scan.columns).any(|read| read.field_id == column.field_id);
            Some(Output { column, data_type: column.data_type.as_ref().ok()?, is_read })
        };
        Self { alias, table, files, outputs: table.columns().iter().filter_map(output).collect(), scans }
    }

    /// From manifests alone: DuckDB reads whatever a footer may turn out to say.
    pub fn check(&self, access: &Access) -> Result<(), Ineligible> {
        self.scans.iter().try_for_each(|scan| crate::check_readable(scan))?;
        for Output { column, data_type, is_read } in &self.outputs {
            let no_type = || Ineligible(format!("it has no type for column \"{}\"", column.name));
            check_type(&Type::from_arrow(data_type).ok_or_else(no_type)?)?;
            if *is_read && loses_nanoseconds(data_type) {
                return Err(Ineligible(format!("it would lose the nanoseconds of column \"{}\"", column.name)));
            }
        }
        deletes::check_keys(self)?;
        if self.table.plain_folder().is_some_and(|folder| access.check(folder).is_ok()) {
            return Ok(());
        }
        self.files.iter().try_for_each(|file| access.check(file.location()))
    }

    pub async fn relation(&self) -> Result<Relation, LakeError> {
        let only = |sql| Ok(Relation { sql, tables: Vec::new() });
        if self.files.is_empty() {
            let nulls = self.outputs.iter().map(|output| cast("NULL", output.data_type));
            return only(format!("(SELECT {} WHERE false)", self.items(nulls)));
        }
        if self.is_plain().await? {
            let names: Vec<_> = self.outputs.iter().map(|output| column_name(self.alias, output.column)).collect();
            let files: Vec<_> = self.files.iter().map(|file| file.as_ref()).collect();
            return only(format!(
                "{} AS {}({})",
                read_parquet(&files, self.may_hold_nan()),
                self.alias,
                names.join(", ")
            ));
        }
        let keys = Keys::of(self).await?;
        let members = self.files.iter().map(|file| group::Member::of(self, file, &keys)).collect::<Vec<_>>();
        let members = stream::iter(members).buffered(CONCURRENT_READS).try_collect().await?;
        let mut relation = group::union(self, members, &keys)?;
        relation.tables.extend(keys.into_tables());
        Ok(relation)
    }

    pub async fn secrets(&self) -> Result<Vec<Secret>, LakeError> {
        access::secrets(self.table.storage(), self.files.iter().map(|file| file.location()).collect()).await
    }

    /// Whether the files hold just the table's rows and columns, in the types that DuckDB would give them unasked.
    async fn is_plain(&self) -> Result<bool, LakeError> {
        let needs_cast =
            |ty: &DataType| ty.is_nested() || matches!(ty, DataType::FixedSizeBinary(_) | DataType::Time64(_));
        if self.outputs.iter().any(|output| output.column.metadata().is_some() || needs_cast(output.data_type)) {
            return Ok(false);
        }
        for scan in &self.scans {
            if scan.delete_files() > 0 || !scan.check_footers().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn may_hold_nan(&self) -> bool {
        let in_any_file = |column| self.files.iter().any(|file| file.may_hold_nan(column));
        let mut read = self.outputs.iter().filter(|output| output.is_read);
        read.any(|output| output.data_type.is_nested() || output.data_type.is_floating() && in_any_file(output.column))
    }

    /// A select list that gives each output's name to one of `values`.
    fn items(&self, values: impl Iterator<Item = String>) -> String {
        let item = |(output, value): (&Output, _)| format!("{value} AS {}", column_name(self.alias, output.column));
        let items: Vec<_> = self.outputs.iter().zip(values).map(item).collect();
        if items.is_empty() { format!("NULL AS {}_nothing", self.alias) } else { items.join(", ") }
    }
}

fn read_parquet(files: &[&LiveFile], may_hold_nan: bool) -> String {
    let paths: Vec<_> =
        files.iter().map(|file| quoted(local_path(file.location()).unwrap_or(file.location()))).collect();
    format!("read_parquet([{}], hive_partitioning = false, can_have_nan = {may_hold_nan})", paths.join(", "))
}

fn cast(sql: &str, data_type: &DataType) -> String {
    match (data_type, Type::from_arrow(data_type)) {
        (DataType::Timestamp(TimeUnit::Nanosecond, None), _) => format!("CAST({sql} AS timestamp_ns)"),
        (_, Some(ty)) => format!("CAST({sql} AS {})", type_name(&ty)),
        (_, None) => sql.into(),
    }
}

/// DuckDB has no zoned type that fine, and SQL's nested types have no such member.
fn loses_nanoseconds(data_type: &DataType) -> bool {
    fn holds_any(data_type: &DataType) -> bool {
        matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
            || children(data_type).iter().any(|child| holds_any(child.data_type()))
    }
    holds_any(data_type) && !matches!(data_type, DataType::Timestamp(_, None))
}
