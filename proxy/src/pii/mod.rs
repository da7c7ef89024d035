//! `icepilot pii`: suggests tags for the columns that seem to hold personal data. It changes nothing, and prints no value.

mod kinds;
mod sample;

use anyhow::ensure;
use icepilot_lake::{Lake, TAG_PROPERTY, TableName};
use serde_json::json;

use crate::config::Config;
use crate::report::{self, Align};
use crate::{catalogs, checkup};
use kinds::Finding;

/// Every suggestion has it, beside its kind, so that one mask can cover them all.
const GENERAL_TAG: &str = "pii";

struct Suggestion {
    table: TableName,
    column: String,
    tags: String,
    evidence: String,
}

pub async fn run(config: &Config, only: Option<&str>, as_sql: bool) -> anyhow::Result<()> {
    let lake = catalogs::open(config).await?;
    let (names, outages) = match only {
        Some(name) => (vec![catalogs::table_name(config, name)?], Vec::new()),
        None => checkup::list(&lake).await,
    };
    let (mut suggestions, mut unread) = (Vec::new(), Vec::from_iter(outages.into_iter().map(|outage| outage.name)));
    for name in names {
        match suggest(&lake, &name).await {
            Ok(found) => suggestions.extend(found),
            Err(error) if only.is_some() => return Err(error),
            Err(error) => unread.push(format!("{name} ({})", report::one_line(&error))),
        }
    }
    if report::is_json() {
        let fields = |it: &Suggestion| json!({ "table": it.table.to_string(), "column": it.column, "tags": it.tags, "evidence": it.evidence, "sql": it.sql() });
        report::print_json(&json!({ "suggestions": Vec::from_iter(suggestions.iter().map(fields)) }))?;
    } else if as_sql {
        suggestions.iter().try_for_each(|suggestion| report::print(suggestion.sql()))?;
    } else if suggestions.is_empty() {
        report::print("no untagged column seems to hold personal data")?;
    } else {
        let rows = suggestions.into_iter().map(|it| [it.table.to_string(), it.column, it.tags, it.evidence]);
        report::print(report::table(["TABLE", "COLUMN", "TAGS", "EVIDENCE"].map(|title| (title, Align::Left)), rows))?;
        report::tell("--sql prints the statements that set these tags.");
    }
    ensure!(unread.is_empty(), "could not scan {}", unread.join(", "));
    Ok(())
}

async fn suggest(lake: &Lake, name: &TableName) -> anyhow::Result<Vec<Suggestion>> {
    let table = lake.table(name).await?;
    let outline = table.outline();
    let suggestion = |leaf: sample::Leaf| {
        let Finding { kind, evidence } = kinds::judge(&leaf)?;
        let own = outline.ever_named(&leaf.path);
        let covers = |column: &String| {
            outline.ever_named(column).iter().any(|it| own.iter().any(|own| [own.own, own.column].contains(&it.own)))
        };
        let tags = outline.tags.iter().filter(|(column, _)| covers(column));
        let is_tagged =
            tags.clone().any(|(_, tag)| [GENERAL_TAG, kind].iter().any(|own| own.eq_ignore_ascii_case(tag)));
        let kept = tags.filter(|(column, _)| *column == leaf.path).map(|(_, tag)| tag.as_str());
        let tags = kept.chain([GENERAL_TAG, kind]).collect::<Vec<_>>().join(",");
        (!is_tagged).then(|| Suggestion { table: name.clone(), column: leaf.path, tags, evidence })
    };
    Ok(sample::leaves(&table).await?.into_iter().filter_map(suggestion).collect())
}

impl Suggestion {
    fn sql(&self) -> String {
        let TableName { catalog, namespace, table } = &self.table;
        let name = [catalog, namespace, table].map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".");
        let [key, tags] = [&format!("{TAG_PROPERTY}{}", self.column), &self.tags].map(|text| text.replace('\'', "''"));
        format!("ALTER TABLE {name} SET TBLPROPERTIES ('{key}' = '{tags}');")
    }
}
