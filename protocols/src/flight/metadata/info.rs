//! `CommandGetSqlInfo`: what the server is, and what its SQL has.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use arrow_flight::sql::SqlInfo::*;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    CommandGetSqlInfo, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity, SqlSupportedTransaction,
    SqlTransactionIsolationLevel,
};
use icepilot_types::QueryError;

use crate::Limits;
use crate::flight::status::internal;

const TEXTS: &[(SqlInfo, &str)] = &[
    (FlightSqlServerName, "icepilot"),
    (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
    (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
    (SqlIdentifierQuoteChar, "\""),
    (SqlSearchStringEscape, "\\"),
    (SqlExtraNameCharacters, "$"),
    (SqlCatalogTerm, "catalog"),
    (SqlSchemaTerm, "schema"),
    (SqlProcedureTerm, "procedure"),
];

const WORDS: &[(SqlInfo, &str)] = &[
    // The reserved words that the SQL standard lacks.
    (SqlKeywords, "analyze ilike isnull limit notnull offset returning verbose"),
    (SqlNumericFunctions, "abs ceil exp floor ln log mod power round sign sqrt trunc"),
    (SqlStringFunctions, "ascii chr concat left length lower ltrim repeat replace right rtrim substring upper"),
    (SqlSystemFunctions, "coalesce current_database current_schema current_user version"),
    (SqlDatetimeFunctions, "current_date current_timestamp date_part date_trunc extract now to_char"),
];

const TRUE: &[SqlInfo] = &[
    FlightSqlServerSql,
    FlightSqlServerCancel,
    FlightSqlServerBulkIngestion,
    FlightSqlServerIngestTransactionsSupported,
    SqlDdlSchema,
    SqlDdlTable,
    SqlAllTablesAreSelectable,
    SqlSupportsColumnAliasing,
    SqlNullPlusNullIsNull,
    SqlSupportsTableCorrelationNames,
    SqlSupportsExpressionsInOrderBy,
    SqlSupportsOrderByUnrelated,
    SqlSupportsLikeEscapeClause,
    SqlSupportsNonNullableColumns,
    SqlCatalogAtStart,
    SqlCorrelatedSubqueriesSupported,
    SqlMaxRowSizeIncludesBlobs,
    SqlTransactionsSupported,
    SqlBatchUpdatesSupported,
    SqlSavepointsSupported,
];

const FALSE: &[SqlInfo] = &[
    FlightSqlServerReadOnly,
    FlightSqlServerSubstrait,
    SqlDdlCatalog,
    SqlSupportsDifferentTableCorrelationNames,
    SqlSupportsIntegrityEnhancementFacility,
    SqlSelectForUpdateSupported,
    SqlStoredProceduresSupported,
    SqlDataDefinitionCausesTransactionCommit,
    SqlDataDefinitionsInTransactionsIgnored,
    SqlNamedParametersSupported,
    SqlLocatorsUpdateCopy,
    SqlStoredFunctionsUsingCallSyntaxSupported,
];

/// Values of an enum, and masks with a bit for each of an enum's values.
const CHOICES: &[(SqlInfo, i32)] = &[
    (FlightSqlServerTransaction, SqlSupportedTransaction::Savepoint as i32),
    (FlightSqlServerStatementTimeout, 0),
    (SqlIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityLowercase as i32),
    // A quoted name keeps its case, for which the enum has no value.
    (SqlQuotedIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityUnknown as i32),
    (SqlNullOrdering, SqlNullOrdering::SqlNullsSortedHigh as i32),
    (SqlSupportedGroupBy, 0b11),         // unrelated, and beyond the selected columns
    (SqlSupportedGrammar, 0b1),          // ODBC's minimum
    (SqlAnsi92SupportedLevel, 0),        // even the entry level has keys and grants
    (SqlOuterJoinsSupportLevel, 0b110),  // limited and full
    (SqlSchemasSupportedActions, 0b1),   // in procedure calls
    (SqlCatalogsSupportedActions, 0b1),  // likewise
    (SqlSupportedPositionedCommands, 0), // none
    (SqlSupportedSubqueries, 0b1111),    // in comparisons, EXISTS, IN, and ANY or ALL
    (SqlSupportedUnions, 0b11),          // with and without ALL
    (SqlSupportedTransactionsIsolationLevels, 0b100), // read committed
    (SqlSupportedResultSetTypes, 0b10),  // forward only
    (SqlSupportedConcurrenciesForResultSetForwardOnly, 0b10), // read only
    (SqlSupportedConcurrenciesForResultSetUnspecified, 0),
    (SqlSupportedConcurrenciesForResultSetScrollSensitive, 0),
    (SqlSupportedConcurrenciesForResultSetScrollInsensitive, 0),
];

/// These are sent as 0, which JDBC reads as "none, or unknown".
const NO_LIMIT: &[SqlInfo] = &[
    SqlMaxBinaryLiteralLength,
    SqlMaxCharLiteralLength,
    SqlMaxColumnNameLength,
    SqlMaxColumnsInGroupBy,
    SqlMaxColumnsInIndex,
    SqlMaxColumnsInOrderBy,
    SqlMaxColumnsInSelect,
    SqlMaxColumnsInTable,
    SqlMaxCursorNameLength,
    SqlMaxIndexLength,
    SqlDbSchemaNameLength,
    SqlMaxProcedureNameLength,
    SqlMaxCatalogNameLength,
    SqlMaxRowSize,
    SqlMaxTableNameLength,
    SqlMaxTablesInSelect,
    SqlMaxUsernameLength,
];

pub fn answer(command: &CommandGetSqlInfo, limits: &Limits) -> Result<RecordBatch, QueryError> {
    let mut info = SqlInfoDataBuilder::new();
    TEXTS.iter().for_each(|(name, text)| info.append(*name, *text));
    WORDS.iter().for_each(|(name, words)| info.append(*name, words.split(' ').collect::<Vec<_>>().as_slice()));
    TRUE.iter().for_each(|name| info.append(*name, true));
    FALSE.iter().for_each(|name| info.append(*name, false));
    CHOICES.iter().for_each(|(name, choice)| info.append(*name, *choice));
    NO_LIMIT.iter().for_each(|name| info.append(*name, 0_i64));
    for (name, limit) in [
        (SqlMaxConnections, limits.connections),
        (SqlMaxStatementLength, limits.statement_bytes),
        (SqlMaxStatements, limits.statements),
    ] {
        info.append(name, i64::try_from(limit).unwrap_or(0));
    }
    info.append(FlightSqlServerTransactionTimeout, i32::try_from(limits.idle_timeout.as_millis()).unwrap_or(0));
    // The specification says 32 bits, but JDBC's driver fails on anything but 64.
    info.append(SqlDefaultTransactionIsolation, SqlTransactionIsolationLevel::SqlTransactionReadCommitted as i64);
    // This is about ODBC's `CONVERT`, and not about `CAST`.
    info.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());

    // Each name that is asked for costs a pass over all, so those that can't match are folded into one.
    let known = |name: &u32| if SqlInfo::try_from(*name as i32).is_ok() { *name } else { u32::MAX };
    let wanted: BTreeSet<_> = command.info.iter().map(known).collect();
    info.build().and_then(|info| info.record_batch(wanted)).map_err(internal)
}
