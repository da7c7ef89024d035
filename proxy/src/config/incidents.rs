//! `[incidents]` and `[[notifications]]`.

use std::num::NonZeroUsize;
use std::time::Duration;

use documented::DocumentedFields;
use icepilot_access::Pattern;
use icepilot_maintenance::Caution;
use serde::Deserialize;
use toml::Spanned;

use super::resolve::{Names, positive, table_pattern, webhook};
use super::source::Problem;
use super::values::{Period, Secret};

const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of the settings of incidents")]
pub struct Section {
    /// When so many tables break within the window, every fix waits for an approval. Default: `5`.
    breaker_tables: Option<NonZeroUsize>,
    /// That window. Default: `10m`.
    breaker_window: Option<Spanned<Period>>,
    /// The key that signs notifications, and requests for a rerun. Default: none.
    webhook_secret: Option<Secret>,
}

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table with a type and a url")]
pub struct ReceiverSection {
    /// `generic`, `slack`, `pagerduty`, or `openlineage` for [the steps of repairs](drift.md). Default: required.
    #[serde(rename = "type")]
    #[documented_fields(rename = "type")]
    kind: Kind,
    /// An https URL, or an http one on loopback. Default: required, but for PagerDuty.
    url: Option<Spanned<Secret>>,
    /// PagerDuty's integration key. Default: required of PagerDuty.
    routing_key: Option<Secret>,
    /// Only incidents about the tables of this pattern. Default: all, also those about engines and jobs.
    tables: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Generic,
    Slack,
    PagerDuty,
    OpenLineage,
}

#[derive(Clone, Debug)]
pub struct IncidentsConfig {
    pub caution: Caution,
    /// Signs generic notifications, and requests for a rerun.
    pub webhook_secret: Option<Secret>,
    pub receivers: Vec<Receiver>,
}

#[derive(Clone, Debug)]
pub struct Receiver {
    pub format: Format,
    pub url: Secret,
    /// `None` is every incident, also those about no table.
    pub tables: Option<Pattern>,
}

#[derive(Clone, Debug)]
pub enum Format {
    Generic,
    Slack,
    OpenLineage,
    PagerDuty { routing_key: Secret },
}

pub(super) fn resolve(
    section: Section,
    receivers: Vec<Spanned<ReceiverSection>>,
    catalogs: &Names,
) -> Result<IncidentsConfig, Problem> {
    Ok(IncidentsConfig {
        caution: Caution {
            tables: section.breaker_tables.map_or(5, usize::from),
            window: positive("breaker_window", section.breaker_window)?.unwrap_or(Duration::from_secs(600)),
        },
        webhook_secret: section.webhook_secret,
        receivers: receivers.into_iter().map(|place| receiver(place, catalogs)).collect::<Result<_, _>>()?,
    })
}

fn receiver(place: Spanned<ReceiverSection>, catalogs: &Names) -> Result<Receiver, Problem> {
    let ReceiverSection { kind, url, routing_key, tables } = place.get_ref();
    let url = url.clone().map(|url| webhook("url", url)).transpose()?;
    let (format, url) = match (kind, routing_key.clone(), url) {
        (Kind::PagerDuty, Some(routing_key), url) => {
            (Format::PagerDuty { routing_key }, url.unwrap_or(Secret(PAGERDUTY_URL.into())))
        }
        (Kind::Generic, None, Some(url)) => (Format::Generic, url),
        (Kind::OpenLineage, None, Some(url)) => (Format::OpenLineage, url),
        (Kind::Slack, None, Some(url)) => (Format::Slack, url),
        (Kind::PagerDuty, None, _) => return Err(Problem::at(&place, "type \"pagerduty\" needs a `routing_key`")),
        (_, Some(_), _) => return Err(Problem::at(&place, "only type \"pagerduty\" takes a `routing_key`")),
        (_, None, None) => return Err(Problem::at(&place, "a notification needs a `url`")),
    };
    Ok(Receiver { format, url, tables: tables.as_ref().map(|tables| table_pattern(tables, catalogs)).transpose()? })
}
