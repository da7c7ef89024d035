//! A contract's tables. They are made from it, and given the columns that they lack.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, new_null_array};
use arrow::datatypes::{DataType, Fields, SchemaRef};
use icepilot_lake::{
    Alteration, Change, Commit, Conflict, Definition, Lake, LakeError, NewColumn, Outcome, RAW_PROPERTY, TAG_PROPERTY,
    Table, TableName,
};
use icepilot_types::Type;

use super::Rules;
use super::quarantine::{quarantine_rows, repaired_rows};
use crate::json::{EACH, Path};
use crate::schema::Field;

/// Each commit writes a metadata file, and the gate commits often.
const TIDY: (&str, &str) = ("write.metadata.delete-after-commit.enabled", "true");
const OF_RAW_TABLES: [(&str, &str); 4] = [
    TIDY,
    // A replay takes a few rows at a time from large files.
    ("write.update.mode", "merge-on-read"),
    ("write.metadata.metrics.column.raw", "counts"),
    ("write.metadata.metrics.column.key", "counts"),
];

pub struct Tables {
    pub main: Arc<Table>,
    pub quarantine: Arc<Table>,
    /// From the first patch on.
    pub repaired: Option<Arc<Table>>,
}

impl Tables {
    /// As they are now, and fit for records of these rules.
    pub async fn ensure(lake: &Lake, rules: &Rules) -> anyhow::Result<Self> {
        let contract = &rules.contract;
        let names = [contract.table.clone(), contract.quarantine(), contract.repaired()];
        let mut found = lake.all_latest(&names).await?;
        let [main, quarantine, repaired] = names.each_ref().map(|name| (name, found.remove(name)));
        let raw = |rows: RecordBatch| {
            let properties = OF_RAW_TABLES.iter().map(|(key, value)| (key.to_string(), value.to_string()));
            let properties = properties.chain([(RAW_PROPERTY.into(), contract.table.to_string())]).collect();
            Definition { properties, ..Definition::of(rows.schema_ref()) }
        };
        let tables = Self {
            main: ensure_one(lake, main, definition(rules)).await?,
            quarantine: ensure_one(lake, quarantine, raw(quarantine_rows(&[])?)).await?,
            repaired: match repaired.1.is_some() || !rules.patches.is_empty() {
                true => Some(ensure_one(lake, repaired, raw(repaired_rows(&[])?)).await?),
                false => None,
            },
        };
        for column in tables.main.columns().iter().filter(|column| column.required) {
            let is_filled = rules.shape.fields().iter().any(|field| field.name == column.name && field.is_required);
            ensure!(
                is_filled,
                "column \"{}\" of {} is required, and the contract lets it be null",
                column.name,
                contract.table
            );
        }
        Ok(tables)
    }
}

fn definition(rules: &Rules) -> Definition {
    let column = |field: &Field| NewColumn {
        name: field.name.clone(),
        data_type: field.shape.data_type(),
        required: rules.contract.key.contains(&field.name),
        default: None,
        comment: field.notes.description.clone(),
    };
    let tags = |(path, field): (Path, &Field)| {
        let name = Vec::from_iter(path.0.iter().map(|name| if name == EACH { "element" } else { name })).join(".");
        (!field.notes.tags.is_empty()).then(|| (format!("{TAG_PROPERTY}{name}"), field.notes.tags.join(",")))
    };
    let mut properties = HashMap::from_iter(rules.shape.all_fields(&Path::default()).into_iter().filter_map(tags));
    properties.insert(TIDY.0.into(), TIDY.1.into());
    properties.extend(rules.contract.description().map(|text| ("comment".into(), text.into())));
    Definition { columns: rules.shape.fields().iter().map(column).collect(), properties, ..Definition::default() }
}

