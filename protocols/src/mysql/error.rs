//! MySQL's numbers for our errors: <https://dev.mysql.com/doc/mysql-errors/8.0/en/server-error-reference.html>.

use icepilot_types::{QueryError, SqlState};

use super::processes::UNKNOWN_THREAD;

/// Why a step did not finish.
#[derive(Debug)]
pub enum Failure {
    Error(Error),
    Disconnected,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    pub message: String,
}

/// An error's number, and the SQLSTATE that MySQL gives with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u16, pub &'static str);

/// Those that the wire format raises itself.
impl Code {
    pub const TOO_MANY_CONNECTIONS: Self = Self(1040, "08004");
    pub const BAD_HANDSHAKE: Self = Self(1043, "08S01");
    pub const ACCESS_DENIED: Self = Self(1045, "28000");
    pub const UNKNOWN_COMMAND: Self = Self(1047, "08S01");
    pub const SHUTDOWN: Self = Self(1053, "08S01");
    pub const SYNTAX: Self = Self(1064, "42000");
    pub const EMPTY_QUERY: Self = Self(1065, "42000");
    pub const TOO_MANY_COLUMNS: Self = Self(1117, "HY000");
    pub const PACKET_TOO_LARGE: Self = Self(1153, "08S01");
    pub const OUT_OF_ORDER: Self = Self(1156, "08S01");
    pub const READ_TIMEOUT: Self = Self(1159, "08S01");
    pub const WRONG_ARGUMENTS: Self = Self(1210, "HY000");
    pub const LIMIT_REACHED: Self = Self(1226, "42000");
    pub const NOT_SUPPORTED: Self = Self(1235, "42000");
    pub const UNKNOWN_STATEMENT: Self = Self(1243, "HY000");
    pub const OLD_CLIENT: Self = Self(1251, "08004");
    pub const INVALID_CHARACTER: Self = Self(1300, "HY000");
    pub const INTERRUPTED: Self = Self(1317, "70100");
    pub const TOO_MANY_PARAMETERS: Self = Self(1390, "HY000");
    pub const NO_OPEN_CURSOR: Self = Self(1421, "HY000");
    pub const TOO_MANY_STATEMENTS: Self = Self(1461, "42000");
    pub const MALFORMED: Self = Self(1835, "HY000");
    pub const TLS_REQUIRED: Self = Self(3159, "HY000");
    pub const KILLED: Self = Self(3169, "HY000");
    pub const IDLE_TOO_LONG: Self = Self(4031, "HY000");

    pub fn error(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into() }
    }

    fn of(QueryError { state, message, .. }: &QueryError) -> Self {
        use SqlState::*;
        match state {
            // MySQL tells apart what has one SQLSTATE in PostgreSQL.
            UndefinedObject if message.contains("system variable") => Self(1193, "HY000"),
            UndefinedObject if message.starts_with(UNKNOWN_THREAD) => Self(1094, "HY000"),
            InvalidCatalogName if message == "no database selected" => Self(1046, "3D000"),
            InvalidParameterValue if message.starts_with("variable '") => Self(1231, "42000"),
            QueryCanceled if message.contains("timeout") => Self(3024, "HY000"),
            QueryCanceled => Self::INTERRUPTED,

            DuplicateSchema => Self(1007, "HY000"),
            DependentObjectsStillExist => Self(1010, "HY000"),
            DiskFull => Self(1021, "HY000"),
            OutOfMemory => Self(1037, "HY001"),
            TooManyConnections => Self::TOO_MANY_CONNECTIONS,
            InsufficientResources => Self(1041, "HY000"),
            InvalidAuthorizationSpecification | InvalidPassword => Self::ACCESS_DENIED,
            NotNullViolation | NullValueNotAllowed => Self(1048, "23000"),
            InvalidCatalogName | InvalidSchemaName => Self(1049, "42000"),
            DuplicateTable => Self(1050, "42S01"),
            AmbiguousColumn => Self(1052, "23000"),
            AdminShutdown => Self::SHUTDOWN,
            UndefinedColumn | InvalidColumnReference => Self(1054, "42S22"),
            GroupingError => Self(1055, "42000"),
            DuplicateColumn => Self(1060, "42S21"),
            SyntaxError | InvalidEscapeSequence => Self::SYNTAX,
            DuplicateAlias => Self(1066, "42000"),
            InvalidName | ReservedName => Self(1103, "42000"),
            InvalidRegularExpression => Self(1139, "42000"),
            InsufficientPrivilege => Self(1142, "42000"),
            UndefinedTable => Self(1146, "42S02"),
            ActiveSqlTransaction => Self(1179, "25000"),
            StatementCompletionUnknown => Self(1180, "HY000"),
            InvalidParameterValue | UndefinedParameter | InvalidRowCountInLimitClause => Self::WRONG_ARGUMENTS,
            SerializationFailure => Self(1213, "40001"),
            ConfigurationLimitExceeded | ProgramLimitExceeded | TooManyArguments => Self::LIMIT_REACHED,
            FeatureNotSupported => Self::NOT_SUPPORTED,
            CantChangeRuntimeParam => Self(1238, "HY000"),
            CardinalityViolation => Self(1242, "21000"),
            InvalidSqlStatementName => Self::UNKNOWN_STATEMENT,
            InvalidDatetimeFormat => Self(1292, "22007"),
            CharacterNotInRepertoire | UntranslatableCharacter => Self::INVALID_CHARACTER,
            UndefinedFunction | InvalidSavepointSpecification | NoActiveSqlTransaction => Self(1305, "42000"),
            WrongObjectType => Self(1347, "HY000"),
            DivisionByZero => Self(1365, "22012"),
            InvalidTextRepresentation | InvalidBinaryRepresentation => Self(1366, "HY000"),
            StringDataRightTruncation => Self(1406, "22001"),
            StatementTooComplex => Self(1436, "HY000"),
            DatetimeFieldOverflow | IntervalFieldOverflow => Self(1441, "22008"),
            NumericValueOutOfRange => Self(1690, "22003"),
            ReadOnlySqlTransaction => Self(1792, "25006"),
            ProtocolViolation => Self::MALFORMED,
            // Drivers drop a connection for class 08, and here it is an engine's that failed.
            ConnectionException | ConnectionFailure | CannotConnectNow => Self(1429, "HY000"),
            // MySQL has no number of its own for the rest. Their class still means the same.
            other => Self(1105, other.code()),
        }
    }
}

impl From<QueryError> for Error {
    fn from(error: QueryError) -> Self {
        Code::of(&error).error(match error.hint {
            Some(hint) => format!("{}. {hint}", error.message),
            None => error.message,
        })
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}
