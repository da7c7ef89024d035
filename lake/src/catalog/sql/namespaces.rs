//! Namespaces. One exists if it has a property, a table or a view, or if one nested in it exists.

use std::collections::{BTreeMap, BTreeSet};

use super::database::Statement;
use super::{SqlCatalog, check_length, check_name};
use crate::LakeError;

/// The property that keeps a namespace in being when it has nothing else.
const MARKER: &str = "exists";

impl SqlCatalog {
    pub async fn namespace_properties(&self, namespace: &str) -> Result<BTreeMap<String, String>, LakeError> {
        self.require_namespace(namespace).await?;
        let sql = "SELECT property_key, property_value FROM iceberg_namespace_properties
                   WHERE catalog_name = $1 AND namespace = $2";
        let rows = self.rows.texts(Statement::new(sql, [&self.rows.catalog, namespace])).await?;
        Ok(rows.into_iter().filter(|[key, _]| key != MARKER).map(|[key, value]| (key, value)).collect())
    }

    pub async fn update_namespace(
        &self,
        namespace: &str,
        updates: &BTreeMap<String, String>,
        removals: &[String],
    ) -> Result<(), LakeError> {
        self.require_namespace(namespace).await?;
        let mut statements = Vec::new();
        for key in removals {
            check_length("a property's key", key, 255)?;
            let sql = "DELETE FROM iceberg_namespace_properties
                       WHERE catalog_name = $1 AND namespace = $2 AND property_key = $3";
            statements.push(Statement::new(sql, [&self.rows.catalog, namespace, key]));
        }
        for (key, value) in updates {
            statements.push(self.set_property(namespace, key, value)?);
        }
        statements.push(self.keep_namespace(namespace));
        self.rows.try_change(statements).await.map(drop)
    }

    /// Where the folders of its new tables go, unless it has a `location` property.
    pub fn default_location(&self, namespace: &str) -> String {
        format!("{}/{}", self.warehouse, folder_name(namespace))
    }

    pub(super) async fn all_namespaces(&self) -> Result<BTreeSet<String>, LakeError> {
        let sql = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
                   UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1";
        let mut all = BTreeSet::new();
        for [namespace] in self.rows.texts(Statement::new(sql, [&self.rows.catalog])).await? {
            all.extend(namespace.match_indices('.').map(|(end, _)| namespace[..end].to_owned()));
            all.insert(namespace);
        }
        Ok(all)
    }

    pub async fn require_namespace(&self, namespace: &str) -> Result<(), LakeError> {
        let exists = self.all_namespaces().await?.contains(namespace);
        if exists { Ok(()) } else { Err(LakeError::NoSuchNamespace(namespace.into())) }
    }

    pub(super) async fn add_namespace(
        &self,
        namespace: &str,
        properties: impl IntoIterator<Item = (String, String)>,
    ) -> Result<(), LakeError> {
        check_length("a name", namespace, 255)?;
        namespace.split('.').try_for_each(check_name)?;
        let mut statements = vec![self.keep_namespace(namespace).or_miss()];
        for (key, value) in properties {
            statements.push(self.set_property(namespace, &key, &value)?);
        }
        let is_new = !self.all_namespaces().await?.contains(namespace) && self.rows.try_change(statements).await?;
        if is_new { Ok(()) } else { Err(LakeError::NamespaceExists(namespace.into())) }
    }

    pub(super) async fn remove_namespace(&self, namespace: &str) -> Result<(), LakeError> {
        let all = self.all_namespaces().await?;
        if !all.contains(namespace) {
            return Err(LakeError::NoSuchNamespace(namespace.into()));
        }
        let has_children =
            all.iter().any(|other| other.strip_prefix(namespace).is_some_and(|end| end.starts_with('.')));
        let sql = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2
                   AND NOT EXISTS (SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2)";
        let mut statements = vec![Statement::new(sql, [&self.rows.catalog, namespace]).or_miss()];
        statements.extend(namespace.rsplit_once('.').map(|(parent, _)| self.keep_namespace(parent)));
        let is_dropped = !has_children && self.rows.try_change(statements).await?;
        if is_dropped { Ok(()) } else { Err(LakeError::NamespaceNotEmpty(namespace.into())) }
    }

    /// Makes sure that it has a row of its own, and so outlasts what is in it.
    pub(super) fn keep_namespace(&self, namespace: &str) -> Statement {
        let sql = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
                   SELECT $1, $2, $3, 'true' WHERE NOT EXISTS
                       (SELECT 1 FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2)
                   ON CONFLICT DO NOTHING";
        Statement::new(sql, [&self.rows.catalog, namespace, MARKER])
    }

    fn set_property(&self, namespace: &str, key: &str, value: &str) -> Result<Statement, LakeError> {
        check_length("a property's key", key, 255)?;
        check_length("a property's value", value, 1000)?;
        let sql = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
                   VALUES ($1, $2, $3, $4)
                   ON CONFLICT (catalog_name, namespace, property_key) DO UPDATE SET property_value = $4";
        Ok(Statement::new(sql, [&self.rows.catalog, namespace, key, value]))
    }
}

/// Readers disagree on what `#`, `?` or `%` mean in a location. Two names may share a folder: files' names are unique.
pub(super) fn folder_name(name: &str) -> String {
    let plain = name.replace(|letter: char| !letter.is_alphanumeric() && !"-_.".contains(letter), "_");
    if plain.starts_with('.') { format!("_{plain}") } else { plain }
}
