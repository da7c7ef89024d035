//! What the names in a statement mean: temporary tables, the system's relations, and the lake's tables and views.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use icepilot_lake::{Table, TableName};
use icepilot_router::Mode;
use icepilot_sql::catalog::{Lookup, PG_TEMP};
use icepilot_sql::{
    BoundQuery, Context, Name, Named, Parameters, Query, StoredView, from_lake, no_such_table, not_a_table,
};
use icepilot_types::{QueryError, SqlState};

use super::request::Request;
use super::system::{self, Directories};
use super::write::not_reserved;

const MAX_VIEWS: usize = 1000;

pub(super) struct Resolved {
    pub tables: HashMap<TableName, Named>,
    /// Those that row filters read.
    pub filter_tables: HashMap<TableName, Named>,
    directories: Directories,
}

impl Request {
    pub async fn bind(&self, query: &Query, parameters: Parameters<'_>) -> Result<BoundQuery, QueryError> {
        self.bind_resolved(query, &self.resolve(query).await?, parameters).await
    }

    /// Finds all that `query` may name, and all that the views among it may. What the user may not know of is
    /// not looked for.
    pub async fn resolve(&self, query: &Query) -> Result<Resolved, QueryError> {
        let (lake, directories) = (&self.shared.lake, Directories::new(self));
        let (mut tables, mut in_lake, mut views) = (HashMap::new(), BTreeSet::new(), 0);
        let mut lookups = query.lookups(self.search_path());
        loop {
            for candidates in &mut lookups {
                let own = candidates.iter().enumerate().find_map(|(position, name)| {
                    Some((position, name.clone(), self.own_relation(name, &directories)?))
                });
                if let Some((position, name, named)) = own {
                    candidates.truncate(position);
                    tables.insert(name, named);
                }
                candidates.retain(|name| !system::is_reserved(&name.namespace) && self.knows(name));
                in_lake.extend(candidates.iter().cloned());
            }
            // Each round reads them all anew, so that the last has them from one view of each catalog.
            let names: Vec<_> = in_lake.iter().cloned().collect();
            let found = self.view.read(lake, &names).await?;
            for candidates in std::mem::take(&mut lookups) {
                for name in candidates {
                    if found.contains_key(&name) || tables.contains_key(&name) {
                        break;
                    }
                    let Some(view) = self.stored_view(&name).await? else { continue };
                    if let Named::View(view) = &view {
                        lookups.extend(view.lookups());
                    }
                    tables.insert(name, view);
                    views += 1;
                    break;
                }
            }
            if views > MAX_VIEWS {
                return Err(SqlState::StatementTooComplex.error(format!("statement reads over {MAX_VIEWS} views")));
            }
            if lookups.is_empty() {
                if self.identity.group.guards.set.masks_tags() {
                    self.check_tags(&Vec::from_iter(found.keys().filter_map(|name| self.view.committed(name)))).await?;
                }
                tables.extend(self.view.keep(found).into_iter().map(|(name, table)| (name, Named::Iceberg(table))));
                self.note_meanings(&tables);
                return Ok(Resolved { filter_tables: self.filter_tables(&tables).await?, tables, directories });
            }
        }
    }

    pub async fn bind_resolved(
        &self,
        query: &Query,
        resolved: &Resolved,
        parameters: Parameters<'_>,
    ) -> Result<BoundQuery, QueryError> {
        let (mut directory, mut versions) = (Lookup::default(), HashMap::new());
        let wanted = icepilot_sql::versions(query, &self.context(Some(resolved), &versions, &directory), parameters)?;
        for (name, as_of) in wanted {
            if let Some(table) = self.view.committed(&name) {
                let past = table.at(&as_of).await.map_err(|error| from_lake(&error))?;
                self.view.hold(&past);
                versions.insert((name, as_of), past);
            }
        }
        loop {
            let bound = icepilot_sql::bind(query, &self.context(Some(resolved), &versions, &directory), parameters);
            let Some(detail) = directory.lacking() else {
                let bound = bound?;
                self.docket.disclose(|| self.shared.everyone.storable_constants(&bound));
                return Ok(BoundQuery { is_volatile: bound.is_volatile || directory.was_asked(), ..bound });
            };
            directory = Lookup::of(detail, resolved.directories.get(&self.identity.catalog, detail).await?);
        }
    }

