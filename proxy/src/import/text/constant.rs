//! A column that has one value in all of a file's rows, because it comes from the name of a folder.

use anyhow::{anyhow, ensure};
use datafusion::common::ScalarValue;

use super::builder::Builder;
use super::column::{Column, Entry};
use super::inference::Evidence;
use super::reader::{Cell, Origin};
use crate::import::options::Options;
use crate::import::problem::AtLine;
use crate::import::shape::Shape;
use crate::import::source::Target;

pub struct Constant {
    column: Column,
    text: Option<String>,
}

impl Constant {
    pub fn new(name: &str, text: Option<String>, options: &Options) -> Self {
        let mut column = Column::new("", name, options);
        if let Some(text) = &text {
            column.add_cell(Cell { text, origin: Origin::Untyped }, 0);
        }
        Self { column, text }
    }

    pub fn name(&self) -> &str {
        &self.column.name
    }

    pub fn shape(&self, options: &Options) -> anyhow::Result<Shape> {
        Evidence::of(&[], true, options).shape(&self.column, &mut Vec::new()).map_err(in_folder_name)
    }

    pub fn value(&self, target: &Target, options: &Options) -> anyhow::Result<ScalarValue> {
        let evidence = Evidence::of(&[], true, options);
        let mut builder = Builder::new(&self.column, &target.data_type, &evidence, options, &mut Vec::new())?;
        let entry = self.text.as_ref().map_or(Entry::Null, |text| Entry::Cell(Cell { text, origin: Origin::Untyped }));
        let has_value = builder.push(entry, 0, options).map_err(in_folder_name)?;
        ensure!(has_value || !target.is_required, "its folder gives no \"{}\", which the table requires", self.name());
        Ok(ScalarValue::try_from_array(&builder.finish()?, 0)?)
    }
}

fn in_folder_name(AtLine(_, cause): AtLine) -> anyhow::Error {
    anyhow!("in the name of its folder, {cause}")
}
