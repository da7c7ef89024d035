//! The answers to `SHOW` and `DESCRIBE`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use icepilot_access::Operation::{Alter, Create, Delete, Drop, Insert, Select, Update};
use icepilot_sql::catalog::{Detail, Relation, RelationKind};
use icepilot_sql::mysql::{Listing, Show, quoted};
use icepilot_sql::no_such_table;
use icepilot_types::{QueryError, SqlState};

use super::Connection;
use crate::gateway::request::Request;
use crate::gateway::session::Parsed;
use crate::gateway::stream::crashed;
use crate::gateway::system::Directories;
use crate::gateway::system::mysql::{CHARACTER_SET, COLLATION, definition, find};

/// `ER_UNKNOWN_ERROR`
const UNKNOWN_WARNING: i32 = 1105;

pub(super) enum Shown {
    Query(Arc<Parsed>),
    Rows(RecordBatch),
}

impl Connection {
    /// `text` is that of the statement.
    pub(super) async fn show(&mut self, show: &Show, text: &str) -> Result<Shown, QueryError> {
        let rows = match show {
            Show::Listing(listing) => return self.listing(listing, text).await.map(Shown::Query),
            Show::Processes { is_full } => self.process.list(*is_full)?,
            Show::CreateTable(name) => match self.relation(name, Detail::Structures).await? {
                view @ Relation { kind: RelationKind::View, .. } => one_row(&[
                    ("View", &view.name),
                    ("Create View", &definition(&view)),
                    ("character_set_client", CHARACTER_SET),
                    ("collation_connection", COLLATION),
                ])?,
                table => one_row(&[("Table", &table.name), ("Create Table", &definition(&table))])?,
            },
            Show::CreateDatabase(name) => {
                let name = self.existing(name).await?;
                one_row(&[("Database", name), ("Create Database", &format!("CREATE DATABASE {}", quoted(name)))])?
            }
            Show::Grants => grants(&self.session.request())?,
            // What MySQL would warn of is an error here, so these are the notices that a Postgres client gets.
            Show::Warnings | Show::Errors => {
                let warnings = if matches!(show, Show::Warnings) { self.session.trace.notices() } else { Vec::new() };
                batch([
                    ("Level", Arc::new(StringArray::from(vec!["Warning"; warnings.len()])) as ArrayRef),
                    ("Code", Arc::new(Int32Array::from(vec![UNKNOWN_WARNING; warnings.len()]))),
                    ("Message", Arc::new(StringArray::from_iter_values(&warnings))),
                ])?
            }
        };
        Ok(Shown::Rows(rows))
    }

    async fn listing(&mut self, listing: &Listing, text: &str) -> Result<Arc<Parsed>, QueryError> {
        let query = match (&listing.table, &listing.database) {
            (Some(name), database) => {
                let in_database =
                    database.as_ref().zip(name.last()).map(|(database, table)| vec![database.clone(), table.clone()]);
                let relation = self.relation(in_database.as_ref().unwrap_or(name), Detail::Names).await?;
                listing.query(&relation.namespace, &relation.name)
            }
            (None, Some(database)) => listing.query(self.existing(database).await?, ""),
            (None, None) if let Some(database) = &self.variables().database => listing.query(database, ""),
            (None, None) if listing.is_of_database() => Err(SqlState::InvalidCatalogName.error("no database selected")),
            (None, None) => listing.query("", ""),
        };
        self.session.adopt(text, query?)
    }

    async fn relation(&mut self, name: &[String], detail: Detail) -> Result<Relation, QueryError> {
        let request = self.session.request();
        let directory = Directories::new(&request).get(&request.identity.catalog, detail).await?;
        let mut candidates = request.search_path().candidates(name).into_iter();
        let found = candidates.find_map(|name| find(&directory, &name).cloned());
        found.ok_or_else(|| no_such_table(name))
    }
}

/// A line for each grant that allows something, less what the user's key and group rule out.
fn grants(request: &Request) -> Result<RecordBatch, QueryError> {
    let (warden, user) = (request.warden(), request.identity.user());
    let lines = warden.rights.grants.iter().filter(|grant| !grant.denies).filter_map(|grant| {
        let operations = [Select, Insert, Update, Delete, Create, Drop, Alter].into_iter().filter(|it| {
            grant.operations.contains(it)
                && warden.rights.has_scope(it.scope())
                && (*it == Select || !warden.guards.set.is_read_only())
        });
        let names = operations.map(|it| it.to_string().to_uppercase()).reduce(|all, name| format!("{all}, {name}"))?;
        let tables = grant.tables.0.strip_prefix(&format!("{}.", request.identity.catalog)).unwrap_or(&grant.tables.0);
        let part = |name: &str| if name == "*" { name.into() } else { quoted(name) };
        let (database, table) = tables.rsplit_once('.').unwrap_or((tables, "*"));
        Some(format!("GRANT {names} ON {}.{} TO {}@`%`", part(database), part(table), quoted(user)))
    });
    batch([(&*format!("Grants for {user}@%"), Arc::new(StringArray::from(lines.collect::<Vec<_>>())) as ArrayRef)])
}

fn one_row(values: &[(&str, &str)]) -> Result<RecordBatch, QueryError> {
    batch(values.iter().map(|(name, value)| (*name, Arc::new(StringArray::from(vec![*value])) as ArrayRef)))
}

fn batch<'n>(columns: impl IntoIterator<Item = (&'n str, ArrayRef)>) -> Result<RecordBatch, QueryError> {
    let columns = columns.into_iter().map(|(name, values)| (name, values, true));
    RecordBatch::try_from_iter_with_nullable(columns).map_err(|_| crashed())
}
