//! Makes the [`Directory`] that a statement sees. Only here do a user's guards bear on what is listed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use icepilot_lake::{Listing, Outline, TableName};
use icepilot_sql::catalog::{
    Database, Detail, Directory, INFORMATION_SCHEMA, Namespace, OWNER_OID, Oid, PG_CATALOG, PG_CATALOG_OID, PG_TEMP,
    Relation, RelationKind, Role, Structure,
};
use icepilot_sql::{from_lake, view_structure};
use icepilot_types::QueryError;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{NAMESPACE, is_reserved, oids, postgres, structure};
use crate::gateway::request::Request;

const CONCURRENT_LOADS: usize = 16;
const OWNER: &str = "icepilot";
const PUBLIC: &str = "public";
const SCHEMA_OIDS: [(&str, Oid); 5] = [
    (PG_CATALOG, PG_CATALOG_OID),
    (PUBLIC, 2200),
    (INFORMATION_SCHEMA, 13_207),
    (NAMESPACE, 16_000),
    (PG_TEMP, 16_100),
];

/// Loads each catalog once, when it is first needed, so that all parts of a statement agree.
#[derive(Clone)]
pub(in crate::gateway) struct Directories(Arc<Loader>);

struct Loader {
    request: Request,
    catalogs: Mutex<HashMap<String, Arc<Loaded>>>,
}

#[derive(Default)]
struct Loaded {
    listing: OnceCell<Arc<Listing>>,
    /// By [`Detail`].
    directories: [OnceCell<Arc<Directory>>; 3],
}

impl Directories {
    pub fn new(request: &Request) -> Self {
        Self(Arc::new(Loader { request: request.clone(), catalogs: Mutex::default() }))
    }

    pub(super) fn request(&self) -> &Request {
        &self.0.request
    }

    pub async fn get(&self, catalog: &str, detail: Detail) -> Result<Arc<Directory>, QueryError> {
        let loaded = self.0.catalogs.lock().entry(catalog.into()).or_default().clone();
        let load = || async {
            let listing = match detail {
                Detail::Session => &Arc::default(),
                Detail::Names | Detail::Structures => {
                    let list = || self.request().shared.lake.listing(catalog);
                    loaded.listing.get_or_try_init(list).await.map_err(|error| from_lake(&error))?
                }
            };
            Ok::<_, QueryError>(Arc::new(self.request().directory(catalog, listing, detail).await))
        };
        loaded.directories[detail as usize].get_or_try_init(load).await.cloned()
    }
}

impl Request {
    async fn directory(&self, catalog: &str, listing: &Listing, detail: Detail) -> Directory {
        let mut kinds: BTreeMap<_, _> = listing.views.iter().map(|name| (name.clone(), RelationKind::View)).collect();
        let tables = listing.tables.iter().chain(self.view.written_names().filter(|name| name.catalog == catalog));
        kinds.extend(tables.map(|name| (name.clone(), RelationKind::Table)));
        kinds.retain(|name, _| detail > Detail::Session && !is_reserved(&name.namespace));

        let mut relations = super::OWN.clone();
        relations.extend(postgres::relations());
        if catalog == self.identity.catalog {
            relations.extend(self.temporary_relations());
        }
        let oids = oids::assign(kinds.keys().map(|name| [&*name.namespace, &*name.table]), oids::LASTING);
        let named: Vec<_> = kinds.into_iter().zip(oids).collect();
        let loads = stream::iter(named).map(|((name, kind), oid)| self.relation(name, kind, oid, detail));
        relations.extend(loads.buffer_unordered(CONCURRENT_LOADS).collect::<Vec<_>>().await);

        let namespaces = self.namespaces(&listing.namespaces, &relations);
        for relation in &mut relations {
            relation.namespace_oid = namespaces.get(&relation.namespace).map_or(0, |namespace| namespace.oid);
        }
        Directory::new(catalog.into(), self.databases(), self.roles(), namespaces.into_values().collect(), relations)
    }

