//! Listings, which come in pages and one namespace at a time.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde::Deserialize;

use super::answer::Answer;
use super::client::{Client, Request};
use super::route::{Levels, Route};
use crate::{LakeError, Listing, TableName};

const CONCURRENT_REQUESTS: usize = 8;
const DEEPEST_NAMESPACE: usize = 16;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Page {
    namespaces: Option<Vec<Levels>>,
    identifiers: Option<Vec<Identifier>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

pub(super) async fn namespaces(client: &Client) -> Result<BTreeSet<Levels>, LakeError> {
    let (mut found, mut parents) = (BTreeSet::new(), vec![Levels::new()]);
    while !parents.is_empty() {
        let listings = stream::iter(parents).map(|parent| children(client, parent));
        parents = listings.buffered(CONCURRENT_REQUESTS).try_concat().await?;
        parents.retain(|namespace| found.insert(namespace.clone()) && namespace.len() < DEEPEST_NAMESPACE);
    }
    Ok(found)
}

pub(super) async fn tables(client: &Client) -> Result<Vec<TableName>, LakeError> {
    names(client, namespaces(client).await?, Route::Tables).await
}

pub(super) async fn everything(client: &Client) -> Result<Listing, LakeError> {
    let namespaces = namespaces(client).await?;
    let with_views = if client.session().await?.routes.has_views { namespaces.clone() } else { BTreeSet::new() };
    Ok(Listing {
        namespaces: namespaces.iter().map(|levels| levels.join(".")).collect(),
        tables: names(client, namespaces, Route::Tables).await?,
        views: names(client, with_views, Route::Views).await?,
    })
}

async fn names(
    client: &Client,
    namespaces: BTreeSet<Levels>,
    route: fn(Levels) -> Route,
) -> Result<Vec<TableName>, LakeError> {
    let listings = stream::iter(namespaces).map(|namespace| names_in(client, namespace, route));
    let mut names = listings.buffered(CONCURRENT_REQUESTS).try_concat().await?;
    names.sort();
    names.dedup();
    Ok(names)
}

async fn children(client: &Client, parent: Levels) -> Result<Vec<Levels>, LakeError> {
    let joined = parent.join(&client.session().await?.routes.separator);
    let request = || {
        let request = Request::get(Route::Namespaces);
        if parent.is_empty() { request } else { request.query("parent", &joined) }
    };
    // Catalogs without nested namespaces either refuse a parent or ignore it.
    let is_empty = |answer: &Answer| !parent.is_empty() && (is_out_of_sight(answer) || answer.is_unsupported());
    let listed = pages(client, request, is_empty).await?.into_iter().filter_map(|page| page.namespaces).flatten();
    Ok(listed.filter(|child| child.len() > parent.len() && child.starts_with(&parent)).collect())
}

async fn names_in(client: &Client, namespace: Levels, route: fn(Levels) -> Route) -> Result<Vec<TableName>, LakeError> {
    // No name in SQL leads to a level that holds a dot.
    let has_dot = namespace.iter().any(|level| level.contains('.'));
    if has_dot || client.session().await?.routes.check(&namespace, None).is_err() {
        return Ok(Vec::new());
    }
    let pages = pages(client, || Request::get(route(namespace.clone())), is_out_of_sight).await?;
    let listed = pages.into_iter().filter_map(|page| page.identifiers).flatten();
    Ok(listed.map(|table| TableName::new(&client.name, namespace.join("."), table.name)).collect())
}

/// A namespace that was just dropped, or that this login may not look into.
fn is_out_of_sight(answer: &Answer) -> bool {
    answer.is_not_found() || answer.status == StatusCode::FORBIDDEN
}

async fn pages(
    client: &Client,
    request: impl Fn() -> Request,
    is_empty: impl Fn(&Answer) -> bool,
) -> Result<Vec<Page>, LakeError> {
    let session = client.session().await?;
    let (mut pages, mut token, mut used) = (Vec::new(), String::new(), HashSet::new());
    while used.insert(token.clone()) {
        let mut request = request().query("pageToken", token);
        if let Some(size) = session.properties.get("rest-page-size") {
            request = request.query("pageSize", size);
        }
        let answer = client.send(request).await?;
        if pages.is_empty() && is_empty(&answer) {
            return Ok(pages);
        }
        let mut page: Page = answer.json()?;
        token = page.next_page_token.take().unwrap_or_default();
        pages.push(page);
        if token.is_empty() {
            return Ok(pages);
        }
    }
    Err(client.unavailable("its listing never ends: it gave the same page token twice"))
}
