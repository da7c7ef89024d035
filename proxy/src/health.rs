//! `icepilot health`: each table's health, without a server.

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use futures::{StreamExt, stream};
use icepilot_lake::{Health, LakeError};
use icepilot_maintenance::{Examiner, Insight};
use indicatif::HumanCount;

use crate::checkup::{self, Checkup};
use crate::config::Config;
use crate::progress::Progress;
use crate::report::{self, Align};
use crate::{catalogs, state};

const COLUMNS: [(&str, Align); 10] = [
    ("TABLE", Align::Left),
    ("STATUS", Align::Left),
    ("ROWS", Align::Right),
    ("SIZE", Align::Right),
    ("FILES", Align::Right),
    ("SMALL", Align::Right),
    ("DELETES", Align::Right),
    ("SNAPSHOTS", Align::Right),
    ("SORTED BY", Align::Left),
    ("NOTE", Align::Left),
];

type Row = [String; COLUMNS.len()];

pub async fn run(config: &Config, only: Option<&str>) -> anyhow::Result<()> {
    let only = only.map(|text| catalogs::table_name(config, text)).transpose()?;
    // Looking must not leave a new, empty catalog behind.
    let (mut present, mut outages) = (config.clone(), Vec::new());
    for (name, catalog) in config.catalogs.iter().filter(|(_, catalog)| catalog.missing_file().is_some()) {
        let cause = format!("catalog database {} does not exist", catalog.address());
        let is_asked_for = only.as_ref().map_or(config.catalogs.len() == 1, |table| table.catalog == *name);
        match only {
            Some(table) if catalog.embedded => bail!(LakeError::NoSuchTable(table)),
            None if catalog.embedded => {
                let hint = "`icepilot import` or `icepilot demo` creates one";
                return report::print(format_args!("no tables in {}; {hint}", config.data_dir.display()));
            }
            _ if is_asked_for => bail!(cause),
            _ => outages.push(Checkup::of_outage(name, LakeError::Catalog { catalog: name.clone(), cause })),
        }
        present.catalogs.remove(name);
    }
    let lake = catalogs::open(&present).await?;
    let store = state::existing_store(config).await.ok();
    let examiner = Examiner::default();
    let round = examiner.round(store.as_ref()).await;
    let checkup = |name| Checkup::of(config, &lake, &round, name);
    if let Some(name) = only {
        ensure!(lake.table_names(&name.catalog).await?.contains(&name), LakeError::NoSuchTable(name));
        let checkup = checkup(name).await;
        report::print(report::table(COLUMNS, vec![row(&checkup)]))?;
        return checkup.diagnosis.iter().flat_map(|diagnosis| &diagnosis.insights).try_for_each(print_insight);
    }
    let (names, unlisted) = checkup::list(&lake).await;
    outages.extend(unlisted);
    if names.is_empty() && outages.is_empty() {
        return report::print("no tables; `icepilot import` creates one");
    }
    let progress = Progress::start("reading metadata", names.len() as u64);
    let rows = stream::iter(names).map(checkup).buffered(checkup::CONCURRENCY).map(|checkup| row(&checkup));
    let mut rows: Vec<_> = rows.inspect(move |_| progress.advance(1)).collect().await;
    rows.extend(outages.iter().map(row));
    report::print(report::table(COLUMNS, rows))
}

fn row(checkup: &Checkup) -> Row {
    let figure = |of: fn(&Health) -> String| checkup.health().map_or("-".into(), of);
    [
        checkup.name.clone(),
        checkup.status().to_string(),
        figure(|health| HumanCount(health.rows).to_string()),
        figure(|health| ByteSize(health.bytes).to_string()),
        figure(|health| HumanCount(health.data_files as u64).to_string()),
        figure(|health| HumanCount(health.small_files as u64).to_string()),
        figure(|health| HumanCount(health.delete_files as u64).to_string()),
        figure(|health| HumanCount(health.snapshots as u64).to_string()),
        checkup.sort_order().unwrap_or("-".into()),
        checkup
            .problem
            .as_ref()
            .map(LakeError::to_string)
            .or_else(|| advice(checkup.health()?))
            .or_else(|| Some(checkup.diagnosis.as_ref()?.insights.first()?.finding.clone()))
            .unwrap_or_default(),
    ]
}

fn print_insight(Insight { dimension, severity, finding, cause, action, .. }: &Insight) -> anyhow::Result<()> {
    let [finding, cause, action] = [finding, cause, action].map(|text| report::printable(text));
    report::print(format_args!("\n{severity} ({dimension}): {finding}\n  likely cause: {cause}\n  action: {action}"))
}

fn advice(health: &Health) -> Option<String> {
    let savings = [(health.excess_files, "file"), (health.excess_delete_files, "delete file")];
    let savings =
        savings.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| report::count(count as u64, noun));
    Some(format!("compaction would save {}", savings.reduce(|data, deletes| format!("{data} and {deletes}"))?))
}
