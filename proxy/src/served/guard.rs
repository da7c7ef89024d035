//! What a user may ask of the served catalog. Its clients read and write files themselves, where no mask, filter or
//! approval applies.

use icepilot_access::Operation::{self, Alter, Create, Delete, Drop, Insert, Select, Update};
use icepilot_access::Principal;
use icepilot_lake::{
    Catalog, JsonCommit, MetadataFile, Outline, PATH_PROPERTIES, SqlCatalog, TAG_PROPERTY, TableName, is_within,
};
use icepilot_protocols::iceberg::{Request, RestError, ViewRequest};
use icepilot_router::{Guard, Mode, Warden};
use icepilot_types::QueryError;

use crate::config::Config;

pub struct Caller<'a> {
    pub principal: &'a Principal,
    pub warden: Warden<'a>,
    pub config: &'a Config,
}

/// What a request changes, for the audit chain.
pub struct Change {
    pub what: &'static str,
    pub names: Vec<String>,
}

/// What a request needs, beside the right to change anything at all.
#[derive(Default)]
struct Needs<'a> {
    on_tables: Vec<(Operation, &'a TableName)>,
    on_namespace: Option<(Operation, &'a str)>,
    /// Each with its namespace.
    locations: Vec<(&'a str, &'a str)>,
    rename: Option<(&'a TableName, &'a TableName)>,
    changes_tags: bool,
}

impl Caller<'_> {
    /// Listings are narrowed afterwards, and a table is checked again once it is loaded.
    pub async fn admit(&self, catalog: &SqlCatalog, request: &Request) -> Result<Option<Change>, RestError> {
        let (what, needs) = match request {
            Request::ListNamespaces { .. }
            | Request::LoadNamespace(_)
            | Request::CheckNamespace(_)
            | Request::ListTables(_)
            | Request::View(ViewRequest::List(_)) => return Ok(None),
            Request::CheckTable(name) | Request::View(ViewRequest::Load(name) | ViewRequest::Check(name)) => {
                return self.warden.may(Select, name).map_err(forbidden).map(|()| None);
            }
            Request::LoadTable(name) | Request::Report { name, .. } => return self.may_load(name, None).map(|()| None),
            Request::CreateNamespace { namespace, properties } => {
                ("create namespace", Needs::of_namespace(Create, namespace, properties.get("location")))
            }
            Request::UpdateNamespace { namespace, updates, .. } => {
                ("update namespace", Needs::of_namespace(Alter, namespace, updates.get("location")))
            }
            Request::DropNamespace(namespace) => ("drop namespace", Needs::of_namespace(Drop, namespace, None)),
            Request::CreateTable { name, creation, .. } => {
                let paths = PATH_PROPERTIES.iter().filter_map(|key| creation.properties.get(*key));
                ("create table", Needs::of(&[Create], name).at(&name.namespace, paths.chain(&creation.location)))
            }
            Request::RegisterTable { name, metadata_location, overwrite } => {
                let operations = if *overwrite { &[Create, Drop][..] } else { &[Create] };
                ("register table", Needs::of(operations, name).at(&name.namespace, [metadata_location]))
            }
            Request::CommitTable(commit) => ("commit", Needs::of_commits(std::slice::from_ref(commit))),
            Request::CommitTransaction(commits) => ("commit", Needs::of_commits(commits)),
            Request::RenameTable { from, to } | Request::View(ViewRequest::Rename { from, to }) => (
                "rename",
                Needs { on_tables: vec![(Alter, from), (Create, to)], rename: Some((from, to)), ..Needs::default() },
            ),
            Request::DropTable { name, purge: false } => ("drop table", Needs::of(&[Drop], name)),
            Request::DropTable { name, purge: true } => ("drop and purge table", Needs::of(&[Drop], name)),
            Request::View(ViewRequest::Create(name, _)) => ("create view", Needs::of(&[Create], name)),
            Request::View(ViewRequest::Commit(name, _)) => ("replace view", Needs::of(&[Alter], name)),
            Request::View(ViewRequest::Drop(name)) => ("drop view", Needs::of(&[Drop], name)),
        };
        self.may_change()?;
        self.check(catalog, &needs).await?;
        let mut names: Vec<_> = needs.on_tables.iter().map(|(_, name)| name.to_string()).collect();
        names.extend(needs.on_namespace.map(|(_, namespace)| format!("{}.{namespace}", catalog.name())));
        names.dedup();
        Ok(Some(Change { what, names }))
    }

    /// Metadata holds bounds and partition values, and leads to the files.
    pub fn may_load(&self, name: &TableName, file: Option<&MetadataFile>) -> Result<(), RestError> {
        self.warden.may(Select, name).map_err(forbidden)?;
        let only_by_sql = |cause: String| RestError::forbidden(format!("{cause}, so it can be read only by SQL"));
        let outline = file.filter(|_| self.warden.hides_values()).map(|file| Outline::of(file.outline()));
        self.warden.check_unrestricted(name, outline.as_ref()).map_err(|refusal| only_by_sql(refusal.message))?;
        let rule = self.warden.guards.set.approval_rule(Mode::Enforce, &[(Select, name.to_string())], 0);
        rule.map_or(Ok(()), |_| Err(only_by_sql(format!("reading \"{name}\" needs approval"))))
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

    /// A snapshot of any table may name any file, and nothing keeps a manifest as it was when it was checked. So whoever
    /// can commit here can read every column, through a table of their own.
    fn may_change(&self) -> Result<(), RestError> {
        let Warden { guards, rights } = self.warden;
        let obstacle = guards.set.in_mode(Mode::Enforce).find_map(|guard| match guard {
            Guard::Mask(..) => Some("masks"),
            Guard::RowFilter(..) => Some("row filters"),
            Guard::Approval(_) => Some("rules for approval"),
            Guard::BranchOnly => Some("branch_only"),
            Guard::ReadOnly | Guard::Limit(..) | Guard::PartitionFilter(_) => None,
        });
        let group = &guards.group;
        Err(RestError::forbidden(match obstacle {
            _ if guards.set.is_read_only() => format!("group \"{group}\" is read-only"),
            Some(obstacle) => format!("group \"{group}\" has {obstacle}, so it can make changes only by SQL"),
            None if rights.allows_everywhere(Select, self.config.catalogs.keys().map(String::as_str)) => return Ok(()),
            None => "a user who may not read every table can make changes only by SQL".into(),
        }))
    }

    async fn check(&self, catalog: &SqlCatalog, needs: &Needs<'_>) -> Result<(), RestError> {
        for (operation, name) in &needs.on_tables {
            self.warden.may(*operation, name).map_err(forbidden)?;
            let columns = self.warden.rights.columns(*operation, &name.to_string());
            if !columns.are_all() {
                return Err(RestError::forbidden(format!(
                    "\"{name}\" can be changed only by SQL, as some columns may not be"
                )));
            }
        }
        if let Some((operation, namespace)) = needs.on_namespace {
            self.warden.may_throughout(operation, catalog.name(), namespace).map_err(forbidden)?;
        }
        if let Some((from, to)) = needs.rename {
            self.warden.may_rename(from, to).map_err(forbidden)?;
            self.config.check_rename(from, to).map_err(RestError::forbidden)?;
        }
        if needs.changes_tags && !self.warden.rights.sets_policy() {
            return Err(RestError::forbidden("only an admin may change the tags of columns"));
        }
        for (namespace, location) in &needs.locations {
            self.may_use(catalog, namespace, location).await?;
        }
        Ok(())
    }

    /// The server writes wherever a table's metadata says, with its own rights.
    async fn may_use(&self, catalog: &SqlCatalog, namespace: &str, location: &str) -> Result<(), RestError> {
        if self.warden.rights.sets_policy()
            || catalog.warehouse().is_some_and(|warehouse| is_within(location, warehouse))
        {
            return Ok(());
        }
        let properties = catalog.namespace_properties(namespace).await.unwrap_or_default();
        if properties.get("location").is_some_and(|folder| is_within(location, folder)) {
            return Ok(());
        }
        Err(RestError::forbidden(format!("only an admin may use \"{location}\", which is outside the warehouse")))
    }
}

impl<'a> Needs<'a> {
    fn of(operations: &[Operation], name: &'a TableName) -> Self {
        Self { on_tables: operations.iter().map(|operation| (*operation, name)).collect(), ..Self::default() }
    }

    fn of_namespace(operation: Operation, namespace: &'a str, location: Option<&'a String>) -> Self {
        Self { on_namespace: Some((operation, namespace)), ..Self::default() }.at(namespace, location)
    }

    /// What a snapshot says that it does is only its writer's word, so a commit needs every right to the table's rows.
    fn of_commits(commits: &'a [JsonCommit]) -> Self {
        let mut needs = Self::default();
        for JsonCommit { table, requirements, updates } in commits {
            let creates = requirements.contains(&iceberg::TableRequirement::NotExist);
            let operations = if creates { &[Create][..] } else { &[Insert, Update, Delete, Alter] };
            needs.on_tables.extend(operations.iter().map(|operation| (*operation, table)));
            for update in updates {
                let places =
                    PATH_PROPERTIES.map(|key| &update["updates"][key]).into_iter().chain([&update["location"]]);
                needs.locations.extend(places.filter_map(|place| Some((table.namespace.as_str(), place.as_str()?))));
                let set = update["updates"]
                    .as_object()
                    .into_iter()
                    .flat_map(|properties| properties.keys().map(String::as_str));
                let removed = update["removals"].as_array().into_iter().flatten().filter_map(|key| key.as_str());
                needs.changes_tags |= !creates && set.chain(removed).any(|key| key.starts_with(TAG_PROPERTY));
            }
        }
        needs
    }

    fn at(self, namespace: &'a str, locations: impl IntoIterator<Item = &'a String>) -> Self {
        Self { locations: locations.into_iter().map(|location| (namespace, location.as_str())).collect(), ..self }
    }
}

fn forbidden(refusal: QueryError) -> RestError {
    RestError::forbidden(refusal.hint.iter().fold(refusal.message, |message, hint| format!("{message}. {hint}")))
}
