//! A surveyed file of either format, and errors that say where in it they arose.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::csv::{self, CsvFile};
use super::input::{Format, Input};
use super::parquet::ParquetFile;
use crate::progress::Progress;
use crate::report;

pub struct Source {
    pub input: Input,
    pub contents: Contents,
}

pub enum Contents {
    Parquet(ParquetFile),
    Csv(CsvFile),
}

/// Takes a number of rows, and an array of them for each of the file's columns.
pub type Sink<'a> = &'a mut dyn FnMut(usize, Vec<ArrayRef>) -> anyhow::Result<()>;

/// A problem at a line of the file being read.
#[derive(Debug)]
pub struct AtLine(pub u64, pub String);

impl Display for AtLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0, self.1)
    }
}

impl std::error::Error for AtLine {}

pub fn survey(paths: &[PathBuf], options: &csv::Options) -> anyhow::Result<Vec<Source>> {
    let mut seen = HashSet::new();
    let mut input = |path: &Path| {
        let input = Input::at(path)?;
        ensure!(seen.insert(path.canonicalize()?), "the file is named twice, which would double its rows");
        Ok(input)
    };
    let inputs = paths.iter().map(|path| input(path).map_err(|error| in_file(path, error)));
    let inputs = inputs.collect::<anyhow::Result<Vec<_>>>()?;
    let text_bytes: u64 = inputs.iter().filter(|input| input.format != Format::Parquet).map(|input| input.bytes).sum();
    // One pass finds the encoding, and one the types.
    let progress = Progress::start("finding the column types", 2 * text_bytes);
    let source = |input: Input| {
        let contents = match input.format {
            Format::Parquet => ParquetFile::survey(&input).map(Contents::Parquet),
            Format::Text | Format::GzippedText => CsvFile::survey(&input, options, &progress).map(Contents::Csv),
        };
        Ok(Source { contents: contents.map_err(|error| in_file(&input.path, error))?, input })
    };
    inputs.into_iter().map(source).collect()
}

impl Source {
    pub fn column_names(&self) -> Vec<&str> {
        match &self.contents {
            Contents::Parquet(file) => file.schema().fields().iter().map(|field| field.name().as_str()).collect(),
            Contents::Csv(file) => file.column_names(),
        }
    }

    /// Delivers each column in its type in `targets`, or fails at the first value that would change.
    pub fn read(&self, targets: &[DataType], progress: &Progress, sink: Sink) -> anyhow::Result<()> {
        let outcome = match &self.contents {
            Contents::Parquet(file) => file.read(&self.input, targets, progress, sink),
            Contents::Csv(file) => file.read(&self.input, targets, progress, sink),
        };
        outcome.map_err(|error| self.blame(error))
    }

    /// Fails if some column can't be read as its type in `targets`, and tells of what reading will assume.
    pub fn check(&self, targets: &[DataType]) -> anyhow::Result<()> {
        match &self.contents {
            Contents::Parquet(file) => file.check(targets),
            Contents::Csv(file) => file.check(targets).map(|notes| notes.iter().for_each(|note| self.note(note))),
        }
    }

    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        in_file(&self.input.path, error)
    }

    pub fn note(&self, note: impl Display) {
        report::tell(format_args!("note: {}: {note}", self.input.path.display()));
    }
}

fn in_file(path: &Path, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<AtLine>() {
        Some(problem) => anyhow!("{}:{problem}", path.display()),
        None => anyhow!("{}: {}", path.display(), report::one_line(&error)),
    }
}
