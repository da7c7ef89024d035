//! The log, on standard error: as text, or as one flat JSON object a line.

use std::fmt;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use chrono::{SecondsFormat, Utc};
use icepilot_store::QueryRecord;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::{Format, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

/// The log starts before the config is read.
static IS_JSON: AtomicBool = AtomicBool::new(false);

struct TextOrJson(Format);

#[derive(Default)]
struct Line(Map<String, Value>);

pub fn start_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn,icepilot=info"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .log_internal_errors(false)
        .event_format(TextOrJson(Format::default().with_target(false)))
        .init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("internal error: {}", panic.to_string().replace('\n', " "))));
}

pub fn log_as_json() {
    IS_JSON.store(true, Ordering::Relaxed);
}

pub fn logs_as_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// Without its text, which may hold values that not every reader of the log may see.
pub fn log_query(record: &QueryRecord) {
    tracing::info!(
        query_id = record.query_id,
        user = record.user_name,
        group = record.group_name,
        protocol = record.protocol,
        engine = record.engine,
        status = <&str>::from(record.status),
        sqlstate = record.sqlstate,
        duration_ms = record.duration_ms,
        rows = record.rows,
        "query ended"
    );
}

impl<S, N> FormatEvent<S, N> for TextOrJson
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        if !logs_as_json() {
            return self.0.format_event(context, writer, event);
        }
        let mut line = Line::default();
        line.set("timestamp", Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true));
        line.set("level", event.metadata().level().as_str());
        let _ = super::CURRENT.try_with(|id| line.set("query_id", id.to_string()));
        event.record(&mut line);
        writeln!(writer, "{}", Value::from(line.0))
    }
}

impl Line {
    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.0.insert(name.into(), value.into());
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }
}
