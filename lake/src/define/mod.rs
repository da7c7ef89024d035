//! What a table is: its columns, partitioning, sort order and properties, when it is created and as they change.

mod alter;
mod columns;
mod layout;
mod properties;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use iceberg::TableCreation;
use iceberg::spec::{self, FormatVersion};

use crate::{Lake, LakeError, Table, TableName};
pub use alter::Alteration;
pub use iceberg::spec::Transform;
pub use layout::{SortTerm, Term};
pub use properties::PATH_PROPERTIES;
use types::FieldIds;

#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub columns: Vec<NewColumn>,
    pub partitioning: Vec<Term>,
    pub sort_order: Vec<SortTerm>,
    /// `format-version` among them is 2 unless it is given.
    pub properties: HashMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct NewColumn {
    pub name: String,
    pub data_type: DataType,
    pub required: bool,
    /// Of `data_type`, and not NULL.
    pub default: Option<ScalarValue>,
    pub comment: Option<String>,
}

impl Definition {
    /// A plain table that can hold `columns`, all of them optional.
    pub fn of(columns: &Schema) -> Self {
        let column = |field: &Arc<arrow::datatypes::Field>| NewColumn {
            name: field.name().clone(),
            data_type: field.data_type().clone(),
            required: false,
            default: None,
            comment: None,
        };
        Self { columns: columns.fields().iter().map(column).collect(), ..Self::default() }
    }
}

impl Lake {
    /// An empty table that comes to exist with its first commit, so that a failed load leaves nothing behind.
    pub async fn define(&self, name: &TableName, definition: &Definition) -> Result<Arc<Table>, LakeError> {
        let (version, properties) = properties::checked(&definition.properties)?;
        let format_version = version.unwrap_or(FormatVersion::V2);
        let mut ids = FieldIds::after(0);
        let fields = definition.columns.iter().map(|column| columns::field(column, &mut ids, format_version));
        // A column's initial default is for rows that predate it, and a new table has none.
        let fields = fields.map(|field| Ok(Arc::new(spec::NestedField { initial_default: None, ..field? })));
        let schema = columns::schema(fields.collect::<Result<_, LakeError>>()?, [])?;
        schema.check_format_compatibility(format_version).map_err(invalid)?;

        let mut partitioning = Vec::new();
        for term in &definition.partitioning {
            layout::add_partition_field(&mut partitioning, &schema, term, None)?;
        }
        let creation = TableCreation {
            name: name.table.clone(),
            location: None,
            partition_spec: Some(layout::spec(partitioning).map_err(invalid)?),
            sort_order: Some(layout::sort_order(&schema, &definition.sort_order)?),
            schema,
            properties,
            format_version,
        };
        self.stage(name, creation).await
    }
}

/// For columns without defaults.
pub(crate) fn plain_schema(new_columns: &[NewColumn]) -> Result<spec::Schema, LakeError> {
    let mut ids = FieldIds::after(0);
    let fields = new_columns.iter().map(|column| columns::field(column, &mut ids, FormatVersion::V2).map(Arc::new));
    columns::schema(fields.collect::<Result<_, _>>()?, [])
}

fn invalid(cause: iceberg::Error) -> LakeError {
    LakeError::Invalid(cause.message().trim_end_matches('.').into())
}
