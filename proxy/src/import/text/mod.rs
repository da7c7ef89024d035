//! What CSV and JSON have in common. A survey reads the whole file to find its types, and a second reading converts it.

mod batches;
mod builder;
mod cells;
mod column;
mod constant;
mod encoding;
mod fit;
mod inference;
mod number;
mod profile;
mod reader;
mod time;
mod value;

use anyhow::ensure;
use encoding_rs::Encoding;

use super::csv;
use super::input::{Input, extension};
use super::json::{self, Parser};
use super::options::{Options, TextFormat};
use super::shape::Shape;
use super::source::{Sink, Target};
use crate::progress::Progress;
pub use batches::Batches;
use builder::Builder;
pub use column::{Column, Entry, Members};
pub use constant::Constant;
use inference::Evidence;
pub use reader::{Cell, Origin};
pub use value::{Kind, is_typed};

pub struct TextFile {
    encoding: &'static Encoding,
    syntax: Syntax,
    survey: Survey,
    evidence: Evidence,
}

enum Syntax {
    Csv(csv::Plan),
    Json,
}

pub struct Survey {
    pub columns: Vec<Column>,
    pub rows: u64,
    /// What was assumed.
    pub notes: Vec<String>,
}

impl TextFile {
    pub fn survey(input: &Input, options: &Options, progress: &Progress) -> anyhow::Result<Self> {
        let (encoding, note) = match options.encoding {
            Some(encoding) => (encoding, None),
            None => encoding::detect(input.open(progress)?)?,
        };
        let text = |progress: &Progress| input.open(progress).map(|bytes| encoding::decode(bytes, encoding));
        let (extension, quietly) = (extension(&input.path), Progress::hidden());
        let is_json = match options.format {
            Some(format) => format == TextFormat::Json,
            None if ["json", "jsonl", "ndjson"].contains(&extension.as_str()) => true,
            None => Parser::new(text(&quietly)?, encoding).starts_with_rows(),
        };
        let (mut survey, syntax) = if is_json {
            (json::survey(Parser::new(text(progress)?, encoding), options)?, Syntax::Json)
        } else {
            let layout = csv::sniff(text(&quietly)?, encoding, &extension, options)?;
            let (survey, plan) = csv::survey(text(progress)?, layout, options)?;
            (survey, Syntax::Csv(plan))
        };
        survey.notes.extend(note);
        let has_commas_between = !matches!(&syntax, Syntax::Csv(plan) if plan.layout.dialect.delimiter != b',');
        let evidence = Evidence::of(&survey.columns, has_commas_between, options);
        Ok(Self { encoding, syntax, survey, evidence })
    }

    pub fn is_json(&self) -> bool {
        matches!(self.syntax, Syntax::Json)
    }

    pub fn column_names(&self) -> Vec<&str> {
        self.survey.columns.iter().map(|column| column.name.as_str()).collect()
    }

    pub fn has_column_at(&self, path: &str) -> bool {
        self.survey.columns.iter().flat_map(Column::and_nested).any(|column| column.path == path)
    }

    /// `notes` tell why a column is text when it might have been more.
    pub fn shapes(&self, notes: &mut Vec<String>) -> anyhow::Result<Vec<Shape>> {
        Ok(self.survey.columns.iter().map(|column| self.evidence.shape(column, notes)).collect::<Result<_, _>>()?)
    }

    /// Returns what reading the columns as `targets` assumes.
    pub fn check(&self, targets: &[Target], options: &Options) -> anyhow::Result<Vec<String>> {
        let mut notes = self.survey.notes.clone();
        self.builders(targets, options, &mut notes)?;
        Ok(notes)
    }

    pub fn read(
        &self,
        input: &Input,
        targets: &[Target],
        options: &Options,
        progress: &Progress,
        sink: Sink,
    ) -> anyhow::Result<()> {
        let mut batches = Batches::new(self.builders(targets, options, &mut Vec::new())?, targets, options, sink);
        let text = encoding::decode(input.open(progress)?, self.encoding);
        match &self.syntax {
            Syntax::Csv(plan) => csv::read(text, plan, options, &mut batches)?,
            Syntax::Json => json::read(Parser::new(text, self.encoding), &self.survey.columns, options, &mut batches)?,
        }
        ensure!(batches.finish()? == self.survey.rows, "the file changed during the import");
        Ok(())
    }

    fn builders(&self, targets: &[Target], options: &Options, notes: &mut Vec<String>) -> anyhow::Result<Vec<Builder>> {
        let columns = self.survey.columns.iter().zip(targets);
        columns
            .map(|(column, target)| Builder::new(column, &target.data_type, &self.evidence, options, notes))
            .collect()
    }
}
