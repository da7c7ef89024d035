//! Which errors are an engine's own, and the circuit breaker that keeps queries from an engine that is down.

use std::time::{Duration, Instant};

use icepilot_types::QueryError;

const FAILURES_TO_OPEN: u32 = 3;
/// An overloaded engine passes its probes, and needs a rest all the same.
const REST: Duration = Duration::from_secs(5);

/// A failure that another engine might not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Down or overloaded. Only this counts against the breaker: no query may take an engine from everyone else.
    Unavailable,
    OutOfMemory,
    Defect,
}

impl Fault {
    /// By the classes of <https://www.postgresql.org/docs/15/errcodes-appendix.html>.
    pub fn of(error: &QueryError) -> Option<Self> {
        match error.state.code() {
            "53100" | "53200" => Some(Self::OutOfMemory),
            "53000" | "53300" | "57P01" | "57P02" | "57P03" => Some(Self::Unavailable),
            code if code.starts_with("08") => Some(Self::Unavailable),
            "XX000" => Some(Self::Defect),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Circuit {
    #[default]
    Closed,
    /// The engine gets only the queries that no other can run.
    Open,
    /// It is routed to again, and one failure opens the circuit.
    HalfOpen,
}

#[derive(Clone, Debug, Default)]
pub struct Breaker {
    pub circuit: Circuit,
    /// Of queries and probes, since the last query that ended well.
    pub failures_in_a_row: u32,
    /// Why the engine was last unavailable.
    pub last_error: Option<String>,
    failed_at: Option<Instant>,
}

impl Breaker {
    pub(crate) fn query_succeeded(&mut self) {
        // One that began before the circuit opened says nothing of the engine now.
        if self.circuit != Circuit::Open {
            (self.circuit, self.failures_in_a_row) = (Circuit::Closed, 0);
        }
    }

    pub(crate) fn query_failed(&mut self, error: &QueryError, now: Instant) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        (self.last_error, self.failed_at) = (Some(error.message.clone()), Some(now));
        if self.failures_in_a_row >= FAILURES_TO_OPEN || self.circuit == Circuit::HalfOpen {
            self.circuit = Circuit::Open;
        }
    }

    pub(crate) fn probed(&mut self, outcome: &Result<(), QueryError>, now: Instant) {
        match (outcome, self.circuit) {
            (Err(error), _) => {
                self.query_failed(error, now);
                self.circuit = Circuit::Open;
            }
            (Ok(()), Circuit::Open) if self.failed_at.is_none_or(|failed_at| now >= failed_at + REST) => {
                self.circuit = Circuit::HalfOpen;
            }
            (Ok(()), Circuit::HalfOpen) => self.query_succeeded(),
            (Ok(()), Circuit::Open | Circuit::Closed) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use icepilot_types::SqlState;

    use super::*;

    #[test]
    fn the_circuit_follows_queries_and_probes() {
        let down = SqlState::AdminShutdown.error("down");
        for (events, expected) in [
            ("fail fail", Circuit::Closed),
            ("fail fail ok fail", Circuit::Closed),
            ("fail fail probe fail", Circuit::Open),
            ("fail fail fail ok", Circuit::Open),
            ("dead", Circuit::Open),
            ("dead probe", Circuit::Open),
            ("dead rest", Circuit::Open),
            ("dead rest probe", Circuit::HalfOpen),
            ("dead rest probe fail", Circuit::Open),
            ("dead rest probe ok", Circuit::Closed),
            ("dead rest probe probe fail", Circuit::Closed),
        ] {
            let (mut breaker, mut now) = (Breaker::default(), Instant::now());
            for event in events.split(' ') {
                match event {
                    "ok" => breaker.query_succeeded(),
                    "fail" => breaker.query_failed(&down, now),
                    "probe" => breaker.probed(&Ok(()), now),
                    "dead" => breaker.probed(&Err(down.clone()), now),
                    _ => now += REST,
                }
            }
            assert_eq!(breaker.circuit, expected, "{events}");
        }
    }
}
