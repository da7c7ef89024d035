//! Asks an orchestrator to run a table's job again.

use icepilot_maintenance::Rerun;
use serde::Serialize;

use super::{LONGEST_PAUSE, LOOK_EVERY, post};
use crate::config::Config;

/// Other incidents wait meanwhile.
const ATTEMPTS: u32 = 4;

#[derive(Serialize)]
struct Request<'a> {
    event: &'static str,
    /// The same when a request is sent again.
    incident_id: i64,
    table: String,
    job: Option<&'a str>,
    downstream: &'a [String],
}

pub async fn ask_for_rerun(
    config: &Config,
    Rerun { incident_id, table, job, downstream }: &Rerun,
) -> Result<(), String> {
    let url = config.rerun_webhook(table).ok_or("there is no webhook")?;
    let request = Request {
        event: "job.rerun",
        incident_id: *incident_id,
        table: table.to_string(),
        job: job.as_deref(),
        downstream,
    };
    let (mut pause, mut attempts) = (LOOK_EVERY, 1);
    while let Err(failure) = post(url, config.incidents.webhook_secret.as_ref(), &request).await {
        pause = failure.next_pause(pause);
        if failure.is_final() || attempts == ATTEMPTS || pause > LONGEST_PAUSE {
            return Err(failure.to_string());
        }
        tokio::time::sleep(pause).await;
        attempts += 1;
    }
    Ok(())
}
