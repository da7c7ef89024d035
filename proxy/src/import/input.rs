//! A file to import, known by its first bytes rather than its name.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::read::MultiGzDecoder;

use crate::progress::Progress;

pub struct Input {
    pub path: PathBuf,
    pub bytes: u64,
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Parquet,
    Text,
    GzippedText,
}

/// Formats that would otherwise be taken for badly formed CSV.
const FOREIGN: [(&[u8], &str); 7] = [
    (b"PK\x03\x04", "a zip archive or a spreadsheet"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"\xfd7zXZ", "compressed with xz"),
    (b"Obj\x01", "an Avro file"),
    (b"ARROW1", "an Arrow file"),
    (b"PARE\x15", "an encrypted Parquet file"),
];

impl Input {
    pub fn at(path: &Path) -> anyhow::Result<Self> {
        let metadata = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("the file does not exist"),
            metadata => metadata?,
        };
        ensure!(!metadata.is_dir(), "it is a folder; name the files in it");
        ensure!(metadata.is_file(), "it is a pipe or a device, but import reads its input twice; save it to a file");
        ensure!(metadata.len() > 0, "the file is empty");
        let mut start = Vec::new();
        File::open(path)?.take(8).read_to_end(&mut start)?;
        if let Some((_, kind)) = FOREIGN.iter().find(|(magic, _)| start.starts_with(magic)) {
            bail!("the file is {kind}; import reads Parquet, CSV and gzipped CSV");
        }
        let name = path.to_string_lossy().to_ascii_lowercase();
        let format = match name.trim_end_matches(".gz").rsplit('.').next() {
            _ if start.starts_with(b"PAR1") => Format::Parquet,
            Some("parquet") => bail!("the file does not start as a Parquet file does"),
            Some("json" | "jsonl" | "ndjson") => bail!("the file is JSON; import reads Parquet, CSV and gzipped CSV"),
            _ if start.starts_with(b"\x1f\x8b") => Format::GzippedText,
            _ => Format::Text,
        };
        Ok(Self { path: path.into(), bytes: metadata.len(), format })
    }

    /// The contents, inflated if need be. Progress counts the bytes on disk.
    pub fn open(&self, progress: &Progress) -> anyhow::Result<Box<dyn Read>> {
        let file = File::open(&self.path).context("could not open the file")?;
        let file = Counted { file, progress: progress.clone() };
        Ok(if self.format == Format::GzippedText {
            Box::new(Inflated(MultiGzDecoder::new(file)))
        } else {
            Box::new(file)
        })
    }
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
