//! What a survey has seen of a column: its cells, and the objects or arrays that it holds.

use std::collections::HashMap;

use super::profile::Profile;
use super::reader::{Cell, Declared, Origin, Reader};
use crate::import::json::{Member, Node};
use crate::import::names;
use crate::import::options::Options;
use crate::import::problem::AtLine;

/// An object with more keys than this uses them as data, and keeping track of them would take memory without bound.
pub const MAX_MEMBERS: usize = 1000;

/// What a row holds for a column.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    /// The row lacks the key.
    Absent,
    Null,
    Cell(Cell<'a>),
    /// An object or an array.
    Nested(&'a Node),
}

impl<'a> Entry<'a> {
    pub fn of_json(node: &'a Node, options: &Options) -> Self {
        match node {
            Node::Null => Self::Null,
            Node::Literal(text) | Node::String(text) if options.null.contains(text) => Self::Null,
            Node::Literal(text) => Self::Cell(Cell { text, origin: Origin::Literal }),
            Node::String(text) => Self::Cell(Cell { text, origin: Origin::String }),
            Node::Array(_) | Node::Object(_) => Self::Nested(node),
        }
    }
}

pub struct Column {
    pub name: String,
    /// What flags and messages call it.
    pub path: String,
    pub(super) reader: Reader,
    pub(super) profile: Profile,
    pub(super) nested: Nested,
}

pub(super) enum Nested {
    Nothing,
    Objects(Members),
    Arrays(Box<Column>),
    /// From this line on, it has held more than one of cells, objects and arrays.
    Mixed(u64),
    /// Objects with too many keys.
    Crowded,
}

impl Column {
    pub fn new(parent: &str, name: &str, options: &Options) -> Self {
        Self { name: name.into(), ..Self::at(names::member(parent, name), options) }
    }

    pub(super) fn at(path: String, options: &Options) -> Self {
        let reader = Reader::of(&path, options);
        Self { name: String::new(), path, reader, profile: Profile::default(), nested: Nested::Nothing }
    }

    pub fn add(&mut self, entry: Entry, line: u64, options: &Options) -> Result<(), AtLine> {
        match entry {
            Entry::Absent | Entry::Null => {}
            Entry::Cell(cell) => self.add_cell(cell, line),
            Entry::Nested(_) if matches!(self.reader.declared, Declared::Text) => {}
            Entry::Nested(node) => self.add_nested(node, line, options)?,
        }
        Ok(())
    }

    pub(super) fn add_cell(&mut self, cell: Cell, line: u64) {
        self.profile.add(cell, line, &self.reader);
        if matches!(self.nested, Nested::Objects(_) | Nested::Arrays(_)) && self.has_cells() {
            self.nested = Nested::Mixed(line);
        }
    }

    fn add_nested(&mut self, node: &Node, line: u64, options: &Options) -> Result<(), AtLine> {
        if matches!(self.nested, Nested::Nothing) && !self.has_cells() {
            self.nested = match node {
                Node::Object(_) => Nested::Objects(Members::default()),
                _ => Nested::Arrays(Self::at(names::element(&self.path), options).into()),
            };
        }
        match (&mut self.nested, node) {
            (Nested::Objects(members), Node::Object(object)) => {
                members.add(&self.path, object, options)?;
                if members.len() > MAX_MEMBERS {
                    self.nested = Nested::Crowded;
                }
            }
            (Nested::Arrays(element), Node::Array(nodes)) => {
                nodes.iter().try_for_each(|node| element.add(Entry::of_json(node, options), line, options))?;
            }
            (Nested::Mixed(_) | Nested::Crowded, _) => {}
            _ => self.nested = Nested::Mixed(line),
        }
        Ok(())
    }

    /// Other than empty ones.
    pub fn has_cells(&self) -> bool {
        self.profile.values + self.profile.null_markers > 0
    }

    /// Whether the cell on that line alone keeps the column from having a type.
    pub fn is_typed_except_on(&self, line: u64) -> bool {
        let reading = self.profile.likelier_reading();
        reading.misfits == 1
            && self.profile.values > 1
            && reading.first_misfit.as_ref().is_some_and(|at| at.line == line)
    }

    /// Those directly inside it.
    pub(super) fn inner(&self) -> &[Self] {
        match &self.nested {
            Nested::Objects(members) => &members.columns,
            Nested::Arrays(element) => std::slice::from_ref(element),
            Nested::Nothing | Nested::Mixed(_) | Nested::Crowded => &[],
        }
    }

    pub(super) fn and_nested(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.inner().iter().flat_map(Self::and_nested)).collect()
    }
}

/// The keys of some objects, in the order in which they first appear.
#[derive(Default)]
pub struct Members {
    columns: Vec<Column>,
    /// By key: the column's position, and the last of `objects` that had it.
    seen: HashMap<String, (usize, u64)>,
    objects: u64,
}

impl Members {
    pub fn add(&mut self, parent: &str, object: &[Member], options: &Options) -> Result<(), AtLine> {
        self.objects += 1;
        for Member { key, line, value } in object {
            let position = match self.seen.get_mut(key) {
                Some((position, last)) if *last < self.objects => {
                    *last = self.objects;
                    *position
                }
                Some(_) => return Err(AtLine(*line, format!("the object has the key \"{key}\" twice"))),
                None if options.skips(&names::member(parent, key)) => continue,
                None => {
                    self.seen.insert(key.clone(), (self.columns.len(), self.objects));
                    self.columns.push(Column::new(parent, key, options));
                    self.columns.len() - 1
                }
            };
            self.columns[position].add(Entry::of_json(value, options), *line, options)?;
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.columns.len()
    }

    pub fn into_columns(self) -> Vec<Column> {
        self.columns
    }
}