    async fn relation(&self, name: TableName, kind: RelationKind, oid: Oid, detail: Detail) -> Relation {
        let (lake, guards) = (&self.shared.lake, &self.identity.group.guards);
        let loaded = match (kind, self.view.written(&name)) {
            _ if detail < Detail::Structures => Ok(None),
            (RelationKind::View, _) => lake.listed_view(&name).await.map(|view| view.map(|view| view_structure(&view))),
            (_, Some(table)) => Ok(Some(self.shown(&name, &table.outline()))),
            (_, None) => lake.outline(&name).await.map(|outline| outline.map(|outline| self.shown(&name, &outline))),
        };
        // One broken table must not keep a client from the others.
        let loaded = loaded.inspect_err(|error| tracing::debug!(table = %name, %error, "listed without its columns"));
        let is_writable = kind == RelationKind::Table && !guards.read_only && guards.check_unmasked(&name).is_ok();
        let structure = Arc::new(loaded.ok().flatten().unwrap_or_default());
        Relation { oid, namespace: name.namespace, namespace_oid: 0, name: name.table, kind, is_writable, structure }
    }

    /// A masked column may be NULL, and its default would show what many of its rows hold.
    fn shown(&self, name: &TableName, outline: &Outline) -> Structure {
        let masks: Vec<_> = self.identity.group.guards.masks.iter().filter(|rule| rule.covers(name)).collect();
        let columns = outline.columns.iter().filter_map(|column| {
            let mut attribute = structure::attribute(column)?;
            if masks.iter().any(|rule| outline.was_ever_named(column, &rule.column)) {
                (attribute.required, attribute.default) = (false, None);
            }
            Some(attribute)
        });
        let (rows, bytes) = if masks.is_empty() { (outline.rows, outline.bytes) } else { (None, None) };
        Structure { columns: columns.collect(), comment: outline.comment.clone(), sql: None, rows, bytes }
    }

    fn temporary_relations(&self) -> Vec<Relation> {
        let tables = &self.view.temporaries;
        let oids = oids::assign(tables.iter().map(|(name, _)| [PG_TEMP, name.as_str()]), oids::TEMPORARY);
        let relations = tables.iter().zip(oids).map(|((name, table), oid)| Relation {
            oid,
            namespace: PG_TEMP.into(),
            namespace_oid: 0,
            name: name.clone(),
            kind: RelationKind::Temporary,
            is_writable: true,
            structure: Arc::new(structure::of_temporary(table)),
        });
        relations.collect()
    }

    /// Every database has `public`, which is made when it is first needed.
    fn namespaces(&self, listed: &[String], relations: &[Relation]) -> BTreeMap<String, Namespace> {
        let listed = listed.iter().map(String::as_str).filter(|name| !is_reserved(name));
        let used = relations.iter().map(|relation| relation.namespace.as_str());
        let names: BTreeSet<_> = listed.chain(used).chain([PUBLIC]).collect();
        let oids = oids::assign(names.iter().map(|name| [*name, ""]), oids::LASTING);
        let namespaces = names.into_iter().zip(oids).map(|(name, hashed)| {
            let oid = SCHEMA_OIDS.iter().find(|(fixed, _)| *fixed == name).map_or(hashed, |(_, oid)| *oid);
            let is_writable = name == PG_TEMP || !(is_reserved(name) || self.identity.group.guards.read_only);
            (name.into(), Namespace { oid, name: name.into(), is_writable })
        });
        namespaces.collect()
    }

    fn databases(&self) -> Vec<Database> {
        let names: Vec<_> = self.shared.lake.catalogs().map(|catalog| catalog.name()).collect();
        let oids = oids::assign(names.iter().map(|name| ["", *name]), oids::LASTING);
        names.into_iter().zip(oids).map(|(name, oid)| Database { oid, name: name.into() }).collect()
    }

    /// Nobody is told who else may log in.
    fn roles(&self) -> Vec<Role> {
        let (user, is_admin) = (self.identity.client.user.as_str(), self.identity.admin);
        let oids = if user == OWNER { Vec::new() } else { oids::assign([["\0", user]], oids::LASTING) };
        let own = oids.into_iter().map(|oid| Role { oid, name: user.into(), is_admin });
        let owner = Role { oid: OWNER_OID, name: OWNER.into(), is_admin: is_admin || user != OWNER };
        std::iter::once(owner).chain(own).collect()
    }
}
