//! Session options: `catalog`, `schema`, and the settings of `SET`. `arrow-flight` doesn't define their messages yet.

use std::collections::BTreeMap;

use icepilot_types::{QueryError, SqlState};
use prost::{Message, Oneof};

use super::session::FlightSession;
use super::sql::{self, identifier, literal};
use crate::{Backend, Session, Transaction};

const CATALOG: &str = "catalog";
const SCHEMA: &str = "schema";

/// Both `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(Message)]
pub struct Options {
    #[prost(btree_map = "string, message", tag = "1")]
    by_name: BTreeMap<String, OptionValue>,
}

#[derive(PartialEq, Message)]
struct OptionValue {
    /// `None` erases the option.
    #[prost(oneof = "Value", tags = "1, 2, 3, 4, 5")]
    value: Option<Value>,
}

#[derive(PartialEq, Oneof)]
enum Value {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(sfixed64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Float(f64),
    #[prost(message, tag = "5")]
    List(Texts),
}

#[derive(PartialEq, Message)]
struct Texts {
    #[prost(string, repeated, tag = "1")]
    values: Vec<String>,
}

/// `SetSessionOptionsResult`.
#[derive(Message)]
pub struct Refusals {
    #[prost(btree_map = "string, message", tag = "1")]
    by_name: BTreeMap<String, Refusal>,
}

#[derive(PartialEq, Message)]
struct Refusal {
    #[prost(int32, tag = "1")]
    reason: i32,
}

enum Reason {
    InvalidName = 1,
    InvalidValue = 2,
    Error = 3,
}

impl<B: Backend> FlightSession<B> {
    pub async fn options(&self) -> Result<Options, QueryError> {
        let session = &mut *self.lock().await;
        let [catalog, schema] = sql::current(session).await?;
        let all = settings(session).await?.into_iter().chain([[CATALOG.into(), catalog], [SCHEMA.into(), schema]]);
        let by_name = all.map(|[name, text]| (name, OptionValue { value: Some(Value::Text(text)) })).collect();
        Ok(Options { by_name })
    }

    pub async fn set_options(&self, mut options: Options) -> Refusals {
        let (session, mut refusals) = (&mut *self.lock().await, Refusals::default());
        // The schema is one of the catalog's, so that goes first.
        for (name, OptionValue { value }) in options.by_name.remove_entry(CATALOG).into_iter().chain(options.by_name) {
            let outcome = match (name.as_str(), value) {
                (CATALOG, Some(Value::Text(catalog))) => self.use_catalog(session, Some(&catalog)).await,
                (CATALOG, None) => self.use_catalog(session, None).await,
                (SCHEMA, Some(Value::Text(schema))) => use_schema(session, schema).await,
                (SCHEMA, None) => set(session, "search_path", None).await,
                (CATALOG | SCHEMA, Some(_)) => Err(invalid_value()),
                (name, value) => set(session, name, value).await,
            };
            if let Err(error) = outcome {
                let reason = match error.state {
                    SqlState::UndefinedObject | SqlState::InvalidName => Reason::InvalidName,
                    state if state.code().starts_with("22") => Reason::InvalidValue,
                    _ => Reason::Error,
                };
                refusals.by_name.insert(name, Refusal { reason: reason as i32 });
            }
        }
        refusals
    }

    /// A session has one catalog for life, so this starts another with the same settings.
    async fn use_catalog(&self, session: &mut B::Session, catalog: Option<&str>) -> Result<(), QueryError> {
        let mut next = self.open_in(catalog).map_err(|_| invalid_value())?;
        let [found, _] = sql::current(&mut next).await?;
        if catalog.is_some_and(|catalog| catalog != found) {
            return Err(invalid_value());
        } else if sql::current(session).await?[0] == found {
            return Ok(());
        } else if session.transaction() != Transaction::Idle {
            return Err(SqlState::ActiveSqlTransaction.error("the catalog cannot change in a transaction"));
        }
        let defaults = settings(&mut next).await?;
        for [name, value] in settings(session).await?.into_iter().filter(|setting| !defaults.contains(setting)) {
            let command = format!("SELECT set_config({}, {}, false)", literal(&name), literal(&value));
            match sql::select::<1>(&mut next, &command).await {
                // Such a setting follows from the others.
                Err(error) if error.state == SqlState::CantChangeRuntimeParam => {}
                outcome => outcome.map(drop)?,
            }
        }
        *session = next;
        Ok(())
    }
}

async fn use_schema(session: &mut impl Session, schema: String) -> Result<(), QueryError> {
    let lookup = format!("SELECT 1 FROM information_schema.schemata WHERE schema_name = {}", literal(&schema));
    if sql::select::<1>(session, &lookup).await?.is_empty() {
        return Err(invalid_value());
    }
    set(session, "search_path", Some(Value::Text(schema))).await
}

async fn set(session: &mut impl Session, name: &str, value: Option<Value>) -> Result<(), QueryError> {
    if name.split('.').any(str::is_empty) {
        return Err(SqlState::InvalidName.error("invalid name"));
    }
    let name = name.split('.').map(identifier).collect::<Vec<_>>().join(".");
    let value = match value {
        None => "DEFAULT".into(),
        Some(Value::Text(text)) => literal(&text),
        Some(Value::Bool(is_on)) => literal(if is_on { "on" } else { "off" }),
        Some(Value::Integer(number)) => literal(&number.to_string()),
        Some(Value::Float(number)) => literal(&number.to_string()),
        Some(Value::List(texts)) if texts.values.is_empty() => literal(""),
        Some(Value::List(texts)) => sql::list(texts.values.iter().map(|text| literal(text))),
    };
    sql::execute(session, &format!("SET {name} = {value}")).await.map(drop)
}

async fn settings(session: &mut impl Session) -> Result<Vec<[String; 2]>, QueryError> {
    sql::select(session, "SHOW ALL").await
}

fn invalid_value() -> QueryError {
    SqlState::InvalidParameterValue.error("invalid value")
}
