//! Policies that were set by a call, and not in the config.

use crate::database::sql;
use crate::{Store, StoreError};

impl Store {
    /// Each pattern of tables with its settings, the last to be set last.
    pub async fn policies(&self) -> Result<Vec<(String, String)>, StoreError> {
        let query = sql!("SELECT tables, settings FROM policies ORDER BY id");
        Ok(query.all(self, |row| Ok((row.get("tables")?, row.get("settings")?))).await?)
    }

    /// `None` removes it.
    pub async fn set_policy(&self, tables: &str, settings: Option<&str>) -> Result<(), StoreError> {
        let mut transaction = self.begin_write().await?;
        sql!("DELETE FROM policies WHERE tables = $1", tables).run(&mut transaction).await?;
        if let Some(settings) = settings {
            sql!("INSERT INTO policies (tables, settings) VALUES ($1, $2)", tables, settings)
                .run(&mut transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }
}
