//! How values are read from columns.

use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, Postgres, Row as _, Sqlite, Type};

pub(crate) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

/// `bool`, `i64`, `f64` and `String`, each perhaps as an `Option`.
pub(crate) trait Stored:
    for<'r> Decode<'r, Sqlite> + for<'r> Decode<'r, Postgres> + Type<Sqlite> + Type<Postgres>
{
}

impl<T: for<'r> Decode<'r, Sqlite> + for<'r> Decode<'r, Postgres> + Type<Sqlite> + Type<Postgres>> Stored for T {}

impl Row {
    pub fn get<T: Stored>(&self, column: &str) -> sqlx::Result<T> {
        match self {
            Self::Sqlite(row) => row.try_get(column),
            Self::Postgres(row) => row.try_get(column),
        }
    }

    pub fn only<T: Stored>(&self) -> sqlx::Result<T> {
        match self {
            Self::Sqlite(row) => row.try_get(0),
            Self::Postgres(row) => row.try_get(0),
        }
    }

    pub fn count<T: TryFrom<i64>>(&self, column: &str) -> sqlx::Result<T> {
        self.get::<i64>(column)?.try_into().map_err(|_| sqlx::Error::Decode("a count is out of range".into()))
    }

    /// NULL reads as JSON's `null`.
    pub fn json<T: DeserializeOwned>(&self, column: &str) -> sqlx::Result<T> {
        let text: Option<String> = self.get(column)?;
        serde_json::from_str(text.as_deref().unwrap_or("null")).map_err(|cause| sqlx::Error::Decode(cause.into()))
    }

    pub fn variant<T: FromStr<Err = strum::ParseError>>(&self, column: &str) -> sqlx::Result<T> {
        self.get::<String>(column)?.parse().map_err(|cause: strum::ParseError| sqlx::Error::Decode(cause.into()))
    }

    pub fn time(&self, column: &str) -> sqlx::Result<DateTime<Utc>> {
        time(self.get(column)?)
    }

    pub fn optional_time(&self, column: &str) -> sqlx::Result<Option<DateTime<Utc>>> {
        self.get::<Option<i64>>(column)?.map(time).transpose()
    }
}

fn time(micros: i64) -> sqlx::Result<DateTime<Utc>> {
    DateTime::from_timestamp_micros(micros).ok_or_else(|| sqlx::Error::Decode("a time is out of range".into()))
}
