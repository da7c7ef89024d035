//! `CREATE TABLE`, with or without a query.

use std::collections::HashMap;
use std::sync::Arc;

use icepilot_access::Operation;
use icepilot_lake::{Change, Command, Definition, LakeError, TAG_PROPERTY, TableName};
use icepilot_router::{Act, Admitted, BatchStream, Guarded, Slot};
use icepilot_sql::{CreateTable, Name, bind_definition, edits, from_lake};
use icepilot_types::{QueryError, SqlState};

use super::not_reserved;
use super::rows::write_rows;
use crate::gateway::record::Recorder;
use crate::gateway::request::Request;

/// Every PostgreSQL database has it, so it is made when it is first needed.
const PUBLIC: &str = "public";

/// What a new table is made from.
pub(super) enum Selected<'a> {
    Nothing,
    Columns(Box<Guarded>),
    Rows(Arc<Admitted>, BatchStream, Slot<'a>),
}

impl Selected<'_> {
    pub fn query(&self) -> Option<&Guarded> {
        match self {
            Self::Nothing => None,
            Self::Columns(query) => Some(query),
            Self::Rows(query, ..) => Some(query),
        }
    }
}

impl Request {
    /// With the number of rows selected, if any were. `None` if the table exists and that is allowed.
    pub(super) async fn create(
        &self,
        create: &CreateTable,
        recorder: &mut Recorder,
    ) -> Result<Option<(Change, Option<u64>)>, QueryError> {
        let (lake, name) = (&self.shared.lake, self.new_name(&create.name).await?);
        self.check_one_catalog(&name)?;
        let table = self.view.target(lake, &name).await?;
        match table.is_some() || self.is_view(&name).await? {
            true if create.if_not_exists => return Ok(None),
            true => return Err(from_lake(&LakeError::TableExists(name))),
            false => {}
        }
        let selected = self.selected(create, &[(Operation::Create, name.to_string())], recorder).await?;
        let columns = selected.query().map(|query| query.columns.as_ref());
        let mut definition = self.without_tables(|context| bind_definition(create, columns, context))?;
        self.check_properties(definition.properties.keys())?;
        selected.query().into_iter().for_each(|query| self.tag_copies(query, &mut definition));
        self.ensure_public(&name).await?;
        let table = lake.define(&name, &definition).await.map_err(|error| from_lake(&error))?;
        let Selected::Rows(query, batches, _slot) = selected else { return Ok(Some((Change::nothing(&table), None))) };
        let (change, rows) =
            write_rows(&table, Command::Insert, batches, |batch| edits(Command::Insert, batch)).await?;
        self.note_writing(&query, &table).await;
        Ok(Some((change, Some(rows))))
    }

    pub(super) async fn selected(
        &self,
        create: &CreateTable,
        acts: &[Act],
        recorder: &mut Recorder,
    ) -> Result<Selected<'_>, QueryError> {
        let selected = match &create.query {
            None => Selected::Nothing,
            Some(query) if create.is_empty => {
                Selected::Columns(self.guarded(query, &self.docket.parameters).await?.into())
            }
            Some(query) => {
                let (query, batches, slot) = self.open(("CREATE TABLE", acts), query, recorder).await?;
                return Ok(Selected::Rows(query, batches, slot));
            }
        };
        self.await_approval("CREATE TABLE", acts, None).await.map(|()| selected)
    }

    /// Where a new table or view goes: without a schema, in the first one of the search path that exists and is allowed.
    pub(super) async fn new_name(&self, name: &Name) -> Result<TableName, QueryError> {
        let mut missing = SqlState::InvalidSchemaName.error("no schema has been selected to create in");
        for candidate in self.search_path().stated(name) {
            let namespace = not_reserved(&candidate.namespace)?;
            if let Err(refusal) = self.warden().may(Operation::Create, &candidate) {
                missing = refusal;
            } else if self.has_namespace(&candidate).await? || namespace == PUBLIC {
                return self.warden().check_unrestricted(&candidate, None).map(|()| candidate);
            } else {
                missing =
                    from_lake(&LakeError::NoSuchNamespace(namespace.into())).with_hint("CREATE SCHEMA makes one.");
            }
        }
        Err(missing)
    }

    pub(super) async fn ensure_public(&self, name: &TableName) -> Result<(), QueryError> {
        if name.namespace != PUBLIC || self.has_namespace(name).await? {
            return Ok(());
        }
        self.record_change("CREATE SCHEMA", [format!("{}.{PUBLIC}", name.catalog)]).await?;
        match self.catalog(&name.catalog)?.create_namespace(PUBLIC, HashMap::new()).await {
            Ok(()) | Err(LakeError::NamespaceExists(_)) => Ok(()),
            Err(error) => Err(from_lake(&error)),
        }
    }

    async fn has_namespace(&self, name: &TableName) -> Result<bool, QueryError> {
        self.catalog(&name.catalog)?.has_namespace(&name.namespace).await.map_err(|error| from_lake(&error))
    }

    fn tag_copies(&self, query: &Guarded, Definition { columns, properties, .. }: &mut Definition) {
        for (column, mut tags) in columns.iter().zip(self.warden().tags_of_copy(query, &self.shared.everyone)) {
            let key = format!("{TAG_PROPERTY}{}", column.name);
            tags.extend(properties.remove(&key));
            properties.extend(tags.into_iter().reduce(|all, tag| format!("{all},{tag}")).map(|tags| (key, tags)));
        }
    }
}
