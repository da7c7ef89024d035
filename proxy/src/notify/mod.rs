//! Webhooks: for approvals that wait, for incidents, and to ask an orchestrator for a rerun.

mod approvals;
mod incidents;
mod lineage;
mod rerun;

use std::fmt;
use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use ring::hmac;
use serde::Serialize;

use crate::config::Secret;
pub use approvals::announce;
pub use incidents::Courier;
pub use rerun::ask_for_rerun;

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(10);

/// It never holds the URL, which is often a secret.
#[derive(Debug)]
enum Failure {
    Unreachable(String),
    Answered { status: StatusCode, retry_after: Option<Duration> },
}

/// `secret` signs the body.
async fn post(url: &Secret, secret: Option<&Secret>, body: &impl Serialize) -> Result<(), Failure> {
    let unreachable = |error: reqwest::Error| Failure::Unreachable(error.without_url().to_string());
    let body = serde_json::to_vec(body).map_err(|error| Failure::Unreachable(error.to_string()))?;
    let client = reqwest::Client::builder().timeout(DEADLINE).redirect(reqwest::redirect::Policy::none());
    let mut request = client.build().map_err(unreachable)?.post(url.expose()).header(CONTENT_TYPE, "application/json");
    if let Some(secret) = secret {
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes()), &body);
        request = request.header("x-icepilot-signature", format!("sha256={}", hex::encode(signature)));
    }
    let answer = request.body(body).send().await.map_err(unreachable)?;
    let seconds = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    match answer.status() {
        status if status.is_success() => Ok(()),
        status => Err(Failure::Answered { status, retry_after: seconds.map(Duration::from_secs) }),
    }
}

impl Failure {
    /// Whether it is the message that the receiver refuses, and always will.
    fn is_final(&self) -> bool {
        use StatusCode as S;
        matches!(self, Self::Answered { status: S::BAD_REQUEST | S::PAYLOAD_TOO_LARGE | S::UNPROCESSABLE_ENTITY, .. })
    }

    /// After `last`, or for as long as the receiver asks, up to ten minutes.
    fn next_pause(&self, last: Duration) -> Duration {
        let asked = if let Self::Answered { retry_after, .. } = self { *retry_after } else { None };
        (2 * last).min(LONGEST_PAUSE).max(asked.unwrap_or_default().min(10 * LONGEST_PAUSE))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(cause) => f.write_str(cause),
            Self::Answered { status, .. } => write!(f, "the webhook answered {status}"),
        }
    }
}

impl std::error::Error for Failure {}
