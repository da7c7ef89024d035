//! What a user may ask of the served catalog. Its clients read and write files themselves, where no mask applies.

use std::collections::BTreeSet;

use icepilot_lake::{Catalog, JsonCommit, MetadataFile, PATH_PROPERTIES, SqlCatalog, TableName, is_within};
use icepilot_protocols::iceberg::{Request, RestError};

use crate::config::{Config, GuardsConfig};

pub struct Caller<'a> {
    pub user: &'a str,
    pub group: &'a str,
    admin: bool,
    guards: &'a GuardsConfig,
    config: &'a Config,
}

impl<'a> Caller<'a> {
    pub fn of(config: &'a Config, user: &'a str) -> Result<Self, RestError> {
        let caller = config.membership(user).and_then(|(group, admin)| {
            Some(Self { user, group, admin, guards: &config.groups.get(group)?.guards, config })
        });
        caller.ok_or_else(|| RestError::forbidden("the user has no group"))
    }

    pub async fn admit(&self, catalog: &SqlCatalog, request: &Request) -> Result<(), RestError> {
        let places: Vec<(&str, &str)> = match request {
            Request::ListNamespaces { .. }
            | Request::LoadNamespace(_)
            | Request::CheckNamespace(_)
            | Request::ListTables(_)
            | Request::CheckTable(_) => return Ok(()),
            Request::LoadTable(name) | Request::Report { name, .. } => return self.may_load(name),
            Request::View(request) if request.only_reads() => return Ok(()),
            Request::DropNamespace(_) | Request::DropTable { .. } | Request::View(_) => Vec::new(),
            Request::RenameTable { from, to } => return self.may_change().and_then(|()| self.may_rename(from, to)),
            Request::CreateNamespace { namespace, properties } => in_namespace(namespace, properties.get("location")),
            Request::UpdateNamespace { namespace, updates, .. } => in_namespace(namespace, updates.get("location")),
            Request::CreateTable { name, creation, .. } => {
                let paths = PATH_PROPERTIES.iter().filter_map(|key| creation.properties.get(*key));
                in_namespace(&name.namespace, paths.chain(&creation.location))
            }
            Request::RegisterTable { name, metadata_location, .. } => {
                in_namespace(&name.namespace, [metadata_location])
            }
            Request::CommitTable(commit) => places_of(commit).collect(),
            Request::CommitTransaction(commits) => commits.iter().flat_map(places_of).collect(),
        };
        self.may_change()?;
        for (namespace, location) in places {
            self.may_use(catalog, namespace, location).await?;
        }
        Ok(())
    }

    /// Metadata holds bounds and partition values, and leads to the files.
    fn may_load(&self, name: &TableName) -> Result<(), RestError> {
        if masked_columns(self.guards, name).is_empty() {
            return Ok(());
        }
        let group = self.group;
        Err(RestError::forbidden(format!(
            "group \"{group}\" masks columns of \"{name}\", so it can read it only by SQL"
        )))
    }

    /// A snapshot of any table may name any file, and nothing keeps a manifest as it was when it was checked. So whoever
    /// can commit here can read every column, through a table of their own.
    fn may_change(&self) -> Result<(), RestError> {
        let group = self.group;
        if self.guards.read_only {
            return Err(RestError::forbidden(format!("group \"{group}\" is read-only")));
        }
        if !self.guards.mask.is_empty() {
            return Err(RestError::forbidden(format!(
                "group \"{group}\" has masks, so it can make changes only by SQL"
            )));
        }
        Ok(())
    }

    /// Masks go by name, so a table mustn't leave its own behind.
    fn may_rename(&self, from: &TableName, to: &TableName) -> Result<(), RestError> {
        let keeps_masks = |guards| masked_columns(guards, from).is_subset(&masked_columns(guards, to));
        match self.config.groups.iter().find(|(_, group)| !keeps_masks(&group.guards)) {
            Some((group, _)) => Err(RestError::forbidden(format!(
                "group \"{group}\" masks columns of \"{from}\"; mask them under \"{to}\" too before renaming it"
            ))),
            None => Ok(()),
        }
    }

    /// The server writes wherever a table's metadata says, with its own rights.
    async fn may_use(&self, catalog: &SqlCatalog, namespace: &str, location: &str) -> Result<(), RestError> {
        if self.admin || catalog.warehouse().is_some_and(|warehouse| is_within(location, warehouse)) {
            return Ok(());
        }
        let properties = catalog.namespace_properties(namespace).await.unwrap_or_default();
        if properties.get("location").is_some_and(|folder| is_within(location, folder)) {
            return Ok(());
        }
        Err(RestError::forbidden(format!("only an admin may use \"{location}\", which is outside the warehouse")))
    }

    /// For once the file is read, since it names locations of its own.
    pub async fn may_register(
        &self,
        catalog: &SqlCatalog,
        name: &TableName,
        file: &MetadataFile,
    ) -> Result<(), RestError> {
        let paths = PATH_PROPERTIES.iter().filter_map(|key| file.outline().properties().get(*key));
        let places: Vec<_> = paths.map(String::as_str).chain([file.outline().location()]).collect();
        for location in places {
            self.may_use(catalog, &name.namespace, location).await?;
        }
        Ok(())
    }
}

/// Names match in any case, as they do in SQL's guard.
fn masked_columns(guards: &GuardsConfig, name: &TableName) -> BTreeSet<String> {
    let name = name.to_string();
    let own = guards.mask.keys().filter(|masked| masked.table.to_string().eq_ignore_ascii_case(&name));
    own.map(|masked| masked.column.to_ascii_lowercase()).collect()
}

fn in_namespace<'a>(namespace: &'a str, locations: impl IntoIterator<Item = &'a String>) -> Vec<(&'a str, &'a str)> {
    locations.into_iter().map(|location| (namespace, location.as_str())).collect()
}

/// The locations that a commit gives its table, each with the table's namespace.
fn places_of(commit: &JsonCommit) -> impl Iterator<Item = (&str, &str)> {
    let values = commit
        .updates
        .iter()
        .flat_map(|update| PATH_PROPERTIES.map(|key| &update["updates"][key]).into_iter().chain([&update["location"]]));
    values.filter_map(|value| Some((commit.table.namespace.as_str(), value.as_str()?)))
}
