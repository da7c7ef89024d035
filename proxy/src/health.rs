//! `icepilot health`: each table's health, without a server.

use bytesize::ByteSize;
use futures::{StreamExt, stream};
use icepilot_lake::{Health, LakeError};
use indicatif::HumanCount;

use crate::catalogs;
use crate::checkup::{self, Checkup};
use crate::config::Config;
use crate::progress::Progress;
use crate::report::{self, Align};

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
    // Looking must not leave a new, empty lake behind.
    if let Some(catalog) = config.catalogs.values().find(|catalog| !catalog.database.exists()) {
        let (database, hint) = (catalog.database.display(), "`icepilot import` or `icepilot demo` creates one");
        anyhow::ensure!(catalog.embedded, "catalog database {database} does not exist");
        return match only {
            Some(name) => Err(LakeError::NoSuchTable(name).into()),
            None => report::print(format_args!("no tables in {}; {hint}", config.data_dir.display())),
        };
    }
    let lake = catalogs::open(config).await?;
    let mut names = checkup::table_names(&lake).await?;
    if let Some(name) = only {
        anyhow::ensure!(names.contains(&name), LakeError::NoSuchTable(name));
        names = vec![name];
    }
    if names.is_empty() {
        return report::print("no tables; `icepilot import` creates one");
    }
    let progress = Progress::start("reading metadata", names.len() as u64);
    let rows = stream::iter(names).map(|name| Checkup::of(config, &lake, name)).buffered(checkup::CONCURRENCY).map(row);
    let rows: Vec<_> = rows.inspect(move |_| progress.advance(1)).collect().await;
    report::print(report::table(COLUMNS, rows))
}

fn row(checkup: Checkup) -> Row {
    let figure = |of: fn(&Health) -> String| checkup.health.as_ref().map_or("-".into(), of);
    let excess = checkup.health.as_ref().map(|health| health.excess_files as u64).filter(|excess| *excess > 0);
    let advice = || Some(format!("compaction would save {}", report::count(excess?, "file")));
    [
        checkup.name.to_string(),
        checkup.status().to_string(),
        figure(|health| HumanCount(health.rows).to_string()),
        figure(|health| ByteSize(health.bytes).to_string()),
        figure(|health| HumanCount(health.data_files as u64).to_string()),
        figure(|health| HumanCount(health.small_files as u64).to_string()),
        figure(|health| HumanCount(health.delete_files as u64).to_string()),
        figure(|health| HumanCount(health.snapshots as u64).to_string()),
        checkup.sort_order().unwrap_or("-".into()),
        checkup.problem.as_ref().map(LakeError::to_string).or_else(advice).unwrap_or_default(),
    ]
}
