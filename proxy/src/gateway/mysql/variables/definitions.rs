//! Every system variable that has a meaning here, or that clients set or read.

use icepilot_protocols::MYSQL_VERSION;

use crate::gateway::system::mysql::{CHARACTER_SET, COLLATION};
use Kind::{CharacterSet, Fixed, Flag, Number, Text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// 0 or 1, which `SHOW` gives as `OFF` or `ON`.
    Flag,
    Number,
    Text,
    /// One that UTF-8 will do for, or a collation of it.
    CharacterSet,
    /// It can't be set.
    Fixed,
}

/// The names that older clients use.
const SYNONYMS: [(&str, &str); 2] =
    [("tx_isolation", "transaction_isolation"), ("tx_read_only", "transaction_read_only")];

/// With their defaults. Those that have none are taken from the session's settings or the server's limits.
pub(super) const DEFINITIONS: &[(&str, Kind, &str)] = &[
    ("autocommit", Flag, "1"),
    ("max_execution_time", Number, "0"),
    ("sql_mode", Text, "ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE"),
    ("sql_select_limit", Number, "9223372036854775807"),
    ("time_zone", Text, "SYSTEM"),
    ("transaction_isolation", Text, ""),
    ("transaction_read_only", Flag, ""),
    ("wait_timeout", Number, ""),
    // What the server is.
    ("character_set_database", Fixed, CHARACTER_SET),
    ("character_set_filesystem", Fixed, "binary"),
    ("character_set_server", Fixed, CHARACTER_SET),
    ("character_set_system", Fixed, CHARACTER_SET),
    ("collation_database", Fixed, COLLATION),
    ("collation_server", Fixed, COLLATION),
    ("default_storage_engine", Fixed, "Iceberg"),
    ("div_precision_increment", Fixed, "4"),
    ("error_count", Fixed, "0"),
    ("hostname", Fixed, "icepilot"),
    ("init_connect", Fixed, ""),
    ("lc_time_names", Fixed, "en_US"),
    ("license", Fixed, "Apache-2.0"),
    ("lower_case_table_names", Fixed, "0"),
    ("max_allowed_packet", Fixed, ""),
    ("max_connections", Fixed, ""),
    ("max_prepared_stmt_count", Fixed, ""),
    ("net_buffer_length", Fixed, "16384"),
    ("performance_schema", Fixed, "0"),
    ("protocol_version", Fixed, "10"),
    ("query_cache_size", Fixed, "0"),
    ("query_cache_type", Fixed, "OFF"),
    ("read_only", Fixed, "0"),
    ("socket", Fixed, ""),
    ("system_time_zone", Fixed, "UTC"),
    ("version", Fixed, MYSQL_VERSION),
    ("version_comment", Fixed, concat!("icepilot ", env!("CARGO_PKG_VERSION"))),
    ("version_compile_os", Fixed, std::env::consts::OS),
    ("warning_count", Fixed, "0"),
    // These have no effect.
    ("auto_increment_increment", Number, "1"),
    ("auto_increment_offset", Number, "1"),
    ("character_set_client", CharacterSet, CHARACTER_SET),
    ("character_set_connection", CharacterSet, CHARACTER_SET),
    ("character_set_results", CharacterSet, CHARACTER_SET),
    ("collation_connection", CharacterSet, COLLATION),
    ("foreign_key_checks", Flag, "1"),
    ("group_concat_max_len", Number, "4294967295"),
    ("innodb_lock_wait_timeout", Number, "50"),
    ("interactive_timeout", Number, "28800"),
    ("lock_wait_timeout", Number, "31536000"),
    ("net_read_timeout", Number, "30"),
    ("net_write_timeout", Number, "60"),
    ("profiling", Flag, "0"),
    ("session_track_schema", Flag, "0"),
    ("session_track_system_variables", Text, ""),
    ("sql_auto_is_null", Flag, "0"),
    ("sql_big_selects", Flag, "1"),
    ("sql_notes", Flag, "1"),
    ("sql_quote_show_create", Flag, "1"),
    ("sql_warnings", Flag, "0"),
    ("unique_checks", Flag, "1"),
];

/// The name that it has here, its kind and its default.
pub(super) fn find(name: &str) -> Option<(&'static str, Kind, &'static str)> {
    let name = SYNONYMS.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new);
    DEFINITIONS.iter().copied().find(|(known, ..)| *known == name)
}
