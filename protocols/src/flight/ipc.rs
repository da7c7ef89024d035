//! Decoding a client's Arrow messages. Arrow's reader panics on a malformed header, so each is checked first.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BufferSpec, RecordBatch, layout};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, SchemaRef};
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::{self, Endianness, TimeUnit, Type, root_as_message};
use arrow_flight::FlightData;
use icepilot_types::QueryError;

use super::status::{malformed, unsupported};

/// Of one array. Without a limit, an array of NULLs could claim any length in a few bytes.
const MAX_VALUES: i64 = 1 << 26;

pub struct Reader {
    pub schema: SchemaRef,
    /// The type of each dictionary's values, by its id.
    dictionary_types: HashMap<i64, DataType>,
    dictionaries: HashMap<i64, ArrayRef>,
}

impl Reader {
    pub fn new(first: &FlightData) -> Result<Self, QueryError> {
        let schema = header(first)?.header_as_schema().ok_or_else(|| malformed("the data has no schema"))?;
        let fields = schema.fields().filter(|_| schema.endianness() == Endianness::Little);
        let mut dictionary_types = HashMap::new();
        for field in fields.ok_or_else(|| malformed("invalid Arrow schema"))? {
            check_field(field, &mut dictionary_types).ok_or_else(|| {
                unsupported(format_args!("the Arrow type of column \"{}\"", field.name().unwrap_or_default()))
            })?;
        }
        Ok(Self { schema: Arc::new(fb_to_schema(schema)), dictionary_types, dictionaries: HashMap::new() })
    }

    /// `None` for a dictionary.
    pub fn read(&mut self, data: FlightData) -> Result<Option<RecordBatch>, QueryError> {
        let (message, body) = (header(&data)?, Buffer::from(data.data_body.clone()));
        let (schema, version) = (self.schema.clone(), message.version());
        if let Some(batch) = message.header_as_record_batch() {
            check_batch(batch, schema.fields().iter().map(|field| field.data_type()), body.len())?;
            let batch = read_record_batch(&body, batch, schema, &self.dictionaries, None, &version);
            return batch.map(Some).map_err(malformed);
        }
        let dictionary = message.header_as_dictionary_batch().ok_or_else(|| malformed("expected a record batch"))?;
        if dictionary.isDelta() {
            return Err(unsupported("a dictionary delta"));
        }
        let found = dictionary.data().zip(self.dictionary_types.get(&dictionary.id()));
        let (batch, data_type) = found.ok_or_else(|| malformed("unknown dictionary"))?;
        check_batch(batch, [data_type], body.len())?;
        read_dictionary(&body, dictionary, &schema, &mut self.dictionaries, &version).map(|()| None).map_err(malformed)
    }
}

fn header(data: &FlightData) -> Result<ipc::Message<'_>, QueryError> {
    root_as_message(&data.data_header).map_err(|_| malformed("invalid Arrow header"))
}

