//! Entries to arrays of any type. Objects fill structs and maps, and arrays fill lists.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;

use super::cells::CellBuilder;
use super::column::{Column, Entry, Nested};
use super::inference::Evidence;
use super::reader::{Cell, Origin};
use super::value::is_null_marker;
use crate::import::json::{Member, Node, Parser};
use crate::import::names::{self, type_name};
use crate::import::options::Options;
use crate::import::problem::{AtLine, shorten};

pub struct Builder {
    path: String,
    data_type: DataType,
    parts: Parts,
    /// Of a struct, a list or a map.
    nulls: NullBufferBuilder,
    /// Of a list or a map.
    lengths: Vec<usize>,
}

enum Parts {
    Cells(Box<CellBuilder>),
    Struct { fields: Fields, members: Vec<Builder>, positions: HashMap<String, usize> },
    List { field: FieldRef, elements: Box<Builder> },
    Map { entry: FieldRef, fields: Fields, keys: Box<Builder>, values: Box<Builder> },
}

impl Builder {
    /// `notes` tell what it will assume of the cells of `column`.
    pub fn new(
        column: &Column,
        data_type: &DataType,
        evidence: &Evidence,
        options: &Options,
        notes: &mut Vec<String>,
    ) -> anyhow::Result<Self> {
        let path = &column.path;
        let mut inner = |surveyed: Option<&Column>, path, data_type| {
            Self::new(surveyed.unwrap_or(&Column::at(path, options)), data_type, evidence, options, notes)
        };
        let parts = match (data_type, names::key_and_value(data_type)) {
            (DataType::Struct(fields), _) => {
                let known = names::of(fields);
                let mut surveyed = vec![None; fields.len()];
                for member in column.inner().iter().filter(|_| matches!(column.nested, Nested::Objects(_))) {
                    if let Some(position) = names::find(&member.name, &known) {
                        surveyed[position] = Some(member);
                    }
                }
                let members = fields.iter().zip(surveyed);
                let members =
                    members.map(|(field, seen)| inner(seen, names::member(path, field.name()), field.data_type()));
                let positions = known.iter().enumerate().map(|(position, name)| ((*name).into(), position)).collect();
                Parts::Struct { fields: fields.clone(), members: members.collect::<Result<_, _>>()?, positions }
            }
            (DataType::List(field), _) => {
                let surveyed = column.inner().first().filter(|_| matches!(column.nested, Nested::Arrays(_)));
                let elements = inner(surveyed, names::element(path), field.data_type())?.into();
                Parts::List { field: field.clone(), elements }
            }
            (DataType::Map(entry, _), Some((key, value))) => Parts::Map {
                entry: entry.clone(),
                fields: vec![key.clone(), value.clone()].into(),
                keys: inner(None, path.clone(), key.data_type())?.into(),
                values: inner(None, names::element(path), value.data_type())?.into(),
            },
            _ => Parts::Cells(CellBuilder::new(column, data_type, evidence, options, notes)?.into()),
        };
        let (path, data_type) = (path.clone(), data_type.clone());
        Ok(Self { path, data_type, parts, nulls: NullBufferBuilder::new(0), lengths: Vec::new() })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// Returns whether it took a value rather than a NULL.
    pub fn push(&mut self, entry: Entry, line: u64, options: &Options) -> Result<bool, AtLine> {
        let (path, data_type) = (&self.path, &self.data_type);
        let refuse = |text: &str, cause: &str| AtLine(line, format!("{text} in column \"{path}\" {cause}"));
        let misfit = |text: &str| refuse(text, &format!("does not fit {}", type_name(data_type)));
        let quoted = |cell: Cell| format!("\"{}\"", shorten(cell.text));
        let length = match (&mut self.parts, entry) {
            (Parts::Cells(cells), Entry::Absent | Entry::Null) => return cells.push(None).map_err(|_| misfit("NULL")),
            (Parts::Cells(cells), Entry::Cell(cell)) => {
                return cells.push(Some(cell)).map_err(|cause| refuse(&quoted(cell), &cause));
            }
            (Parts::Cells(cells), Entry::Nested(node)) => {
                let text = &node.to_string();
                return cells.push(Some(Cell { text, origin: Origin::String })).map_err(|_| misfit(&shorten(text)));
            }
            (_, Entry::Cell(cell)) if cell.text.trim().is_empty() || is_null_marker(cell.text.trim()) => {
                return self.push(Entry::Null, line, options);
            }
            // CSV has no spelling of its own for what is nested.
            (_, Entry::Cell(cell)) => match Parser::parse(cell.text, line) {
                Some(node @ (Node::Array(_) | Node::Object(_))) => {
                    return self.push(Entry::Nested(&node), line, options);
                }
                _ => return Err(refuse(&quoted(cell), &format!("is not JSON that fits {}", type_name(data_type)))),
            },
            (Parts::Struct { members, .. }, Entry::Absent | Entry::Null) => {
                members.iter_mut().try_for_each(|member| member.push(Entry::Null, line, options).map(drop))?;
                None
            }
            (_, Entry::Absent | Entry::Null) => None,
            (Parts::Struct { fields, members, positions }, Entry::Nested(Node::Object(object))) => {
                for (member, found) in members.iter_mut().zip(by_name(object, fields, positions, path, options)?) {
                    let entry = found.map_or(Entry::Null, |found| Entry::of_json(&found.value, options));
                    member.push(entry, found.map_or(line, |found| found.line), options)?;
                }
                Some(1)
            }
            (Parts::List { elements, .. }, Entry::Nested(Node::Array(nodes))) => {
                nodes
                    .iter()
                    .try_for_each(|node| elements.push(Entry::of_json(node, options), line, options).map(drop))?;
                Some(nodes.len())
            }
            (Parts::Map { keys, values, .. }, Entry::Nested(Node::Object(object))) => {
                let mut seen = std::collections::HashSet::new();
                for Member { key, line, value } in object {
                    let entry = Entry::Cell(Cell { text: key, origin: Origin::String });
                    if !seen.insert(key) || !keys.push(entry, *line, options)? {
                        return Err(refuse(&format!("the key \"{}\"", shorten(key)), "is repeated or NULL"));
                    }
                    values.push(Entry::of_json(value, options), *line, options)?;
                }
                Some(object.len())
            }
            (_, Entry::Nested(node)) => return Err(misfit(&shorten(&node.to_string()))),
        };
        self.nulls.append(length.is_some());
        self.lengths.push(length.unwrap_or(0));
        Ok(length.is_some())
    }

    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let (offsets, nulls) = (OffsetBuffer::from_lengths(self.lengths.drain(..)), self.nulls.finish());
        Ok(match &mut self.parts {
            Parts::Cells(cells) => cells.finish()?,
            Parts::Struct { fields, members, .. } => {
                let members = members.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields.clone(), members, nulls)?)
            }
            Parts::List { field, elements } => {
                Arc::new(ListArray::try_new(field.clone(), offsets, elements.finish()?, nulls)?)
            }
            Parts::Map { entry, fields, keys, values } => {
                let entries = StructArray::try_new(fields.clone(), vec![keys.finish()?, values.finish()?], None)?;
                Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?)
            }
        })
    }
}

/// The member of `object` for each of `fields`.
fn by_name<'a>(
    object: &'a [Member],
    fields: &Fields,
    positions: &HashMap<String, usize>,
    parent: &str,
    options: &Options,
) -> Result<Vec<Option<&'a Member>>, AtLine> {
    let mut found = vec![None; fields.len()];
    for member in object {
        let path = || names::member(parent, &member.key);
        if !options.skip_column.is_empty() && options.skips(&path()) {
            continue;
        }
        let position = positions.get(&member.key).copied().or_else(|| names::find(&member.key, &names::of(fields)));
        let position =
            position.ok_or_else(|| AtLine(member.line, names::unknown(&path(), parent, &names::of(fields))))?;
        if found[position].replace(member).is_some() {
            return Err(AtLine(member.line, format!("two keys stand for column \"{}\"", path())));
        }
    }
    Ok(found)
}
