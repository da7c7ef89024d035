//! MySQL's dialect: <https://dev.mysql.com/doc/refman/8.0/en/sql-statements.html>.

pub use crate::bind::mysql::time_zone;
pub use crate::parse::mysql::{Assignment, Listing, MysqlStatement, Show, SqlMode, Value, parse, quoted};
