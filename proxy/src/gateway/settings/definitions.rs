//! Every setting that has a meaning here, or that clients set or show.

use icepilot_sql::POSTGRES_VERSION;

use Accepts::{Boolean, Milliseconds, Nothing, OneOf, Only, Text};

pub(super) struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    pub accepts: Accepts,
    pub description: &'static str,
}

pub(super) enum Accepts {
    Text,
    Boolean,
    Milliseconds,
    OneOf(&'static [&'static str]),
    /// The default, since any other value would change what the client gets. With its further spellings, in lowercase
    /// and without punctuation.
    Only(&'static [&'static str]),
    Nothing,
}

/// Those that Postgres clients are told of unasked.
pub(super) const REPORTED: [&str; 13] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

const NO_EFFECT: &str = "Has no effect.";
const ON: Accepts = Only(&["true", "yes", "1"]);
const OFF: Accepts = Only(&["false", "no", "0"]);
const C_LOCALE: Accepts = Only(&["posix", "cutf8"]);
const LEVELS: Accepts = OneOf(&["read uncommitted", "read committed", "repeatable read"]);
const SEVERITIES: Accepts =
    OneOf(&["debug", "debug1", "debug2", "debug3", "debug4", "debug5", "log", "info", "notice", "warning", "error"]);

const fn setting(name: &'static str, default: &'static str, accepts: Accepts, description: &'static str) -> Definition {
    Definition { name, default, accepts, description }
}

#[rustfmt::skip]
pub(super) const DEFINITIONS: &[Definition] = &[
    setting("icepilot.approval", "", Text, "The id of the only approval that a statement may spend."),
    setting("icepilot.approval_wait", "0", Milliseconds, "How long a statement waits for its approval."),
    setting("icepilot.branch", "main", Text, "The branch that statements read and write."),
    setting("icepilot.engine", "auto", Text, "Pins an engine by name."),
    setting("icepilot.group", "", Nothing, "The session's group."),
    setting("icepilot.result_cache", "on", Boolean, "Whether queries may use the result cache."),
    setting("icepilot.tag", "", Text, "A label that can choose the session's group."),

    setting("application_name", "", Text, "A label that can choose the session's group."),
    setting("client_min_messages", "notice", SEVERITIES, "The least severe messages that the client is sent."),
    setting("default_transaction_isolation", "read committed", LEVELS, "The isolation level of new transactions."),
    setting("default_transaction_read_only", "off", Boolean, "Whether new transactions refuse writes."),
    setting("idle_in_transaction_session_timeout", "0", Milliseconds, "Ends a session that is idle in a transaction."),
    setting("idle_session_timeout", "0", Milliseconds, "Ends a session that is idle outside a transaction."),
    setting("search_path", "public", Text, "The schemas of unqualified names."),
    setting("statement_timeout", "0", Milliseconds, "Cancels a statement that takes longer."),
    setting("TimeZone", "UTC", Text, "The zone in which times are shown and read."),
    setting("transaction_isolation", "read committed", LEVELS, "The isolation level of this transaction."),
    setting("transaction_read_only", "off", Boolean, "Whether this transaction refuses writes."),

    setting("array_nulls", "on", ON, "Whether NULL in an array's text is a null."),
    setting("bytea_output", "hex", Only(&[]), "The format of bytea as text."),
    setting("client_encoding", "UTF8", Only(&["unicode", "sqlascii"]), "The client's character set."),
    setting("DateStyle", "ISO, MDY", Only(&["iso", "mdy", "isous"]), "The format of dates and times."),
    setting("extra_float_digits", "1", OneOf(&["1", "2", "3"]), "Floats are written exactly, in the fewest digits."),
    setting("IntervalStyle", "postgres", Only(&[]), "The format of intervals."),
    setting("lc_monetary", "C", C_LOCALE, "The locale of amounts of money."),
    setting("lc_numeric", "C", C_LOCALE, "The locale of numbers."),
    setting("lc_time", "C", C_LOCALE, "The locale of dates and times."),
    setting("quote_all_identifiers", "off", OFF, "Whether names are quoted where they need not be."),
    setting("role", "none", Text, "The role, which can only be the user's own."),
    setting("session_authorization", "", Text, "The user who logged in."),
    setting("standard_conforming_strings", "on", ON, "Whether a backslash in a string is a plain character."),
    setting("transform_null_equals", "off", OFF, "Whether = NULL means IS NULL."),

    setting("block_size", "8192", Nothing, "The size of a page, in which sizes are counted."),
    setting("in_hot_standby", "off", Nothing, "Whether the server is a standby."),
    setting("integer_datetimes", "on", Nothing, "Whether times are integers in the binary format."),
    setting("is_superuser", "off", Nothing, "Whether the user is above every guard, which none is."),
    setting("lc_collate", "C", Nothing, "The order of text."),
    setting("lc_ctype", "C.UTF-8", Nothing, "The locale that classifies characters."),
    setting("max_function_args", "100", Nothing, "PostgreSQL's limit on a function's arguments."),
    setting("max_identifier_length", "63", Nothing, "PostgreSQL's limit on a name. Longer ones are kept whole."),
    setting("max_index_keys", "32", Nothing, "PostgreSQL's limit on the columns of an index."),
    setting("password_encryption", "scram-sha-256", Nothing, "How passwords are checked."),
    setting("server_encoding", "UTF8", Nothing, "The server's character set."),
    setting("server_version", POSTGRES_VERSION, Nothing, "The version of PostgreSQL whose SQL is spoken."),
    setting("server_version_num", "150000", Nothing, "That version as a number."),

    setting("check_function_bodies", "on", Boolean, NO_EFFECT),
    setting("cursor_tuple_fraction", "0.1", Text, NO_EFFECT),
    setting("default_table_access_method", "heap", Text, NO_EFFECT),
    setting("default_tablespace", "", Text, NO_EFFECT),
    setting("default_transaction_deferrable", "off", Boolean, NO_EFFECT),
    setting("enable_seqscan", "on", Boolean, NO_EFFECT),
    setting("escape_string_warning", "on", Boolean, NO_EFFECT),
    setting("geqo", "on", Boolean, NO_EFFECT),
    setting("jit", "off", Boolean, NO_EFFECT),
    setting("lc_messages", "C", Text, NO_EFFECT),
    setting("lock_timeout", "0", Milliseconds, NO_EFFECT),
    setting("plan_cache_mode", "auto", Text, NO_EFFECT),
    setting("row_security", "on", Boolean, NO_EFFECT),
    setting("ssl_renegotiation_limit", "0", Text, NO_EFFECT),
    setting("synchronize_seqscans", "on", Boolean, NO_EFFECT),
    setting("synchronous_commit", "on", Text, NO_EFFECT),
    setting("transaction_deferrable", "off", Boolean, NO_EFFECT),
    setting("work_mem", "4MB", Text, NO_EFFECT),
    setting("xmloption", "content", Text, NO_EFFECT),
];

pub(super) fn find(name: &str) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name))
}
