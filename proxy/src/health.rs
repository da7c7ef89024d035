//! `icepilot health`: each table's health, without a server.

use bytesize::ByteSize;
use futures::{StreamExt, stream};
use icepilot_lake::{Health, Lake, LakeError, Sizing, SortKey, Status, Table, TableName};
use indicatif::HumanCount;

use crate::catalogs;
use crate::config::Config;
use crate::progress::Progress;
use crate::report::{self, Align};

const LOADS_AT_ONCE: usize = 8;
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
    let names = table_names(&lake, only).await?;
    if names.is_empty() {
        return report::print("no tables; `icepilot import` creates one");
    }
    let progress = Progress::start("reading metadata", names.len() as u64);
    let rows = stream::iter(&names).map(|name| row(config, &lake, name)).buffered(LOADS_AT_ONCE);
    let rows: Vec<_> = rows.inspect(move |_| progress.advance(1)).collect().await;
    report::print(report::table(COLUMNS, rows))
}

async fn table_names(lake: &Lake, only: Option<TableName>) -> Result<Vec<TableName>, LakeError> {
    let mut names = Vec::new();
    for catalog in lake.catalogs() {
        names.extend(lake.table_names(catalog.name()).await?);
    }
    match only {
        Some(name) if names.contains(&name) => Ok(vec![name]),
        Some(name) => Err(LakeError::NoSuchTable(name)),
        None => Ok(names),
    }
}

async fn row(config: &Config, lake: &Lake, name: &TableName) -> Row {
    match lake.table(name).await {
        Ok(table) => figures(&table, Health::of(&table, Sizing::of(&table, config.policy(name).target_file_bytes))),
        Err(error) => {
            let mut row = COLUMNS.map(|_| "-".to_owned());
            let [table, status, .., note] = &mut row;
            (*table, *status, *note) = (name.to_string(), Status::Critical.to_string(), error.to_string());
            row
        }
    }
}

fn figures(table: &Table, health: Health) -> Row {
    let key = |key: &SortKey| format!("{}{}", key.column, if key.descending { " desc" } else { "" });
    let keys: Vec<_> = health.sort_order.iter().map(key).collect();
    let number = |count: usize| HumanCount(count as u64).to_string();
    let note = match (table.check_readable(), health.excess_files) {
        (Err(error), _) => error.to_string(),
        (Ok(()), 0) => String::new(),
        (Ok(()), excess) => format!("compaction would save {}", report::count(excess as u64, "file")),
    };
    [
        table.name().to_string(),
        health.status.to_string(),
        HumanCount(health.rows).to_string(),
        ByteSize(health.bytes).to_string(),
        number(health.data_files),
        number(health.small_files),
        number(health.delete_files),
        number(health.snapshots),
        if keys.is_empty() { "-".into() } else { keys.join(", ") },
        note,
    ]
}
