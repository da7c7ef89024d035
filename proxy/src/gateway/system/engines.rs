//! `icepilot.engines`

use icepilot_router::{Breaker, Circuit, NamedEngine};

use super::{Columns, Request, integers, texts};

type Row = (NamedEngine, Breaker);

/// An engine's error may be about any user's table.
pub fn read(request: &Request) -> Vec<Row> {
    let shown = |mut breaker: Breaker| {
        breaker.last_error.take_if(|_| request.warden().hides_values());
        breaker
    };
    request.shared.engines.iter().map(|engine| (engine.clone(), shown(engine.breaker()))).collect()
}

pub fn status(circuit: Circuit) -> &'static str {
    match circuit {
        Circuit::Closed => "up",
        Circuit::Open => "down",
        Circuit::HalfOpen => "recovering",
    }
}

pub(super) fn columns(rows: &[Row]) -> Columns {
    vec![
        ("name", texts(rows, |(engine, _)| Some(&engine.name))),
        ("status", texts(rows, |(_, breaker)| Some(status(breaker.circuit)))),
        ("circuit", texts(rows, |(_, breaker)| Some(<&str>::from(breaker.circuit)))),
        ("running", integers(rows, |(engine, _)| Some(engine.running()))),
        ("failures_in_a_row", integers(rows, |(_, breaker)| Some(breaker.failures_in_a_row))),
        ("last_error", texts(rows, |(_, breaker)| breaker.last_error.as_ref())),
        ("largest_scan_bytes", integers(rows, |(engine, _)| engine.largest_scan_bytes)),
    ]
}
