//! Changes to a table's definition. They touch no data file, and those of one statement make one commit.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use iceberg::spec::{
    FormatVersion, Literal, NestedField, NestedFieldRef, PrimitiveLiteral, PrimitiveType, Schema, SortOrder,
    TableMetadata, Transform, Type, UnboundPartitionField,
};
use iceberg::{TableRequirement, TableUpdate};

use super::types::{self, FieldIds};
use super::{NewColumn, SortTerm, Term, columns, invalid, layout, properties};
use crate::{Lake, LakeError, Outcome, Table, TableCommit, back_off};

const MAX_ATTEMPTS: u32 = 10;
const MICROS_PER_DAY: i64 = 86_400_000_000;

type Path = Vec<String>;

#[derive(Clone, Debug)]
pub enum Alteration {
    /// To the struct at `parent`, or to the table if that is empty.
    AddColumn {
        parent: Path,
        column: NewColumn,
        if_not_exists: bool,
    },
    DropColumn {
        path: Path,
        if_exists: bool,
    },
    RenameColumn {
        path: Path,
        to: String,
    },
    Promote {
        path: Path,
        to: DataType,
    },
    MakeOptional(Path),
    /// For rows written from now on.
    SetDefault {
        path: Path,
        value: Option<ScalarValue>,
    },
    SetComment {
        path: Path,
        comment: String,
    },
    AddPartitionField {
        term: Term,
        name: Option<String>,
    },
    DropPartitionField(Term),
    ReplacePartitionField {
        old: Term,
        new: Term,
    },
    SetSortOrder(Vec<SortTerm>),
    SetProperties(HashMap<String, String>),
    RemoveProperties(Vec<String>),
}

impl Lake {
    /// Applies all of `alterations` or none, to the latest version of `table`. Not safe to cancel.
    pub async fn alter(&self, table: &Table, alterations: &[Alteration]) -> Outcome {
        for attempt in 0..MAX_ATTEMPTS {
            let commit = match self.alteration_commit(table, alterations).await {
                Ok(commit) if commit.updates.is_empty() => return Outcome::Applied,
                Ok(commit) => commit,
                Err(error) => return Outcome::Refused(error),
            };
            match self.apply(&[commit]).await {
                Outcome::Stale => back_off(attempt).await,
                outcome => return outcome,
            }
        }
        Outcome::Stale
    }

    async fn alteration_commit(&self, table: &Table, alterations: &[Alteration]) -> Result<TableCommit, LakeError> {
        let name = table.name();
        let latest = self.catalog(&name.catalog)?.load(std::slice::from_ref(name), Duration::ZERO).await?.pop();
        let latest = latest.flatten().filter(|latest| latest.metadata.uuid() == table.metadata.uuid());
        let base = &latest.ok_or_else(|| LakeError::NoSuchTable(name.clone()))?.metadata;
        let mut draft = Draft::of(base);
        alterations.iter().try_for_each(|alteration| draft.apply(alteration))?;
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: base.uuid() },
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: base.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: base.last_column_id() },
            TableRequirement::DefaultSpecIdMatch { default_spec_id: base.default_partition_spec_id() },
            TableRequirement::LastAssignedPartitionIdMatch { last_assigned_partition_id: base.last_partition_id() },
            TableRequirement::DefaultSortOrderIdMatch { default_sort_order_id: base.default_sort_order_id() },
        ];
        Ok(TableCommit { table: name.clone(), requirements, updates: draft.updates().map_err(invalid)? })
    }
}

/// A definition part way through its alterations.
struct Draft<'a> {
    base: &'a TableMetadata,
    version: FormatVersion,
    schema: Schema,
    ids: FieldIds,
    partitioning: Vec<UnboundPartitionField>,
    sort_order: SortOrder,
    properties: HashMap<String, String>,
}

impl<'a> Draft<'a> {
    fn of(base: &'a TableMetadata) -> Self {
        Self {
            base,
            version: base.format_version(),
            schema: base.current_schema().as_ref().clone(),
            ids: FieldIds::after(base.last_column_id()),
            partitioning: partitioning(base),
            sort_order: base.default_sort_order().as_ref().clone(),
            properties: base.properties().clone(),
        }
    }

