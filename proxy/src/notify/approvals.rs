//! Announces each approval that waits, at least once. The store knows which have been, so a restart loses none.

use chrono::Utc;
use icepilot_store::Approval;
use serde::Serialize;

use super::{LONGEST_PAUSE, LOOK_EVERY, post};
use crate::gateway::Gateway;

#[derive(Serialize)]
struct Announcement<'a> {
    event: &'static str,
    /// What chat tools show. They read it as markup, so it holds nothing that a user wrote.
    text: String,
    approval: &'a Approval,
}

/// Never ends, unless there is no webhook.
pub async fn announce(gateway: Gateway) {
    let (config, store) = (gateway.config().approvals.clone(), gateway.store());
    let Some(url) = &config.webhook else { return };
    let mut pause = LOOK_EVERY;
    loop {
        tokio::time::sleep(pause).await;
        if !gateway.replicas().leads() {
            continue;
        }
        let mut has_failed = false;
        for approval in store.unannounced_approvals(Utc::now()).await.unwrap_or_default() {
            let announced = async {
                let text =
                    format!("Approval {} waits for a decision. See it with: icepilot approvals show {0}", approval.id);
                let announcement = Announcement { event: "approval.requested", text, approval: &approval };
                post(url, config.webhook_secret.as_ref(), &announcement).await?;
                anyhow::Ok(store.mark_announced(approval.id).await?)
            };
            if let Err(error) = announced.await {
                tracing::warn!("could not announce approval {}, and will try again: {error}", approval.id);
                has_failed = true;
            }
        }
        pause = if has_failed { (2 * pause).min(LONGEST_PAUSE) } else { LOOK_EVERY };
    }
}
