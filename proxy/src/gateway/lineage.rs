//! Lineage from what passes through the gateway: the plans of writes, and views. No statement fails for its sake.

use std::collections::HashSet;
use std::time::Duration;

use chrono::Utc;
use icepilot_lake::{Catalog, Table, TableName, View};
use icepilot_router::{Derivation, Guarded};
use icepilot_sql::{Placeholders, SearchPath, Statement};
use icepilot_store::{Direction, Edge, Origin};

use super::Gateway;
use super::request::Request;

/// The target of a column that only decides which rows there are.
const ALL_COLUMNS: &str = "*";
const VIEWS_EVERY: Duration = Duration::from_secs(5);
/// For a catalog whose listing takes many requests.
const DEAR_VIEWS_EVERY: Duration = Duration::from_secs(600);

impl Request {
    /// What is tried on a branch says nothing of how `main` is made.
    pub async fn note_writing(&self, query: &Guarded, table: &Table) {
        if self.settings.branch.is_some() {
            return;
        }
        let columns: Vec<_> = table.columns().iter().map(|column| column.name.clone()).collect();
        self.note_lineage(query, (table.name(), &columns), Origin::Statement).await
    }

    pub async fn note_lineage(&self, query: &Guarded, (target, columns): (&TableName, &[String]), origin: Origin) {
        let edge = |Derivation { source, column, position, is_copy }| {
            let into = position.and_then(|at: usize| columns.get(at)).map_or(ALL_COLUMNS, String::as_str);
            Edge { columns: Some((column, into.into())), is_copy, ..whole(&source, target, origin) }
        };
        let mut edges: Vec<_> = query.derivations().into_iter().filter(|it| it.source != *target).map(edge).collect();
        // A count reads no column.
        for table in
            query.estimate.scans.iter().map(|it| &it.scan).filter(|it| it.columns.is_empty()).map(|it| it.table.name())
        {
            edges.extend((table != target).then(|| whole(table, target, origin)));
        }
        if !edges.is_empty() {
            self.shared.store.add_lineage(&edges).await.unwrap_or_else(warn);
        } else if origin == Origin::View {
            self.move_lineage(target, None).await;
        }
    }

    pub async fn move_lineage(&self, from: &TableName, to: Option<&TableName>) {
        let to = to.map(TableName::to_string);
        self.shared.store.move_lineage(&from.to_string(), to.as_deref()).await.unwrap_or_else(warn);
    }
}

impl Gateway {
    /// Learns what the views that others make are made from. It never ends.
    pub async fn watch_views(&self) {
        let lake = self.lake();
        let watch = async |catalog: &dyn Catalog| {
            let mut seen = HashSet::new();
            loop {
                tokio::time::sleep(if catalog.lists_cheaply() { VIEWS_EVERY } else { DEAR_VIEWS_EVERY }).await;
                let listing = lake.listing(catalog.name()).await.unwrap_or_default();
                for name in &listing.views {
                    if let Ok(Some(view)) = lake.view(name).await
                        && seen.insert(view.metadata_location.clone())
                    {
                        let exists = |it: &TableName| {
                            it.catalog != name.catalog || listing.tables.contains(it) || listing.views.contains(it)
                        };
                        self.note_view(&view, sources(&view).into_iter().filter(exists).collect())
                            .await
                            .unwrap_or_else(warn);
                    }
                }
            }
        };
        futures::future::join_all(lake.catalogs().map(watch)).await;
    }

    /// One that was made here has its columns' lineage already.
    async fn note_view(&self, view: &View, sources: Vec<TableName>) -> Result<(), icepilot_store::StoreError> {
        let known = self.store().edges(&view.name.to_string(), Direction::Upstream).await?;
        if known.iter().all(|edge| edge.columns.is_none() || edge.origin != Origin::View) {
            let edges: Vec<_> = sources.iter().map(|source| whole(source, &view.name, Origin::View)).collect();
            self.store().add_lineage(&edges).await?;
        }
        Ok(())
    }
}

/// Another dialect may mean something else by a query, but names the same tables in it.
fn sources(view: &View) -> Vec<TableName> {
    let namespaces = [view.default_namespace()];
    let named = |(_, sql): (&str, &str)| match icepilot_sql::parse(&sql.replace('`', "\""), Placeholders::Numbered)
        .ok()?
        .pop()?
    {
        (_, Statement::Query(query)) => {
            Some(query.lookups(SearchPath { catalog: view.default_catalog(), namespaces: &namespaces }))
        }
        _ => None,
    };
    view.representations().find_map(named).unwrap_or_default().concat()
}

fn whole(source: &TableName, target: &TableName, origin: Origin) -> Edge {
    let (source, target) = (Some(source.to_string()), target.to_string());
    Edge { source, target, columns: None, job: None, origin, is_copy: false, seen_at: Utc::now() }
}

fn warn(error: icepilot_store::StoreError) {
    tracing::warn!(%error, "could not keep the lineage");
}
