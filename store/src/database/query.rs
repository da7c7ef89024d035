//! A statement with its values, which `$1`, `$2` and so on stand for.

use std::borrow::Cow;
use std::io::ErrorKind;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::row::Stored;
use super::{Pool, Row, Store, Transaction};

/// A server that has vanished from the network never answers.
const DEADLINE: Duration = Duration::from_secs(60);
const ROWS_PER_INSERT: usize = 64;

macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::database::Query { text: $text.into(), values: $crate::database::values![$($value),*] }
    };
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::database::Value::from($value)),*] };
}

pub(crate) use {sql, values};

pub(crate) struct Query<'a> {
    pub text: Cow<'a, str>,
    pub values: Vec<Value<'a>>,
}

/// PostgreSQL wants the type of a NULL too.
#[derive(Clone)]
pub(crate) enum Value<'a> {
    Flag(Option<bool>),
    Integer(Option<i64>),
    Real(Option<f64>),
    Text(Option<Cow<'a, str>>),
}

pub(crate) enum Place<'a> {
    Store(&'a Store),
    Transaction(&'a mut Transaction),
}

/// The query as sqlx takes it, for whichever database it is then run on.
macro_rules! bound {
    ($query:expr) => {
        $query.values.iter().fold(sqlx::query(&$query.text), |query, value| match value {
            Value::Flag(value) => query.bind(*value),
            Value::Integer(value) => query.bind(*value),
            Value::Real(value) => query.bind(*value),
            Value::Text(value) => query.bind(value.as_deref().map(without_nul)),
        })
    };
}

impl Query<'_> {
    /// Returns how many rows it changed. On a store, it is a transaction of its own.
    pub async fn run(self, place: impl Into<Place<'_>>) -> sqlx::Result<u64> {
        match place.into() {
            Place::Transaction(transaction) => self.run_in(transaction).await,
            Place::Store(Store { pool: Pool::Sqlite(pool), .. }) => {
                Ok(bound!(self).execute(pool).await?.rows_affected())
            }
            Place::Store(store) => {
                let mut transaction = store.begin_write().await?;
                let changed = self.run_in(&mut transaction).await?;
                transaction.commit().await.map(|()| changed)
            }
        }
    }

    /// On a store, it takes no lock.
    pub async fn all<T>(
        self,
        place: impl Into<Place<'_>>,
        read: impl Fn(&Row) -> sqlx::Result<T>,
    ) -> sqlx::Result<Vec<T>> {
        within(DEADLINE, self.rows(place.into())).await?.iter().map(read).collect()
    }

    pub async fn first<T>(
        self,
        place: impl Into<Place<'_>>,
        read: impl Fn(&Row) -> sqlx::Result<T>,
    ) -> sqlx::Result<Option<T>> {
        Ok(self.all(place, read).await?.into_iter().next())
    }

    /// Of a query that gives one row of one column.
    pub async fn value<T: Stored>(self, place: impl Into<Place<'_>>) -> sqlx::Result<T> {
        self.first(place, Row::only).await?.ok_or(sqlx::Error::RowNotFound)
    }

    async fn run_in(self, transaction: &mut Transaction) -> sqlx::Result<u64> {
        Ok(match transaction {
            Transaction::Sqlite(it) => bound!(self).execute(&mut **it).await?.rows_affected(),
            Transaction::Postgres(it) => within(DEADLINE, bound!(self).execute(&mut **it)).await?.rows_affected(),
        })
    }

    async fn rows(self, place: Place<'_>) -> sqlx::Result<Vec<Row>> {
        match place {
            Place::Store(store) => match &store.pool {
                Pool::Sqlite(pool) => bound!(self).map(Row::Sqlite).fetch_all(pool).await,
                Pool::Postgres(pool) => store.unless_down(bound!(self).map(Row::Postgres).fetch_all(pool)).await,
            },
            Place::Transaction(Transaction::Sqlite(it)) => bound!(self).map(Row::Sqlite).fetch_all(&mut **it).await,
            Place::Transaction(Transaction::Postgres(it)) => bound!(self).map(Row::Postgres).fetch_all(&mut **it).await,
        }
    }
}

/// `into` is a table with its columns. A statement for each row would take a round trip each, and powers of two keep
/// the prepared statements few.
pub(crate) async fn insert_rows(
    transaction: &mut Transaction,
    into: &str,
    mut rows: Vec<Vec<Value<'_>>>,
) -> sqlx::Result<()> {
    while let Some(power) = rows.len().min(ROWS_PER_INSERT).checked_ilog2() {
        let (count, width) = (1 << power, rows[0].len());
        let tuple = |row: usize| Vec::from_iter((1..=width).map(|at| format!("${}", row * width + at))).join(", ");
        let text = format!("INSERT INTO {into} VALUES ({})", Vec::from_iter((0..count).map(tuple)).join("), ("));
        let insert = Query { text: text.into(), values: rows.drain(..count).flatten().collect() };
        if insert.run_in(transaction).await? != count as u64 {
            return Err(sqlx::Error::RowNotFound);
        }
    }
    Ok(())
}

pub(super) async fn within<T>(time: Duration, work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(time, work).await.map_err(|_| sqlx::Error::Io(ErrorKind::TimedOut.into()))?
}

/// PostgreSQL's text can't hold one.
pub(crate) fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

pub(crate) fn to_json(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|cause| sqlx::Error::Encode(cause.into()))
}

impl<'a> From<&'a Store> for Place<'a> {
    fn from(store: &'a Store) -> Self {
        Self::Store(store)
    }
}

impl<'a> From<&'a mut Transaction> for Place<'a> {
    fn from(transaction: &'a mut Transaction) -> Self {
        Self::Transaction(transaction)
    }
}

macro_rules! conversions {
    ($($type:ty => $variant:ident $convert:expr),* $(,)?) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl<'a> From<Option<$type>> for Value<'a> {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )*};
}

conversions! {
    bool => Flag bool::from,
    i64 => Integer i64::from,
    u8 => Integer i64::from,
    u32 => Integer i64::from,
    u64 => Integer |count| count.try_into().unwrap_or(i64::MAX),
    DateTime<Utc> => Integer |at| at.timestamp_micros(),
    f64 => Real f64::from,
    &'a str => Text Cow::from,
    &'a String => Text Cow::from,
    String => Text Cow::from,
}
