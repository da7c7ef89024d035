//! Which columns a new table gets, and where each column of a file goes.

use anyhow::{anyhow, bail, ensure};
use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use icepilot_lake::Table;

use super::names;
use super::shape::Shape;
use super::source::{Source, Target};

/// Every column of every file, in the order in which they appear.
pub fn of_new_table(sources: &[Source]) -> anyhow::Result<Schema> {
    let mut row = Shape::Struct(Vec::new());
    for source in sources {
        if let Shape::Struct(columns) = &row {
            let (known, own): (Vec<_>, _) =
                (columns.iter().map(|(name, _)| name.as_str()).collect(), source.column_names());
            if !known.is_empty() && !own.is_empty() && own.iter().all(|name| names::find(name, &known).is_none()) {
                let problem = anyhow!("the file has none of the columns of those before it: {}", known.join(", "));
                return Err(source.blame(problem));
            }
        }
        let mut clashes = Vec::new();
        row.widen(source.shape()?, "", &mut clashes);
        for path in clashes {
            source.note(format_args!("column \"{path}\" is text, because the files differ in its type"));
        }
    }
    match row.data_type() {
        DataType::Struct(fields) => Ok(Schema::new(fields)),
        _ => bail!("there are no columns to make a table of"),
    }
}

/// How one file's columns become the table's.
pub struct Placement {
    /// One for each of the file's columns.
    pub targets: Vec<Target>,
    /// One for each of the table's columns.
    origins: Vec<Origin>,
    schema: SchemaRef,
}

enum Origin {
    Column(usize),
    Default(ScalarValue),
    Null,
}

impl Placement {
    pub fn of(source: &Source, table: &Table) -> anyhow::Result<Self> {
        let placement = Self::by_name(source, table).map_err(|error| source.blame(error))?;
        source.check(&placement.targets)?;
        Ok(placement)
    }

    fn by_name(source: &Source, table: &Table) -> anyhow::Result<Self> {
        let schema = table.schema().clone();
        let known = names::of(schema.fields());
        let mut positions = Vec::new();
        for name in source.column_names() {
            let position = names::find(name, &known);
            let position = position.ok_or_else(|| anyhow!(names::unknown(name, &table.name().to_string(), &known)))?;
            ensure!(!positions.contains(&position), "two columns are named \"{name}\"");
            positions.push(position);
        }
        let target = |position: usize| {
            let column = table.columns().iter().find(|column| column.name == known[position]);
            Target {
                data_type: schema.field(position).data_type().clone(),
                is_required: column.is_some_and(|column| column.required),
                default: column.and_then(|column| column.write_default.clone()),
            }
        };
        let origin = |(position, name): (usize, &&str)| {
            if let Some(column) = positions.iter().position(|at| *at == position) {
                return Ok(Origin::Column(column));
            }
            let Target { is_required, default, .. } = target(position);
            ensure!(default.is_some() || !is_required, "there is no column \"{name}\", which the table requires");
            if !source.is_sparse() {
                let filling = if default.is_some() { "its default" } else { "NULL" };
                source.note(format_args!("there is no column \"{name}\", so it is {filling} in these rows"));
            }
            Ok(default.map_or(Origin::Null, Origin::Default))
        };
        let origins = known.iter().enumerate().map(origin).collect::<anyhow::Result<_>>()?;
        Ok(Self { targets: positions.iter().copied().map(target).collect(), origins, schema: schema.clone() })
    }

    pub fn arrange(&self, rows: usize, arrays: Vec<ArrayRef>) -> anyhow::Result<RecordBatch> {
        let columns = self.origins.iter().zip(self.schema.fields()).map(|(origin, field)| match origin {
            Origin::Column(column) => Ok(arrays[*column].clone()),
            Origin::Default(value) => value.to_array_of_size(rows),
            Origin::Null => Ok(new_null_array(field.data_type(), rows)),
        });
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?)
    }
}
