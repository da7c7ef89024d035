//! Rows set aside on the local disk, in a file without a name that goes when the write ends.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, SeekFrom};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

pub(super) struct Spill(Arc<Mutex<File>>);

/// Some rows in a [`Spill`].
pub(super) struct Chunk {
    file: Arc<Mutex<File>>,
    start: u64,
}

impl Spill {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(tempfile::tempfile()?))))
    }

    /// `batches` must not be empty.
    pub fn put(&self, batches: &[RecordBatch]) -> Result<Chunk, ArrowError> {
        let rows = concat_batches(batches[0].schema_ref(), batches)?;
        let mut file = self.0.lock();
        let start = file.seek(SeekFrom::End(0))?;
        let mut writer = StreamWriter::try_new(BufWriter::new(&mut *file), rows.schema_ref())?;
        writer.write(&rows)?;
        writer.finish()?;
        writer.flush()?;
        Ok(Chunk { file: self.0.clone(), start })
    }
}

impl Chunk {
    pub fn read(&self) -> Result<RecordBatch, ArrowError> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.start))?;
        let rows = StreamReader::try_new(BufReader::new(&mut *file), None)?.next();
        rows.ok_or_else(|| ArrowError::IpcError("a temporary file was cut short".into()))?
    }
}
