//! Manifests as `iceberg` can read and write them, by way of their Avro headers.
//!
//! It matches partition fields by name, though writers must mangle names that Avro forbids, and it takes types from
//! the header, which may be absent or predate a promotion. Avro's rows are positional, so a header of our own making
//! mends all that without touching them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use apache_avro::types::Value as Avro;
use iceberg::spec::{ManifestContentType, NestedField, PartitionSpec, Schema, TableMetadata};
use iceberg::{Error, ErrorKind, Result};
use serde_json::Value as Json;

const MAGIC: &[u8] = b"Obj\x01";

/// How the entries of one partition spec are to be understood, as of the table's current schema.
pub(crate) struct Layout {
    /// With any column dropped since the spec partitioned by it: its type is still the partition's.
    pub schema: Arc<Schema>,
    /// With names that Avro allows.
    pub spec: PartitionSpec,
    real_spec: Arc<PartitionSpec>,
}

impl Layout {
    pub fn of(metadata: &TableMetadata, spec_id: i32) -> Result<Self> {
        let real_spec = metadata.partition_spec_by_id(spec_id).ok_or_else(|| invalid(format!("no spec {spec_id}")))?;
        let current = metadata.current_schema();
        let sources: BTreeSet<_> = real_spec.fields().iter().map(|field| field.source_id).collect();
        let dropped = sources.into_iter().filter(|id| current.field_by_id(*id).is_none()).filter_map(|id| {
            let holders = metadata.schemas_iter().filter(|schema| schema.field_by_id(id).is_some());
            let field = holders.max_by_key(|schema| schema.schema_id())?.field_by_id(id)?;
            Some(Arc::new(NestedField::optional(id, format!("_dropped_{id}"), field.field_type.as_ref().clone())))
        });
        let schema = Arc::new(current.as_ref().clone().into_builder().with_fields(dropped).build()?);

        let mut fields = real_spec.fields().to_vec();
        for field in fields.iter_mut().filter(|field| !is_avro_name(&field.name)) {
            field.name = stand_in(field.field_id);
        }
        let spec = serde_json::from_value(serde_json::json!({ "spec-id": spec_id, "fields": fields }))?;
        Ok(Self { schema, spec, real_spec: real_spec.clone() })
    }

    /// A manifest by any writer, ready to be parsed.
    pub fn for_reading(&self, manifest: &[u8], content: ManifestContentType) -> Result<Vec<u8>> {
        rewrite(manifest, |header| {
            let mut avro_schema: Json = serde_json::from_slice(header.get("avro.schema").map_or(&[], Vec::as_slice))?;
            let version = if field_mut(&mut avro_schema, "sequence_number").is_some() { "2" } else { "1" };
            let partition = field_mut(&mut avro_schema, "data_file").and_then(|file| field_mut(file, "partition"));
            let stored = partition.and_then(|partition| partition.get_mut("fields")?.as_array_mut());
            let stored = stored.filter(|stored| stored.len() == self.spec.fields().len());
            let stored = stored.ok_or_else(|| invalid("its partition fields are not those of its spec".into()))?;

            // Stand-ins throughout, since a field may also have been renamed, or share a new column's name.
            let mut fields = self.spec.fields().to_vec();
            for (stored, field) in stored.iter_mut().zip(&mut fields) {
                field.name = stand_in(field.field_id);
                let stored = stored.as_object_mut().ok_or_else(|| invalid("a partition field is malformed".into()))?;
                stored.insert("name".into(), field.name.clone().into());
            }
            header.extend([
                ("avro.schema".into(), serde_json::to_vec(&avro_schema)?),
                ("schema".into(), serde_json::to_vec(&self.schema)?),
                ("partition-spec".into(), serde_json::to_vec(&fields)?),
                ("partition-spec-id".into(), self.spec.spec_id().to_string().into()),
                ("format-version".into(), version.into()),
                ("content".into(), content.to_string().into()),
            ]);
            Ok(())
        })
    }

    /// A manifest written under [`Self::spec`], with the header that other readers expect.
    pub fn for_others(&self, manifest: &[u8]) -> Result<Vec<u8>> {
        rewrite(manifest, |header| {
            header.insert("partition-spec".into(), serde_json::to_vec(self.real_spec.fields())?);
            Ok(())
        })
    }
}

/// <https://avro.apache.org/docs/1.12.0/specification/#object-container-files>
fn rewrite(file: &[u8], change: impl FnOnce(&mut HashMap<String, Vec<u8>>) -> Result<()>) -> Result<Vec<u8>> {
    let mut rest = file.strip_prefix(MAGIC).ok_or_else(|| invalid("it is not an Avro file".into()))?;
    let header_schema = apache_avro::Schema::map(apache_avro::Schema::Bytes);
    let Avro::Map(entries) = apache_avro::from_avro_datum(&header_schema, &mut rest, None)? else {
        return Err(invalid("it has no header".into()));
    };
    let bytes = |(key, value)| if let Avro::Bytes(bytes) = value { Some((key, bytes)) } else { None };
    let mut header = entries.into_iter().filter_map(bytes).collect();
    change(&mut header)?;
    let header = Avro::Map(header.into_iter().map(|(key, bytes)| (key, Avro::Bytes(bytes))).collect());
    Ok([MAGIC, &apache_avro::to_avro_datum(&header_schema, header)?, rest].concat())
}

/// The type of a record's field.
fn field_mut<'a>(record: &'a mut Json, name: &str) -> Option<&'a mut Json> {
    record.get_mut("fields")?.as_array_mut()?.iter_mut().find(|field| field["name"] == name)?.get_mut("type")
}

fn is_avro_name(name: &str) -> bool {
    let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
    starts_well && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

fn stand_in(field_id: i32) -> String {
    format!("_partition_{}", field_id.unsigned_abs())
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::DataInvalid, message)
}
