//! The demo's table: sensor readings as a streaming writer leaves them, in many small files and in order of arrival.

use std::sync::Arc;

use anyhow::Context;
use arrow::array::{ArrayRef, Decimal128Array, Int32Array, Int64Array, RecordBatch, StringArray, TimestampSecondArray};
use futures::{StreamExt, stream};
use icepilot_lake::{FileLayout, Lake, Table, TableName};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::import::destination;
use crate::progress::Progress;

pub const NAMESPACE: &str = "demo";
pub const FILES_PER_SCALE: u64 = 200;
pub const ROWS_PER_FILE: u64 = 5_000;
pub const DEVICES: u32 = 1_000;
/// 2025-01-01 00:00 UTC.
const FIRST_SECOND: i64 = 1_735_689_600;

pub fn device(number: u32) -> String {
    format!("device-{number:04}")
}

/// An earlier run's table is healed by now, and may have been added to, so each run gets its own.
pub async fn unused_name(lake: &Lake, catalog: &str) -> anyhow::Result<TableName> {
    let taken = lake.table_names(catalog).await?;
    let names = ["readings".to_owned()].into_iter().chain((2..u32::MAX).map(|run| format!("readings_{run}")));
    let mut names = names.map(|table| TableName::new(catalog, NAMESPACE, table));
    names.find(|name| !taken.contains(name)).context("no name is left for the demo's table")
}

pub async fn generate(lake: &Lake, name: &TableName, files: u64) -> anyhow::Result<()> {
    let fill = async |table: Arc<Table>| {
        // Any row group takes a file past one byte, and so ends it.
        let layout = FileLayout { target_bytes: 1, row_group_rows: ROWS_PER_FILE as usize, ..FileLayout::of(&table) };
        let progress = Progress::start("writing", files);
        let rows = stream::iter(0..files).map(rows_of_file).inspect(move |_| progress.advance(1));
        destination::append(lake, &table, layout, rows).await.map(drop)
    };
    destination::create(lake, name, &rows_of_file(0)?.schema(), fill).await
}

/// Seeded by the file's number, so that every run has the same rows.
fn rows_of_file(file: u64) -> anyhow::Result<RecordBatch> {
    let mut random = StdRng::seed_from_u64(file);
    let ids = (file * ROWS_PER_FILE) as i64..((file + 1) * ROWS_PER_FILE) as i64;
    let devices = StringArray::from_iter_values(ids.clone().map(|_| device(random.random_range(0..DEVICES))));
    let times = TimestampSecondArray::from_iter_values(ids.clone().map(|id| FIRST_SECOND + id));
    // Decimals sum to the same value in any order, so the answers can be compared exactly.
    let temperatures = Decimal128Array::from_iter_values(ids.clone().map(|_| random.random_range(-1000..4500)));
    let batteries = Int32Array::from_iter_values(ids.clone().map(|_| random.random_range(0..=100)));
    let columns: [(&str, ArrayRef); 5] = [
        ("id", Arc::new(Int64Array::from_iter_values(ids))),
        ("device", Arc::new(devices)),
        ("taken_at", Arc::new(times.with_timezone("UTC"))),
        ("temperature", Arc::new(temperatures.with_precision_and_scale(5, 2)?)),
        ("battery", Arc::new(batteries)),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}
