//! Creating and dropping schemas, and altering, renaming and dropping tables.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use icepilot_access::Operation::{self, Alter, Create, Drop, Insert, Update};
use icepilot_lake::{Alteration, Catalog, LakeError, Outcome, PATH_PROPERTIES, TAG_PROPERTY, TableName};
use icepilot_router::Act;
use icepilot_sql::{AlterTable, Ddl, Name, Rename, bind_alterations, from_lake, not_a_table};
use icepilot_types::{QueryError, SqlState};

use super::staged::{lost_race, outcome_unknown};
use crate::gateway::request::Request;
use crate::gateway::system;

impl Request {
    pub(super) async fn define(&self, ddl: &Ddl) -> Result<(), QueryError> {
        let (outcome, excused) = match ddl {
            Ddl::CreateSchema { name, if_not_exists } => {
                (self.create_schema(name).await, if_not_exists.then_some(SqlState::DuplicateSchema))
            }
            Ddl::DropSchema { name, if_exists, cascade } => {
                (self.drop_schema(name, *cascade).await, if_exists.then_some(SqlState::InvalidSchemaName))
            }
            Ddl::DropTable { names, if_exists } => (self.drop_tables(names, *if_exists).await, None),
            Ddl::CreateView(create) => (self.create_view(create).await, None),
            Ddl::DropView { names, if_exists } => (self.drop_views(names, *if_exists).await, None),
            Ddl::AlterTable { name, if_exists, alter } => {
                (self.alter(name, alter).await, if_exists.then_some(SqlState::UndefinedTable))
            }
            Ddl::RenameTable { name, if_exists, to } => {
                (self.rename(name, to).await, if_exists.then_some(SqlState::UndefinedTable))
            }
        };
        outcome.or_else(|error| if Some(error.state) == excused { Ok(()) } else { Err(error) })
    }

