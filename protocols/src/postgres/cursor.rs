//! A place in a query's rows, and the ways to move it: <https://www.postgresql.org/docs/15/sql-fetch.html>.

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use icepilot_types::{Direction, QueryError, SqlState, Zone};

use super::codec::{Failure, Output};
use super::request::Format;
use super::rows;
use super::spool::{Room, Spool};
use crate::Rows;

pub const ALL: u64 = u64::MAX;

/// No method is safe to cancel, except to drop the cursor.
pub struct Cursor {
    /// `None` once they have ended, so that the engine's resources don't last as long as the portal.
    rows: Option<Rows>,
    /// How many rows have come from the engine.
    pulled: u64,
    /// The batch that was last used, with the number of its first row, counted from 0.
    current: Option<(u64, RecordBatch)>,
    spool: Option<Spool>,
    scrolls: bool,
    /// 0 is before the first row, and one more than there are rows is after the last.
    position: u64,
}

/// Where fetched rows go.
pub enum Sink<'a> {
    Client { formats: &'a [Format], zone: Zone, output: &'a mut Output },
    Cursor(&'a mut Cursor),
    Nowhere,
}

impl Cursor {
    pub fn new(rows: Rows) -> Self {
        Self { rows: Some(rows), pulled: 0, current: None, spool: None, scrolls: false, position: 0 }
    }

    pub fn scrolling(rows: Rows, room: &Room) -> Self {
        Self { spool: Some(room.spool()), scrolls: true, ..Self::new(rows) }
    }

    /// To be filled as a [`Sink`].
    pub fn empty(room: &Room) -> Self {
        Self { rows: None, pulled: 0, current: None, spool: Some(room.spool()), scrolls: false, position: 0 }
    }

    /// Whether it holds nothing any more.
    pub fn is_spent(&self) -> bool {
        self.rows.is_none() && self.spool.is_none()
    }

    /// Runs the query to its end, and keeps the rows that can still be fetched.
    pub async fn detach(&mut self, room: &Room) -> Result<(), QueryError> {
        if self.spool.is_none() && self.rows.is_some() {
            let spool = self.spool.insert(room.spool());
            self.current.iter().try_for_each(|(first_row, batch)| spool.push(*first_row, batch))?;
        }
        while self.pull().await? {}
        Ok(())
    }

    /// Returns how many rows it gave.
    pub async fn fetch(&mut self, direction: Direction, sink: &mut Sink<'_>) -> Result<u64, Failure> {
        let nowhere = &mut Sink::Nowhere;
        match direction {
            Direction::Forward(0) | Direction::Backward(0) | Direction::Relative(0) => {
                let is_on_row = (1..=self.pulled).contains(&self.position);
                if !is_on_row || matches!(sink, Sink::Nowhere) {
                    return Ok(is_on_row.into());
                }
                self.backward(1, nowhere).await?;
                self.forward(1, sink).await
            }
            Direction::Forward(count) => self.forward(count, sink).await,
            Direction::Backward(count) => self.backward(count, sink).await,
            Direction::Absolute(0) if self.position == 0 => Ok(0),
            Direction::Absolute(0) => self.backward(ALL, nowhere).await.map(|_| 0),
            Direction::Absolute(row @ 1..) => {
                let before = row.unsigned_abs() - 1;
                match before.checked_sub(self.position) {
                    Some(ahead) => self.forward(ahead, nowhere).await?,
                    None => self.backward(self.position - before, nowhere).await?,
                };
                self.forward(1, sink).await
            }
            Direction::Absolute(row) => {
                self.check_scrolls()?;
                self.forward(ALL, nowhere).await?;
                self.backward(row.unsigned_abs() - 1, nowhere).await?;
                self.backward(1, sink).await
            }
            Direction::Relative(count @ 1..) => {
                self.forward(count.unsigned_abs() - 1, nowhere).await?;
                self.forward(1, sink).await
            }
            Direction::Relative(count) => {
                self.backward(count.unsigned_abs() - 1, nowhere).await?;
                self.backward(1, sink).await
            }
        }
    }

    pub async fn forward(&mut self, count: u64, sink: &mut Sink<'_>) -> Result<u64, Failure> {
        let mut given = 0;
        while given < count {
            let Some(batch) = self.rows_from(self.position, count - given).await? else {
                self.position = self.pulled + 1;
                break;
            };
            given += batch.num_rows() as u64;
            self.position += batch.num_rows() as u64;
            sink.take(batch).await?;
        }
        Ok(given)
    }

    async fn backward(&mut self, count: u64, sink: &mut Sink<'_>) -> Result<u64, Failure> {
        self.check_scrolls()?;
        let behind = self.position.saturating_sub(1);
        let given = count.min(behind);
        if !matches!(sink, Sink::Nowhere) {
            for row in (behind - given..behind).rev() {
                if let Some(batch) = self.rows_from(row, 1).await? {
                    sink.take(batch).await?;
                }
            }
        }
        self.position = self.position.saturating_sub(count);
        Ok(given)
    }

    fn check_scrolls(&self) -> Result<(), QueryError> {
        if self.scrolls {
            return Ok(());
        }
        Err(SqlState::ObjectNotInPrerequisiteState
            .error("cursor can only scan forward")
            .with_hint("Declare it with SCROLL option to enable backward scan."))
    }

    /// At least one row and at most `limit`, from `row` on, which is counted from 0.
    async fn rows_from(&mut self, row: u64, limit: u64) -> Result<Option<RecordBatch>, QueryError> {
        tokio::task::coop::consume_budget().await;
        loop {
            if let Some((first_row, batch)) = &self.current
                && let Some(skipped) = row.checked_sub(*first_row).filter(|&skipped| skipped < batch.num_rows() as u64)
            {
                let count = limit.min(batch.num_rows() as u64 - skipped);
                return Ok(Some(batch.slice(skipped as usize, count as usize)));
            }
            if let Some(spool) = self.spool.as_ref().filter(|_| row < self.pulled) {
                self.current = Some(spool.get(row)?);
            } else if !self.pull().await? {
                return Ok(None);
            }
        }
    }

    /// Whether the engine had another batch.
    async fn pull(&mut self) -> Result<bool, QueryError> {
        // Batches that are always ready would otherwise never let a cancel in.
        tokio::task::coop::consume_budget().await;
        let Some(rows) = &mut self.rows else { return Ok(false) };
        match rows.try_next().await? {
            Some(batch) => self.push(batch)?,
            None => (self.rows, self.current) = (None, None),
        }
        Ok(self.rows.is_some())
    }

    fn push(&mut self, batch: RecordBatch) -> Result<(), QueryError> {
        let (first_row, count) = (self.pulled, batch.num_rows() as u64);
        if count > 0 {
            self.spool.iter_mut().try_for_each(|spool| spool.push(first_row, &batch))?;
            (self.pulled, self.current) = (first_row + count, Some((first_row, batch)));
        }
        Ok(())
    }
}

impl Sink<'_> {
    async fn take(&mut self, batch: RecordBatch) -> Result<(), Failure> {
        match self {
            Self::Client { formats, zone, output } => rows::send(&batch, formats, zone, output).await,
            Self::Cursor(cursor) => Ok(cursor.push(batch)?),
            Self::Nowhere => Ok(()),
        }
    }
}