/// Passes the types that have a meaning in SQL. The verifier of headers has limited their depth.
fn check_field(field: ipc::Field, dictionary_types: &mut HashMap<i64, DataType>) -> Option<()> {
    let children: Vec<_> = field.children().into_iter().flatten().collect();
    children.iter().try_for_each(|child| check_field(*child, dictionary_types))?;
    let is_integer = |int: ipc::Int| matches!(int.bitWidth(), 8 | 16 | 32 | 64);
    let is_valid = match field.type_type() {
        Type::Null | Type::Bool => true,
        Type::Utf8 | Type::LargeUtf8 | Type::Utf8View | Type::Binary | Type::LargeBinary | Type::BinaryView => true,
        Type::FixedSizeBinary => field.type_as_fixed_size_binary()?.byteWidth() > 0,
        Type::Int => is_integer(field.type_as_int()?),
        Type::FloatingPoint => field.type_as_floating_point()?.precision().variant_name().is_some(),
        Type::Decimal => {
            let decimal = field.type_as_decimal()?;
            let (_, digits) =
                [(32, 9), (64, 18), (128, 38)].into_iter().find(|(bits, _)| *bits == decimal.bitWidth())?;
            (1..=digits).contains(&decimal.precision()) && (0..=decimal.precision()).contains(&decimal.scale())
        }
        Type::Date => field.type_as_date()?.unit().variant_name().is_some(),
        Type::Time => {
            let time = field.type_as_time()?;
            matches!(
                (time.bitWidth(), time.unit()),
                (32, TimeUnit::SECOND | TimeUnit::MILLISECOND) | (64, TimeUnit::MICROSECOND | TimeUnit::NANOSECOND)
            )
        }
        Type::Timestamp => field.type_as_timestamp()?.unit().variant_name().is_some(),
        Type::Duration => field.type_as_duration()?.unit().variant_name().is_some(),
        Type::Interval => field.type_as_interval()?.unit().variant_name().is_some(),
        Type::List | Type::LargeList => children.len() == 1,
        Type::Struct_ => true,
        Type::Map => {
            let [entries] = children[..] else { return None };
            field.type_as_map()?;
            matches!(Field::from(entries).data_type(), DataType::Struct(pair) if pair.len() == 2)
        }
        _ => false,
    };
    if !is_valid {
        return None;
    }
    let Some(dictionary) = field.dictionary() else { return Some(()) };
    dictionary.indexType().filter(|index| is_integer(*index) && children.is_empty())?;
    let DataType::Dictionary(_, values) = Field::from(field).data_type().clone() else { return None };
    (*dictionary_types.entry(dictionary.id()).or_insert_with(|| (*values).clone()) == *values).then_some(())
}

fn check_batch<'a>(
    batch: ipc::RecordBatch,
    types: impl IntoIterator<Item = &'a DataType>,
    body_bytes: usize,
) -> Result<(), QueryError> {
    // Its size would be the client's to choose.
    if batch.compression().is_some() {
        return Err(unsupported("a compressed record batch"));
    }
    let length = |buffer: &ipc::Buffer| {
        let (offset, length) = (usize::try_from(buffer.offset()).ok()?, usize::try_from(buffer.length()).ok()?);
        (offset.checked_add(length)? <= body_bytes).then_some(length)
    };
    let mut parts = Parts {
        nodes: &mut batch.nodes().into_iter().flatten().copied(),
        buffers: &mut batch.buffers().into_iter().flatten().map_while(length),
        variadic_counts: &mut batch.variadicBufferCounts().into_iter().flatten(),
    };
    let is_valid = (0..=MAX_VALUES).contains(&batch.length())
        && types.into_iter().try_for_each(|data_type| parts.check_array(data_type)).is_some()
        && parts.variadic_counts.next().is_none();
    if is_valid { Ok(()) } else { Err(malformed("a record batch does not fit its schema or its body")) }
}

/// What a batch's header lists, for all its arrays in order.
struct Parts<'a> {
    nodes: &'a mut dyn Iterator<Item = ipc::FieldNode>,
    /// Their lengths, up to the first that is outside the body.
    buffers: &'a mut dyn Iterator<Item = usize>,
    variadic_counts: &'a mut dyn Iterator<Item = i64>,
}

impl Parts<'_> {
    fn check_array(&mut self, data_type: &DataType) -> Option<()> {
        let node = self.nodes.next().filter(|node| node.length() <= MAX_VALUES)?;
        let node = Some(node).filter(|node| (0..=node.length()).contains(&node.null_count()))?;
        let layout = layout(data_type);
        if layout.can_contain_null_mask {
            self.buffers.next().filter(|bytes| node.null_count() == 0 || bytes * 8 >= node.length() as usize)?;
        }
        for spec in &layout.buffers {
            self.buffers.next().filter(|bytes| match spec {
                BufferSpec::FixedWidth { alignment, .. } => {
                    data_type.is_primitive() || bytes.is_multiple_of(*alignment)
                }
                _ => true,
            })?;
        }
        if layout.variadic {
            let count = usize::try_from(self.variadic_counts.next()?).ok()?;
            (0..count).try_for_each(|_| self.buffers.next().map(drop))?;
        }
        match data_type {
            DataType::List(child) | DataType::LargeList(child) | DataType::Map(child, _) => {
                self.check_array(child.data_type())
            }
            DataType::Struct(members) => members.iter().try_for_each(|member| self.check_array(member.data_type())),
            _ => Some(()),
        }
    }
}
