//! The SQL catalog on SQLite, in the table layout of PyIceberg and of Iceberg's JDBC catalog.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePool, SqlitePoolOptions};
use sqlx::{Row, SqliteConnection};

use super::{Catalog, Pointers, Swap, SwapOutcome};
use crate::{LakeError, TableName};

const CREATE_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name)
    );
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key)
    );";

pub struct SqlCatalog {
    name: String,
    warehouse: String,
    pool: SqlitePool,
}

impl SqlCatalog {
    /// Opens the database at `path`, creating it if it is absent. `name` selects its rows by `catalog_name`.
    pub async fn open(name: &str, path: &Path, warehouse: &str) -> Result<Self, LakeError> {
        // The journal mode is left alone: other programs share this file.
        let options =
            SqliteConnectOptions::new().filename(path).create_if_missing(true).busy_timeout(Duration::from_secs(10));
        let open = async {
            let pool = SqlitePoolOptions::new().max_connections(4).connect_with(options).await?;
            sqlx::raw_sql(CREATE_TABLES).execute(&pool).await?;
            Ok(pool)
        };
        let pool = open.await.map_err(|cause: sqlx::Error| LakeError::Catalog {
            catalog: name.into(),
            cause: format!("{}: {cause}", path.display()),
        })?;
        Ok(Self { name: name.into(), warehouse: warehouse.trim_end_matches('/').into(), pool })
    }

    /// Every `catalog_name` in the database, to explain why this one has no tables.
    pub async fn names_in_database(&self) -> Result<Vec<String>, LakeError> {
        let names = sqlx::query_scalar("SELECT DISTINCT catalog_name FROM iceberg_tables").fetch_all(&self.pool);
        names.await.map_err(|cause| self.failure(cause))
    }

    async fn read_pointers(&self) -> sqlx::Result<Pointers> {
        // Only the newer layout has `iceberg_type`, which tells views from tables.
        let rows = sqlx::query("SELECT * FROM iceberg_tables WHERE catalog_name = ? AND metadata_location IS NOT NULL")
            .persistent(false)
            .bind(&self.name)
            .fetch_all(&self.pool)
            .await?;
        rows.iter()
            .filter(|row| !matches!(row.try_get("iceberg_type"), Ok("VIEW")))
            .map(|row| {
                let text = |column| row.try_get::<String, _>(column);
                Ok((
                    TableName::new(&self.name, text("table_namespace")?, text("table_name")?),
                    text("metadata_location")?,
                ))
            })
            .collect()
    }

    async fn swap_all(&self, swaps: &[Swap]) -> sqlx::Result<SwapOutcome> {
        let mut transaction = self.pool.begin().await?;
        for swap in swaps {
            if !swap_one(&mut transaction, swap).await? {
                transaction.rollback().await?;
                return Ok(SwapOutcome::Stale);
            }
        }
        transaction.commit().await.map(|()| SwapOutcome::Swapped)
    }

    fn failure(&self, cause: sqlx::Error) -> LakeError {
        LakeError::Catalog { catalog: self.name.clone(), cause: cause.to_string() }
    }
}

#[async_trait]
impl Catalog for SqlCatalog {
    fn name(&self) -> &str {
        &self.name
    }

    fn warehouse(&self) -> &str {
        &self.warehouse
    }

    async fn pointers(&self) -> Result<Pointers, LakeError> {
        self.read_pointers().await.map_err(|cause| self.failure(cause))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<SwapOutcome, LakeError> {
        self.swap_all(swaps).await.map_err(|cause| self.failure(cause))
    }
}

async fn swap_one(connection: &mut SqliteConnection, Swap { table, from, to }: &Swap) -> sqlx::Result<bool> {
    let statement = if from.is_some() {
        "UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?5
         WHERE catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3 AND metadata_location = ?5"
    } else {
        sqlx::query("INSERT INTO iceberg_namespace_properties VALUES (?, ?, 'exists', 'true') ON CONFLICT DO NOTHING")
            .bind(&table.catalog)
            .bind(&table.namespace)
            .execute(&mut *connection)
            .await?;
        "INSERT INTO iceberg_tables
             (catalog_name, table_namespace, table_name, metadata_location, previous_metadata_location)
         VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING"
    };
    let query = sqlx::query(statement).bind(&table.catalog).bind(&table.namespace).bind(&table.table);
    Ok(query.bind(to).bind(from).execute(connection).await?.rows_affected() == 1)
}