    /// The server would write with its own rights wherever a path points, and a tag decides who sees a column.
    pub(super) fn check_properties<'k>(&self, mut keys: impl Iterator<Item = &'k String>) -> Result<(), QueryError> {
        let is_policy = |key: &&String| PATH_PROPERTIES.contains(&key.as_str()) || key.starts_with(TAG_PROPERTY);
        match keys.find(is_policy).filter(|_| !self.warden().rights.sets_policy()) {
            Some(key) => Err(SqlState::InsufficientPrivilege.error(format!("only an admin may set \"{key}\""))),
            None => Ok(()),
        }
    }

    async fn create_schema(&self, name: &Name) -> Result<(), QueryError> {
        let (catalog, namespace, act) = self.schema(Create, name)?;
        if catalog.has_namespace(&namespace).await.map_err(|error| from_lake(&error))? {
            return Err(from_lake(&LakeError::NamespaceExists(namespace)));
        }
        self.clear("CREATE SCHEMA", &[act]).await?;
        catalog.create_namespace(&namespace, HashMap::new()).await.map_err(|error| from_lake(&error))
    }

    async fn drop_schema(&self, name: &Name, cascade: bool) -> Result<(), QueryError> {
        let (catalog, namespace, act) = self.schema(Drop, name)?;
        if !catalog.has_namespace(&namespace).await.map_err(|error| from_lake(&error))? {
            return Err(from_lake(&LakeError::NoSuchNamespace(namespace)));
        }
        let [mut tables, mut views] = [BTreeSet::new(), BTreeSet::new()];
        if cascade {
            let inner = catalog.namespaces().await.map_err(|error| from_lake(&error))?;
            if inner.iter().any(|inner| inner.strip_prefix(&namespace).is_some_and(|rest| rest.starts_with('.'))) {
                return Err(
                    from_lake(&LakeError::NamespaceNotEmpty(namespace)).with_hint("Drop the schemas within it first.")
                );
            }
            let listing = catalog.listing(Duration::ZERO).await.map_err(|error| from_lake(&error))?;
            [tables, views] = [&listing.tables, &listing.views]
                .map(|names| names.iter().filter(|name| name.namespace == namespace).cloned().collect::<BTreeSet<_>>());
        }
        if !tables.iter().chain(&views).all(|name| self.knows(name)) {
            return Err(
                SqlState::InsufficientPrivilege.error(format!("permission denied to drop all of \"{namespace}\""))
            );
        }
        let acts = [vec![act], self.may_drop(&tables).await?, self.may_drop(&views).await?].concat();
        self.clear("DROP SCHEMA", &acts).await?;
        self.drop_all(&tables).await?;
        self.drop_all_views(&views).await?;
        catalog.drop_namespace(&namespace).await.map_err(|error| from_lake(&error))
    }

    async fn drop_tables(&self, names: &[Name], if_exists: bool) -> Result<(), QueryError> {
        let mut tables = BTreeSet::new();
        for name in names {
            match self.existing_name(name).await {
                Err(error) if if_exists && error.state == SqlState::UndefinedTable => {}
                found => tables.extend([found?]),
            }
        }
        if !tables.is_empty() {
            self.clear("DROP TABLE", &self.may_drop(&tables).await?).await?;
        }
        self.drop_all(&tables).await
    }

    /// Catalogs drop one table or view at a time, so whatever can be checked is checked before the first.
    pub(super) async fn may_drop(&self, names: &BTreeSet<TableName>) -> Result<Vec<Act>, QueryError> {
        for name in names {
            self.may_redefine(Drop, name).await?;
        }
        Ok(names.iter().map(|name| (Drop, name.to_string())).collect())
    }

    async fn drop_all(&self, tables: &BTreeSet<TableName>) -> Result<(), QueryError> {
        for table in tables {
            match self.catalog(&table.catalog)?.drop_table(table).await {
                Ok(()) | Err(LakeError::NoSuchTable(_)) => self.move_lineage(table, None).await,
                Err(error) => return Err(from_lake(&error)),
            }
        }
        Ok(())
    }

    async fn alter(&self, name: &Name, alter: &AlterTable) -> Result<(), QueryError> {
        let table = self.writable(name).await?;
        self.may_redefine(Alter, table.name()).await?;
        // A column could be given a name that a grant allows.
        for operation in [Insert, Update] {
            self.warden().check_all_columns(operation, table.name(), Some(table.outline()))?;
        }
        let alterations = self.without_tables(|context| bind_alterations(alter, &table, context))?;
        for alteration in &alterations {
            match alteration {
                Alteration::SetProperties(properties) => self.check_properties(properties.keys())?,
                Alteration::RemoveProperties(keys) => {
                    self.check_properties(keys.iter().filter(|key| key.starts_with(TAG_PROPERTY)))?
                }
                _ => {}
            }
        }
        self.clear("ALTER TABLE", &[(Alter, table.name().to_string())]).await?;
        match self.shared.lake.alter(&table, &alterations).await {
            Outcome::Applied => Ok(()),
            Outcome::Stale => Err(lost_race(&"other writers keep changing the table's definition")),
            Outcome::Refused(cause) => Err(from_lake(&cause)),
            Outcome::Unknown(cause) => Err(outcome_unknown(&cause)),
        }
    }

    async fn rename(&self, name: &Name, to: &Rename) -> Result<(), QueryError> {
        let from = self.existing_name(name).await?;
        self.may_redefine(Alter, &from).await?;
        let path =
            icepilot_sql::SearchPath { catalog: &from.catalog, namespaces: std::slice::from_ref(&from.namespace) };
        let to = match to {
            Rename::Table(name) => path.stated(name).pop().filter(|to| to.catalog == from.catalog),
            Rename::Schema(namespace) => Some(TableName { namespace: namespace.clone(), ..from.clone() }),
        };
        let to = to.ok_or_else(|| SqlState::FeatureNotSupported.error("a table cannot move to another catalog"))?;
        not_reserved(&to.namespace)?;
        self.warden().may_rename(&from, &to)?;
        self.warden().check_unrestricted(&to, None)?;
        self.shared.config.check_rename(&from, &to).map_err(|cause| SqlState::InsufficientPrivilege.error(cause))?;
        self.clear("ALTER TABLE", &[(Alter, from.to_string()), (Create, to.to_string())]).await?;
        self.catalog(&from.catalog)?.rename_table(&from, &to).await.map_err(|error| from_lake(&error))?;
        self.move_lineage(&from, Some(&to)).await;
        Ok(())
    }

    async fn existing_name(&self, name: &Name) -> Result<TableName, QueryError> {
        let (candidates, otherwise) = self.changeable(name);
        for candidate in candidates {
            if self.is_table(&candidate).await? {
                return Ok(candidate);
            }
            if self.is_view(&candidate).await? {
                return Err(not_a_table(&candidate));
            }
        }
        Err(otherwise)
    }

    /// As of now. One whose files can't be read counts too.
    pub(super) async fn is_table(&self, name: &TableName) -> Result<bool, QueryError> {
        match self.catalog(&name.catalog)?.load(std::slice::from_ref(name), Duration::ZERO).await {
            Ok(versions) => Ok(versions.iter().any(Option::is_some)),
            Err(error @ LakeError::Catalog { .. }) => Err(from_lake(&error)),
            Err(_) => Ok(true),
        }
    }

    /// The first of several parts is a catalog. A nested namespace of the default one is quoted whole.
    fn schema(&self, operation: Operation, name: &Name) -> Result<(&dyn Catalog, String, Act), QueryError> {
        let (catalog, namespace) = match &name[..] {
            [catalog, namespace @ ..] if !namespace.is_empty() => (catalog, namespace.join(".")),
            _ => (&self.identity.catalog, name.concat()),
        };
        self.warden().may_throughout(operation, catalog, not_reserved(&namespace)?)?;
        let act = (operation, format!("{catalog}.{namespace}."));
        Ok((self.catalog(catalog)?, namespace, act))
    }

    pub(super) fn catalog(&self, name: &str) -> Result<&dyn Catalog, QueryError> {
        self.shared.lake.catalog(name).map_err(|error| from_lake(&error))
    }
}

pub(in crate::gateway) fn not_reserved(namespace: &str) -> Result<&str, QueryError> {
    if system::is_reserved(namespace) {
        return Err(SqlState::InsufficientPrivilege.error(format!("schema \"{namespace}\" is the system's own")));
    }
    Ok(namespace)
}
