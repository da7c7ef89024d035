//! Rows that are kept to be read later or again: a few in memory, and the rest in a file that has no name.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use icepilot_types::{QueryError, SqlState};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;

const MEMORY_BYTES: usize = 64 << 10;
/// Files take a session's room in steps, which limits their number too.
const EXTENT_BYTES: u64 = 32 << 20;
const EXTENTS: usize = 128;

/// One session's room on disk.
#[derive(Clone)]
pub struct Room {
    folder: Arc<Path>,
    extents: Arc<Semaphore>,
}

pub struct Spool {
    room: Room,
    extents: Vec<OwnedSemaphorePermit>,
    /// Holds every piece until there is a file, and none from then on.
    memory: Vec<u8>,
    file: Option<File>,
    pieces: Vec<Piece>,
}

/// A batch, as an Arrow stream of its own.
struct Piece {
    first_row: u64,
    offset: u64,
    length: usize,
}

impl Room {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder: folder.into(), extents: Arc::new(Semaphore::new(EXTENTS)) }
    }

    pub fn spool(&self) -> Spool {
        Spool { room: self.clone(), extents: Vec::new(), memory: Vec::new(), file: None, pieces: Vec::new() }
    }

    fn extent(&self) -> Result<OwnedSemaphorePermit, QueryError> {
        self.extents.clone().try_acquire_owned().map_err(|_| {
            let gibibytes = (EXTENT_BYTES * EXTENTS as u64) >> 30;
            SqlState::ProgramLimitExceeded
                .error(format!("a session's cursors can keep at most {gibibytes} GiB of rows"))
                .with_hint("Close those that are no longer needed, or use neither SCROLL nor WITH HOLD.")
        })
    }

    fn create(&self) -> io::Result<File> {
        let path = self.folder.join(format!("cursor-{:032x}", rand::random::<u128>()));
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path).map(|()| file)
    }
}

impl Spool {
    /// `first_row` is the number of the batch's first row, counted from 0. Batches come in order.
    pub fn push(&mut self, first_row: u64, batch: &RecordBatch) -> Result<(), QueryError> {
        let bytes = encode(batch).map_err(failed)?;
        let offset = self.pieces.last().map_or(0, |last| last.offset + last.length as u64);
        if self.file.is_none() && self.memory.len() + bytes.len() <= MEMORY_BYTES {
            self.memory.extend_from_slice(&bytes);
        } else {
            while self.extents.len() as u64 * EXTENT_BYTES < offset + bytes.len() as u64 {
                self.extents.push(self.room.extent()?);
            }
            block_in_place(|| self.file()?.write_all_at(&bytes, offset)).map_err(failed)?;
        }
        self.pieces.push(Piece { first_row, offset, length: bytes.len() });
        Ok(())
    }

    /// The batch that holds `row`, with the number of its first row.
    pub fn get(&self, row: u64) -> Result<(u64, RecordBatch), QueryError> {
        let before = &self.pieces[..self.pieces.partition_point(|piece| piece.first_row <= row)];
        let &Piece { first_row, offset, length } = before.last().ok_or_else(|| failed("the row was not kept"))?;
        let mut bytes = vec![0; length];
        match &self.file {
            Some(file) => block_in_place(|| file.read_exact_at(&mut bytes, offset)).map_err(failed)?,
            None => bytes.copy_from_slice(&self.memory[offset as usize..][..length]),
        }
        let batch = StreamReader::try_new(&bytes[..], None).map_err(failed)?.next();
        Ok((first_row, batch.ok_or_else(|| failed("a piece is empty"))?.map_err(failed)?))
    }

    fn file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => self.room.create()?,
        };
        file.write_all_at(&std::mem::take(&mut self.memory), 0)?;
        Ok(self.file.insert(file))
    }
}

fn encode(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}

fn failed(cause: impl std::fmt::Display) -> QueryError {
    tracing::error!(%cause, "could not keep a cursor's rows");
    SqlState::IoError.error("could not keep the cursor's rows").with_hint("The server's log has the cause.")
}
