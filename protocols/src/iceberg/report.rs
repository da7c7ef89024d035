//! Scan reports, which engines post after planning. Of a filter only its columns are taken, never its values.

use std::time::Duration;

use serde_json::Value;

use super::{RestError, body};

#[derive(Debug, PartialEq)]
pub struct ScanReport {
    pub engine: Option<String>,
    /// The schema that the names in `filters` belong to.
    pub schema_id: Option<i32>,
    /// The comparisons with constants by which a sorted table could skip data.
    pub filters: Vec<(Reference, Comparison)>,
    /// The data files left after pruning.
    pub files: u64,
    /// Their size.
    pub bytes: Option<u64>,
    pub planning: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Reference {
    Name(String),
    Id(i32),
}

/// The more selective comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    Equality,
    Range,
}

/// `None` for a report of another kind.
pub fn scan(body: &[u8]) -> Result<Option<ScanReport>, RestError> {
    let report: Value = body::parse(body)?;
    let kind = report["report-type"].as_str().ok_or_else(|| RestError::bad_request("a report needs a report-type"))?;
    if !kind.replace('_', "-").eq_ignore_ascii_case("scan-report") {
        return Ok(None);
    }
    let mut filters = Vec::new();
    collect(&report["filter"], &mut filters);
    let counter = |name: &str| report["metrics"][name]["value"].as_u64();
    let timer = &report["metrics"]["total-planning-duration"];
    let nanoseconds = timer["total-duration"].as_u64().filter(|_| timer["time-unit"] == "nanoseconds");
    Ok(Some(ScanReport {
        engine: report["metadata"]["engine-name"].as_str().map(String::from),
        schema_id: report["schema-id"].as_i64().and_then(|id| id.try_into().ok()),
        filters,
        files: counter("result-data-files").unwrap_or_default(),
        bytes: counter("total-file-size-in-bytes"),
        planning: Duration::from_nanos(nanoseconds.unwrap_or_default()),
    }))
}

fn collect(predicate: &Value, found: &mut Vec<(Reference, Comparison)>) {
    let comparison = match predicate["type"].as_str().unwrap_or_default() {
        "and" | "or" => {
            collect(&predicate["left"], found);
            return collect(&predicate["right"], found);
        }
        "eq" | "in" | "is-null" => Comparison::Equality,
        "lt" | "lt-eq" | "gt" | "gt-eq" | "starts-with" => Comparison::Range,
        _ => return,
    };
    let term = &predicate["term"];
    if term["type"] == "transform" {
        // One day, or one prefix, is a range of the column. A bucket is scattered all over it.
        let keeps_order = term["transform"].as_str().is_some_and(|name| !name.starts_with("bucket"));
        found.extend(named(&term["term"]).filter(|_| keeps_order).map(|column| (column, Comparison::Range)));
        return;
    }
    // Outside `term`, a bare string is a value.
    let operands = ["child", "left", "right"].map(|key| reference(&predicate[key]));
    let mut columns = named(term).into_iter().chain(operands.into_iter().flatten());
    if let (Some(column), None) = (columns.next(), columns.next()) {
        found.push((column, comparison));
    }
}

fn named(term: &Value) -> Option<Reference> {
    term.as_str().map(|name| Reference::Name(name.into())).or_else(|| reference(term))
}

fn reference(operand: &Value) -> Option<Reference> {
    let by_id = || Some(Reference::Id(operand["id"].as_i64()?.try_into().ok()?));
    let by_name = || Some(Reference::Name(operand["name"].as_str().or(operand["term"].as_str())?.into()));
    by_id().or_else(by_name).filter(|_| operand["type"] == "reference")
}
