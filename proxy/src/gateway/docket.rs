//! What the steps of one statement note for each other, and what of its text may be stored.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef};
use icepilot_access::without_keys;
use icepilot_router::{Constants, Trace};
use icepilot_sql::mysql::SqlMode;
use icepilot_store::MAX_SQL_BYTES;
use icepilot_types::{QueryError, SqlState, TextWriter, Zone};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::telemetry::QueryId;

/// Beside one of these, a constant of a statement that reads no rows is taken for a secret.
const SECRET_WORDS: [&str; 6] = ["password", "secret", "identified", "token", "credential", "key"];

#[derive(Default)]
pub(super) struct Docket {
    pub id: QueryId,
    pub text: Arc<str>,
    pub parameters: Vec<ArrayRef>,
    /// `None` for PostgreSQL's dialect.
    pub mysql: Option<SqlMode>,
    /// Whether any group has a mask, so that any constant may be a masked value until the statement is bound.
    pub has_masks: bool,
    pub trace: Arc<Trace>,
    pub cancel: CancellationToken,
    /// The tables and the versions of views that its names were found to mean.
    pub meanings: Mutex<BTreeSet<String>>,
    /// The views among those.
    pub views: Mutex<BTreeSet<String>>,
    /// The id of the one that it has spent, and what that was for.
    pub approval: OnceLock<(i64, Vec<u8>)>,
    /// Whether it has asked for one, and not got it.
    pub awaits_approval: AtomicBool,
    /// Whether the binder has asked for a setting or a variable.
    pub reads_session: AtomicBool,
    /// Whether it is running on its connection's thread, which other connections are waiting for.
    pub is_on_connection: AtomicBool,
    /// The tables that the audit chain says it changes, once it says so.
    pub audited: Mutex<Option<Vec<String>>>,
    /// Once it is in the queue of intents. The names of its files have it.
    pub operation_id: OnceLock<String>,
    /// How each engine fared when it was routed.
    pub standings: OnceLock<String>,
    pub disclosure: OnceLock<Arc<Disclosure>>,
}

pub(super) struct Disclosure {
    constants: Constants,
    sql: String,
}

impl Docket {
    pub fn approval_id(&self) -> Option<i64> {
        self.approval.get().map(|(id, _)| *id)
    }

    /// The first word on it stands.
    pub fn disclose(&self, constants: impl FnOnce() -> Constants) -> &Arc<Disclosure> {
        self.disclosure.get_or_init(|| Arc::new(self.disclosure_of(constants())))
    }

    /// For a statement that compares no column with anything.
    pub fn disclose_definition(&self) {
        self.disclose(|| if self.may_hold_secret() { Constants::none() } else { Constants::All });
    }

    /// Whether its constants may be stored apart from its text. Parameters, which are not in that, have to qualify too.
    pub fn may_store_constants(&self) -> bool {
        let is_keyless = |text: &str| without_keys(text) == text;
        self.disclosure.get().is_some_and(|it| it.constants == Constants::All && *it.sql == *self.text)
            && self.parameter_texts().flatten().all(|text| is_keyless(&text))
    }

    pub fn stored_sql(&self) -> String {
        self.with_disclosure(|disclosure| disclosure.sql.clone())
    }

    /// An error about a value, or about the text itself, quotes it.
    pub fn stored_error(&self, error: &QueryError) -> String {
        let quotes = error.state == SqlState::SyntaxError || matches!(&error.state.code()[..2], "22" | "0A");
        match error.message.split_once(['"', '\'', ':']) {
            Some((start, _)) if quotes && self.with_disclosure(|it| it.constants != Constants::All) => {
                format!("{start}…")
            }
            _ => without_keys(&error.message),
        }
    }

    pub fn stored_parameters(&self) -> Vec<String> {
        let shown = |text: Option<String>| match text {
            Some(text) if self.with_disclosure(|it| it.constants.include(&text)) => {
                icepilot_store::cut(without_keys(&text))
            }
            Some(_) => "?".into(),
            None => "NULL".into(),
        };
        self.parameter_texts().map(shown).collect()
    }

    /// Exactly. `None` is NULL.
    pub fn parameter_texts(&self) -> impl Iterator<Item = Option<String>> {
        self.parameters.iter().map(|value| {
            (value.logical_null_count() == 0).then(|| {
                let mut text = Vec::new();
                match TextWriter::new(value, &Zone::default()) {
                    Ok(writer) => writer.write(0, &mut text),
                    Err(_) => text.extend(format!("{value:?}").bytes()),
                }
                String::from_utf8_lossy(&text).into_owned()
            })
        })
    }

    fn with_disclosure<T>(&self, read: impl FnOnce(&Disclosure) -> T) -> T {
        match self.disclosure.get() {
            Some(disclosure) => read(disclosure),
            None if self.has_masks || self.may_hold_secret() => read(&self.disclosure_of(Constants::none())),
            None => read(&self.disclosure_of(Constants::All)),
        }
    }

    fn disclosure_of(&self, constants: Constants) -> Disclosure {
        let (start, mark) = (self.start(), if self.text.len() > MAX_SQL_BYTES { "…" } else { "" });
        let sql = match &constants {
            Constants::All => without_keys(start),
            some => without_keys(&icepilot_sql::redact(start, self.mysql, |value| some.include(value))),
        };
        Disclosure { constants, sql: sql + mark }
    }

    fn may_hold_secret(&self) -> bool {
        let mut words = self.start().split(|character: char| !character.is_ascii_alphabetic());
        words.any(|word| SECRET_WORDS.iter().any(|secret| secret.eq_ignore_ascii_case(word)))
    }

    /// No more is stored.
    fn start(&self) -> &str {
        &self.text[..self.text.floor_char_boundary(MAX_SQL_BYTES)]
    }
}
