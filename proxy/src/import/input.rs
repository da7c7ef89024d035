//! A file to import, known by its first bytes rather than its name.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::read::MultiGzDecoder;

use crate::progress::Progress;

pub const STANDARD_INPUT: &str = "-";

pub struct Input {
    pub path: PathBuf,
    pub bytes: u64,
    pub is_parquet: bool,
    is_gzipped: bool,
    /// Stands in for what can't be read twice or out of order. It has no name, so it can't be left behind.
    copy: Option<File>,
}

/// Formats that would otherwise be taken for badly formed CSV, each with the offset of its mark.
const FOREIGN: [(usize, &[u8], &str); 14] = [
    (0, b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (0, b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (0, b"\xfd7zXZ", "compressed with xz"),
    (4, b"1AY&SY", "compressed with bzip2"),
    (257, b"ustar", "a tar archive"),
    (0, b"Obj\x01", "an Avro file"),
    (0, b"ARROW1", "an Arrow file"),
    (0, b"PARE\x15", "an encrypted Parquet file"),
    (0, b"%PDF-", "a PDF document"),
    (0, b"<?xml", "XML"),
    (0, b"<!doctype", "a web page"),
    (0, b"<html", "a web page"),
    (0, b"\xff\xfe\0\0", "in UTF-32"),
];

impl Input {
    pub fn at(path: &Path) -> anyhow::Result<Self> {
        let mut input = Self { path: path.into(), bytes: 0, is_parquet: false, is_gzipped: false, copy: None };
        if path == STANDARD_INPUT {
            input.path = "standard input".into();
            input.copy = Some(copy_of(io::stdin().lock())?);
        } else if !path.is_file() {
            ensure!(!matches!(path.try_exists(), Ok(false)), "the file does not exist");
            input.copy = Some(copy_of(input.file()?)?);
        }
        input.is_gzipped = input.start()?.starts_with(b"\x1f\x8b");
        let start = input.start()?;
        ensure!(!start.is_empty(), "the file is empty");
        let has = |offset, mark: &[u8]| {
            start.get(offset..offset + mark.len()).is_some_and(|at| at.eq_ignore_ascii_case(mark))
        };
        if let Some((.., kind)) = FOREIGN.iter().find(|(offset, mark, _)| has(*offset, mark)) {
            bail!("the file is {kind}; import reads CSV, TSV, JSON and Parquet, gzipped or not");
        }
        // A header may start with those letters, but isn't followed by Thrift.
        input.is_parquet = start.starts_with(b"PAR1") && start.iter().any(|byte| *byte < b'\t');
        ensure!(input.is_parquet || extension(path) != "parquet", "the file does not start as a Parquet file does");
        if input.is_parquet && input.is_gzipped {
            input.copy = Some(copy_of(input.open(&Progress::hidden())?)?);
            input.is_gzipped = false;
        }
        input.bytes = input.file()?.metadata()?.len();
        Ok(input)
    }

    /// The bytes as they are stored, from the start. Only the one opened last may be read.
    pub fn file(&self) -> anyhow::Result<File> {
        let Some(copy) = &self.copy else { return File::open(&self.path).context("could not open the file") };
        let mut file = copy.try_clone()?;
        file.rewind()?;
        Ok(file)
    }

    /// The contents, inflated if need be. Progress counts the stored bytes.
    pub fn open(&self, progress: &Progress) -> anyhow::Result<Box<dyn Read>> {
        let file = Counted { file: self.file()?, progress: progress.clone() };
        Ok(if self.is_gzipped { Box::new(Inflated(MultiGzDecoder::new(file))) } else { Box::new(file) })
    }

    fn start(&self) -> anyhow::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.open(&Progress::hidden())?.take(512).read_to_end(&mut start)?;
        Ok(start)
    }
}

/// In lower case, and without `.gz`.
pub fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').map_or("", |(_, extension)| extension).into()
}

fn copy_of(mut contents: impl Read) -> anyhow::Result<File> {
    let failure = || format!("could not copy it to {}; TMPDIR names another folder", std::env::temp_dir().display());
    let mut copy = tempfile::tempfile().with_context(failure)?;
    io::copy(&mut contents, &mut copy).with_context(failure)?;
    Ok(copy)
}

struct Counted {
    file: File,
    progress: Progress,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|count| self.progress.advance(*count as u64))
    }
}

struct Inflated(MultiGzDecoder<Counted>);

impl Read for Inflated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| io::Error::other(format!("the gzip file is truncated or corrupt: {cause}")))
    }
}
