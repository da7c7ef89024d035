//! Manifests as `iceberg` can read them, by way of their Avro headers.
//!
//! It matches partition fields by name, though writers must mangle names that Avro forbids, and it takes types from
//! the header, which may be absent or predate a promotion. Avro's rows are positional, so a header of our own making
//! mends all that without touching them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use apache_avro::types::Value as Avro;
use iceberg::spec::{
    ManifestContentType, NestedField, PartitionField, PartitionSpec, PrimitiveType, Schema, StructType, TableMetadata,
    Transform, Type,
};
use iceberg::{Error, ErrorKind, Result};
use serde_json::Value as Json;

use crate::schema::leaves;

const MAGIC: &[u8] = b"Obj\x01";
/// Ids from here up are beyond any real column's, and below the reserved ones.
const FIRST_STAND_IN_ID: i32 = i32::MAX - 100_000;

/// How the entries of one partition spec are to be understood, as of the table's current schema.
pub(crate) struct Layout {
    /// With any column dropped since the spec partitioned by it: its type is still the partition's.
    pub schema: Arc<Schema>,
    pub spec: Arc<PartitionSpec>,
    pub partition_type: StructType,
    /// The type in which to decode the bounds of each field that the table ever had.
    bound_types: BTreeMap<i32, PrimitiveType>,
}

impl Layout {
    pub fn of(metadata: &TableMetadata, spec_id: i32) -> Result<Self> {
        let spec = metadata.partition_spec_by_id(spec_id).ok_or_else(|| invalid(format!("no spec {spec_id}")))?;
        let current = metadata.current_schema();
        let sources: BTreeSet<_> = spec.fields().iter().map(|field| field.source_id).collect();
        let dropped = sources.into_iter().filter(|id| current.field_by_id(*id).is_none()).filter_map(|id| {
            let holders = metadata.schemas_iter().filter(|schema| schema.field_by_id(id).is_some());
            let field = holders.max_by_key(|schema| schema.schema_id())?.field_by_id(id)?;
            Some(Arc::new(NestedField::optional(id, format!("_dropped_{id}"), field.field_type.as_ref().clone())))
        });
        let schema = Arc::new(current.as_ref().clone().into_builder().with_fields(dropped).build()?);

        let partition_type = spec.partition_type(&schema)?;
        Ok(Self { schema, spec: spec.clone(), partition_type, bound_types: bound_types(metadata) })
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

            // Each partition field becomes the identity of a column made for it, so that its type is ours to choose.
            // Names are stand-ins throughout, since a field may have been renamed, or share a new column's name.
            let column = |id: i32, kind: Type| Arc::new(NestedField::optional(id, format!("_{id}"), kind));
            let mut columns: Vec<_> =
                self.bound_types.iter().map(|(id, kind)| column(*id, kind.clone().into())).collect();
            let mut fields = Vec::new();
            let known = self.spec.fields().iter().zip(self.partition_type.fields());
            for ((stored, (field, result)), source_id) in stored.iter_mut().zip(known).zip(FIRST_STAND_IN_ID..) {
                let stored = stored.as_object_mut().ok_or_else(|| invalid("a partition field is malformed".into()))?;
                let avro = stored.get_mut("type").ok_or_else(|| invalid("a partition field has no type".into()))?;
                columns.push(column(source_id, decodable_type(field.transform, &result.field_type, plain_type(avro))));
                let name = format!("_partition_{source_id}");
                stored.insert("name".into(), name.clone().into());
                fields.push(PartitionField { source_id, name, transform: Transform::Identity, ..field.clone() });
            }
            let schema = Schema::builder().with_fields(columns).build()?;
            header.extend([
                ("avro.schema".into(), serde_json::to_vec(&avro_schema)?),
                ("schema".into(), serde_json::to_vec(&schema)?),
                ("partition-spec".into(), serde_json::to_vec(&fields)?),
                ("partition-spec-id".into(), self.spec.spec_id().to_string().into()),
                ("format-version".into(), version.into()),
                ("content".into(), content.to_string().into()),
            ]);
            Ok(())
        })
    }
}

/// Bytes are left undecoded where their length alone tells a date from the timestamp that it was promoted to.
fn bound_types(metadata: &TableMetadata) -> BTreeMap<i32, PrimitiveType> {
    let mut schemas: Vec<_> = metadata.schemas_iter().collect();
    schemas.sort_by_key(|schema| (schema.schema_id() == metadata.current_schema_id(), schema.schema_id()));
    let mut types = BTreeMap::new();
    for leaf in schemas.iter().flat_map(|schema| schema.as_struct().fields()).flat_map(leaves) {
        let kind = leaf.field_type.as_primitive_type().unwrap_or(&PrimitiveType::Binary);
        let is_ambiguous = types
            .get(&leaf.id)
            .is_some_and(|earlier| earlier != kind && matches!(earlier, PrimitiveType::Date | PrimitiveType::Binary));
        types.insert(leaf.id, if is_ambiguous { PrimitiveType::Binary } else { kind.clone() });
    }
    types
}

/// The type of an optional value, rid of its logical type: the Avro crate takes a fixed-length UUID for a string.
fn plain_type(avro: &mut Json) -> &Json {
    match avro.as_array().and_then(|union| union.iter().position(|kind| kind != "null")) {
        Some(position) => plain_type(&mut avro[position]),
        None => {
            avro.as_object_mut().map(|object| object.remove("logicalType"));
            avro
        }
    }
}

/// A type in which `iceberg` decodes partition values stored as `avro` to the literals that `result` has.
/// UUIDs come as their bytes.
fn decodable_type(transform: Transform, result: &Type, avro: &Json) -> Type {
    let kind = match (transform, result.as_primitive_type()) {
        // Its values are only ever compared with one another.
        (Transform::Unknown, _) => match avro.get("type").unwrap_or(avro).as_str() {
            Some("boolean") => PrimitiveType::Boolean,
            Some("int" | "long") => PrimitiveType::Long,
            Some("float" | "double") => PrimitiveType::Double,
            Some("string") => PrimitiveType::String,
            _ => PrimitiveType::Binary,
        },
        (_, Some(PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs)) => PrimitiveType::Long,
        (_, Some(PrimitiveType::Uuid)) => PrimitiveType::Fixed(16),
        // Values written before a promotion have fewer bytes.
        (_, Some(&PrimitiveType::Decimal { precision, scale })) => {
            let fits = |digits: &u32| Type::decimal_required_bytes(*digits).is_ok_and(|bytes| avro["size"] == bytes);
            PrimitiveType::Decimal { precision: (1..=precision).rfind(fits).unwrap_or(precision), scale }
        }
        _ => return result.clone(),
    };
    kind.into()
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

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::DataInvalid, message)
}