    fn apply(&mut self, alteration: &Alteration) -> Result<(), LakeError> {
        match alteration {
            Alteration::AddColumn { parent, column, if_not_exists } => match self.add_column(parent, column) {
                Err(LakeError::ColumnExists(_)) if *if_not_exists => {}
                outcome => outcome?,
            },
            Alteration::DropColumn { path, if_exists } => match self.drop_column(path) {
                Err(LakeError::NoSuchColumn(_)) if *if_exists => {}
                outcome => outcome?,
            },
            Alteration::RenameColumn { path, to } => self.rename_column(path, columns::allowed_name(to)?)?,
            Alteration::Promote { path, to } => self.promote(path, to)?,
            Alteration::MakeOptional(path) => self.edit(path, |field| field.required = false)?,
            Alteration::SetDefault { path, value } => {
                let value = value.as_ref().map(|value| columns::default_value(&path.join("."), value, self.version));
                let value = value.transpose()?;
                self.edit(path, |field| field.write_default = value)?;
            }
            Alteration::SetComment { path, comment } => self.edit(path, |field| field.doc = Some(comment.clone()))?,
            Alteration::AddPartitionField { term, name } => {
                layout::add_partition_field(&mut self.partitioning, &self.schema, term, name.as_deref())?;
            }
            Alteration::DropPartitionField(term) => self.drop_partition_field(term)?,
            Alteration::ReplacePartitionField { old, new } => {
                self.drop_partition_field(old)?;
                layout::add_partition_field(&mut self.partitioning, &self.schema, new, None)?;
            }
            Alteration::SetSortOrder(terms) => self.sort_order = layout::sort_order(&self.schema, terms)?,
            Alteration::SetProperties(given) => {
                let (version, properties) = properties::checked(given)?;
                if version.is_some_and(|version| version < self.version) {
                    return Err(LakeError::Invalid("a table's format version can't be lowered".into()));
                }
                self.version = version.unwrap_or(self.version);
                self.properties.extend(properties);
            }
            Alteration::RemoveProperties(keys) => self.properties.retain(|key, _| !keys.contains(key)),
        }
        Ok(())
    }

    fn add_column(&mut self, parent: &[String], column: &NewColumn) -> Result<(), LakeError> {
        let field = columns::field(column, &mut self.ids, self.version)?;
        let lacks_values = field.required && field.initial_default.is_none();
        self.edit_members(parent, |members| members.push(field.into()))?;
        if lacks_values {
            return Err(LakeError::Invalid(format!("new column \"{}\" needs a default to be NOT NULL", column.name)));
        }
        Ok(())
    }

    fn drop_column(&mut self, path: &[String]) -> Result<(), LakeError> {
        let field = columns::find(&self.schema, path)?.clone();
        let ids = columns::ids_within(&field);
        let users = [
            ("partitioning", self.partitioning.iter().any(|part| ids.contains(&part.source_id))),
            ("sort order", self.sort_order.fields.iter().any(|key| ids.contains(&key.source_id))),
            ("identifier", self.schema.identifier_field_ids().any(|id| ids.contains(&id))),
        ];
        if let Some((user, _)) = users.into_iter().find(|(_, is_used)| *is_used) {
            return Err(LakeError::ColumnInUse { column: path.join("."), user });
        }
        self.properties.remove(&metrics_key(path));
        self.edit_members(&path[..path.len() - 1], |members| members.retain(|member| member.id != field.id))
    }

    fn rename_column(&mut self, path: &[String], to: &str) -> Result<(), LakeError> {
        let (id, parent) = (columns::find(&self.schema, path)?.id, &path[..path.len() - 1]);
        if let Some(mode) = self.properties.remove(&metrics_key(path)) {
            self.properties.insert(metrics_key(&[parent, &[to.into()]].concat()), mode);
        }
        self.edit_members(parent, |members| {
            members
                .iter_mut()
                .filter(|member| member.id == id)
                .for_each(|member| Arc::make_mut(member).name = to.into());
        })
    }

    fn promote(&mut self, path: &[String], to: &DataType) -> Result<(), LakeError> {
        let field = columns::find(&self.schema, path)?;
        let from = field.field_type.as_primitive_type().cloned();
        let refusal = |why: &str| {
            LakeError::Invalid(format!("column \"{}\" of type {} can't change so: {why}", field.name, field.field_type))
        };
        let is_safe = |(from, to): &(_, _)| columns::is_promotion(from, to, self.version);
        let Some((from, to)) = from.zip(types::primitive(to)).filter(is_safe) else {
            return Err(refusal(
                "Iceberg widens int to bigint, real to double precision, a numeric's precision, and from format \
                 version 3 date to timestamp",
            ));
        };
        // A date and its midnight hash to different buckets, and make different identity partitions.
        let mut parts = self.base.partition_specs_iter().flat_map(|spec| spec.fields());
        let by_value = parts.any(|part| {
            part.source_id == field.id && matches!(part.transform, Transform::Identity | Transform::Bucket(_))
        });
        if from == PrimitiveType::Date && from != to && by_value {
            return Err(refusal("its partition values would change"));
        }
        self.edit(path, |field| {
            for default in field.initial_default.iter_mut().chain(&mut field.write_default) {
                *default = promoted(default.clone(), &to);
            }
            *field.field_type = Type::Primitive(to);
        })
    }

