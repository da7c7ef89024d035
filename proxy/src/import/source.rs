//! A surveyed file of any format.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

use super::files;
use super::input::Input;
use super::options::Options;
use super::parquet::ParquetFile;
use super::problem::{self, in_file};
use super::shape::Shape;
use super::text::{Constant, TextFile};
use crate::progress::Progress;

pub struct Source {
    pub input: Input,
    contents: Contents,
    /// From the names of its folders. They follow the file's own columns.
    constants: Vec<Constant>,
    options: Arc<Options>,
}

enum Contents {
    Parquet(ParquetFile),
    Text(TextFile),
}

/// The table's column that one of a file's columns fills.
pub struct Target {
    pub data_type: DataType,
    pub is_required: bool,
    pub default: Option<ScalarValue>,
}

/// Takes a number of rows, and an array of them for each of the file's columns.
pub type Sink<'a> = &'a mut dyn FnMut(usize, Vec<ArrayRef>) -> anyhow::Result<()>;

pub fn survey(arguments: &[PathBuf], options: Options) -> anyhow::Result<Vec<Source>> {
    let options = Arc::new(options);
    let inputs =
        files::expand(arguments)?.into_iter().map(|path| Input::at(&path).map_err(|error| in_file(&path, error)));
    let inputs = inputs.collect::<anyhow::Result<Vec<_>>>()?;
    let text_bytes: u64 = inputs.iter().filter(|input| !input.is_parquet).map(|input| input.bytes).sum();
    // One pass finds the encoding, and one the types.
    let progress = Progress::start("finding the column types", 2 * text_bytes);
    let sources = inputs.into_iter().map(|input| Source::survey(input, options.clone(), &progress));
    let sources = sources.collect::<anyhow::Result<Vec<_>>>()?;
    for (flag, path) in options.typed_columns() {
        let is_known = sources.iter().any(|source| source.has_text_at(path));
        ensure!(is_known, "{flag} names \"{path}\", but no CSV or JSON file has such a column");
    }
    Ok(sources)
}

impl Source {
    fn survey(input: Input, options: Arc<Options>, progress: &Progress) -> anyhow::Result<Self> {
        let contents = if input.is_parquet {
            ParquetFile::survey(&input, &options).map(Contents::Parquet)
        } else {
            TextFile::survey(&input, &options, progress).map(Contents::Text)
        };
        let contents = contents.map_err(|error| in_file(&input.path, error))?;
        let mut source = Self { input, contents, constants: Vec::new(), options };
        for (name, value) in files::folder_values(&source.input.path).into_iter().rev() {
            if !source.options.skips(&name) && super::names::find(&name, &source.column_names()).is_none() {
                source.constants.insert(0, Constant::new(&name, value, &source.options));
            }
        }
        Ok(source)
    }

    pub fn column_names(&self) -> Vec<&str> {
        let mut names = match &self.contents {
            Contents::Parquet(file) => file.column_names(),
            Contents::Text(file) => file.column_names(),
        };
        names.extend(self.constants.iter().map(Constant::name));
        names
    }

    /// Whether a column that the file lacks is nothing to remark on.
    pub fn is_sparse(&self) -> bool {
        matches!(&self.contents, Contents::Text(file) if file.is_json())
    }

    fn has_text_at(&self, path: &str) -> bool {
        matches!(&self.contents, Contents::Text(file) if file.has_column_at(path))
            || self.constants.iter().any(|constant| constant.name() == path)
    }

    /// The struct of its columns, as a new table would have them.
    pub fn shape(&self) -> anyhow::Result<Shape> {
        let mut notes = Vec::new();
        let shapes = match &self.contents {
            Contents::Parquet(file) => file.shapes(&self.options),
            Contents::Text(file) => file.shapes(&mut notes),
        };
        let constants = self.constants.iter().map(|constant| constant.shape(&self.options));
        let shapes = shapes.and_then(|shapes| shapes.into_iter().map(Ok).chain(constants).collect());
        let shapes: Vec<_> = shapes.map_err(|error| self.blame(error))?;
        notes.iter().for_each(|note| self.note(note));
        Ok(Shape::Struct(self.column_names().into_iter().map(String::from).zip(shapes).collect()))
    }

    /// Fails if some column can't be read as its target, and tells of what reading will assume.
    pub fn check(&self, targets: &[Target]) -> anyhow::Result<()> {
        let own = &targets[..targets.len() - self.constants.len()];
        let notes = match &self.contents {
            Contents::Parquet(file) => file.check(own, &self.options).map(|()| Vec::new()),
            Contents::Text(file) => file.check(own, &self.options),
        };
        notes.map_err(|error| self.blame(error))?.iter().for_each(|note| self.note(note));
        Ok(())
    }

    /// Delivers each column in its target's type, or fails at the first value that would change.
    pub fn read(&self, targets: &[Target], progress: &Progress, sink: Sink) -> anyhow::Result<()> {
        let (own, others) = targets.split_at(targets.len() - self.constants.len());
        let mut complete = |rows, mut arrays: Vec<ArrayRef>| {
            for (constant, target) in self.constants.iter().zip(others) {
                arrays.push(constant.value(target, &self.options)?.to_array_of_size(rows)?);
            }
            sink(rows, arrays)
        };
        let outcome = match &self.contents {
            Contents::Parquet(file) => file.read(&self.input, own, &self.options, progress, &mut complete),
            Contents::Text(file) => file.read(&self.input, own, &self.options, progress, &mut complete),
        };
        outcome.map_err(|error| self.blame(error))
    }

    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        in_file(&self.input.path, error)
    }

    pub fn note(&self, note: impl Display) {
        problem::note(&self.input.path, note);
    }
}
