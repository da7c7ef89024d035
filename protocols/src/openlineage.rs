//! The parts of an [OpenLineage](https://openlineage.io/docs/spec/object-model) event that tell of lineage and failure.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use chrono::{DateTime, NaiveDateTime, Utc};
use flate2::read::GzDecoder;
use icepilot_types::{QueryError, SqlState};
use serde::{Deserialize, Deserializer};

/// Also once it is unzipped.
pub const MAX_EVENT_BYTES: usize = 8 << 20;
const MAX_NAME_BYTES: usize = 2048;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    event_type: Option<String>,
    event_time: String,
    run: Option<Run>,
    pub job: Option<Job>,
    #[serde(default, deserialize_with = "or_default")]
    pub inputs: Vec<Dataset>,
    #[serde(default, deserialize_with = "or_default")]
    pub outputs: Vec<Dataset>,
}

pub enum Transition {
    Started,
    Completed,
    Failed,
}

#[derive(Deserialize)]
pub struct Job {
    #[serde(deserialize_with = "name")]
    namespace: String,
    #[serde(deserialize_with = "name")]
    name: String,
}

#[derive(Deserialize)]
struct Run {
    #[serde(default, deserialize_with = "or_default")]
    facets: RunFacets,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunFacets {
    error_message: Option<ErrorMessage>,
}

#[derive(Deserialize)]
struct ErrorMessage {
    message: Option<String>,
}

#[derive(Deserialize)]
pub struct Dataset {
    #[serde(deserialize_with = "name")]
    pub namespace: String,
    #[serde(deserialize_with = "name")]
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    facets: DatasetFacets,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DatasetFacets {
    symlinks: Option<Symlinks>,
    column_lineage: Option<ColumnLineage>,
}

#[derive(Deserialize)]
struct Symlinks {
    #[serde(default, deserialize_with = "or_default")]
    identifiers: Vec<Dataset>,
}

#[derive(Deserialize)]
struct ColumnLineage {
    #[serde(default, deserialize_with = "or_default")]
    fields: BTreeMap<String, OutputField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OutputField {
    input_fields: Vec<InputField>,
    /// As the facet's first version has it.
    transformation_type: Option<String>,
}

#[derive(Deserialize)]
pub struct InputField {
    #[serde(deserialize_with = "name")]
    pub namespace: String,
    #[serde(deserialize_with = "name")]
    pub name: String,
    #[serde(deserialize_with = "name")]
    pub field: String,
    #[serde(default, deserialize_with = "or_default")]
    transformations: Vec<Transformation>,
}

#[derive(Deserialize)]
struct Transformation {
    subtype: Option<String>,
}

impl Event {
    /// `body` may be gzipped.
    pub fn read(body: &[u8]) -> Result<Self, QueryError> {
        let mut unzipped = Vec::new();
        if body.starts_with(&[0x1f, 0x8b]) {
            GzDecoder::new(body).take(MAX_EVENT_BYTES as u64 + 1).read_to_end(&mut unzipped).map_err(invalid)?;
            if unzipped.len() > MAX_EVENT_BYTES {
                return Err(SqlState::ProgramLimitExceeded.error(format!("an event can take {MAX_EVENT_BYTES} bytes")));
            }
        }
        let json = if unzipped.is_empty() { body } else { &unzipped };
        let event: Self =
            serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)).map_err(invalid)?;
        event.time().map(|_| event)
    }

    /// Some producers leave out the offset, and mean UTC.
    pub fn time(&self) -> Result<DateTime<Utc>, QueryError> {
        let naive = |_| self.event_time.parse::<NaiveDateTime>().map(|time| time.and_utc());
        self.event_time.parse().or_else(naive).map_err(|_| invalid("eventTime is no time"))
    }

    /// A run that was aborted was stopped by somebody, and is not for icepilot to start again.
    pub fn transition(&self) -> Option<Transition> {
        match self.event_type.as_deref()? {
            "START" => Some(Transition::Started),
            "COMPLETE" => Some(Transition::Completed),
            "FAIL" => Some(Transition::Failed),
            _ => None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        self.run.as_ref()?.facets.error_message.as_ref()?.message.as_deref()
    }
}

impl Dataset {
    /// Each with its namespace. Spark names a table by its location, and gives its name as a link.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let links = self.facets.symlinks.iter().flat_map(|symlinks| &symlinks.identifiers);
        [self].into_iter().chain(links).map(|it| (it.namespace.as_str(), it.name.as_str()))
    }

    /// Each of its columns with one that it is made from, and whether it is a copy of that.
    pub fn derivations(&self) -> impl Iterator<Item = (&str, &InputField, bool)> {
        let fields = self.facets.column_lineage.iter().flat_map(|lineage| &lineage.fields);
        fields.flat_map(|(column, output)| {
            output.input_fields.iter().map(move |input| {
                let mut kinds = input.transformations.iter().map(|it| &it.subtype).chain([&output.transformation_type]);
                (column.as_str(), input, kinds.any(|kind| kind.as_deref() == Some("IDENTITY")))
            })
        })
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name =
        Some(String::deserialize(deserializer)?).filter(|name| name.len() <= MAX_NAME_BYTES && !name.contains('\0'));
    name.ok_or_else(|| serde::de::Error::custom(format!("a name has a NUL, or over {MAX_NAME_BYTES} bytes")))
}

fn invalid(cause: impl fmt::Display) -> QueryError {
    SqlState::InvalidParameterValue.error(format!("the body is no OpenLineage event: {cause}"))
}
