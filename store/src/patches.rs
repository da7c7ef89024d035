//! The patches that repair drift. The store knows nothing of what they do.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::database::{Row, sql, to_json};
use crate::{Store, StoreError};

const LISTED: u32 = 1000;

#[derive(Clone, Debug)]
pub struct StoredPatch<Body> {
    /// Zero until it is added.
    pub id: i64,
    pub contract: String,
    pub incident_id: Option<i64>,
    pub status: PatchStatus,
    pub body: Body,
    /// `None` for the loop.
    pub proposed_by: Option<String>,
    pub created_at: DateTime<Utc>,
    pub promoted_at: Option<DateTime<Utc>>,
    pub undo_until: Option<DateTime<Utc>>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::IntoStaticStr, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PatchStatus {
    Draft,
    /// In its shadow test.
    Failed,
    Active,
    Undone,
}

impl Store {
    /// Returns its id.
    pub async fn add_patch(&self, patch: &StoredPatch<impl Serialize + Sync>) -> Result<i64, StoreError> {
        let insert = sql!(
            "INSERT INTO patches (contract, incident_id, status, body, proposed_by, created_at)
             VALUES ($1, $2, $3, $4, $5, $6) RETURNING id",
            &patch.contract,
            patch.incident_id,
            <&str>::from(patch.status),
            to_json(&patch.body)?,
            patch.proposed_by.as_ref(),
            patch.created_at
        );
        let mut transaction = self.begin_write().await?;
        let id = insert.value(&mut transaction).await?;
        transaction.commit().await?;
        Ok(id)
    }

    pub async fn update_patch(&self, patch: &StoredPatch<impl Serialize + Sync>) -> Result<(), StoreError> {
        let update = sql!(
            "UPDATE patches SET incident_id = $1, status = $2, body = $3, promoted_at = $4, undo_until = $5 WHERE id = $6",
            patch.incident_id,
            <&str>::from(patch.status),
            to_json(&patch.body)?,
            patch.promoted_at,
            patch.undo_until,
            patch.id
        );
        Ok(update.run(self).await.map(drop)?)
    }

    pub async fn link_patch(&self, id: i64, incident_id: i64) -> Result<(), StoreError> {
        Ok(sql!("UPDATE patches SET incident_id = $1 WHERE id = $2", incident_id, id).run(self).await.map(drop)?)
    }

    pub async fn patch<Body: DeserializeOwned>(&self, id: i64) -> Result<Option<StoredPatch<Body>>, StoreError> {
        Ok(sql!("SELECT * FROM patches WHERE id = $1", id).first(self, patch).await?)
    }

    /// The latest 1,000, newest first.
    pub async fn patches<Body: DeserializeOwned>(&self, contract: &str) -> Result<Vec<StoredPatch<Body>>, StoreError> {
        let text = "SELECT * FROM patches WHERE contract = $1 ORDER BY id DESC LIMIT $2";
        Ok(sql!(text, contract, LISTED).all(self, patch).await?)
    }

    /// Those that are active or were, in the order of their promotion.
    pub async fn promoted_patches<Body: DeserializeOwned>(
        &self,
        contract: &str,
    ) -> Result<Vec<StoredPatch<Body>>, StoreError> {
        let text =
            "SELECT * FROM patches WHERE contract = $1 AND status IN ('active', 'undone') ORDER BY promoted_at, id";
        Ok(sql!(text, contract).all(self, patch).await?)
    }
}

fn patch<Body: DeserializeOwned>(row: &Row) -> sqlx::Result<StoredPatch<Body>> {
    Ok(StoredPatch {
        id: row.get("id")?,
        contract: row.get("contract")?,
        incident_id: row.get("incident_id")?,
        status: row.variant("status")?,
        body: row.json("body")?,
        proposed_by: row.get("proposed_by")?,
        created_at: row.time("created_at")?,
        promoted_at: row.optional_time("promoted_at")?,
        undo_until: row.optional_time("undo_until")?,
    })
}
