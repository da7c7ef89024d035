//! Policies that were set by a call, and not in the config.

use crate::{Store, StoreError};

impl Store {
    /// Each pattern of tables with its settings, the last to be set last.
    pub async fn policies(&self) -> Result<Vec<(String, String)>, StoreError> {
        Ok(sqlx::query_as("SELECT tables, settings FROM policies ORDER BY rowid").fetch_all(&self.pool).await?)
    }

    /// `None` removes it.
    pub async fn set_policy(&self, tables: &str, settings: Option<&str>) -> Result<(), StoreError> {
        let query = match settings {
            Some(settings) => sqlx::query("REPLACE INTO policies VALUES (?, ?)").bind(tables).bind(settings),
            None => sqlx::query("DELETE FROM policies WHERE tables = ?").bind(tables),
        };
        query.execute(&self.pool).await?;
        Ok(())
    }
}
