//! `[telemetry]`.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::Duration;

use documented::DocumentedFields;
use icepilot_store::Retention;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::resolve::positive;
use super::source::Problem;
use super::values::{Period, Secret};

const DEFAULT_KEEP: Duration = Duration::from_secs(30 * 24 * 3600);
const DEFAULT_MAX_QUERIES: u64 = 10_000_000;

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(default, deny_unknown_fields, expecting = "a table of the settings of telemetry")]
pub struct Section {
    /// How long the query log keeps a record. Default: `30d`.
    keep: Option<Spanned<Period>>,
    /// The most records that it keeps. Default: `10000000`.
    max_queries: Option<NonZeroU64>,
    /// `text` or `json`. Default: `text`.
    log_format: LogFormat,
    /// Whether each query's end is a line in the log. Default: `true` with `json`.
    log_queries: Option<bool>,
    /// An OpenTelemetry collector's OTLP/HTTP address, such as `http://127.0.0.1:4318`. Default: none.
    otlp_endpoint: Option<Spanned<String>>,
    /// Names with values, sent to it with each request. Default: none.
    otlp_headers: BTreeMap<Spanned<String>, Secret>,
    /// The share of queries that are traced, of those that come with no parent. Default: `1.0`.
    sample_ratio: Option<Spanned<f64>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub struct TelemetryConfig {
    pub retention: Retention,
    pub log_format: LogFormat,
    pub logs_queries: bool,
    pub collector: Option<Collector>,
}

#[derive(Clone, Debug)]
pub struct Collector {
    pub traces_url: Url,
    pub headers: HeaderMap,
    pub sample_ratio: f64,
}

pub(super) fn resolve(section: Section) -> Result<TelemetryConfig, Problem> {
    if let Some(ratio) = section.sample_ratio.as_ref().filter(|ratio| !(0.0..=1.0).contains(ratio.get_ref())) {
        return Err(Problem::at(ratio, "`sample_ratio` must be between 0 and 1"));
    }
    let headers = section.otlp_headers.iter().map(header).collect::<Result<_, _>>()?;
    let sample_ratio = section.sample_ratio.map_or(1.0, Spanned::into_inner);
    let traces_url = section.otlp_endpoint.as_ref().map(traces_url).transpose()?;
    Ok(TelemetryConfig {
        retention: Retention {
            age: positive("keep", section.keep)?.unwrap_or(DEFAULT_KEEP),
            queries: section.max_queries.map_or(DEFAULT_MAX_QUERIES, u64::from),
        },
        log_format: section.log_format,
        logs_queries: section.log_queries.unwrap_or(section.log_format == LogFormat::Json),
        collector: traces_url.map(|traces_url| Collector { traces_url, headers, sample_ratio }),
    })
}

fn traces_url(endpoint: &Spanned<String>) -> Result<Url, Problem> {
    let base = endpoint.get_ref().trim().trim_end_matches('/').trim_end_matches("/v1/traces");
    let url = Url::parse(&format!("{base}/v1/traces")).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.password().is_none() && url.query().is_none())
        .ok_or_else(|| Problem::at(endpoint, "`otlp_endpoint` must be an http:// or https:// URL without a password"))
}

fn header((name, value): (&Spanned<String>, &Secret)) -> Result<(HeaderName, HeaderValue), Problem> {
    let parsed = HeaderName::try_from(name.get_ref()).ok().zip(HeaderValue::try_from(value.expose()).ok());
    let (name, mut value) = parsed.ok_or_else(|| Problem::at(name, format!("\"{name}\" is not a valid header")))?;
    value.set_sensitive(true);
    Ok((name, value))
}
