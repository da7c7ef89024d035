//! A group's limit on running queries, and the queue before it.
//!
//! Users take turns, and each user's queries go in order of arrival. So a user with a thousand waiting queries delays
//! another by one, and can't fill the queue against them either.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use icepilot_types::{QueryError, SqlState};
use metrics::{Gauge, counter, gauge, histogram};
use parking_lot::Mutex;
use tokio::sync::oneshot;

const RUNNING: &str = "icepilot_group_running";
const WAITING: &str = "icepilot_queue_waiting";
const REFUSED: &str = "icepilot_queue_refused_total";
const WAIT: &str = "icepilot_queue_wait_seconds";

#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    pub max_concurrent: Option<NonZeroUsize>,
    pub max_queued: usize,
    pub timeout: Duration,
}

pub struct Queue {
    group: String,
    state: Mutex<State>,
    running: Gauge,
    waiting: Gauge,
}

struct State {
    limits: QueueLimits,
    running: usize,
    /// The next turn is the first line's. None is empty.
    lines: VecDeque<Line>,
    tickets: u64,
}

struct Line {
    user: String,
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    ticket: u64,
    /// It has sent rows, so it is neither counted against the bound nor turned away.
    is_resuming: bool,
    /// Dropped unsent, it turns the query away.
    grant: oneshot::Sender<()>,
}

/// A query's place among those that its group may run at once. The default one is under no limit.
#[derive(Default)]
pub struct Slot<'a>(Option<Ticket<'a>>);

/// Dropping it leaves the queue, or frees the slot if it has been granted one.
struct Ticket<'a> {
    queue: &'a Queue,
    user: &'a str,
    number: u64,
    grant: oneshot::Receiver<()>,
    is_granted: bool,
}

impl Queue {
    pub fn new(group: &str, limits: QueueLimits) -> Self {
        metrics::describe_gauge!(RUNNING, "Queries that hold one of their group's slots");
        metrics::describe_gauge!(WAITING, "Queries that wait for a slot, by group");
        metrics::describe_counter!(REFUSED, "Queries that a queue turned away, by group and reason");
        metrics::describe_histogram!(WAIT, "From a query's arrival in the queue to its slot, by group");
        let gauge = |name: &'static str| gauge!(name, "group" => group.to_owned());
        let state = Mutex::new(State { limits, running: 0, lines: VecDeque::new(), tickets: 0 });
        Self { group: group.into(), state, running: gauge(RUNNING), waiting: gauge(WAITING) }
    }

    /// Queries that run go on, and count against the new limits.
    pub fn set_limits(&self, limits: QueueLimits) {
        let mut state = self.state.lock();
        state.limits = limits;
        self.admit(&mut state);
    }

    /// Waits until the group may run another query. It counts until the slot is dropped.
    pub async fn slot<'a>(&'a self, user: &'a str) -> Result<Slot<'a>, QueryError> {
        let (arrived, mut ticket) = (Instant::now(), self.join(user, false));
        let (group, QueueLimits { max_queued, timeout, .. }) = (&self.group, self.state.lock().limits);
        let (reason, error) = match tokio::time::timeout(timeout, ticket.wait()).await {
            Ok(true) => {
                histogram!(WAIT, "group" => group.clone()).record(arrived.elapsed());
                return Ok(Slot(Some(ticket)));
            }
            Ok(false) => {
                let message = format!("the queue of group \"{group}\" is full (max_queued = {max_queued})");
                ("full", SqlState::InsufficientResources.error(message))
            }
            Err(_) => {
                let message = format!("canceling statement after {timeout:?} in the queue of group \"{group}\"");
                ("timeout", SqlState::QueryCanceled.error(message))
            }
        };
        counter!(REFUSED, "group" => group.clone(), "reason" => reason).increment(1);
        Err(error.with_hint("The query did not start. Try again later, or send fewer queries at once."))
    }

    fn join<'a>(&'a self, user: &'a str, is_resuming: bool) -> Ticket<'a> {
        let (sender, grant) = oneshot::channel();
        let mut state = self.state.lock();
        state.tickets += 1;
        let number = state.tickets;
        let waiter = Waiter { ticket: number, is_resuming, grant: sender };
        match state.lines.iter().position(|line| line.user == user) {
            Some(place) => state.lines[place].waiters.push_back(waiter),
            None => state.lines.push_back(Line { user: user.into(), waiters: [waiter].into() }),
        }
        self.settle(&mut state);
        Ticket { queue: self, user, number, grant, is_granted: false }
    }

    /// After one query has come.
    fn settle(&self, state: &mut State) {
        self.admit(state);
        if state.lines.iter().flat_map(Line::unstarted).count() > state.limits.max_queued
            && let Some(ticket) = state.newest_of_longest_line()
        {
            state.remove(ticket);
            self.admit(state);
        }
    }

    fn admit(&self, state: &mut State) {
        while state.limits.max_concurrent.is_none_or(|limit| state.running < limit.get())
            && let Some(waiter) = state.next()
        {
            state.running += usize::from(waiter.grant.send(()).is_ok());
        }
        self.running.set(state.running as f64);
        self.waiting.set(state.lines.iter().map(|line| line.waiters.len()).sum::<usize>() as f64);
    }
}

impl State {
    fn next(&mut self) -> Option<Waiter> {
        let mut line = self.lines.pop_front()?;
        let waiter = line.waiters.pop_front();
        if !line.waiters.is_empty() {
            self.lines.push_back(line);
        }
        waiter
    }

    fn newest_of_longest_line(&self) -> Option<u64> {
        self.lines.iter().map(|line| (line.unstarted().count(), line.unstarted().max())).max()?.1
    }

    fn remove(&mut self, ticket: u64) {
        self.lines.retain_mut(|line| {
            line.waiters.retain(|waiter| waiter.ticket != ticket);
            !line.waiters.is_empty()
        });
    }
}

impl Line {
    fn unstarted(&self) -> impl Iterator<Item = u64> {
        self.waiters.iter().filter(|waiter| !waiter.is_resuming).map(|waiter| waiter.ticket)
    }
}

impl Slot<'_> {
    /// Lets another query run during a wait for the client, whose next query may be the one that it waits for.
    pub async fn yield_during<T>(&mut self, wait: impl Future<Output = T>) -> T {
        let place = self.0.take().map(|ticket| (ticket.queue, ticket.user));
        let outcome = wait.await;
        if let Some((queue, user)) = place {
            self.0.insert(queue.join(user, true)).wait().await;
        }
        outcome
    }
}

impl Ticket<'_> {
    /// Whether it was granted a slot.
    async fn wait(&mut self) -> bool {
        self.is_granted = (&mut self.grant).await.is_ok();
        self.is_granted
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        // Grants are sent under the lock, so none can arrive unseen.
        let mut state = self.queue.state.lock();
        if self.is_granted || self.grant.try_recv().is_ok() {
            state.running -= 1;
        } else {
            state.remove(self.number);
        }
        self.queue.admit(&mut state);
    }
}