    /// Binds something that names no table in a query.
    pub fn without_tables<T>(&self, bind: impl FnOnce(&Context) -> T) -> T {
        bind(&self.context(None, &HashMap::new(), &Lookup::default()))
    }

    /// The table of the lake that a statement is to change.
    pub async fn target(&self, name: &Name) -> Result<Arc<Table>, QueryError> {
        let (candidates, otherwise) = self.changeable(name);
        for candidate in candidates {
            if let Some(table) = self.view.target(&self.shared.lake, &candidate).await? {
                return Ok(table);
            }
            if self.is_view(&candidate).await? {
                return Err(not_a_table(&candidate));
            }
        }
        Err(otherwise)
    }

    /// What `name` can mean in the lake, in order, and the error for when none of that exists.
    pub fn changeable(&self, name: &Name) -> (Vec<TableName>, QueryError) {
        let (meanings, mut candidates) = (self.search_path().candidates(name), Vec::new());
        let unknown = self.check_known(&meanings).err();
        for candidate in meanings {
            match not_reserved(&candidate.namespace).map(drop) {
                Ok(()) => candidates.extend(self.knows(&candidate).then_some(candidate)),
                Err(_) if candidate.namespace == PG_TEMP && self.view.temporaries.get(&candidate.table).is_some() => {
                    let message = format!("this statement is not supported on temporary table \"{}\"", candidate.table);
                    return (candidates, SqlState::FeatureNotSupported.error(message));
                }
                Err(_) if candidate.namespace == PG_TEMP => {}
                Err(denied) if name.len() > 1 || system::has(&candidate) => return (candidates, denied),
                Err(_) => {}
            }
        }
        (candidates, unknown.unwrap_or_else(|| no_such_table(name)))
    }

    /// As of now. One whose metadata can't be read counts too.
    pub async fn is_view(&self, name: &TableName) -> Result<bool, QueryError> {
        use icepilot_lake::LakeError::{CorruptFile, MissingFile};
        match self.shared.lake.latest_view(name).await {
            Ok(view) => Ok(view.is_some()),
            Err(MissingFile(_) | CorruptFile { .. }) => Ok(true),
            Err(error) => Err(from_lake(&error)),
        }
    }

    /// As they are committed now, so that no transaction keeps a right that was taken away.
    async fn filter_tables(&self, tables: &HashMap<TableName, Named>) -> Result<HashMap<TableName, Named>, QueryError> {
        let guards = &self.identity.group.guards.set;
        let names =
            tables.keys().flat_map(|name| guards.row_filters(Mode::Enforce, name).flat_map(|it| it.lookups(name)));
        let names: Vec<_> = names.collect();
        if names.is_empty() {
            return Ok(HashMap::new());
        }
        let found = self.shared.lake.tables(&names).await.map_err(|error| from_lake(&error))?;
        found.values().for_each(|table| self.view.hold(table));
        Ok(found.into_iter().map(|(name, table)| (name, Named::Iceberg(table))).collect())
    }

    fn own_relation(&self, name: &TableName, directories: &Directories) -> Option<Named> {
        match name.namespace.as_str() {
            PG_TEMP => self.view.temporaries.get(&name.table).map(|table| table.named()),
            _ => system::relation(name, self, directories),
        }
    }

    async fn stored_view(&self, name: &TableName) -> Result<Option<Named>, QueryError> {
        let Some(view) = self.shared.lake.view(name).await.map_err(|error| from_lake(&error))? else { return Ok(None) };
        self.leave_connection().await;
        let stored = self.warden().may_read_view(name).and_then(|()| StoredView::of(&view));
        Ok(Some(stored.map_or_else(Named::Unusable, |view| Named::View(Arc::new(view)))))
    }
}