async fn ensure_one(
    lake: &Lake,
    (name, found): (&TableName, Option<Arc<Table>>),
    wanted: Definition,
) -> anyhow::Result<Arc<Table>> {
    let latest = async || lake.latest(name).await?.with_context(|| format!("{name} was dropped meanwhile"));
    let table = match found {
        Some(table) => table,
        None => {
            create(lake, name, &wanted).await?;
            latest().await?
        }
    };
    if let Some(source) = wanted.properties.get(RAW_PROPERTY) {
        let is_ours = table.property(RAW_PROPERTY) == Some(source);
        ensure!(is_ours, "{name} is in the way: it is some other table, as its {RAW_PROPERTY} is not {source}");
    }
    let mut alterations = Vec::new();
    for column in &wanted.columns {
        let column = NewColumn { required: false, ..column.clone() };
        add_lacking(table.schema().fields(), &[], column, &mut alterations)
            .map_err(|cause| anyhow::anyhow!("{name}: {cause}"))?;
    }
    // What an admin has set stays.
    let tags =
        wanted.properties.into_iter().filter(|(key, _)| key.starts_with(TAG_PROPERTY) && table.property(key).is_none());
    alterations.extend(Some(HashMap::from_iter(tags)).filter(|tags| !tags.is_empty()).map(Alteration::SetProperties));
    if alterations.is_empty() {
        return Ok(table);
    }
    match lake.alter(&table, &alterations).await {
        Outcome::Applied => latest().await,
        Outcome::Stale => bail!("could not add columns to {name}, as other writers keep changing it"),
        Outcome::Refused(cause) | Outcome::Unknown(cause) => bail!("could not add columns to {name}: {cause}"),
    }
}

/// Another replica may be doing the same.
async fn create(lake: &Lake, name: &TableName, definition: &Definition) -> anyhow::Result<()> {
    let catalog = lake.catalog(&name.catalog)?;
    if !catalog.has_namespace(&name.namespace).await? {
        match catalog.create_namespace(&name.namespace, HashMap::new()).await {
            Ok(()) | Err(LakeError::NamespaceExists(_)) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    let staged = match lake.define(name, definition).await {
        Err(LakeError::TableExists(_)) => return Ok(()),
        staged => staged?,
    };
    match lake.commit(&[Change::nothing(&staged)]).await {
        Commit::Applied(_) | Commit::Rejected(Conflict::TableExists(_)) => Ok(()),
        Commit::Rejected(cause) => bail!("could not create {name}: {cause}"),
        Commit::Unknown(cause) => bail!("could not create {name}: {cause}"),
    }
}

fn add_lacking(
    present: &Fields,
    parent: &[String],
    column: NewColumn,
    added: &mut Vec<Alteration>,
) -> Result<(), String> {
    let path = [parent, std::slice::from_ref(&column.name)].concat();
    let inner = |field: &arrow::datatypes::Field| NewColumn {
        name: field.name().clone(),
        data_type: field.data_type().clone(),
        comment: None,
        ..column.clone()
    };
    match (present.find(&column.name).map(|(_, field)| field.data_type()), &column.data_type) {
        (None, _) => added.push(Alteration::AddColumn { parent: parent.into(), column, if_not_exists: true }),
        (Some(DataType::Struct(present)), DataType::Struct(wanted)) => {
            return wanted.iter().try_for_each(|field| add_lacking(present, &path, inner(field), added));
        }
        (Some(DataType::List(present)), DataType::List(wanted)) => {
            let [present, wanted] = [present, wanted].map(|field| field.as_ref().clone().with_name("element"));
            return add_lacking(&vec![present].into(), &path, inner(&wanted), added);
        }
        (Some(present), wanted) if present == wanted => {}
        (Some(present), wanted) => {
            let [present, wanted] =
                [present, wanted].map(|it| Type::from_arrow(it).map_or(it.to_string(), |ty| ty.to_string()));
            return Err(format!("column \"{}\" is of type {present}, and the contract needs {wanted}", path.join(".")));
        }
    }
    Ok(())
}

/// The same rows in a table's columns. Those that they lack are NULL.
pub fn widen(rows: &RecordBatch, schema: &SchemaRef) -> anyhow::Result<RecordBatch> {
    let widened = widen_array(&StructArray::from(rows.clone()), &DataType::Struct(schema.fields().clone()))?;
    Ok(widened.as_struct().into())
}

fn widen_array(values: &dyn Array, to: &DataType) -> anyhow::Result<ArrayRef> {
    let nulls = values.nulls().cloned();
    Ok(match (to, values.as_struct_opt(), values.as_list_opt::<i32>()) {
        (DataType::Struct(fields), Some(members), _) => {
            let member = |field: &arrow::datatypes::FieldRef| match members.column_by_name(field.name()) {
                Some(member) => widen_array(member, field.data_type()),
                None => Ok(new_null_array(field.data_type(), values.len())),
            };
            Arc::new(StructArray::try_new(fields.clone(), fields.iter().map(member).collect::<Result<_, _>>()?, nulls)?)
        }
        (DataType::List(field), _, Some(list)) => {
            let elements = widen_array(list.values(), field.data_type())?;
            Arc::new(ListArray::try_new(field.clone(), list.offsets().clone(), elements, nulls)?)
        }
        _ => values.slice(0, values.len()),
    })
}
