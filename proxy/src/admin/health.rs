//! `icepilot health`: each table's health, from the lake itself unless a server is named.

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use futures::{StreamExt, stream};
use icepilot_lake::LakeError;
use icepilot_maintenance::{Examiner, Insight};
use indicatif::HumanCount;

use super::Target;
use crate::api::tables::TableList;
use crate::api::{Failure, Nothing};
use crate::checkup::{self, Checkup, TableHealth};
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

pub async fn run(target: Target, only: Option<&str>) -> anyhow::Result<()> {
    let (tables, place) = match target.url {
        Some(_) => (from_server(&target, only).await?, String::new()),
        None => {
            let config = target.setup.load()?;
            (from_lake(&config, only).await?, format!(" in {}", config.data_dir.display()))
        }
    };
    report::show(TableList { tables }, |TableList { tables }| {
        let insights = tables.iter().filter(|_| only.is_some()).flat_map(|table| &table.insights);
        match tables.is_empty() {
            true => format!("no tables{place}; `icepilot import` or `icepilot demo` creates one"),
            false => report::table(COLUMNS, tables.iter().map(row)) + &insights.map(describe).collect::<String>(),
        }
    })
}

async fn from_server(target: &Target, only: Option<&str>) -> anyhow::Result<Vec<TableHealth>> {
    let TableList { mut tables } = target.server()?.get(&["tables"], &Nothing {}).await?;
    if let Some(wanted) = only {
        tables.retain(|it| it.name == wanted || it.name.split_once('.').is_some_and(|(_, rest)| rest == wanted));
        ensure!(!tables.is_empty(), Failure::missing(format!("table \"{wanted}\" does not exist")));
    }
    Ok(tables)
}

async fn from_lake(config: &Config, only: Option<&str>) -> anyhow::Result<Vec<TableHealth>> {
    let only = only.map(|text| catalogs::table_name(config, text)).transpose()?;
    // Looking must not leave a new, empty catalog behind.
    let (mut present, mut outages) = (config.clone(), Vec::new());
    for (name, catalog) in config.catalogs.iter().filter(|(_, catalog)| catalog.missing_file().is_some()) {
        let cause = format!("catalog database {} does not exist", catalog.address());
        let is_asked_for = only.as_ref().map_or(config.catalogs.len() == 1, |table| table.catalog == *name);
        match only {
            Some(table) if catalog.embedded => bail!(LakeError::NoSuchTable(table)),
            None if catalog.embedded => return Ok(Vec::new()),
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
        return Ok(vec![checkup(name).await.into()]);
    }
    let (names, unlisted) = checkup::list(&lake).await;
    let progress = Progress::start("reading metadata", names.len() as u64);
    let checkups =
        stream::iter(names).map(checkup).buffered(checkup::CONCURRENCY).inspect(move |_| progress.advance(1));
    Ok(checkups.chain(stream::iter(outages.into_iter().chain(unlisted))).map(Into::into).collect().await)
}

fn row(table: &TableHealth) -> Row {
    let count = |count: Option<usize>| count.map_or("-".into(), |count| HumanCount(count as u64).to_string());
    let finding = || Some(table.insights.first()?.finding.clone());
    [
        table.name.clone(),
        table.status.to_string(),
        count(table.rows.map(|rows| rows as usize)),
        table.bytes.map_or("-".into(), |bytes| ByteSize(bytes).to_string()),
        count(table.data_files),
        count(table.small_files),
        count(table.delete_files),
        count(table.snapshots),
        table.sort_order.clone().unwrap_or("-".into()),
        table.problem.clone().or_else(|| advice(table)).or_else(finding).unwrap_or_default(),
    ]
}

fn describe(Insight { dimension, severity, finding, cause, action, .. }: &Insight) -> String {
    let [finding, cause, action] = [finding, cause, action].map(|text| report::printable(text));
    format!("\n\n{severity} ({dimension}): {finding}\n  likely cause: {cause}\n  action: {action}")
}

fn advice(table: &TableHealth) -> Option<String> {
    let savings = [(table.excess_files?, "file"), (table.excess_delete_files?, "delete file")];
    let savings =
        savings.into_iter().filter(|(count, _)| *count > 0).map(|(count, noun)| report::count(count as u64, noun));
    Some(format!("compaction would save {}", savings.reduce(|data, deletes| format!("{data} and {deletes}"))?))
}
