//! Which columns a new table gets, and where each column of a file goes.

use anyhow::{Context, bail};
use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use icepilot_lake::Table;
use icepilot_types::Type;

use super::csv::Kind;
use super::source::{Contents, Source};

/// The first file gives the names. The types come from Parquet where a file has the column, else from all the CSV.
pub fn of_new_table(sources: &[Source]) -> anyhow::Result<Schema> {
    let names = sources.first().context("there are no files to import")?.column_names();
    let mut declared = vec![None; names.len()];
    let mut inferred = vec![Kind::Empty; names.len()];
    for source in sources {
        let positions = positions(source, &names, "the first file").map_err(|error| source.blame(error))?;
        for (column, position) in positions.into_iter().enumerate() {
            match &source.contents {
                Contents::Parquet(file) => {
                    let data_type = Some(file.schema().field(column).data_type()).filter(|found| !found.is_null());
                    declared[position] = declared[position].or(data_type);
                }
                Contents::Csv(file) => {
                    let (kind, note) = file.infer(column).map_err(|error| source.blame(error))?;
                    let merged = inferred[position].merge(kind);
                    if let Some(note) = note {
                        source.note(note);
                    } else if merged.is_none() {
                        source
                            .note(format_args!("column \"{}\" is text: the files differ in its type", names[position]));
                    }
                    inferred[position] = merged.unwrap_or(Kind::Text);
                }
            }
        }
    }
    let types =
        declared.into_iter().zip(inferred).map(|(declared, kind)| declared.cloned().unwrap_or(kind.data_type()));
    Ok(Schema::new(names.iter().zip(types).map(|(name, kind)| Field::new(*name, kind, true)).collect::<Vec<_>>()))
}

/// How one file's columns become the table's.
pub struct Placement {
    /// The table's type for each of the file's columns.
    pub targets: Vec<DataType>,
    /// For each of the table's columns, the file's column that fills it.
    origins: Vec<Option<usize>>,
    schema: SchemaRef,
}

impl Placement {
    pub fn of(source: &Source, table: &Table) -> anyhow::Result<Self> {
        let schema = table.schema().clone();
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let positions = positions(source, &names, &table.name().to_string()).map_err(|error| source.blame(error))?;
        let targets: Vec<_> = positions.iter().map(|position| schema.field(*position).data_type().clone()).collect();
        source.check(&targets).map_err(|error| source.blame(error))?;
        let origins: Vec<_> = (0..names.len()).map(|wanted| positions.iter().position(|at| *at == wanted)).collect();
        for (name, _) in names.iter().zip(&origins).filter(|(_, origin)| origin.is_none()) {
            source.note(format_args!("there is no column \"{name}\", so it is NULL in these rows"));
        }
        Ok(Self { targets, origins, schema })
    }

    pub fn arrange(&self, rows: usize, arrays: Vec<ArrayRef>) -> anyhow::Result<RecordBatch> {
        let columns = self.origins.iter().zip(self.schema.fields()).map(|(origin, field)| match origin {
            Some(column) => arrays[*column].clone(),
            None => new_null_array(field.data_type(), rows),
        });
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect())?)
    }
}

/// Where each of the file's columns is in `names`: under its own name, or else under one that differs only in case,
/// spaces and underscores.
fn positions(source: &Source, names: &[&str], owner: &str) -> anyhow::Result<Vec<usize>> {
    let loosely = |name: &str| name.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_', "");
    let mut positions = Vec::new();
    for name in source.column_names() {
        let similar = || {
            let mut similar = (0..names.len()).filter(|position| loosely(names[*position]) == loosely(name));
            similar.next().filter(|_| similar.next().is_none())
        };
        match names.iter().position(|known| *known == name).or_else(similar) {
            None => bail!("column \"{name}\" is not in {owner}, which has {}", names.join(", ")),
            Some(position) if positions.contains(&position) => bail!("two columns are named \"{name}\""),
            Some(position) => positions.push(position),
        }
    }
    Ok(positions)
}

/// As in `CREATE TABLE`, with quotes where a query will need them.
pub fn describe(schema: &Schema) -> String {
    let is_plain = |name: &str| {
        name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_')) && !name.starts_with(|c: char| c.is_numeric())
    };
    let columns = schema.fields().iter().map(|field| match (field.name(), type_name(field.data_type())) {
        (name, kind) if is_plain(name) => format!("{name} {kind}"),
        (name, kind) => format!("\"{}\" {kind}", name.replace('"', "\"\"")),
    });
    columns.collect::<Vec<_>>().join(", ")
}

pub fn type_name(data_type: &DataType) -> String {
    match Type::from_arrow(data_type) {
        Some(Type::Numeric(numeric)) => format!("numeric({},{})", numeric.precision, numeric.scale),
        Some(Type::Timestamp) => "timestamp".into(),
        Some(Type::Timestamptz) => "timestamptz".into(),
        Some(kind) => kind.to_string(),
        None => data_type.to_string(),
    }
}
