//! Tells one receiver of each notable step, in order and at least once. The store knows how far it has come.

use std::sync::Arc;

use icepilot_store::{Incident, IncidentStatus, Step, Store, StoreError};
use serde::Serialize;

use super::{LOOK_EVERY, post};
use crate::config::{Format, Receiver, Secret};
use crate::replicas::Replicas;

const STEPS_AT_ONCE: u32 = 1000;
/// PagerDuty's limit on a summary is 1,024.
const MAX_TEXT_BYTES: usize = 1000;

pub struct Courier {
    receiver: Receiver,
    secret: Option<Secret>,
    store: Store,
    /// `None` while another replica leads, and so moves it on.
    last_id: Option<i64>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Message<'a> {
    Generic {
        event: String,
        step_id: i64,
        text: String,
        incident: Details<'a>,
    },
    Lineage(serde_json::Value),
    Slack {
        text: String,
        mrkdwn: bool,
    },
    /// <https://developer.pagerduty.com/docs/events-api-v2/trigger-events/>
    PagerDuty {
        routing_key: &'a str,
        event_action: &'static str,
        dedup_key: String,
        payload: Alert<'a>,
    },
}

#[derive(Serialize)]
struct Alert<'a> {
    summary: String,
    source: &'a str,
    severity: &'static str,
    custom_details: Details<'a>,
}

#[derive(Serialize)]
struct Details<'a> {
    id: i64,
    subject: &'a str,
    kind: &'static str,
    status: IncidentStatus,
    summary: &'a str,
    cause: &'static str,
    evidence: &'a [String],
    blast_radius: &'a [String],
    fix: Option<&'static str>,
    approval_id: Option<i64>,
    detail: &'a str,
}

impl Courier {
    /// It will tell of all that happens from now on.
    pub async fn new(receiver: Receiver, secret: Option<Secret>, store: Store) -> Self {
        let last_id = store.last_notified(&address(&receiver)).await.ok();
        Self { receiver, secret, store, last_id }
    }

    pub async fn run(mut self, replicas: Arc<Replicas>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if !replicas.leads() || self.store.is_down() {
                self.last_id = None;
            } else if let Err(error) = self.catch_up().await {
                tracing::warn!(%error, "could not read the incidents to notify of");
            }
        }
    }

    async fn catch_up(&mut self) -> Result<(), StoreError> {
        let last_id = match self.last_id {
            Some(id) => id,
            None => *self.last_id.insert(self.store.last_notified(&address(&self.receiver)).await?),
        };
        for step in self.store.steps(None, last_id, STEPS_AT_ONCE).await? {
            let is_told = step.is_notable || matches!(self.receiver.format, Format::OpenLineage);
            let incident = if is_told { self.store.incident(step.incident_id).await? } else { None };
            if let Some(incident) = incident.filter(|incident| self.is_wanted(incident, &step)) {
                self.deliver(&self.message(&incident, &step), incident.id).await;
                self.store.mark_notified(&address(&self.receiver), step.id).await?;
            }
            self.last_id = Some(step.id);
        }
        Ok(())
    }

    /// Nobody is paged for what needs no person.
    fn is_wanted(&self, incident: &Incident, step: &Step) -> bool {
        let tables = incident.story.tables();
        let pages = step.status.needs_person() || !step.status.is_open();
        self.receiver.tables.as_ref().is_none_or(|own| tables.iter().any(|parts| own.matches(&parts.join("."))))
            && match self.receiver.format {
                Format::PagerDuty { .. } => pages,
                Format::OpenLineage => incident.story.kind() == "drift",
                Format::Generic | Format::Slack => true,
            }
    }

    async fn deliver(&self, message: &Message<'_>, incident_id: i64) {
        let mut pause = LOOK_EVERY;
        while let Err(failure) = post(&self.receiver.url, self.secret.as_ref(), message).await {
            if failure.is_final() {
                return tracing::error!("a notification of incident {incident_id} was refused: {failure}");
            }
            tracing::warn!("could not notify of incident {incident_id}, and will try again: {failure}");
            pause = failure.next_pause(pause);
            tokio::time::sleep(pause).await;
        }
    }

    fn message<'a>(
        &'a self,
        incident @ Incident { id, subject, story, opened_at, .. }: &'a Incident,
        step: &'a Step,
    ) -> Message<'a> {
        let details = Details {
            id: *id,
            subject,
            kind: story.kind(),
            status: step.status,
            summary: story.summary(),
            cause: story.cause_name(),
            evidence: &story.evidence,
            blast_radius: &story.blast_radius,
            fix: story.fix.as_ref().map(Into::into),
            approval_id: story.approval_id,
            detail: &step.detail,
        };
        let mut text = format!("Incident {id} on {subject} is {}: {}. {}.", step.status, step.detail, story.summary());
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        // Chat tools read these as the start of a link or a mention, and names are users' text.
        let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        match &self.receiver.format {
            Format::Generic => Message::Generic {
                event: format!("incident.{}", step.status),
                step_id: step.id,
                text: escaped,
                incident: details,
            },
            Format::OpenLineage => Message::Lineage(super::lineage::event(incident, step)),
            Format::Slack => Message::Slack { text: escaped, mrkdwn: false },
            Format::PagerDuty { routing_key } => Message::PagerDuty {
                routing_key: routing_key.expose(),
                event_action: if step.status.is_open() { "trigger" } else { "resolve" },
                // Another server's incident may have the same id.
                dedup_key: format!("icepilot-{id}-{}", opened_at.timestamp_micros()),
                payload: Alert {
                    summary: text,
                    source: subject,
                    severity: if step.status == IncidentStatus::Escalated { "error" } else { "warning" },
                    custom_details: details,
                },
            },
        }
    }
}

fn address(Receiver { format, url, tables }: &Receiver) -> String {
    let key = if let Format::PagerDuty { routing_key } = format { routing_key.expose() } else { "" };
    format!("{} {key} {}", url.expose(), tables.as_ref().map_or("", |tables| &tables.0))
}
