//! A step of a repair as an OpenLineage event: <https://openlineage.io/spec/2-0-2/OpenLineage.json>.

use icepilot_store::{Incident, IncidentStatus, Step};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

const PRODUCER: &str = concat!("urn:icepilot:", env!("CARGO_PKG_VERSION"));
const SPEC: &str = "https://openlineage.io/spec/2-0-2/OpenLineage.json";

/// An incident is a run, of a job that reads the quarantine and writes the table.
pub(super) fn event(incident: &Incident, step: &Step) -> Value {
    use IncidentStatus::*;
    let transition = match step.status {
        Detected => "START",
        Observed | Suggested | AwaitingApproval | Repairing | Verifying | Undoing => "RUNNING",
        Resolved | Noted => "COMPLETE",
        Dismissed => "ABORT",
        Escalated => "FAIL",
    };
    // Another server's incident may have the same id.
    let (hash, mut bytes) = (digest(&SHA256, format!("{} {}", incident.id, incident.subject).as_bytes()), [0; 10]);
    bytes.copy_from_slice(&hash.as_ref()[..10]);
    let run =
        uuid::Builder::from_unix_timestamp_millis(incident.opened_at.timestamp_millis() as u64, &bytes).into_uuid();
    let dataset = |suffix| json!([{ "namespace": "icepilot", "name": format!("{}{suffix}", incident.subject) }]);
    let facet = json!({
        "_producer": PRODUCER,
        "_schemaURL": format!("{SPEC}#/$defs/RunFacet"),
        "incident_id": incident.id,
        "step_id": step.id,
        "status": step.status,
        "cause": incident.story.cause_name(),
        "actor": step.actor,
        "detail": step.detail,
    });
    json!({
        "eventType": transition,
        "eventTime": step.at,
        "producer": PRODUCER,
        "schemaURL": format!("{SPEC}#/$defs/RunEvent"),
        "run": { "runId": run, "facets": { "icepilot_step": facet } },
        "job": { "namespace": "icepilot", "name": format!("repair.{}", incident.story.contract().unwrap_or_default()) },
        "inputs": dataset("_quarantine"),
        "outputs": dataset(""),
    })
}
