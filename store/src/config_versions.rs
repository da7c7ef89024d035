//! The sections of the config that were set through the API. The store knows nothing of what is in them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::database::{Purpose, Row, sql, to_json};
use crate::{AuditKey, Event, EventKind, Location, Store, StoreError};

const FIRST_SCHEMA: u32 = 7;

/// The default one is version 0: the file alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ConfigVersion {
    pub version: i64,
    pub created_at: DateTime<Utc>,
    pub created_by: String,
    pub comment: Option<String>,
    /// The sections in which it differs from the one before.
    pub changed: Vec<String>,
    /// All that the API has set, as of this version.
    pub sections: BTreeMap<String, serde_json::Value>,
}

impl Store {
    /// The newest ones up to `last`, newest first.
    pub async fn config_versions(&self, last: i64, limit: u32) -> Result<Vec<ConfigVersion>, StoreError> {
        let text = "SELECT * FROM config_versions WHERE version <= $1 ORDER BY version DESC LIMIT $2";
        Ok(sql!(text, last, limit).all(self, config_version).await?)
    }

    pub async fn latest_config_version(&self) -> Result<ConfigVersion, StoreError> {
        Ok(self.config_versions(i64::MAX, 1).await?.pop().unwrap_or_default())
    }

    /// The latest, of a store that is not opened. One of an older schema has none.
    pub async fn probe_config(location: &Location) -> Result<ConfigVersion, StoreError> {
        if Self::probe(location).await? < FIRST_SCHEMA {
            return Ok(ConfigVersion::default());
        }
        Self::connect(location, AuditKey::new(&[]), Purpose::Reading).await?.latest_config_version().await
    }

    /// Says whether its number was still free.
    pub async fn add_config_version(&self, added: &ConfigVersion) -> Result<bool, StoreError> {
        let ConfigVersion { version, created_at, created_by, comment, changed, sections } = added;
        let insert = sql!(
            "INSERT INTO config_versions VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
            *version,
            *created_at,
            created_by,
            comment.as_ref(),
            to_json(changed)?,
            to_json(sections)?
        );
        let mut transaction = self.begin_write().await?;
        if insert.run(&mut transaction).await? == 0 {
            return Ok(false);
        }
        let why = comment.as_ref().map(|comment| format!(" ({comment})")).unwrap_or_default();
        let event = |name: &String| match sections.get(name) {
            Some(value) => Event::new(EventKind::Config, format!("version {version}{why} set {name} to {value}")),
            None => Event::new(EventKind::Config, format!("version {version}{why} reset {name}")),
        };
        self.append(&mut transaction, &Vec::from_iter(changed.iter().map(|name| event(name).by(created_by)))).await?;
        transaction.commit().await?;
        Ok(true)
    }
}

fn config_version(row: &Row) -> sqlx::Result<ConfigVersion> {
    Ok(ConfigVersion {
        version: row.get("version")?,
        created_at: row.time("created_at")?,
        created_by: row.get("created_by")?,
        comment: row.get("comment")?,
        changed: row.json("changed")?,
        sections: row.json("sections")?,
    })
}