    fn drop_partition_field(&mut self, term: &Term) -> Result<(), LakeError> {
        let position = layout::position(&self.partitioning, &self.schema, term)?;
        if self.version == FormatVersion::V1 {
            // Its field ids go by position, so the field stays, and only gives up its name.
            let field = &mut self.partitioning[position];
            (field.name, field.transform) =
                (format!("{}_{}", field.name, field.field_id.unwrap_or_default()), Transform::Void);
        } else {
            self.partitioning.remove(position);
        }
        Ok(())
    }

    fn edit(&mut self, path: &[String], change: impl FnOnce(&mut NestedField)) -> Result<(), LakeError> {
        self.edit_schema(|fields| {
            columns::edit(fields.iter_mut().collect(), path, |field| {
                change(field);
                Ok(())
            })
        })
    }

    fn edit_members(
        &mut self,
        parent: &[String],
        change: impl FnOnce(&mut Vec<NestedFieldRef>),
    ) -> Result<(), LakeError> {
        self.edit_schema(|fields| columns::edit_members(fields, parent, change))
    }

    fn edit_schema(
        &mut self,
        change: impl FnOnce(&mut Vec<NestedFieldRef>) -> Result<(), LakeError>,
    ) -> Result<(), LakeError> {
        let mut fields = self.schema.as_struct().fields().to_vec();
        change(&mut fields)?;
        self.schema = columns::schema(fields, self.schema.identifier_field_ids())?;
        Ok(())
    }

    /// The builder assigns ids, reuses what the table has had before, and checks the result as a catalog will.
    fn updates(mut self) -> iceberg::Result<Vec<TableUpdate>> {
        let base = self.base;
        let mut next = base.clone().into_builder(None).upgrade_format_version(self.version)?;
        if self.schema.as_struct() != base.current_schema().as_struct() {
            next = next.add_current_schema(self.schema.clone())?;
        }
        // It gets no spec: it would reuse field ids on version 1, refuse two dropped fields of a column, and send no ids.
        next = next.add_default_partition_spec(layout::spec(Vec::new())?)?;
        let mut spec_updates = Vec::new();
        if self.partitioning != partitioning(base) {
            let spec = layout::next_spec(base, self.version, &self.schema, self.partitioning)?;
            spec_updates = vec![TableUpdate::AddSpec { spec }, TableUpdate::SetDefaultSpec { spec_id: -1 }];
        }
        if self.sort_order.fields != base.default_sort_order().fields {
            next = next.add_sort_order(self.sort_order)?.set_default_sort_order(-1)?;
        }
        let removed: Vec<_> =
            base.properties().keys().filter(|key| !self.properties.contains_key(*key)).cloned().collect();
        self.properties.retain(|key, value| base.properties().get(key) != Some(value));
        let mut updates = next.remove_properties(&removed)?.set_properties(self.properties)?.build()?.changes;
        updates.retain(|update| !matches!(update, TableUpdate::AddSpec { .. } | TableUpdate::SetDefaultSpec { .. }));
        Ok([updates, spec_updates].concat())
    }
}

fn partitioning(metadata: &TableMetadata) -> Vec<UnboundPartitionField> {
    metadata.default_partition_spec().fields().iter().map(|field| field.clone().into_unbound()).collect()
}

fn metrics_key(path: &[String]) -> String {
    format!("write.metadata.metrics.column.{}", path.join("."))
}

fn promoted(default: Literal, to: &PrimitiveType) -> Literal {
    match (default.as_primitive_literal(), to) {
        (Some(PrimitiveLiteral::Int(value)), PrimitiveType::Long) => Literal::long(value),
        (Some(PrimitiveLiteral::Int(days)), PrimitiveType::Timestamp) => {
            Literal::long(i64::from(days).saturating_mul(MICROS_PER_DAY))
        }
        (Some(PrimitiveLiteral::Float(value)), PrimitiveType::Double) => Literal::double(value.0),
        _ => default,
    }
}
