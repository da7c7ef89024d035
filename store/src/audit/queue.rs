//! Records of what changes nothing, such as logins and refusals. Nobody waits for them.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::spool::Spool;
use super::{Event, EventKind};
use crate::Store;

const QUEUE_EVENTS: usize = 16_384;
const BATCH_EVENTS: usize = 1_024;
const RETRY_AFTER: Duration = Duration::from_millis(500);
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct AuditLog {
    queue: mpsc::Sender<Message>,
    dropped: Arc<AtomicU64>,
}

enum Message {
    Event(Box<Event>),
    Flush(oneshot::Sender<()>),
}

impl AuditLog {
    /// Spawns the writer, which ends after the last clone is dropped.
    pub fn start(store: Store, spool: PathBuf) -> Self {
        metrics::describe_gauge!("icepilot_audit_spooled", "Audit records that wait on disk for the store");
        metrics::describe_counter!("icepilot_audit_dropped_total", "Audit records that found no room");
        count_dropped(&AtomicU64::default(), 0);
        let ((queue, messages), dropped) = (mpsc::channel(QUEUE_EVENTS), Arc::<AtomicU64>::default());
        let spool = Spool::open(spool, store.key.clone());
        tokio::spawn(write_until_closed(store, spool, messages, dropped.clone()));
        Self { queue, dropped }
    }

    /// Events wait in the spool while the store fails. Those that find no room are counted in a record of their own.
    pub fn record(&self, event: Event) {
        if self.queue.try_send(Message::Event(event.into())).is_err() {
            count_dropped(&self.dropped, 1);
        }
    }

    /// Returns once all that was recorded before it is written, or soon if the store fails.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            let _ = tokio::time::timeout(FLUSH_DEADLINE, flushed).await;
        }
    }
}

async fn write_until_closed(
    store: Store,
    mut spool: Spool,
    mut queue: mpsc::Receiver<Message>,
    dropped: Arc<AtomicU64>,
) {
    let mut messages = Vec::new();
    loop {
        tokio::select! {
            received = queue.recv_many(&mut messages, BATCH_EVENTS) => if received == 0 { return },
            () = tokio::time::sleep(RETRY_AFTER), if !spool.events().is_empty() => {}
        }
        let (mut events, mut waiters) = (Vec::new(), Vec::new());
        for message in messages.drain(..) {
            match message {
                Message::Event(event) => events.push(*event),
                Message::Flush(done) => waiters.push(done),
            }
        }
        if let count @ 1.. = dropped.swap(0, Ordering::Relaxed) {
            events.push(Event::new(EventKind::Gap, format!("{count} logins, refusals or warnings were not recorded")));
        }
        if !(empty(&mut spool, &store).await && write(&store, &events).await) {
            count_dropped(&dropped, spool.add(events) as u64);
        }
        for done in waiters {
            // Its caller may have stopped waiting.
            let _ = done.send(());
        }
    }
}

/// Says whether all of it is in the chain.
async fn empty(spool: &mut Spool, store: &Store) -> bool {
    let mut written = 0;
    while let Some(batch) = spool.events()[written..].chunks(BATCH_EVENTS).next()
        && write(store, batch).await
    {
        written += batch.len();
    }
    if written > 0 {
        spool.forget(written);
    }
    spool.events().is_empty()
}

async fn write(store: &Store, events: &[Event]) -> bool {
    let warn = |error: &_| tracing::warn!(%error, "could not write to the audit chain, and will try again");
    events.is_empty() || (!store.is_down() && store.audit(events).await.inspect_err(warn).is_ok())
}

fn count_dropped(dropped: &AtomicU64, count: u64) {
    dropped.fetch_add(count, Ordering::Relaxed);
    metrics::counter!("icepilot_audit_dropped_total").increment(count);
}
